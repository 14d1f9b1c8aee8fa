"""Measure rowpack's parsers beside the reference, Polars, DuckDB, orjson and a memory copy.

Run it as `python benches/parsing`. It fails if the outputs differ where they must agree.
"""

import argparse
import os
import sys

os.environ["POLARS_MAX_THREADS"] = "1"  # Polars reads this once, as it is imported.

from contests import contests
from workloads import WORKLOADS, generate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--megabytes", type=float, default=36, help="the size of each workload")
    parser.add_argument("--seconds", type=float, default=3, help="the time for each contest")
    parser.add_argument("--write", action="store_true", help="update docs/figures.md")
    options = parser.parse_args()
    if options.write and options.workload:
        parser.error("--write needs every workload.")

    results = {}
    for name in options.workload or WORKLOADS:
        print(f"\n{name}")
        for contest, laps in contests(generate(name, options.megabytes), options.seconds):
            results[name, contest] = laps
            _show(contest, laps)
            _check(name, contest, laps)
    if options.write:
        from page import write

        write(results)


def _show(contest, laps):
    print(f"  {contest}")
    for lap in laps:
        speed = f"{lap.size / lap.seconds / 1e6:7,.0f} MB/s"
        each = f"{lap.seconds / lap.replies * 1e6:8.2f} us/reply"
        wrong = f"  {lap.wrong:.1%} of rows lost or wrong" if lap.wrong else ""
        print(f"    {lap.name:20}{speed}{each}{lap.seconds / laps[0].seconds:8.2f}x{wrong}")
    sys.stdout.flush()


def _check(workload, contest, laps):
    for lap in laps:
        may_differ = workload == "messy" and lap.name not in ("reference", "one thread")
        if lap.wrong and not may_differ:
            sys.exit(f"{lap.name} disagrees with rowpack on {workload}, {contest}.")


main()
