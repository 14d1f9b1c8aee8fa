"""Accuracy, tokens and time of a real model with no grammar: alone, and in each wire at two sizes.

    python benches/no_grammar.py sentiment.csv STORE [alone] [tune] [--report PAGE.html]

The model runs behind llama.cpp's server, in this process, and rowpack calls it as it would any
provider. `alone` is a run of single rows, and `tune` a tuning on the same rows, whose calls the
table then counts. Only first replies count: a row that its pack loses is not asked again.
"""

import argparse
import bisect
import csv
import json
import os
import sqlite3
import sys
import threading
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import rowpack
from rowpack.providers.local import cache, engine, source

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.model import lines_of, rows_of

MODEL = "HuggingFaceTB/SmolLM3-3B"
SIZES = (8, 16)
#: Rows before these were used in choosing rowpack's wording.
FIRST_ROW, ROWS = 1000, 208
SLOTS = 4
#: A server's address is part of each row's key, so it must not change between steps.
PORT = 42379
#: No call is billed. These are the list prices of a small hosted model.
PRICE = rowpack.Price(0.40, 1.60)
PROMPT = (Path(__file__).resolve().parents[1] / "examples/mood.txt").read_text("utf-8").strip()


def start_server(threads):
    # Threads that spin while they wait would count as work.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    import xllamacpp

    params = xllamacpp.CommonParams()
    file = cache.model_file(source.Repository(MODEL), MODEL, source.Watcher())
    params.model.path, params.port = str(file), PORT
    params.n_parallel, params.n_ctx = SLOTS, SLOTS * 2048
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cpuparams.poll = params.cpuparams_batch.poll = 0
    params.cache_ram_mib = params.enable_reasoning = 0
    params.fit_params = params.ui = params.cache_idle_slots = False
    params.verbosity = 1
    return xllamacpp.Server(params)


def job_on(server):
    model = rowpack.Model(
        f"llamacpp/{MODEL.partition('/')[2]}",
        base_url=f"{server.listening_address}/v1",
        temperature=0,
        max_tokens=256,
        timeout=1800,
        price=PRICE,
    )
    return rowpack.Job(PROMPT, model, choices=["positive", "negative"], recovery="none")


def log_cpu(path):
    """The machine may be busy, so time is this process's CPU seconds, noted beside the clock."""
    with open(path, "a", buffering=1) as file:
        while True:
            print(time.time(), time.process_time(), file=file)
            time.sleep(0.5)


def print_table(store, rows, cpu_log):
    clock = [tuple(map(float, line.split())) for line in cpu_log.read_text().splitlines()]
    labels, by_way = {row["text"]: row["label"] for row in rows}, defaultdict(list)
    database = sqlite3.connect(store)
    verdicts = dict(database.execute("SELECT id, verdicts FROM calls"))
    for call in rowpack.Store(store).calls().to_pylist():
        user = json.loads(call["request"])["messages"][-1]["content"]
        if call["size"] > 1:
            way = "tags" if rows_of(user) else "lines"
            texts = rows_of(user) or lines_of(user)
        elif call["purpose"] == "run":
            way, texts = "alone", [user.rpartition("\n")[2]]
        else:
            continue
        call["answers"] = list(zip(texts, json.loads(verdicts[call["id"]]), strict=True))
        by_way[way, call["size"]].append(call)

    def cpu_at(moment):
        return clock[min(bisect.bisect(clock, (moment,)), len(clock) - 1)][1]

    print("| Asked | Rows | A valid label | Right | Input | Output | CPU seconds | 1,000 rows |")
    for (way, size), calls in by_way.items():
        answers = [pair for call in calls for pair in call["answers"]]
        valid = sum(isinstance(answer, str) for _, answer in answers)
        right = sum(answer == labels[text] for text, answer in answers)
        read, written, cost = (
            sum(call[name] for call in calls) for name in ("input_tokens", "output_tokens", "cost")
        )
        start = min(call["time"].timestamp() - call["seconds"] for call in calls)
        cpu = cpu_at(max(call["time"].timestamp() for call in calls)) - cpu_at(start)
        cells = " | ".join(f"{n:,.0f}" for n in (len(answers), valid, right, read, written, cpu))
        print(f"| {way}, {size} | {cells} | ${1000 * cost / len(answers):.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="it needs the columns text and label")
    parser.add_argument("store")
    parser.add_argument("steps", nargs="*", default=["alone", "tune"])
    parser.add_argument("--report", default="no_grammar.html")
    given = parser.parse_args()
    with open(given.table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[FIRST_ROW : FIRST_ROW + ROWS]
    cpu_log = Path(f"{given.store}.cpu")
    threading.Thread(target=log_cpu, args=[cpu_log], daemon=True).start()
    server = start_server(engine.threads())
    job, options = job_on(server), {"store": given.store, "concurrency": SLOTS, "progress": False}
    if "alone" in given.steps:
        replace(job, rows_per_prompt=1).run(rows, **options)
    if "tune" in given.steps:
        tuning = job.tune(rows, "label", sample=ROWS, sizes=SIZES, **options)
        print(tuning)
        tuning.save(given.report)
    print_table(given.store, rows, cpu_log)


if __name__ == "__main__":
    main()
