"""What the rows with a truth say of a whole table: its accuracy, and each label's true share."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rowpack.quality.cells import Cell
from rowpack.quality.evidence import Estimate, Z, wilson

#: With fewer true cases of a label, or of the others, the normal interval is too narrow.
_FEW_CASES = 10
#: With fewer mistakes, those that the sample has missed may matter more than those that it shows.
_FEW_MISTAKES = 30
#: The Poisson means that give at least 1, 2, 3... cases once in twenty times.
_LEAST_MEANS = (0.051, 0.355, 0.818, 1.366, 1.970)
#: A random sample strays this many standard errors less than once in a million times.
_ASTRAY = 5.0
_BY_CHANCE = 0.6


class Case(NamedTuple):
    """A text with a truth."""

    truth: tuple[str, ...]
    answer: Cell
    #: The rows of the table that it stands for: its own, and its part of those that were not drawn.
    weight: float
    #: Where it is among the table's rows.
    row: int


@dataclass(frozen=True)
class Sample:
    #: Those that had to be drawn, and so stand for their own rows alone.
    sure: Sequence[Case]
    #: A random sample of the other rows.
    drawn: Sequence[Case]
    #: The answers of those other rows.
    said: Counter[Cell]
    #: The share of the table that the sample cannot speak for. Every interval allows for it.
    unknown: float = 0.0

    @property
    def cases(self) -> list[Case]:
        return [*self.sure, *self.drawn]

    def accuracy(self) -> Estimate:
        def is_right(case: Case) -> bool:
            return case.truth == case.answer

        own = _Weights.of(self.drawn).proportion(_Weights.of(filter(is_right, self.drawn)))
        return self._whole(sum(case.weight for case in self.sure if is_right(case)), own)

    def gain(self, others: Sequence[Cell]) -> Estimate:
        """How much more often the answers are right than `others`, which has one for each row."""

        def gained(case: Case) -> int:
            return (case.truth == case.answer) - (case.truth == others[case.row])

        every = _Weights.of(self.drawn)
        parts = {n: _Weights.of(c for c in self.drawn if gained(c) == n) for n in (-1, 0, 1)}
        mean, variance = every.moments(list(parts.items()))
        half = math.hypot(Z * math.sqrt(variance), Z**2 / (every.worth + Z**2))
        own = Estimate(mean, max(mean - half, -1.0), min(mean + half, 1.0))
        return self._whole(sum(case.weight * gained(case) for case in self.sure), own, least=-1.0)

    def shares(self, is_single: bool) -> dict[str, Estimate]:
        """By label. Where each row `is_single`, having one label, they add up to 1."""
        true, here, both = (defaultdict[str, list[Case]](list) for _ in range(3))
        for case in self.drawn:
            for key in case.truth:
                true[key].append(case)
            for key in case.answer or ():
                here[key].append(case)
                if key in case.truth:
                    both[key].append(case)
        said = _by_label(self.said.items())
        sure = _by_label((case.truth, case.weight) for case in self.sure)
        keys = sorted({*true, *said, *sure, *(key for c in self.sure for key in c.answer or ())})
        every, rows = _Weights.of(self.drawn), self.said.total()
        ranges = {
            key: _range(every, [_Weights.of(c[key]) for c in (true, here, both)], said[key], rows)
            for key in keys
        }
        values = _within(self._likeliest(), ranges, is_single)
        return {key: self._whole(sure[key], Estimate(values[key], *ranges[key])) for key in keys}

    def _likeliest(self) -> Counter[str]:
        """Each answer's rows are shared out as its sampled rows' truths are.

        Each answer has one made-up case besides, right as often as the whole sample is, so that an
        answer with few cases or none is taken mostly at its word.
        """
        by_answer = defaultdict[Cell, list[Case]](list)
        for case in self.drawn:
            by_answer[case.answer].append(case)
        total = sum(case.weight for case in self.drawn)
        wrong = [case for case in self.drawn if case.truth != case.answer]
        missed = sum(case.weight for case in wrong)
        parts: list[tuple[Cell, float]] = []
        mistaken = 0.0
        for answer, rows in self.said.items() if self.drawn else ():
            own = _Weights.of(cases := by_answer[answer])
            made_up = rows / (own.worth + 1)
            parts += [(case.truth, (rows - made_up) * case.weight / own.total) for case in cases]
            right = made_up * (1 - missed / total) * (answer is not None)
            parts.append((answer, right))
            mistaken += made_up - right
        parts += [(c.truth, mistaken * c.weight / (missed or total)) for c in wrong or self.drawn]
        return _by_label((cell, rows / self.said.total()) for cell, rows in parts)

    def _whole(self, sure: float, rest: Estimate, least: float = 0.0) -> Estimate:
        """The sure rows' sum and the others' mean, as a mean over the table."""
        others = self.said.total()
        part = others / (rows := others + sum(case.weight for case in self.sure))
        value, low, high = (sure / rows + part * x for x in (rest.value, rest.low, rest.high))
        known = 1 - self.unknown
        return Estimate(value, known * low + self.unknown * least, known * high + self.unknown)


class _Weights(NamedTuple):
    """Some cases' weights, summed and squared."""

    total: float
    squares: float

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "_Weights":
        weights = [case.weight for case in cases]
        return cls(math.fsum(weights), math.fsum(each * each for each in weights))

    @property
    def worth(self) -> float:
        """How many cases of equal weight would say as much (Kish)."""
        return round(self.total**2 / self.squares, 6) if self.total else 0.0

    def less(self, part: "_Weights") -> "_Weights":
        return _Weights(self.total - part.total, self.squares - part.squares)

    def moments(self, parts: Sequence[tuple[float, "_Weights"]]) -> tuple[float, float]:
        """The mean of a value that is constant in each part, and that mean's variance."""
        total = self.total or 1.0
        mean = sum(value * part.total for value, part in parts) / total
        spread = sum((value - mean) ** 2 * part.squares for value, part in parts)
        return mean, max(spread, 0.0) / total**2

    def proportion(self, part: "_Weights") -> Estimate:
        """Wilson's interval, on as many cases as these are worth."""
        if not self.total:
            return Estimate(0.0, 0.0, 1.0)
        mean, variance = self.moments([(1, part), (0, self.less(part))])
        worth = round(mean * (1 - mean) / variance, 6) if variance > 1e-15 else math.inf
        return wilson(mean, min(worth, self.worth))


def _range(every: _Weights, parts: list[_Weights], said: float, rows: int) -> tuple[float, float]:
    """A label's interval: from the sample alone, or narrower with the help of the other answers.

    That is prediction-powered inference, with the weight of PPI++ (Angelopoulos, Duchi and Zrnic).
    The sample's true share is moved by how much more often the model gave the label elsewhere.
    """
    true, here, both = parts  # the cases where it is true, where it was answered, and both
    alone, known = every.proportion(true), every.worth
    rest = rows - known
    if min(alone.value, 1 - alone.value) * known < _FEW_CASES or rest < 1 or not 0 < said < rows:
        shift = _shift(alone.value, alone.low, known) - _shift(
            1 - alone.value, 1 - alone.high, known
        )
        return max(alone.low - shift, 0.0), min(alone.high - shift, 1.0)
    overall, sampled = said / rows, here.total / every.total
    elsewhere = min(max((said - sampled * known) / rest, 0.0), 1.0)
    covariance = both.total / every.total - alone.value * sampled
    weight = min(max(covariance / ((1 + known / rest) * overall * (1 - overall)), 0.0), 1.0)
    missed, invented = true.less(both), here.less(both)
    neither = every.less(true).less(invented)
    mean, variance = every.moments(
        [(1 - weight, both), (1, missed), (-weight, invented), (0, neither)]
    )
    variance += weight**2 * elsewhere * (1 - elsewhere) / rest
    if (missed.total + invented.total) / every.total * known < _FEW_MISTAKES:
        variance += (Z / known) ** 2
    centre, half = mean + weight * elsewhere, Z * math.sqrt(variance)
    if 2 * half > alone.high - alone.low or not 0 < centre < 1:
        return alone.low, alone.high
    return max(centre - half, 0.0), min(centre + half, 1.0)


def _shift(share: float, low: float, known: float) -> float:
    """How far too high Wilson's interval starts for a few cases (Brown, Cai and DasGupta)."""
    cases = round(share * known)
    is_handful = 0 < cases <= min(len(_LEAST_MEANS), known / 10)
    return max(low - _LEAST_MEANS[cases - 1] / known, 0.0) if is_handful else 0.0


def _within(
    values: Mapping[str, float], ranges: Mapping[str, tuple[float, float]], is_single: bool
) -> dict[str, float]:
    """Each value within its range. Single labels are scaled so that they still add up to 1."""

    def scaled(by: float) -> dict[str, float]:
        return {key: min(max(by * values[key], low), high) for key, (low, high) in ranges.items()}

    if not is_single or all(value == values[key] for key, value in scaled(1.0).items()):
        return scaled(1.0)
    return scaled(_solved(lambda by: sum(scaled(by).values()) - 1))


def _solved(rising: Callable[[float], float]) -> float:
    low, high = 0.0, 64.0
    for _ in range(48):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high


def _by_label(weights: Iterable[tuple[Cell, float]]) -> Counter[str]:
    totals = Counter[str]()
    for cell, weight in weights:
        totals.update(dict.fromkeys(cell or (), weight))
    return totals


def most_astray(sampled: Counter[Cell], said: Counter[Cell]) -> tuple[Cell] | None:
    """The answer that is most out of place in a sample, if no random sample would be so."""
    size, rows = sampled.total(), said.total()

    def surprise(answer: Cell) -> float:
        """Chernoff's bound puts the chance of such a count below `exp(-surprise)`."""
        pairs = ((sampled[answer], said[answer]), (size - sampled[answer], rows - said[answer]))
        return sum(n * math.log(n / size / (of / rows)) for n, of in pairs if n)

    # The whole mix may be astray though no one answer is (the G-test). By chance, each answer adds
    # at most `_BY_CHANCE` to `distance` on average, and about as much to its variance.
    distance = sum(n * math.log(n / size / (said[each] / rows)) for each, n in sampled.items())
    usual, rare, worst = _BY_CHANCE * len(said), _ASTRAY**2 / 2, max(said, key=surprise)
    is_astray = surprise(worst) > rare + math.log(len(said))
    return (worst,) if is_astray or distance > usual + _ASTRAY * math.sqrt(usual) + rare else None
