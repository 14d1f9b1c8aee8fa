"""The limits that a provider states in its headers."""

from dataclasses import dataclass

from rowpack.exchange import Tokens
from rowpack.providers.headers import Allowance

# Headers can be wrong or stale, so one request goes to look at least this often.
_LONGEST_WAIT = 60.0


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
        #: Most limits refill steadily. One that refuses us for assuming so refills all at once.
        self._refills_steadily = True
        self._refused_at: float | None = None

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

    def explains_refusal(
        self, now: float, sent_at: float, allowances: tuple[Allowance, ...]
    ) -> bool:
        """Whether a refusal's own headers show a limit used up."""
        if all(each.remaining >= self._per_request.get(each.unit, 1.0) for each in allowances):
            return False
        # We waited for the share that should have come back, and it had not.
        if self._refused_at is not None and sent_at > self._refused_at:
            self._refills_steadily = False
        self._refused_at = now
        return True

    def ready_at(self, sent: int, last_sent_at: float) -> float:
        ready = 0.0
        for unit, reading in self._readings.items():
            _, remaining, limit, reset = reading.allowance
            lacking = (sent + 1 - reading.number) * self._per_request.get(unit, 0.0) - remaining
            if lacking > 0:
                if self._refills_steadily and limit > remaining:
                    reset *= lacking / (limit - remaining)
                ready = max(ready, reading.answered_at + reset)
        return min(ready, last_sent_at + _LONGEST_WAIT)
