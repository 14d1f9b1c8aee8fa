"""Finding a limit that nobody stated, from the requests that it refuses.

A 429 means too many at once, or too many of late. The first is met by a `Window` on requests in
flight. If refusals go on as the window shrinks, it is the second, which no window can meet when
replies are quick: that takes a `Pace`.
"""

from collections import deque

from rowpack.providers.limits.per_minute import CATCH_UP

# Trying for one more request in flight costs a refusal: one in this many, at worst.
_SUCCESSES_PER_PROBE = 64.0
# Until the first refusal, the window grows by half with each round of replies.
_SUCCESSES_PER_STEP = 2.0
_SHORTEST_PAUSE = 0.02
_LONGEST_BLIND_PAUSE = 4.0
#: The fewest accepted requests from which a rate is believed.
_SAMPLE = 20


class Window:
    """How many requests may be in flight."""

    def __init__(self, start: int, ceiling: int) -> None:
        self.size = start
        self.ceiling = ceiling
        self._start = start
        self._successes = 0
        self._needed = _SUCCESSES_PER_STEP
        self._best = 0

    def succeeded(self, in_flight: int, was_full: bool) -> None:
        self._best = max(self._best, in_flight + 1)
        if was_full and self.size < self.ceiling:
            self._successes += 1
            if self._successes >= self._needed:
                self.size += 1
                self._successes = 0
                self._needed = max(self._needed / 2, _SUCCESSES_PER_STEP)

    def refused(self, in_flight: int) -> bool:
        """Shrink to what is still in flight. False if too little is for that to be the cause."""
        if in_flight <= self._best // 2:
            return False
        self.size = min(self.size, in_flight)
        self._successes, self._needed = 0, _SUCCESSES_PER_PROBE
        return True

    def reopen(self) -> None:
        """Forget refusals that were not about the window."""
        self.size = max(self.size, self._start, min(self._best, self.ceiling))
        self._needed = _SUCCESSES_PER_STEP


class Pace:
    """How often a request may go.

    After a refusal, requests go one at a time, further and further apart, until one is accepted.
    At each such moment the provider's allowance has only just come back, so what it accepted
    between two of them is its rate. The pace starts there, and creeps up in case the limit does.
    """

    def __init__(self, now: float) -> None:
        self.active = False
        self._rate: float | None = None
        self._best_rate = 0.0
        self._accepted = 0
        self._next = now
        #: Times at which the allowance came back, with the count accepted by then.
        self._marks: deque[tuple[float, int]] = deque(maxlen=_SAMPLE + 1)
        self._origin = (now, 0)
        #: The wait between single requests while they are being refused; None when they are not.
        self._pause: float | None = None
        self._refused_at = self._hinted_until = float("-inf")
        self._hints_are_exact = False
        self._probe_sent_at: float | None = None
        self._refused_probes = 0

    def ready_at(self) -> float:
        return self._next

    def sent(self, now: float) -> None:
        if self._pause is not None:
            if self._probe_sent_at is not None:
                # Refusals come quickly, and none came: no need to wait for the whole reply.
                self._resume(self._probe_sent_at)
            else:
                self._probe_sent_at = now
                self._next = now + min(self._pause, 1.0)
                self._accepted += 1
                return
        self._accepted += 1
        if self._rate is not None:
            since = (self._accepted - self._marks[-1][1]) / max(100.0, self._rate)
            gap = 1 / (self._rate * (0.98 + 0.04 * since**2))
            self._next = max(self._next, now - min(CATCH_UP, 2 * gap)) + gap

    def succeeded(self, now: float, sent_at: float) -> None:
        if self._probe_sent_at is not None and sent_at >= self._probe_sent_at:
            self._resume(self._probe_sent_at)
            self._next = min(self._next, now)

    def uncount(self) -> None:
        """A request that was sent was not accepted after all."""
        self._accepted -= 1

    def refused(self, now: float, sent_at: float, hint: float | None) -> None:
        self.active = True
        if sent_at < self._refused_at:
            return
        if self._pause is None:
            self._refused_probes = 0
            gap = 1 / self._rate if self._rate else 0.0
            self._pause = max((hint or 0.0) / 16, min(gap, _LONGEST_BLIND_PAUSE), _SHORTEST_PAUSE)
            self._hinted_until = now + hint if hint else float("inf")
        else:
            self._refused_probes += 1
            self._pause = min(self._pause * 2, _LONGEST_BLIND_PAUSE if hint is None else hint)
        wait = hint if hint is not None and self._hints_are_exact else self._pause
        self._next = now + (wait if hint is None else min(wait, hint))
        self._refused_at, self._probe_sent_at = now, None

    def _resume(self, at: float) -> None:
        if self._refused_probes >= 2:
            self._hints_are_exact = at >= self._hinted_until
        self._pause = self._probe_sent_at = None
        accepted = self._accepted - 1
        sample = next((m for m in reversed(self._marks) if accepted - m[1] >= _SAMPLE), None)
        since, before = sample or (self._marks[0] if self._marks else self._origin)
        self._rate = max(accepted - before, 1) / max(at - since, 1e-3)
        self._marks.append((at, accepted))
        if sample:
            self._best_rate = max(self._best_rate, self._rate)
            # Slowing down has not helped, so these refusals are not about our rate: start afresh.
            if self._rate < self._best_rate / 2:
                self._rate, self._best_rate, self._origin = None, 0.0, (at, accepted)
                self._marks.clear()
