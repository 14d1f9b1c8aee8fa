"""The inputs and outputs that need pyarrow, which is slow to load."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core, limits, tables
from rowpack.errors import InputError
from rowpack.reparsing.inputs import Input, JsonInput, NativeInput, Paths, Place
from rowpack.storage import FileName
from rowpack.tables import Located, ReadOptions
from rowpack.tables.json_records import json_line

_CORE_TYPES = ("string", "int32", "int64", "double", "bool")


class TableInput(Input):
    """A workbook, an Arrow file, or Parquet that the core does not read by itself."""

    def __init__(self, name: FileName, file: Located, paths: Paths, options: ReadOptions) -> None:
        super().__init__(name, file.label, file.path.stat().st_size, paths)
        self._file, self._options = file, options
        with self._open() as table:
            self.names, self._types = table.names, table.schema().types

    def declared_type(self, path: str) -> Any:
        cells, steps = self._example(path)
        kind = "string" if tables.is_string(cells.type) else str(cells.type)
        if steps or kind == "null":
            return None
        return kind if kind in _CORE_TYPES else cells.type

    def source(self, id: str | None, kinds: Sequence[Any]) -> NativeInput:
        asked: list[str] = []

        def place(path: str) -> Place:
            asked.append(path)
            return len(asked) - 1, self._example(path)[1]

        def batches() -> Iterator[tuple[pa.RecordBatch, float]]:
            as_text = [True] * (len(asked) - len(kinds)) + [type(kind) is str for kind in kinds]
            paths, done = list(map(self._steps, asked)), 0
            with self._open() as table:
                table.batch_bytes = limits.BLOCK_BYTES
                for batch in table.batches(list(dict.fromkeys(path[0] for path in paths))):
                    cells = (_reach(batch[column], steps) for column, *steps in paths)
                    columns = list(map(self._for_core, cells, as_text))
                    if len(batch):
                        done += len(batch)
                        yield pa.record_batch(columns, asked), done / max(table.rows or 0, done)
                self.notes = table.notes

        return self._source("batches", batches, None, id, place)

    def _open(self) -> tables.Source:
        return tables.open_located(self._file, self._options, self.paths.header)

    def _example(self, path: str) -> tuple[pa.Array, list[str]]:
        column, *steps = self._steps(path)
        return _reach(pa.nulls(0, self._types[self.names.index(column)]), steps)

    def _for_core(self, reached: tuple[pa.Array, list[str]], as_text: bool) -> pa.Array:
        cells, steps = reached
        try:
            cells.validate(full=True)
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.label} is damaged: {error}") from None
        if not as_text or tables.is_string(cells.type):
            return cells
        return tables.json_text(cells) if steps else tables.exact_text(cells)


class LinesInTable(JsonInput):
    """A batch's lines, saved as a table with a nested column for each of their members."""

    def __init__(
        self,
        name: FileName,
        file: Located,
        paths: Paths,
        options: ReadOptions,
        first: _core.FirstRow,
    ) -> None:
        super().__init__(name, file.path.stat().st_size, paths, lambda: file)
        self.take(first, is_line=False)
        self._options = options

    def source(self, id: str | None, kinds: Sequence[Any]) -> NativeInput:
        return self._source("lines", self._lines, None, id, lambda path: (0, self._steps(path)))

    def trouble(self, line: int, cause: Any, of_requests: bool) -> str:
        return f"is not a {'request' if of_requests else 'reply'} that rowpack knows."

    def _lines(self) -> Iterator[tuple[bytes, float]]:
        with tables.open_located(self._located, self._options, []) as table:
            table.batch_bytes, done = limits.BLOCK_BYTES, 0
            for batch in filter(len, table.batches()):
                done += len(batch)
                yield b"".join(map(json_line, batch.to_pylist())), done / max(table.rows or 0, done)


def _reach(cells: pa.Array, steps: list[str]) -> tuple[pa.Array, list[str]]:
    """Goes into structs. The steps that are left are for the core to follow, in JSON."""
    cells = tables.plain(cells)
    while steps and pa.types.is_struct(cells.type) and cells.type.get_field_index(steps[0]) >= 0:
        cells, steps = tables.plain(pc.struct_field(cells, [steps[0]])), steps[1:]
    return cells, steps


def first_row(file: Located, options: ReadOptions) -> dict[str, Any]:
    with tables.open_located(file, options, []) as table:
        return next((batch[:1].to_pylist()[0] for batch in table.batches()), {})


def schema_of(empty: _core.Table, given: dict[str, Any]) -> pa.Schema:
    """`given` has the types that the core passes on without knowing them."""
    fields = pa.RecordBatchReader.from_stream(empty).schema
    return pa.schema(field.with_type(given.get(field.name, field.type)) for field in fields)


def batches_of(parts: Iterable[Any], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for part in parts:
        for whole in pa.RecordBatchReader.from_stream(part):
            yield from (batch.cast(schema) for batch in tables.bounded(whole))
