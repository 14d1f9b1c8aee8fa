"""Rate limits that are known: those that the user sets, and those in a provider's headers."""

from collections import deque
from dataclasses import dataclass

from rowpack.exchange import Allowance, Tokens

_MINUTE = 60.0
# Timers fire late. This much lost time is made up, so that high rates are reached.
CATCH_UP = 0.02

# Headers can be wrong or stale, so one request goes to look at least this often.
_LONGEST_STATED_WAIT = 60.0
# Requests take uneven times to arrive, so a period counts as a little longer than it is, and as
# longer still after each refusal.
_LEAST_MARGIN, _MARGIN_STEP, _MOST_MARGIN = 1.01, 0.005, 1.08
# A period's requests go within this share of it: a refusal then comes back before the rest have.
_SPREAD = 0.4


@dataclass(slots=True)
class Use:
    at: float
    amount: float


class PerMinute:
    """Spreads use evenly, as providers also police single seconds, and caps every 60 seconds."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._next: float | None = None
        self._recent: deque[Use] = deque()
        self._total = 0.0

    def ready_at(self, now: float, amount: float) -> float:
        while self._recent and self._recent[0].at <= now - _MINUTE:
            self._total -= self._recent.popleft().amount
        ready = now if self._next is None else self._next
        # An amount above the whole limit goes alone, once the minute is clear.
        if self._recent and self._total + amount > self._limit:
            return max(ready, self._recent[0].at + _MINUTE)
        return ready

    def take(self, now: float, amount: float) -> Use:
        start = now if self._next is None else max(self._next, now - CATCH_UP)
        self._next = start + amount * _MINUTE / self._limit
        self._total += amount
        self._recent.append(Use(now, amount))
        return self._recent[-1]

    def correct(self, use: Use, amount: float) -> None:
        """Replace an estimate with what was really used."""
        change, use.amount = amount - use.amount, amount
        if self._recent and use.at >= self._recent[0].at:
            self._total += change
        if self._next is not None:
            self._next += change * _MINUTE / self._limit


@dataclass(slots=True)
class _Statement:
    allowance: Allowance
    answered_at: float
    #: How many requests had been sent, its own included.
    number: int


class StatedLimits:
    """Spends what the newest reply says is left, then waits for more to come back."""

    def __init__(self) -> None:
        self._statements: dict[str, _Statement] = {}
        self._per_request = {"requests": 1.0}
        #: Most limits refill steadily. One that refuses us for assuming so counts by the period.
        self._refills_steadily = True
        self._refused_at: float | None = None
        self._last_sent_at = 0.0
        #: The longest wait stated for requests, and when we sent those that it may still count.
        self._period = 0.0
        self._margin = _LEAST_MARGIN
        self._blocked_until = 0.0
        self._recent: deque[float] = deque()
        #: Whether those alone used the limit up. They then tell more than a reply, which is late.
        self.counts_own = False

    def sent(self, now: float) -> None:
        self._last_sent_at = now
        self._recent.append(now)
        while self._recent[0] < now - _LONGEST_STATED_WAIT * _MOST_MARGIN:
            self._recent.popleft()

    def note(
        self, now: float, number: int, allowances: tuple[Allowance, ...], tokens: Tokens
    ) -> None:
        if tokens.input:
            self._refused_at = None
            used = {"input": tokens.input - tokens.cached, "output": tokens.output}
            for unit, amount in (used | {"tokens": tokens.input + tokens.output}).items():
                average = self._per_request.get(unit, amount)
                self._per_request[unit] = average + (amount - average) / 8
        for allowance in allowances:
            known = self._statements.get(allowance.unit)
            if known is None or number > known.number:
                self._statements[allowance.unit] = _Statement(allowance, now, number)
            if allowance.unit == "requests":
                self._period = max(self._period, allowance.reset)

    def explains_refusal(
        self, now: float, sent_at: float, allowances: tuple[Allowance, ...]
    ) -> bool:
        """Whether a refusal's own headers show a limit used up."""
        if sent_at in self._recent:
            self._recent.remove(sent_at)
        spent = [a for a in allowances if a.remaining < self._per_request.get(a.unit, 1.0)]
        # We waited for the share that should have come back, and it had not.
        if spent and self._refused_at is not None and sent_at > self._refused_at:
            self._refills_steadily = False
        if self.counts_own and sent_at >= self._blocked_until:
            self._margin = min(self._margin + _MARGIN_STEP, _MOST_MARGIN)
        is_by_count = [each.unit for each in spent] == ["requests"]
        self.counts_own = is_by_count and self._ready_by_count(0.8 * spent[0].limit) > sent_at
        if spent:
            self._refused_at = now
            self._blocked_until = now + min(spent[0].reset, self._period / 4)
        return bool(spent)

    def ready_at(self, sent: int) -> float:
        ready = 0.0
        for unit, statement in self._statements.items():
            _, remaining, limit, reset = statement.allowance
            lacking = (sent + 1 - statement.number) * self._per_request.get(unit, 0.0) - remaining
            if unit == "requests" and self.counts_own:
                spaced = self._last_sent_at + _SPREAD * self._period / limit
                ready = max(ready, self._ready_by_count(limit), spaced, self._blocked_until)
            elif lacking > 0:
                if self._refills_steadily and limit > remaining:
                    reset *= lacking / (limit - remaining)
                ready = max(ready, statement.answered_at + reset)
        return min(ready, self._last_sent_at + _LONGEST_STATED_WAIT * self._margin)

    def _ready_by_count(self, limit: float) -> float:
        count = max(int(limit), 1)
        if len(self._recent) < count:
            return 0.0
        return self._recent[-count] + self._period * self._margin
