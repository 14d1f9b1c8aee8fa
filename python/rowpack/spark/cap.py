"""One cost cap for every task, attempt and action of a run."""

import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rowpack.errors import StoreError
from rowpack.providers.cap import CostCap
from rowpack.spark.folder import explained, lock

_ACCOUNT = struct.Struct("<3d")
_SECONDS_BETWEEN_TRIES = 0.1


class SharedCap(CostCap):
    """A `CostCap` whose sums are in a file.

    A request's worst case is written there before it is sent, so a killed task's stays counted.
    A task holds a lock of its own while it has requests out, which tells the living from the dead.
    """

    def __init__(self, max_cost: float, folder: Path) -> None:
        super().__init__(max_cost)
        self._folder = folder
        self._turn = lock(folder / "lock")
        self._busy = lock(folder / f"{secrets.token_hex(8)}.busy")
        with self._account():
            pass

    def reserve(self, dollars: float) -> bool:
        while True:
            with self._account():
                if super().reserve(dollars):
                    self._busy.acquire()  # it counts: one release for each
                    return True
                if self._busy.is_locked:
                    return False
                if not any(map(_is_held, self._folder.glob("*.busy"))):
                    self.unsure, self.reserved = self.unsure + self.reserved, 0.0
                    return False
            # Nothing of this task's is in flight, so blocking its event loop delays nothing.
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def settle(self, reserved: float, cost: float | None) -> None:
        # A failure here must not lose the reply. The reservation stands, which is the safe side.
        with suppress(StoreError), self._account():
            super().settle(reserved, cost)
        self._busy.release()

    @contextmanager
    def _account(self) -> Iterator[None]:
        path = self._folder / "spent"
        with explained(self._folder), self._turn:
            path.touch()
            with path.open("r+b") as file:
                sums = _ACCOUNT.unpack(file.read() or bytes(_ACCOUNT.size))
                self.spent, self.unsure, self.reserved = sums
                yield
                file.seek(0)
                file.write(_ACCOUNT.pack(self.spent, self.unsure, self.reserved))


def _is_held(path: Path) -> bool:
    try:
        with lock(path, timeout=0):
            return False
    except TimeoutError:
        return True
