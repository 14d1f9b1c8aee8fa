"""What one, two and three votes buy on the local model, and whether agreement predicts errors.

    python benches/votes.py sentiment.csv STORE [--rows 96] [--size 8]

The table needs the columns text and label. Each run reuses the votes before it.
"""

import argparse
import csv
from collections import Counter

import rowpack


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("store")
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--size", type=int, default=8)
    given = parser.parse_args()
    with open(given.table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[1000 : 1000 + given.rows]
    print("| Votes | Right | Tokens so far | Wrong where votes agree | Wrong where they differ |")
    tokens = 0
    for votes in (1, 2, 3):
        job = rowpack.Job(
            "Is this review positive or negative?\n{text}",
            choices=["positive", "negative"],
            rows_per_prompt=given.size,
            wire="lines",
            votes=votes,
        )
        run = job.run(rows, given.store)
        tokens += run.usage.input_tokens + run.usage.output_tokens
        seen = Counter(
            (row.get("answer_agreement", 1) == 1, row["answer"] == row["label"])
            for row in run.table
        )
        wrong = [
            f"{seen[same, False]} of {seen[same, False] + seen[same, True]}"
            for same in (True, False)
        ]
        right = seen[True, True] + seen[False, True]
        print(f"| {votes} | {right} | {tokens:,} | {' | '.join(wrong)} |", flush=True)


if __name__ == "__main__":
    main()
