"""Scoring a column of answers against the truth, which may cover only some rows."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.errors import ArgumentTypeError, InputError, printable
from rowpack.packing.answers import free_name
from rowpack.packing.answers.equality import Equality, is_blank
from rowpack.quality.evidence import Estimate, RowScore, Z, difference, in_points, wilson
from rowpack.tables import ReadOptions, Source, as_text, find_column, open_table
from rowpack.usage import counted

#: One cell's labels, by their keys, in order. None for an empty cell.
Cell = tuple[str, ...] | None

NO_ANSWER = "(no answer)"
_MOST_LABELS_SHOWN = 20
_MOST_MISTAKES_SHOWN = 5
#: With fewer true cases of a label, or of the others, the normal interval is too narrow.
_FEW_CASES = 10


class LabelScore(NamedTuple):
    precision: float
    recall: float
    f1: float
    #: The rows that truly have the label.
    rows: int


@dataclass(frozen=True, repr=False)
class Scores:
    """How a column of answers compares with the truth. Print it for a summary."""

    #: The rows that have a truth. One of them with no answer counts as wrong.
    rows: int
    #: With several labels to a row, the share of rows that have exactly the right ones.
    accuracy: Estimate
    macro_f1: float
    #: Cohen's. Not a number if all answers and truths are one label.
    kappa: float
    by_label: dict[Any, LabelScore]
    #: Rows, as `confusion[truth][answer]`.
    confusion: dict[Any, dict[Any, int]]
    #: Each label's share of all the rows, corrected. The rows with a truth must be random.
    shares: dict[Any, Estimate]
    #: The wrong rows, with their numbers from 1 in the first column.
    wrong: pa.Table = field(default=None, compare=False)
    #: With `against`: how much more accurate the answers are than that column's.
    gain: Estimate | None = None

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self._gain_lines(), *self._label_lines()])

    __repr__ = __str__

    @property
    def shown_kappa(self) -> str:
        """With one label in all, agreement by chance is certain."""
        return "undefined" if math.isnan(self.kappa) else f"{self.kappa:.2f}"

    def headline(self) -> str:
        return (
            f"Accuracy {self.accuracy} on {counted(self.rows, 'row')} with a truth. "
            f"Macro F1 {self.macro_f1:.2f}, kappa {self.shown_kappa}."
        )

    def _gain_lines(self) -> Iterator[str]:
        if gain := self.gain:
            finding = (
                "better"
                if gain.low > 0
                else "worse"
                if gain.high < 0
                else "not surely better or worse"
            )
            yield f"Against the other column: {in_points(gain)} points, which is {finding}."

    def _label_lines(self) -> Iterator[str]:
        worst = sorted(self.by_label.items(), key=lambda item: item[1].f1)[:_MOST_LABELS_SHOWN]
        yield f"{'':28}{'rows':>7}{'precision':>10}{'recall':>7}{'F1':>6}  share"
        for label, each in worst:
            figures = f"{each.rows:>7,}{each.precision:>10.2f}{each.recall:>7.2f}{each.f1:>6.2f}"
            yield f"{_shown(label, 28):28}{figures}  {self.shares[label]}"
        if more := len(self.by_label) - len(worst):
            yield f"and {counted(more, 'label')} with a higher F1."
        for truth, answer, count in self.mistakes()[:_MOST_MISTAKES_SHOWN]:
            yield f"{counted(count, 'row')} of {_shown(truth, 40)} got {_shown(answer, 40)}."

    def mistakes(self) -> list[tuple[Any, Any, int]]:
        """Truth, answer and rows, the commonest first."""
        cells = (
            (t, a, n) for t, row in self.confusion.items() for a, n in row.items() if t != a and n
        )
        return sorted(cells, key=lambda cell: -cell[2])


class Spellings:
    """Reads cells as labels, and remembers how each was first written."""

    def __init__(self, equality: Equality | None = None) -> None:
        self._equality = equality or Equality()
        self.names: dict[str, Any] = {}
        self._keys: dict[Hashable, str] = {}
        self.has_lists = False

    def cells(self, column: pa.Array | pa.ChunkedArray) -> list[Cell]:
        """Give the answers first: whether they are lists decides how a truth's text is read."""
        is_plain = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        values = (column if is_plain else as_text(column)).to_pylist()
        distinct = dict.fromkeys(values)
        self.has_lists |= any(type(self._equality.canonical(each)) is tuple for each in distinct)
        for value in sorted(distinct, key=lambda value: not str(value).startswith("[")):
            distinct[value] = self._cell(value)
        return [distinct[value] for value in values]

    def name(self, cell: Cell) -> Any:
        if cell is None:
            return NO_ANSWER
        if not self.has_lists:
            return self.names[cell[0]]
        return ", ".join(str(self.names[key]) for key in cell) or "none"

    def _cell(self, value: Any) -> Cell:
        if is_blank(value):
            return None
        is_listed = self.has_lists and self._key(value) not in self.names
        keyed = {
            self._key(each): each
            for each in (self._equality.items(str(value)) if is_listed else [value])
        }
        for key, item in keyed.items():
            self.names.setdefault(key, item)
        return tuple(sorted(keyed))

    def _key(self, value: Any) -> str:
        canonical = self._equality.canonical(value)
        return self._keys.setdefault(canonical, str(canonical))


def score(
    table: Any,
    answer: str,
    truth: str,
    *,
    against: str | None = None,
    read: ReadOptions | None = None,
) -> Scores:
    """Score the column `answer` against the column `truth`, on the rows that have a truth.

    table: a table of any kind that a job takes.
    against: another column of answers, such as an older prompt's, to compare on the same rows.
    """
    wanted = [answer, truth, *([] if against is None else [against])]
    if not all(isinstance(name, str) for name in wanted):
        raise ArgumentTypeError("answer, truth and against are the names of columns.")
    with open_table(table, read, wanted) as source:
        spellings = Spellings()
        columns = read_columns(source, [*wanted[:1], *wanted[2:], truth])
        answers, *others, truths = map(spellings.cells, columns)
        if truths.count(None) == len(truths):
            raise InputError(f"The column {truth!r} is empty, so there is nothing to score.")
        wrong = [row for row, true in enumerate(truths) if true not in (None, answers[row])]
        shown = numbered(source.take(wrong).table(), wrong)
    return scores_of(answers, truths, spellings, shown, *others)


def read_columns(source: Source, names: Sequence[str]) -> list[pa.ChunkedArray]:
    found = [find_column(name, source.names) for name in names]
    distinct = list(dict.fromkeys(found))
    table = pa.Table.from_batches(source.batches(distinct), source.schema(distinct))
    return [table[name] for name in found]


def numbered(table: pa.Table, positions: Iterable[int]) -> pa.Table:
    """The table after a column of its rows' numbers."""
    numbers = pa.array((position + 1 for position in positions), pa.int64())
    return table.add_column(0, free_name("row", table.column_names), numbers)


def scores_of(
    answers: Sequence[Cell],
    truths: Sequence[Cell],
    spellings: Spellings,
    wrong: pa.Table,
    others: Sequence[Cell] | None = None,
) -> Scores:
    known = [row for row, truth in enumerate(truths) if truth is not None]
    pairs = Counter((truths[row] or (), answers[row]) for row in known)
    true, said, both, everywhere = (Counter[str]() for _ in range(4))
    confusion: dict[Any, dict[Any, int]] = {}
    for (truth, answer), count in pairs.most_common():
        true.update(dict.fromkeys(truth, count))
        said.update(dict.fromkeys(answer or (), count))
        both.update(dict.fromkeys(set(truth).intersection(answer or ()), count))
        confusion.setdefault(spellings.name(truth), Counter())[spellings.name(answer)] = count
    for answer, count in Counter(answers).items():
        everywhere.update(dict.fromkeys(answer or (), count))
    by_label = {
        spellings.names[key]: _label_score(true[key], said[key], both[key])
        for key in sorted(true | said)
    }
    counts = {
        key: _Counts(len(known), true[key], said[key], both[key]) for key in true | everywhere
    }
    right = [float(answers[row] == truths[row]) for row in known]
    gains = [
        own - (others[row] == truths[row]) for row, own in zip(known, right, strict=True) if others
    ]
    return Scores(
        rows=len(known),
        accuracy=wilson(sum(right) / len(known), len(known)),
        macro_f1=sum(each.f1 for each in by_label.values()) / max(len(by_label), 1),
        kappa=_kappa(pairs),
        by_label=by_label,
        confusion=confusion,
        shares={
            spellings.names[key]: _corrected_share(each, len(answers), everywhere[key])
            for key, each in sorted(counts.items())
        },
        wrong=wrong,
        gain=difference(_independent(gains)) if gains else None,
    )


class _Counts(NamedTuple):
    """Of the rows with a truth: all, and those where a label is true, was answered, or both."""

    rows: int
    true: int
    said: int
    both: int


def _corrected_share(sample: _Counts, rows: int, said: int) -> Estimate:
    """Prediction-powered inference, with the weight of PPI++ (Angelopoulos, Duchi and Zrnic).

    The sample's true share is moved by how much more often the model gave the label elsewhere.
    """
    known, rest = sample.rows, rows - sample.rows
    true, here = sample.true / known, sample.said / known
    alone = wilson(true, known)
    if not rest or not 0 < said < rows:
        return alone
    elsewhere, overall = (said - sample.said) / rest, said / rows
    covariance = sample.both / known - true * here
    weight = min(max(covariance / ((1 + known / rest) * overall * (1 - overall)), 0.0), 1.0)
    left = true * (1 - true) - 2 * weight * covariance + weight**2 * here * (1 - here)
    half = Z * math.sqrt(max(left, 0.0) / known + weight**2 * elsewhere * (1 - elsewhere) / rest)
    value = min(max(true + weight * (elsewhere - here), 0.0), 1.0)
    low, high = value - half, value + half
    if min(sample.true, known - sample.true) < _FEW_CASES:
        low, high = min(low, alone.low), max(high, alone.high)
    return Estimate(value, max(low, 0.0), min(high, 1.0))


def _label_score(true: int, said: int, both: int) -> LabelScore:
    return LabelScore(both / max(said, 1), both / max(true, 1), 2 * both / (true + said), true)


def _kappa(pairs: Mapping[tuple[tuple[str, ...], Cell], int]) -> float:
    truths, answers = Counter[Cell](), Counter[Cell]()
    for (truth, answer), count in pairs.items():
        truths[truth] += count
        answers[answer] += count
    rows = truths.total()
    right = sum(count for (truth, answer), count in pairs.items() if truth == answer) / rows
    chance = sum(count * answers[cell] for cell, count in truths.items()) / rows**2
    return (right - chance) / (1 - chance) if chance < 1 else math.nan


def _independent(values: Iterable[float]) -> list[RowScore]:
    return [RowScore(row, row, value) for row, value in enumerate(values)]


def _shown(label: Any, width: int) -> str:
    return printable(str(label)[:width])
