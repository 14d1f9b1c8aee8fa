"""Columns as text and as JSON."""

import json
import struct
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.tables.scalars import SURROGATE, to_json
from rowpack.tables.scalars import text_of as text_of

#: The type of a column whose values are nested or of several kinds: each is kept as JSON text.
JSON = pa.json_()

_DAYS_IN_400_YEARS = 146_097
_ESCAPED_IN_JSON = '\\"' + "".join(map(chr, range(32)))  # the backslash must come first


def as_text(column: pa.Array) -> pa.Array:
    """Values as a person would expect them in a prompt. Nulls and NaN are null."""
    text = exact_text(column)
    return pc.replace_substring(text, "\r\n", "\n") if found_in(text, "\r") else text


def one_text(text: str) -> pa.Array:
    """Like `pa.array([text])`, which imports pandas if it can, and that is slow."""
    data = SURROGATE.sub("\ufffd", text).encode()
    offsets = struct.pack("2i", 0, len(data))
    return pa.Array.from_buffers(pa.string(), 1, [None, *map(pa.py_buffer, (offsets, data))])


def _joined_bytes(text: pa.Array) -> memoryview:
    """A large_string array's values one after another, without a copy."""
    if not len(text):
        return memoryview(b"")
    _, offsets, characters = text.buffers()
    bounds = memoryview(offsets).cast("B")[8 * text.offset :][: 8 * (len(text) + 1)].cast("q")
    return memoryview(characters or b"")[bounds[0] : bounds[-1]]


def found_in(text: pa.Array, characters: str) -> list[str]:
    """Those of `characters` that occur. This is many times faster than a search of each value."""
    whole = bytes(_joined_bytes(text))
    return [character for character in characters if character.encode() in whole]


def join(*parts: pa.Array | str, between: str = "") -> pa.Array:
    """Each row's parts as one text, or null if any of them is."""
    texts = [pa.scalar(p, pa.large_string()) if type(p) is str else p for p in (*parts, between)]
    return pc.binary_join_element_wise(*texts)


def exact_text(column: pa.Array) -> pa.Array:
    """Like `as_text`, but line ends stay as they are."""
    column = plain(column)
    kind = column.type
    if is_json(kind):
        return strings([_unquote(value) for value in column.storage.to_pylist()])
    if pa.types.is_floating(kind):
        return _float_text(column)
    if pa.types.is_temporal(kind) and not (
        pa.types.is_duration(kind) or pa.types.is_interval(kind)
    ):
        return _time_text(column)
    if is_string(kind) or any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    ):
        return column.cast(pa.large_string())
    return strings([text_of(value) for value in python_values(column)])


def json_text(column: pa.Array) -> pa.Array:
    """Each value as JSON, in a large_string array that keeps the nulls."""
    column = plain(column)
    kind = column.type
    if is_json(kind):  # it may be spread over several lines
        return pc.replace_substring_regex(column.storage.cast(pa.large_string()), "[\r\n]", " ")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.large_string())
    if pa.types.is_float32(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    elif pa.types.is_temporal(kind):
        column = exact_text(column)
    if is_string(column.type):
        text = column.cast(pa.large_string())
        for character in found_in(text, _ESCAPED_IN_JSON):
            text = pc.replace_substring(text, character, to_json(character)[1:-1])
        return join('"', text, '"')
    return strings([None if value is None else to_json(value) for value in python_values(column)])


def plain(column: pa.Array) -> pa.Array:
    """One array, without chunks, a dictionary, runs or views."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [plain(chunk) for chunk in column.chunks or [pa.nulls(0, column.type)]]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        return plain(pc.run_end_decode(column))
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column


def python_values(column: pa.Array) -> list[Any]:
    try:
        values = list(column.to_pylist())
    except (OverflowError, ValueError):
        values = list(map(_python_value, column))
    if pa.types.is_map(column.type):
        return [None if pairs is None else dict(pairs) for pairs in values]
    return values


def _python_value(value: pa.Scalar) -> Any:
    """A time that Python cannot hold, wherever it is nested, becomes text."""
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        kind = value.type
    if pa.types.is_struct(kind):
        return {name: _python_value(inner) for name, inner in value.items()}
    if pa.types.is_map(kind):
        return [tuple(_python_value(pair).values()) for pair in value.values]
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return list(map(_python_value, value.values))
    if pa.types.is_duration(kind):
        return f"{value.value} {kind.unit}"
    return _time_text(pa.array([value]))[0].as_py() if pa.types.is_temporal(kind) else value.as_py()


def _time_text(column: pa.Array) -> pa.Array:
    """Dates, times and timestamps. Arrow's own calendar ends with the year 32767."""
    kind, cycles = column.type, None
    if not pa.types.is_time(kind):
        per_day = 86_400 * 1000 ** ("s", "ms", "us", "ns").index(getattr(kind, "unit", "ms"))
        cycle = _DAYS_IN_400_YEARS * (1 if pa.types.is_date32(kind) else per_day)
        whole = pa.int32() if pa.types.is_date32(kind) else pa.int64()
        ticks, far = column.view(whole), 70 * cycle
        if any(abs(end.as_py() or 0) > far for end in pc.min_max(ticks).values()):
            split = [(0, t) if abs(t or 0) <= far else divmod(t, cycle) for t in ticks.to_pylist()]
            cycles, near = zip(*split, strict=True)
            column = pa.array(near, whole).view(kind)
    # Arrow prints every digit that the unit could hold.
    text = column.cast(pa.large_string())
    if not pa.types.is_date(kind):
        text = pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
        text = pc.replace_substring_regex(text, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    if cycles is None:
        return text
    pairs = zip(cycles, text.to_pylist(), strict=True)
    return strings([f"{int(t[:4]) + 400 * n}{t[4:]}" if n else t for n, t in pairs])


def is_string(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def strings(values: Sequence[str | None], kind: pa.DataType | None = None) -> pa.Array:
    """A string array. Half of a surrogate pair, which UTF-8 cannot hold, becomes U+FFFD."""
    kind = kind or pa.large_string()
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:
        return pa.array([value and SURROGATE.sub("\ufffd", value) for value in values], kind)


def _unquote(text: str | None) -> str | None:
    if text is None or text == "null":
        return None
    return str(json.loads(text)) if text.startswith('"') else text


def _float_text(column: pa.Array) -> pa.Array:
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    text = pc.if_else(pc.is_nan(column), None, column).cast(pa.large_string())
    # Arrow turns to exponents at 1e10, where ids and amounts still live.
    if not pc.any(pc.match_substring(text, "e")).as_py():
        return text
    return strings([value and text_of(float(value)) for value in text.to_pylist()])
