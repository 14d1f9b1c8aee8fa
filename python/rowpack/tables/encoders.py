"""Turning batches into the bytes of each format."""

import base64
import codecs
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core
from rowpack.tables.formulas import runs_as_formula
from rowpack.tables.limits import MIB
from rowpack.tables.options import WriteOptions
from rowpack.tables.source import Habits, size_of
from rowpack.tables.values import exact_text, is_string, join, json_text, one_text
from rowpack.tables.views import compact, flat_schema


class Encoder(ABC):
    """Writes one format to a stream, which it does not close."""

    #: Whether a column of text may come as a dictionary, though the schema has plain text.
    takes_dictionaries = False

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

    def header(self) -> list[str]:
        return ["" if name in self.habits.unnamed else name for name in self.schema.names]


def _is_text(kind: pa.DataType) -> bool:
    return is_string(kind.value_type if pa.types.is_dictionary(kind) else kind)


def _unnamed(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.record_batch(columns, names=[""] * len(columns))


#: What the core writes by itself, beside text.
_PLAIN_TYPES = (pa.int32(), pa.int64(), pa.bool_())


class CsvEncoder(Encoder):
    takes_dictionaries = True
    delimiter = ","

    def start(self) -> None:
        self.delimiter = self.options.delimiter or self.delimiter
        if self.options.bom:
            self.stream.write(codecs.BOM_UTF8)
        if self.schema.names:
            self.write(_unnamed(list(map(one_text, self.header()))))

    def write(self, batch: pa.RecordBatch) -> None:
        cells = _unnamed(list(map(self._cells, batch.columns)))
        self.stream.write(_core.csv_lines(cells, self.delimiter))

    def _cells(self, column: pa.Array) -> pa.Array:
        if column.type in _PLAIN_TYPES:
            return column
        text = column if _is_text(column.type) else exact_text(column)
        if self.options.guard_formulas and (formulas := runs_as_formula(text)) is not None:
            self.guarded += formulas.true_count
            text = exact_text(text)
            text = pc.if_else(formulas, join("'", text), text)
        return text


class TsvEncoder(CsvEncoder):
    delimiter = "\t"


class JsonLinesEncoder(Encoder):
    takes_dictionaries = True

    def start(self) -> None:
        pass

    def write(self, batch: pa.RecordBatch) -> None:
        self.stream.write(self._objects(batch, "", "\n"))

    def _objects(self, batch: pa.RecordBatch, before: str, after: str) -> bytes:
        columns, members = [], []
        for name, column in zip(self.schema.names, batch.columns, strict=True):
            is_json = not (column.type in _PLAIN_TYPES or _is_text(column.type))
            values = json_text(column) if is_json else column
            if is_json and name in self.habits.whole:
                values = pc.replace_substring_regex(values, r"\.0$", "")
            columns.append(values)
            members.append((name, is_json, name in self.habits.optional))
        return _core.json_lines(_unnamed(columns), members, before, after)


class JsonEncoder(JsonLinesEncoder):
    """An array, with a row on each line."""

    def start(self) -> None:
        self.stream.write(b"[")
        self._is_first = True

    def write(self, batch: pa.RecordBatch) -> None:
        objects = self._objects(batch, ",\n", "")
        self.stream.write(objects[1:] if self._is_first else objects)
        self._is_first = False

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


class FlatParquetEncoder(Encoder):
    """The core's writer, for text, numbers and booleans. It takes half the time of pyarrow's."""

    takes_dictionaries = True

    @staticmethod
    def can_write(schema: pa.Schema) -> bool:
        kinds = (*_PLAIN_TYPES, pa.float64(), pa.string(), pa.large_string())
        is_flat = all(field.type in kinds and "\0" not in field.name for field in schema)
        return is_flat and len(schema) > 0

    def start(self) -> None:
        like = pa.record_batch([pa.nulls(1, kind) for kind in self.schema.types], self.schema.names)
        self._writer = _core.ParquetWriter(like, base64.b64encode(self.schema.serialize()).decode())

    def write(self, batch: pa.RecordBatch) -> None:
        self.stream.write(self._writer.write(batch))

    def finish(self) -> None:
        self.stream.write(self._writer.finish())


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
