"""What the default's checks catch and cost, on simulated models with known faults.

    python benches/checks.py [SEEDS]

Each run is a whole default job over 6,000 rows and 77 labels, with a function as the model. A bill
is tokens at four characters each, with output at five times input. Each seed has other rows and
other mistakes. The exit status is 1 if a model misses its target in over 5% of its runs.
"""

import statistics
import sys
from pathlib import Path

import rowpack

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.fickle import PROMPT, Fickle, tickets

ROWS, LABELS = 6000, 77
#: Each model's faults, then the most that its wrong rows and its bill may come to.
MODELS = {
    "Steady": ({}, 0, None),
    "Loses 15 points past 50 rows": ({"limit": 50, "loss": 0.15}, 0.04, None),
    "Loses 15 points past 10 rows": ({"limit": 10, "loss": 0.15}, 0.04, None),
    "The same, all late in the pack": ({"limit": 10, "loss": 0.15, "shape": "late"}, 0.04, None),
    "The same, with 2% noise": ({"limit": 10, "loss": 0.15, "noise": 0.02}, 0.04, None),
    "Loses 30 points in any pack": ({"loss": 0.3}, 0.04, None),
    "10% noise": ({"noise": 0.1}, None, 1.5),
    "Changes a tenth in any pack": ({"loss": 0.1}, None, 1.5),
    "The same tenth each time": ({"loss": 0.1, "shape": "same"}, None, 1.5),
    "Obeys one hostile row in 4,000": ({"hostile": True}, 0, None),
}


def measure(seed, hostile=False, **faults):
    """The share of rows that end wrong, and the bill."""
    model, start = Fickle(LABELS, seed=seed, **faults), seed * ROWS
    table = tickets(ROWS, start, range(start + 1000, start + ROWS, 4000) if hostile else ())
    job = rowpack.Job(PROMPT, model.__call__, choices=model.choices, wire="lines")
    return model.wrong_in(job.run(table, progress=False).table) / ROWS, model.bill


def main():
    seeds, steady, has_missed = range(int(sys.argv[1]) if sys.argv[1:] else 20), None, False
    print("| Model | Wrong: median, worst | Bill to a steady one's: median, worst | On target |")
    print("|---|--:|--:|--:|")
    for name, (faults, most_wrong, most_bill) in MODELS.items():
        wrong, bills = zip(*(measure(seed, **faults) for seed in seeds), strict=True)
        steady = steady or statistics.median(bills)
        bills = [bill / steady for bill in bills]
        figures, most = (bills, most_bill) if most_bill else (wrong, most_wrong)
        good = sum(figure <= most for figure in figures)
        has_missed |= good < 0.95 * len(seeds)
        print(
            f"| {name} | {statistics.median(wrong):.1%}, {max(wrong):.1%} "
            f"| {statistics.median(bills):.2f}, {max(bills):.2f} | {good} of {len(seeds)} |",
            flush=True,
        )
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
