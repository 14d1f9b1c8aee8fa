"""Where a cap's figures are kept: in memory, or for a day in a file that all processes share."""

import mmap
import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from typing import Any

from rowpack.errors import ConfigurationError
from rowpack.files import home, read_settings, write_settings

_DAYS_KEPT = 31
_LOCK_SECONDS = 10.0
_COUNTS = (
    *("requestsStarted", "requestsSucceeded", "requestsFailed"),
    *("inputTokens", "outputTokens", "usd"),
)


class Overdrawn(Exception):
    """An amount does not fit under its cap, and waiting cannot help."""


class _Shared:
    """A figure in anonymous memory, so that a forked child cannot spend a cap afresh."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, account: "Account", _: object) -> float:
        return account.figures[self._index]

    def __set__(self, account: "Account", value: float) -> None:
        account.figures[self._index] = value


class Account:
    """What has gone under one cap. Its ledger keeps other threads out."""

    spent = _Shared(0)
    #: The worst cases of attempts that may have been billed, such as those that timed out.
    unsure = _Shared(1)
    reserved = _Shared(2)

    def __init__(self, spent: float = 0.0, unsure: float = 0.0, reserved: float = 0.0) -> None:
        self.figures = memoryview(mmap.mmap(-1, 24)).cast("d")
        self.spent, self.unsure, self.reserved = spent, unsure, reserved
        self._open: dict[int, int] = {}

    @property
    def open(self) -> int:
        """How many of this process's reservations have yet to be settled."""
        return self._open.get(os.getpid(), 0)

    @property
    def total(self) -> float:
        return self.spent + self.unsure + self.reserved

    def reserve(self, amount: float, limit: float) -> bool:
        """False: try again later. Raises `Overdrawn` if it can never fit."""
        if not amount or self.total + amount <= limit:
            self.reserved += amount
            self._open[os.getpid()] = self.open + 1
            return True
        if self.open:
            return False
        # Whoever reserved this was killed, so nobody knows what it cost.
        self.unsure, self.reserved = self.unsure + self.reserved, 0.0
        raise Overdrawn

    def settle(self, reserved: float, used: float | None) -> None:
        """With no known use, all that was reserved counts as gone."""
        self.reserved = max(self.reserved - reserved, 0.0)
        self.unsure += reserved if used is None else 0.0
        self.spent += used or 0.0
        self._open[os.getpid()] = self.open - 1

    def flush(self) -> None:
        """Tell any others who share the cap what has been spent."""


class DayAccount(Account):
    """A reservation goes into the file as spent, so a process that is killed frees nothing."""

    def __init__(self, count: str) -> None:
        super().__init__()
        self._count, self._days = count, deque[str]()

    def reserve(self, amount: float, limit: float) -> bool:
        with _daily_use() as days:
            today, sized_for = date.today().isoformat(), self.spent
            self.spent, self.unsure = _amount(days.get(today), self._count) - self.reserved, 0.0
            is_news = abs(self.spent - sized_for) > 1e-9
            if self.total + amount > limit and is_news:
                return False  # the ledger may now make the request smaller
            if not super().reserve(amount, limit):
                return False
            _add(days, today, {self._count: amount})
        self._days.append(today)
        return True

    def settle(self, reserved: float, used: float | None) -> None:
        day, used = self._days.popleft(), reserved if used is None else used
        super().settle(reserved, used)
        if used != reserved:
            add_to_day({self._count: used - reserved}, day)


def add_to_day(amounts: Mapping[str, float], day: str | None = None) -> None:
    """An answer that was paid for matters more than its entry, so a fault here is passed over."""
    with suppress(ConfigurationError), _daily_use() as days:
        _add(days, day or date.today().isoformat(), amounts)


@contextmanager
def _daily_use() -> Iterator[dict[str, Any]]:
    """The file's days, locked, and saved afterwards. Whatever is damaged reads as nothing."""
    from filelock import FileLock

    path, today = home() / "usage.json", date.today().isoformat()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock"), mode=0o600)
        with lock.acquire(_LOCK_SECONDS, poll_interval=0.002):
            stored = read_settings(path).get("days")
            days = stored if isinstance(stored, dict) else {}
            yield days
            # Today stays even when a wrong clock has left later days behind.
            kept = sorted(days, key=lambda day: (day == today, day))[-_DAYS_KEPT:]
            write_settings(path, {"version": 1, "days": {day: days[day] for day in sorted(kept)}})
    except OSError as error:
        raise ConfigurationError(
            f"A daily cap needs its counts in {path}, which cannot be updated "
            f"({error.strerror or 'it stays locked'}). Set ROWPACK_HOME to another folder."
        ) from None


def _add(days: dict[str, Any], day: str, amounts: Mapping[str, float]) -> None:
    record = days.get(day)
    days[day] = {name: _amount(record, name) + amounts.get(name, 0) for name in _COUNTS}


def _amount(record: object, name: str) -> float:
    value = record.get(name) if isinstance(record, dict) else 0
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else 0
