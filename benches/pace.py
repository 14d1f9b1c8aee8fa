"""How well rowpack finds a rate limit that the provider does not state.

    python benches/pace.py

The real client runs on a simulated clock, so the figures are the same on any machine. It prints
the share of the limit used, and the share of requests refused, outside any storm or outage.
"""

import sys
from pathlib import Path
from statistics import mean

from rowpack.providers.client import ModelClient

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from providers.simulation import Limited, drive, simulate
from standins.limited import Bucket, FixedWindow, SlidingWindow

#: Requests in each period, the period, the latency and the length of the run.
SIZES = [(50, 1, 0.2, 30), (120, 60, 3, 600)]
KINDS = (Bucket, FixedWindow, SlidingWindow)
CASES = {
    "Refills steadily": [(Bucket, size, None) for size in SIZES],
    "Fixed window": [(FixedWindow, size, None) for size in SIZES],
    "Sliding window": [(SlidingWindow, size, None) for size in SIZES],
    "429s for 12 s": [(kind, (20, 1, 0.2, 60), (10, 22, 429)) for kind in KINDS],
    "503s for 35 s": [(kind, (20, 1, 0.2, 90), (10, 45, 503)) for kind in KINDS],
}


def measure(kind, size, storm, tells):
    limit, period, latency, seconds = size
    storm = storm or (0, 0, 429)
    backend = Limited(kind(limit, period, tells), latency, jitter=0.005, storm=storm)
    simulate(lambda: drive(ModelClient(backend), seconds=seconds))
    used = len(backend.accepted) / backend.limit.capacity(seconds - storm[1] + storm[0], latency)
    return used, len(backend.refused) / (len(backend.accepted) + len(backend.refused))


def main():
    print("| The limit | Used | Refused |\n|---|--:|--:|")
    for name, runs in CASES.items():
        results = [measure(*run, tells) for run in runs for tells in ("retry-after", "nothing")]
        used, refused = map(mean, zip(*results, strict=True))
        print(f"| {name} | {used:.0%} | {refused:.0%} |")


if __name__ == "__main__":
    main()
