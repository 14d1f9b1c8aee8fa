"""`rowpack reparse` from file to file, beside DuckDB and Polars: whole processes, CPU time.

    python benches/reparse_files.py [--replies 200000] [--repeats 3] [--keep-in FOLDER]
    python benches/reparse_files.py --cores        # two cores against one, in wall time
    python benches/reparse_files.py --memory 5     # peak memory and time at 5 GB and at a tenth

The run fails unless the outputs agree. It needs Linux.
"""

import argparse
import compileall
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from parsing import non_ascii

M = 20
MEMORY_LIMIT = 500e6
LABELS = ["positive", "negative", "neutral"]
WORDS = "the parcel came late but staff were kind and price fair so I would order again".split()  # noqa: SIM905
PATH = "response.body.choices.0.message.content"
SCHEMA = {"properties": {"label": {"type": "string"}, "reason": {"type": "string"}}}
TAGS = ["--tags", "label,reason"]

# The peers are told just the columns that they need, and stream to Snappy Parquet as rowpack does.
DUCKDB = """
import sys, duckdb
source, target = sys.argv[1:]
layout = 'newline_delimited' if source.endswith('.jsonl') else 'array'
if not source.endswith(('.json', '.jsonl')):
    source, layout = source + '/*.json', 'unstructured'
duckdb.execute('set enable_progress_bar = false')
response = 'STRUCT(body STRUCT(choices STRUCT(message STRUCT(content VARCHAR))[]))'
items = '{"results": [{"row": "INTEGER", "label": "VARCHAR", "reason": "VARCHAR"}]}'
duckdb.execute(f'''copy (
    select custom_id,
        unnest(from_json(response.body.choices[1].message.content, '{items}').results,
               recursive := true)
    from read_json('{source}', format = '{layout}',
                   columns = {{custom_id: 'VARCHAR', response: '{response}'}})
) to '{target}' (format parquet, compression snappy)''')
"""
POLARS = r"""
import sys, polars as pl
source, target = sys.argv[1:]
if source.endswith('.jsonl'):
    choice = pl.Struct({'message': pl.Struct({'content': pl.String})})
    response = pl.Struct({'body': pl.Struct({'choices': pl.List(choice)})})
    frame = pl.scan_ndjson(source, schema={'custom_id': pl.String, 'response': response})
    text = pl.col('response').struct['body'].struct['choices'].list.first()
    text = text.struct['message'].struct['content']
elif source.endswith('.csv'):
    frame = pl.scan_csv(source, schema={'custom_id': pl.String, 'text': pl.String})
    text = pl.col('text')
else:
    frame, text = pl.scan_parquet(source), pl.col('text')
blocks = text.str.extract_all(r'(?s)<row_\d+>.*?</row_\d+>').alias('block')
block = pl.col('block').str
frame.select('custom_id', blocks).explode('block').select(
    'custom_id',
    block.extract(r'<row_(\d+)>').cast(pl.Int32).alias('row'),
    *(block.extract(f'(?s)<{tag}>(.*?)</{tag}>').alias(tag) for tag in ('label', 'reason')),
).sink_parquet(target, compression='snappy')
"""


class Case(NamedTuple):
    name: str
    file: str
    flags: list[str]
    peer: str
    #: The least ratio that is accepted, and the one that is aimed at.
    must: float
    aim: float
    #: The number of replies, as a share of --replies.
    share: float = 1


AS_JSON = ["--column", PATH, "--schema", json.dumps(SCHEMA)]
AS_TEXT = ["--column", "text", *TAGS]
PEERS = {"DuckDB": DUCKDB, "Polars": POLARS}
LARGE = [
    Case("JSONL, JSON replies", "json.jsonl", AS_JSON, "DuckDB", 2.5, 4),
    Case("JSONL, tagged replies", "tags.jsonl", ["--column", PATH, *TAGS], "Polars", 9, 12),
    Case("CSV", "tags.csv", AS_TEXT, "Polars", 7, 10),
    Case("Parquet", "none.parquet", AS_TEXT, "Polars", 7, 10),
    Case("Parquet, Snappy", "snappy.parquet", AS_TEXT, "Polars", 7, 10),
]
SMALL = [
    Case("A file of one reply", "json.jsonl", AS_JSON, "DuckDB", 0.85, 1.5, share=0),
    Case("One JSON array", "json.json", AS_JSON, "DuckDB", 1.5, 3, share=0.19),
    Case("Small JSON files", "json", AS_JSON, "DuckDB", 1.5, 3, share=0.005),
]
# The command, but for telling at its end how long its main thread and each worker had a core.
THREADS = """
import atexit, os, sys, threading, time
from rowpack.__main__ import start
spent = {}
def watch():
    while True:
        for task in os.listdir('/proc/self/task'):
            try:
                with open(f'/proc/self/task/{task}/schedstat') as file:
                    spent[int(task)] = int(file.read().split()[0])
            except (OSError, IndexError):
                pass
        time.sleep(0.005)
def report():
    spent[os.getpid()] = time.thread_time_ns()
    own = [ns for task, ns in list(spent.items()) if task != watcher.native_id]
    print(max(own) / sum(own))
watcher = threading.Thread(target=watch, daemon=True)
watcher.start()
atexit.register(report)
start()
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    peak: int


def reply(rng, as_json):
    """20 rows with two fields, about 1.8 kB."""
    rows = [
        {"row": row, "label": rng.choice(LABELS), "reason": " ".join(rng.choices(WORDS, k=7))}
        for row in range(1, M + 1)
    ]
    if as_json:
        return json.dumps({"results": rows})
    block = "<row_{row}><label>{label}</label><reason>{reason}</reason></row_{row}>"
    return "\n".join(block.format(**row) for row in rows)


def batch_line(id, text, rng):
    """With every member that OpenAI writes."""
    message = {"role": "assistant", "content": text, "refusal": None, "annotations": []}
    unused = ("reasoning", "audio", "accepted_prediction", "rejected_prediction")
    body = {
        "id": f"chatcmpl-{rng.getrandbits(116):029x}",
        "object": "chat.completion",
        "created": 1_754_082_698 + rng.randrange(9999),
        "model": "gpt-4o-mini-2024-07-18",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": (read := rng.randrange(800, 1200)),
            "completion_tokens": len(text) // 4,
            "total_tokens": read + len(text) // 4,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {f"{kind}_tokens": 0 for kind in unused},
        },
        "service_tier": "default",
        "system_fingerprint": "fp_34a54ae93c",
    }
    response = {"status_code": 200, "request_id": f"{rng.getrandbits(128):032x}", "body": body}
    line = {"id": f"batch_req_{rng.getrandbits(128):032x}", "custom_id": id, "response": response}
    return json.dumps(line | {"error": None}) + "\n"


def write_input(path, count):
    """Every id differs. The replies repeat after 50,000, which no window or dictionary spans."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = random.Random(0)
    texts = [reply(rng, path.stem == "json") for _ in range(min(count, 50_000))]
    rows = ((f"request-{number}", texts[number % len(texts)]) for number in range(count))
    if path.suffix == ".parquet":
        ids = pa.array(id for id, _ in rows)
        column = pa.chunked_array([pa.array(texts)] * -(-count // len(texts)))[:count]
        table = pa.table({"custom_id": ids, "text": column})
        pq.write_table(table, path, row_group_size=50_000, compression=path.stem)
        return
    if not path.suffix:
        path.mkdir()
        for id, text in rows:
            (path / f"{id}.json").write_text(batch_line(id, text, rng))
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".json":
            file.write("[\n" + ",".join(batch_line(id, text, rng) for id, text in rows) + "]\n")
        elif path.suffix == ".jsonl":
            file.writelines(batch_line(id, text, rng) for id, text in rows)
        else:
            file.write("custom_id,text\n")
            csv.writer(file, lineterminator="\n").writerows(rows)


def fingerprint(path):
    """The number of rows, and a sum over their values."""
    import duckdb

    query = (
        "select count(reason), sum(hash(custom_id, row::int, label, reason)) from read_parquet(?)"
    )
    return duckdb.execute(query, [str(path)]).fetchone()


def aside(*call):
    """A child's peak memory starts from its parent's, so this process holds no data."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(*call).result()


def measure(*arguments, cores=None):
    pin = cores and (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]))
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=pin) as child:
        messages = child.stderr.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(messages)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, peak)


def arguments(case, source, target):
    return ["reparse", source, "-o", target, *case.flags, "--m", str(M), "--keep", "custom_id"]


def cached(source):
    """Reads a file, so that neither side is charged for the disk."""
    for path in source.iterdir() if source.is_dir() else [source]:
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
    return source


def reparse(case, source, target, cores=None):
    target.unlink(missing_ok=True)
    return measure("-m", "rowpack", *arguments(case, cached(source), target), cores=cores)


def prepared(case, folder, count):
    source = folder / str(count) / case.file
    if not source.exists():
        source.parent.mkdir(parents=True, exist_ok=True)
        aside(write_input, source, count)
    return source


def size_of(source):
    if source.is_dir():
        return f"{len(list(source.iterdir())):,} files"
    size = source.stat().st_size
    return f"{size / 1e6:.0f} MB" if size > 1e6 else f"{size / 1e3:.0f} kB"


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def against_peers(folder, flags):
    show("Work", "Size", "rowpack", "Against", "Times as fast", "Must", "Aim")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    for case in LARGE + SMALL:
        count = max(round(flags.replies * case.share), 1)
        source, code = prepared(case, folder, count), PEERS[case.peer]
        turns = [
            (reparse(case, source, ours).cpu, measure("-c", code, cached(source), theirs).cpu)
            for _ in range(flags.repeats * (1 if case in LARGE else 3))
        ]
        found = aside(fingerprint, ours)
        if found[0] != count * M or found != aside(fingerprint, theirs):
            sys.exit(f"The outputs differ for {case.name}.")
        own, peer = map(min, zip(*turns, strict=True))
        size = size_of(source)
        times = f"{own:.2f} s", f"{case.peer} {peer:.2f} s", f"{peer / own:.1f}x"
        show(case.name, size, *times, f"{case.must}x", f"{case.aim}x")
    ours.unlink()
    flags = [
        *arguments(LARGE[0], prepared(LARGE[0], folder, flags.replies), ours),
        "--threads",
        "8",
    ]
    done = subprocess.run([sys.executable, "-c", THREADS, *flags], capture_output=True, check=True)
    share = f"{float(done.stdout):.0%}"
    show("The busiest thread's share of the CPU, with 8 threads", "", share, "", "", "20%", "13%")
    own, peer = non_ascii.seconds()
    name = "`parse_rowpack_tags` on text that is not ASCII"
    show(name, "", "", "The reference", f"{peer / own:.1f}x", "15x", "25x")


def on_two_cores(folder, flags):
    show("Input", "One core", "Two cores", "Times as fast")
    print("|---|--:|--:|--:|")
    for case in LARGE:
        source = prepared(case, folder, flags.replies)
        turns = [
            [reparse(case, source, folder / "ours.parquet", cores).wall for cores in (1, 2)]
            for _ in range(flags.repeats)
        ]
        one, two = map(min, zip(*turns, strict=True))
        show(case.name, f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}x")


def at_scale(folder, flags):
    show("Input", "Replies", "CPU, a tenth", "CPU, all", "Peak memory")
    print("|---|--:|--:|--:|--:|")
    target, peaks = folder / "ours.parquet", []
    for case in LARGE:
        # Parquet is counted by its text, unpacked.
        count = round(flags.memory * 1e9 / (2600 if case.file.endswith("jsonl") else 1800), -4)
        costs = []
        for replies in (int(count) // 10, int(count)):
            source = prepared(case, folder / "large", replies)
            costs.append(reparse(case, source, target))
            source.unlink()
            if aside(fingerprint, target)[0] != replies * M:
                sys.exit(f"Rows are missing for {case.name}.")
        peaks.append(max(cost.peak for cost in costs))
        times = (f"{cost.cpu:.1f} s" for cost in costs)
        show(case.name, f"{count:,.0f}", *times, f"{peaks[-1] / 1e6:.0f} MB")
    if max(peaks) >= MEMORY_LIMIT:
        sys.exit(f"The peak was over {MEMORY_LIMIT / 1e6:.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replies", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    parser.add_argument("--cores", action="store_true")
    parser.add_argument("--memory", type=float, metavar="GIGABYTES")
    parser.add_argument("--keep-in", type=Path, metavar="FOLDER", help="keep the inputs there")
    flags = parser.parse_args()
    # As pip does, and has done for the peers. An editable install would compile on every start.
    compileall.compile_dir(Path(find_spec("rowpack").origin).parent, quiet=1)
    run = at_scale if flags.memory else on_two_cores if flags.cores else against_peers
    with tempfile.TemporaryDirectory() as folder:
        run(flags.keep_in or Path(folder), flags)


if __name__ == "__main__":
    main()
