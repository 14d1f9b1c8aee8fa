"""How much of a provider's limit a run uses when it is not told the limit, and at what price.

    python benches/rate_limit.py [--seconds 25] [--only bucket]

The provider is the tests' stand-in, on loopback, in real time. "Used" is the share of what the
limit would have let through while the run lasted, first burst included. The exit status is 1 if a
run uses under 90%, has 5% of its requests refused, or loses a row.
"""

import argparse
import sys
import time
from pathlib import Path

import pyarrow as pa

import rowpack

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.chat import ChatServer, Error, Text
from standins.limited import AtOnce, Bucket, FixedWindow, SlidingWindow

PER_SECOND = 50
LATENCY = 0.2
TELLS = ("headers", "retry-after", "nothing")
LIMITS = {
    "bucket": [Bucket(PER_SECOND, 1, tells) for tells in TELLS],
    "fixed window": [FixedWindow(PER_SECOND, 1, tells) for tells in TELLS],
    "sliding window": [SlidingWindow(PER_SECOND, 1, tells) for tells in TELLS],
    "10 at once": [AtOnce(round(PER_SECOND * LATENCY), tells) for tells in TELLS[1:]],
}


def measure(limit, rows):
    """The share of the limit used, the share of requests refused, and the rows with no answer."""
    accepted = []

    def answer(seen):
        with server.lock:
            now = time.monotonic()
            admitted, headers = limit.admit(now)
        if not admitted:
            return Error(429, "slow down", headers=headers)
        accepted.append(now)
        time.sleep(LATENCY)
        with server.lock:
            limit.finish()
        return Text("yes", headers=headers)

    with ChatServer(answer) as server:
        job = rowpack.Job("{n}", model=rowpack.Model("m", server.url), rows_per_prompt=1)
        table = job.run(pa.table({"n": range(rows)}), progress=False).table
    used = len(accepted) / limit.capacity(max(accepted) - min(accepted), LATENCY)
    return used, 1 - len(accepted) / len(server.requests), table["answer"].null_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=25, help="about how long each run lasts")
    parser.add_argument("--only", choices=LIMITS)
    options = parser.parse_args()
    print(f"{'limit':<16}{'server tells':<14}{'used':>7}{'refused':>9}{'rows lost':>11}")
    missed = False
    for name in [options.only] if options.only else LIMITS:
        for limit in LIMITS[name]:
            used, refused, lost = measure(limit, PER_SECOND * options.seconds)
            is_met = used >= 0.9 and refused < 0.05 and not lost
            missed |= not is_met
            figures = f"{used:7.1%}{refused:9.1%}{lost:11}{'' if is_met else '  MISSED'}"
            print(f"{name:<16}{limit.tells:<14}{figures}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
