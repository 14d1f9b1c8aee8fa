"""What live calls and batches have in common: one interface, and one way to record a reply."""

import itertools
import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence

from rowpack.exchange import Reply, Request, Tokens
from rowpack.packing.rows import Chunks, Decision, Pack, RowError, Rows, Verdict
from rowpack.packing.step import Step
from rowpack.progress import Progress
from rowpack.running.estimate import Savings
from rowpack.running.plan import Plan
from rowpack.store.records import AnswerStore, Call
from rowpack.usage import Usage, counted, dollars, usage_of

_log = logging.getLogger(f"{__package__}.calls")
_SERVED = re.compile(r'(?<!\\)"model(?:Version)?"\s*:\s*"([^"\\]{1,200})"')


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
        plan: Plan,
        progress: Progress,
        *,
        earlier: Usage | None = None,
        first_pack: int = 1,
    ) -> None:
        """`earlier` is what other processes have spent on the same batch run."""
        self.run, self.progress = run, progress
        self.store, self.plan = store, plan
        self.tally = CallTally(progress)
        self.usage = Usage(cost=None if plan.backend.cost(Tokens(1, 1)) is None else 0.0)
        #: Rows that a reply left in doubt, by reason. A row counts each time.
        self.asked_again = Counter[str]()
        #: What the user should hear of the steps that were used.
        self.notes: set[str] = set()
        #: For the record of method: the wires in use, and the models as providers named them.
        self.wires: set[str] = set()
        self.served: set[str] = set()
        self.pack_numbers = itertools.count(first_pack)
        #: Only a run that was asked in one step, by one process, can be compared.
        self.savings: Savings | None = None
        if earlier and earlier.calls:
            self.usage += earlier
        elif sum(step.purpose == "run" for step in plan.steps) == 1:
            self.savings = Savings(plan.steps[0])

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
        if step.purpose == "run" and not reply.failure:
            self.wires.add(step.wires.packed.name if len(pack.rows) > 1 else "alone")
            self.served.update(named[1] for named in [_SERVED.search(reply.raw)] if named)
        if step.note:
            self.notes.add(step.note)
        if self.savings and step.purpose == "run":
            self.savings.add(step, rows, pack, request, reply, verdicts, usage)
        self.tally.add(pack.id, reply, verdicts, self.usage)
        self.progress.advance(len(verdicts) - verdicts.count(None))
        keys = [rows.keys[row] for row in pack.rows]
        row = rows.positions[pack.rows[_slot_that_shows_spend(verdicts)]]
        self.store.record(
            Call(self.run, step.purpose, pack.id, row, keys, verdicts, request, reply, in_batch)
        )


class Transport(ABC):
    """Carries a step's requests, from a queue of its own. `decide` says what follows a reply."""

    recorder: Recorder

    def in_order(self, steps: Sequence[Step]) -> Sequence[Step]:
        return steps

    @abstractmethod
    async def carry(self, step: Step, chunks: Chunks) -> bool:
        """Get a verdict for each wanted row. False: a batch is pending.

        What stops the run is raised once the replies in flight are recorded.
        """

    @abstractmethod
    async def close(self) -> None: ...


def _slot_that_shows_spend(verdicts: Sequence[Verdict | None]) -> int:
    """The first row that was answered, or else failed, or else just the first."""
    for kind in (str, RowError):
        for slot, verdict in enumerate(verdicts):
            if type(verdict) is kind:
                return slot
    return 0
