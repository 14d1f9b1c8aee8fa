"""Scoring a run: its models' answers against a column of truth, or against a person's review."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from rowpack.packing.answers import free_name
from rowpack.packing.rows import Rows
from rowpack.parsing import Misfit
from rowpack.quality.scores import Cell, Scores, Spellings, numbered, scores_of
from rowpack.running.answers import UNFINISHED, RowCounts
from rowpack.running.columns import Layout
from rowpack.running.history import final_answers, stored_layout
from rowpack.running.review import as_answer, corrections_in
from rowpack.running.votes import FinalAnswers
from rowpack.store.runs import RunRecord
from rowpack.store.sqlite import SqliteStore
from rowpack.tables import open_table


def run_scores(final: FinalAnswers, chunks: Iterable[Rows]) -> Scores | dict[str, Scores] | None:
    """By field, if the answer has fields. Of reviewed rows, only the random ones count."""
    kind, layout = final.voting.answer_type, final.voting.layout
    reviewed = {id: each for id, each in final.corrections.items() if each.is_random}
    if not layout.truth and not reviewed:
        return None
    plain, fields, counted = (
        Layout(layout.into),
        defaultdict[str, _FieldScorer](_FieldScorer),
        set[int](),
    )
    for rows, answers in replace(final, corrections={}).of(chunks, RowCounts(), UNFINISHED):
        said = plain.values(kind, answers)
        truths = {name: rows.table[column] for name, column in (layout.truth or {}).items()}
        if not truths:
            texts: list[str | None] = [None] * len(rows.keys)
            for row, each in enumerate(corrections_in(rows.table, reviewed)):
                if each and id(each) not in counted:  # equal rows share one review
                    counted.add(id(each))
                    with suppress(Misfit):
                        texts[row] = as_answer(kind, each.values)
            checked = kind.columns(
                pa.array(texts, pa.string()), into=layout.into, fields=None, coerce=False
            )
            truths = dict(zip(checked.column_names, checked.columns, strict=True))
        asked = [row for row, stored in enumerate(answers.stored) if stored]
        others = [n for n in rows.table.column_names if n not in (layout.truth or {}).values()]
        shown = replace(rows, table=rows.table.select(others))
        for name, truth in truths.items():
            fields[name].add(shown, asked, said[name], truth)
    found = {name: scores for name, field in fields.items() if (scores := field.scores())}
    return found or None if kind.has_fields else found.get(layout.into)


class _FieldScorer:
    """One field's answers and truths, a chunk at a time. Only the wrong rows are kept whole."""

    def __init__(self) -> None:
        self._spellings = Spellings()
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
        table = open_table(rows.table).take(wrong)._table()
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


def stored_scores(store: SqliteStore, run: RunRecord) -> dict[str, Scores]:
    """A stored run's, by field."""
    found = run_scores(final_answers(store, run), store.runs.chunks(run.id))
    return {stored_layout(run).into: found} if isinstance(found, Scores) else found or {}
