"""The limits that a provider states in its headers."""

from collections import deque
from dataclasses import dataclass

from rowpack.exchange import Tokens
from rowpack.providers.headers import Allowance

# Headers can be wrong or stale, so one request goes to look at least this often.
_LONGEST_WAIT = 60.0
# Requests take uneven times to arrive, so a period counts as a little longer than it is, and as
# longer still after each refusal.
_LEAST_MARGIN, _MARGIN_STEP, _MOST_MARGIN = 1.01, 0.005, 1.08
# A period's requests go within this share of it: a refusal then comes back before the rest have.
_SPREAD = 0.4


@dataclass(slots=True)
class _Reading:
    allowance: Allowance
    answered_at: float
    #: How many requests had been sent, its own included.
    number: int


class StatedLimits:
    """Spends what the newest reply says is left, then waits for more to come back."""

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}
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
        while self._recent[0] < now - _LONGEST_WAIT * _MOST_MARGIN:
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
            known = self._readings.get(allowance.unit)
            if known is None or number > known.number:
                self._readings[allowance.unit] = _Reading(allowance, now, number)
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
        for unit, reading in self._readings.items():
            _, remaining, limit, reset = reading.allowance
            lacking = (sent + 1 - reading.number) * self._per_request.get(unit, 0.0) - remaining
            if unit == "requests" and self.counts_own:
                spaced = self._last_sent_at + _SPREAD * self._period / limit
                ready = max(ready, self._ready_by_count(limit), spaced, self._blocked_until)
            elif lacking > 0:
                if self._refills_steadily and limit > remaining:
                    reset *= lacking / (limit - remaining)
                ready = max(ready, reading.answered_at + reset)
        return min(ready, self._last_sent_at + _LONGEST_WAIT * self._margin)

    def _ready_by_count(self, limit: float) -> float:
        count = max(int(limit), 1)
        if len(self._recent) < count:
            return 0.0
        return self._recent[-count] + self._period * self._margin
