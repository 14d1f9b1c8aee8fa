"""HTTP calls to a batch API: retried when that is safe, and refusals raised with their cure."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import IO, Any, TypeVar

from rowpack.errors import ProviderError
from rowpack.exchange import Failure
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects.failures import classify
from rowpack.providers.http import Response, TransportError

T = TypeVar("T")

ATTEMPTS = 4
FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0
_CALL_SECONDS = 120.0
_SLOWEST_BYTES_PER_SECOND = 50_000
# Gemini's status of a job can hold its results.
_LARGEST_OBJECT = 256 * 2**20


class BatchFault(ProviderError):
    """A call to a batch API failed. `unsure` is True if it may have taken effect all the same."""

    def __init__(self, failure: Failure, unsure: bool = False) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.unsure = unsure

    @property
    def is_passing(self) -> bool:
        return self.failure.kind in ("server", "rate_limit")


class Calls:
    def __init__(self, backend: ChatBackend) -> None:
        self._backend = backend

    async def once(self, method: str, target: str, size: int = 0, **options: Any) -> Response:
        """One attempt. `size` is that of a large body, which needs more time."""
        seconds = min(self._backend.model.timeout, _CALL_SECONDS) + size / _SLOWEST_BYTES_PER_SECOND
        try:
            response = await self._backend.session.request(
                method, target, timeout=seconds, max_bytes=_LARGEST_OBJECT, **options
            )
        except TransportError as error:
            raise BatchFault(Failure("server", str(error), code=error.kind), error.sent) from None
        if not response.ok:
            failure = classify(response.status, response.headers, response.json() or response.text)
            raise BatchFault(self._backend.explain(failure), unsure=failure.kind == "server")
        return response

    def object_in(self, response: Response) -> dict[str, Any]:
        body = response.json()
        if not isinstance(body, dict):
            raise self.garbled("a reply that is not a JSON object")
        return body

    def garbled(self, what: str) -> BatchFault:
        failure = Failure("server", f"{self._backend.provider.label} sent {what}")
        return BatchFault(failure, unsure=True)

    async def json(self, method: str, target: str, **options: Any) -> dict[str, Any]:
        """A call that is safe to repeat."""

        async def attempt() -> dict[str, Any]:
            return self.object_in(await self.once(method, target, **options))

        return await retried(attempt)

    async def download(self, target: str, file: IO[bytes], **options: Any) -> None:
        """Add a whole body to the end of `file`, or nothing."""
        start = file.tell()

        async def attempt() -> None:
            file.seek(start)
            file.truncate()
            await self.once("GET", target, sink=file.write, **options)

        await retried(attempt)
        file.write(b"\n")


async def retried(attempt: Callable[[], Awaitable[T]], *, repeatable: bool = True) -> T:
    """Try a few times. What is not `repeatable` is tried again only if it surely had no effect."""
    for number in range(1, ATTEMPTS):
        try:
            return await attempt()
        except BatchFault as fault:
            if not fault.is_passing or (fault.unsure and not repeatable):
                raise
            pause = FIRST_PAUSE * 2 ** (number - 1) * random.uniform(0.75, 1.25)
            await asyncio.sleep(min(max(pause, fault.failure.retry_after or 0), _LONGEST_PAUSE))
    return await attempt()
