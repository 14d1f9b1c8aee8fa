"""Refusals that have nothing to do with our rate, as when a provider turns a share of all away."""

# They are ignored for this many requests, unless under this share of the last few dozen get
# through. Each time that it happens again, both are twice as lenient.
_IGNORED_FOR = 1000
_TELLING_SHARE = 0.4
_MEMORY = 32
_MOST_LENIENT = 16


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
