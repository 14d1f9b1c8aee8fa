"""Anthropic's message batches."""

import tempfile
import time
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import IO, Any

from rowpack.exchange import Failure, Reply
from rowpack.providers.batches.api import BatchApi, segment, size_of
from rowpack.providers.batches.calls import retried
from rowpack.providers.batches.jobs import (
    Limits,
    Order,
    Phase,
    Search,
    Status,
    failed,
    line_number,
    not_run,
)
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects.common import count, mapping, mappings, string

_BATCHES = "/messages/batches"
_OPENING, _CLOSING = b'{"requests":[', b"]}"
_CUT_SHORT = {"expired": "expired", "canceled": "was cancelled"}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_SKEW_SECONDS = 600


class AnthropicBatches(BatchApi):
    limits = Limits(requests=100_000, bytes=256_000_000 - len(_OPENING + _CLOSING))

    def __init__(self, backend: ChatBackend) -> None:
        super().__init__(backend)
        self._disproved: set[tuple[str, str]] = set()

    async def upload(self, label: str, file: IO[bytes]) -> None:
        """The lines travel with `create`."""

    async def create(self, order: Order, file: IO[bytes]) -> str:
        body = _Requests(file)
        headers = {"content-type": "application/json", "content-length": str(body.size)}
        return await self._create(_BATCHES, "id", size=body.size, content=body, headers=headers)

    async def find(self, order: Order, others: Collection[str]) -> str | Search:
        """A job has no label, so only the ids in its results can prove that it is ours."""
        verdict = Search.ABSENT
        async for job in self._made_since(order.sent_at):
            id = string(job.get("id"))
            size = sum(map(count, mapping(job.get("request_counts")).values()))
            if size != order.requests or id in others or (order.label, id) in self._disproved:
                continue
            status = _status(id, job)
            if status.phase is not Phase.ENDED:
                verdict = Search.UNSURE
            elif await self._holds(status, order.label):
                return id
            else:
                self._disproved.add((order.label, id))
        return verdict

    async def poll(self, id: str) -> Status:
        return _status(id, await self.calls.json("GET", f"{_BATCHES}/{segment(id)}"))

    async def cancel(self, id: str) -> None:
        await self.calls.json("POST", f"{_BATCHES}/{segment(id)}/cancel")

    def _entry(self, id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"custom_id": id, "params": body}

    def _result(self, entry: dict[str, Any]) -> tuple[Any, Reply]:
        id, result = entry.get("custom_id"), mapping(entry.get("result"))
        kind = string(result.get("type"))
        if kind == "succeeded":
            return id, self._read(200, result.get("message"))
        if kind in _CUT_SHORT:
            return id, failed(not_run(_CUT_SHORT[kind]))
        envelope = mapping(result.get("error"))
        error = mapping(envelope.get("error")) or envelope
        return id, self._read(_STATUSES.get(string(error.get("type")), 500), {"error": error})

    def _download_path(self, name: str) -> str:
        return f"{_BATCHES}/{segment(name)}/results"

    async def _holds(self, status: Status, label: str) -> bool:
        with tempfile.TemporaryFile() as file:
            await self.download(status, file)
            return any(id and line_number(label, id) for id, _ in self.results(file))

    async def _made_since(self, moment: float) -> AsyncIterator[dict[str, Any]]:
        """The workspace's jobs, newest first, back to `moment` on our clock."""
        query: dict[str, Any] = {"limit": 1000}
        while True:
            response = await retried(lambda: self.calls.once("GET", _BATCHES, params=query))
            page = self.calls.object_in(response)
            oldest = moment - _our_lead(response.headers.get("date", "")) - _SKEW_SECONDS
            for job in mappings(page.get("data")):
                if _made_at(job) < oldest:
                    return
                yield job
            last = string(page.get("last_id"))
            if not (page.get("has_more") and last) or last == query.get("after_id"):
                return
            query["after_id"] = last


class _Requests:
    """A file of lines as one JSON body, streamed, and anew for each attempt."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._length = size_of(file) - len(b"\n")
        self.size = len(_OPENING) + self._length + len(_CLOSING)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield _OPENING
        self._file.seek(0)
        while piece := self._file.read(min(2**20, self._length - self._file.tell())):
            yield piece.replace(b"\n", b",")
        yield _CLOSING


def _status(id: str, job: dict[str, Any]) -> Status:
    word = string(job.get("processing_status"))
    counts = mapping(job.get("request_counts"))
    good = count(counts.get("succeeded"))
    bad = sum(count(counts.get(name)) for name in ("errored", "canceled", "expired"))
    if word != "ended":
        return Status(id, word, Phase.RUNNING, good, bad)
    if job.get("archived_at"):
        gone = Failure("server", "the batch's results were not collected in time, and are gone")
        return Status(id, "archived", Phase.ENDED, good, bad, gone)
    return Status(id, word, Phase.ENDED, good, bad, files=(id,))


def _made_at(job: dict[str, Any]) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(string(job.get("created_at"))).timestamp()
    return float("inf")


def _our_lead(date: str) -> float:
    """How far our clock is ahead of the server's, by its Date header."""
    with suppress(ValueError):
        return max(time.time() - parsedate_to_datetime(date).timestamp(), 0.0)
    return 0.0
