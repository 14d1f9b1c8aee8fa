"""All the limits on one client's requests, taken together.

A 429 means too many at once, or too many of late. The first is met by the `Window`. If refusals go
on as that shrinks, it is the second, which takes a `Pace`. If they go on even then, the provider
is refusing some share of everyone's requests: that is `Noise`, and each call backs off alone.
"""

from dataclasses import dataclass

from rowpack.exchange import Reply
from rowpack.providers.attempt import Attempt
from rowpack.providers.limits.noise import Noise
from rowpack.providers.limits.pace import Pace
from rowpack.providers.limits.per_minute import PerMinute, Use
from rowpack.providers.limits.stated import StatedLimits
from rowpack.providers.limits.window import Window

_TIMER_SLACK = 0.003


@dataclass(slots=True)
class Ticket:
    """One attempt's leave to go."""

    number: int
    sent_at: float
    #: How many were in flight once it went.
    company: int
    #: The caller's guess at its tokens, and what was booked for them.
    guess: int
    use: Use | None


class Throttle:
    def __init__(self, now: float, window: Window, rpm: float | None, tpm: float | None) -> None:
        self.window = window
        self.in_flight = 0
        self.successes = 0
        self._sent = 0
        self._last_full_at = self._spaced_at = now
        self._requests = PerMinute(rpm) if rpm else None
        self._tokens = PerMinute(tpm) if tpm else None
        #: Real tokens for each one guessed.
        self._token_ratio = 1.0
        self._stated = StatedLimits()
        self._pace = Pace(now)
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
        allowances = reply.allowances if isinstance(reply, Attempt) else ()
        if allowances:
            self._stated.note(now, ticket.number, allowances, reply.tokens)
        self._count_tokens(ticket, reply)
        if reply.failure is None:
            self.successes += 1
            was_full = self._last_full_at >= ticket.sent_at
            self.window.succeeded(was_full, ticket.company, now - ticket.sent_at)
            self._pace.succeeded(ticket.sent_at)
        elif reply.failure.kind == "rate_limit":
            is_stated = self._stated.explains_refusal(now, ticket.sent_at, allowances)
            self._refused(now, ticket, reply.failure.retry_after, is_stated)
        elif reply.failure.code == "timeout" and reply.failure.status is None:
            self.window.timed_out(ticket.company, now - ticket.sent_at)

    def _refused(self, now: float, ticket: Ticket, hint: float | None, is_stated: bool) -> None:
        if self._stated.counts_own:
            self._pace = Pace(now)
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
            self._pace = Pace(now)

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
