"""rowpack's pace beside plain additive increase and multiplicative decrease (AIMD).

    python benches/pace.py

The real client runs on a simulated clock, so the figures are the same on any machine. Each cell is
the share of the limit used, and the share of requests refused, outside any storm or outage.
"""

import math
import sys
from functools import partial
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from rowpack.providers.client import ModelClient
from rowpack.providers.rate import throttle
from rowpack.providers.rate.pace import Pace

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


class Aimd:
    """Each success adds `step` of the last rate that worked; a refusal leaves `cut` of the rate."""

    futile = False

    def __init__(self, now, cut, step):
        self.ready_at, self.active = now, False
        self.cut, self.step = cut, step
        self.rate, self.worked, self.cut_at = math.inf, 0.0, -math.inf
        self.started, self.accepted, self.has_worked = None, 0, True

    def sent(self, now):
        self.started = self.started or now
        self.accepted += 1
        self.ready_at = now + 1 / self.rate

    def uncount(self):
        self.accepted -= 1

    def succeeded(self, sent_at):
        if sent_at > self.cut_at:
            self.rate += self.step * self.worked
            self.has_worked = True

    def refused(self, now, sent_at, hint):
        if not self.active:
            self.rate = self.worked = max(self.accepted, 1) / max(now - self.started, 1)
            self.active = True
        # One cut for each spell of refusals, or a storm would take the rate to nothing.
        if sent_at > self.cut_at and self.has_worked:
            self.worked, self.cut_at, self.has_worked = self.rate, now, False
            self.rate *= self.cut
        self.ready_at = now + max(1 / self.rate, hint or 0, (now - self.cut_at) / 4)


# Of cuts to 0.5, 0.7 and 0.9 with steps of 0.002, 0.01 and 0.03: the best with about 5% refused at
# most, and the best at any price.
PACES = {
    "rowpack": Pace,
    "AIMD, gentle": partial(Aimd, cut=0.7, step=0.002),
    "AIMD, bold": partial(Aimd, cut=0.9, step=0.03),
}


def measure(pace, kind, size, storm, tells):
    limit, period, latency, seconds = size
    storm = storm or (0, 0, 429)
    backend = Limited(kind(limit, period, tells), latency, jitter=0.005, storm=storm)
    with patch.object(throttle, "Pace", pace):
        simulate(lambda: drive(ModelClient(backend), seconds=seconds))
    used = len(backend.accepted) / backend.limit.capacity(seconds - storm[1] + storm[0], latency)
    return used, len(backend.refused) / (len(backend.accepted) + len(backend.refused))


def column(pace):
    """The means for each case, with `Retry-After` and without."""
    results = (
        [measure(pace, *run, tells) for run in runs for tells in ("retry-after", "nothing")]
        for runs in CASES.values()
    )
    return [tuple(map(mean, zip(*each, strict=True))) for each in results]


def main():
    print(f"| The limit | {' | '.join(PACES)} |\n|---|---|---|---|")
    for name, *cells in zip(CASES, *map(column, PACES.values()), strict=True):
        print(f"| {name} | {' | '.join(f'{used:.0%}, {refused:.0%}' for used, refused in cells)} |")


if __name__ == "__main__":
    main()
