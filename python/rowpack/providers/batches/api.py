"""The life of a batch job: write, upload, create, poll, read, clean up."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, ClassVar
from urllib.parse import quote

from rowpack.exchange import Failure, Reply, Request
from rowpack.providers.batches.calls import BatchFault, Calls, retried
from rowpack.providers.batches.jobs import Limits, Order, Search, Status
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects import read_reply
from rowpack.providers.dialects.common import string

# A shorter key is a dummy, such as "EMPTY", and masking it would damage answers.
_SHORTEST_REAL_KEY = 12
# JSON allows these raw, but some readers take them for the end of a line.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_decode = json.JSONDecoder(strict=False).decode


class BatchApi(ABC):
    """One provider's batches. The backend must be open for all but `line`.

    A call that fails raises `BatchFault`.
    """

    limits: ClassVar[Limits]

    def __init__(self, backend: ChatBackend) -> None:
        self.backend = backend
        self.calls = Calls(backend)

    def line(self, id: str, request: Request) -> bytes:
        """One request as a line of the job's file."""
        text = _encode(self._entry(id, self.backend.body(request)))
        if not text.isascii():
            for character in _LINE_BREAKS:
                text = text.replace(character, f"\\u{ord(character):04x}")
        return text.encode("utf-8", "backslashreplace") + b"\n"

    @abstractmethod
    async def upload(self, label: str, file: IO[bytes]) -> str | None:
        """Hand the lines over, if the provider takes them before `create`. This is not billed."""

    @abstractmethod
    async def create(self, order: Order, file: IO[bytes]) -> str:
        """Start the job and return its id. After an `unsure` fault, `find` it before any retry."""

    @abstractmethod
    async def find(self, order: Order, others: Collection[str]) -> str | Search:
        """Look for a job whose creation went unrecorded. `others` are known to be other jobs."""

    @abstractmethod
    async def poll(self, id: str) -> Status: ...

    @abstractmethod
    async def cancel(self, id: str) -> None: ...

    async def download(self, status: Status, file: IO[bytes]) -> None:
        """Write an ended job's result lines to `file`."""
        for entry in status.inline:
            file.write(json.dumps(entry).encode() + b"\n")
        for name in status.files:
            await self.calls.download(self._download_path(name), file)

    def results(self, file: IO[bytes]) -> Iterator[tuple[str | None, Reply]]:
        """Each readable line's id, if it has one, and its reply, priced at batch rates."""
        file.seek(0)
        for line in file:
            try:
                raw = self.backend.session.mask(line.decode("utf-8-sig"), _SHORTEST_REAL_KEY)
                entry = _decode(raw)
            except (ValueError, RecursionError):
                continue
            if not isinstance(entry, dict):
                continue
            id, reply = self._result(entry)
            failure = reply.failure and self.backend.explain(reply.failure)
            raw = self.backend.session.mask(raw) if failure else raw
            # Text that came with no count of tokens has an unknown cost, not none.
            is_counted = reply.tokens.input or reply.tokens.output or not reply.text
            cost = self.backend.cost(reply.tokens, batch=True) if is_counted else None
            yield string(id) or None, replace(reply, failure=failure, cost=cost, raw=raw.strip())

    async def clean_up(self, order: Order) -> None:
        """Delete the upload of a job that is over. A provider drops it in time anyway."""
        if order.file:
            with suppress(BatchFault):
                await self.calls.once("DELETE", self._upload_path(order.file))

    @abstractmethod
    def _entry(self, id: str, body: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _result(self, entry: dict[str, Any]) -> tuple[Any, Reply]: ...

    @abstractmethod
    def _download_path(self, name: str) -> str: ...

    def _upload_path(self, name: str) -> str:
        return f"/files/{segment(name.removeprefix('files/'))}"

    def _read(self, status: int, body: Any) -> Reply:
        return read_reply(self.backend.dialect, status, {}, body)

    def _failure(self, status: int, error: Any) -> Failure:
        """A job's own error, sorted and explained like a request's."""
        failure = self._read(status, {"error": error}).failure
        assert failure is not None
        return self.backend.explain(failure)

    async def _create(self, target: str, id_field: str, **options: Any) -> str:
        async def attempt() -> str:
            created = self.calls.object_in(await self.calls.once("POST", target, **options))
            if id := string(created.get(id_field)):
                return id
            raise self.calls.garbled("no id for the new batch")

        return await retried(attempt, repeatable=False)


def segment(name: str) -> str:
    """A provider's name for something, made safe as one step of a path."""
    return quote(name, safe="").replace("..", "%2E%2E")


def size_of(file: IO[bytes]) -> int:
    return file.seek(0, os.SEEK_END)
