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
from rowpack.providers.http import parse_json

_ENDPOINT = "/v1/chat/completions"
_CUT_SHORT = {"expired": "expired", "cancelled": "was cancelled"}
_QUEUE_FULL = "token_limit_exceeded"
_REQUEST_FAULTS = {"rate_limit_exceeded": 429, "invalid_request_error": 400, "invalid_request": 400}
# No clock is so wrong that a batch of ours could be listed as this much older than it is.
_SEARCH_BACK_SECONDS = 7 * 86400
# A resource holds only 500 files that never expire. This is the longest life on offer.
_AZURE_FILE_SECONDS = 30 * 86400


class OpenAIBatches(BatchApi):
    limits = BatchLimits(requests=50_000, bytes=200_000_000)
    path = "/batches"
    endpoint = _ENDPOINT
    upload_form: ClassVar[dict[str, str]] = {"purpose": "batch"}
    batch_fields: ClassVar[dict[str, Any]] = {}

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
            **self.batch_fields,
        }
        return await self._create(self.path, "id", json=batch)

    async def find(self, submission: Submission, others: Collection[str]) -> str | Search:
        query, asked = self._first_page(), []
        while query not in asked:
            asked.append(query)
            page = await self.calls.json("GET", self.path, params=query)
            batches = mappings(page.get("data"))
            for batch in batches:
                label = mapping(batch.get("metadata")).get("rowpack")
                if label == submission.label or (
                    submission.file and batch.get("input_file_id") == submission.file
                ):
                    return string(batch.get("id"))
            made = count(batches[-1].get("created_at")) if batches else 0
            if not 0 < made < submission.sent_at - _SEARCH_BACK_SECONDS:
                query = self._page_after(query, page) or query
        return Search.ABSENT

    async def poll(self, id: str) -> BatchStatus:
        batch = await self.calls.json("GET", f"{self.path}/{segment(id)}")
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
        await self.calls.json("POST", f"{self.path}/{segment(id)}/cancel")

    def _entry(self, id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"custom_id": id, "method": "POST", "url": _ENDPOINT, "body": body}

    def _result(self, entry: dict[str, Any]) -> tuple[Any, Reply]:
        id, response = entry.get("custom_id"), mapping(entry.get("response"))
        if (body := response.get("body")) or not entry.get("error"):
            body = parse_json(body) or body if isinstance(body, str) else body
            return id, self._read(count(response.get("status_code")) or 200, body)
        code = string(mapping(entry["error"]).get("code"))
        if why := _CUT_SHORT.get(code.removeprefix("batch_")):
            return id, Reply.failed(not_run(why))
        status = count(response.get("status_code")) or _REQUEST_FAULTS.get(code, 500)
        return id, self._read(status, entry)

    def _download_path(self, name: str) -> str:
        return f"/files/{segment(name)}/content"

    def _first_page(self) -> dict[str, Any]:
        return {"limit": 100}

    def _page_after(self, query: dict[str, Any], page: dict[str, Any]) -> dict[str, Any] | None:
        # A gateway in front of Groq has this dialect's name and Groq's paging.
        if cursor := string(mapping(page.get("paging")).get("next_cursor")):
            return {"cursor": cursor}
        batches = mappings(page.get("data"))
        if not (batches and page.get("has_more")):
            return None
        return {"limit": 100, "after": string(page.get("last_id") or batches[-1].get("id"))}

    def _rejection(self, status: BatchStatus, errors: list[dict[str, Any]]) -> BatchStatus:
        """The file was refused and nothing ran: for some of its lines, or as a whole."""
        rejected: dict[int, Failure] = {}
        for error in errors:
            if error.get("code") == _QUEUE_FULL:
                return replace(status, failure=self._failure(429, error))
            if (failure := self._failure(400, error)).meaning == "fatal":  # whatever line it names
                return replace(status, failure=failure)
            if not count(error.get("line")):
                is_theirs = "server_error" in string(error.get("code"))
                return replace(status, failure=self._failure(500 if is_theirs else 400, error))
            rejected.setdefault(count(error["line"]), failure)
        why = "was rejected for another line" if rejected else "failed"
        return replace(status, failure=not_run(why), rejected=rejected)


class AzureBatches(OpenAIBatches):
    limits = BatchLimits(requests=100_000, bytes=200_000_000)
    endpoint = "/chat/completions"
    upload_form: ClassVar[dict[str, str]] = {
        "purpose": "batch",
        "expires_after.anchor": "created_at",
        "expires_after.seconds": str(_AZURE_FILE_SECONDS),
    }
    batch_fields: ClassVar[dict[str, Any]] = {
        "output_expires_after": {"anchor": "created_at", "seconds": _AZURE_FILE_SECONDS}
    }
    unready_states = ("uploaded", "pending", "running")


class GroqBatches(OpenAIBatches):
    limits = BatchLimits(requests=50_000, bytes=100_000_000)

    def _first_page(self) -> dict[str, Any]:
        return {}
