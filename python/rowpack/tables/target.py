"""Where a table's bytes go: to a file, which appears whole or not at all, or to stdout."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from rowpack.errors import ArgumentError, OutputError
from rowpack.files import AtomicFile
from rowpack.outputs import OutputFile, Worth
from rowpack.storage import AnyPath, RemotePath, Upload, as_path, cause_of, label_of
from rowpack.tables import formats
from rowpack.tables.formats import WriteOptions
from rowpack.usage import counted


class Target:
    """Entering it gives a stream. An error discards what was written, and it may be entered again.

    `came_as` is the input's format, for a pipe.
    """

    def __init__(self, name: str, options: WriteOptions, came_as: str | None = None) -> None:
        self.path = None if name == "-" else as_path(name)
        self.label = "the standard output" if self.path is None else label_of(name)
        #: False for stdout or a pipe, where what was written cannot be taken back.
        self.can_restart = self.path is not None and not is_device(self.path)
        self.format, self._compression = self._choose_format(options, came_as)
        self.worth = Worth.EXTRACT
        #: How many cells were protected from running as formulas. Set it before the end.
        self.guarded = 0
        self.file: OutputFile | None = None
        self._outlet: _Outlet | None = None
        self._streams: list[Any] = []  # those to close, outermost last

    @property
    def notes(self) -> list[str]:
        kept = self.file.notes if self.file else []
        if not self.guarded:
            return kept
        how = "stored as text" if self.format == "xlsx" else "written with a leading '"
        return [
            f"{counted(self.guarded, 'cell')} that a spreadsheet would run as a formula "
            f"{'was' if self.guarded == 1 else 'were'} {how} (--allow-formulas turns this off).",
            *kept,
        ]

    def check(self) -> None:
        if reason := self._why_unusable():
            raise ArgumentError(f"Cannot write {self.label}. {reason}")

    def __enter__(self) -> IO[bytes]:
        with self.writing():
            stream: Any
            if self.path is None:
                sys.stdout.flush()
                stream = sys.stdout.buffer
            elif self.can_restart:
                self.file = OutputFile(self.path, self.worth)
                stream = self.file.stream
            else:
                self._streams.append(stream := self.path.open("wb"))
            stream = self._outlet = _Outlet(stream)
            if self._compression:
                import pyarrow as pa

                self._streams.append(stream := pa.CompressedOutputStream(stream, self._compression))
        return cast(IO[bytes], stream)

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        with self.writing():
            if error is not None:
                raise error
            self.flush()
            if self.file:
                self.file.has_guards = self.guarded > 0
                self.file.commit()

    def flush(self) -> None:
        """End the stream."""
        while self._streams:
            self._streams.pop().close()
        if self.file:
            self.file.stream.flush()
        elif self.path is None:
            sys.stdout.buffer.flush()

    def discard(self) -> None:
        """Stop, and leave no file."""
        if self._outlet:
            self._outlet.shut()
        while self._streams:
            with suppress(OSError):
                self._streams.pop().close()
        if self.file:
            self.file.discard()

    @contextmanager
    def writing(self, *faults: type[Exception]) -> Iterator[None]:
        """Any error discards the file. An `OSError`, or one of `faults`, is explained."""
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, BrokenPipeError) or not isinstance(error, (OSError, *faults)):
                raise
            cause = cause_of(error, self.path)
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cure = " Free some space, or write somewhere else." if is_full else ""
            if isinstance(error, PermissionError):
                cure = " If another program has it open, close it."
            kept = " Any earlier file of that name is unchanged." if self.file else ""
            raise OutputError(f"Cannot write {self.label}: {cause}.{cure}{kept}") from error

    def _choose_format(self, options: WriteOptions, came_as: str | None) -> tuple[str, str | None]:
        name = self.path.name if self.path else ""
        format, compression = formats.by_name(name)
        if options.format:
            format, asked = formats.by_flag(options.format)
            compression = asked or compression
        elif format is None and not self.can_restart:
            format = came_as if came_as in formats.TEXT_FORMATS else "csv"
        if format is None or name.lower().endswith(formats.ONLY_READ):
            raise ArgumentError(
                f"Cannot tell which format to write from the name {self.label}. End it with "
                ".csv, .tsv, .xlsx, .json, .jsonl, .parquet or .arrow, or pass --output-format."
            )
        if compression and format not in formats.TEXT_FORMATS:
            raise ArgumentError(f"Only CSV, TSV and JSON can be compressed, not {format}.")
        return format, compression

    def _why_unusable(self) -> str | None:
        if (path := self.path) is None:
            if sys.stdout.isatty() and (
                self._compression or self.format not in formats.TEXT_FORMATS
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
