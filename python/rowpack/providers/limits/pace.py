"""Finding a rate limit that nobody stated, from the requests that it refuses.

After a refusal, requests go one at a time, further and further apart, until one is accepted. At
each such moment the provider's allowance has only just come back, so what it accepted between two
of them is its rate. The pace starts just under that, and creeps up in case the limit does.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from rowpack.providers.limits.per_minute import CATCH_UP

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 5.0
#: A rate is measured over this many accepted requests, when there have been as many.
_SAMPLE = 50
_LARGEST_SAMPLE = 2000
#: The pace is 6% up after this many requests, and 24% up after twice as many.
_SLOW_CREEP = 100.0
_QUICK_CREEP = 30.0
# A true limit lets a hundred or so requests through between refusals, once it is measured. If so
# many stretches in a row average fewer, slowing down does not help.
_FUTILE_STRETCHES = 10
_FUTILE_LENGTH = 60


class _Mark(NamedTuple):
    """A moment when the allowance came back, and the count of requests accepted by then."""

    at: float
    accepted: int


@dataclass(slots=True)
class _Hold:
    """A time of refusals, in which only single probes go."""

    pause: float
    refused_at: float
    #: The earliest time by which a hint has promised room.
    promised_at: float
    #: How long a refusal takes to come back. Silence for longer means that a probe was accepted.
    patience: float
    probe_at: float | None = None


class Pace:
    def __init__(self, now: float) -> None:
        self.ready_at = now
        #: Whether a refusal has been put down to the rate.
        self.active = False
        #: Whether refusals keep coming however slowly we go, as from an overloaded provider.
        self.futile = False
        #: Requests per second: at the last mark, and now.
        self._base = self._rate = 0.0
        self._creep = _QUICK_CREEP
        self._accepted = 0
        self._start = _Mark(now, 0)
        self._marks: deque[_Mark] = deque(maxlen=_SAMPLE)
        self._sample = _SAMPLE
        self._hold: _Hold | None = None
        self._held_at = now
        #: Whether everything was once refused for a long time, as only a true limit does.
        self._was_shut_out = False

    def sent(self, now: float) -> None:
        if self._hold and self._hold.probe_at is not None:
            self._resume(self._hold.probe_at)
        if self._hold:
            self._hold.probe_at = now
            gap = 1 / self._next_rate(_Mark(now, self._accepted))
            self.ready_at = now + max(self._hold.patience, gap)
        elif self._marks:
            progress = (self._accepted - self._marks[-1].accepted) / max(
                self._creep, self._base / 2
            )
            self._rate = self._base * (0.98 + 0.06 * progress**2)
            gap = 1 / self._rate
            self.ready_at = max(self.ready_at, now - min(CATCH_UP, 2 * gap)) + gap
        self._accepted += 1

    def succeeded(self, sent_at: float) -> None:
        if self._hold and self._hold.probe_at == sent_at:
            self._resume(sent_at)
            self.ready_at = sent_at + 1 / self._rate

    def uncount(self) -> None:
        """A request that was sent was not accepted after all."""
        self._accepted -= 1

    def refused(self, now: float, sent_at: float, hint: float | None) -> None:
        self.active = True
        hold = self._hold
        if hold and sent_at < hold.refused_at:
            return
        promised_at = math.inf if hint is None else now + hint
        if hold is None:
            self._held_at = now
            # One refusal may be about that request alone, so the others try again soon.
            gap = 1 / self._rate if self._rate else 0.0
            wait = pause = min(max(gap, (hint or 0) / 32, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        else:
            wait = pause = min(2 * hold.pause, _LONGEST_PAUSE)
            if hint is not None:
                # Whole seconds have been rounded up, by as much as one.
                wait = max(pause, hint - 1) if hint % 1 == 0 else hint
            if hold.promised_at > now:
                promised_at = min(promised_at, hold.promised_at)
        self.ready_at = min(now + wait, promised_at)
        patience = min(3 * (now - sent_at), _LONGEST_PAUSE) + _SHORTEST_PAUSE
        self._hold = _Hold(pause, now, promised_at, patience)

    def _resume(self, at: float) -> None:
        self._hold = None
        self._was_shut_out |= at - self._held_at > 3 * _LONGEST_PAUSE
        mark = _Mark(at, self._accepted - 1)
        rate = self._next_rate(mark)
        self._creep = _SLOW_CREEP if abs(rate - self._base) < rate / 8 else _QUICK_CREEP
        self._base = self._rate = rate
        if not self._marks:
            # A limit that allowed a burst this large may echo it, so measure over as many.
            self._sample = min(max(mark.accepted, _SAMPLE), _LARGEST_SAMPLE)
        self._marks.append(mark)
        if len(self._marks) > _FUTILE_STRETCHES:
            since = self._marks[-1 - _FUTILE_STRETCHES]
            was_measured = since.accepted - self._marks[0].accepted >= _SAMPLE / 2
            is_short = mark.accepted - since.accepted < _FUTILE_STRETCHES * _FUTILE_LENGTH
            self.futile = was_measured and is_short and not self._was_shut_out

    def _next_rate(self, mark: _Mark) -> float:
        if not self._marks:
            return _rate_between(self._start, mark)
        far_enough = (
            m for m in reversed(self._marks) if mark.accepted - m.accepted >= self._sample
        )
        measured = _rate_between(next(far_enough, self._marks[0]), mark)
        # The measure is too low if we were not asking for all there was. A pace that lasted a
        # good while, and was hardly held up, was not far wrong.
        last = self._marks[-1]
        lasted = mark.accepted - last.accepted >= _QUICK_CREEP
        lasted &= mark.at - self._held_at < (mark.at - last.at) / 10
        return max(measured, min(self._rate * (0.85 if lasted else 0.6), 2 * measured))


def _rate_between(first: _Mark, last: _Mark) -> float:
    return max(last.accepted - first.accepted, 1) / max(last.at - first.at, 1e-3)
