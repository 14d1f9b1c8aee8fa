"""Room set aside beside a store, for the replies that are in flight when the disk fills up."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

_RESCUE_BYTES = 4 << 20
#: A table's name, and a row for it.
Write = tuple[str, tuple[Any, ...]]


class Rescue:
    """A file of zeros, overwritten with a JSON line for each row that the store could not take."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = self._used = 0

    @property
    def is_filling_up(self) -> bool:
        return self._used > self._size // 4

    def saved(self) -> list[Write]:
        """What an earlier run left here."""
        writes: list[Write] = []
        with suppress(OSError, ValueError, TypeError):
            for line in self._path.read_bytes().partition(b"\0")[0].splitlines():
                table, row = json.loads(line, object_hook=lambda blob: bytes.fromhex(blob["hex"]))
                writes.append((table, tuple(row)))
        return writes

    def reserve(self) -> None:
        with suppress(OSError):
            self._path.touch(0o600)
            self._path.write_bytes(b"")
            size = min(_RESCUE_BYTES, shutil.disk_usage(self._path.parent).free // 3)
            with suppress(OSError):  # some room is better than none
                self._path.write_bytes(bytes(size))
            self._size = self._path.stat().st_size

    def save(self, write: Write) -> bool:
        line = json.dumps(write, default=lambda blob: {"hex": blob.hex()}).encode() + b"\n"
        try:
            with self._path.open("r+b") as file:
                file.seek(self._used)
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            return False
        self._used += len(line)
        return True

    def release(self) -> None:
        if not self._used:
            with suppress(OSError):
                self._path.unlink()
