"""How many requests may be in flight."""

# Trying for one more request in flight costs a refusal: one in this many, at worst.
_SUCCESSES_PER_PROBE = 48.0
# Until the first refusal, the window grows by half with each round of replies.
_SUCCESSES_PER_STEP = 2.0
_MOST_FRUITLESS_CUTS = 2


class Window:
    """Grows while it is full and all is well; a refusal cuts it to what is still in flight."""

    def __init__(self, start: int, ceiling: int) -> None:
        self.size = start
        self.ceiling = ceiling
        self._widest = start
        self._successes = 0
        self._needed = _SUCCESSES_PER_STEP
        #: When it was last cut, unless it has grown since.
        self._cut_at: float | None = None
        self._fruitless_cuts = 0

    def succeeded(self, was_full: bool) -> None:
        if was_full and self.size < self.ceiling:
            self._successes += 1
            if self._successes >= self._needed:
                self.size += 1
                self._widest = max(self._widest, self.size)
                self._needed = max(self._needed / 2, _SUCCESSES_PER_STEP)
                self._successes, self._cut_at, self._fruitless_cuts = 0, None, 0

    def refused(self, now: float, sent_at: float, in_flight: int) -> bool:
        """Cut the window. False if the number in flight cannot be what the provider minds."""
        if self._cut_at is None or sent_at > self._cut_at:
            self._fruitless_cuts += self._cut_at is not None
            self._cut_at = now
        if in_flight == 0 or self._fruitless_cuts > _MOST_FRUITLESS_CUTS:
            return False
        self.size = min(self.size, in_flight)
        self._successes, self._needed = 0, _SUCCESSES_PER_PROBE
        return True

    def reopen(self) -> None:
        """Undo cuts for refusals that were not about the window."""
        self.size, self._needed = self._widest, _SUCCESSES_PER_STEP
        self._cut_at, self._fruitless_cuts = None, 0
