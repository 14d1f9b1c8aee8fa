"""Finding a rate limit that nobody stated: additive increase, multiplicative decrease.

A spell of refusals cuts the rate once, however long it lasts, and only single probes go until one
is accepted. Each request then adds a little. When far more get through than did between the last
refusals, the limit has gone or risen, and the rate doubles again and again.
"""

import math

from rowpack.providers.rate.stated import CATCH_UP

#: What a spell of refusals leaves of the rate, and what fifty requests add.
_CUT, _GAIN = 0.93, 0.12
#: Bounds on the requests in a usual stretch between refusals, and on the seconds between probes.
_STRETCH, _PAUSE = (3, 120), (0.02, 5.0)
#: What the provider allows is measured over at least this many requests, or as many seconds.
_SAMPLE = 10


class Pace:
    def __init__(self) -> None:
        self.ready_at = 0.0
        #: Whether a refusal has been put down to the rate.
        self.active = False
        #: Requests a second: after the last cut, and now.
        self._base = self._rate = math.inf
        #: When this stretch began, and how many of its requests were not refused.
        self._since, self._accepted = 0.0, 0
        self._usual_stretch = 0.0
        #: The requests and seconds of the measure under way, the last measure, and the best.
        self._counted, self._seconds = 0, 0.0
        self._allowed, self._best_allowed = math.inf, 0.0
        #: The wait after a refused probe, or 0 outside a spell of refusals.
        self._pause = 0.0
        self._refused_at = self._spell_began = -math.inf
        #: A limit that lets us run and then shuts us out has a period of both times together, and
        #: less time says nothing of its rate. The longer of the two may be a calm or a storm.
        self._least_period = 0.0
        self._probe_at: float | None = None
        #: Silence for this long means that a probe was accepted.
        self._patience = 0.0

    @property
    def futile(self) -> bool:
        """Whether we are refused far below a rate that was allowed, so slowing down is no cure."""
        return self._base < 0.6 * self._best_allowed

    def sent(self, now: float) -> None:
        if self._probe_at is not None:
            self._resume(self._probe_at)
        if not self._accepted and not self.active:
            self._since = now
        self._accepted += 1
        if self._pause:
            self._probe_at = now
            self.ready_at = now + max(self._patience, 1 / self._rate)
        elif self.active:
            added = _GAIN * self._accepted / max(self._usual_stretch, 50)
            doublings = _within(2 * self._accepted / self._usual_stretch - 4, (0, 30))
            doublings *= now - self._since > self._least_period
            self._rate = self._base * (2**doublings + added)
            gap = 1 / self._rate
            self.ready_at = max(self.ready_at, now - min(CATCH_UP, 2 * gap)) + gap

    def succeeded(self, sent_at: float) -> None:
        if self._probe_at == sent_at:
            self._resume(sent_at)
            self.ready_at = sent_at + 1 / self._rate

    def uncount(self) -> None:
        """A request that was sent was not accepted after all."""
        self._accepted = max(self._accepted - 1, 0)

    def refused(self, now: float, sent_at: float, hint: float | None) -> None:
        if sent_at < self._refused_at:
            return
        self._refused_at, self._probe_at = now, None
        self._patience = _within(2 * (now - sent_at) + _PAUSE[0], _PAUSE)
        if not self._pause:
            self._cut(now)
            wait = self._pause = _within(1 / self._rate, _PAUSE)
        else:
            wait = self._pause = _within(2 * self._pause, _PAUSE)
            if hint:
                # A hint in whole seconds has been rounded up, by as much as one.
                wait = _within(wait, (hint - 1, hint))
        self.ready_at = now + wait

    def _cut(self, now: float) -> None:
        achieved = self._accepted / max(now - self._since, 1e-3)
        least = self._base if self.active else _SAMPLE
        self._base = self._rate = _CUT * _within(achieved, (least, self._rate))
        self._usual_stretch = _within(max(self._accepted, 0.7 * self._usual_stretch), _STRETCH)
        self.active, self._spell_began = True, now

    def _resume(self, at: float) -> None:
        """End a spell. The allowance has only just come back, as it had when the last one ended."""
        ran, shut_out = self._spell_began - self._since, at - self._spell_began
        self._least_period = max(self._least_period, 2 * min(ran, shut_out))
        self._counted += self._accepted - 1
        self._seconds += at - self._since
        self._since, self._accepted, self._pause, self._probe_at = at, 1, 0.0, None
        if max(self._counted, self._seconds) < _SAMPLE or self._seconds < self._least_period:
            return
        earlier, self._allowed = self._allowed, max(self._counted, 1) / max(self._seconds, 1e-3)
        self._counted, self._seconds = 0, 0.0
        # It takes two measures to tell, as one may span a storm or a saved-up burst.
        if earlier < math.inf:
            self._base = self._rate = min(self._base, 1.05 * max(earlier, self._allowed))
            self._best_allowed = max(self._best_allowed, min(earlier, self._allowed))


def _within(value: float, bounds: tuple[float, float]) -> float:
    return min(max(value, bounds[0]), bounds[1])
