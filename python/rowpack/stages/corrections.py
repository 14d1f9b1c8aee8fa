"""A person's answers, which win over any model's.

A correction belongs to a row's own text, and not to its key, so that it outlives the prompt.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa

from rowpack.exchange import compact
from rowpack.options import Entry, Options
from rowpack.packing.rows import Rows
from rowpack.parsing import Misfit
from rowpack.plan.answers import Answers
from rowpack.plan.plan import Plan
from rowpack.stages.base import Stage
from rowpack.store.records import Correction
from rowpack.store.spellings import UNASKED
from rowpack.tables import as_text, find_column
from rowpack.tables.names import has_all

#: Who gave an answer that is a correction.
PERSON = "person"


class Corrections(Stage):
    name = "corrections"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        return None if options.entry is Entry.ASK else {}

    @cached_property
    def _corrections(self) -> Mapping[str, Correction]:
        return self.scope.store.corrections()

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {"by": pa.string()} if self._corrections else {}

    def needs(self, names: list[str]) -> Sequence[str]:
        """A new prompt may no longer read the columns by which corrections know their rows."""
        known = dict.fromkeys(name for each in self._corrections.values() for name in each.columns)
        return [find_column(name, names) for name in known if has_all([name], names)]

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        if not self._corrections:
            return answers
        texts = {}
        for row, correction in enumerate(corrections_in(rows.table, self._corrections)):
            if correction and rows.keys[row] not in UNASKED:
                with suppress(Misfit):  # the job no longer has such an answer
                    texts[row] = answers.kind.written(correction.values)
        return answers.giving(texts, by=PERSON)


def row_ids(table: pa.Table, columns: Sequence[str]) -> list[str]:
    """A name for each row's text in these columns. Its first letter keeps it text in Excel."""
    texts = (
        as_text(table[find_column(name, table.column_names)]).fill_null("").to_pylist()
        for name in columns
    )
    return [
        "r" + hashlib.sha256(compact(row).encode()).hexdigest()[:20]
        for row in zip(*texts, strict=True)
    ]


def corrections_in(
    table: pa.Table, corrections: Mapping[str, Correction]
) -> list[Correction | None]:
    """Each row's correction, if it has one."""
    found: list[Correction | None] = [None] * len(table)
    for columns in dict.fromkeys(each.columns for each in corrections.values()):
        if has_all(columns, table.column_names):
            found = [
                corrections.get(id, old)
                for id, old in zip(row_ids(table, columns), found, strict=True)
            ]
    return found
