"""Scoring a run: its models' answers against a column of truth, or against a person's review."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rowpack.options import Options
from rowpack.packing.answers import free_name
from rowpack.packing.answers.equality import Equality
from rowpack.packing.rows import Chunks, Rows
from rowpack.parsing import Misfit
from rowpack.plan.plan import Plan
from rowpack.quality.scores import Cell, Scores, Spellings, numbered, scores_of
from rowpack.stages.base import Finding, Stage
from rowpack.stages.corrections import corrections_in
from rowpack.store.chunks import rows_at


class Scoring(Stage):
    """It comes before the corrections, so that a person's answers do not flatter the model."""

    name = "scores"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any]:
        return {}

    def needs(self, names: list[str]) -> Sequence[str]:
        return list((self.scope.layout.truth or {}).values())

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> Finding | None:
        if not (found := self.scores(chunks)):
            return None
        if self.scope.kind.has_fields:
            return Finding(found, [f"{name}: {each.headline()}" for name, each in found.items()])
        (scores,) = found.values()
        return Finding(scores, [scores.headline()])

    def scores(self, chunks: Iterable[Rows]) -> dict[str, Scores]:
        """By field. Of reviewed rows, only the random ones count."""
        kind, layout = self.scope.kind, self.scope.layout
        reviewed = {
            id: each for id, each in self.scope.store.corrections().items() if each.is_random
        }
        fields = defaultdict[str, _FieldScorer](lambda: _FieldScorer(kind.equality))
        counted = set[int]()
        for rows in chunks if layout.truth or reviewed else ():
            answers = self.before.answers(rows)
            said = answers.columns(kind, layout.into)
            truths = {name: rows.table[column] for name, column in (layout.truth or {}).items()}
            if not truths:
                texts: list[str | None] = [None] * len(rows.keys)
                for row, each in enumerate(corrections_in(rows.table, reviewed)):
                    if each and id(each) not in counted:  # equal rows share one review
                        counted.add(id(each))
                        with suppress(Misfit):
                            texts[row] = kind.written(each.values)
                checked = kind.columns(
                    pa.array(texts, pa.string()), into=layout.into, fields=None, coerce=False
                )
                truths = dict(zip(checked.column_names, checked.columns, strict=True))
            asked = [row for row, stored in enumerate(answers.stored) if stored]
            # A report is passed on, so it shows no more of a row than the model saw.
            shown = replace(rows, table=rows.table.select(self.scope.setup.job.fields))
            for name, truth in truths.items():
                fields[name].add(shown, asked, said[name], truth)
        return {name: scores for name, field in fields.items() if (scores := field.scores())}


class _FieldScorer:
    """One field's answers and truths, a chunk at a time. Only the wrong rows are kept whole."""

    def __init__(self, equality: Equality) -> None:
        self._spellings = Spellings(equality)
        self._answers: list[Cell] = []
        self._truths: list[Cell] = []
        self._wrong: list[pa.Table] = []

    def add(
        self, rows: Rows, asked: list[int], said: pa.ChunkedArray, truth: pa.ChunkedArray
    ) -> None:
        answers, truths = map(self._spellings.cells, (said, truth))
        self._answers += [answers[row] for row in asked]
        self._truths += [truths[row] for row in asked]
        wrong = [row for row in asked if truths[row] not in (None, answers[row])]
        table = rows_at(rows, wrong).table
        for name, cells in (("answer", answers), ("truth", truths)):
            texts = pa.array([str(self._spellings.name(cells[row])) for row in wrong], pa.string())
            table = table.append_column(free_name(name, table.column_names), texts)
        self._wrong.append(numbered(table, (rows.positions[row] for row in wrong)))

    def scores(self) -> Scores | None:
        if self._truths.count(None) == len(self._truths):
            return None
        return scores_of(
            self._answers, self._truths, self._spellings, pa.concat_tables(self._wrong)
        )
