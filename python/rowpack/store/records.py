"""What any store does, and the values that go in and come out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from rowpack.exchange import Reply, Request
from rowpack.packing.rows import Rows, Verdict
from rowpack.store.jobs import KnownJob
from rowpack.store.reviews import ReviewLog
from rowpack.store.rulings import Ruling, Rulings
from rowpack.store.spellings import served_by


class Call(NamedTuple):
    """A request with its last reply, and what that decided."""

    run: int
    #: What its spend is listed under.
    account: str
    pack: str
    #: The table's row whose diagnostics show this call's spend.
    row: int
    keys: Sequence[bytes]
    #: None for a row that the call left undecided.
    verdicts: Sequence[Verdict | None]
    request: Request
    reply: Reply
    in_batch: bool = False
    sureness: str | None = None

    def summary(self, id: int) -> "CallSummary":
        reply, failure = self.reply, self.reply.failure
        about = (failure.kind, failure.status, failure.code, failure.param) if failure else ()
        own = CallSummary(id, self.run, self.pack, len(self.keys), reply.finish, reply.id, *about)
        return own if failure else own._replace(served=served_by(reply.raw), sureness=self.sureness)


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
    #: The model, as the provider named it.
    served: str | None = None
    #: What `packing.sureness` made of its log probabilities.
    sureness: str | None = None


class StoredVerdict(NamedTuple):
    verdict: Verdict
    call: CallSummary
    #: The row's slot in its pack, from 0.
    slot: int

    @property
    def is_answer(self) -> bool:
        return type(self.verdict) is str

    def is_withdrawn(self, rulings: Rulings) -> bool:
        return rulings.withdraws(self.call.run, self.call.id, self.call.size)

    def stands_in(self, run: int) -> bool:
        """An answer holds for every run. A row that failed is tried again by the next."""
        return type(self.verdict) is str or self.call.run == run


class RunSetup(NamedTuple):
    """All that it takes to read a run's answers without its job."""

    job: KnownJob
    #: The model's name, as messages show it.
    model: str
    #: The fields of the run's `Layout`.
    layout: Mapping[str, Any]
    #: Each stage's set-up, by its name.
    stages: Mapping[str, Any]


class AnswerStore(ABC):
    #: Whether it keeps the rows too, for `rowpack status`.
    shows_rows = False
    #: None if its rows cannot be reviewed.
    reviews: ReviewLog | None = None

    @abstractmethod
    def jobs(self) -> Sequence[KnownJob]:
        """Oldest first."""

    @abstractmethod
    def add_job(self, job: KnownJob) -> None: ...

    @abstractmethod
    def has_replies(self, job: str) -> bool:
        """Whether anything has been paid for under this fingerprint."""

    @abstractmethod
    def begin(self, setup: RunSetup, suffixes: Sequence[str], kind: str, in_batches: bool) -> int:
        """Start a `run` or a `tune`, and return its number."""

    @abstractmethod
    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        """Each key's latest verdict, from any run, unless a ruling has withdrawn it."""

    @abstractmethod
    def record(self, call: Call) -> None:
        """Keep a call. Raises `StoreError` if it is not safely saved; it can be found even so."""

    @abstractmethod
    def reply_text(self, call: CallSummary) -> str | None: ...

    @abstractmethod
    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        """(row, input, output, cached and reasoning tokens, seconds), in the order of the rows."""

    def fruitless_replies(self, job: str) -> Sequence[str]:
        """The short replies to a job's packs that answered no row."""
        return ()

    def save_report(self, run: int, kind: str, report: object) -> None:  # noqa: B027
        """Keep what a run found."""

    def report(self, job: str, kind: str) -> dict[str, Any] | None:
        """A job's latest report of one kind."""
        return None

    def rulings(self, job: str) -> Rulings:
        return Rulings()

    def add_ruling(self, job: str, ruling: Ruling) -> None:
        raise NotImplementedError("only a store that makes calls has rulings")

    def add_rows(self, run: int, rows: Rows) -> None:  # noqa: B027
        """Keep a run's rows, if it `shows_rows`."""

    def holding(self, keys: Iterable[bytes]) -> AbstractContextManager[object]:
        """Keep other processes from asking these rows meanwhile, if any share the store."""
        return nullcontext()
