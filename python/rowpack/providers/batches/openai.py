"""OpenAI's batches, and Groq's and Azure's, which copy them."""

from collections.abc import Collection
from dataclasses import replace
from typing import IO, Any, ClassVar

from rowpack.exchange import Failure, Reply
from rowpack.providers.batches.api import (
    BatchApi,
    BatchLimits,
    BatchStatus,
    Phase,
    Search,
    Submission,
    file_size,
    not_run,
    segment,
)
from rowpack.providers.dialects.common import count, mapping, mappings, string

_ENDPOINT = "/v1/chat/completions"
_CUT_SHORT = {"expired": "expired", "cancelled": "was cancelled"}
_QUEUE_FULL = "token_limit_exceeded"
_REQUEST_FAULTS = {"rate_limit_exceeded": 429, "invalid_request_error": 400, "invalid_request": 400}
# No clock is so wrong that a batch of ours could be listed as this much older than it is.
_SEARCH_BACK_SECONDS = 7 * 86400


class OpenAIBatches(BatchApi):
    limits = BatchLimits(requests=50_000, bytes=200_000_000)
    endpoint = _ENDPOINT
    upload_form: ClassVar[dict[str, str]] = {"purpose": "batch"}

    async def upload(self, label: str, file: IO[bytes]) -> str:
        uploaded = await self.calls.json(
            "POST",
            "/files",
            size=file_size(file),
            data=self.upload_form,
            files={"file": (f"{label}.jsonl", file, "application/jsonl")},
        )
        if id := string(uploaded.get("id")):
            return await self._wait_until_ready(id, uploaded)
        raise self.calls.garbled("no id for the uploaded file")

    async def create(self, submission: Submission, file: IO[bytes]) -> str:
        batch = {
            "input_file_id": submission.file,
            "endpoint": self.endpoint,
            "completion_window": "24h",
            "metadata": {"rowpack": submission.label},
        }
        return await self._create("/batches", "id", json=batch)

    async def find(self, submission: Submission, others: Collection[str]) -> str | Search:
        query, asked = self._first_page(), []
        while query not in asked:
            asked.append(query)
            page = await self.calls.json("GET", "/batches", params=query)
            batches = mappings(page.get("data"))
            for batch in batches:
                label = mapping(batch.get("metadata")).get("rowpack")
                if label == submission.label or (
                    submission.file and batch.get("input_file_id") == submission.file
                ):
                    return string(batch.get("id"))
            query = self._next_page(page, submission) or query
        return Search.ABSENT

    async def poll(self, id: str) -> BatchStatus:
        batch = await self.calls.json("GET", f"/batches/{segment(id)}")
        word = string(batch.get("status")).lower()
        counts = mapping(batch.get("request_counts"))
        names = (string(batch.get("output_file_id")), string(batch.get("error_file_id")))
        status = BatchStatus(
            id,
            word,
            Phase.ENDED,
            count(counts.get("completed")),
            count(counts.get("failed")),
            files=tuple(filter(None, names)),
        )
        if word == "completed":
            return status if status.files else replace(status, phase=Phase.WRAPPING_UP)
        if word in _CUT_SHORT:
            return replace(status, failure=not_run(_CUT_SHORT[word]))
        if word == "failed":
            return self._rejection(status, mappings(mapping(batch.get("errors")).get("data")))
        return replace(status, phase=Phase.RUNNING)

    async def cancel(self, id: str) -> None:
        await self.calls.json("POST", f"/batches/{segment(id)}/cancel")

    def _entry(self, id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"custom_id": id, "method": "POST", "url": _ENDPOINT, "body": body}

    def _result(self, entry: dict[str, Any]) -> tuple[Any, Reply]:
        id, response = entry.get("custom_id"), mapping(entry.get("response"))
        if response.get("body") or not entry.get("error"):
            return id, self._read(count(response.get("status_code")) or 200, response.get("body"))
        code = string(mapping(entry["error"]).get("code"))
        if why := _CUT_SHORT.get(code.removeprefix("batch_")):
            return id, Reply.failed(not_run(why))
        status = count(response.get("status_code")) or _REQUEST_FAULTS.get(code, 500)
        return id, self._read(status, entry)

    def _download_path(self, name: str) -> str:
        return f"/files/{segment(name)}/content"

    def _first_page(self) -> dict[str, Any]:
        return {"limit": 100}

    def _next_page(self, page: dict[str, Any], submission: Submission) -> dict[str, Any] | None:
        # A gateway in front of Groq has this dialect's name and Groq's paging.
        if cursor := string(mapping(page.get("paging")).get("next_cursor")):
            return {"cursor": cursor}
        batches = mappings(page.get("data"))
        if not (batches and page.get("has_more")):
            return None
        if 0 < count(batches[-1].get("created_at")) < submission.sent_at - _SEARCH_BACK_SECONDS:
            return None
        return {"limit": 100, "after": string(page.get("last_id") or batches[-1].get("id"))}

    def _rejection(self, status: BatchStatus, errors: list[dict[str, Any]]) -> BatchStatus:
        """The file was refused and nothing ran: for some of its lines, or as a whole."""
        rejected: dict[int, Failure] = {}
        for error in errors:
            if error.get("code") == _QUEUE_FULL:
                return replace(status, failure=self._failure(429, error))
            if not count(error.get("line")):
                is_theirs = "server_error" in string(error.get("code"))
                return replace(status, failure=self._failure(500 if is_theirs else 400, error))
            rejected.setdefault(count(error["line"]), self._failure(400, error))
        why = "was rejected for another line" if rejected else "failed"
        return replace(status, failure=not_run(why), rejected=rejected)


class AzureBatches(OpenAIBatches):
    limits = BatchLimits(requests=100_000, bytes=200_000_000)
    endpoint = "/chat/completions"
    # A resource holds only 500 files that never expire. This is the longest life on offer, 30 days.
    upload_form: ClassVar[dict[str, str]] = {
        "purpose": "batch",
        "expires_after.anchor": "created_at",
        "expires_after.seconds": "2592000",
    }
    unready_states = ("uploaded", "pending", "running")


class GroqBatches(OpenAIBatches):
    limits = BatchLimits(requests=50_000, bytes=100_000_000)

    def _first_page(self) -> dict[str, Any]:
        return {}
