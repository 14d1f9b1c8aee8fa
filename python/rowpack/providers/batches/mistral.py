"""Mistral's batches. Its files and result lines are OpenAI's, and its jobs are its own."""

from dataclasses import replace
from typing import IO, Any

from rowpack.providers.batches.api import (
    BatchLimits,
    BatchStatus,
    Phase,
    Submission,
    not_run,
    segment,
)
from rowpack.providers.batches.openai import OpenAIBatches
from rowpack.providers.dialects.common import count, mappings, string

_CUT_SHORT = {"timeout_exceeded": "expired", "cancelled": "was cancelled", "failed": "failed"}


class MistralBatches(OpenAIBatches):
    limits = BatchLimits(requests=1_000_000, bytes=512_000_000)
    path = "/batch/jobs"

    async def create(self, submission: Submission, file: IO[bytes]) -> str:
        job = {
            "input_files": [submission.file],
            "endpoint": self.endpoint,
            "model": self.backend.name,
            "metadata": {"rowpack": submission.label},
            "timeout_hours": 24,
        }
        return await self._create(self.path, "id", json=job)

    async def poll(self, id: str) -> BatchStatus:
        job = await self.calls.json("GET", f"{self.path}/{segment(id)}")
        word = string(job.get("status")).lower()
        good, bad = count(job.get("succeeded_requests")), count(job.get("failed_requests"))
        if word != "success" and word not in _CUT_SHORT:
            return BatchStatus(id, word, Phase.RUNNING, good, bad)
        output, errors = string(job.get("output_file")), string(job.get("error_file"))
        files = tuple(filter(None, (output, errors)))
        status = BatchStatus(id, word, Phase.ENDED, good, bad, files=files)
        # However the job ended, what succeeded is billed, and must not be sent again.
        if (good and not output) or (word == "success" and not files):
            return replace(status, phase=Phase.WRAPPING_UP)
        if word == "failed" and not files and (causes := mappings(job.get("errors"))):
            return replace(status, failure=self._failure(400, causes[0]))
        return status if word == "success" else replace(status, failure=not_run(_CUT_SHORT[word]))

    def _entry(self, id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"custom_id": id, "body": body}

    def _first_page(self) -> dict[str, Any]:
        return {"page": 0, "page_size": 100}

    def _page_after(self, query: dict[str, Any], page: dict[str, Any]) -> dict[str, Any] | None:
        # The server may cut the pages shorter than asked, so only an empty one is surely the last.
        has_more = mappings(page.get("data")) and query["page"] + 1 < count(page.get("total"))
        return query | {"page": query["page"] + 1} if has_more else None
