"""One type for each output column, though its values come a chunk at a time."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import tables
from rowpack.reparsing.inputs import FileChunk


class KeptType:
    """The one type that a kept column has across all the files, by what has been seen so far."""

    _ANY = ("string", "int64", "float64", "bool")

    def __init__(self, name: str) -> None:
        self._name = name
        self._declared: set[pa.DataType] = set()
        self._for_json: tuple[str, ...] = self._ANY

    def add(self, chunk: FileChunk) -> None:
        if (possible := chunk.json_types.get(self._name)) is None:
            self._declared.add(chunk.columns[self._name].type)
        else:
            self._for_json = tuple(name for name in self._for_json if name in possible)

    @property
    def type(self) -> pa.DataType:
        """The files' own type if they agree on it; and otherwise text, which loses nothing."""
        types = set(self._declared)
        if self._for_json != self._ANY or not types:
            types.add(pa.type_for_alias(self._for_json[0]) if self._for_json else tables.JSON)
        types = types - {pa.null()} or types
        if len(types) > 1:
            return pa.int64() if all(map(pa.types.is_signed_integer, types)) else pa.string()
        (kind,) = types
        return pa.large_string() if pa.types.is_string_view(kind) else kind  # views cannot repeat


def as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Values of a `FileChunk` as the type that their `KeptType` chose."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if tables.is_json(kind):
        return kind.wrap_array(values)
    return (tables.exact_text(values) if tables.is_string(kind) else values).cast(kind)


def coerced_schema(plain: pa.Schema, coerced: Iterable[pa.Table]) -> pa.Schema:
    """`plain`, with each type that holds a column's values in all the coerced tables."""
    seen: list[set[pa.DataType]] = [set() for _ in plain]
    too_wide, has_blanks = set(), set()
    for table in coerced:
        for index, column in enumerate(table.columns):
            if _says_its_type(column):
                seen[index].add(column.type)
                if column.type == pa.int64():
                    least, most = pc.min_max(column).as_py().values()
                    if max(-least, most) > 2**53:
                        too_wide.add(index)
            elif column.null_count < len(column):
                has_blanks.add(index)
    fields = list(plain)
    for index, types in enumerate(seen):
        if types == {pa.bool_()} and index in has_blanks:
            continue  # a blank is a missing number, but not a missing boolean
        if len(types) == 1:
            fields[index] = fields[index].with_type(*types)
        elif types == {pa.int64(), pa.float64()} and index not in too_wide:
            fields[index] = fields[index].with_type(pa.float64())
    return pa.schema(fields)


def as_coerced(plain: pa.Table, coerced: pa.Table, schema: pa.Schema) -> pa.Table:
    """One chunk's answers, read both ways, as the types that `coerced_schema` chose."""

    def settled(text: pa.ChunkedArray, typed: pa.ChunkedArray, kind: pa.DataType) -> Any:
        if tables.is_string(kind):
            return typed.cast(kind) if tables.is_string(typed.type) else text
        return typed.cast(kind) if _says_its_type(typed) else pa.nulls(len(typed), kind)

    return pa.table(list(map(settled, plain, coerced, schema.types)), names=schema.names)


def _says_its_type(column: pa.ChunkedArray) -> bool:
    """False for nothing but nulls and blank texts."""
    if tables.is_string(column.type):
        return bool(pc.any(pc.match_substring_regex(column, r"\S")).as_py())
    return bool(column.null_count < len(column))
