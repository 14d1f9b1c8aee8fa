"""Any column of texts, made ready for the core."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import pyarrow as pa

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.answers import SURROGATE
from rowpack.parsing.wanted import Reading, checked_threads

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_REPLIES_SEARCHED = 200


def as_table(result: _core.Table) -> pa.Table:
    return pa.RecordBatchReader.from_stream(result).read_all()


def packed_replies(replies: Any, m: Any, threads: int | None) -> _core.Replies:
    """Packed replies, each with its `m`."""
    columns = {"text": text_column(replies, "replies")}
    if isinstance(m, pa.Scalar):
        m = m.as_py()
    if _is_column(m):
        columns["m"] = _count_column(m, len(columns["text"]))
    fixed = None if "m" in columns else _core.row_count(m)
    return _core.Replies(pa.table(columns), fixed, checked_threads(threads))


def single_answers(texts: Any, threads: int | None) -> _core.Replies:
    """Answers to one row each."""
    columns = {"text": text_column(texts, "texts")}
    return _core.Replies(pa.table(columns), None, checked_threads(threads))


def highest_numbers(texts: Any, threads: int | None, reading: Reading, is_json: bool) -> pa.Array:
    """Each reply's highest row number, or 1 if it has none."""
    found = as_table(single_answers(texts, threads).highest_numbers(reading.compiled(), is_json))
    return found.column(0).combine_chunks()


def usual_count(counts: pa.Array) -> int | None:
    """The commonest of some guessed counts. 1 is left out, since a reply with no row has it too."""
    seen = (each.values() for each in counts.value_counts().to_pylist())
    return max(((times, m) for m, times in seen if m > 1), default=(0, None))[1]


def first_text(texts: pa.Array | pa.ChunkedArray) -> str:
    """A reply to show."""
    return next(
        (text for text in texts[:_REPLIES_SEARCHED].to_pylist() if text and text.strip()), ""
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
        mended = [SURROGATE.sub("\ufffd", v) if isinstance(v, str) else v for v in values]
        array = pa.array(mended, from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
