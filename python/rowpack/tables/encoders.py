"""Turning batches into the bytes of each format."""

import codecs
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import reduce
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.tables.formulas import runs_as_formula
from rowpack.tables.limits import MIB
from rowpack.tables.options import WriteOptions
from rowpack.tables.source import Habits, size_of
from rowpack.tables.values import exact_text, found_in, join, joined_bytes, json_text, to_json
from rowpack.tables.views import compact, flat_schema


class Encoder(ABC):
    """Writes one format to a stream, which it does not close."""

    def __init__(
        self, stream: IO[bytes], schema: pa.Schema, options: WriteOptions, habits: Habits
    ) -> None:
        self.stream, self.schema, self.options, self.habits = stream, schema, options, habits
        #: How many cells were protected from running as formulas.
        self.guarded = 0
        self.start()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Write whatever follows the last row."""

    def abandon(self) -> None:  # noqa: B027
        """Let go of whatever is held, after a failure."""

    def write_all(self, lines: pa.Array) -> None:
        self.stream.write(joined_bytes(lines))

    def header(self) -> list[str]:
        return ["" if name in self.habits.unnamed else name for name in self.schema.names]


class CsvEncoder(Encoder):
    """Quotes only where it must. (Arrow's writer quotes every string, `007` included.)"""

    delimiter = ","

    def start(self) -> None:
        self.delimiter = self.options.delimiter or self.delimiter
        if self.options.bom:
            self.stream.write(codecs.BOM_UTF8)
        if self.schema.names:
            self._write([pa.array([name]) for name in self.header()])

    def write(self, batch: pa.RecordBatch) -> None:
        self._write(batch.columns)

    def _write(self, columns: list[pa.Array]) -> None:
        lines = join(*map(self._cells, columns), between=self.delimiter)
        if len(columns) == 1:  # a blank line would not be read as a row
            lines = pc.if_else(pc.equal(lines, ""), pa.scalar('""', lines.type), lines)
        self.write_all(join(lines, "\n"))

    def _cells(self, column: pa.Array) -> pa.Array:
        text = exact_text(column).fill_null("")
        if self.options.guard_formulas and (formulas := runs_as_formula(text)) is not None:
            self.guarded += formulas.true_count
            text = pc.if_else(formulas, join("'", text), text)
        if not (special := found_in(text, f'"\r\n{self.delimiter}')):
            return text
        awkward = reduce(pc.or_, (pc.match_substring(text, mark) for mark in special))
        inner = pc.replace_substring(text, '"', '""') if '"' in special else text
        return pc.if_else(awkward, join('"', inner, '"'), text)


class TsvEncoder(CsvEncoder):
    delimiter = "\t"


class JsonLinesEncoder(Encoder):
    def start(self) -> None:
        self._keys = [f", {to_json(name)}: " for name in self.schema.names]

    def write(self, batch: pa.RecordBatch) -> None:
        self.write_all(join(self._objects(batch), "\n"))

    def _objects(self, batch: pa.RecordBatch) -> pa.Array:
        members: list[pa.Array | str] = []
        for key, name, column in zip(self._keys, self.schema.names, batch.columns, strict=True):
            values = json_text(column)
            if name in self.habits.whole:
                values = pc.replace_substring_regex(values, r"\.0$", "")
            if name in self.habits.optional:
                members.append(join(key, values).fill_null(""))
            else:
                members += [key, values.fill_null("null")]
        without_first_comma = pc.binary_replace_slice(join(*members), 0, 2, "")
        return join("{", without_first_comma, "}")


class JsonEncoder(JsonLinesEncoder):
    """An array, with a row on each line."""

    def start(self) -> None:
        super().start()
        self.stream.write(b"[")
        self._is_first = True

    def write(self, batch: pa.RecordBatch) -> None:
        objects = self._objects(batch)
        if self._is_first:
            self.write_all(join("\n", objects[:1]))
            objects, self._is_first = objects[1:], False
        if len(objects):
            self.write_all(join(",\n", objects))

    def finish(self) -> None:
        self.stream.write(b"\n]\n")


class ParquetEncoder(Encoder):
    _ROW_GROUP_BYTES = 32 * MIB

    def start(self) -> None:
        import pyarrow.parquet as pq

        self.schema = flat_schema(self.schema)
        self._writer = pq.ParquetWriter(self.stream, self.schema)
        self._waiting: list[pa.RecordBatch] = []
        self._size = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(compact(batch, self.schema))
        self._size += size_of(batch)
        if self._size >= self._ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._size = [], 0

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def abandon(self) -> None:
        with suppress(OSError, ValueError):
            self._writer.close()
        self._writer.is_open = False


class ArrowStreamEncoder(Encoder):
    def start(self) -> None:
        self._writer = pa.ipc.new_stream(self.stream, self.schema)

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(compact(batch, self.schema))

    def finish(self) -> None:
        self._writer.close()


class ArrowFileEncoder(ArrowStreamEncoder):
    """A file allows one dictionary per column, which may only grow from batch to batch."""

    def start(self) -> None:
        growing = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        self._writer = pa.ipc.new_file(self.stream, self.schema, options=growing)
        self._dictionaries: dict[int, pa.Array] = {}

    def write(self, batch: pa.RecordBatch) -> None:
        columns = [
            self._recode(index, column) if pa.types.is_dictionary(column.type) else column
            for index, column in enumerate(batch.columns)
        ]
        super().write(pa.record_batch(columns, schema=self.schema))

    def _recode(self, index: int, column: pa.DictionaryArray) -> pa.DictionaryArray:
        known = self._dictionaries.setdefault(index, column.dictionary)
        if known.equals(column.dictionary):
            return column
        new = column.dictionary.filter(pc.invert(pc.is_in(column.dictionary, known)))
        known = self._dictionaries[index] = pa.concat_arrays([known, new])
        indices = pc.index_in(column.dictionary, known).take(column.indices)
        return pa.DictionaryArray.from_arrays(
            indices.cast(column.type.index_type), known, ordered=column.type.ordered
        )
