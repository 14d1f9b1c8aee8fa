"""What any store does, and the values that go in and come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from rowpack.exchange import Reply, Request
from rowpack.packing.rows import Verdict
from rowpack.packing.step import Purpose


class Call(NamedTuple):
    """A request with its last reply, and what that decided."""

    run: int
    purpose: Purpose
    pack: str
    #: The table's row whose diagnostics show this call's spend.
    row: int
    keys: Sequence[bytes]
    #: None for a row that the call left undecided.
    verdicts: Sequence[Verdict | None]
    request: Request
    reply: Reply
    in_batch: bool = False

    def summary(self, id: int) -> "CallSummary":
        reply, failure = self.reply, self.reply.failure
        about = (failure.kind, failure.status, failure.code, failure.param) if failure else ()
        return CallSummary(id, self.run, self.pack, len(self.keys), reply.finish, reply.id, *about)


class CallSummary(NamedTuple):
    """What a row's diagnostics say of the call that decided it."""

    id: int
    run: int
    pack: str
    size: int
    finish: str
    response_id: str | None
    failure: str | None = None
    status: int | None = None
    code: str | None = None
    param: str | None = None


class StoredVerdict(NamedTuple):
    verdict: Verdict
    call: CallSummary
    #: The row's slot in its pack, from 0.
    slot: int

    @property
    def is_answer(self) -> bool:
        return type(self.verdict) is str

    def stands_in(self, run: int) -> bool:
        """An answer holds for every run. A row that failed is tried again by the next."""
        return type(self.verdict) is str or self.call.run == run


class StoredJobs(NamedTuple):
    """The jobs that a store has asked."""

    #: By fingerprint, each run's settings. Both are in the order in which they came.
    settings: Mapping[str, Sequence[Mapping[str, Any]]]
    #: One of a job's requests, if any is kept.
    request: Callable[[str], str | None] = lambda job: None


class Correction(NamedTuple):
    """A person's answer. It is stored under a hash of the row's text in `columns`."""

    columns: tuple[str, ...]
    #: The value, or the values by field.
    values: Any
    is_random: bool


class AnswerStore(ABC):
    def __init__(self) -> None:
        #: For a row whose attached file was edited after it was keyed, the key of what was sent.
        #: `find` and `record` use that in its place.
        self.moved: dict[bytes, bytes] = {}

    def as_moved(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        return list(map(self.moved.get, keys, keys)) if self.moved else keys

    @abstractmethod
    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        """Each key's latest verdict, from any run."""

    @abstractmethod
    def record(self, call: Call) -> None:
        """Keep a call. Raises `StoreError` if it is not safely saved; it can be found even so."""

    @abstractmethod
    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        """(row, input, output, cached and reasoning tokens, seconds), in the order of the rows."""

    def holding(self, keys: Iterable[bytes]) -> AbstractContextManager[object]:
        """Keep other processes from asking these rows meanwhile, if any share the store."""
        self.moved.clear()
        return nullcontext()
