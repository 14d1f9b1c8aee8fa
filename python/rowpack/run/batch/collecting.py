"""Looking at a batch that is out, and bringing an ended one's lines to their packs.

What follows from a line:

    a reply, or a fault of the request    `decide` says, as in a live run
    a refusal that teaches a setting      the same pack again, written the new way
    no credit                             the same pack again, once the user resumes
    not run, while others were            the same pack again
    a rate limit, a server's fault,       the same pack again, `retries` times; then its rows
    or no line at all                     fail, unsplit
    a server's fault, time after time     the pack is split, since one row may be the cause
    the batch failed for good             its rows fail, unsplit
"""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

from rowpack import limits
from rowpack.errors import RunStopped, StoreError, printable
from rowpack.exchange import BATCH_FAILED, Failure, Reply, Request
from rowpack.options import Options
from rowpack.packing.breaker import Breaker
from rowpack.packing.recovery import count_answers, decide, row_errors
from rowpack.packing.rows import Decision, Pack, Rows
from rowpack.packing.sizing import WireTrial
from rowpack.packing.step import Step
from rowpack.providers.batches.api import (
    NOT_RUN,
    BatchApi,
    BatchFault,
    BatchStatus,
    Search,
    line_number,
)
from rowpack.providers.dialects.common import RequestSettings
from rowpack.providers.ledger import Ledger
from rowpack.run.recorder import Recorder
from rowpack.store.batches import (
    PAGE_PACKS,
    Batch,
    BatchQueue,
    Learned,
    QueuedPack,
    rows_of,
    spell_settings,
    wires_of,
    with_settings,
)
from rowpack.store.sqlite import SqliteStore

_LONGEST_PAUSE = 60.0
# After a batch gets through, a queue that once refused is offered this much more.
_GROWTH = 1.5
#: Waves in which the server fails on a pack before its rows are suspected.
_FAULTS_OF_A_SUSPECT = 2
_NO_LINE = Failure("server", "the batch's results hold no readable line for this request")
#: Is given a pack and its reply, or None if it has no line. The pack then leaves the queue.
Settle = Callable[[QueuedPack, Reply | None], None]


class NoResults(Exception):
    """The provider says that requests succeeded, but does not hand their results over."""


@dataclass(frozen=True)
class Work:
    """What sending and collecting one step's batches both need."""

    trial: WireTrial
    job: str
    options: Options
    api: BatchApi
    queue: BatchQueue
    learned: Learned
    recorder: Recorder
    breaker: Breaker
    #: The ledger, if the run has a `max_cost`.
    cap: Ledger | None

    @property
    def step(self) -> Step:
        return self.trial.step

    def count_failure(self, failure: Failure, size: int) -> None:
        """Only a run with no reply at all is doubted, since a wave's failures are read together."""
        is_rejection = failure.kind == "bad_request" and failure.concerns_rows
        is_telling = not (self.breaker.has_answers or self.breaker.has_succeeded) and (
            is_rejection or (_is_server_fault(failure) and self.breaker.has_many_rows_left)
        )
        self.breaker.see_failure(failure, is_telling=is_telling, is_probe=is_telling and size == 1)

    def settings_of(self, batch: Batch) -> RequestSettings:
        return with_settings(self.api.backend.settings, batch.about["settings"])

    def adapt(self, batch: Batch, request: Request, failure: Failure) -> bool:
        """Whether a refusal has taught the backend to write this request in another way."""
        with self.learning():
            return self.api.backend.adapt(self.settings_of(batch), request, failure)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Keep for the next process what the backend learns meanwhile."""
        before = spell_settings(self.api.backend.settings)
        yield
        if changed := spell_settings(self.api.backend.settings).items() - before.items():
            self.learned.settings |= dict(changed)
            self.save_learned()

    def save_learned(self) -> None:
        self.queue.save_learned(self.recorder.run, self.learned)


def _is_server_fault(failure: Failure) -> bool:
    """Whether the server tried this very request, and failed on it."""
    return failure.kind == "server" and bool(failure.status) and failure.code != NOT_RUN


def pauses() -> Iterator[float]:
    pause = limits.FIRST_PAUSE
    while True:
        yield pause
        pause = min(1.5 * pause, _LONGEST_PAUSE)


async def look(api: BatchApi, queue: BatchQueue, batch: Batch) -> BatchStatus:
    try:
        status = await api.poll(batch.name)
    except BatchFault as fault:
        if fault.failure.status != 404:
            raise
        raise RunStopped(
            f"{api.backend.provider.label} does not know batch {batch.name}. Use a key of the "
            "account that sent it. If it was deleted, give it up with `rowpack cancel --forget`.",
            "not_found",
        ) from None
    word = printable(status.word[:40]).strip() or "running"
    batch.word, batch.done = word, min(status.succeeded + status.failed, batch.requests)
    queue.save(batch)
    return status


async def find_lost(api: BatchApi, queue: BatchQueue, batch: Batch) -> bool:
    """Look for a batch with no id. If it was never created, its packs wait again: False."""
    others = [other.remote for other in queue.batches() if other.remote]
    deadline, pause = time.monotonic() + limits.LISTING_SECONDS, limits.LISTING_SECONDS / 32
    while (found := await api.find(batch.submission, others)) is Search.ABSENT:
        if time.monotonic() >= deadline:
            await api.clean_up(batch.submission)  # with its file gone, a late create fails
            queue.close(batch)
            return False
        await asyncio.sleep(pause)
        pause = min(2 * pause, limits.LISTING_SECONDS / 4)
    if isinstance(found, str):
        batch.remote = found
        queue.save(batch)
    return True


async def collect(
    api: BatchApi, store: SqliteStore, batch: Batch, status: BatchStatus, settle: Settle
) -> None:
    """Settle the successes, then the failures, then the packs with no line.

    So the first success of a repeated id wins, and after a crash only the rest are settled.
    """
    queue = BatchQueue(store)
    with scratch_file(store) as file:
        try:
            await api.download(status, file)
        except BatchFault as fault:
            if fault.failure.kind == "not_found":
                raise NoResults from None
            raise
        # Asking again because of a proxy's error page would pay for the whole batch twice.
        if status.files and status.succeeded > 1 and not any(_lines(api, batch, file)):
            raise NoResults
        for is_good in (True, False):
            if queue.count_in(batch).packs:
                lines = _lines(api, batch, file)
                alike = (line for line in lines if (line[1].failure is None) is is_good)
                await _settle_all(store, batch, alike, settle)
    await _settle_all(store, batch, ((line, None) for line in queue.lines_in(batch)), settle)
    await api.clean_up(batch.submission)


@contextmanager
def scratch_file(store: SqliteStore) -> Iterator[IO[bytes]]:
    """Room for a batch's lines. It lies beside the store, since /tmp is often memory."""
    folder = store.database.beside("").parent
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        raise StoreError(
            f"Cannot write a batch's lines in {folder}: {error.strerror}. Free some space and run "
            "the same job again; nothing is lost."
        ) from None


async def settle_batch(work: Work, batch: Batch, status: BatchStatus) -> None:
    """Take an ended batch out of the queue, and raise if what it says must stop the run."""
    failure = status.failure
    if failure and not (status.files or status.inline) and is_crowded(batch, failure):
        await work.api.clean_up(batch.submission)
        _send_less(work, batch, failure)
        return
    settler = _Settler(work, batch, status)
    await collect(work.api, work.queue.store, batch, status, settler.settle)
    if settler.has_progress:
        work.learned.room = work.learned.room and min(int(work.learned.room * _GROWTH), 2**53)
    if not work.trial.is_open:
        work.learned.follows[work.step.backend.label] = work.step.safer_wires is not None
    work.save_learned()
    work.queue.close(batch)
    if settler.fatal:
        raise RunStopped(settler.fatal.message, settler.fatal.kind)


def is_crowded(batch: Batch, failure: Failure) -> bool:
    """Whether a batch that was refused as a whole may get through later, or in parts."""
    return failure.kind == "rate_limit" or (failure.kind == "context_length" and batch.requests > 1)


def _send_less(work: Work, batch: Batch, failure: Failure) -> None:
    work.queue.close(batch)
    if batch.requests == 1 and not batch.ahead:
        raise RunStopped(
            f"The provider's batch queue has no room for even one request: "
            f"{failure.message.rstrip('.')}. Run this again once your other batches have ended.",
            "quota",
        )
    ahead = 0 if failure.kind == "context_length" else batch.ahead
    room = max(ahead, (ahead + batch.bytes) // 2)
    work.learned.room = min(room, work.learned.room or room)
    work.save_learned()
    work.recorder.progress.say(
        f"The provider had no room for {batch.name}: sending less at a time."
    )


class _Settler:
    def __init__(self, work: Work, batch: Batch, status: BatchStatus) -> None:
        self._work, self._batch, self._status = work, batch, status
        self._step = replace(work.step, wires=wires_of(batch, work.step.answer_type))
        # A batch in the safer wire shows that an earlier process has given the cheaper one up.
        self._is_on_trial = self._step.wires.packed.name == work.step.wires.packed.name
        if not self._is_on_trial and work.step.safer_wires:
            work.trial.step = replace(work.step.safer, note="")
        #: Whether the batch decided anything. If so, sending the rest again cannot loop for ever.
        self.has_progress = bool(status.rejected)
        self.fatal: Failure | None = None
        self._unread_successes = status.succeeded

    def settle(self, pack: QueuedPack, reply: Reply | None) -> None:
        if reply and not reply.failure:
            request, settings = self._work.queue.request(pack), self._work.settings_of(self._batch)
            reply = self._work.api.backend.checked(reply, request, settings)
        if reply is None:
            self._settle_absent(pack)
        elif reply.failure:
            if reply.lacks_counts:  # an error in a 200
                self._may_be_billed(pack)
            self._settle_failed(pack, reply, reply.failure)
        else:
            self.has_progress = True
            self._unread_successes -= 1
            if reply.cost is None or reply.may_hide_a_charge:
                self._may_be_billed(pack)
            if reply.finish == "length":
                with self._work.learning():
                    self._work.api.backend.note_thinking(reply, self._work.settings_of(self._batch))
            self._record(pack, reply)

    def _settle_absent(self, pack: QueuedPack) -> None:
        status = self._status
        if failure := status.rejected.get(pack.line):
            self._settle_failed(pack, Reply.failed(failure), failure)
            return
        if status.failure is None or self._unread_successes > 0:
            self._unread_successes -= 1
            self._may_be_billed(pack)
        failure = status.failure or _NO_LINE
        if failure.kind == "bad_request":
            failure = replace(failure, code=BATCH_FAILED)
        self._settle_failed(pack, Reply.failed(failure), failure)

    def _settle_failed(self, pack: QueuedPack, reply: Reply, failure: Failure) -> None:
        work, batch = self._work, self._batch
        is_refused = failure.meaning == "fatal" and not self.has_progress
        if failure.kind == "quota" or is_refused:
            self.fatal = self.fatal or failure
            self._again(pack, reply)
        elif failure.code == NOT_RUN and (self.has_progress or batch.is_cancelled):
            self._again(pack, reply)
        elif failure.meaning == "passing":
            work.count_failure(failure, len(pack.rows))
            if self._split_suspect(pack, reply, failure):
                return
            if pack.tries < work.options.retries:
                self._again(replace(pack, tries=pack.tries + 1), reply)
            else:
                self._record(pack, reply)
        elif work.adapt(batch, work.queue.request(pack), failure):
            self._again(pack, reply)
        else:
            self._record(pack, reply)

    def _split_suspect(self, pack: QueuedPack, reply: Reply, failure: Failure) -> bool:
        work = self._work
        has_worked = work.breaker.has_answers or work.breaker.has_succeeded
        is_server_up = has_worked or failure.status == 500
        is_repeated = pack.tries >= min(work.options.retries, _FAULTS_OF_A_SUSPECT - 1)
        is_own = _is_server_fault(failure) and failure is not self._status.failure
        if not (is_own and is_server_up and is_repeated):
            return False
        decision = decide(self._step, rows_of([pack]), pack.as_pack, reply, blame_rows=True)
        if decision.retries:
            self._record(pack, reply, decision)
        return bool(decision.retries)

    def _again(self, pack: QueuedPack, reply: Reply) -> None:
        """Like a live call that is repeated, it counts as a call only if it was billed."""
        if reply.has_tokens:
            self._record(pack, reply, Decision.none(pack.as_pack))
        self._work.queue.add(self._work.job, replace(pack, is_fresh=False))

    def _record(self, pack: QueuedPack, reply: Reply, decision: Decision | None = None) -> None:
        work, rows = self._work, rows_of([pack])
        decision = decision or decide(self._step, rows, pack.as_pack, reply)
        request = work.queue.request(pack)
        work.recorder.record(
            self._step, rows, pack.as_pack, request, reply, decision, in_batch=True
        )
        failure = reply.failure
        if answers := count_answers(decision):
            work.breaker.see_answers(answers)
        elif failure is None or failure.meaning == "unusable":
            self._count_unusable(rows, pack.as_pack, reply)
        elif failure.meaning == "rejected":
            work.count_failure(failure, len(pack.rows))
        if self._is_on_trial:
            work.trial.see(reply, decision)
            work.recorder.notes.update(filter(None, [work.step.note]))
        # The halves of a suspect are suspects already.
        tries = pack.tries if failure and failure.kind == "server" else 0
        for retry in decision.retries:
            queued = QueuedPack.of(retry, [pack.rows[row] for row in retry.rows], pack.system)
            work.queue.add(work.job, replace(queued, tries=tries))

    def _count_unusable(self, rows: Rows, pack: Pack, reply: Reply) -> None:
        """A pack is as good as a probe where asking its rows alone would change nothing."""
        work, errors = self._work, row_errors(self._step, rows, pack, reply)
        has_more_room = work.api.backend.settings != work.settings_of(self._batch)
        only_thought = reply.finish == "length" and not reply.text and not has_more_room
        is_wire_trusted = not (reply.failure or self._step.safer_wires)
        all_misfit = is_wire_trusted and all(error.reason == "misfit" for error in errors)
        is_telling = not (work.breaker.has_answers or work.breaker.answered)
        is_probe = is_telling and (len(pack.rows) == 1 or only_thought or all_misfit)
        why = errors[0].detail
        work.breaker.see_unusable(reply, why, is_telling=is_telling, is_probe=is_probe)

    def _may_be_billed(self, pack: QueuedPack) -> None:
        if pack.worst:
            self._work.learned.unsure += pack.worst
            self._work.save_learned()


def _lines(api: BatchApi, batch: Batch, file: IO[bytes]) -> Iterator[tuple[int, Reply]]:
    for id, reply in api.results(file):
        if id is None and batch.requests == 1:
            yield 1, reply
        elif id and (line := line_number(batch.label, id)):
            yield line, reply


async def _settle_all(
    store: SqliteStore, batch: Batch, lines: Iterable[tuple[int, Reply | None]], settle: Settle
) -> None:
    queue, rest = BatchQueue(store), iter(lines)
    while some := list(islice(rest, PAGE_PACKS)):
        with store.together():
            for line, reply in some:
                if pack := queue.at_line(batch, line):
                    settle(pack, reply)
                    store.check()  # a full disk may have ended the transaction
                    queue.remove(pack)
        await asyncio.sleep(0)
