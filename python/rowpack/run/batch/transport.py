"""The batch transport: queue the unanswered rows, then collect and send in waves."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from rowpack import limits
from rowpack.errors import ArgumentError, RunStopped, StoreError
from rowpack.options import Options
from rowpack.packing.breaker import PROBES, Breaker
from rowpack.packing.recovery import first_packs
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.sizing import Sizer, WireTrial, sizer_for
from rowpack.packing.step import Step
from rowpack.plan.plan import Plan
from rowpack.providers.batches import batch_api
from rowpack.providers.batches.api import BatchFault, Phase
from rowpack.providers.ledger import Ledger
from rowpack.run.batch.cancelling import cancel_file, pause, remove_cancel_file
from rowpack.run.batch.collecting import NoResults, Work, find_lost, look, pauses, settle_batch
from rowpack.run.batch.sending import Sender
from rowpack.run.batch.stores import still_out
from rowpack.run.live import Live
from rowpack.run.recorder import Notes, Pending, Recorder, Transport
from rowpack.store.batches import (
    GONE,
    Batch,
    BatchQueue,
    QueuedPack,
    QueuedRow,
    rows_of,
    with_settings,
)
from rowpack.store.scratch import KeyMap

#: Until a model has followed its wire, more rows than this wait for a wave of a few packs.
_MOST_ROWS_AT_RISK, _TRIAL_PACKS = 500, 8


class Batches(Transport):
    def __init__(
        self,
        queue: BatchQueue,
        plan: Plan,
        steps: Sequence[Step],
        options: Options,
        recorder: Recorder,
        live: Live,
        ledger: Ledger,
        notes: Notes,
    ) -> None:
        """`steps` are all that the run may ask by."""
        self._queue, self._plan, self._steps, self._options = queue, plan, steps, options
        self._recorder, self._live, self._notes = recorder, live, notes
        self._cap = ledger if ledger.has_caps else None

    async def carry(self, step: Step, chunks: Chunks) -> None:
        job, queue = self._plan.fingerprint, self._queue
        if not any(rows.groups for rows in chunks):
            return
        in_hand = self._other_step_in_hand(step)
        try:
            remove_cancel_file(cancel_file(queue.database))
            if in_hand:  # the queue holds one step's packs at a time
                queue.drop_waiting(job, only_fresh=True)
                await _Waves(self._work(in_hand, True), self._live, chunks.count).run()
            queue.take_step_in_hand(self._recorder.run, job, step.key_suffix)
            has_answers = await self._enqueue(step, chunks)
            await _Waves(self._work(step, has_answers), self._live, chunks.count).run()
        except Pending:
            raise
        except BatchFault as fault:
            self._wind_up(fault)
            reason = "unreachable" if fault.is_passing else fault.failure.kind
            raise RunStopped(fault.failure.message, reason) from None
        except (Exception, asyncio.CancelledError) as error:
            self._wind_up(error)
            raise

    async def carry_live(self, step: Step, chunks: Chunks) -> None:
        if self._cap:
            self._queue.resume_cap(self._cap, self._recorder.run, self._plan.fingerprint)
        await self._live.carry(step, chunks)

    def _other_step_in_hand(self, step: Step) -> Step | None:
        job = self._plan.fingerprint
        if (suffix := self._queue.step_in_hand(job)) == step.key_suffix:
            return None
        in_hand = next((each for each in self._steps if each.key_suffix == suffix), None)
        if not in_hand and self._queue.out(job):
            raise ArgumentError(
                "A batch is out for a vote or a model that this job no longer has. Run the job as "
                "it was to collect it, or end it with `rowpack cancel`."
            )
        if not in_hand:
            self._queue.drop_waiting(job)
        return in_hand

    def _work(self, step: Step, has_answers: bool) -> Work:
        """It starts from what earlier processes have learnt and seen."""
        api, queue, run = batch_api(step.backend), self._queue, self._recorder.run
        learned, breaker = queue.learned(run), Breaker(in_waves=True)
        api.backend.settings = with_settings(api.backend.settings, learned.settings)
        job, options = self._plan.fingerprint, self._options
        if step.safer_wires and learned.follows.get(step.backend.label) is False:
            step = step.safer
        breaker.has_answers = has_answers
        breaker.unanswered = queue.count_waiting(job).rows
        breaker.unanswered += sum(queue.count_in(batch).rows for batch in queue.out(job))
        work = Work(
            WireTrial(step), job, options, api, queue, learned, self._recorder, breaker, self._cap
        )
        for failure, size in queue.failures(run):
            if failure is None or failure.meaning == "unusable":
                breaker.has_succeeded = True
                break
            work.count_failure(failure, size)
        if not has_answers and (reply := queue.reply_if_none_answered(job)):
            breaker.see_unusable(reply, "none could be used", is_telling=True, is_probe=False)
        return work

    async def _enqueue(self, step: Step, chunks: Chunks) -> bool:
        """Have each unanswered row in exactly one pack. Returns whether any row has an answer."""
        job, queue, sizer, has_answers = self._plan.fingerprint, self._queue, sizer_for(step), False
        for batch in queue.batches(job):
            if batch.sent_at is None:
                queue.close(batch)
        # They may have been cut to another size than is now asked for.
        queue.drop_waiting(job, only_fresh=True)
        with queue.database.explained(), closing(KeyMap()) as positions:
            for page in self._earlier_packs():
                positions.put((row.key, GONE) for pack in page for row in pack.rows)
                await asyncio.sleep(0)
            for rows in chunks:
                has_answers |= rows.has_answers
                wanted = [(rows.keys[row], rows.positions[row]) for row in rows.wanted]
                packed = positions.get(key for key, _ in wanted)
                positions.put(pair for pair in wanted if packed.get(pair[0], GONE) == GONE)
                self._add_packs(sizer, rows.without(packed))
                await asyncio.sleep(0)
            # The table may have been edited: note where each row is now, and which are gone.
            for page in self._earlier_packs():
                now = positions.get(row.key for pack in page for row in pack.rows)
                with queue.database.transaction():
                    for pack in page:
                        if any(now[row.key] != row.position for row in pack.rows):
                            queue.move(pack, [now[row.key] for row in pack.rows])
                await asyncio.sleep(0)
        queue.prune(job)
        return has_answers

    def _earlier_packs(self) -> Iterator[list[QueuedPack]]:
        """Those that an earlier process left."""
        for batch in self._queue.out(self._plan.fingerprint):
            yield from self._queue.packs_in(batch)
        yield from self._queue.retries(self._plan.fingerprint)

    def _add_packs(self, sizer: Sizer, rows: Rows) -> None:
        prompts = rows.prompts.to_pylist() if rows.groups else []
        with self._queue.database.transaction():
            for pack in first_packs(sizer, rows, self._recorder.pack_numbers):
                queued = [QueuedRow(rows.keys[r], prompts[r], rows.positions[r]) for r in pack.rows]
                fresh = replace(
                    QueuedPack.of(pack, queued, rows.system(pack.rows[0])), is_fresh=True
                )
                self._queue.add(self._plan.fingerprint, fresh)

    def _wind_up(self, error: BaseException) -> None:
        """A run with nothing out ends here, so that the next one tries its failed rows again."""
        self._recorder.progress.close()
        with suppress(StoreError):
            if not (out := self._queue.out(self._plan.fingerprint)):
                self._queue.drop_waiting(self._plan.fingerprint)
                self._queue.store.runs.end(self._recorder.run, "stopped")
            elif getattr(error, "reason", None) != "cancelled":
                self._notes.add(still_out(self._queue.store, out))


class _Waves:
    """Collects the batches that have ended, sends the packs that wait, and again."""

    def __init__(self, work: Work, live: Live, rows: int) -> None:
        self._work, self._queue, self._live, self._rows = work, work.queue, live, rows
        self._progress = work.recorder.progress
        self._sender = Sender(work)
        self._cancel_file = cancel_file(work.queue.database)
        sizes = ((batch, work.queue.count_in(batch).rows) for batch in work.queue.out(work.job))
        #: The batches that are out with rows of this table, and how many.
        self._out = [(batch, rows) for batch, rows in sizes if rows]
        self._last_contact: float | None = None

    async def run(self) -> None:
        if not (self._out or self._queue.count_waiting(self._work.job).packs):
            return
        await self._work.api.backend.open()
        try:
            await self._go_on()
        finally:
            await self._work.api.backend.close()

    async def _go_on(self) -> None:
        self._progress.start("Batches", self._rows)
        waits, has_news = pauses(), True
        while True:
            has_news |= await self._collect()
            has_sent = has_news and await self._send()
            has_news = False
            if not self._out:
                self._work.breaker.check(enough=1)  # no row is left to try
                return
            if not self._work.options.wait:
                raise Pending
            self._show()
            if has_sent:
                waits = pauses()
            await pause(0 if has_sent else next(waits), self._cancel_file)

    async def _collect(self) -> bool:
        """Look at each batch once, and say whether any is no longer out."""
        before, stop = len(self._out), None
        for entry in list(self._out):
            try:
                if await self._try_to_collect(entry[0]):
                    self._out.remove(entry)
                self._last_contact = time.monotonic()
            except RunStopped as error:  # the others' answers are saved first
                stop = stop or error
            except BatchFault as fault:
                since = self._last_contact
                if not (
                    fault.is_passing and since and time.monotonic() - since < limits.OUTAGE_SECONDS
                ):
                    raise
                break
        if stop:
            raise stop
        return len(self._out) < before

    async def _try_to_collect(self, batch: Batch) -> bool:
        api = self._work.api
        if batch.remote is None and not await find_lost(api, self._queue, batch):
            return True
        if batch.remote is None:
            return False
        status = await look(api, self._queue, batch)
        if status.phase is Phase.RUNNING:
            return False
        if status.phase is Phase.ENDED:
            with suppress(NoResults):
                await settle_batch(self._work, batch, status)
                if status.failure or status.failed:
                    ended = f"Batch {batch.name} has ended ({batch.word})"
                    self._progress.say(f"{ended}, with some requests unanswered.")
                return True
        batch.stalled_at = batch.stalled_at or time.time()
        self._queue.save(batch)
        if time.time() - batch.stalled_at >= limits.STALL_SECONDS:
            raise RunStopped(
                f"Batch {batch.name} has ended, but the provider gives no results for it. Try "
                "again later. To pay for its rows anew, give it up with `rowpack cancel --forget`.",
                "unreachable",
            )
        return False

    async def _send(self) -> bool:
        """Send as much as may go now, and say whether any did."""
        work, before = self._work, len(self._out)
        while (waiting := self._queue.count_waiting(work.job)).packs:
            await pause(0, self._cancel_file)
            is_doubted = work.breaker.doubt is not None
            are_few = not waiting.fresh_packs and waiting.rows <= work.options.finish_live
            is_trial = (
                work.trial.is_open
                and work.step.backend.label not in work.learned.follows
                and waiting.rows > max(_MOST_ROWS_AT_RISK, waiting.packs)
            )
            if self._out and (are_few or is_doubted or is_trial):
                break
            work.breaker.check(enough=PROBES)
            if are_few:
                await self._finish_live()
                break
            only = self._probes() if is_doubted else None
            if is_trial and not only:
                only = next(self._queue.waiting(work.job))[:_TRIAL_PACKS]
            batch = await self._sender.send([batch for batch, _ in self._out], only)
            if batch:
                self._out.append((batch, self._queue.count_in(batch).rows))
                self._last_contact = time.monotonic()
            elif self._out:
                break
        return len(self._out) > before

    def _probes(self) -> list[QueuedPack]:
        """Take the shortest row out of each of a few waiting packs, to be a wave of their own."""
        queue, job = self._queue, self._work.job
        page, probes = next(queue.waiting(job)), []
        wanted = max(self._work.breaker.probes_wanted, PROBES)
        with queue.database.transaction():
            for pack in page[:: max(len(page) // wanted, 1)][:wanted]:
                shortest = min(pack.rows, key=lambda row: len(row.prompt))
                probe = QueuedPack(
                    f"{pack.name}.p",
                    pack.depth + 1,
                    pack.depth_limit,
                    [shortest],
                    system=pack.system,
                )
                queue.remove(pack)
                queue.add(
                    job, replace(pack, rows=[row for row in pack.rows if row is not shortest])
                )
                if id := queue.add(job, probe):
                    probes.append(replace(probe, id=id))
        return probes

    async def _finish_live(self) -> None:
        work, queue = self._work, self._queue
        rows = rows_of(pack for page in queue.waiting(work.job) for pack in page)
        queue.drop_waiting(work.job)
        if work.cap:
            queue.resume_cap(work.cap, work.recorder.run, work.job)
        rows = replace(rows, has_answers=work.breaker.has_answers)
        await self._live.carry(work.step, Chunks.of(rows))
        work.breaker.let_go()  # the live calls have judged the job for themselves

    def _show(self) -> None:
        left = self._queue.count_waiting(self._work.job).rows
        left += sum(rows - rows * batch.done // batch.requests for batch, rows in self._out)
        words = ", ".join(dict.fromkeys(batch.word for batch, _ in self._out))
        self._progress.show(max(self._rows - left, 0), words)
