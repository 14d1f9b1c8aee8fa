"""95% intervals for a mean of scores that are not independent.

Answers in one pack can go wrong together, and a row that is hard in one pack is hard in the next.
So the variance is clustered both ways (Cameron, Gelbach and Miller), and is never taken to be less
than either clustering gives alone.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_Z = 1.959964
_FIRST_T = (12.706, 4.303, 3.182, 2.776)


class Score(NamedTuple):
    row: Hashable
    pack: Hashable
    value: float


@dataclass(frozen=True, slots=True)
class Estimate:
    """A share, from 0 to 1, or a difference of two, with its 95% interval."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def in_points(loss: Estimate) -> str:
    value, low, high = (round(100 * each, 1) + 0.0 for each in (loss.value, loss.low, loss.high))
    return f"{value} ({low} to {high})"


def share(scores: Sequence[Score]) -> Estimate:
    """Wilson's interval, on as many independent rows as the scores are worth."""
    mean, variance, rows, t = _moments(scores)
    worth = min(rows, mean * (1 - mean) / variance) if variance > 1e-18 else rows
    pull = t * t / worth
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull * pull / 4) / (1 + pull)
    return Estimate(mean, max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0))


def difference(scores: Sequence[Score]) -> Estimate:
    """For paired differences, each from -1 to 1."""
    mean, variance, rows, t = _moments(scores)
    half = math.hypot(t * math.sqrt(variance), _unseen(rows))
    return Estimate(mean, max(mean - half, -1.0), min(mean + half, 1.0))


def rows_to_narrow(estimate: Estimate, rows: int, half: float) -> int:
    """About how many rows bring a `difference` within `half` either way."""
    now = (estimate.high - estimate.low) / 2
    spread = rows * max(now**2 - _unseen(rows) ** 2, 0.0)
    return math.ceil((spread + math.hypot(spread, 2 * half * _Z**2)) / (2 * half**2))


def _unseen(rows: int) -> float:
    """How common a fault can be and still miss every row. No spread is not the same as no doubt."""
    return _Z**2 / (rows + _Z**2)


def _moments(scores: Sequence[Score]) -> tuple[float, float, int, float]:
    """The mean, its variance, the number of rows, and the t quantile to use."""
    count = len(scores)
    mean = math.fsum(score.value for score in scores) / count
    by_row: dict[Hashable, float] = defaultdict(float)
    by_pack: dict[Hashable, float] = defaultdict(float)
    for row, pack, value in scores:
        by_row[row] += value - mean
        by_pack[pack] += value - mean

    def variance(sums: Iterable[float], clusters: int) -> float:
        return sum(each * each for each in sums) * clusters / max(clusters - 1, 1) / count**2

    rows, packs = (variance(sums.values(), len(sums)) for sums in (by_row, by_pack))
    alone = variance((score.value - mean for score in scores), count)
    clusters = min(len(by_row), len(by_pack))
    return mean, max(rows, packs, rows + packs - alone), len(by_row), t_quantile(clusters - 1)


def t_quantile(freedom: int) -> float:
    """Student's t at 97.5%: a table, then the Cornish-Fisher series."""
    if freedom <= len(_FIRST_T):
        return _FIRST_T[max(freedom, 1) - 1]
    return _Z + 2.372272 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3
