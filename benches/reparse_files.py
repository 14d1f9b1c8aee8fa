"""Time and peak memory of `rowpack reparse` on large files, beside DuckDB's regular expressions.

    python benches/reparse_files.py [--gigabytes 5] [--formats parquet,arrow,jsonl,csv] [--alone]

Each format is run at the full size and at a tenth of it; DuckDB gets the tenth. The temporary
folder needs room for twice the full size. Peak memory comes from `wait4`, which Windows lacks.
"""

import argparse
import csv
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

M = 20
MEMORY_LIMIT = 500e6
WORDS = "the parcel came late but staff were kind and price fair so I would order again".split()  # noqa: SIM905

DUCKDB = r"""
import sys, duckdb
reader, source, target = sys.argv[1:]
duckdb.execute('set enable_progress_bar = false')
duckdb.execute(f'''copy (
    select regexp_extract(block, '<label>(.*?)</label>', 1) as label,
           regexp_extract(block, '<reason>(.*?)</reason>', 1) as reason
    from (select unnest(regexp_extract_all(text, '(?s)<row_\\d+>(.*?)</row_\\d+>', 1)) as block
          from {reader}('{source}'))
) to '{target}' ''')
"""
DUCKDB_READERS = {"parquet": "read_parquet", "jsonl": "read_json", "csv": "read_csv"}


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak: int


def reply(rng):
    """20 rows with two tags, about 1.8 kB."""
    return "\n".join(
        f"<row_{row}><label>{rng.choice(['positive', 'negative', 'neutral'])}</label>"
        f"<reason>{' '.join(rng.choices(WORDS, k=7))}</reason></row_{row}>"
        for row in range(1, M + 1)
    )


def write_input(path, size):
    """Repeat a block of distinct replies, uncompressed, up to `size` bytes. Returns their count."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = random.Random(0)
    rows = [{"id": f"request-{number}", "text": reply(rng)} for number in range(5_000)]
    table = pa.Table.from_pylist(rows)
    blocks = max(1, round(size / table.nbytes))
    if path.suffix == ".parquet":
        # With Arrow's default of a million rows to a group, a group is 1.8 GB.
        whole = pa.concat_tables([table] * blocks)
        pq.write_table(whole, path, compression="none", use_dictionary=False)
    elif path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            for _ in range(blocks):
                writer.write_table(table)
    else:
        text = io.StringIO()
        if path.suffix == ".jsonl":
            text.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            csv.writer(text, lineterminator="\n").writerows(row.values() for row in rows)
        block = text.getvalue().encode()
        with path.open("wb") as file:
            file.write(b"id,text\n" if path.suffix == ".csv" else b"")
            file.writelines([block] * blocks)
    return blocks * len(rows)


def fingerprint(path):
    """The number of rows, and a sum over their values."""
    import duckdb

    query = "select count(reason), sum(hash(label, reason)) from read_parquet(?)"
    return duckdb.execute(query, [str(path)]).fetchone()


def measure(*arguments):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE) as child:
        messages = child.stderr.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(messages)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak)


def report(name, source, cost, remark=""):
    size = source.stat().st_size
    print(
        f"{name:16}{size / 1e9:5.2f} GB{cost.wall:7.1f} s{cost.cpu:7.1f} s CPU"
        f"{size / 1e6 / cost.wall:6.0f} MB/s{cost.peak / 1e6:6.0f} MB peak  {remark}",
        flush=True,
    )


def compare(format, flags, folder, pool):
    """Print the figures for one format, and return rowpack's higher peak."""
    source, target = folder / f"replies.{format}", folder / "rows.parquet"

    size = flags.gigabytes * 1e9

    def aside(*call):
        return pool.submit(*call).result()

    def reparse(size):
        replies = aside(write_input, source, size)
        wanted = ["--column", "text", "--m", M, "--tags", "label,reason"]
        cost = measure("-m", "rowpack", "reparse", source, "-o", target, *wanted)
        found = aside(fingerprint, target)
        assert found[0] == replies * M, "rows are missing"
        return cost, found

    small, found = reparse(size / 10)
    report(f"{format} rowpack", source, small)
    if not flags.alone and (reader := DUCKDB_READERS.get(format)):
        peer = measure("-c", DUCKDB, reader, source, target)
        assert aside(fingerprint, target) == found, "the outputs differ"
        report(f"{format} DuckDB", source, peer, f"{peer.cpu / small.cpu:.1f}x rowpack's CPU")
    large, _ = reparse(size)
    report(f"{format} rowpack", source, large, f"{large.cpu / small.cpu:.1f}x the tenth's CPU")
    source.unlink()
    return max(small.peak, large.peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--formats", default="parquet,arrow,jsonl,csv")
    parser.add_argument("--alone", action="store_true", help="leave DuckDB out")
    flags = parser.parse_args()
    # A child's peak starts from its parent's, so this process holds no data.
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with pool, tempfile.TemporaryDirectory() as folder:
        peaks = [compare(name, flags, Path(folder), pool) for name in flags.formats.split(",")]
    if max(peaks) >= MEMORY_LIMIT:
        sys.exit(f"The peak was over {MEMORY_LIMIT / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
