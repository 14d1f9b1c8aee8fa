"""What a student leaves to pay for at 95%, with stored labels as the model.

    python benches/student.py banking77-full.csv onet.csv

The first table has the columns `text` and `label`, and the second `occupation`, `task` and `gpt4`.
Dollars are counted as in bill.py, with every 13th row asked alone for the bill of single calls.
The exit status is 1 if a figure misses its target.
"""

import csv
import sys
import time
from dataclasses import replace
from fractions import Fraction
from math import comb
from statistics import mean

import pytest

import rowpack
from bill import PRICE, Case, labeller, o200k
from rowpack.stages.student import teaching
from rowpack.stages.student.promise import errors_allowed, sample_size, tolerated

# isort: split
from standins.batch import BatchServer
from standins.model import answering
from standins.server import point_at

PROMISE, SEEDS = 0.95, (0, 1, 2)
INTENT = "Which intent does this bank customer's message have?\n{text}"
LEARNER = teaching.Learner


class Timed:
    """Adds up the CPU time of features, training and prediction."""

    seconds = 0.0

    def __init__(self, *arguments):
        self.learner = self.timed(LEARNER, *arguments)

    def __getattr__(self, name):
        return lambda *arguments: self.timed(getattr(self.learner, name), *arguments)

    def timed(self, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        Timed.seconds += time.process_time() - start
        return result


class CountingServer(BatchServer):
    def _answer_line(self, seen):
        return self.answer(seen).body


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def replayed(pairs):
    """The share paid for, the agreement, and the lowest true recall of a label, over the seeds."""
    pairs = [(" ".join(text.split()), label) for text, label in pairs]
    labels, table = dict(pairs), [{"text": text} for text, _ in pairs]
    choices, results = sorted(set(labels.values())), []
    job = rowpack.Job("Which?\n{text}", answering(labels.get), choices=choices, student=PROMISE)
    for seed in SEEDS:
        run = replace(job, seed=seed, rows_per_prompt=100).run(table, progress=False)
        right = [(labels[row["text"]], labels[row["text"]] == row["answer"]) for row in run.table]
        recalls = (mean(ok for own, ok in right if own == label) for label in choices)
        results.append((run.student.paid, mean(ok for _, ok in right), min(recalls)))
    return [mean(each) for each in zip(*results, strict=True)]


def savings(queries):
    """How many times cheaper than single calls, live and in batches; and a million rows' bill."""
    options = {"prompt": INTENT, "choices": sorted({row["label"] for row in queries})}
    answer, _ = labeller(Case("", queries, options, lambda row: row["label"]), o200k())
    with CountingServer(answer) as server, pytest.MonkeyPatch.context() as patch:
        point_at(patch, "openai", server)
        price = replace(PRICE, batch_factor=0.5)
        model = rowpack.Model("openai/stand-in", api_key="stand-in-key", price=price)
        job, some = rowpack.Job(model=model, **options), queries[::13]
        alone = replace(job, rows_per_prompt=1).run(some, progress=False).usage.cost / len(some)
        runs = [
            replace(job, student=PROMISE).run(queries, progress=False, batch=batch)
            for batch in (False, True)
        ]
    print(*runs, sep="\n\n", end="\n\n", file=sys.stderr)
    live, batched = (run.usage.cost / len(queries) for run in runs)
    return alone / live, alone / batched, 1e6 * live


def highest_risk():
    """Of a student that is always wrong, which is the worst, over tables of many sizes."""
    risks = []
    for rows in (1000, 3000, 8000, 13_072, 50_000):
        for guessed in range(rows // 10, rows, rows // 10):
            drawn = sample_size(guessed, allowed := errors_allowed(PROMISE, rows))
            errors = allowed + 1 + (most := tolerated(guessed, drawn, allowed))
            ways = (comb(errors, n) * comb(guessed - errors, drawn - n) for n in range(most + 1))
            risks.append(Fraction(sum(ways), comb(guessed, drawn)))
    return float(max(risks))


def main():
    queries, tasks = map(read, sys.argv[1:])
    teaching.Learner = Timed
    bank = replayed((row["text"], row["label"]) for row in queries)
    speed = len(SEEDS) * len(queries) / Timed.seconds
    work = replayed((f"{row['occupation']}: {row['task']}", row["gpt4"]) for row in tasks)
    is_rare = {"top_up_by_bank_transfer_charge", "top_up_by_card_charge"}.__contains__
    rare = replayed((row["text"], "yes" if is_rare(row["label"]) else "no") for row in queries)
    live, batched, million = savings(queries)
    risk = highest_risk()
    print("| Table | Rows paid for | Agreement | The worst label's recall |\n|---|--:|--:|--:|")
    names = "Bank queries, 77 labels", "Work tasks, 3 labels", "Bank queries, yes on 2% of them"
    for name, figures in zip(names, (bank, work, rare), strict=True):
        print(f"| {name} |", " | ".join(f"{each:.1%}" for each in figures), "|")
    lines = [
        ("Rows paid for, bank queries", f"{bank[0]:.1%}", "34%", bank[0] <= 0.34),
        ("Rows paid for, work tasks", f"{work[0]:.1%}", "57%", work[0] <= 0.57),
        ("Times cheaper than single calls, bank queries", f"{live:.1f}", "22", live >= 22),
        ("The same, in batches", f"{batched:.1f}", "30", batched >= 30),
        ("Rows for a second of CPU, all rounds", f"{speed:,.0f}", "5,000", speed >= 5000),
        ("Promises broken by the worst student, exactly", f"{risk:.2%}", "5%", risk <= 0.05),
    ]
    print("\n| At 95% | Measured | Target |\n|---|--:|--:|")
    for *cells, _ in lines:
        print("|", " | ".join(cells), "|")
    print(f"\nA million bank queries at the same rate: ${million:.0f}")
    return int(not all(is_met for *_, is_met in lines))


if __name__ == "__main__":
    sys.exit(main())
