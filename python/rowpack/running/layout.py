"""The new columns: their names, their values, and where they go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answer_types import AnswerType, Fields, Tags, free_name, named_fields
from rowpack.running import diagnostics
from rowpack.running.answers import Answers
from rowpack.tables import find_column


@dataclass(frozen=True)
class Layout:
    """A job's wishes for its columns. They are stored with a run, for `rowpack status`."""

    into: str = "answer"
    fields: Fields = None
    coerce: bool = False
    diagnostics: bool = False
    before: str | None = None
    after: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.into, str) or not self.into.strip():
            raise ArgumentTypeError(f"into is the new column's name, not {self.into!r}.")
        if not isinstance(self.before, str | None) or not isinstance(self.after, str | None):
            raise ArgumentTypeError("before and after take a column's name.")
        if self.before is not None and self.after is not None:
            raise ArgumentError("Give before or after, not both.")
        if self.fields is not None and self.fields is not False:
            object.__setattr__(self, "fields", named_fields(self.fields))

    def values(self, answer_type: AnswerType, answers: Answers) -> pa.Table:
        is_parsed = isinstance(answer_type, Tags) and self.fields is not False
        texts = answers.escaped if is_parsed else answers.shown
        return answer_type.columns(texts, into=self.into, fields=self.fields, coerce=self.coerce)

    def value_schema(self, answer_type: AnswerType) -> pa.Schema:
        return self.values(answer_type, Answers.none()).schema


class Columns:
    """A layout fitted to one table. Building it refuses names that would be overwritten."""

    def __init__(self, layout: Layout, answer_type: AnswerType, existing: list[str]) -> None:
        self._layout, self._format = layout, answer_type
        #: What a user should hear about the names.
        self.notes: list[str] = []
        own = self._status(Answers.none()).column_names
        self._names = self._value_names(layout.value_schema(answer_type).names, own, existing)
        #: The existing columns that the new ones replace.
        self.drop = [name for name in existing if name in {*self._names, *own}]
        if self.drop and not layout.overwrite:
            raise ArgumentError(
                f"The table already has a column {self.drop[0]!r}. Choose another name with into "
                "(--into), or replace it with overwrite=True (--overwrite)."
            )
        self.position = len(existing)
        if layout.before is not None:
            self.position = existing.index(find_column(layout.before, existing))
        if layout.after is not None:
            self.position = existing.index(find_column(layout.after, existing)) + 1

    @property
    def is_whole_table(self) -> bool:
        """Whether the types depend on all the answers, so that they must be built at once."""
        return self._layout.coerce

    def build(self, answers: Answers) -> pa.Table:
        values = self._layout.values(self._format, answers).rename_columns(self._names)
        status = self._status(answers)
        return pa.table([*values.columns, *status.columns], [*self._names, *status.column_names])

    def beside(self, rows: pa.Table, new: pa.Table) -> pa.Table:
        """`rows` with the new columns in their place."""
        kept = [index for index, name in enumerate(rows.column_names) if name not in self.drop]
        table = rows.select(kept)
        if not kept:
            return new
        start = sum(index < self.position for index in kept)
        for offset, column in enumerate(new.columns):
            table = table.add_column(start + offset, new.field(offset), column)
        return table

    def _status(self, answers: Answers) -> pa.Table:
        into = self._layout.into
        columns: Mapping[str, pa.Array] = {f"{into}_ok": answers.ok, f"{into}_err": answers.errors}
        if self._layout.diagnostics:
            columns = {**columns, **diagnostics.columns(answers, into, self._format.family)}
        return pa.table(columns)

    def _value_names(self, wanted: list[str], own: list[str], existing: Sequence[str]) -> list[str]:
        """A field whose name is taken gets a number. The answer's own name never changes."""
        if not self._format.has_fields or self._layout.fields is False:
            return wanted
        taken = {*own, *(() if self._layout.overwrite else existing)}
        names: list[str] = []
        for name in wanted:
            if name in taken:
                name, old = free_name(name, [*taken, *wanted, *names]), name
                self.notes.append(f"There is already a column {old!r}, so the new one is {name!r}.")
            names.append(name)
        return names
