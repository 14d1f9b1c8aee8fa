"""One pass over many files, for a few values of each row, going on past damaged lines.

`open_table` is for a table that is read several times and must be sound before money is spent.
This is for gigabytes of stored replies: it keeps no copy, and converts only what is asked for.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.errors import ArgumentError, InputError
from rowpack.tables import json_blocks, limits
from rowpack.tables.delimited import DelimitedSource
from rowpack.tables.json_files import JsonReader
from rowpack.tables.loose import Survey, typed_array
from rowpack.tables.opening import EmptyFile, Located, locate, open_located
from rowpack.tables.options import ReadOptions
from rowpack.tables.paths import ValuePath, split_path
from rowpack.tables.source import Source, size_of
from rowpack.tables.text import OnDamage
from rowpack.tables.values import (
    exact_text,
    is_json,
    is_string,
    plain,
    python_values,
    strings,
    text_of,
)


class Chunk(NamedTuple):
    """Some rows of one file."""

    label: str
    #: The rows' positions in the whole input, from 0. A damaged line keeps its position.
    positions: pa.Array
    #: The rows' places in the file, from 1, and whether those are lines or rows.
    places: Sequence[int]
    unit: str
    #: One array for each path: Arrow's if the file is typed, and otherwise a list.
    values: list[Any]
    #: How many bytes of the whole input have been read.
    done: float = 0


class Scan:
    """`texts` come out as Arrow strings, `kept` with one type across all the files."""

    def __init__(
        self,
        names: Sequence[str],
        options: ReadOptions,
        texts: Sequence[str],
        kept: Sequence[str],
    ) -> None:
        self._options = options
        self._texts, self._kept = list(texts), list(kept)
        self._position = 0
        self.notes: dict[str, None] = {}
        with ExitStack() as cleanup:
            self._files = [file for name in names if (file := self._locate(name, names, cleanup))]
            self._cleanup = cleanup.pop_all()
        self.size = sum(file.path.stat().st_size for file in self._files)

    def close(self) -> None:
        self._cleanup.close()

    def first_object(self) -> dict[str, Any]:
        """The first row, if the first file is JSON."""
        for file in self._files[:1]:
            if file.is_json:
                for record, _ in self._json_reader(file, _ignore).records():
                    return record
        return {}

    def _json_reader(self, file: Located, on_damage: OnDamage) -> JsonReader:
        assert file.text
        return JsonReader(file.text, file.format, split_path(self._texts[0])[:1], on_damage)

    def _locate(self, name: str, names: Sequence[str], cleanup: ExitStack) -> Located | None:
        try:
            file = locate(name, self._options, cleanup)
        except EmptyFile as error:
            if len(names) == 1:
                raise
            self.notes[str(error)] = None  # a job often leaves an empty part
            return None
        if file.text and file.is_json:
            file.text.assume_unicode()
        return file

    @cached_property
    def kept_schema(self) -> pa.Schema:
        """Takes a pass of its own over JSON, where any line may change a key's type."""
        surveys = [Survey() for _ in self._kept]
        types: list[set[pa.DataType]] = [set() for _ in self._kept]
        for file in self._files if self._kept else []:
            for chunk in self._read(file, self._kept, _ignore):
                for values, survey, seen in zip(chunk.values, surveys, types, strict=True):
                    if isinstance(values, list):
                        survey.add(values)
                    else:
                        seen.add(values.type)
                if not any(isinstance(values, list) for values in chunk.values):
                    break  # a typed file's first chunk tells all
        for survey, seen in zip(surveys, types, strict=True):
            if survey.kinds or not seen:
                seen.add(survey.type)
        self._surveys = surveys
        return pa.schema(list(zip(self._kept, map(_common_type, types), strict=True)))

    def chunks(self, on_damage: Callable[[str], None]) -> Iterator[Chunk]:
        """Values are in the order of `texts`, then `kept`."""
        kinds, split = self.kept_schema.types, len(self._texts)
        self._position = before = 0
        for file in self._files:
            for chunk in self._read(file, self._texts + self._kept, on_damage):
                values = [_text_array(column) for column in chunk.values[:split]]
                values += map(_kept_array, chunk.values[split:], self._surveys, kinds)
                done = before + chunk.done * file.path.stat().st_size
                yield chunk._replace(values=values, done=done)
            before += file.path.stat().st_size

    def _read(
        self, file: Located, paths: list[str], report: Callable[[str], None]
    ) -> Iterator[Chunk]:
        def on_damage(line: int, reason: str) -> None:
            self._position += 1
            report(f"Line {line} of {file.label} {reason}")

        if file.is_json:
            yield from self._json_chunks(file, paths, on_damage)
            return
        with open_located(file, self._options, self._texts) as source:
            found = [_find(path, source.names, file) for path in paths]
            if isinstance(source, DelimitedSource):
                source.on_damage = on_damage
                for chunk in self._gather(file, len(paths), _csv_rows(source, found)):
                    yield chunk._replace(values=list(map(_csv_column, chunk.values, found)))
            else:
                yield from self._typed_chunks(file, source, found)
            self.notes |= dict.fromkeys(source.notes)

    def _json_chunks(self, file: Located, names: list[str], on_damage: OnDamage) -> Iterator[Chunk]:
        assert file.text
        paths, example = _find_in_json(self._json_reader(file, _ignore), names, file)
        reader = self._json_reader(file, on_damage)

        def values(record: dict[str, Any]) -> list[Any]:
            return [path.follow(record.get(path.column)) for path in paths]

        if not reader.has_a_row_per_line():
            rows = ((n, values(r), size) for n, (r, size) in enumerate(reader.records(), 1))
            yield from self._gather(file, len(paths), rows, unit="Row")
            return
        schema = json_blocks.schema_for(paths, example)
        for first, count, block in reader.blocks():
            if schema and (arrays := json_blocks.read_block(block, count, schema, paths)):
                split = len(names) - len(self._kept)  # kept values are typed as Python sees them
                columns = [*arrays[:split], *(array.to_pylist() for array in arrays[split:])]
                lines, done = range(first, first + count), file.text.share_read()
                yield Chunk(file.label, self._advance(count), lines, "Line", columns, done)
            else:
                rows = ((n, values(r), size) for n, r, size in reader.lines_in(block, first))
                yield from self._gather(file, len(paths), rows)

    def _advance(self, rows: int) -> pa.Array:
        """The positions of the next rows."""
        self._position += rows
        return pa.array(range(self._position - rows, self._position), pa.int64())

    def _gather(
        self, file: Located, width: int, rows: Iterator["_Row"], unit: str = "Line"
    ) -> Iterator[Chunk]:
        """Rows that come one at a time, as chunks."""
        assert file.text
        while True:
            positions, lines, records, size = [], [], [], 0
            for line, values, length in rows:
                positions.append(self._position)
                self._position += 1
                lines.append(line)
                records.append(values)
                size += length
                if size >= limits.BATCH_BYTES or len(lines) >= limits.BATCH_ROWS:
                    break
            if not records:
                return
            columns = [[values[index] for values in records] for index in range(width)]
            numbers = pa.array(positions, pa.int64())
            yield Chunk(file.label, numbers, lines, unit, columns, file.text.share_read())

    def _typed_chunks(
        self, file: Located, source: Source, paths: list[ValuePath]
    ) -> Iterator[Chunk]:
        done = read = 0
        for batch in source.batches(list(dict.fromkeys(path.column for path in paths))):
            rows = batch.num_rows
            values = [_inside(batch.column(path.column), path) for path in paths]
            places = range(done + 1, done + rows + 1)
            done, read = done + rows, read + size_of(batch)
            share = done / source.rows if source.rows else min(1, read / file.path.stat().st_size)
            yield Chunk(file.label, self._advance(rows), places, "Row", values, share)


#: A row's line (or its number, in a JSON array), its values, and its rough size.
_Row = tuple[int, list[Any], int]


def _ignore(*damage: object) -> None:
    """A first look leaves the reporting to the real pass."""


def _find_in_json(
    reader: JsonReader, paths: list[str], file: Located
) -> tuple[list[ValuePath], dict[str, Any]]:
    """The paths, and a row to go by. Rows may lack a key, so read on until each has been seen."""
    keys: dict[str, None] = {}
    for record, _ in reader.records():
        if not keys.keys() >= record.keys():
            keys |= dict.fromkeys(record)
            with suppress(ArgumentError):
                return [ValuePath.find(path, list(keys)) for path in paths], record
            if len(keys) > 1000:
                break
    return [_find(path, list(keys), file) if keys else ValuePath(path) for path in paths], {}


def _csv_rows(source: DelimitedSource, paths: list[ValuePath]) -> Iterator[_Row]:
    columns = [source.names.index(path.column) for path in paths]
    for line, cells, size in source.records():
        yield line, [cells[index] for index in columns], size


def _csv_column(cells: list[str], path: ValuePath) -> Any:
    return list(map(path.follow, cells)) if path.steps else pa.array(cells, pa.string())


def _inside(column: pa.Array, path: ValuePath) -> Any:
    if not path.steps:
        return column
    column = plain(column)
    return list(map(path.follow, python_values(column.storage if is_json(column.type) else column)))


def _find(path: str, names: list[str], file: Located) -> ValuePath:
    try:
        return ValuePath.find(path, names)
    except ArgumentError as error:
        raise InputError(f"{file.label}: {error}") from None


def _text_array(values: Any) -> pa.Array:
    if isinstance(values, list):
        return strings([value if type(value) is str else text_of(value) for value in values])
    return values if is_string(values.type) else exact_text(values)


def _kept_array(values: Any, survey: Survey, kind: pa.DataType) -> pa.Array:
    array = typed_array(values, survey.type) if isinstance(values, list) else values
    if array.type == kind:
        return array
    return (exact_text(array) if is_string(kind) else array).cast(kind)


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """The files' own type if they agree on it; and otherwise text, which loses nothing."""
    types = types - {pa.null()} or types
    if len(types) > 1:
        return pa.int64() if all(map(pa.types.is_signed_integer, types)) else pa.string()
    (kind,) = types
    return pa.large_string() if pa.types.is_string_view(kind) else kind  # views cannot be repeated
