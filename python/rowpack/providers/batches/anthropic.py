"""Anthropic's message batches."""

import tempfile
import time
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import IO, Any

from rowpack.exchange import Failure, Reply
from rowpack.providers.batches.api import (
    BatchApi,
    BatchLimits,
    BatchStatus,
    Phase,
    Search,
    Submission,
    file_size,
    line_number,
    not_run,
    retried,
    segment,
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
    limits = BatchLimits(requests=100_000, bytes=256_000_000 - len(_OPENING + _CLOSING))

    def __init__(self, backend: ChatBackend) -> None:
        super().__init__(backend)
        self._disproved: set[tuple[str, str]] = set()

    async def upload(self, label: str, file: IO[bytes]) -> None:
        """The lines travel with `create`."""

    async def create(self, submission: Submission, file: IO[bytes]) -> str:
        body = _Requests(file)
        headers = {"content-type": "application/json", "content-length": str(body.size)}
        return await self._create(_BATCHES, "id", size=body.size, content=body, headers=headers)

    async def find(self, submission: Submission, others: Collection[str]) -> str | Search:
        """A batch has no label, so only the ids in its results can prove that it is ours."""
        verdict = Search.ABSENT
        async for batch in self._made_since(submission.sent_at):
            id = string(batch.get("id"))
            size = sum(map(count, mapping(batch.get("request_counts")).values()))
            if (
                size != submission.requests
                or id in others
                or (submission.label, id) in self._disproved
            ):
                continue
            status = _status(id, batch)
            if status.phase is not Phase.ENDED:
                verdict = Search.UNSURE
            elif await self._holds(status, submission.label):
                return id
            else:
                self._disproved.add((submission.label, id))
        return verdict

    async def poll(self, id: str) -> BatchStatus:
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
            return id, Reply.failed(not_run(_CUT_SHORT[kind]))
        envelope = mapping(result.get("error"))
        error = mapping(envelope.get("error")) or envelope
        return id, self._read(_STATUSES.get(string(error.get("type")), 500), {"error": error})

    def _download_path(self, name: str) -> str:
        return f"{_BATCHES}/{segment(name)}/results"

    async def _holds(self, status: BatchStatus, label: str) -> bool:
        with tempfile.TemporaryFile() as file:
            await self.download(status, file)
            return any(id and line_number(label, id) for id, _ in self.results(file))

    async def _made_since(self, moment: float) -> AsyncIterator[dict[str, Any]]:
        """The workspace's batches, newest first, back to `moment` on our clock."""
        query: dict[str, Any] = {"limit": 1000}
        while True:
            response = await retried(lambda: self.calls.once("GET", _BATCHES, params=query))
            page = self.calls.object_in(response)
            oldest = moment - _our_lead(response.headers.get("date", "")) - _SKEW_SECONDS
            for batch in mappings(page.get("data")):
                if _made_at(batch) < oldest:
                    return
                yield batch
            last = string(page.get("last_id"))
            if not (page.get("has_more") and last) or last == query.get("after_id"):
                return
            query["after_id"] = last


class _Requests:
    """A file of lines as one JSON body, streamed, and anew for each attempt."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._length = file_size(file) - len(b"\n")
        self.size = len(_OPENING) + self._length + len(_CLOSING)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield _OPENING
        self._file.seek(0)
        while piece := self._file.read(min(2**20, self._length - self._file.tell())):
            yield piece.replace(b"\n", b",")
        yield _CLOSING


def _status(id: str, batch: dict[str, Any]) -> BatchStatus:
    word = string(batch.get("processing_status"))
    counts = mapping(batch.get("request_counts"))
    good = count(counts.get("succeeded"))
    bad = sum(count(counts.get(name)) for name in ("errored", "canceled", "expired"))
    if word != "ended":
        return BatchStatus(id, word, Phase.RUNNING, good, bad)
    if batch.get("archived_at"):
        gone = Failure("server", "the batch's results were not collected in time, and are gone")
        return BatchStatus(id, "archived", Phase.ENDED, good, bad, gone)
    return BatchStatus(id, word, Phase.ENDED, good, bad, files=(id,))


def _made_at(batch: dict[str, Any]) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(string(batch.get("created_at"))).timestamp()
    return float("inf")


def _our_lead(date: str) -> float:
    """How far our clock is ahead of the server's, by its Date header."""
    with suppress(ValueError):
        return max(time.time() - parsedate_to_datetime(date).timestamp(), 0.0)
    return 0.0
