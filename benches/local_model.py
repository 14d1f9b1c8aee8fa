"""Accuracy, tokens and time of `rowpack run` with the local model, packed and unpacked.

    python benches/local_model.py TABLE.csv [--rows 200] [--start 0] [--sizes auto,1,tags:4]

The table needs the columns `text` and `label`. Times are for the whole command, so they include
loading the model, and downloading it if this is its first use. Windows reports no CPU time. The
exit status is 1 if a row goes unanswered or fewer than 85% agree with `label`.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rowpack

TARGET = 0.85


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_texts(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["text"], *([row["text"]] for row in rows)])


def measure(rows, size, options, folder):
    """The rows answered and right, then the calls, tokens and seconds that they took."""
    source, output = Path(folder, "rows.csv"), Path(folder, "labelled.csv")
    write_texts(source, rows)
    wire, _, count = size.rpartition(":")
    command = [sys.executable, "-m", "rowpack", "run", source, "-o", output, "-m", options.model]
    command += ["-p", options.prompt, "--choices", options.choices, "--rows-per-prompt", count]
    command += ["--wire", wire or "auto"]
    started, cpu_before = time.perf_counter(), sum(os.times()[:4])
    status = subprocess.run(command).returncode
    seconds, cpu = time.perf_counter() - started, sum(os.times()[:4]) - cpu_before
    if not output.exists():
        sys.exit(status)
    answers = [row["answer"] for row in read_rows(output)]
    right = sum(answer == row["label"] for answer, row in zip(answers, rows, strict=True))
    usage = rowpack.Store(output).status().usage
    tokens = usage.input_tokens, usage.output_tokens
    return sum(map(bool, answers)), right, usage.calls, *tokens, seconds, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--sizes", default="auto,1", help="each is [WIRE:]ROWS")
    parser.add_argument("--model", default="local")
    parser.add_argument("--prompt", default="Is this review positive or negative?\n{text}")
    parser.add_argument("--choices", default="positive,negative")
    options = parser.parse_args()
    rows = read_rows(options.table)[options.start : options.start + options.rows]

    print(
        "| Rows per request | Answered | Right | Calls | Input | Output | Seconds | CPU seconds |"
    )
    print("|---|---|---|---|---|---|---|---|")
    missed = False
    for size in options.sizes.split(","):
        with tempfile.TemporaryDirectory() as folder:
            answered, right, *spent = measure(rows, size, options, folder)
        missed |= answered < len(rows) or right < TARGET * len(rows)
        cells = [size, *(f"{figure:,.0f}" for figure in (answered, right, *spent))]
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
