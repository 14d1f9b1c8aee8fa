"""A file that appears whole or not at all."""

import glob
import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

_SUFFIX = ".rowpack-partial"


class AtomicFile:
    """Written under a hidden name beside its target, and renamed over it when complete."""

    def __init__(self, target: Path) -> None:
        self._target = Path(os.path.realpath(target))  # write through a link, not over it
        # Cut short, so that the longest legal name still has a legal temporary one.
        prefix = f".{self._target.name[:40]}."
        for leftover in self._target.parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
            _remove_if_abandoned(leftover)
        self._partial = self._target.with_name(f"{prefix}{secrets.token_hex(4)}{_SUFFIX}")
        self.stream: IO[bytes] = self._partial.open("xb")
        with suppress(OSError):  # not every file system has locks
            _lock(self.stream)
        with suppress(OSError):  # a private file stays private
            shutil.copymode(self._target, self._partial)

    def commit(self) -> None:
        self.stream.flush()
        os.fsync(self.stream.fileno())
        if sys.platform == "win32":  # it cannot rename an open file
            self.stream.close()
        os.replace(self._partial, self._target)
        self.stream.close()
        with suppress(OSError):  # makes the new name durable, where a folder can be opened
            folder = os.open(self._target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        with suppress(OSError):
            self.stream.close()
        with suppress(OSError):
            self._partial.unlink()


def _lock(file: IO[bytes]) -> None:
    """Mark a file as in use until it is closed or its process dies. Windows does so itself."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_if_abandoned(path: Path) -> None:
    with suppress(OSError):
        with path.open("rb") as file:
            _lock(file)
        path.unlink()
