"""How many requests may be in flight."""

# Trying for one more request in flight costs a refusal. Each try that fails doubles the wait.
_SUCCESSES_PER_PROBE = 48.0
_MOST_SUCCESSES_PER_PROBE = 768.0
# Until the first refusal, the window doubles with each round of replies.
_SUCCESSES_PER_STEP = 1.0
_MOST_FRUITLESS_CUTS = 2
# Replies slower than this, and twice as slow as under light load, have been standing in a queue.
_PATIENCE = 10.0
_MEMORY = 16
_LONGEST_GAP = 0.05


class Window:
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

    def succeeded(self, was_full: bool, company: int, seconds: float) -> None:
        """A reply came in `seconds`, to a request that made `company` in flight."""
        self._seconds.add(seconds)
        if company <= self._start:
            self._light_seconds.add(seconds)
        elif self._seconds.value > max(2 * self._light_seconds.value, _PATIENCE):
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

    def timed_out(self, company: int, seconds: float) -> None:
        """Halve the window, unless other replies are too quick for a queue to be the cause."""
        if self._seconds.value > seconds / 4:
            self.size = min(self.size, (company + 1) // 2)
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
        self._count = min(self._count + 1, _MEMORY)
        self.value += (value - self.value) / self._count
