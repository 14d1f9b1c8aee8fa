"""Where calls queue for the throttle, in order of arrival, with retries at the front."""

import asyncio
import time
from collections import deque

from rowpack.exchange import Reply
from rowpack.providers.limits.throttle import Throttle, Ticket


class Gate:
    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._queue: deque[tuple[asyncio.Future[Ticket | None], int]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def enter(self, guess: int, is_retry: bool = False) -> Ticket | None:
        """Wait for leave to send about `guess` tokens. None means that the gate was closed."""
        if self._closed:
            return None
        if not self._queue:
            now = time.monotonic()
            ready = self._throttle.ready_at(now, guess)
            if ready is not None and ready <= now:
                return self._throttle.take(now, guess)
        turn: asyncio.Future[Ticket | None] = asyncio.get_running_loop().create_future()
        self._queue.insert(0 if is_retry else len(self._queue), (turn, guess))
        if is_retry or len(self._queue) == 1:
            self._admit()
        try:
            ticket = await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and (ticket := turn.result()):
                self.leave(ticket, None)
            raise
        if ticket and self._closed:
            self.leave(ticket, None)
            return None
        return ticket

    def leave(self, ticket: Ticket, reply: Reply | None) -> None:
        self._throttle.give_back(time.monotonic(), ticket, reply)
        if self._queue:
            self._admit()

    def close(self) -> None:
        self._closed = True
        self._admit()

    def _admit(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while self._queue:
            turn, guess = self._queue[0]
            if not turn.done():
                now = time.monotonic()
                ready = now if self._closed else self._throttle.ready_at(now, guess)
                if ready is None:
                    return
                if ready > now:
                    self._timer = turn.get_loop().call_later(ready - now, self._admit)
                    return
                turn.set_result(None if self._closed else self._throttle.take(now, guess))
            self._queue.popleft()
