"""Spreading a busy job over several of OpenAI's `prompt_cache_key`s."""

import itertools
import math
from collections import Counter, deque

#: Past about this many requests a minute on one key, some miss the cache and pay to write it.
_PER_MINUTE = 15


class CacheKeys:
    def __init__(self) -> None:
        self._recent, self._counts = deque[tuple[float, str]](), Counter[str]()
        self._turns = itertools.count()

    def spread(self, key: str, now: float) -> str:
        """The key to send. They take turns, so that a new one has time to be written."""
        while self._recent and self._recent[0][0] <= now - 60:
            self._counts[self._recent.popleft()[1]] -= 1
        self._recent.append((now, key))
        self._counts[key] += 1
        turn = next(self._turns) % math.ceil(self._counts[key] / _PER_MINUTE)
        return f"{key}-{turn}" if turn else key
