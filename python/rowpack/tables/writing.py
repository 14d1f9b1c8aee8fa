"""Writing a table to a file, which appears whole or not at all, or to stdout."""

import errno
import io
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from rowpack import limits
from rowpack.errors import ArgumentError, OutputError
from rowpack.files import AtomicFile
from rowpack.outputs import OutputFile, Worth, stamp_of
from rowpack.storage import AnyPath, RemotePath, Upload, as_path, cause_of, label_of
from rowpack.tables import formats
from rowpack.tables.arrow_files import (
    ArrowFileEncoder,
    ArrowStreamEncoder,
    FlatParquetEncoder,
    ParquetEncoder,
)
from rowpack.tables.csv_files import CsvEncoder, TsvEncoder
from rowpack.tables.encoder import Encoder
from rowpack.tables.excel_files import ExcelEncoder, why_sheet_cannot_hold
from rowpack.tables.formats import WriteOptions
from rowpack.tables.json_files import JsonEncoder, JsonLinesEncoder
from rowpack.tables.source import FileStyle, Source, bounded

_ENCODERS: dict[str, type[Encoder]] = {
    "csv": CsvEncoder,
    "tsv": TsvEncoder,
    "json": JsonEncoder,
    "jsonl": JsonLinesEncoder,
    "xlsx": ExcelEncoder,
    "parquet": ParquetEncoder,
    "arrow": ArrowFileEncoder,
    "arrows": ArrowStreamEncoder,
}


def open_writer(
    target: str | os.PathLike[str],
    schema: pa.Schema,
    options: WriteOptions | None = None,
    source: Source | None = None,
) -> "Writer":
    """Check that a table can be written to `target`, or to stdout for "-".

    `source` is the table that the rows come from, one for one, so that its own columns are
    written as they were read. Nothing is created until the writer is entered.
    """
    writer = Writer(os.fspath(target), schema, options or WriteOptions(), source)
    writer.check()
    return writer


class Writer:
    def __init__(
        self, target: str, schema: pa.Schema, options: WriteOptions, source: Source | None
    ) -> None:
        self.path = None if target == "-" else as_path(target)
        self.rows = 0
        self.style = source.style if source else FileStyle()
        self._label = "the standard output" if self.path is None else label_of(target)
        self._schema, self._options, self._source = schema, options, source
        self._format, self._compression = self._choose_format()
        self._new_encoder = _ENCODERS[self._format]
        # A user's own table keeps what only pyarrow writes, such as statistics and metadata.
        if self._format == "parquet" and not source and FlatParquetEncoder.can_write(schema):
            self._new_encoder = FlatParquetEncoder
        self._file: OutputFile | None = None
        self._encoder: Encoder | None = None
        self._streams: list[Any] = []  # those to close, outermost last
        self._is_open = False
        #: Digests of what a store's runs wrote under this name. Such a file is not kept.
        self.known_digests: Collection[str] = ()
        #: Called with the target and the finished new file. It returns more such digests.
        self.before_replacing: Callable[[AnyPath, Path], list[str]] = lambda old, new: []

    @property
    def digest(self) -> str | None:
        """The finished file's SHA-256, for a store to keep. A stream has none."""
        return self._file.digest if self._file else None

    @property
    def guarded(self) -> int:
        """How many cells were protected from running as formulas."""
        return self._encoder.guarded if self._encoder else 0

    @property
    def notes(self) -> list[str]:
        kept = self._file.notes if self._file else []
        if not self.guarded:
            return kept
        how = "stored as text" if self._format == "xlsx" else "written with a leading '"
        cells = "1 cell" if self.guarded == 1 else f"{self.guarded:,} cells"
        return [
            f"{cells} that a spreadsheet would run as a formula "
            f"{'was' if self.guarded == 1 else 'were'} {how} (--allow-formulas turns this off).",
            *kept,
        ]

    def check(self) -> None:
        """Refuse now what would otherwise fail after the answers have been paid for."""
        if self._format == "xlsx":
            reason = why_sheet_cannot_hold(self._schema, self._source)
        else:
            reason = self._why_types_do_not_fit()
        if reason := reason or self._why_target_is_unusable():
            raise ArgumentError(f"Cannot write {self._label}. {reason}")

    def __enter__(self) -> Self:
        with self._writing():
            stream: IO[bytes]
            if self.path is None:
                sys.stdout.flush()
                stream = sys.stdout.buffer
            elif is_device(self.path):
                stream = self.path.open("wb")
                self._streams.append(stream)
            else:
                self._file = OutputFile(self.path, self._worth(self.path))
                stream = self._file.stream
            self._outlet = stream = _Outlet(stream)  # type: ignore[assignment]
            if self._compression:
                stream = pa.CompressedOutputStream(stream, self._compression)
                self._streams.append(stream)
            self._encoder = self._new_encoder(stream, self._schema, self._options, self.style)
        self._is_open = True
        return self

    def write(self, rows: pa.Table | pa.RecordBatch) -> None:
        assert self._is_open and self._encoder, "write inside `with`"
        if rows.schema.names != self._schema.names:
            raise AssertionError(f"columns {rows.schema.names}, not {self._schema.names}")
        with self._writing():
            for whole in rows.to_batches() if isinstance(rows, pa.Table) else [rows]:
                for batch in bounded(whole):
                    self._encoder.write(self._as_declared(batch, self._encoder.takes_dictionaries))
        self.rows += rows.num_rows

    def write_all(self, tables: Iterable[pa.Table | pa.RecordBatch]) -> None:
        """Write the whole output, in a thread, while the next tables are being made."""

        def write(group: list[pa.Table | pa.RecordBatch]) -> None:
            for table in group:
                self.write(table)

        with self, ThreadPoolExecutor(1) as pool:
            writing, group, size = pool.submit(write, []), [], 0
            for table in tables:
                group.append(table)
                size += table.get_total_buffer_size()
                if writing.done() or size > limits.BATCH_BYTES:
                    writing.result()
                    writing, group, size = pool.submit(write, group), [], 0
            writing.result()
            write(group)

    def _as_declared(self, batch: pa.RecordBatch, keep_dictionaries: bool) -> pa.RecordBatch:
        if batch.schema.equals(self._schema):
            return batch
        fields = [
            field.with_type(kind)
            if keep_dictionaries and pa.types.is_dictionary(kind) and kind.value_type == field.type
            else field
            for field, kind in zip(self._schema, batch.schema.types, strict=True)
        ]
        return batch.cast(pa.schema(fields, self._schema.metadata))

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is not None or not self._is_open or self._encoder is None:
            self.discard()
            return
        with self._writing():
            self._encoder.finish()
            while self._streams:
                self._streams.pop().close()
            if self._file:
                self._commit(self._file)
            elif self.path is None:
                sys.stdout.buffer.flush()
        self._is_open = False

    def _worth(self, path: AnyPath) -> Worth:
        if self._source is None or self._source.is_part:
            return Worth.EXTRACT
        return Worth.IN_PLACE if _is_same_file(path, self._source.path) else Worth.FINISHED

    def _commit(self, file: OutputFile) -> None:
        file.stream.flush()
        file.known_digests = [*self.known_digests, *self.before_replacing(file.target, file.path)]
        file.has_guards = self.guarded > 0
        if (source := self._source) and _is_same_file(file.target, source.path):
            file.alters_input = source.is_recoded or source.stamp != stamp_of(file.target)
        file.commit()

    def discard(self) -> None:
        """Stop, and leave no file."""
        self._is_open = False
        if outlet := getattr(self, "_outlet", None):
            outlet.shut()
        if self._encoder:
            self._encoder.abandon()
        while self._streams:
            with suppress(OSError):
                self._streams.pop().close()
        if self._file:
            self._file.discard()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, BrokenPipeError) or not isinstance(
                error, OSError | pa.ArrowException | OutputError
            ):
                raise
            cause = cause_of(error, self.path)
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cure = " Free some space, or write somewhere else." if is_full else ""
            if isinstance(error, PermissionError):
                cure = " If another program has it open, close it."
            kept = " Any earlier file of that name is unchanged." if self._file else ""
            raise OutputError(f"Cannot write {self._label}: {cause}.{cure}{kept}") from error

    def _choose_format(self) -> tuple[str, str | None]:
        name = self.path.name if self.path else ""
        format, compression = formats.by_name(name)
        if self._options.format:
            format, asked = formats.by_flag(self._options.format)
            compression = asked or compression
        elif format is None and (self.path is None or is_device(self.path)):
            came_as = self._source.format if self._source else None
            format = came_as if came_as in formats.TEXT_FORMATS else "csv"
        if format is None or name.lower().endswith(formats.ONLY_READ):
            raise ArgumentError(
                f"Cannot tell which format to write from the name {self._label}. End it with "
                ".csv, .tsv, .xlsx, .json, .jsonl, .parquet or .arrow, or pass --output-format."
            )
        if compression and format not in formats.TEXT_FORMATS:
            raise ArgumentError(f"Only CSV, TSV and JSON can be compressed, not {format}.")
        return format, compression

    def _why_types_do_not_fit(self) -> str | None:
        """Try each column's type on a row that goes nowhere."""
        if self._format in ("json", "jsonl") and len(set(self._schema.names)) < len(self._schema):
            return "Two columns have the same name, which JSON cannot hold."
        for field in {field.type: field.with_nullable(True) for field in self._schema}.values():
            schema = pa.schema([field])
            # A null would break the rule of a required field inside it.
            nulls = pa.nulls(0 if " not null" in str(field.type) else 1, field.type)
            try:
                trial = self._new_encoder(io.BytesIO(), schema, self._options, FileStyle())
                try:
                    trial.write(pa.record_batch([nulls], schema=schema))
                    trial.finish()
                finally:
                    trial.abandon()
            except pa.ArrowException:
                return (
                    f"The column {field.name!r} has the type {field.type}, which {self._format} "
                    "cannot hold. Write an .arrow file instead."
                )
        return None

    def _why_target_is_unusable(self) -> str | None:
        if (path := self.path) is None:
            if sys.stdout.isatty() and (
                self._compression or self._format not in formats.TEXT_FORMATS
            ):
                return "It is a terminal, and the format is binary. Name a file, or use a pipe."
            return None
        try:
            if path.is_dir():
                return "It is a folder. Name a file."
            if isinstance(path, Path) and not path.parent.is_dir():
                return f"There is no folder {path.parent}."
            if isinstance(path, Path) and path.exists() and not os.access(path, os.W_OK):
                return "It is read-only."
            if (source := self._source) and _is_same_file(path, source.path):
                source.count()
                if source.leaves_out:
                    return (
                        "It is the input, and holds more than the table that was read from it. "
                        "Choose another name."
                    )
            if isinstance(path, RemotePath):
                Upload.check(path)
            elif not is_device(path):
                AtomicFile(path).discard()
        except OSError as error:
            return f"{cause_of(error, path)}."
        return None


def is_device(path: AnyPath) -> bool:
    """Whether it is something like a pipe, to be written to rather than replaced."""
    if isinstance(path, RemotePath):
        return False
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _is_same_file(path: AnyPath, other: AnyPath | None) -> bool:
    if isinstance(path, Path) and isinstance(other, Path):
        return path.exists() and other.exists() and path.samefile(other)
    return path == other


class _Outlet(io.RawIOBase):
    """A stream that encoders cannot close, and that can be shut off.

    Encoders write their footers even as they are abandoned, which would make a cut-off table
    look complete to whoever reads the other end of a pipe.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream: IO[bytes] | None = stream
        self._written = 0

    def shut(self) -> None:
        self._stream = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        if self._stream is not None:
            self._stream.write(data)
        self._written += size
        return size
