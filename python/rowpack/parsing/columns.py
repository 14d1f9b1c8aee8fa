"""Parsing whole columns: Arrow in, Arrow out, on all cores and without the GIL."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.hints import RowCount, TagTypes, Texts
from rowpack.parsing import advice
from rowpack.parsing.answers import Misfit
from rowpack.parsing.conforming import SchemaReader
from rowpack.parsing.inputs import (
    AS_A_RUN,
    Reading,
    as_table,
    first_text,
    highest_numbers,
    packed_replies,
    single_answers,
    text_column,
)
from rowpack.parsing.paths import FieldPaths, check_fields, select
from rowpack.parsing.schema import JsonSchema, Schema, Shape
from rowpack.parsing.tags import TagSet

_POSITION = ["reply", "row", "found"]


def reparse(
    replies: Texts,
    *,
    m: RowCount | None = None,
    tags: TagTypes | None = None,
    schema: JsonSchema | None = None,
    coerce: bool = False,
    threads: int | None = None,
    fields: FieldPaths | None = None,
    prefix: str = "",
    unescape: bool = False,
    wire: str | None = None,
    marker: str | None = None,
    row_key: str = "row",
    suspect: bool = False,
    exact: bool = False,
) -> pa.Table:
    """Turn packed replies into a table with one line for each expected row.

    `replies` is a column of strings, and `m` the number of rows in each, as a number or a column.
    With no `m`, a reply's highest number serves, so a lost last row cannot be seen.
    The result has `reply` (from 0), `row` (from 1) and `found`, then a column for each of `tags`,
    or for each property of `schema` or path in `fields`, or else `text`. A value that is missing
    or not of its type is null.

    `coerce` chooses the types of text columns from their values. `prefix` goes before the names
    of the answer columns. `unescape` decodes entities in JSON strings, as a run does; tags and
    text are always decoded.

    `suspect` adds a column that marks each row that a run would not have trusted. `wire="lines"`
    reads numbered lines, `marker` answers that follow words such as "Question {n}:", and `row_key`
    JSON items whose number is under another key. `exact` reads as LLMR does, and mends nothing.
    """
    reading = Reading(wire, marker, row_key, suspect, exact)
    wanted = AnswerColumns(
        tags, schema, fields, packed=True, prefix=prefix, unescape=unescape, reading=reading
    )
    texts = text_column(replies, "replies")
    m = highest_numbers(texts, threads, reading, wanted.is_json) if m is None else m
    table = wanted.read(packed_replies(texts, m, threads, reading), coerce).table
    if not (exact or reading.formats or any(part.true_count for part in table["found"].chunks)):
        reply = first_text(texts)
        if advice.option_for(reply):
            warnings.warn(advice.nothing_found(reply), stacklevel=2)
    return table


def diagnose(
    replies: Texts,
    *,
    m: RowCount | None = None,
    json: bool | None = None,
    threads: int | None = None,
    wire: str | None = None,
    marker: str | None = None,
    row_key: str = "row",
) -> pa.Table:
    """Say what was wrong with each packed reply, one line for each.

    The columns are `reply`, `ok`, the row counts `expected` and `found`, the list `missing`, the
    flags `nesting`, `cut`, `damaged`, `stray`, `conflict` and `renumbered`, and `problem` in
    words. `json` says whether the replies are JSON; by default each is read the way that finds
    more rows. The other arguments are those of `reparse`.
    """
    reading, texts = Reading(wire, marker, row_key), text_column(replies, "replies")
    m = highest_numbers(texts, threads, reading, bool(json)) if m is None else m
    source = packed_replies(texts, m, threads, reading)
    return as_table(source.diagnose(None if json is None else bool(json)))


def parse_tags_column(
    texts: Texts,
    tags: TagTypes,
    *,
    coerce: bool = False,
    threads: int | None = None,
    empty_as_null: bool = False,
) -> pa.Table:
    """Read tags from single answers: one line for each text, one column for each tag.

    An empty tag is null, unless its type is `str` and `empty_as_null` is off.
    """
    wanted = AnswerColumns(_tag_set(tags), empty_as_null=empty_as_null)
    return wanted.read(single_answers(texts, threads), coerce).table


def parse_json_column(
    texts: Texts,
    *,
    schema: JsonSchema | None = None,
    fields: FieldPaths | None = None,
    coerce: bool = False,
    threads: int | None = None,
) -> pa.Table:
    """Find the JSON in single answers, through prose and fences: one line for each text.

    There is a column for each of `fields` (paths such as `a.b[0]` or `/a/b/0`, or a mapping from
    name to path), or else for each property of `schema`, or else one named `value`. Types come
    from the schema; what it gives no single type is JSON text, and what it lacks is text.
    """
    wanted = AnswerColumns(None, schema, fields, json=True)
    return wanted.read(single_answers(texts, threads), coerce).table


def validate_column(texts: Texts, schema: JsonSchema) -> pa.Table:
    """Check the JSON in each single answer against `schema`, into `valid` and `error`."""
    checked = _schema(schema)
    scalars = not isinstance(checked.shape, dict | list)
    documents = as_table(
        single_answers(texts, None).json([([], None)], False, scalars, "", False)[0]
    )
    reader, chunks = SchemaReader(checked), []

    def misfit(text: str | None) -> str | None:
        if text is None:
            return checked.misfit(text)
        try:
            reader.read(text)
        except Misfit as error:
            return str(error)
        return None

    for chunk in documents.column(0).chunks:
        distinct = chunk.dictionary_encode(null_encoding="encode")
        reasons = [misfit(text) for text in distinct.dictionary.to_pylist()]
        chunks.append(pa.array(reasons, pa.string()).take(distinct.indices))
    errors = pa.chunked_array(chunks, pa.string())
    return pa.table({"valid": errors.is_null(), "error": errors})


class ParsedColumns(NamedTuple):
    table: pa.Table
    #: How many replies have answers that may be on the wrong rows, or have two readings.
    suspect: int
    #: For each answer column, how many values were not of its type.
    misfits: dict[str, int]


class AnswerColumns:
    """What to take from each answer: tags, parts of its JSON, or else its text."""

    def __init__(
        self,
        tags: Any,
        schema: Any = None,
        fields: FieldPaths | None = None,
        *,
        json: bool = False,
        packed: bool = False,
        prefix: str = "",
        unescape: bool = False,
        empty_as_null: bool = False,
        reading: Reading = AS_A_RUN,
    ) -> None:
        self.reading = reading
        self.is_json = json or schema is not None or fields is not None
        if tags is not None and self.is_json:
            raise ArgumentError(
                "Give tags for tagged replies, or schema and fields for JSON; not both."
            )
        if self.is_json and {"wire", "marker"} & {*reading.formats}:
            raise ArgumentError(
                f"{reading.formats[0]} is for replies that are not JSON. Type their answers with "
                "tags, in place of schema and fields."
            )
        if not isinstance(prefix, str):
            raise ArgumentTypeError(f"prefix must be a string, not {type(prefix).__name__}.")
        self.tags = None if tags is None else _tag_set(tags)
        self.schema = None if schema is None else _schema(schema)
        self._packed, self._unescape, self._empty_as_null = packed, unescape, empty_as_null
        names = ["text"] if self.tags is None else self.tags.names
        if self.is_json:
            root = self.schema.shape if self.schema else None
            fields = list(fields) if isinstance(fields, Iterator) else fields
            self._fields = select(root, fields)
            self._reader = SchemaReader(self.schema) if self.schema and not reading.exact else None
            self._rewrites = self._reader is not None and self._reader.changes_values
            if self.schema and fields is not None and packed and not reading.exact:
                check_fields(self.schema, fields)
            # An item is an object, so any other answer stands in its `value` member.
            self._above = (
                ["value"] if packed and root is not None and not isinstance(root, dict) else []
            )
            self._scalars = self.schema is not None and not isinstance(root, dict | list)
            names = [field.name for field in self._fields]
        self.names = [prefix + name for name in names]
        self._position = _POSITION * packed + ["suspect"] * bool(reading.suspect)
        if taken := [name for name in self.names if name in self._position]:
            raise ArgumentError(
                f"The field {taken[0]!r} has the name of a column that reparse adds "
                f"({', '.join(self._position)}). Give a prefix, such as 'answer_', to go before "
                "the fields' names."
            )

    def read(self, replies: _core.Replies, coerce: bool) -> ParsedColumns:
        """`replies` must have been made with this `reading`."""
        coerce = bool(coerce)
        if self.tags is not None:
            result = replies.tags(self.tags.compiled, bool(self._empty_as_null), coerce)
        elif self.is_json:
            result = self._json(replies, self._above, coerce)
        else:
            result = replies.plain(coerce)
        table, suspect, misfits = result
        names = _POSITION * self._packed + self.names + ["suspect"] * bool(self.reading.suspect)
        named = as_table(table).rename_columns(names)
        if self.reading.suspect:
            named = named.select(self._position + self.names)
        parsed = ParsedColumns(named, suspect, dict(zip(self.names, misfits, strict=True)))
        if self.is_json and self._reader and (self._rewrites or self.reading.suspect):
            return self._checked(parsed, replies, self._reader, coerce)
        return parsed

    def _json(self, replies: _core.Replies, above: list[str], coerce: bool) -> Any:
        def as_read(shape: Shape) -> Shape:
            # The core coerces the columns that have no shape.
            if coerce and _without_labels(shape) is str:
                return None
            return _without_labels(shape) if self.reading.exact else shape

        paths = [(above + path, as_read(shape)) for _, path, shape in self._fields]
        unescape = bool(self._unescape) and above is self._above
        return replies.json(paths, unescape, self._scalars, self._value_key, coerce)

    @property
    def _value_key(self) -> str:
        """Where an item is a bare value and one member is wanted, it is that member."""
        first, *others = ([*self._above, *field.path] for field in self._fields)
        return first[0] if len(first) == 1 and not others else "value"

    def _checked(
        self, parsed: ParsedColumns, replies: _core.Replies, reader: SchemaReader, coerce: bool
    ) -> ParsedColumns:
        """Applies what only Python knows of a schema: its limits, validators, defaults, dates."""
        whole: Any = [(self._above, None)]
        items = replies.json(whole, bool(self._unescape), self._scalars, self._value_key, False)
        texts = as_table(items[0]).column(len(_POSITION) * self._packed).to_pylist()
        root = self.schema and self.schema.shape
        key = self.reading.row_key
        ignoring = key if self._packed and isinstance(root, dict) and key not in root else None
        outcomes = {text: reader.salvage(text, ignoring) for text in set(texts) - {None}}
        table, misfits = parsed.table, dict(parsed.misfits)
        if self._rewrites:
            kept = pa.array([text and outcomes[text][0] for text in texts], pa.large_string())
            source = single_answers(kept, None)
            columns = as_table(self._json(source, [], coerce)[0]).columns
            for name, column in zip(self.names, columns, strict=True):
                misfits[name] += column.filter(table[name].is_valid()).null_count
                table = table.set_column(table.column_names.index(name), name, column)
        if self.reading.suspect:
            is_misfit = [text is not None and not outcomes[text][1] for text in texts]
            table = table.set_column(len(self._position) - 1, "suspect", _marks(table, is_misfit))
        return ParsedColumns(table, parsed.suspect, misfits)


def _marks(table: pa.Table, is_misfit: list[bool]) -> pa.Array:
    """`suspect`, with the misfits too. As in a run, a last one puts its whole reply in doubt."""
    marks = [*map(operator.or_, table["suspect"].to_pylist(), is_misfit)]
    rows = table["row"].to_pylist() if table.column_names[:3] == _POSITION else []
    for at, row in enumerate(rows):
        if is_misfit[at] and rows[at + 1 : at + 2] != [row + 1]:
            marks[at + 1 - row : at] = [True] * (row - 1)
    return pa.array(marks, pa.bool_())


def _without_labels(shape: Shape) -> Shape:
    if isinstance(shape, dict):
        return {name: _without_labels(member) for name, member in shape.items()}
    if isinstance(shape, list):
        return [_without_labels(shape[0])]
    return str if isinstance(shape, tuple) else shape


class PayloadWriter:
    """Packs any rows of a string column, which it imports once."""

    def __init__(self, prompts: Any) -> None:
        self._packer = _core.Packer(pa.table({"text": text_column(prompts, "prompts")}))

    def pack(self, rows: Sequence[int]) -> str:
        """The payload of `rows`, which count from 0. A null is packed as an empty row."""
        return self._packer.pack(rows, False)

    def pack_lines(self, rows: Sequence[int]) -> str:
        """The same rows as `1 text`, a line each. A line break in one is written as `\\n`."""
        return self._packer.pack(rows, True)


def _tag_set(tags: Any) -> TagSet:
    return tags if isinstance(tags, TagSet) else TagSet(tags)


def _schema(schema: Any) -> Schema:
    return schema if isinstance(schema, Schema) else Schema(schema)
