"""One account for every task, attempt and action of a run."""

import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rowpack.providers.spending import Account
from rowpack.spark.folder import explained, lock

_ACCOUNT = struct.Struct("<3d")


def _is_held(path: Path) -> bool:
    try:
        with lock(path, timeout=0):
            return False
    except TimeoutError:
        return True


class FolderAccount(Account):
    """An account in a file, for processes that share a folder.

    A request's worst case is written there before it is sent, so a killed process's stays counted.
    Each process holds a lock while it has requests out, so others can tell whether it still runs.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._turn = lock(folder / "lock")
        self._busy = lock(folder / f"{secrets.token_hex(8)}.busy")
        with self._locked():
            pass

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self._folder / "spent"
        with explained(self._folder), self._turn:
            path.touch()
            with path.open("r+b") as file:
                sums = _ACCOUNT.unpack(file.read() or bytes(_ACCOUNT.size))
                self.spent, self.unsure, self.reserved = sums
                yield
                file.seek(0)
                file.write(_ACCOUNT.pack(self.spent, self.unsure, self.reserved))

    def _count(self, change: int) -> None:
        (self._busy.acquire if change > 0 else self._busy.release)()  # the lock counts them

    def _has_reservations(self) -> bool:
        return self._busy.is_locked or any(map(_is_held, self._folder.glob("*.busy")))
