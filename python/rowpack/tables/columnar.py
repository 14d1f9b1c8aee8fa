"""Reading Parquet and Arrow IPC."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rowpack.errors import InputError
from rowpack.tables.limits import MIB
from rowpack.tables.source import Source, bounded, rows_per_batch, select


class _ColumnarSource(Source):
    def __init__(self, path: Path, label: str) -> None:
        super().__init__([])
        self._file, self._label = path, label
        self._checked = False
        with self._reading():
            self._whole_schema = self._read_schema()
        self.names = self._whole_schema.names

    def _read_schema(self) -> pa.Schema:
        raise NotImplementedError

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


class ParquetSource(_ColumnarSource):
    def _open(self) -> pq.ParquetFile:
        # Without a buffer size, a whole row group is read at once, and that can be gigabytes.
        return pq.ParquetFile(self._file, buffer_size=MIB, pre_buffer=False)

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


class IpcSource(_ColumnarSource):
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
