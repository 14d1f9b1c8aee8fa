"""All the limits on one client's requests, taken together.

A 429 means too many at once, or too many of late. The first is met by the `Concurrency`. If
refusals go on as that shrinks, it is the second, which takes a `Pace`. If they go on even then, the
provider is refusing some share of everyone's requests: that is `Noise`, and each call backs off.
"""

import asyncio
from collections import deque
from dataclasses import dataclass

from rowpack.exchange import Reply
from rowpack.providers.rate.noise import Noise
from rowpack.providers.rate.pace import Pace
from rowpack.providers.rate.stated import PerMinute, StatedLimits, Use

# Trying for one more request in flight costs a refusal. Each try that fails doubles the wait.
_SUCCESSES_PER_PROBE = 48.0
_MOST_SUCCESSES_PER_PROBE = 768.0
# Until the first refusal, the window doubles with each round of replies.
_SUCCESSES_PER_STEP = 1.0
_MOST_FRUITLESS_CUTS = 2
# Replies slower than this, and twice as slow as under light load, have been standing in a queue.
_SLOW_SECONDS = 10.0
_AVERAGED = 16
_LONGEST_GAP = 0.05

_TIMER_SLACK = 0.003


class Concurrency:
    """Grows while it is full and all is well; a refusal cuts it to what is still in flight.

    A server with few slots queues the rest instead of refusing them. There the window shrinks as
    replies slow down, before they time out.
    """

    def __init__(self, start: int, ceiling: int) -> None:
        self.size = start
        self.ceiling = ceiling
        self._start = self._widest = start
        self._successes = 0
        self._needed = _SUCCESSES_PER_STEP
        self._probe_every = _SUCCESSES_PER_PROBE
        self._cut_to = 0
        #: When it was last cut, unless it has grown since.
        self._cut_at: float | None = None
        self._fruitless_cuts = 0
        self._seconds, self._light_seconds = _Average(), _Average()

    @property
    def gap(self) -> float:
        """Seconds between requests while it may grow, so that a limit is not met by a volley."""
        if self._start == self.ceiling:
            return 0.0
        return min(self._seconds.value / self.size / 2, _LONGEST_GAP)

    def succeeded(self, was_full: bool, in_flight_then: int, seconds: float) -> None:
        """A reply came in `seconds`, to a request that made `in_flight_then` in flight."""
        self._seconds.add(seconds)
        if in_flight_then <= self._start:
            self._light_seconds.add(seconds)
        elif self._seconds.value > max(2 * self._light_seconds.value, _SLOW_SECONDS):
            self.size -= self.size > self._start
            return
        if was_full and self.size < self.ceiling:
            self._successes += 1
            if self._successes >= self._needed:
                self.size += 1
                self._widest = max(self._widest, self.size)
                self._needed = max(min(self._needed, _SUCCESSES_PER_PROBE) / 2, _SUCCESSES_PER_STEP)
                self._successes, self._cut_at, self._fruitless_cuts = 0, None, 0

    def refused(self, now: float, sent_at: float, in_flight: int) -> bool:
        """Cut the window. False if the number in flight cannot be what the provider minds."""
        was_probing = self._cut_at is None
        if self._cut_at is None or sent_at > self._cut_at:
            self._fruitless_cuts += not was_probing
            self._cut_at = now
        if in_flight == 0 or self._fruitless_cuts > _MOST_FRUITLESS_CUTS:
            return False
        self.size = min(self.size, in_flight)
        if self.size != self._cut_to:
            self._probe_every = _SUCCESSES_PER_PROBE
        elif was_probing:
            self._probe_every = min(2 * self._probe_every, _MOST_SUCCESSES_PER_PROBE)
        self._cut_to, self._successes, self._needed = self.size, 0, self._probe_every
        return True

    def timed_out(self, in_flight_then: int, seconds: float) -> None:
        """Halve the window, unless other replies are too quick for a queue to be the cause."""
        if self._seconds.value > seconds / 4:
            self.size = min(self.size, (in_flight_then + 1) // 2)
            self._successes, self._needed = 0, _MOST_SUCCESSES_PER_PROBE

    def reopen(self) -> None:
        """Undo cuts for refusals that were not about the window."""
        self.size, self._needed = self._widest, _SUCCESSES_PER_STEP
        self._cut_at, self._fruitless_cuts = None, 0


class _Average:
    """The mean of the last few values."""

    value = 0.0
    _count = 0

    def add(self, value: float) -> None:
        self._count = min(self._count + 1, _AVERAGED)
        self.value += (value - self.value) / self._count


@dataclass(slots=True)
class Ticket:
    """Lets one attempt go."""

    number: int
    sent_at: float
    #: How many were in flight once it went.
    in_flight: int
    #: The caller's guess at its tokens, and what was counted for them.
    guess: int
    use: Use | None


class Throttle:
    def __init__(self, window: Concurrency, rpm: float | None, tpm: float | None) -> None:
        self.window = window
        self.in_flight = 0
        self.successes = 0
        self._sent = 0
        self._last_full_at = self._spaced_at = 0.0
        self._requests = PerMinute(rpm) if rpm else None
        self._tokens = PerMinute(tpm) if tpm else None
        #: Real tokens for each one guessed.
        self._token_ratio = 1.0
        self._stated = StatedLimits()
        self._pace = Pace()
        self._noise = Noise()

    def ready_at(self, now: float, guess: int) -> float | None:
        """When the next request may go, or None if not before a reply comes."""
        if self.in_flight >= self.window.size:
            return None
        ready = max(self._pace.ready_at, self._stated.ready_at(self._sent))
        ready = max(ready, self._spaced_at)
        if self._requests:
            ready = max(ready, self._requests.ready_at(now, 1))
        if self._tokens:
            ready = max(ready, self._tokens.ready_at(now, guess * self._token_ratio))
        return ready

    def take(self, now: float, guess: int) -> Ticket:
        self._sent += 1
        self._noise.sent()
        self.in_flight += 1
        self._stated.sent(now)
        if self.in_flight >= self.window.size:
            self._last_full_at = now
        self._spaced_at = max(self._spaced_at, now - _TIMER_SLACK) + self.window.gap
        self._pace.sent(now)
        if self._requests:
            self._requests.take(now, 1)
        use = self._tokens.take(now, guess * self._token_ratio) if self._tokens else None
        return Ticket(self._sent, now, self.in_flight, guess, use)

    def give_back(self, now: float, ticket: Ticket, reply: Reply | None) -> None:
        """Learn from how an attempt ended. `reply` is None if it was abandoned."""
        self.in_flight -= 1
        if reply is None:
            return
        allowances = reply.allowances
        if allowances:
            self._stated.note(now, ticket.number, allowances, reply.tokens)
        self._count_tokens(ticket, reply)
        if reply.failure is None:
            self.successes += 1
            was_full = self._last_full_at >= ticket.sent_at
            self.window.succeeded(was_full, ticket.in_flight, now - ticket.sent_at)
            self._pace.succeeded(ticket.sent_at)
        elif reply.failure.kind == "rate_limit":
            is_stated = self._stated.explains_refusal(now, ticket.sent_at, allowances)
            self._refused(now, ticket, reply.failure.retry_after, is_stated)
        elif reply.failure.code == "timeout" and reply.failure.status is None:
            self.window.timed_out(ticket.in_flight, now - ticket.sent_at)

    def _refused(self, now: float, ticket: Ticket, hint: float | None, is_stated: bool) -> None:
        if self._stated.counts_own:
            self._pace = Pace()
            return
        self._pace.uncount()
        if self._noise.excuses() and not is_stated:
            return
        is_rate = is_stated or self._pace.active
        if is_rate or not self.window.refused(now, ticket.sent_at, self.in_flight):
            self.window.reopen()
            # With nothing accepted yet there is no rate to find; each call backs off alone.
            if self.successes:
                self._pace.refused(now, ticket.sent_at, hint)
        if self._pace.futile and not is_stated:
            self._noise.suspect()
            self._pace = Pace()

    def _count_tokens(self, ticket: Ticket, reply: Reply) -> None:
        if self._tokens is None or ticket.use is None:
            return
        used = reply.tokens.input + reply.tokens.output
        if used:
            weight = max(1 / (self.successes + 1), 1 / 8)
            self._token_ratio += (used / max(ticket.guess, 1) - self._token_ratio) * weight
        # With no count, the guess stands, unless the provider plainly refused the request.
        if used or (reply.failure and reply.failure.status):
            self._tokens.correct(ticket.use, used)


class Gate:
    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._queue: deque[tuple[asyncio.Future[Ticket | None], int]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def enter(self, guess: int, is_retry: bool = False) -> Ticket | None:
        """Wait for a turn to send about `guess` tokens. None means that the gate was closed."""
        if self._closed:
            return None
        if not self._queue:
            now = loop_time()
            ready = self._throttle.ready_at(now, guess)
            if ready is not None and ready <= now:
                return self._throttle.take(now, guess)
        turn: asyncio.Future[Ticket | None] = asyncio.get_running_loop().create_future()
        self._queue.insert(0 if is_retry else len(self._queue), (turn, guess))
        if is_retry or len(self._queue) == 1:
            self._start_waiting()
        try:
            ticket = await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and (ticket := turn.result()):
                self.leave(ticket, None)
            raise
        if ticket and self._closed:
            self.leave(ticket, None)
            return None
        return ticket

    def leave(self, ticket: Ticket, reply: Reply | None) -> None:
        self._throttle.give_back(loop_time(), ticket, reply)
        if self._queue:
            self._start_waiting()

    def close(self) -> None:
        self._closed = True
        self._start_waiting()

    def _start_waiting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while self._queue:
            turn, guess = self._queue[0]
            if not turn.done():
                now = loop_time()
                ready = now if self._closed else self._throttle.ready_at(now, guess)
                if ready is None:
                    return
                if ready > now:
                    self._timer = turn.get_loop().call_later(ready - now, self._start_waiting)
                    return
                turn.set_result(None if self._closed else self._throttle.take(now, guess))
            self._queue.popleft()


def loop_time() -> float:
    return asyncio.get_running_loop().time()
