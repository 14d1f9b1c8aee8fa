"""Parsing whole columns: Arrow in, Arrow out, on all cores and without the GIL."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.fields import Field, Fields, select
from rowpack.parsing.inputs import packed_replies, single_answers, text_column
from rowpack.parsing.schema import Schema
from rowpack.parsing.tags import TagSet

_POSITION = ["reply", "row", "found"]


def reparse(
    replies: Any,
    *,
    m: Any,
    tags: Any = None,
    schema: Any = None,
    coerce: bool = False,
    threads: int | None = None,
    fields: Fields | None = None,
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
    is_json = schema is not None or fields is not None
    if tags is not None and is_json:
        raise ArgumentError(
            "Give tags for tagged replies, or schema and fields for JSON; not both."
        )
    source = packed_replies(replies, m, threads)
    if tags is not None:
        tags = _tag_set(tags)
        names = _beside_position(tags.names, prefix)
        return _table(source.tags(tags.compiled, False, bool(coerce)), names)
    if not is_json:
        names = _beside_position(["text"], prefix)
        return _table(source.plain(bool(coerce)), names)
    root = None if schema is None else _schema(schema).shape
    wanted = select(root, fields)
    if root is not None and not isinstance(root, dict):
        # An item is an object, so any other answer stands in its `value` member.
        wanted = [field._replace(path=[("value", None), *field.path]) for field in wanted]
    names = _beside_position([field.name for field in wanted], prefix)
    return _table(source.json(_paths(wanted, coerce), bool(unescape), False, bool(coerce)), names)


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
    tags = _tag_set(tags)
    result = single_answers(texts, threads).tags(tags.compiled, bool(empty_as_null), bool(coerce))
    return _table(result, tags.names)


def parse_json_column(
    texts: Any,
    *,
    schema: Any = None,
    fields: Fields | None = None,
    coerce: bool = False,
    threads: int | None = None,
) -> pa.Table:
    """Find the JSON in single answers, through prose and fences: one line for each text.

    There is a column for each of `fields` (paths such as `a.b[0]` or `/a/b/0`, or a mapping from
    name to path), or else for each property of `schema`, or else one named `value`. Types come
    from the schema; what it gives no single type is JSON text, and what it lacks is text.
    """
    schema = None if schema is None else _schema(schema)
    wanted = select(schema and schema.shape, fields)
    scalars = schema is not None and not isinstance(schema.shape, dict | list)
    source = single_answers(texts, threads)
    result = source.json(_paths(wanted, coerce), False, scalars, bool(coerce))
    return _table(result, [field.name for field in wanted])


def validate_column(texts: Any, schema: Any) -> pa.Table:
    """Check the JSON in each single answer against `schema`, into `valid` and `error`."""
    schema = _schema(schema)
    scalars = not isinstance(schema.shape, dict | list)
    documents = _table(single_answers(texts, None).json([([], None)], False, scalars, False))
    chunks = []
    for chunk in documents.column(0).chunks:
        distinct = chunk.dictionary_encode(null_encoding="encode")
        reasons = [schema.misfit(text) for text in distinct.dictionary.to_pylist()]
        chunks.append(pa.array(reasons, pa.string()).take(distinct.indices))
    errors = pa.chunked_array(chunks, pa.string())
    return pa.table({"valid": errors.is_null(), "error": errors})


class Packer:
    """Packs any rows of a string column, which it imports once."""

    def __init__(self, prompts: Any) -> None:
        self._packer = _core.Packer(pa.table({"text": text_column(prompts, "prompts")}))

    def pack(self, rows: Sequence[int]) -> str:
        """The payload of `rows`, which count from 0. A null is packed as an empty row."""
        return self._packer.pack(rows)


def _tag_set(tags: Any) -> TagSet:
    return tags if isinstance(tags, TagSet) else TagSet(tags)


def _schema(schema: Any) -> Schema:
    return schema if isinstance(schema, Schema) else Schema(schema)


def _paths(wanted: list[Field], coerce: bool) -> list[tuple[Any, Any]]:
    """The fields as the core takes them. It coerces the columns that have no shape."""
    return [(path, None if coerce and shape is str else shape) for _, path, shape in wanted]


def _beside_position(names: list[str], prefix: str) -> list[str]:
    if not isinstance(prefix, str):
        raise ArgumentTypeError(f"prefix must be a string, not {type(prefix).__name__}.")
    names = [prefix + name for name in names]
    if taken := [name for name in names if name in _POSITION]:
        raise ArgumentError(
            f"The field {taken[0]!r} has the name of a column that reparse adds (reply, row and "
            "found). Give a prefix, such as 'answer_', to go before the names of the fields."
        )
    return _POSITION + names


def _table(result: _core.Table, names: list[str] | None = None) -> pa.Table:
    table = pa.RecordBatchReader.from_stream(result).read_all()
    return table if names is None else table.rename_columns(names)
