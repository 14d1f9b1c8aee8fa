"""Finding a rate limit that nobody stated, from the requests that it refuses.

After a refusal, requests go one at a time, further and further apart, until one is accepted. At
each such moment the provider's allowance has only just come back, so what it accepted between two
of them is its rate. The pace starts just under that, and creeps up in case the limit does.

One long spell of refusals may be a storm that says nothing of our rate, so the pace goes on as
before. A limit that counts by the minute soon shows itself again.

Refusals that have nothing to do with our rate would drag that measure down for ever. So when they
keep coming, the pace is halved for a trial: a true limit then refuses nothing.
"""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from rowpack.providers.rate.stated import CATCH_UP

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 5.0
#: A spell of refusals is long from this many seconds, and a storm if no other was this recent.
_STORM_SECONDS, _CALM_SECONDS = 4.0, 150.0
#: The periods that limits usually count over, and a little for the first request to arrive.
_USUAL_PERIODS = (1.02, 1.15, 2.1, 5.1, 10.1, 60.2)
#: A rate is measured over this many accepted requests, when there have been as many.
_SAMPLE = 50
_LARGEST_SAMPLE = 2000
#: The pace is 6% up after this many requests, and doubled after twice as many.
_SLOW_CREEP = 100.0
_QUICK_CREEP = 30.0
#: The first measure may be of an outage, so after a small burst it is doubted this soon.
_QUICKEST_CREEP = 10.0
#: Beyond this many requests a second, or in the first burst, the creep slows in proportion.
_BRISK_RATE = 30.0
_LARGE_BURST = 200
# A true limit, once measured, lets longer stretches through, and its measure does not sink so far.
_SHORT_STRETCH = 25
_DECAY = 0.7

# They are ignored for this many requests, unless under this share of the last few dozen get
# through. Each time that it happens again, both are twice as lenient.
_IGNORED_FOR = 1000
_TELLING_SHARE = 0.4
_MEMORY = 32
_MOST_LENIENT = 16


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
    #: There was surely no room before this time.
    full_until: float
    #: The next probe is timed for the end of a usual period.
    is_timed: bool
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
        #: A rate at which only a few more requests go before a refusal comes back.
        self._boldest_leap = 0.0
        self._accepted = 0
        self._start = _Mark(now, 0)
        self._marks: deque[_Mark] = deque(maxlen=_SAMPLE)
        self._sample = _SAMPLE
        self._hold: _Hold | None = None
        self._held_at = now
        self._long_hold_at = -math.inf
        #: The longest that a recent refusal took to come back.
        self._refusal_seconds = 0.0
        #: Until then, refusals are known to come from a true limit.
        self._no_trial_before = now
        #: The count of accepted requests at which the trial is passed, or 0.
        self._trial_ends = 0
        self._proven_rate = math.inf
        self._steady_rate = 0.0

    def sent(self, now: float) -> None:
        if not self._accepted:
            self._start = _Mark(now, 0)
        if self._hold and self._hold.probe_at is not None:
            self._resume(self._hold, self._hold.probe_at)
        if self._hold:
            self._hold.probe_at = now
            gap = 1 / self._next_rate(_Mark(now, self._accepted))
            self.ready_at = now + max(self._hold.patience, gap)
        elif self._accepted < self._trial_ends:
            self.ready_at = now + 1 / self._rate
            if self._accepted + 1 == self._trial_ends:
                self._proven_rate, self._steady_rate = self._base, 0.0
        elif self._marks:
            stride = self._creep * max(self._base / _BRISK_RATE, self._sample / _LARGE_BURST, 1.0)
            progress = (self._accepted - self._marks[-1].accepted) / stride
            leap = min(self._base * (progress / 2) ** 6, self._boldest_leap)
            self._rate = self._base * (0.98 + 0.06 * progress**2) + leap
            gap = 1 / self._rate
            self.ready_at = max(self.ready_at, now - min(CATCH_UP, 2 * gap)) + gap
        self._accepted += 1

    def succeeded(self, sent_at: float) -> None:
        if self._hold and self._hold.probe_at == sent_at:
            self._resume(self._hold, sent_at)
            self.ready_at = sent_at + (1 / self._rate if self._rate else 0.0)

    def uncount(self) -> None:
        """A request that was sent was not accepted after all."""
        self._accepted = max(self._accepted - 1, 0)

    def refused(self, now: float, sent_at: float, hint: float | None) -> None:
        self.active = True
        self._refusal_seconds = max(now - sent_at, 0.9 * self._refusal_seconds)
        self.futile = self._accepted < self._trial_ends and sent_at > self._marks[-1].at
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
        patience = min(2 * self._refusal_seconds, _LONGEST_PAUSE) + _SHORTEST_PAUSE
        full_until = now if hint is None else max(now, promised_at - (hint % 1 == 0))
        self.ready_at = min(now + wait, promised_at)
        ends = (self._start.at + period for period in _USUAL_PERIODS if not self._marks)
        period_end = next((end for end in ends if full_until < end < self.ready_at), None)
        self.ready_at = period_end or self.ready_at
        self._hold = _Hold(pause, now, promised_at, patience, full_until, period_end is not None)

    def _resume(self, hold: _Hold, at: float) -> None:
        self._hold = None
        self._boldest_leap = 4 / hold.patience
        mark = _Mark(at, self._accepted - 1)
        if self._marks and mark.accepted <= self._marks[-1].accepted:
            # That probe was refused after all, only slowly.
            self._marks.pop()
        if self._was_storm(mark):
            self._forget(mark, at - self._held_at)
            return
        self._note_signs_of_a_limit(mark)
        rate = self._next_rate(mark)
        if self._marks:
            is_measured = mark.accepted - self._marks[0].accepted >= self._sample
            is_steady = is_measured and abs(rate - self._base) < rate / 8
            self._creep = _SLOW_CREEP if is_steady else _QUICK_CREEP
            self._steady_rate = max(self._steady_rate, rate * is_steady)
        else:
            if not hold.is_timed:
                # Room came back at some time between the last refusal and this probe.
                soonest = _Mark(min(hold.full_until, at), mark.accepted)
                rate = math.sqrt(rate * _rate_between(self._start, soonest))
            if (at - self._held_at) * rate > 8 and at - self._start.at > 40:
                # A per-minute limit may repeat the pattern of our slow start: measure a full
                # minute.
                self._no_trial_before = math.inf
                self._marks.append(self._start)
            burst = mark.accepted - self._start.accepted
            slowest = _SLOW_CREEP if hold.is_timed else _QUICK_CREEP
            self._creep = min(max(2 * burst, _QUICKEST_CREEP), slowest)
            # The limit may allow such a burst again, so measure over as many requests.
            self._sample = min(max(burst, _SAMPLE), _LARGEST_SAMPLE)
        self._base = self._rate = rate
        self._marks.append(mark)
        is_in_doubt = at >= self._no_trial_before and rate < _DECAY * self._proven_rate
        length = self._trial_length(rate) if is_in_doubt else 0
        self._trial_ends = length and self._accepted + length
        if length:
            self._rate = rate / 2

    def _was_storm(self, mark: _Mark) -> bool:
        seconds = mark.at - self._held_at
        if seconds < _STORM_SECONDS or (self._marks and seconds * self._base < 8):
            return False
        earlier, self._long_hold_at = self._long_hold_at, mark.at
        ends_first_minute = 0 <= mark.at - self._start.at - 60 <= _LONGEST_PAUSE + 1
        return self._held_at - earlier > _CALM_SECONDS and not ends_first_minute

    def _forget(self, mark: _Mark, seconds: float) -> None:
        """Go on as if the last `seconds` had not been."""
        self._marks = deque((_Mark(m.at + seconds, m.accepted) for m in self._marks), _SAMPLE)
        if not self._marks:
            self._start, self.active = mark, False

    def _note_signs_of_a_limit(self, mark: _Mark) -> None:
        last = self._marks[-1] if self._marks else self._start
        if mark.at - self._held_at > 3 * _LONGEST_PAUSE:
            self._no_trial_before = math.inf
        elif mark.accepted - last.accepted > _SAMPLE and mark.at - last.at > 20:
            # A sliding minute that has filled up can refuse even a trickle, until it has passed.
            self._no_trial_before = max(self._no_trial_before, mark.at + 60)

    def _trial_length(self, rate: float) -> int:
        """How many requests to send at half the pace, if refusals seem to go on regardless."""
        counts = [mark.accepted for mark in self._marks]
        stretches = [later - earlier for earlier, later in pairwise(counts[-4:])]
        is_choppy = len(stretches) == 3 and max(stretches) < _SHORT_STRETCH
        is_sinking = rate < _DECAY * self._steady_rate
        return 3 * max(stretches) + 3 if is_choppy or is_sinking else 0

    def _next_rate(self, mark: _Mark) -> float:
        if not self._marks:
            return _rate_between(self._start, mark)
        far_enough = (
            m for m in reversed(self._marks) if mark.accepted - m.accepted >= self._sample
        )
        measured = _rate_between(next(far_enough, self._marks[0]), mark)
        # The measure is too low if we were not asking for all there was. A pace that lasted a
        # good while was not far wrong, unless it ended in a long hold.
        last = self._marks[-1]
        if mark.accepted - last.accepted < _QUICK_CREEP:
            return measured
        if mark.at - self._held_at > (mark.at - last.at) / 10:
            return 1.06 * measured
        has_risen = measured > 1.25 * self._base
        return max(measured, min(0.92 * self._rate, measured * (2 if has_risen else 1.06)))


def _rate_between(first: _Mark, last: _Mark) -> float:
    return max(last.accepted - first.accepted, 1) / max(last.at - first.at, 1e-3)


class Noise:
    def __init__(self) -> None:
        self._left = self._lenience = 0
        self._share_refused = 0.0

    def suspect(self) -> None:
        self._lenience = min(2 * self._lenience or 1, _MOST_LENIENT)
        self._left = _IGNORED_FOR * self._lenience

    def sent(self) -> None:
        self._left = max(self._left - 1, 0)
        self._share_refused *= 1 - 1 / _MEMORY

    def excuses(self) -> bool:
        """Count a refusal, and say whether to ignore it."""
        self._share_refused += 1 / _MEMORY
        if self._left and self._share_refused > 1 - _TELLING_SHARE / self._lenience:
            self._left = 0
        return self._left > 0
