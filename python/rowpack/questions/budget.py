"""Caps on requests, input tokens and dollars: a client's own, and the day's across processes.

A request's tokens are known only from its reply. So each one in flight holds a claim on what it
may spend, and the next waits while the claims could fill a cap. However many run at once, a cap
is then passed as it would be one request at a time: by the last request alone.
"""

import asyncio
import math
import mmap
import os
import struct
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, fields
from datetime import date
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from filelock import FileLock

from rowpack.checks import amount
from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens
from rowpack.files import home, read_settings, write_settings
from rowpack.providers.spending import Reservation, SpendLimit
from rowpack.questions.types import BudgetError, check_setting
from rowpack.running.concurrency import Aborted, Signal

_DAYS_KEPT = 31
_COUNTS = ("requestsStarted", "requestsSucceeded", "requestsFailed", "inputTokens", "outputTokens")
_LOCK_SECONDS = 10.0
_BUFFER_SECONDS = 1.0
# A process that is killed never withdraws its claims, so they lapse.
_CLAIM_SECONDS = 30.0

_USD_PLACES = 6
_POLL_SECONDS = 0.01
_LAYOUT = struct.Struct("3d")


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
                write_settings(path, contents)

    lock = FileLock(path.with_suffix(".lock"), mode=0o600)
    with ExitStack() as stack:
        with guarded():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(lock.acquire(_LOCK_SECONDS, poll_interval=0.002))
        yield DailyUse(read_settings(path), write)


def _objects(value: object) -> dict[str, dict[str, Any]]:
    pairs = value.items() if isinstance(value, dict) else ()
    return {name: member for name, member in pairs if isinstance(member, dict)}


def _amount(record: dict[str, Any], name: str) -> float:
    value = record.get(name)
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else 0


class Spend(NamedTuple):
    """What has been used. `requests` counts every attempt that was sent."""

    requests: float = 0
    input_tokens: float = 0
    usd: float = 0.0


#: What a request might spend when no reply has been seen yet.
_ANYTHING = Spend(0, 1e18, 1e18)


@dataclass(frozen=True, slots=True, kw_only=True)
class Caps:
    """None means no cap."""

    max_requests: int | None = None
    max_input_tokens: int | None = None
    max_usd: float | None = None
    max_requests_per_day: int | None = None
    max_input_tokens_per_day: int | None = None
    max_usd_per_day: float | None = None

    def __post_init__(self) -> None:
        for cap in fields(self):
            if (limit := getattr(self, cap.name)) not in (None, math.inf):
                check_setting(amount, limit, cap.name, zero=True)


class _Cap(NamedTuple):
    name: str
    limit: float
    #: The setting that the limit came from.
    source: str

    @property
    def is_set(self) -> bool:
        return self.limit < math.inf


class _Claim(NamedTuple):
    """What one attempt in flight may spend."""

    id: str
    day: str
    size: int
    spend: Spend


class Budget(SpendLimit):
    """Safe to share among threads, and among processes forked after it was made."""

    def __init__(self, caps: Caps, *, is_service: bool, is_busy: bool = False) -> None:
        """A busy budget with no daily cap saves the day's counts late, so it needs a `flush`."""
        self._is_service = is_service
        names = [f"max_{unit}" for unit in Spend._fields]
        self._own = [_given(caps, name) for name in names]
        self._daily = [_lowered(_given(caps, f"{name}_per_day")) for name in names]
        self._has_daily_cap = any(cap.is_set for cap in self._daily)
        self._buffer = BufferedDailyUse() if is_busy and not self._has_daily_cap else None
        # Anonymous memory stays shared after a fork, so a child cannot spend the budget afresh.
        self._totals = mmap.mmap(-1, _LAYOUT.size)
        self._dearest_per_byte: Spend | None = None
        self._dearest = Spend()
        self._process = os.getpid()
        self._claims: dict[Reservation, _Claim] = {}
        self._lock = threading.Lock()
        self._queues: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()

    @property
    def spent(self) -> Spend:
        requests, tokens, usd = _LAYOUT.unpack_from(self._totals)
        return Spend(int(requests), int(tokens), round(usd, _USD_PLACES))

    @property
    def any_cap(self) -> str | None:
        """The first setting that caps anything, if one does."""
        return next((cap.source for cap in (*self._own, *self._daily) if cap.is_set), None)

    def check(self, backend: Backend) -> None:
        cap = next((cap.source for cap in (self._own[2], self._daily[2]) if cap.is_set), None)
        if cap and backend.cost(Tokens(1, 1)) is None:
            raise ConfigurationError(
                f"{cap} needs a price, and none is known for {backend.label}; give one with "
                "usd_per_mtok, or with Model(..., price=Price(input, output))",
                "price",
            )

    async def wait_to_reserve(
        self, backend: Backend, request: Request, cancel: Signal | None
    ) -> Reservation:
        # Only the first in line reads the day's file while it waits.
        async with self._queues.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            while cancel is None or not cancel.is_set():
                if reservation := self.reserve(backend, request):
                    return reservation
                await asyncio.sleep(_POLL_SECONDS)
        raise Aborted("Not sent: cancelled.")

    def flush(self) -> None:
        if self._buffer:
            with self._lock:
                self._buffer.flush()

    def _days(self, required: bool) -> AbstractContextManager[DailyUse]:
        return nullcontext(self._buffer) if self._buffer else open_daily_use(required)

    def reserve(self, backend: Backend, request: Request) -> Reservation | None:
        if self._process != os.getpid():
            self._process, self._claims, self._lock = os.getpid(), {}, threading.Lock()
        with self._lock, self._days(required=self._has_daily_cap) as days:
            today = Spend(*days.spent())
            _refuse_if_reached(self._own, self.spent, "Raise it to go on")
            _refuse_if_reached(self._daily, today, "Raise it, or go on tomorrow")
            if _could_fill(self._own, self.spent, (each.spend for each in self._claims.values())):
                return None
            if _could_fill(self._daily, today, (Spend(0, *held) for held in days.claims())):
                return None
            size = sum(len(message.text.encode()) for message in request.messages)
            claim = _Claim(uuid.uuid4().hex, days.today, size, self._guess(size))
            days.add(claim.day, requestsStarted=1)
            if any(cap.is_set for cap in self._daily[1:]):
                days.hold(claim.id, claim.spend.input_tokens, claim.spend.usd)
            days.save()
            self._claims[reservation := Reservation(request, claim.spend.usd)] = claim
            self._add(Spend(requests=1))
            return reservation

    def settle(self, reservation: Reservation, reply: Reply | None) -> None:
        reply = reply or Reply.failed(Failure("server", "abandoned"))
        is_answered = reply.failure is None and not reply.unsent
        # A request counts once it is tried, even if it finds no connection.
        is_tried = not reply.unsent or (
            reply.failure is not None and reply.failure.kind == "server"
        )
        # Only a service's answers count towards the caps on tokens and dollars.
        billed = reply if is_answered or not self._is_service else Reply()
        spent = Spend(0 if is_tried else -1, billed.tokens.input, billed.cost or 0.0)
        # An answer that was paid for matters more than its entry in the day's file.
        with self._lock, self._days(required=False) as days:
            claim = self._claims.pop(reservation)
            self._add(spent)
            if is_answered:
                self._dearest = Spend(*map(max, spent, self._dearest))
                rates = Spend(*(used / claim.size for used in spent))
                self._dearest_per_byte = Spend(*map(max, rates, self._dearest_per_byte or rates))
            days.release(claim.id)
            days.add(
                claim.day,
                requestsStarted=spent.requests,
                requestsSucceeded=is_answered,
                requestsFailed=is_tried and not is_answered,
                inputTokens=billed.tokens.input,
                outputTokens=billed.tokens.output,
                usd=spent.usd,
            )
            days.save()

    def _guess(self, size: int) -> Spend:
        if self._dearest_per_byte is None:
            return _ANYTHING
        # Part of a request's cost is fixed, so a short one is not cheaper in proportion.
        by_size = (rate * size for rate in self._dearest_per_byte)
        return Spend(*map(max, by_size, self._dearest))

    def _add(self, spend: Spend) -> None:
        totals = zip(_LAYOUT.unpack_from(self._totals), spend, strict=True)
        _LAYOUT.pack_into(self._totals, 0, *map(sum, totals))


def _given(caps: Caps, name: str) -> _Cap:
    limit = getattr(caps, name)
    return _Cap(name, math.inf if limit is None else float(limit), name)


def _lowered(cap: _Cap) -> _Cap:
    """The environment may set or lower a daily cap, but never raise it."""
    variable = f"ROWPACK_{cap.name.upper()}"
    try:
        limit = float(os.environ.get(variable, ""))
    except ValueError:
        return cap
    return _Cap(cap.name, limit, variable) if 0 < limit < cap.limit else cap


def _refuse_if_reached(caps: list[_Cap], spent: Spend, cure: str) -> None:
    for cap, used in zip(caps, spent, strict=True):
        if round(used, _USD_PLACES) >= cap.limit:
            source = "" if cap.source == cap.name else f", set by {cap.source}"
            raise BudgetError(
                f"The cap {cap.name} ({cap.limit:,.10g}{source}) has been reached. {cure}.",
                cap.name,
            )


def _could_fill(caps: list[_Cap], spent: Spend, claims: Iterable[Spend]) -> bool:
    if not any(cap.is_set for cap in caps[1:]):
        return False
    totals = map(sum, zip(spent, *claims, strict=True))
    return any(round(t, _USD_PLACES) >= cap.limit for cap, t in zip(caps, totals, strict=True))
