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
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, fields
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rowpack.checks import amount
from rowpack.exchange import Tokens
from rowpack.questions.errors import BudgetError, check_setting
from rowpack.questions.ledger import Ledger, Tally, open_ledger
from rowpack.running.fan_out import Aborted, Signal

_USD_PLACES = 6
_POLL_SECONDS = 0.01
_LAYOUT = struct.Struct("3d")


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


@dataclass(slots=True)
class Bill:
    """One attempt: what it may spend, and what it has."""

    size: int
    day: str
    claim: Spend
    ok: bool = False
    tokens: Tokens = field(default_factory=Tokens)
    usd: float = 0.0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Budget:
    """Safe to share among threads, and among processes forked after it was made."""

    def __init__(self, caps: Caps, *, is_busy: bool = False) -> None:
        """A busy one tells the day's ledger late, unless it has a daily cap. It needs a `flush`."""
        names = [f"max_{unit}" for unit in Spend._fields]
        self._own = [_given(caps, name) for name in names]
        self._daily = [_lowered(_given(caps, f"{name}_per_day")) for name in names]
        self._has_daily_cap = any(cap.is_set for cap in self._daily)
        self._tally = Tally() if is_busy and not self._has_daily_cap else None
        # Anonymous memory stays shared after a fork, so a child cannot spend the budget afresh.
        self._totals = mmap.mmap(-1, _LAYOUT.size)
        self._dearest_per_byte: Spend | None = None
        self._dearest = Spend()
        self._process = os.getpid()
        self._claims: dict[str, Spend] = {}
        self._lock = threading.Lock()
        self._queues: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()

    @property
    def spent(self) -> Spend:
        requests, tokens, usd = _LAYOUT.unpack_from(self._totals)
        return Spend(int(requests), int(tokens), round(usd, _USD_PLACES))

    @property
    def dollar_cap(self) -> str | None:
        """The setting that caps dollars, if one does."""
        return next((cap.source for cap in (self._own[2], self._daily[2]) if cap.is_set), None)

    @property
    def any_cap(self) -> str | None:
        """The first setting that caps anything, if one does."""
        return next((cap.source for cap in (*self._own, *self._daily) if cap.is_set), None)

    @asynccontextmanager
    async def attempt(self, size: int, cancel: Signal | None = None) -> AsyncIterator[Bill]:
        """Count an attempt of `size` bytes or raise `BudgetError`. The caller fills in the bill."""
        if self._process != os.getpid():
            self._process, self._claims, self._lock = os.getpid(), {}, threading.Lock()
        # Only the first in line looks at the ledger while it waits.
        async with self._queues.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            while True:
                if cancel is not None and cancel.is_set():
                    raise Aborted("Not sent: cancelled.")
                if bill := self._start(size):
                    break
                await asyncio.sleep(_POLL_SECONDS)
        try:
            yield bill
        finally:
            self._settle(bill)

    def flush(self) -> None:
        if self._tally:
            with self._lock:
                self._tally.flush()

    def _ledger(self, required: bool) -> AbstractContextManager[Ledger]:
        return nullcontext(self._tally) if self._tally else open_ledger(required)

    def _start(self, size: int) -> Bill | None:
        """None means that the attempts in flight must end first."""
        with self._lock, self._ledger(required=self._has_daily_cap) as ledger:
            today = Spend(*ledger.spent())
            _refuse_if_reached(self._own, self.spent, "Raise it to go on")
            _refuse_if_reached(self._daily, today, "Raise it, or go on tomorrow")
            if _could_fill(self._own, self.spent, self._claims.values()):
                return None
            if _could_fill(self._daily, today, (Spend(0, *held) for held in ledger.claims())):
                return None
            bill = Bill(size, ledger.today, self._guess(size))
            ledger.add(bill.day, requestsStarted=1)
            if any(cap.is_set for cap in self._daily[1:]):
                ledger.hold(bill.id, bill.claim.input_tokens, bill.claim.usd)
            ledger.save()
            self._claims[bill.id] = bill.claim
            self._add(Spend(requests=1))
            return bill

    def _settle(self, bill: Bill) -> None:
        # An answer that was paid for is worth more than its entry in the ledger.
        with self._lock, self._ledger(required=False) as ledger:
            del self._claims[bill.id]
            spent = Spend(0, bill.tokens.input, bill.usd)
            self._add(spent)
            if bill.ok:
                self._dearest = Spend(*map(max, spent, self._dearest))
                rates = Spend(*(used / bill.size for used in spent))
                self._dearest_per_byte = Spend(*map(max, rates, self._dearest_per_byte or rates))
            ledger.release(bill.id)
            ledger.add(
                bill.day,
                requestsSucceeded=bill.ok,
                requestsFailed=not bill.ok,
                inputTokens=bill.tokens.input,
                outputTokens=bill.tokens.output,
                usd=bill.usd,
            )
            ledger.save()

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
