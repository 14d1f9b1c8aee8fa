"""The new columns: their names, their values, and where they go."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answers import AnswerType, Fields, free_name, named_fields
from rowpack.packing.rows import RowError, Rows, Verdict
from rowpack.plan.answers import Answers
from rowpack.store.records import StoredVerdict
from rowpack.store.spellings import LEFT_OUT
from rowpack.tables import as_text, find_column

#: The types of the stages' columns, by what follows the answer's name. One such as `proof:start`
#: belongs to a field, and makes the column `proof_start`.
Extra = Mapping[str, pa.DataType]

_FINISHES = {
    "auth": "error:auth",
    "quota": "error:billing",
    "rate_limit": "error:rate_limit",
    "server": "error:server",
    "bad_request": "error:param",
    "not_found": "error:param",
    "context_length": "error:param",
    "refusal": "filter",
}


@dataclass(frozen=True)
class Layout:
    """Which columns a job adds, and where. It is stored with a run, for `rowpack status`."""

    into: str = "answer"
    fields: Fields = None
    coerce: bool = False
    diagnostics: bool = False
    before: str | None = None
    after: str | None = None
    overwrite: bool = False
    #: Whether a column says which rows were cut to fit the model.
    marks_cut: bool = False
    #: The column of right answers, by field.
    truth: Mapping[str, str] | None = None
    #: Whether the rows that are left out keep what they have in the columns that are replaced.
    keeps_others: bool = False

    def __post_init__(self) -> None:
        if not self.into.strip():
            raise ArgumentTypeError(f"into is the new column's name, not {self.into!r}.")
        if self.before is not None and self.after is not None:
            raise ArgumentError("Give before or after, not both.")
        if self.fields is not None and self.fields is not False:
            object.__setattr__(self, "fields", named_fields(self.fields))

    def values(self, answer_type: AnswerType, answers: Answers) -> pa.Table:
        return answers.columns(answer_type, self.into, self.fields, self.coerce)

    def value_schema(self, answer_type: AnswerType) -> pa.Schema:
        return self.values(answer_type, Answers(answer_type)).schema

    def field_schema(self, answer_type: AnswerType) -> pa.Schema:
        """The answer's own fields, whichever of them become columns."""
        return Layout(self.into).value_schema(answer_type)


class Columns:
    """A layout fitted to one table. Building it refuses names that would be overwritten."""

    def __init__(
        self, layout: Layout, answer_type: AnswerType, extra: Extra, existing: list[str]
    ) -> None:
        self.layout, self._answer_type, self._extra = layout, answer_type, extra
        #: What a user should hear about the names.
        self.notes: list[str] = []
        own = self._status(Answers(answer_type)).column_names
        values = layout.value_schema(answer_type).names
        tags = named_fields(layout.fields) if layout.fields else {name: name for name in values}
        self._beside = [
            (name, key)
            for name in (values if layout.fields is not False else ())
            for key in extra
            if key.startswith(f"{tags[name]}:")
        ]
        wanted = [*values, *(f"{name}_{key.rpartition(':')[2]}" for name, key in self._beside)]
        self._names, self.existing = self._value_names(wanted, own, existing), existing
        if twice := [name for name, count in Counter([*self._names, *own]).items() if count > 1]:
            raise ArgumentError(
                f"Two of the new columns would both be named {twice[0]!r}. Give the tag or the "
                "field of that name another."
            )
        #: By the name that the job gives a field: its column, and then those that go with it.
        self.of_field: dict[str, list[str]] = {}
        for name, column in zip([*values, *(n for n, _ in self._beside)], self._names, strict=True):
            self.of_field.setdefault(name, []).append(column)
        #: The columns that say whether a row has its answer, and why not.
        self.outcome = own[:2]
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
    def empty(self) -> pa.Table:
        return self.build(Answers(self._answer_type))

    def build(self, answers: Answers) -> pa.Table:
        values = self.layout.values(self._answer_type, answers).columns
        values += [
            pa.array(answers.extra.get(key, ()), self._extra[key]) for _, key in self._beside
        ]
        status = self._status(answers)
        return pa.table([*values, *status.columns], [*self._names, *status.column_names])

    def build_each(
        self, gathered: Iterable[tuple[Rows, Answers]]
    ) -> Iterator[tuple[Rows, pa.Table]]:
        """Each chunk, and its new columns."""
        if not self.layout.coerce:
            yield from (self._pair(rows, self.build(answers)) for rows, answers in gathered)
            return
        chunks = list(gathered)  # the types depend on all the answers
        whole, start = self.build(Answers.joined([answers for _, answers in chunks])), 0
        for rows, _ in chunks:
            yield self._pair(rows, whole.slice(start, len(rows.keys)))
            start += len(rows.keys)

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

    def _pair(self, rows: Rows, new: pa.Table) -> tuple[Rows, pa.Table]:
        for name in self.drop if self.layout.keeps_others else ():
            is_left_out = pa.array([key == LEFT_OUT for key in rows.keys], pa.bool_())
            merged = _merged(is_left_out, rows.table[name], new[name])
            new = new.set_column(new.column_names.index(name), name, merged)
        return rows, new

    def _status(self, answers: Answers) -> pa.Table:
        into = self.layout.into
        columns: Mapping[str, pa.Array] = {f"{into}_ok": answers.ok, f"{into}_err": answers.errors}
        if self.layout.marks_cut:
            columns = {**columns, f"{into}_truncated": answers.were_cut}
        for name, kind in (pair for pair in self._extra.items() if ":" not in pair[0]):
            values = answers.by if name == "by" else answers.extra.get(name, ())
            columns = {**columns, f"{into}_{name}": pa.array(values, kind)}
        if self.layout.diagnostics:
            columns = {**columns, **_diagnostics(answers, into, self._answer_type.family)}
        return pa.table(columns)

    def _value_names(self, wanted: list[str], own: list[str], existing: Sequence[str]) -> list[str]:
        """A field whose name is taken gets a number. The answer's own name never changes."""
        if not self._answer_type.has_fields or self.layout.fields is False:
            return wanted
        taken = {*own, *(() if self.layout.overwrite else existing)}
        names: list[str] = []
        for name in wanted:
            if name in taken:
                name, old = free_name(name, [*taken, *wanted, *names]), name
                self.notes.append(f"There is already a column {old!r}, so the new one is {name!r}.")
            names.append(name)
        return names


def _merged(is_old: pa.Array, old: pa.ChunkedArray, new: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type that holds both, or else as text."""
    try:
        schemas = [pa.schema({"": column.type}) for column in (new, old)]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        return pc.if_else(is_old, old.cast(kind), new.cast(kind))
    except pa.ArrowException:
        return pc.if_else(is_old, *(as_text(each).cast(pa.string()) for each in (old, new)))


def _diagnostics(answers: Answers, into: str, family: str | None) -> dict[str, pa.Array]:
    """The columns that `diagnostics=True` adds."""

    def of_call(read: Callable[[StoredVerdict], Any], kind: pa.DataType) -> pa.Array:
        return pa.array([each and read(each) for each in answers.stored], kind)

    def of_answer(read: Callable[[StoredVerdict], int]) -> pa.Array:
        return of_call(lambda each: read(each) if each.is_answer else None, whole)

    def spent(index: int, kind: pa.DataType) -> pa.Array:
        rows = map(answers.spend.get, range(len(answers.stored)))
        return pa.array([row and row[index] for row in rows], kind)

    text, whole = pa.string(), pa.int64()
    sent, received = spent(0, whole), spent(1, whole)
    by_suffix = {
        "finish": pa.array(map(_finish, answers.verdicts), text),
        "sent": sent,
        "rec": received,
        "tot": pc.add(sent, received),
        "reason": spent(3, whole),
        "cached": spent(2, whole),
        "id": of_call(lambda each: each.call.response_id, text),
        "model": of_call(lambda each: each.call.served, text),
        "status": of_call(lambda each: each.call.status, whole),
        "ecode": of_call(lambda each: each.call.code, text),
        "param": of_call(lambda each: each.call.param, text),
        "t": spent(4, pa.float64()),
        "rowpack": of_call(lambda each: each.call.pack, text),
        "rpn": of_answer(lambda each: each.call.size),
        "rpi": of_answer(lambda each: each.slot + 1),
    }
    named = {f"{into}_{suffix}": column for suffix, column in by_suffix.items()}
    if family is not None:
        named |= {f"{family}_ok": answers.ok, f"{family}_data": answers.texts}
    if family == "structured":
        misfits = [_misfit(verdict) for verdict in answers.verdicts]
        named |= {"structured_valid": answers.ok, "structured_error": pa.array(misfits, text)}
    return named


def _finish(verdict: Verdict | None) -> str:
    if not isinstance(verdict, RowError):
        return "skipped" if verdict is None else "stop"
    return _FINISHES.get(verdict.reason) or f"error:rowpack_{verdict.reason}"


def _misfit(verdict: Verdict | None) -> str | None:
    return verdict.detail if isinstance(verdict, RowError) and verdict.reason == "misfit" else None
