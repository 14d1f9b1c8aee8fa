"""Every cap, for a run and for a day. Each request reserves its worst case, so all are hard."""

import math
import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

from rowpack.errors import BudgetError, ConfigurationError, RunStopped
from rowpack.exchange import Backend, Reply, Request, Tokens
from rowpack.providers.accounts import Account, DayAccount, Overdrawn, add_to_day
from rowpack.providers.worst_case import WorstCase, most_input_tokens, worst_case

# The shortest output limit that is worth sending.
_LEAST_OUTPUT = 256
_BUFFER_SECONDS = 1.0
_USD_PLACES = 6
#: Each unit, and what the day's file calls it.
_UNITS = {"requests": "requestsStarted", "input_tokens": "inputTokens", "usd": "usd"}


class Spend(NamedTuple):
    """What has been used. `requests` counts every attempt that was sent."""

    requests: float = 0
    input_tokens: float = 0
    usd: float = 0.0


@dataclass
class _Cap:
    name: str
    unit: str
    limit: float
    account: Account
    #: The argument or variable that set it.
    source: str


@dataclass(frozen=True, eq=False)
class Reservation:
    #: What to send. Under a cap on dollars, its output is bounded.
    request: Request
    most: Spend
    #: How many times the worst case its dollars are.
    overrun: float = 1.0


class Ledger:
    """Safe to share among threads, and among processes forked after it was made."""

    def __init__(
        self,
        limits: Mapping[str, float | None],
        *,
        shared: Account | None = None,
        is_busy: bool = True,
    ) -> None:
        """`limits` are by their arguments' names, and `shared` is the account of `max_cost`.

        A busy ledger saves the day's counts about once a second, and so needs a `flush`.
        """
        self._caps: list[_Cap] = []
        if (max_cost := limits.get("max_cost")) is not None:
            self._caps.append(_Cap("max_cost", "usd", max_cost, shared or Account(), "max_cost"))
        for unit, count in _UNITS.items():
            name, daily = f"max_{unit}", f"max_{unit}_per_day"
            if (limit := limits.get(name)) is not None and limit < math.inf:
                self._caps.append(_Cap(name, unit, limit, Account(), name))
            limit, source = _lowered(daily, limits.get(daily))
            if limit < math.inf:
                self._caps.append(_Cap(daily, unit, limit, DayAccount(count), source))
        self._totals = [Account() for _ in _UNITS]
        self._lock, self._process = threading.Lock(), os.getpid()
        self._unsaved, self._is_busy, self._due = Counter[str](), is_busy, math.inf
        #: The most tokens that a reply has spent on thinking, once there has been one.
        self._most_thinking: int | None = None
        self._most_output = 0
        #: How many times its worst case a reply has cost, as from a server that ignores limits.
        self._overrun = 1.0

    @property
    def has_caps(self) -> bool:
        return bool(self._caps)

    @property
    def other_cap(self) -> str | None:
        """What sets the first cap other than `max_cost`, for an entry that can hold only that."""
        return next((cap.source for cap in self._caps if cap.name != "max_cost"), None)

    @property
    def spent(self) -> Spend:
        requests, tokens, usd = (each.spent for each in self._totals)
        return Spend(int(requests), int(tokens), round(usd, _USD_PLACES))

    def resume(
        self, spent: float, unsure: float, reserved: float, most_thinking: int | None
    ) -> None:
        """Go on from a store's dollars. A batch is settled there, maybe by another process."""
        for cap in self._caps:
            cap.account = Account(spent, unsure, min(reserved, cap.limit))
        self._most_thinking = most_thinking

    def check(self, backend: Backend) -> None:
        """Raise `ConfigurationError` if this backend's spending cannot be limited."""
        for cap in self._caps:
            if cap.unit != "usd":
                continue
            backend.check_cap(cap.limit)
            if backend.cost(Tokens(1, 1)) is None:
                raise ConfigurationError(
                    f"{cap.source} needs a price, and none is known for {backend.label}; give one "
                    "with Model(..., price=Price(input, output)) or --price, in dollars per "
                    "million tokens",
                    "price",
                )

    def reserve(self, backend: Backend, request: Request, queued: int = 0) -> Reservation | None:
        """Set aside what a request may spend. None: try again once requests in flight settle.

        `queued` is for a batch: the number of requests that wait to go in one. Raises
        `RunStopped` if waiting cannot help.
        """
        self.check(backend)  # a reply may have shown a tier that has no price
        with self._guard(), ExitStack() as taken:
            bounded = self._bounded(backend, request, queued)
            counts_tokens = any(cap.unit == "input_tokens" for cap in self._caps)
            tokens = most_input_tokens(backend, request) if counts_tokens else 0
            most = Spend(1, tokens, bounded.dollars * self._overrun)
            for cap in self._caps:
                try:
                    if not cap.account.reserve(amount := getattr(most, cap.unit), cap.limit):
                        return None
                except Overdrawn:
                    raise _stop(cap, amount) from None
                taken.callback(cap.account.settle, amount, 0.0)
            taken.pop_all()
        return Reservation(bounded.request, most, self._overrun)

    def settle(self, reservation: Reservation | None, reply: Reply | None) -> None:
        """Swap a reservation for what was spent. `reply` is None if the attempt was abandoned."""
        failure, tokens = (reply.failure, reply.tokens) if reply else (None, Tokens())
        # A request counts once it is tried, even if it finds no connection.
        is_tried = not (reply and reply.unsent) or bool(failure and failure.kind == "server")
        used = Spend(int(is_tried), tokens.input, (reply and reply.cost) or 0.0)
        with self._guard():
            if reservation:
                self._release(reservation, reply, used)
            for total, amount in zip(self._totals, used, strict=True):
                total.spent += amount
            self._unsaved.update(dict(zip(_UNITS.values(), used, strict=True)))
            self._unsaved["outputTokens"] += tokens.output
            self._unsaved["requestsSucceeded" if reply and not failure else "requestsFailed"] += (
                is_tried
            )
            self._due = min(self._due, time.monotonic() + _BUFFER_SECONDS * self._is_busy)
            if time.monotonic() >= self._due:
                self._save()

    def flush(self) -> None:
        """Save any counts that are still only in memory."""
        with self._guard():
            self._save()
            for cap in self._caps:
                cap.account.flush()

    def _guard(self) -> threading.Lock:
        if self._process != os.getpid():  # another thread may have held it at the fork
            self._lock, self._process, self._unsaved = threading.Lock(), os.getpid(), Counter()
        return self._lock

    def _bounded(self, backend: Backend, request: Request, queued: int) -> WorstCase:
        caps = [cap for cap in self._caps if cap.unit == "usd"]
        if not caps:
            return WorstCase(request, 0.0)
        thinking = 2 * (self._most_thinking or 0)
        left = min(cap.limit - cap.account.spent - cap.account.unsure for cap in caps)
        if self._overrun > 1:
            left = math.inf  # a tighter output limit is then not known to cost less
        bounded = worst_case(backend, request, batch=queued > 0)
        # Near the cap, leave only the room that replies have needed so far. Each further wave of
        # batches may take hours, so there that starts once the whole queue would not fit.
        together = 1 if self._most_thinking is None else max(queued, 1)
        if bounded.dollars * together > left:
            bounded = worst_case(backend, request, batch=queued > 0, room=thinking)
        if bounded.dollars > left and not queued:
            needed = max(2 * self._most_output, request.answer_tokens // 8, _LEAST_OUTPUT)
            bounded = worst_case(
                backend, request, room=min(needed - request.answer_tokens, thinking)
            )
        return bounded

    def _release(self, reservation: Reservation, reply: Reply | None, used: Spend) -> None:
        is_known = reply is not None and not reply.may_hide_a_charge
        cost = reply.cost if reply and is_known else None
        known = {
            "requests": used.requests,
            "input_tokens": used.input_tokens if is_known else None,
            "usd": cost,
        }
        for cap in self._caps:
            cap.account.settle(getattr(reservation.most, cap.unit), known[cap.unit])
        if cost and reservation.most.usd:
            self._overrun = max(self._overrun, reservation.overrun * cost / reservation.most.usd)
        if reply is not None:
            self._most_thinking = max(self._most_thinking or 0, reply.thinking_tokens)
            self._most_output = max(self._most_output, reply.tokens.output)

    def _save(self) -> None:
        counts, self._unsaved, self._due = self._unsaved, Counter(), math.inf
        for cap in self._caps:
            if isinstance(cap.account, DayAccount):  # it keeps its own count
                del counts[_UNITS[cap.unit]]
        if any(counts.values()):
            add_to_day(counts)


def _lowered(name: str, limit: float | None) -> tuple[float, str]:
    """The environment may set or lower a daily cap, but never raise it."""
    variable, limit = f"ROWPACK_{name.upper()}", math.inf if limit is None else limit
    if text := os.environ.get(variable, "").strip():
        with suppress(ValueError):
            if (lower := float(text)) > 0:
                return (lower, variable) if lower < limit else (limit, name)
        warnings.warn(f"{variable} is no number above 0, and so caps nothing.", stacklevel=1)
    return limit, name


def _stop(cap: _Cap, amount: float) -> RunStopped:
    account = cap.account
    if cap.name == "max_cost":
        doubt = round(account.unsure, 9)
        unsure = f", ${doubt:.4g} more may have been billed" if doubt else ""
        return RunStopped(
            f"max_cost is ${cap.limit:g}: ${account.spent:.4g} is spent{unsure}, and the next "
            f"request could cost up to ${amount:.4g}. Raise max_cost to go on.",
            "max_cost",
        )
    source = "" if cap.source == cap.name else f", set by {cap.source}"
    state = (
        "has been reached"
        if cap.unit == "requests"
        else (f"leaves no room for the next request, which could take up to {amount:,.4g}")
    )
    cure = "Raise it, or go on tomorrow" if isinstance(account, DayAccount) else "Raise it to go on"
    return BudgetError(f"The cap {cap.name} ({cap.limit:,.10g}{source}) {state}. {cure}.", cap.name)
