"""Krippendorff's alpha: how far several columns of labels agree, beyond chance."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal, get_args

from rowpack.errors import ArgumentError, ArgumentTypeError, InputError
from rowpack.quality.cells import Cell, Spellings, read_columns
from rowpack.quality.evidence import Estimate, t_quantile
from rowpack.tables import ReadOptions, open_table, quoted

Level = Literal["nominal", "ordinal", "interval"]
#: The values that one row was given, in order.
_Ratings = tuple[Any, ...]


def agreement(
    table: Any, columns: Sequence[str], level: Level = "nominal", *, read: ReadOptions | None = None
) -> Estimate:
    """Krippendorff's alpha: 1 is perfect agreement, and 0 is chance. An empty cell is no rating.

    columns: one for each rater, person or model.
    level: `nominal` for labels; `ordinal` or `interval` for numbers.
    """
    if not isinstance(columns, list | tuple) or not all(isinstance(name, str) for name in columns):
        raise ArgumentTypeError("columns is a list of the raters' columns.")
    if len(columns) < 2:
        raise ArgumentError("Agreement needs two columns or more.")
    with open_table(table, read, columns) as source:
        given = read_columns(source, columns)
        spellings = Spellings.of(source, given, columns[0])
    if alpha := alpha_of(zip(*map(spellings.cells, given), strict=True), spellings, level):
        return alpha
    raise InputError("Alpha needs rows with two ratings or more, and two different values.")


def alpha_of(
    table: Iterable[Sequence[Cell]], spellings: Spellings, level: Level
) -> Estimate | None:
    """From each row's ratings. None if they are too few, or all the same."""
    if level not in get_args(Level):
        raise ArgumentError(f"level is one of {', '.join(get_args(Level))}; not {level!r}.")
    rows = Counter[_Ratings]()
    for cells, count in Counter(map(tuple, table)).items():
        values = [
            c if level == "nominal" else _number(spellings.name(c)) for c in cells if c is not None
        ]
        if len(values) > 1:
            rows[tuple(sorted(values))] += count
    if len({value for ratings in rows for value in ratings}) < 2:
        return None
    return _alpha(_ranked(rows) if level == "ordinal" else rows, level == "nominal")


def _alpha(rows: Mapping[_Ratings, int], is_nominal: bool) -> Estimate:
    """With the jackknife's interval, leaving out one row at a time."""
    totals = _totals(rows)
    count = totals.total()
    mean = 0.0 if is_nominal else math.fsum(value * n for value, n in totals.items()) / count
    squares = 0.0 if is_nominal else math.fsum(n * (v - mean) ** 2 for v, n in totals.items())

    def apart(one: Any, other: Any) -> float:
        return float(one != other) if is_nominal else (one - other) ** 2

    def from_all(value: Any) -> float:
        return count - totals[value] if is_nominal else count * (value - mean) ** 2 + squares

    within = {ratings: sum(apart(a, b) for a in ratings for b in ratings) for ratings in rows}
    observed = sum(n * within[ratings] / (len(ratings) - 1) for ratings, n in rows.items())
    expected = sum(n * from_all(value) for value, n in totals.items())
    alpha = 1 - (count - 1) * observed / expected

    def without(ratings: _Ratings) -> float:
        seen = observed - within[ratings] / (len(ratings) - 1)
        chance = expected - 2 * sum(map(from_all, ratings)) + within[ratings]
        return 1 - (count - len(ratings) - 1) * seen / chance if chance > 1e-9 * expected else 0.0

    size = sum(rows.values())
    others = [(without(ratings), n) for ratings, n in rows.items()]
    centre = sum(value * n for value, n in others) / size
    variance = (size - 1) / size * sum(n * (value - centre) ** 2 for value, n in others)
    # Rows that all agree show no spread, but a disagreement may yet be rarer than one in these.
    half = max(t_quantile(size - 1) * math.sqrt(variance), 3 / size)
    return Estimate(alpha, max(alpha - half, -1.0), min(alpha + half, 1.0))


def _ranked(rows: Mapping[_Ratings, int]) -> dict[_Ratings, int]:
    """The ordinal distance is the interval distance between values' middle ranks."""
    totals = _totals(rows)
    values = sorted(totals)
    ends = zip(values, accumulate(totals[value] for value in values), strict=True)
    rank = {value: end - totals[value] / 2 for value, end in ends}
    return {tuple(rank[value] for value in ratings): n for ratings, n in rows.items()}


def _totals(rows: Mapping[_Ratings, int]) -> Counter[Any]:
    totals = Counter[Any]()
    for ratings, count in rows.items():
        for value in ratings:
            totals[value] += count
    return totals


def _number(value: Any) -> float:
    try:
        if abs(number := float(value)) < 1e100:
            return number
    except ValueError:
        pass
    raise InputError(f'{quoted(str(value))} is not a number. For labels, use level="nominal".')
