"""Each day's use of typed questions, in one file that all of a user's processes share."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from typing import Any

from filelock import FileLock

from rowpack.errors import ConfigurationError
from rowpack.files import home, read_json, write_json

_DAYS_KEPT = 31
_COUNTS = ("requestsStarted", "requestsSucceeded", "requestsFailed", "inputTokens", "outputTokens")
_LOCK_SECONDS = 10.0
_BUFFER_SECONDS = 1.0
# A process that is killed never withdraws its claims, so they lapse.
_CLAIM_SECONDS = 30.0


class DailyUse:
    """The file's contents. Whatever is damaged in them reads as nothing."""

    def __init__(self, stored: dict[str, Any], write: Callable[[dict[str, Any]], None]) -> None:
        self.today = date.today().isoformat()
        self._write = write
        self._days = _objects(stored.get("days"))
        now = time.time()
        self._claims = {
            name: claim
            for name, claim in _objects(stored.get("claims")).items()
            if abs(now - _amount(claim, "at")) < _CLAIM_SECONDS
        }

    def spent(self) -> tuple[float, float, float]:
        """Today's requests, input tokens and dollars."""
        day = self._days.get(self.today, {})
        return _amount(day, "requestsStarted"), _amount(day, "inputTokens"), _amount(day, "usd")

    def claims(self) -> list[tuple[float, float]]:
        """The input tokens and dollars that each request in flight may yet spend."""
        return [(_amount(c, "inputTokens"), _amount(c, "usd")) for c in self._claims.values()]

    def add(self, day: str, **amounts: float) -> None:
        record = self._days.get(day, {})
        self._days[day] = {n: _amount(record, n) + amounts.get(n, 0) for n in (*_COUNTS, "usd")}

    def hold(self, claim: str, input_tokens: float, usd: float) -> None:
        self._claims[claim] = {"inputTokens": input_tokens, "usd": usd, "at": time.time()}

    def release(self, claim: str) -> None:
        self._claims.pop(claim, None)

    def save(self) -> None:
        # Today stays even when a wrong clock has left later days behind.
        kept = sorted(self._days, key=lambda day: (day == self.today, day))[-_DAYS_KEPT:]
        days = {day: self._days[day] for day in sorted(kept)}
        self._write(
            {"version": 1, "days": days} | ({"claims": self._claims} if self._claims else {})
        )


class BufferedDailyUse(DailyUse):
    """Counts that reach the file about once a second, since that takes milliseconds each time."""

    def __init__(self) -> None:
        super().__init__({}, lambda _: None)
        self._due = 0.0

    def add(self, day: str, **amounts: float) -> None:
        # A change may be negative here: it undoes a count that the file already has.
        record = self._days.setdefault(day, {})
        record.update({name: record.get(name, 0) + change for name, change in amounts.items()})

    def save(self) -> None:
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        days, self._days = self._days, {}
        with open_daily_use(required=False) as saved:
            for day, amounts in days.items():
                saved.add(day, **amounts)
            saved.save()
        self.today, self._due = saved.today, time.monotonic() + _BUFFER_SECONDS


@contextmanager
def open_daily_use(required: bool) -> Iterator[DailyUse]:
    """The file's counts, locked. Unless it is `required`, a file that cannot be kept is ignored."""
    path = home() / "usage.json"

    @contextmanager
    def guarded() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if required:
                raise ConfigurationError(
                    f"A daily cap needs its counts in {path}, which cannot be updated "
                    f"({error.strerror or 'it stays locked'}). Set ROWPACK_HOME to another folder."
                ) from None

    def write(contents: dict[str, Any]) -> None:
        if lock.is_locked:
            with guarded():
                write_json(path, contents)

    lock = FileLock(path.with_suffix(".lock"), mode=0o600)
    with ExitStack() as stack:
        with guarded():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(lock.acquire(_LOCK_SECONDS, poll_interval=0.002))
        yield DailyUse(read_json(path), write)


def _objects(value: object) -> dict[str, dict[str, Any]]:
    pairs = value.items() if isinstance(value, dict) else ()
    return {name: member for name, member in pairs if isinstance(member, dict)}


def _amount(record: dict[str, Any], name: str) -> float:
    value = record.get(name)
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else 0
