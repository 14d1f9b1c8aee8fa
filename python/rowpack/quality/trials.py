"""Tuning's logic, with no I/O: which packs to ask, what their answers show, and what to pick."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from rowpack.packing.step import OUTPUT_WEIGHT
from rowpack.quality.comparing import Comparer, Values
from rowpack.quality.evidence import (
    Estimate,
    RowScore,
    Stretch,
    by_position,
    difference,
    rows_to_narrow,
    share,
)
from rowpack.usage import Usage

Finding = Literal["baseline", "safe", "likely", "unclear", "worse", "breaks"]

#: A size is never picked unless the sample rules out a loss this far above the tolerance.
_MARGIN = 0.08
#: With this share of its rows asked again, a size is no longer what answers them.
_MOST_RECOVERED = 0.25
# A fault that takes whole packs hides in a few packs. So larger sizes are shuffled and asked again
# until they have as many packs as this size has, or enough.
_LARGEST_ASKED_ONCE = 16
_ENOUGH_PACKS = 32


@dataclass(frozen=True, slots=True)
class FieldScore:
    agreement: Estimate
    accuracy: Estimate | None
    loss: Estimate


@dataclass(frozen=True, slots=True)
class Trial:
    """The evidence on one size in one wire. Size 1 holds the single answers against each other."""

    size: int
    finding: Finding
    rows: int
    packs: int
    #: With the single answers, averaged over the fields.
    agreement: Estimate
    #: With the truth, if it was given.
    accuracy: Estimate | None
    #: How far the worst field falls short of the single answers: by accuracy, if it has labels.
    loss: Estimate
    worst_field: str
    fields: dict[str, FieldScore]
    by_position: list[Stretch]
    #: The share of rows that had to be asked again, and the share that got no answer even so.
    recovered: float
    failed: float
    #: For one row, recovery included.
    input_tokens: float
    output_tokens: float
    cost: float | None
    #: The packs' wire. None for single rows, and in a report that did not record it.
    wire: str | None = None
    cached_tokens: float = 0.0

    @property
    def passes(self) -> bool:
        return self.finding in ("baseline", "safe", "likely")

    @property
    def ends_search(self) -> bool:
        return self.finding in ("worse", "breaks")

    @property
    def expense(self) -> float:
        """Dollars for a row; with no price, input tokens' worth. A free model's cache is free."""
        if self.cost:
            return self.cost
        read = self.input_tokens - (self.cached_tokens if self.cost == 0 else 0)
        return read + OUTPUT_WEIGHT * self.output_tokens


class SlotAnswer(NamedTuple):
    """What became of one sampled row in one pack."""

    row: int
    pack: int
    slot: int
    values: Values | None
    recovered: bool = False


class Reference(NamedTuple):
    """A row's single answers, and its labels. A row with every label may be asked only once."""

    first: Values
    second: Values | None
    labels: Values


def plan_packs(groups: Iterable[Sequence[int]], size: int, seed: int) -> list[list[int]]:
    """Shuffled packs, all full: a short one would flatter the size."""
    shuffler = random.Random(f"packs {seed} {size}")
    groups = [group for group in groups if len(group) >= size]
    packs: list[list[int]] = []
    for _ in range(math.ceil(size / _LARGEST_ASKED_ONCE)):
        if len(packs) < _ENOUGH_PACKS:
            for rows in (shuffler.sample(group, len(group)) for group in groups):
                packs += (rows[at : at + size] for at in range(0, len(rows) - size + 1, size))
    return packs


class Assessor:
    def __init__(
        self, comparer: Comparer, references: dict[int, Reference], tolerance: float
    ) -> None:
        self._comparer, self._references, self._tolerance = comparer, references, tolerance
        self._recovered_alone = 0.0

    def baseline(self, recovered: float, spent: Usage, rows_paid: int) -> Trial:
        self._recovered_alone = recovered
        answers = [SlotAnswer(row, row, 0, each.first) for row, each in self._references.items()]
        return self._trial(1, None, answers, recovered, spent, rows_paid)

    def trial(
        self, size: int, wire: str, answers: Sequence[SlotAnswer], spent: Usage
    ) -> Trial | None:
        """None if no row has single answers to be compared with."""
        known = [answer for answer in answers if answer.row in self._references]
        if not known:
            return None
        recovered = fmean(answer.recovered for answer in known)
        return self._trial(size, wire, known, recovered, spent, len(answers))

    def _trial(
        self,
        size: int,
        wire: str | None,
        answers: Sequence[SlotAnswer],
        recovered: float,
        spent: Usage,
        rows_paid: int,
    ) -> Trial:
        fields: dict[str, FieldScore] = {}
        agreements, accuracies = [], []
        for name in self._comparer.fields:
            agreement, accuracy, loss = self._scores(name, answers, is_baseline=size == 1)
            accurate = share(accuracy) if accuracy else None
            lost = Estimate(0.0, 0.0, 0.0) if size == 1 else difference(loss)
            fields[name] = FieldScore(share(agreement), accurate, lost)
            agreements += agreement
            accuracies += accuracy
        findings = {name: self._finding(field.loss) for name, field in fields.items()}
        ranks = ["safe", "likely", "unclear", "worse"]
        worst = max(fields, key=lambda name: (ranks.index(findings[name]), fields[name].loss.high))
        breaks = recovered - self._recovered_alone > _MOST_RECOVERED and findings[worst] != "worse"
        agreements = row_means(agreements)
        slots: dict[tuple[object, object], int] = {
            (answer.row, answer.pack): answer.slot for answer in answers
        }
        by_slot = ((slots[score.row, score.pack], score) for score in agreements)
        return Trial(
            size=size,
            finding="baseline" if size == 1 else "breaks" if breaks else findings[worst],
            rows=len({answer.row for answer in answers}),
            packs=len({answer.pack for answer in answers}),
            agreement=share(agreements),
            accuracy=share(row_means(accuracies)) if accuracies else None,
            loss=fields[worst].loss,
            worst_field=worst,
            fields=fields,
            by_position=by_position(by_slot, size),
            recovered=recovered,
            failed=fmean(answer.values is None for answer in answers),
            input_tokens=spent.input_tokens / rows_paid,
            output_tokens=spent.output_tokens / rows_paid,
            cost=None if spent.cost is None else spent.cost / rows_paid,
            wire=wire,
            cached_tokens=spent.cached_tokens / rows_paid,
        )

    def _scores(
        self, field: str, answers: Sequence[SlotAnswer], is_baseline: bool
    ) -> tuple[list[RowScore], list[RowScore], list[RowScore]]:
        """Agreement, accuracy and loss. Both single answers count, which halves their noise."""
        score = self._comparer.score
        agreement, accuracy, disagreement, inaccuracy = [], [], [], []
        for row, pack, _, values, _ in answers:
            first, second, labels = self._references[row]
            is_repeated, second = second is not None, first if second is None else second
            noise = score(field, second, first)
            packed = (score(field, values, first) + score(field, values, second)) / 2
            if is_repeated or not is_baseline:
                agreement.append(RowScore(row, pack, noise if is_baseline else packed))
            disagreement.append(RowScore(row, pack, noise - packed))
            if field in labels:
                alone = (score(field, first, labels) + score(field, second, labels)) / 2
                right = alone if is_baseline else score(field, values, labels)
                accuracy.append(RowScore(row, pack, right))
                inaccuracy.append(RowScore(row, pack, alone - right))
        return agreement, accuracy, inaccuracy or disagreement

    def _finding(self, loss: Estimate) -> Finding:
        tolerance = self._tolerance
        if loss.high <= tolerance:
            return "safe"
        if loss.low > tolerance:
            return "worse"
        return (
            "likely" if loss.value <= tolerance and loss.high < tolerance + _MARGIN else "unclear"
        )


def row_means(scores: Iterable[RowScore]) -> list[RowScore]:
    """One score for each answer, from one for each of its fields."""
    values: dict[tuple[object, object], list[float]] = {}
    for row, pack, value in scores:
        values.setdefault((row, pack), []).append(value)
    return [RowScore(row, pack, sum(each) / len(each)) for (row, pack), each in values.items()]


def _rank(trial: Trial, seeks_largest: bool) -> tuple[float, float]:
    """The lower, the better."""
    return (-trial.size, trial.expense) if seeks_largest else (trial.expense, -trial.size)


def pick(trials: Sequence[Trial], seeks_largest: bool = True) -> Trial:
    """The cheapest way of asking that keeps the answers, or else the one with the fewest calls."""
    return min((each for each in trials if each.passes), key=lambda t: _rank(t, seeks_largest))


def open_question(trials: Sequence[Trial], seeks_largest: bool) -> Trial | None:
    """The pick, if a larger sample could rule it out; or else the next that one could let in."""
    best = _rank(pick(trials, seeks_largest), seeks_largest)
    doubtful = [trial for trial in trials if trial.finding in ("likely", "unclear")]
    better = (trial for trial in doubtful if _rank(trial, seeks_largest) <= best)
    return max(better, key=lambda trial: _rank(trial, seeks_largest), default=None)


def rows_needed(trial: Trial, tolerance: float, sample: int) -> int:
    """About how large a sample puts a size's interval on one side of the tolerance."""
    gap = max(abs(tolerance - max(trial.loss.value, 0.0)), tolerance / 2)
    rows = max(rows_to_narrow(trial.loss, trial.rows, gap) * sample / trial.rows, 1.25 * sample)
    step: int = 10 ** max(len(str(int(rows))) - 2, 1)
    return math.ceil(rows / step) * step
