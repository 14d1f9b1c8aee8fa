"""The user's own folders, temporary storage, and files that appear whole or not at all."""

import glob
import json
import os
import shutil
import sys
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from rowpack.errors import InputError, OutputError

_SUFFIX = ".rowpack-partial"


class PendingFile(ABC):
    """As a context manager, it commits unless an error is raised."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.commit()
        finally:
            self.discard()


class AtomicFile(PendingFile):
    """Written under a hidden name beside its target, and renamed over it when complete.

    A `private` file is never readable by others. One that is not `durable` may be lost in a power
    cut, and is much quicker to write.
    """

    def __init__(self, target: Path, *, private: bool = False, durable: bool = True) -> None:
        self.target = Path(os.path.realpath(target))  # write through a link, not over it
        self._is_durable = durable
        # Cut short, so that the longest legal name still has a legal temporary one.
        prefix = f".{self.target.name[:40]}."
        if durable:
            for leftover in self.target.parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
                _remove_if_abandoned(leftover)
        #: The hidden name, for a library that opens the file itself.
        self.path = self.target.with_name(f"{prefix}{os.urandom(4).hex()}{_SUFFIX}")
        opener = partial(os.open, mode=0o600 if private else 0o666)
        self.stream: IO[bytes] = open(self.path, "xb", opener=opener)  # noqa: SIM115
        with suppress(OSError):  # not every file system has locks
            _lock(self.stream)
        if not private:
            with suppress(OSError):  # a file that its owner made private stays so
                shutil.copymode(self.target, self.path)

    def commit(self) -> None:
        self.stream.flush()
        if self._is_durable:
            os.fsync(self.stream.fileno())
        if sys.platform == "win32":  # it cannot rename an open file
            self.stream.close()
        os.replace(self.path, self.target)
        self.stream.close()
        if self._is_durable:
            _sync_folder(self.target.parent)

    def discard(self) -> None:
        with suppress(OSError):
            self.stream.close()
        with suppress(OSError):
            self.path.unlink()


def _sync_folder(path: Path) -> None:
    """Make a new name durable, where the system lets a folder be opened."""
    with suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _lock(file: IO[bytes]) -> None:
    """Mark a file as in use until it is closed or its process dies. Windows does so itself."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def hold(path: Path) -> IO[bytes]:
    """Mark a file as in use, until what is returned is closed. `BlockingIOError` if it is."""
    file = path.open("r+b")
    try:
        _lock(file)
    except BlockingIOError:
        file.close()
        raise
    except OSError:  # not every file system has locks
        pass
    return file


def _remove_if_abandoned(path: Path) -> None:
    with suppress(OSError):
        with path.open("rb") as file:
            _lock(file)
        path.unlink()


class OutsideFolder(InputError):
    """Someone else's text names a file that it has no right to."""


def find_file(name: str, start: Path = Path(), within: Path | None = None) -> Path:
    """The path that a job or a cell means by a name.

    It must lie `within` that folder once links are followed, and be no file like `.env`.
    """
    if "\0" not in name:
        path = start / os.path.expanduser(name)
        if within is None:
            return path
        real, folder = (Path(os.path.realpath(each)) for each in (path, within))
        steps = real.relative_to(folder).parts if real.is_relative_to(folder) else [os.pardir]
        if not any(step.startswith(".") for step in steps):
            return path
    raise OutsideFolder(f"{name[:200]!r} is hidden or outside its folder.")


def home() -> Path:
    if chosen := os.environ.get("ROWPACK_HOME"):
        return Path(chosen).expanduser()
    return _user_folder("XDG_CONFIG_HOME", ".config", "Application Support")


def data_home() -> Path:
    """For files that are too large to lie among settings."""
    if os.environ.get("ROWPACK_HOME"):
        return home()
    return _user_folder("XDG_DATA_HOME", ".local/share", "Application Support")


def cache_home() -> Path:
    if chosen := os.environ.get("ROWPACK_CACHE"):
        return Path(chosen).expanduser()
    return _user_folder("XDG_CACHE_HOME", ".cache", "Caches")


def _user_folder(variable: str, on_linux: str, on_macos: str) -> Path:
    if sys.platform == "win32":
        variable, usual = "LOCALAPPDATA", "AppData/Local"
    else:
        usual = f"Library/{on_macos}" if sys.platform == "darwin" else on_linux
    chosen = Path(os.environ.get(variable, ""))
    return (chosen if chosen.is_absolute() else Path("~", usual).expanduser()) / "rowpack"


def read_settings(path: Path) -> dict[str, Any]:
    """The object in a file. An absent or damaged file reads as empty."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def write_settings(path: Path, value: dict[str, Any]) -> None:
    """Replace a small private file, making its folder if need be."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with AtomicFile(path, private=True, durable=False) as file:
        file.stream.write(json.dumps(value, indent=2).encode())


class Spool:
    """Blocks of bytes in a nameless file, which vanishes even if the process is killed."""

    def __init__(self) -> None:
        with temporary_space():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._end = 0
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, self._file.close)

    def put(self, block: bytes) -> tuple[int, int]:
        """Store a block, and return the ticket that `get` takes."""
        with self._lock, temporary_space():
            start = self._file.seek(self._end)
            self._end += self._file.write(block)
            self._file.flush()
        return start, len(block)

    def get(self, ticket: tuple[int, int]) -> bytes:
        with self._lock:
            self._file.seek(ticket[0])
            return self._file.read(ticket[1])

    def close(self) -> None:
        with suppress(OSError):  # a full disk was reported by `put`
            self._finalizer()


@contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot keep a working copy of the input: {error.strerror or error}. "
            "Free some space, or set TMPDIR to a folder that has some."
        ) from error
