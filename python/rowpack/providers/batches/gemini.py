"""Gemini's batches, on the Gemini API. Vertex AI's differ, and are not offered."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import IO, Any

from rowpack import limits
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
    retried,
    segment,
)
from rowpack.providers.dialects.common import count, mapping, mappings, string

_CUT_SHORT = {"EXPIRED": "expired", "CANCELLED": "was cancelled"}
_GRPC_STATUSES = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 16: 401}
# What these fields hold is the user's own, names included.
_USERS_OWN = {
    "response_json_schema",
    "response_schema",
    "parameters_json_schema",
    "parameters",
    "schema",
    "labels",
}


class GeminiBatches(BatchApi):
    # Gemini states no limit on requests. This one bounds the memory that a batch takes here.
    limits = BatchLimits(requests=200_000, bytes=2_000_000_000, batches=100)
    unready_states = ("processing",)

    async def upload(self, label: str, file: IO[bytes]) -> str:
        uploaded = await retried(lambda: self._transfer(label, file))
        return await self._wait_until_ready(string(uploaded.get("name")), uploaded)

    async def create(self, submission: Submission, file: IO[bytes]) -> str:
        model = self.backend.dialect.chat_path(self.backend.name).rpartition(":")[0]
        batch = {"displayName": submission.label, "inputConfig": {"fileName": submission.file}}
        return await self._create(f"{model}:batchGenerateContent", "name", json={"batch": batch})

    async def find(self, submission: Submission, others: Collection[str]) -> str | Search:
        query: dict[str, Any] = {"pageSize": 100}
        while True:
            page = await self.calls.json("GET", "/batches", params=query)
            for batch in mappings(page.get("operations")):
                about = mapping(batch.get("metadata"))
                file = mapping(about.get("inputConfig")).get("fileName")
                if about.get("displayName") == submission.label or (
                    file and file == submission.file
                ):
                    return string(batch.get("name"))
            token = string(page.get("nextPageToken"))
            if token in ("", query.get("pageToken")):
                return Search.ABSENT
            query["pageToken"] = token

    async def poll(self, id: str) -> BatchStatus:
        batch = await self.calls.json("GET", _batch_path(id))
        about = mapping(batch.get("metadata"))
        state = string(about.get("state")).removeprefix("BATCH_STATE_").removeprefix("JOB_STATE_")
        counts = mapping(about.get("batchStats"))
        outputs = mapping(about.get("output")) | mapping(batch.get("response"))
        file = string(outputs.get("responsesFile"))
        status = BatchStatus(
            id,
            state.lower() or "pending",
            Phase.ENDED,
            _number(counts.get("successfulRequestCount")),
            _number(counts.get("failedRequestCount")),
            files=(file,) if file else (),
            inline=tuple(
                mappings(mapping(outputs.get("inlinedResponses")).get("inlinedResponses"))
            ),
        )
        if state == "SUCCEEDED":
            return status if file or status.inline else replace(status, phase=Phase.WRAPPING_UP)
        if state in _CUT_SHORT:
            return replace(status, failure=not_run(_CUT_SHORT[state]))
        if state == "FAILED" or (batch.get("done") and batch.get("error")):
            error = mapping(batch.get("error")) or {"message": "the batch failed"}
            return replace(status, word="failed", failure=self._failure(_http_status(error), error))
        is_over = batch.get("done") or state == "PARTIALLY_SUCCEEDED"
        return status if is_over else replace(status, phase=Phase.RUNNING)

    async def cancel(self, id: str) -> None:
        await self.calls.json("POST", f"{_batch_path(id)}:cancel")

    def _entry(self, id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"key": id, "request": _in_snake_case(body)}

    def _result(self, entry: dict[str, Any]) -> tuple[Any, Reply]:
        sent = mapping(entry.get("metadata"))
        id = entry.get("key") or sent.get("key") or sent.get("custom_id")
        if entry.get("response"):
            return id, self._read(200, entry["response"])
        if error := mapping(entry.get("error") or entry.get("status")):
            return id, self._read(_http_status(error), {"error": error})
        if "candidates" in entry or "promptFeedback" in entry:
            return id, self._read(200, entry)
        return id, Reply.failed(
            Failure("server", "the result line holds neither a reply nor an error")
        )

    def _download_path(self, name: str) -> str:
        return f"{self._upload_path(name)}:download?alt=media"

    async def _transfer(self, label: str, file: IO[bytes]) -> dict[str, Any]:
        size = file_size(file)
        target = await self._start_upload(label, size)
        for offset in range(0, size, limits.UPLOAD_PIECE_BYTES):
            file.seek(offset)
            piece = file.read(limits.UPLOAD_PIECE_BYTES)
            command = "upload, finalize" if offset + len(piece) == size else "upload"
            headers = {"x-goog-upload-offset": str(offset), "x-goog-upload-command": command}
            reply = await self.calls.once(
                "POST", target, len(piece), content=piece, headers=headers
            )
        if reply.headers.get("x-goog-upload-status", "final") != "final":
            raise self.calls.garbled("no word that the upload is whole")
        return mapping(self.calls.object_in(reply).get("file"))

    async def _start_upload(self, label: str, size: int) -> str:
        root, _, version = self.backend.session.base_url.rpartition("/")
        if self.backend.session.base_url == self.backend.session.origin:
            root, version = self.backend.session.origin, "v1beta"
        started = await self.calls.once(
            "POST",
            f"{root}/upload/{version}/files",
            json={"file": {"display_name": label}},
            headers={
                "x-goog-upload-protocol": "resumable",
                "x-goog-upload-command": "start",
                "x-goog-upload-header-content-length": str(size),
                "x-goog-upload-header-content-type": "application/jsonl",
            },
        )
        # Behind a gateway the header names Google's own host, which must not get the gateway's key.
        given = re.sub("^https?://[^/]*", "", started.headers.get("x-goog-upload-url", ""))
        if not given.startswith("/"):
            raise self.calls.garbled("no address to upload to")
        return self.backend.session.origin + given


def _in_snake_case(value: Any) -> Any:
    """A batch file is refused if its fields are in camel case, which live calls accept."""
    if isinstance(value, list):
        return [_in_snake_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = ((_snake(name), item) for name, item in value.items())
    return {name: item if name in _USERS_OWN else _in_snake_case(item) for name, item in renamed}


@lru_cache(maxsize=256)
def _snake(name: str) -> str:
    return re.sub("(?<=[a-z0-9])([A-Z])", r"_\1", name).lower()


def _batch_path(id: str) -> str:
    return f"/batches/{segment(id.removeprefix('batches/'))}"


def _http_status(error: dict[str, Any]) -> int:
    """Codes here are gRPC's, except when they are HTTP's."""
    code = count(error.get("code"))
    return code if code >= 400 else _GRPC_STATUSES.get(code, 500)


def _number(value: Any) -> int:
    """Counts come as strings."""
    is_digits = isinstance(value, str) and re.fullmatch("[0-9]{1,12}", value)
    return int(value) if is_digits else count(value)
