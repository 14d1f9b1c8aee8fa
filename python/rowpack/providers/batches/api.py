"""The life of a batch, in no provider's words: write, upload, create, poll, read, clean up."""

import asyncio
import json
import os
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import IO, Any, ClassVar, TypeVar
from urllib.parse import quote

from rowpack import limits
from rowpack.errors import ProviderError
from rowpack.exchange import Failure, Reply, Request
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects import read_reply
from rowpack.providers.dialects.common import string
from rowpack.providers.dialects.failures import classify
from rowpack.providers.http import Response, TransportError
from rowpack.providers.signing import KeyFunctionFailed

#: The failure code of a request that never ran, and so was not billed.
NOT_RUN = "not_run"

T = TypeVar("T")

ATTEMPTS = 4
_FILE_POLLS = 60
_LONGEST_PAUSE = 60.0
_CALL_SECONDS = 120.0
_SLOWEST_BYTES_PER_SECOND = 50_000
# Gemini's status of a batch can hold its results.
_LARGEST_OBJECT = 256 * 2**20

# JSON allows these raw, but some readers take them for the end of a line.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_decode = json.JSONDecoder(strict=False).decode


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """The most that one batch may hold, and the most batches at once."""

    requests: int
    bytes: int
    batches: int = 100


@dataclass(frozen=True, slots=True)
class Submission:
    """What is saved before a batch is created, so that the batch can be found again."""

    #: Unique, and the start of each of its requests' ids.
    label: str
    requests: int
    #: Seconds since the epoch, by our clock.
    sent_at: float
    #: The uploaded file, where the provider takes one.
    file: str | None = None


class Phase(Enum):
    RUNNING = auto()
    #: The provider says that it has succeeded, but does not yet say where the results are.
    WRAPPING_UP = auto()
    ENDED = auto()


class Search(Enum):
    """How the search for a lost batch can end, other than with its id."""

    ABSENT = auto()
    #: A running batch may be ours; only its results will tell.
    UNSURE = auto()


@dataclass(frozen=True, slots=True)
class BatchStatus:
    id: str
    #: The provider's own word for the state, to show.
    word: str
    phase: Phase
    succeeded: int = 0
    failed: int = 0
    #: Why requests without a result line have none. None if each should have one.
    failure: Failure | None = None
    #: The lines, from 1, for which the provider rejected the whole file.
    rejected: Mapping[int, Failure] = field(default_factory=dict)
    #: Where the results are.
    files: tuple[str, ...] = ()
    inline: tuple[dict[str, Any], ...] = ()


def line_id(label: str, line: int) -> str:
    """A request's id. It holds the label, since Anthropic has nowhere else to put one."""
    return f"{label}-{line}"


def line_number(label: str, id: str) -> int | None:
    """The inverse of `line_id`; None for an id that is not this batch's."""
    digits = id.removeprefix(f"{label}-")
    if digits.isascii() and digits.isdigit() and len(digits) < 10:
        return int(digits) if line_id(label, int(digits)) == id else None
    return None


def not_run(why: str) -> Failure:
    return Failure("server", f"the batch {why} before this request ran", code=NOT_RUN)


class BatchFault(ProviderError):
    """A call to a batch API failed. `unsure` is True if it may have taken effect all the same."""

    def __init__(self, failure: Failure, unsure: bool = False) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.unsure = unsure

    @property
    def is_passing(self) -> bool:
        return self.failure.meaning == "passing"


class ApiCalls:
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
        except KeyFunctionFailed as error:
            raise BatchFault(Failure("auth", str(error))) from None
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
            pause = limits.FIRST_PAUSE * 2 ** (number - 1) * random.uniform(0.75, 1.25)
            await asyncio.sleep(min(max(pause, fault.failure.retry_after or 0), _LONGEST_PAUSE))
    return await attempt()


class BatchApi(ABC):
    """One provider's batches. The backend must be open for all but `line`.

    A call that fails raises `BatchFault`.
    """

    limits: ClassVar[BatchLimits]
    #: The states of an upload that no batch can use yet.
    unready_states: ClassVar[tuple[str, ...]] = ()

    def __init__(self, backend: ChatBackend) -> None:
        self.backend = backend
        self.calls = ApiCalls(backend)

    def line(self, id: str, request: Request) -> bytes:
        """One request as a line of the batch's file."""
        text = _encode(self._entry(id, self.backend.build(request)))
        if not text.isascii():
            for character in _LINE_BREAKS:
                text = text.replace(character, f"\\u{ord(character):04x}")
        return text.encode("utf-8", "backslashreplace") + b"\n"

    @abstractmethod
    async def upload(self, label: str, file: IO[bytes]) -> str | None:
        """Hand the lines over, if the provider takes them before `create`. This is not billed."""

    @abstractmethod
    async def create(self, submission: Submission, file: IO[bytes]) -> str:
        """Start the batch and return its id. After an `unsure` fault, `find` it before a retry."""

    @abstractmethod
    async def find(self, submission: Submission, others: Collection[str]) -> str | Search:
        """Look for a batch whose creation went unrecorded. `others` are the ids of known ones."""

    @abstractmethod
    async def poll(self, id: str) -> BatchStatus: ...

    @abstractmethod
    async def cancel(self, id: str) -> None: ...

    async def download(self, status: BatchStatus, file: IO[bytes]) -> None:
        """Write an ended batch's result lines to `file`."""
        for entry in status.inline:
            file.write(json.dumps(entry).encode() + b"\n")
        for name in status.files:
            await self.calls.download(self._download_path(name), file)

    def results(self, file: IO[bytes]) -> Iterator[tuple[str | None, Reply]]:
        """Each readable line's id, if it has one, and its reply, priced at batch rates."""
        file.seek(0)
        for line in file:
            try:
                raw = self.backend.session.mask(line.decode("utf-8-sig"), is_answer=True)
                entry = _decode(raw)
            except (ValueError, RecursionError):
                continue
            if not isinstance(entry, dict):
                continue
            id, reply = self._result(entry)
            failure = reply.failure and self.backend.explain(reply.failure)
            raw = self.backend.session.mask(raw) if failure else raw
            cost = self.backend.batch_cost(reply)
            yield string(id) or None, replace(reply, failure=failure, cost=cost, raw=raw.strip())

    async def clean_up(self, submission: Submission) -> None:
        """Delete the upload of a batch that is over. A provider drops it in time anyway."""
        if submission.file:
            with suppress(BatchFault):
                await self.calls.once("DELETE", self._upload_path(submission.file))

    async def _wait_until_ready(self, name: str, file: dict[str, Any]) -> str:
        """The name of an upload, once the provider has taken it in."""
        for number in range(_FILE_POLLS):
            state = string(file.get("state") or file.get("status")).lower()
            if not name or state in ("failed", "error"):
                raise self.calls.garbled("word that the upload failed")
            if state not in self.unready_states:
                return name
            await asyncio.sleep(limits.FIRST_PAUSE * min(number, 20))
            file = await self.calls.json("GET", self._upload_path(name))
        raise self.calls.garbled("no word that the upload is ready")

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
        """A batch's own error, sorted and explained like a request's."""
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


def file_size(file: IO[bytes]) -> int:
    return file.seek(0, os.SEEK_END)
