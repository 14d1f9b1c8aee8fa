"""The one way to record a reply, and the interface that live calls and batches share."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence

from rowpack.exchange import Failure, Reply, Request, Tokens
from rowpack.packing.rows import Chunks, Decision, Pack, RowError, RowFault, Rows, Verdict
from rowpack.packing.step import CHECKS, Step
from rowpack.packing.sureness import sureness
from rowpack.progress import Progress
from rowpack.run.savings import Savings
from rowpack.store.records import AnswerStore, Call
from rowpack.usage import Usage, counted, dollars, usage_of

_log = logging.getLogger(f"{__package__}.calls")


class Notes(list[str]):
    """What a run decided that the user should know. Each is passed on as it arises."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify

    def add(self, *texts: str) -> None:
        for text in texts:
            if text not in self:
                self.append(text)
                logging.getLogger(__name__).info("%s", text)
                self._notify(text)


class CallTally:
    """A line in the log for each call, and the totals beside the bar."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._failed = 0
        #: Requests that were repeated after a rate limit or a fault.
        self.retries = 0

    def add(
        self, pack: str, reply: Reply, verdicts: Sequence[Verdict | None], total: Usage
    ) -> None:
        """`total` is the run's spend, this call included."""
        failed = sum(type(verdict) is RowError for verdict in verdicts)
        self._failed += failed
        self.retries += reply.retries
        tokens = total.input_tokens + total.output_tokens
        spent = counted(tokens, "token") if total.cost is None else dollars(total.cost)
        self._progress.totals = f"{spent}, {self._failed:,} failed"
        if _log.isEnabledFor(logging.INFO):
            again = verdicts.count(None)
            _log.info(
                "Pack %s: %d answered, %d failed, %d to ask again; %s in %.2f s; %s.",
                *(pack, len(verdicts) - failed - again, failed, again),
                *(reply.failure.kind if reply.failure else "replied", reply.seconds),
                usage_of(reply),
            )


class Recorder:
    """Saves and counts every call of a run, whichever transport carried it."""

    def __init__(
        self,
        store: AnswerStore,
        run: int,
        first: Step,
        progress: Progress,
        earlier: Usage | None = None,
        last_pack: int = 0,
    ) -> None:
        """`first` is the job's own step. Other processes spent `earlier` on the same batch run."""
        self.run, self.progress = run, progress
        self.store = store
        self.tally = CallTally(progress)
        self.usage = Usage(cost=None if first.backend.cost(Tokens(1, 1)) is None else 0.0)
        #: Rows that a reply left in doubt, by reason. A row counts each time.
        self.asked_again = Counter[str]()
        #: What the user should hear of the steps that were used.
        self.notes: set[str] = set()
        #: The wires in which rows got their first answers.
        self.wires: set[str] = set()
        self.pack_numbers = itertools.count(last_pack + 1)
        #: Only what one process has asked can be compared.
        self.savings = None if earlier and earlier.calls else Savings(first)
        self.usage += earlier or Usage()

    def record(
        self,
        step: Step,
        rows: Rows,
        pack: Pack,
        request: Request,
        reply: Reply,
        decision: Decision,
        *,
        in_batch: bool = False,
    ) -> None:
        """Raises `StoreError` if the call is not safely saved. It is counted even so."""
        verdicts, usage = decision.verdicts, usage_of(reply)
        self.usage += usage
        self.asked_again.update(decision.doubts)
        if step.note:
            self.notes.add(step.note)
        if not step.key_suffix and not reply.failure:
            self.wires.add(step.wires.packed.name if len(pack.rows) > 1 else "alone")
            if self.savings:
                self.savings.add(step, rows, pack, request, reply, verdicts, usage)
        elif step.billed_to == CHECKS and self.savings:
            self.savings.add_check(step, verdicts, usage)
        self.tally.add(pack.id, reply, verdicts, self.usage)
        self.progress.advance(len(verdicts) - verdicts.count(None))
        keys = [rows.keys[row] for row in pack.rows]
        row = rows.positions[pack.rows[_slot_that_shows_spend(verdicts)]]
        call = Call(
            self.run, step.billed_to, pack.id, row, keys, verdicts, request, reply, in_batch
        )
        self.store.record(call._replace(sureness=sureness(step.wires, reply, verdicts)))


class Pending(Exception):
    """A batch is out, and the run was told not to wait for it."""


class Transport(ABC):
    """Carries a step's requests, from a queue of its own. `decide` says what follows a reply."""

    @abstractmethod
    async def carry(self, step: Step, chunks: Chunks) -> None:
        """Get a verdict for each wanted row. Raises `Pending` while a batch is out.

        What stops the run is raised once the replies in flight are recorded.
        """


def written(step: Step, rows: Rows, pack: Sequence[int]) -> tuple[Request, Reply | None]:
    """A pack's request; or for a row that can no longer be sent, the reply that fails it."""
    try:
        return step.request(rows, pack), None
    except RowFault as fault:
        return Request(()), Reply.failed(Failure("bad_request", str(fault)), unsent=True)


def _slot_that_shows_spend(verdicts: Sequence[Verdict | None]) -> int:
    """The first row that was answered, or else failed, or else just the first."""
    for kind in (str, RowError):
        for slot, verdict in enumerate(verdicts):
            if type(verdict) is kind:
                return slot
    return 0
