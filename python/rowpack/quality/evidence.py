"""What tuning and auditing both report, with 95% intervals for scores that are not independent.

Answers in one pack can go wrong together, and a row that is hard in one pack is hard in the next.
So the variance is clustered both ways (Cameron, Gelbach and Miller), and is never taken to be less
than either clustering gives alone.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.quality.comparing import Values

Z = 1.959964
_FIRST_T = (12.706, 4.303, 3.182, 2.776)

MOST_DISAGREEMENTS = 200
_MOST_STRETCHES = 8
_LONGEST_TEXT = 600
_MOST_BARS = 12
# Free text has as many values as rows. Those that come after this many count among the others.
_MOST_COUNTED = 20_000


class RowScore(NamedTuple):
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


def share(scores: Sequence[RowScore]) -> Estimate:
    """Wilson's interval, on as many independent rows as the scores are worth."""
    mean, variance, rows, t = _moments(scores)
    worth = min(rows, mean * (1 - mean) / variance) if variance > 1e-18 else rows
    return wilson(mean, worth, t)


def wilson(mean: float, rows: float, t: float = Z) -> Estimate:
    pull = t * t / rows
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull * pull / 4) / (1 + pull)
    return Estimate(mean, max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0))


def difference(scores: Sequence[RowScore]) -> Estimate:
    """For paired differences, each from -1 to 1."""
    mean, variance, rows, t = _moments(scores)
    half = math.hypot(t * math.sqrt(variance), _unseen(rows))
    return Estimate(mean, max(mean - half, -1.0), min(mean + half, 1.0))


def rows_to_narrow(estimate: Estimate, rows: int, half: float) -> int:
    """About how many rows bring a `difference` within `half` either way."""
    now = (estimate.high - estimate.low) / 2
    spread = rows * max(now**2 - _unseen(rows) ** 2, 0.0)
    return math.ceil((spread + math.hypot(spread, 2 * half * Z**2)) / (2 * half**2))


def _unseen(rows: int) -> float:
    """How common a fault can be and still miss every row. No spread is not the same as no doubt."""
    return Z**2 / (rows + Z**2)


def _moments(scores: Sequence[RowScore]) -> tuple[float, float, int, float]:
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
    return Z + 2.372272 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3


@dataclass(frozen=True, slots=True)
class Stretch:
    """Neighbouring positions in a pack, counted from 1, and the agreement of the rows there."""

    first: int
    last: int
    rows: int
    agreement: Estimate


@dataclass(frozen=True, slots=True)
class Disagreement:
    """A row whose packed answer differs from its single one. Long texts are cut."""

    #: The row's number in the table, from 1.
    row: int
    text: str
    single: str
    packed: str
    pack_size: int
    position: int
    truth: str | None = None


@dataclass(frozen=True, slots=True)
class Frequencies:
    """A field's commonest answers."""

    field: str
    counts: dict[str, int]
    others: int

    def bars(self) -> list[tuple[str, int]]:
        rest = "(all others)" if self.counts else "(all different)"
        return [*self.counts.items(), *[(rest, self.others)] * bool(self.others)]


def tally(tables: Iterable[pa.Table]) -> list[Frequencies]:
    counters: dict[str, Counter[str]] = defaultdict(Counter)
    rows = 0
    for table in tables:
        rows += table.num_rows
        for name, column in zip(table.column_names, table.columns, strict=True):
            counter = counters[name]
            for value, count in _value_counts(column):
                if (label := cut(as_label(value))) in counter or len(counter) < _MOST_COUNTED:
                    counter[label] += count
    tops = {name: _commonest(counter) for name, counter in counters.items()}
    return [Frequencies(name, top, rows - sum(top.values())) for name, top in tops.items()]


def _commonest(counter: Counter[str]) -> dict[str, int]:
    """Among many values, those that came once are no commoner than the rest."""
    least = 2 if len(counter) > _MOST_BARS else 1
    return {label: count for label, count in counter.most_common(_MOST_BARS) if count >= least}


def _value_counts(column: pa.ChunkedArray) -> Iterable[tuple[Any, int]]:
    if pa.types.is_nested(column.type):
        return ((value, 1) for value in column.to_pylist())
    values, counts = pc.value_counts(column).flatten()
    return zip(values.to_pylist(), counts.to_pylist(), strict=True)


def by_position(by_slot: Iterable[tuple[int, RowScore]], size: int) -> list[Stretch]:
    """`by_slot` gives each score with its slot in its pack, from 0."""
    width = -(-size // _MOST_STRETCHES)
    stretches: dict[int, list[RowScore]] = defaultdict(list)
    for slot, score in by_slot:
        stretches[slot - slot % width].append(score)
    return [
        Stretch(start + 1, min(start + width, size), len(scores), share(scores))
        for start, scores in sorted(stretches.items())
    ]


def shown(values: Values | None, fields: Iterable[str], *, named: bool) -> str:
    """Some fields of an answer, as text."""
    if values is None:
        return "(no answer)"
    texts = {name: as_label(values[name]) for name in fields if name in values}
    return cut("; ".join(f"{name}: {text}" if named else text for name, text in texts.items()))


def as_label(value: Any) -> str:
    if value is None:
        return "(empty)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
