"""Accuracy and tokens of the default local model on 600 bank queries of ten intents.

    python benches/real_model.py banking77-full.csv FOLDER [WAY ...] [--offline]

Each way of asking keeps its own store in FOLDER, so the same command resumes. With --offline it
only prints what the stores hold. The rows are the table's first 600 that have one of the intents.
"""

import argparse
import csv
from pathlib import Path

import rowpack

#: On a busy machine, one large pack can take longer than the usual time-out.
MODEL = rowpack.Model("local", timeout=86_400)
ROWS = 600
PROMPT = "Which intent does this bank customer's message have?\n{text}"
INTENTS = [
    "card_arrival",
    "exchange_rate",
    "change_pin",
    "lost_or_stolen_phone",
    "age_limit",
    "terminate_account",
    "atm_support",
    "request_refund",
    "transaction_charged_twice",
    "passcode_forgotten",
]
WAYS = {
    "alone": {"rows_per_prompt": 1},
    "packs-of-80": {"rows_per_prompt": 80, "wire": "lines"},
    "default": {},
}


def read_queries(path):
    with open(path, encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["label"] in INTENTS]
    if len(rows) < ROWS:
        raise SystemExit(f"{path} has {len(rows)} rows of the ten intents, and {ROWS} are needed.")
    return rows[:ROWS]


def measure(rows, way, folder, offline):
    """The rows answered and right, the calls and tokens of the store's runs, and any checks."""
    store = folder / f"{way}.rowpack"
    job = rowpack.Job(PROMPT, MODEL, choices=INTENTS, **WAYS[way])
    run = job.run(rows, store=store, offline=offline, progress=not offline)
    right = sum(row["answer"] == row["label"] for row in run.table)
    usage = rowpack.Store(store).status().usage
    checks = run.findings["check"].lines if "check" in run.findings else []
    return (run.answered, right, usage.calls, usage.input_tokens, usage.output_tokens), checks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="it needs the columns text and label")
    parser.add_argument("folder", type=Path)
    parser.add_argument("ways", nargs="*", default=list(WAYS))
    parser.add_argument("--offline", action="store_true")
    given = parser.parse_intermixed_args()
    if unknown := set(given.ways) - set(WAYS):
        parser.error(f"{', '.join(unknown)}: the ways are {', '.join(WAYS)}")
    rows = read_queries(given.table)
    given.folder.mkdir(parents=True, exist_ok=True)

    print("| Asked | Answered | Right | Calls | Input tokens | Output tokens |")
    print("|---|--:|--:|--:|--:|--:|")
    said = []
    for way in given.ways:
        figures, checks = measure(rows, way, given.folder, given.offline)
        print(f"| {way} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)
        said += checks
    print("", *said, sep="\n")


if __name__ == "__main__":
    main()
