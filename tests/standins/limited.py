"""The ways in which providers limit their callers. Each is handed the time, and reads no clock."""

import math
from collections import deque


class RateLimit:
    """`limit` requests in each `period`. `tells` is "headers", "retry-after" or "nothing"."""

    def __init__(self, limit, period, tells):
        self.limit, self.period, self.tells = limit, period, tells

    def admit(self, now):
        """Whether a request is accepted, and its reply's headers."""
        accepted, remaining, until_one, until_reset = self.take(now)
        headers = {}
        if self.tells == "headers":
            headers["x-ratelimit-limit-requests"] = str(self.limit)
            headers["x-ratelimit-remaining-requests"] = str(remaining)
            headers["x-ratelimit-reset-requests"] = f"{math.ceil(until_reset * 1000)}ms"
        if self.tells != "nothing" and not accepted:
            headers["retry-after"] = str(math.ceil(until_one))
        return accepted, headers

    def finish(self):
        pass

    def capacity(self, seconds, latency):
        """The most requests that it could accept in this time."""
        return self.limit * math.ceil(seconds / self.period)


class Bucket(RateLimit):
    """Refills steadily, as OpenAI's and Anthropic's do."""

    level = filled_at = None

    def take(self, now):
        rate = self.limit / self.period
        level = self.limit if self.level is None else self.level + (now - self.filled_at) * rate
        level = min(level, self.limit)
        accepted = level >= 1
        self.level, self.filled_at = level - accepted, now
        return accepted, int(self.level), (1 - self.level) / rate, (self.limit - self.level) / rate

    def capacity(self, seconds, latency):
        return self.limit * (1 + seconds / self.period)


class FixedWindow(RateLimit):
    """Comes back all at once, at the end of each period."""

    ends = None
    used = 0

    def take(self, now):
        self.ends = now + self.period if self.ends is None else self.ends
        while now >= self.ends:
            self.ends, self.used = self.ends + self.period, 0
        accepted = self.used < self.limit
        self.used += accepted
        return accepted, self.limit - self.used, self.ends - now, self.ends - now


class SlidingWindow(RateLimit):
    """Counts the requests of the last period."""

    def __init__(self, limit, period, tells):
        super().__init__(limit, period, tells)
        self.recent = deque()

    def take(self, now):
        while self.recent and self.recent[0] <= now - self.period:
            self.recent.popleft()
        accepted = len(self.recent) < self.limit
        if accepted:
            self.recent.append(now)
        wait = self.recent[0] + self.period - now
        return accepted, self.limit - len(self.recent), wait, wait


class AtOnce:
    """`limit` requests at a time."""

    def __init__(self, limit, tells):
        self.limit, self.tells, self.busy = limit, tells, 0

    def admit(self, now):
        accepted = self.busy < self.limit
        self.busy += accepted
        return accepted, {} if accepted or self.tells == "nothing" else {"retry-after": "1"}

    def finish(self):
        self.busy -= 1

    def capacity(self, seconds, latency):
        return self.limit * (1 + seconds / latency)
