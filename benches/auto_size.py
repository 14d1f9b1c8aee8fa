"""Tokens that rows_per_prompt="auto" spends, against the best fixed size found with hindsight.

    python benches/auto_size.py [ROWS]

The real sizer and recovery machine run against a simulated model, so the figures repeat exactly.
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins.sized import Case, simulate

FIXED = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 50, 64, 80, 100, 128, 200)
SEEDS = range(3)
MIXED = Case(spread=1.5)
CASES = {
    "No limit in reach": Case(),
    "Mixed lengths, 8k context, stated": replace(MIXED, context=8192, output=2048, known=True),
    "Mixed lengths, 4k context, hidden": replace(MIXED, context=4096),
    "Mixed lengths, answers as long, 4k output, hidden": replace(MIXED, answer=(5, 1), output=4096),
    "300-token answers, 2k output, stated": Case(answer=(300, 0), output=2048, known=True),
    "Garbage above 6 rows": Case(hidden=6),
    "Garbage above 12 rows": Case(hidden=12),
    "Garbage above 40 rows": Case(hidden=40),
    "Garbage above 12 rows, half the time": Case(hidden=12, chance=0.5),
    "Stops after 12 rows": Case(hidden=12, fault="stops"),
    "Skips rows above 24": Case(hidden=24, fault="skips"),
    "Mixed lengths, garbage above 12 rows": replace(MIXED, hidden=12),
    "Garbage in 5% of replies at any size": Case(noise=0.05),
    "Garbage above 12 rows, 64 requests in flight": Case(hidden=12, in_flight=64),
    "Garbage above 40 rows, 2,000-token instruction": Case(hidden=40, instruction=2000),
    "No limit in reach, 2,000-token instruction": Case(instruction=2000),
}


def main():
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else Case.rows
    print(f"{rows:,} rows; the worst of {len(SEEDS)} seeds.\n")
    print("| Model and rows | Best fixed size | Auto's tokens against it | Size 20's |")
    print("|---|--:|--:|--:|")
    for name, case in CASES.items():
        results = []
        for seed in SEEDS:
            seeded = replace(case, rows=rows, seed=seed)
            fixed = {size: simulate(seeded, size).tokens for size in FIXED}
            best, auto = min(fixed, key=fixed.get), simulate(seeded)
            assert not auto.failed
            results.append((auto.tokens / fixed[best] - 1, best, fixed[20] / fixed[best] - 1))
        excess, best, twenty = max(results)
        print(f"| {name} | {best} | {excess:+.0%} | {twenty:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
