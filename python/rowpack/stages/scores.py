"""Scoring a run: its models' answers against a column of truth, or against a person's review."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.options import Options
from rowpack.packing.answers import free_name
from rowpack.packing.rows import Chunks, Rows
from rowpack.plan.answers import Answers
from rowpack.plan.plan import Plan
from rowpack.quality.cells import EMPTY, Cell, Spellings, numbered
from rowpack.quality.samples import Case, Sample
from rowpack.quality.scores import Scores, given_sample, scores_of
from rowpack.stages.base import Finding, Scope, Stage
from rowpack.stages.corrections import DISPUTED, Checks
from rowpack.store.chunks import rows_at
from rowpack.store.reviews import Draw
from rowpack.usage import counted

#: If more of a table than this was never drawn from, an interval that allows for it says little.
_MOST_UNDRAWN = 0.05
#: Numbers that take no more values than this are a scale, such as stars.
_MOST_POINTS = 7


class Scoring(Stage):
    """It comes before the corrections, so that a person's answers do not flatter the model."""

    name = "scores"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any]:
        return {}

    def needs(self, names: list[str]) -> Sequence[str]:
        return list((self.scope.layout.truth or {}).values())

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> Finding | None:
        found = {name: field.scores() for name, field in self.fields(chunks).items()}
        said = {
            name: each if isinstance(each, str) else " ".join([each.headline(), *each.notes])
            for name, each in found.items()
        }
        scores = {name: each for name, each in found.items() if isinstance(each, Scores)}
        if self.scope.kind.has_fields:
            return Finding(scores or None, by_field(said)) if found else None
        return Finding(next(iter(scores.values()), None), list(said.values())) if found else None

    def fields(self, chunks: Iterable[Rows]) -> dict[str, "ScoredField"]:
        """Those that have a truth, or a person's checks."""
        scope, log = self.scope, self.scope.store.reviews
        given, checks = scope.layout.truth or {}, Checks(scope)
        draws = log.draws() if log and checks else []
        ids: dict[tuple[str, ...], list[str]] = {draw.columns: [] for draw in draws}
        schema = scope.layout.field_schema(scope.kind)
        fields = {each.name: ScoredField(scope, each, draws, ids) for each in schema}
        for rows in chunks if given or checks else ():
            answers = self.before.answers(rows)
            said = answers.columns(scope.kind, scope.layout.into)
            for columns, known in ids.items():
                known += map(checks.ids(rows, columns).__getitem__, answers.decided)
            for name, truths in checks.truths(rows).items():
                if name not in given:
                    fields[name].add_checked(rows, answers, said[name], truths)
            for name, column in given.items():
                fields[name].add_given(rows, answers, said[name], rows.table[column])
        return {name: field for name, field in fields.items() if field.has_truths}


def by_field(said: Mapping[str, str]) -> list[str]:
    """Lines that name their fields. What holds for several is said once."""
    names = defaultdict[str, list[str]](list)
    for name, text in said.items():
        names[text].append(name)
    return [f"{', '.join(each)}: {text}" for text, each in names.items()]


class _Design(NamedTuple):
    """The draws that have been checked in full."""

    ids: Sequence[str]
    draws: Sequence[Draw]
    #: What the latest of the others lacks.
    lack: str


class ScoredField:
    """One field's answers and truths, for each decided row. Only the wrong rows are kept whole."""

    def __init__(
        self,
        scope: Scope,
        field: pa.Field,
        draws: Sequence[Draw],
        ids: Mapping[tuple[str, ...], Sequence[str]],
    ) -> None:
        self._scope, self._field, self._draws, self._ids = scope, field, draws, ids
        self.spellings = Spellings(scope.kind.equality)
        self.answers: list[Cell] = []
        self._truths: list[Cell] = []
        self._disputed: set[int] = set()
        self._wrong: list[pa.Table] = []
        self.is_reviewed = False

    @property
    def has_truths(self) -> bool:
        return bool(self._disputed) or self._truths.count(None) < len(self._truths)

    def add_given(
        self, rows: Rows, answers: Answers, said: pa.ChunkedArray, truths: pa.ChunkedArray
    ) -> None:
        self._add(rows, answers.decided, *map(self.spellings.cells, (said, truths)))

    def add_checked(
        self, rows: Rows, answers: Answers, said: pa.ChunkedArray, checked: Mapping[int, Any]
    ) -> None:
        """To a person, an empty cell is an answer like any other."""
        self.is_reviewed, decided = True, answers.decided
        cells = answer_cells(self.spellings, answers, said)
        agreed = {row: value for row, value in checked.items() if value is not DISPUTED}
        truths: list[Cell] = [None] * len(cells)
        values = self.spellings.cells(pa.array(agreed.values(), said.type))
        for row, cell in zip(agreed, values, strict=True):
            truths[row] = EMPTY if cell is None else cell
        numbers = enumerate(decided, len(self.answers))
        self._disputed.update(n for n, row in numbers if checked.get(row) is DISPUTED)
        self._add(rows, decided, cells, truths)

    def _add(self, rows: Rows, decided: list[int], answers: list[Cell], truths: list[Cell]) -> None:
        self.answers += [answers[row] for row in decided]
        self._truths += [truths[row] for row in decided]
        wrong = [row for row in decided if truths[row] not in (None, answers[row])]
        # A report is passed on, so it shows no more of a row than the model saw.
        table = rows_at(rows, wrong).table.select(self._scope.setup.job.fields)
        for name, cells in (("answer", answers), ("truth", truths)):
            texts = pa.array([str(self.spellings.name(cells[row])) for row in wrong], pa.string())
            table = table.append_column(free_name(name, table.column_names), texts)
        self._wrong.append(numbered(table, (rows.positions[row] for row in wrong)))

    def scores(self) -> Scores | str:
        """Or why there are none."""
        sample, note = self.sample()
        if sample is None:
            return f"No score: {note}"
        found = scores_of(sample, self.spellings, None if self.is_reviewed else note)
        return replace(found, wrong=pa.concat_tables(self._wrong), notes=[note] if note else [])

    def shown(self) -> Scores | str:
        """For a reader, who wants no line for each of a field's quotes or amounts."""
        found, kind = self.scores(), self._scope.kind
        if isinstance(found, str) or kind.labels_of(self._field.name):
            return found
        is_scale = not kind.is_free(self._field) and len(found.by_label) <= _MOST_POINTS
        return found if is_scale else replace(found, by_label={})

    def sample(self, rows: Sequence[int] | None = None) -> tuple[Sample | None, str | None]:
        """What speaks for these rows, and what must be said of it."""
        rows = range(len(self.answers)) if rows is None else rows
        if self.is_reviewed:
            return self._drawn(rows)
        truths = [self._truths[row] for row in rows]
        if truths.count(None) == len(truths):
            return None, "none of the rows has a truth."
        sample, note = given_sample([self.answers[row] for row in rows], truths, self.spellings)
        return replace(sample, drawn=[c._replace(row=rows[c.row]) for c in sample.drawn]), note

    @cached_property
    def _design(self) -> _Design:
        """Whoever checks only a part of a sample may have picked it, so that part is not random."""
        whole, lack = [], ""
        for draw in self._draws:
            drawn = {id: n for n, id in enumerate(self._ids[draw.columns]) if draw.holds(id)}
            left = sum(self._truths[n] is None and n not in self._disputed for n in drawn.values())
            whole += [] if left else [draw]
            lack = (
                f"the random sample has {counted(left, 'row')} of {len(drawn):,} still to check. "
                "Tick `checked` where an answer is right, and take the sheet back again."
            ) * bool(left)
        if not whole:
            return _Design([], [], lack)
        columns = whole[-1].columns  # lots that were made from other columns are other lots
        return _Design(self._ids[columns], [d for d in whole if d.columns == columns], lack)

    def _drawn(self, rows: Sequence[int]) -> tuple[Sample | None, str | None]:
        ids, draws, lack = self._design
        if not draws:
            return (
                None,
                lack or "no random sample has been checked. Draw one with `rowpack review`.",
            )
        copies = defaultdict[str, list[int]](list)
        for row in rows:
            copies[ids[row]].append(row)
        counts = {id: len(own) for id, own in copies.items()}
        reaches = [draw.reach(counts) for draw in draws]
        sure, drawn, said = list[Case](), list[Case](), Counter[Cell]()
        undrawn, outgrown, disputed = 0, 0, list[float]()
        for id, own in copies.items():
            chance, truth = max(draw.chance(id) for draw in draws), self._truths[own[0]]
            reach = max(each.get(id, 0) for each in reaches)
            if not reach:
                undrawn += len(own)
                continue
            if chance < 1:
                said.update(self.answers[row] for row in own[:reach])
            if truth is None:
                outgrown += len(own) - reach
            else:
                alike = Counter(self.answers[row] for row in (own[reach:] if chance < 1 else own))
                sure += [Case(truth, answer, n, own[0]) for answer, n in alike.items()]
            if not any(draw.holds(id) for draw in draws):
                continue
            if truth is None:
                disputed.append(reach / chance)
            elif chance < 1:
                drawn.append(Case(truth, self.answers[own[0]], reach / chance, own[0]))
        if not drawn:
            undrawn, said = undrawn + said.total(), Counter()
        why = "repeat texts that were rarer" if outgrown > undrawn else "were not there"
        if (undrawn := undrawn + outgrown) > _MOST_UNDRAWN * len(rows):
            return None, lack or (
                f"{undrawn:,} of the {counted(len(rows), 'row')} {why} when the checked sample "
                "was drawn. Check some of them with `rowpack review`."
            )
        if not (sure or drawn):
            return None, "the coders differ on every row. See `rowpack agreement`."
        checked = sum(disputed) + sum(case.weight for case in (*sure, *drawn))
        unknown = 1 - (1 - undrawn / len(rows)) * (1 - sum(disputed) / checked)
        doubts = [f"{counted(len(disputed), 'row')} on which the coders differ"] * bool(disputed)
        doubts += [f"{counted(undrawn, 'row')} added since the draw"] * bool(undrawn)
        note = f"The intervals allow for {' and '.join(doubts)}." if doubts else None
        weight = said.total() / (sum(case.weight for case in drawn) or 1)
        drawn = [case._replace(weight=case.weight * weight) for case in drawn]
        return Sample(sure, drawn, said, unknown), note


def answer_cells(spellings: Spellings, answers: Answers, said: pa.ChunkedArray) -> list[Cell]:
    """A field's cells, in which an answer with no value differs from no answer."""
    cells = enumerate(spellings.cells(said))
    return [EMPTY if cell is None and answers.is_answered(row) else cell for row, cell in cells]
