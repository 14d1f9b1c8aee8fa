"""A student's time and memory as the table grows, from a CSV file to a Parquet file.

    python benches/student_scale.py [ROWS ...]

Each size runs in its own process, on made-up tickets that all differ, with a function as the model.
"""

import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import rowpack

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.model import answering

SIZES = [100_000, 1_000_000, 10_000_000]
DESKS = {
    "billing": ["invoice", "refund", "charge", "price"],
    "delivery": ["parcel", "courier", "late", "address"],
    "login": ["password", "locked", "account", "code"],
}
FILLER = ["my", "the", "please", "help", "with", "again", "today", "about", "why", "still"]


def desk_of(text):
    return next(desk for desk, words in DESKS.items() if text.split()[0] in words)


def write_tickets(path, rows):
    draw, words = random.Random(0), [word for own in DESKS.values() for word in own]
    with path.open("w", encoding="utf-8") as file:
        file.write("text\n")
        for number in range(rows):
            file.write(f"{draw.choice(words)} {' '.join(draw.choices(FILLER, k=6))} #{number}\n")


def measure(rows):
    model = rowpack.Model(answering(desk_of), version="1")
    job = rowpack.Job("Which desk?\n{text}", model, choices=[*DESKS], wire="lines", student=0.95)
    with tempfile.TemporaryDirectory() as folder:
        write_tickets(table := Path(folder, "tickets.csv"), rows)
        start = time.process_time()
        run = job.run(table, output=Path(folder, "out.parquet"), progress=False)
        seconds = time.process_time() - start
    assert run.answered == rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return run.student.paid, seconds, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main():
    print("| Rows | Paid for | CPU | Peak memory |\n|--:|--:|--:|--:|")
    for rows in map(int, sys.argv[1:] or SIZES):
        with ProcessPoolExecutor(1) as pool:
            paid, seconds, peak = pool.submit(measure, rows).result()
        print(f"| {rows:,} | {paid:.1%} | {seconds:.0f} s | {peak:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
