"""Reading and writing Parquet and Arrow IPC."""

import base64
import mmap
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core, limits
from rowpack.errors import InputError
from rowpack.storage import AnyPath, RemotePath
from rowpack.tables.encoder import CORE_TYPES, Encoder
from rowpack.tables.source import (
    Source,
    bounded,
    rows_per_batch,
    schema_without_views,
    select,
    size_of,
    without_views,
)

_Path = TypeVar("_Path", bound=AnyPath)


class _ColumnarSource(Source, Generic[_Path]):
    def __init__(self, path: _Path, label: str) -> None:
        super().__init__([])
        self._file, self._label = path, label
        self._checked = False
        with self._reading():
            self._whole_schema = self._read_schema()
        self.names = self._whole_schema.names

    @abstractmethod
    def _read_schema(self) -> pa.Schema: ...

    def _schema(self, columns: list[int]) -> pa.Schema:
        return select(self._whole_schema, columns)

    def count(self) -> int:
        # The footer knows the count, but not whether every page can be read.
        if not self._checked or self.rows is None:
            rows = 0
            with self._reading():
                for batch in self._batches(self._positions(None)):
                    batch.validate(full=True)
                    rows += batch.num_rows
            self.rows, self._checked = rows, True
        return self.rows

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = str(error).strip().rstrip(".")
            raise InputError(f"{self._label} is damaged or cut short: {cause}.") from None


class ParquetSource(_ColumnarSource[AnyPath]):
    def _open(self) -> Any:
        import pyarrow.parquet as pq

        file = self._file
        # Without a buffer size, a whole row group is read at once, and that can be gigabytes.
        # Spark's timestamps are microseconds. As nanoseconds, the year 9999 would wrap round.
        return pq.ParquetFile(
            file.path if isinstance(file, RemotePath) else file,
            buffer_size=limits.MIB,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            filesystem=getattr(file, "filesystem", None),
        )

    def _read_schema(self) -> pa.Schema:
        with self._open() as file:
            self.rows = file.metadata.num_rows
            return file.schema_arrow

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        names = [self.names[index] for index in columns]
        # Parquet selects by name, and reads a dot as a step into a struct.
        by_name = len(set(self.names)) == len(self.names) and not any("." in n for n in names)
        wanted = list(dict.fromkeys(names)) if by_name else None
        with self._reading(), self._open() as file:
            size = 0
            for group in range(file.num_row_groups):
                read = {"row_groups": [group], "columns": wanted, "use_threads": False}
                about = file.metadata.row_group(group)
                if not size and about.num_rows:
                    # The footer's sizes are of encoded values, far too small for repeated ones.
                    probe = next(file.iter_batches(64, **read))
                    size = rows_per_batch(
                        probe.num_rows, probe.get_total_buffer_size(), self.batch_bytes
                    )
                step = min(
                    size, rows_per_batch(about.num_rows, about.total_byte_size, self.batch_bytes)
                )
                for batch in file.iter_batches(max(step, 1), **read):
                    yield batch.select(names if by_name else columns)


class IpcSource(_ColumnarSource[Path]):
    """An Arrow file or stream."""

    def _read_schema(self) -> pa.Schema:
        with pa.OSFile(str(self._file)) as file:
            self._is_stream = file.read(6) != b"ARROW1"
            file.seek(0)
            return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file).schema

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        with self._reading():
            # Mapped, since one batch may be the whole file. The map closes with its last batch.
            with self._file.open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if self._is_stream:
                stored = iter(pa.ipc.open_stream(pa.py_buffer(memory)))
            else:
                reader = pa.ipc.open_file(pa.py_buffer(memory))
                stored = map(reader.get_batch, range(reader.num_record_batches))
            for whole in stored:
                whole.validate()
                for batch in bounded(whole.select(columns)):
                    batch.validate(full=True)  # nothing else checks the offsets in a mapped file
                    yield batch
                    if hasattr(mmap, "MADV_DONTNEED"):
                        memory.madvise(mmap.MADV_DONTNEED)


class ParquetEncoder(Encoder):
    _ROW_GROUP_BYTES = 32 * limits.MIB

    def start(self) -> None:
        import pyarrow.parquet as pq

        self.schema = schema_without_views(self.schema)
        self._writer = pq.ParquetWriter(self.stream, self.schema)
        self._waiting: list[pa.RecordBatch] = []
        self._size = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(without_views(batch, self.schema))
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
        kinds = (*CORE_TYPES, pa.float64(), pa.string(), pa.large_string())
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
        self._writer.write_batch(without_views(batch, self.schema))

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
