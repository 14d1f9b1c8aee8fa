"""What echo catches, and what it costs.

    python benches/echo.py                                   # simulated slips
    python benches/echo.py --local sentiment.csv --store echo.rowpack

The second form asks the local model about a table with `text` and `label` columns.
"""

import argparse
import csv
import random
import sys
from pathlib import Path

import pyarrow.compute as pc

import rowpack

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.slipping import Slipping, serial_numbers

FAULTS = {
    "None": {},
    "Shifts by a row in 20% of replies": {"shift": 0.2},
    "Swaps two rows in 20% of replies": {"swap": 0.2},
    "Miscopies 2% of its echoes": {"miscopy": 0.02},
    "Shifts its answers but not its echoes": {"shift": 0.2, "echo_follows": False},
}
INSTRUCTION = "Give the row's serial number, and nothing else. " * 30


def simulated():
    rows = serial_numbers(4000)
    print("| Fault | Wrong rows, no echo | With echo | Input tokens | Output tokens |")
    print("|---|--:|--:|--:|--:|")
    for name, fault in FAULTS.items():
        runs = []
        for echo in (False, True):
            model = Slipping(**fault)
            job = rowpack.Job("{text}", model, system=INSTRUCTION, rows_per_prompt=20, echo=echo)
            runs.append(job.run(rows, progress=False))
        wrong = [sum(row["answer"] != row["serial"] for row in run.table) for run in runs]
        plain, echoed = (run.usage for run in runs)
        read = echoed.input_tokens / plain.input_tokens - 1
        written = echoed.output_tokens / plain.output_tokens - 1
        print(f"| {name} | {wrong[0]} | {wrong[1]} | {read:+.0%} | {written:+.0%} |")


def local(path, count, size, store):
    with open(path, encoding="utf-8", newline="") as file:
        rows = random.Random(0).sample(list(csv.DictReader(file)), count)
    print("| Echo | Right | Asked again | Calls | Input tokens | Output tokens |")
    print("|---|--:|--:|--:|--:|--:|")
    for echo in (False, True):
        job = rowpack.Job(
            "Is this review positive or negative?\n{text}",
            choices=["positive", "negative"],
            rows_per_prompt=size,
            echo=echo,
        )
        own_store = store.with_stem(f"{store.stem}-{echo}")
        table = job.run(rows, own_store, diagnostics=True).table
        right = sum(row["answer"] == row["label"] for row in table)
        again = sum("." in row["answer_rowpack"] for row in table)
        calls = rowpack.Store(own_store).calls()
        read, written = (pc.sum(calls[name]).as_py() for name in ("input_tokens", "output_tokens"))
        cells = f"{right} of {count} | {again} | {len(calls)} | {read:,} | {written:,}"
        print(f"| {'on' if echo else 'off'} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--local", type=Path, metavar="CSV")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--store", type=Path, default=Path("echo.rowpack"))
    given = parser.parse_args()
    if given.local:
        local(given.local, given.rows, given.size, given.store)
    else:
        simulated()


if __name__ == "__main__":
    main()
