"""Scoring a column of answers against the truth, which may cover only some rows."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError, InputError, printable
from rowpack.packing.answers import free_name
from rowpack.quality.cells import Cell, Spellings, matched, numbered, read_columns
from rowpack.quality.display import as_html
from rowpack.quality.evidence import Estimate, in_points
from rowpack.quality.samples import Case, Sample, most_astray
from rowpack.tables import ReadOptions, open_table
from rowpack.usage import counted

_MOST_LABELS_SHOWN = 20
_MOST_MISTAKES_SHOWN = 5


class LabelScore(NamedTuple):
    precision: float
    recall: float
    f1: float
    #: The rows that truly have the label.
    rows: int


@dataclass(frozen=True, repr=False)
class Scores:
    """How a column of answers compares with the truth. Print it for a summary."""

    #: The rows that have a truth; of a review, the texts. One with no answer counts as wrong.
    rows: int
    #: With several labels to a row, the share of rows that have exactly the right ones.
    accuracy: Estimate
    macro_f1: float
    #: Cohen's. Not a number if all answers and truths are one label.
    kappa: float
    by_label: dict[Any, LabelScore]
    #: Rows, as `confusion[truth][answer]`.
    confusion: dict[Any, dict[Any, int]]
    #: Each label's share of all the rows, corrected. Empty if they are withheld.
    shares: dict[Any, Estimate]
    #: The wrong rows, with their numbers from 1 in the first column.
    wrong: pa.Table = field(default=None, compare=False)
    #: With `against`: how much more accurate the answers are than that column's.
    gain: Estimate | None = None
    #: What a reader must know, such as why the shares are withheld.
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        widths = "{:28.28}{:>7}{:>10}{:>7}{:>6}  {}"
        table = (widths.format(*cells) for cells in self._label_cells())
        return "\n".join([*self._opening(), *table, *self._mistake_lines()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(*self._opening(), [*self._label_cells()], *self._mistake_lines())

    @property
    def shown_kappa(self) -> str:
        """With one label in all, agreement by chance is certain."""
        return "undefined" if math.isnan(self.kappa) else f"{self.kappa:.2f}"

    def headline(self) -> str:
        return (
            f"Accuracy {self.accuracy} on {counted(self.rows, 'row')} with a truth. "
            f"Macro F1 {self.macro_f1:.2f}, kappa {self.shown_kappa}."
        )

    def _opening(self) -> list[str]:
        gain = [f"Against the other column: {shown_gain(self.gain)}."] if self.gain else []
        return [self.headline(), *self.notes, *gain]

    def _label_cells(self) -> Iterator[list[str]]:
        worst = sorted(self.by_label.items(), key=lambda item: item[1].f1)[:_MOST_LABELS_SHOWN]
        if worst:
            yield ["", "rows", "precision", "recall", "F1", "share"]
        for label, each in worst:
            figures = (f"{figure:.2f}" for figure in (each.precision, each.recall, each.f1))
            share = str(self.shares.get(label, "withheld"))
            yield [_shown(label, 80), f"{each.rows:,}", *figures, share]

    def _mistake_lines(self) -> Iterator[str]:
        if (more := len(self.by_label) - _MOST_LABELS_SHOWN) > 0:
            yield f"and {counted(more, 'label')} with a higher F1."
        for truth, answer, count in self.mistakes()[:_MOST_MISTAKES_SHOWN] if self.by_label else ():
            yield f"{counted(count, 'row')} of {_shown(truth, 40)} got {_shown(answer, 40)}."

    def mistakes(self) -> list[tuple[Any, Any, int]]:
        """Truth, answer and rows, the commonest first."""
        cells = (
            (t, a, n) for t, row in self.confusion.items() for a, n in row.items() if t != a and n
        )
        return sorted(cells, key=lambda cell: -cell[2])


def score(
    table: Any,
    answer: str,
    truth: str,
    *,
    against: str | None = None,
    truth_from: Any = None,
    on: str | None = None,
    read: ReadOptions | None = None,
) -> Scores:
    """Score the column `answer` against the column `truth`, on the rows that have a truth.

    table: a table of any kind that a job takes.
    against: another column of answers, such as an older prompt's, to compare on the same rows.
    truth_from: another table, which has `truth`. Rows are matched by the column `on`.
    """
    said = [answer, *([] if against is None else [against])]
    if not all(isinstance(name, str) for name in (*said, truth, on or "")):
        raise ArgumentTypeError("answer, truth, against and on are the names of columns.")
    if (truth_from is None) != (on is None):
        raise ArgumentError(
            "A truth from another table (--truth-from) goes with a column that both have (--on)."
        )
    with open_table(table, read, [*said, on or truth]) as source:
        if on is None:
            columns = read_columns(source, [*said, truth])
        else:
            with open_table(truth_from, None, [on, truth]) as other:
                given = read_columns(other, [truth])[0].take(matched(source, other, on, truth))
            columns = [*read_columns(source, said), given]
        spellings = Spellings.of(source, columns, answer)
        answers, *others, truths = map(spellings.cells, columns)
        if truths.count(None) == len(truths):
            raise InputError(f"The column {truth!r} is empty, so there is nothing to score.")
        wrong = [row for row, true in enumerate(truths) if true not in (None, answers[row])]
        shown = numbered(source.take(wrong).table(), wrong)
    if on is not None:
        beside = given.take(pa.array(wrong, pa.int64()))
        shown = shown.append_column(free_name(truth, shown.column_names), beside)
    sample, why_not = given_sample(answers, truths, spellings)
    found = replace(scores_of(sample, spellings, why_not), wrong=shown)
    return replace(found, gain=sample.gain(others[0])) if others else found


def given_sample(
    answers: Sequence[Cell], truths: Sequence[Cell], spellings: Spellings
) -> tuple[Sample, str | None]:
    """The rows that have a truth, and why they cannot be a random sample, if that shows."""
    cases = [Case(true, answers[n], 1, n) for n, true in enumerate(truths) if true is not None]
    said, sampled = Counter(answers), Counter(case.answer for case in cases)
    why_not = None
    for answer in most_astray(sampled, said) or ():
        why_not = (
            f"The rows with a truth are no random sample: {sampled[answer] / len(cases):.0%} of "
            f"them got {_shown(spellings.name(answer), 40)}, and {said[answer] / len(answers):.0%} "
            "of all rows did. So the shares are withheld, and the rest holds for these rows alone."
        )
    return Sample([], cases, said), why_not


def scores_of(sample: Sample, spellings: Spellings, why_no_shares: str | None = None) -> Scores:
    """Cases count as they weigh, but for the numbers of rows."""
    cases, names = sample.cases, spellings.names
    # A text may be a case twice: for the copies that were drawn from, and for later ones.
    counts = Counter(case[:2] for case in dict.fromkeys(c._replace(weight=1) for c in cases))
    pairs = dict.fromkeys(counts, 0.0)
    for case in cases:
        pairs[case.truth, case.answer] += case.weight
    rows, true, said, both = (Counter[str]() for _ in range(4))
    confusion: dict[Any, dict[Any, int]] = {}
    for (truth, answer), count in counts.most_common():
        weight = pairs[truth, answer]
        rows.update(dict.fromkeys(truth, count))
        true.update(dict.fromkeys(truth, weight))
        said.update(dict.fromkeys(answer or (), weight))
        both.update(dict.fromkeys(set(truth).intersection(answer or ()), weight))
        confusion.setdefault(spellings.name(truth), Counter())[spellings.name(answer)] = count
    by_label = {
        names[key]: LabelScore(
            both[key] / (said[key] or 1),
            both[key] / (true[key] or 1),
            2 * both[key] / (true[key] + said[key]),
            rows[key],
        )
        for key in sorted(true | said)
    }
    shares = {} if why_no_shares else sample.shares(is_single=not spellings.has_lists)
    return Scores(
        rows=counts.total(),
        accuracy=sample.accuracy(),
        macro_f1=sum(each.f1 for each in by_label.values()) / max(len(by_label), 1),
        kappa=_kappa(pairs),
        by_label=by_label,
        confusion=confusion,
        shares={names[key]: share for key, share in shares.items()},
        notes=[why_no_shares] if why_no_shares else [],
    )


def shown_gain(gain: Estimate) -> str:
    unsure = "worse" if gain.high < 0 else "not surely better or worse"
    return f"{in_points(gain)} points, which is {'better' if gain.low > 0 else unsure}"


def _kappa(pairs: dict[tuple[tuple[str, ...], Cell], float]) -> float:
    truths, answers = Counter[Cell](), Counter[Cell]()
    for (truth, answer), weight in pairs.items():
        truths.update({truth: weight})
        answers.update({answer: weight})
    rows = truths.total()
    right = sum(weight for (truth, answer), weight in pairs.items() if truth == answer) / rows
    chance = sum(weight * answers[cell] for cell, weight in truths.items()) / rows**2
    return (right - chance) / (1 - chance) if chance < 1 - 1e-12 else math.nan


def _shown(label: Any, width: int) -> str:
    return printable(str(label)[:width])
