"""Calling a backend within its rate limits, its limits on spending and a number of retries."""

import asyncio
import contextlib
import logging
import math
import random
import sys
from collections.abc import Awaitable
from dataclasses import replace
from typing import Self

from rowpack.checks import amount, whole_number
from rowpack.errors import RunStopped
from rowpack.exchange import Backend, Failure, Reply, Request, estimate_tokens
from rowpack.providers.ledger import Ledger, Reservation
from rowpack.providers.rate.throttle import Concurrency, Gate, Throttle, loop_time

_FIRST_WINDOW = 8
_LARGEST_WINDOW = 256
_LONGEST_BACKOFF = 60.0
_LONGEST_GROWN_HINT = 5.0
_USUAL_RETRIES = 6
_FIRST_CONTACT_RETRIES = 2
# Other processes do not tell us when their requests end, so the limit is polled.
_SECONDS_BETWEEN_RESERVING = 0.05
_NOT_SENT = Reply(cost=0.0, unsent=True)
# While others succeed, a refusal costs this share of a retry. It is not free, because some
# providers answer a request that is too large with a 429 for ever.
_SHARE_OF_A_RETRY = 1 / 8
# An attempt that ran this long before it timed out may well be billed, so it is repeated less.
_LONG_ATTEMPT_SECONDS = 60.0
_RETRIES_PER_LONG_TIMEOUT = 3
# What a provider says when it is down or overloaded. A 500 or a 504 may be about the request.
_OUTAGE_STATUSES = (429, 502, 503, 529)
_LONGEST_OUTAGE = 600.0
# A pause is this share of the outage so far, and so is the delay in noticing its end.
_SHARE_OF_AN_OUTAGE = 1 / 8
# A limit for each minute has had time to lift, twice over.
_LONGEST_WITH_NO_QUOTA = 120.0
_NO_QUOTA_HINT = (
    "No request has got through, so your quota for this model may be 0, or less than one request. "
    "Have the provider raise it, or lower rows_per_prompt."
)
# A run may hold two models' connections, beside its own files and its caller's.
_FILES_PER_SOCKET = 4
_TOO_LARGE_HINT = "If other requests get through, this one may be too large: lower rows_per_prompt."


class NotSent(Exception):
    """The client was stopped before this call cost anything."""


class ModelClient:
    """Use it from one event loop, and close it."""

    def __init__(
        self,
        backend: Backend,
        *,
        concurrency: int | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        retries: int = _USUAL_RETRIES,
        ledger: Ledger | None = None,
    ) -> None:
        self.backend = backend
        #: Attempts made so far, retries included.
        self.attempts = 0
        #: Whether the provider has answered any of them with a 429.
        self.was_rate_limited = False
        self.stopped = False
        #: The failure that made the client stop itself, if one did.
        self.fatal: Failure | None = None
        self._retries = whole_number(retries, "retries", 0)
        self._ledger = ledger or Ledger({})
        self._counts_tokens = tpm is not None
        self._throttle = Throttle(
            _first_window(concurrency, backend),
            None if rpm is None else amount(rpm, "rpm"),
            None if tpm is None else amount(tpm, "tpm"),
        )
        self._gate = Gate(self._throttle)
        self._stopping = asyncio.Event()
        self._opening = asyncio.Lock()
        self._is_open = False
        self._resting = 0
        self._reserving = asyncio.Lock()
        self._settled = asyncio.Event()
        self._reservations = 0
        #: The calls that have found the provider down since its last answer.
        self._turned_away: set[int] = set()
        #: When the last answer came, and the latest time at which an answered request was sent.
        self._answered_at = self._worked_at = -math.inf
        self._first_limited_at = math.inf

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self.stop()
        if self._is_open:
            self._is_open = False
            self._ledger.flush()
            await self.backend.close()

    @property
    def window(self) -> int:
        """How many calls to keep going now. Those resting after a 429 leave room for others."""
        window = self._throttle.window
        return min(window.size + min(self._resting, window.size), window.ceiling)

    def stop(self) -> None:
        """Send nothing more. Requests on the wire finish, and calls that are waiting give up."""
        self.stopped = True
        self._stopping.set()
        self._settled.set()
        self._gate.close()

    async def meet(self) -> None:
        """Open the backend now, so that its `traits` are its server's before rows are packed."""
        with contextlib.suppress(NotSent):  # each call will say so
            await self._open()
            await self.backend.meet()

    async def call(
        self, request: Request, *, retries: int | None = None, is_outage: bool = False
    ) -> Reply:
        """The reply, or the last failure, with the tokens and cost of every attempt.

        An outage uses up no retries, unless the client or the call is given fewer than usual.
        With `is_outage`, any fault of the server's counts as one.

        Raises `NotSent`, or a cap's `RunStopped`, only if no attempt was billed.
        """
        if not self._is_open:
            await self._open()
        total: Reply | None = None
        spent, began_at, failed_at = 0.0, loop_time(), math.inf
        successes = self._throttle.successes
        while True:
            try:
                reply = await self._attempt(request, total is not None)
            except (NotSent, RunStopped):
                if total is not None and (total.has_tokens or total.cost):
                    return total
                raise
            total = reply if total is None else _combined(total, reply)
            if reply.resend:
                continue
            failure = reply.failure
            if failure is None or not failure.is_worth_retrying:
                return total
            moment = loop_time()
            failed_at = min(failed_at, moment)
            if failure.kind == "rate_limit" and self._has_no_quota(moment):
                self.fatal = self.fatal or replace(self._advised(failure), kind="quota")
                self.stop()
                return replace(total, failure=self.fatal)
            if is_down := reply.unsent or failure.status in _OUTAGE_STATUSES:
                self._turned_away.add(id(asyncio.current_task()))
                # One call that fails while those beside it are answered shows no outage.
                is_down = len(self._turned_away) > 1 or began_at >= self._answered_at
            is_down |= is_outage
            is_waiting = is_down and retries is None and self._may_be_outage(failed_at)
            if not is_waiting and spent >= self._retries_for(reply, retries):
                return replace(total, failure=self._advised(failure))
            logging.getLogger(__name__).info("Trying a request again: %s.", failure.kind)
            if is_waiting:
                await self._rest(failure, 0.0, (moment - failed_at) * _SHARE_OF_AN_OUTAGE)
                continue
            is_crowded = await self._rest(failure, spent)
            is_crowded |= failure.kind == "rate_limit" and self._throttle.successes > successes
            successes = self._throttle.successes
            if failure.code == "timeout" and reply.seconds >= _LONG_ATTEMPT_SECONDS:
                spent += _RETRIES_PER_LONG_TIMEOUT
            else:
                spent += _SHARE_OF_A_RETRY if is_crowded else 1

    def _has_no_quota(self, limited_at: float) -> bool:
        self._first_limited_at = min(self._first_limited_at, limited_at)
        is_long = limited_at - self._first_limited_at > _LONGEST_WITH_NO_QUOTA
        return is_long and self._answered_at == -math.inf and not self._throttle.in_flight

    def _may_be_outage(self, failed_at: float) -> bool:
        """Whether the provider answered of late, but nothing that was sent after `failed_at`."""
        is_recent = loop_time() - self._answered_at < _LONGEST_OUTAGE
        return self._retries >= _USUAL_RETRIES and is_recent and self._worked_at < failed_at

    def _retries_for(self, reply: Reply, most: int | None) -> int:
        """An address that has never answered is more likely wrong than briefly down."""
        if most is None and reply.unsent and not self._throttle.successes:
            most = _FIRST_CONTACT_RETRIES
        return self._retries if most is None else min(self._retries, most)

    async def _open(self) -> None:
        async with self._opening:
            if self.stopped:
                raise NotSent
            if not self._is_open:
                try:
                    self.backend.check()
                    self._ledger.check(self.backend)
                    await self.backend.open()
                except Exception:
                    self.stop()
                    raise
                self._is_open = True

    async def _attempt(self, request: Request, is_retry: bool) -> Reply:
        reservation, reply = None, None
        if self._ledger.has_caps:
            async with self._reserving:
                reservation = await self._reserve(request)
        self._reservations += 1
        try:
            return (
                reply := await self._send(reservation.request if reservation else request, is_retry)
            )
        except NotSent:
            reply = _NOT_SENT
            raise
        finally:
            self._reservations -= 1
            self._ledger.settle(reservation, reply)
            self._settled.set()

    async def _reserve(self, request: Request) -> Reservation:
        while not self.stopped:
            try:
                if reservation := self._ledger.reserve(self.backend, request):
                    return reservation
            except RunStopped:
                # Stopping now would drop calls that have their reservations and await their turn.
                if not self._reservations:
                    raise
            self._settled.clear()
            await _at_most(_SECONDS_BETWEEN_RESERVING, self._settled.wait())
        raise NotSent

    async def _send(self, request: Request, is_retry: bool) -> Reply:
        guess = _guess_tokens(request) if self._counts_tokens else 0
        ticket = await self._gate.enter(guess, is_retry)
        if ticket is None:
            raise NotSent
        self.attempts += 1
        reply = None
        try:
            reply = await self.backend.send(request)
            if (
                reply.failure
                and reply.failure.meaning == "fatal"
                and not reply.failure.is_worth_retrying
            ):
                self.fatal = self.fatal or reply.failure
                self.stop()
        finally:
            self._gate.leave(ticket, reply)
        if reply.failure is None:
            self._turned_away.clear()
            self._answered_at, self._worked_at = loop_time(), max(self._worked_at, ticket.sent_at)
        cost = reply.cost
        if cost is None and reply.can_be_priced:
            cost = self.backend.cost(reply.tokens)
        return replace(reply, cost=cost, seconds=loop_time() - ticket.sent_at)

    async def _rest(self, failure: Failure, spent: float, least: float = 0.0) -> bool:
        """Wait before a retry. True if the wait was left to the throttle."""
        is_limit = failure.kind == "rate_limit"
        self.was_rate_limited |= is_limit
        makes_room = is_limit and self._throttle.successes + self._throttle.in_flight > 0
        if makes_room and failure.retry_after is None and not spent and not least:
            return True
        seconds = max(_backoff(failure, spent), least * random.uniform(0.5, 1.5))
        self._resting += makes_room
        try:
            await _at_most(seconds, self._stopping.wait())
        finally:
            self._resting -= makes_room
        return False

    def _advised(self, failure: Failure) -> Failure:
        if failure.kind != "rate_limit":
            return failure
        hint = _NO_QUOTA_HINT if self._answered_at == -math.inf else _TOO_LARGE_HINT
        return replace(failure, message=f"{failure.message.rstrip('.')}. {hint}")


def _first_window(concurrency: int | None, backend: Backend) -> Concurrency:
    chosen = None if concurrency is None else whole_number(concurrency, "concurrency")
    ceiling = min(filter(None, (chosen, backend.traits.concurrency)), default=None)
    most = _room_for_sockets(ceiling or _LARGEST_WINDOW)
    return Concurrency(min(ceiling or _FIRST_WINDOW, most), most)


def _room_for_sockets(wanted: int) -> int:
    """macOS lets a process open only 256 files, unless it asks for more."""
    if sys.platform == "win32":
        return wanted
    import resource

    def files(limit: int) -> int:
        needed = wanted * _FILES_PER_SOCKET
        return needed if limit == resource.RLIM_INFINITY else min(limit, needed)

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files(soft) < files(hard):
        with contextlib.suppress(ValueError, OSError):  # the system may allow fewer than `hard`
            resource.setrlimit(resource.RLIMIT_NOFILE, (files(hard), hard))
            soft = files(hard)
    return max(files(soft) // _FILES_PER_SOCKET, 1)


def _guess_tokens(request: Request) -> int:
    return sum(estimate_tokens(each.text) for each in request.messages) + request.answer_tokens


def _backoff(failure: Failure, spent: float) -> float:
    """Seconds to wait. Unhinted, six waits for a rate limit outlast a minute's window."""
    is_limit = failure.kind == "rate_limit"
    if failure.retry_after is not None:
        wait = failure.retry_after if is_limit else min(failure.retry_after, _LONGEST_BACKOFF)
        # A short hint that keeps proving wrong must not use the retries up in a moment.
        growth = 2.0 ** min(int(spent), 10)
        wait = max(wait, 0.05 * (growth - 1), min(wait * growth, _LONGEST_GROWN_HINT))
        return wait + random.uniform(0, min(wait / 10, 1.0))
    wait = (1.0 if is_limit else 0.4) * 2.0 ** min(spent, 10)
    return min(wait, _LONGEST_BACKOFF) * random.uniform(1, 1.25)


async def _at_most(seconds: float, waiting: Awaitable[object]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting


def _combined(earlier: Reply, last: Reply) -> Reply:
    if earlier.cost is None:
        cost = None if earlier.has_tokens else last.cost
    else:
        cost = None if last.cost is None else earlier.cost + last.cost
    tokens, seconds = earlier.tokens + last.tokens, earlier.seconds + last.seconds
    return replace(last, tokens=tokens, cost=cost, seconds=seconds, retries=earlier.retries + 1)
