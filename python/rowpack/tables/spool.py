"""Temporary storage for what can be read only once, or only slowly."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rowpack.errors import OutputError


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
