"""A limit that the user set, on requests or on tokens."""

from collections import deque
from dataclasses import dataclass

_MINUTE = 60.0
# Timers fire late. This much lost time is made up, so that high rates are reached.
CATCH_UP = 0.02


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
