"""Parsing whole columns: Arrow in, Arrow out, on all cores and without the GIL."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.paths import FieldPaths, select
from rowpack.parsing.schema import Schema
from rowpack.parsing.tags import TagSet

_POSITION = ["reply", "row", "found"]
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_THREADS = 1024
_AS_A_RUN = _core.Reading(False, None, "row", False, False)


def reparse(
    replies: Any,
    *,
    m: Any,
    tags: Any = None,
    schema: Any = None,
    coerce: bool = False,
    threads: int | None = None,
    fields: FieldPaths | None = None,
    prefix: str = "",
    unescape: bool = False,
) -> pa.Table:
    """Turn packed replies into a table with one line for each expected row.

    `replies` is a column of strings, and `m` the number of rows in each, as a number or a column.
    The result has `reply` (from 0), `row` (from 1) and `found`, then a column for each of `tags`,
    or for each property of `schema` or path in `fields`, or else `text`. A value that is missing
    or not of its type is null.

    `coerce` chooses the types of text columns from their values. `prefix` goes before the names
    of the answer columns. `unescape` decodes entities in JSON strings, as a run does; tags and
    text are always decoded.
    """
    wanted = AnswerColumns(tags, schema, fields, packed=True, prefix=prefix, unescape=unescape)
    return wanted.read(packed_replies(replies, m, threads), coerce).table


def diagnose(
    replies: Any, *, m: Any, json: bool | None = None, threads: int | None = None
) -> pa.Table:
    """Say what was wrong with each packed reply, one line for each.

    The columns are `reply`, `ok`, the row counts `expected` and `found`, the list `missing`, the
    flags `nesting`, `cut`, `damaged`, `stray`, `conflict` and `renumbered`, and `problem` in
    words. `json` says whether the replies are JSON; by default each is read the way that finds
    more rows.
    """
    source = packed_replies(replies, m, threads)
    return _table(source.diagnose(None if json is None else bool(json)))


def parse_tags_column(
    texts: Any,
    tags: Any,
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
    texts: Any,
    *,
    schema: Any = None,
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


def validate_column(texts: Any, schema: Any) -> pa.Table:
    """Check the JSON in each single answer against `schema`, into `valid` and `error`."""
    schema = _schema(schema)
    scalars = not isinstance(schema.shape, dict | list)
    documents = _table(single_answers(texts, None).json([([], None)], False, scalars, "", False)[0])
    chunks = []
    for chunk in documents.column(0).chunks:
        distinct = chunk.dictionary_encode(null_encoding="encode")
        reasons = [schema.misfit(text) for text in distinct.dictionary.to_pylist()]
        chunks.append(pa.array(reasons, pa.string()).take(distinct.indices))
    errors = pa.chunked_array(chunks, pa.string())
    return pa.table({"valid": errors.is_null(), "error": errors})


class ParsedColumns(NamedTuple):
    table: pa.Table
    #: How many replies a run would not have trusted.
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
    ) -> None:
        self.is_json = json or schema is not None or fields is not None
        if tags is not None and self.is_json:
            raise ArgumentError(
                "Give tags for tagged replies, or schema and fields for JSON; not both."
            )
        if not isinstance(prefix, str):
            raise ArgumentTypeError(f"prefix must be a string, not {type(prefix).__name__}.")
        self.tags = None if tags is None else _tag_set(tags)
        self.schema = None if schema is None else _schema(schema)
        self._packed, self._unescape, self._empty_as_null = packed, unescape, empty_as_null
        names = ["text"] if self.tags is None else self.tags.names
        if self.is_json:
            root = self.schema.shape if self.schema else None
            self._fields = select(root, fields)
            # An item is an object, so any other answer stands in its `value` member.
            self._above = (
                ["value"] if packed and root is not None and not isinstance(root, dict) else []
            )
            self._scalars = self.schema is not None and not isinstance(root, dict | list)
            names = [field.name for field in self._fields]
        self.names = [prefix + name for name in names]
        if packed and (taken := [name for name in self.names if name in _POSITION]):
            raise ArgumentError(
                f"The field {taken[0]!r} has the name of a column that reparse adds (reply, row "
                "and found). Give a prefix, such as 'answer_', to go before the fields' names."
            )

    def read(self, replies: _core.Replies, coerce: bool) -> ParsedColumns:
        coerce = bool(coerce)
        if self.tags is not None:
            result = replies.tags(self.tags.compiled, bool(self._empty_as_null), coerce)
        elif self.is_json:
            # The core coerces the columns that have no shape.
            paths = [
                (self._above + path, None if coerce and shape is str else shape)
                for _, path, shape in self._fields
            ]
            result = replies.json(paths, bool(self._unescape), self._scalars, "value", coerce)
        else:
            result = replies.plain(coerce)
        table, suspect, misfits = result
        named = _table(table).rename_columns(_POSITION * self._packed + self.names)
        return ParsedColumns(named, suspect, dict(zip(self.names, misfits, strict=True)))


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


def _table(result: _core.Table) -> pa.Table:
    return pa.RecordBatchReader.from_stream(result).read_all()


def packed_replies(
    replies: Any, m: Any, threads: int | None, bare: pa.Array | None = None
) -> _core.Replies:
    """Packed replies, each with its `m`. `bare` marks those whose request had no row tags."""
    texts = text_column(replies, "replies")
    if isinstance(m, pa.Scalar):
        m = m.as_py()
    if not _is_column(m):
        return _core.Replies(
            pa.table({"text": texts}), _core.row_count(m), checked_threads(threads), _AS_A_RUN
        )
    table = pa.table({"text": texts, "m": _count_column(m, len(texts))})
    if bare is not None:
        table = table.append_column("bare", bare)
    return _core.Replies(table, None, checked_threads(threads), _AS_A_RUN)


def single_answers(texts: Any, threads: int | None) -> _core.Replies:
    """Answers to one row each."""
    return _core.Replies(
        pa.table({"text": text_column(texts, "texts")}), None, checked_threads(threads), _AS_A_RUN
    )


def text_column(values: Any, name: str) -> pa.ChunkedArray:
    """`values` as strings, or as a dictionary of strings."""
    column = _column(values, name)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind in _STRINGS:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), pa.string())])
    if kind not in _BYTES:
        raise ArgumentTypeError(f"{name} must be a column of strings, not of {kind}.")
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException as error:
        raise ArgumentError(f"{name} holds bytes that are not UTF-8. Decode them first.") from error


def _count_column(m: Any, replies: int) -> pa.ChunkedArray:
    counts = _column(m, "m")
    if len(counts) != replies:
        raise ArgumentError(
            f"m has {len(counts)} values for {replies} replies. Give one number, or one per reply."
        )
    if pa.types.is_boolean(counts.type):
        raise ArgumentTypeError("m must be a column of whole numbers, not of booleans.")
    try:
        return counts.cast(pa.int64())
    except pa.ArrowException as error:
        raise ArgumentError(f"m must be a column of whole numbers: {error}") from error


def _is_column(values: Any) -> bool:
    if isinstance(values, str | bytes | Mapping | Set) or getattr(values, "ndim", 1) == 0:
        return False
    arrow = hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")
    return arrow or isinstance(values, Iterable)


def _column(values: Any, name: str) -> pa.ChunkedArray:
    if not _is_column(values):
        raise ArgumentTypeError(f"{name} must be a column or a list, not {type(values).__name__}.")
    try:
        column = _as_arrow(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise ArgumentTypeError(f"{name} cannot be read as one column: {error}") from error
    if pa.types.is_struct(column.type):
        if column.type.num_fields != 1:
            names = ", ".join(field.name for field in column.type)
            raise ArgumentTypeError(
                f"{name} must be one column, not a table. Pick one of: {names}."
            )
        column = column.flatten()[0]
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([part.storage for part in column.chunks], column.type.storage_type)
    if pa.types.is_run_end_encoded(column.type):
        from pyarrow.compute import run_end_decode

        return run_end_decode(column)
    return column


def _as_arrow(values: Any) -> pa.ChunkedArray:
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    try:
        if hasattr(values, "__arrow_c_stream__"):
            return pa.chunked_array(values)
        if not hasattr(values, "__arrow_c_array__") and not hasattr(values, "__len__"):
            values = list(values)
        array = pa.array(values, from_pandas=True)
    except UnicodeEncodeError:  # Arrow cannot hold half of a surrogate pair.
        mended = [_SURROGATE.sub("\ufffd", v) if isinstance(v, str) else v for v in values]
        array = pa.array(mended, from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def checked_threads(threads: int | None) -> int | None:
    if threads is None:
        return None
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise ArgumentTypeError(f"threads must be an integer or None, not {threads!r}.")
    if threads < 1:
        raise ArgumentError(f"threads must be at least 1, or None for all cores, not {threads}.")
    return min(operator.index(threads), _MAX_THREADS)
