"""Turning waiting packs into a provider's batches.

Creating a batch is not idempotent. So it is saved before it is created, and one that is saved with
no provider's id is looked for before its packs are ever sent again.
"""

import asyncio
import secrets
import time
from collections.abc import Iterable
from typing import IO

from rowpack.errors import RunStopped
from rowpack.packing.recovery import decide
from rowpack.providers.batches.api import BatchFault, BatchStatus, Phase, line_id
from rowpack.run.batch.collecting import Work, find_lost, is_crowded, scratch_file, settle_batch
from rowpack.run.recorder import written
from rowpack.store.batches import Batch, QueuedPack, describe_batch, rows_of
from rowpack.usage import counted

_MOST_LOST_CREATES = 3


class Sender:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._lost = 0

    async def send(self, out: list[Batch], only: list[QueuedPack] | None = None) -> Batch | None:
        """Send one batch beside those that are `out`. None means that one must end first."""
        work = self._work
        while space := self._space(out):
            with scratch_file(work.queue.store) as file:
                ahead = sum(batch.bytes for batch in out)
                about = describe_batch(work.step, work.api.backend)
                label = f"rowpack-{secrets.token_hex(10)}"
                batch = work.queue.open(work.recorder.run, work.job, label, about, ahead)
                try:
                    pages = [only] if only else work.queue.waiting(work.job)
                    if not await self._write(batch, pages, file, space):
                        return None
                    if await self._hand_over(batch, file):
                        return batch
                finally:
                    if batch.sent_at is None:
                        work.queue.close(batch)
            only = None
        return None

    def _space(self, out: list[Batch]) -> int:
        """The most bytes for the next batch."""
        most, room = self._work.api.limits, self._work.learned.room
        if len(out) >= most.batches:
            return 0
        if room is None:
            return most.bytes
        free = room - sum(batch.bytes for batch in out)
        return 0 if out and free < room / 2 else min(max(free, 1), most.bytes)

    async def _write(
        self, batch: Batch, pages: Iterable[list[QueuedPack]], file: IO[bytes], space: int
    ) -> bool:
        work, cap = self._work, self._work.cap
        if cap:
            work.queue.resume_cap(cap, work.recorder.run, work.job)
        queued = work.queue.count_waiting(work.job).packs
        for page in pages:
            with work.queue.store.together():
                if not all(self._add(batch, pack, file, space, queued) for pack in page):
                    break
            await asyncio.sleep(0)
        return batch.requests > 0

    def _add(
        self, batch: Batch, pack: QueuedPack, file: IO[bytes], space: int, queued: int
    ) -> bool:
        """Write a pack's line. False if the batch is full."""
        work = self._work
        if batch.requests == work.api.limits.requests:
            return False
        rows = rows_of([pack])
        request, unsent = written(work.step, rows, pack.as_pack.rows)
        if unsent:
            decision = decide(work.step, rows, pack.as_pack, unsent)
            work.recorder.record(work.step, rows, pack.as_pack, request, unsent, decision)
            work.queue.remove(pack)
            return True
        worst = None
        if cap := work.cap:
            try:
                reservation = cap.reserve(work.api.backend, request, queued)
            except RunStopped:
                if not batch.ahead:
                    raise
                return False
            if reservation is None:
                return False
            request, worst = reservation.request, reservation.most.usd
        line = work.api.line(line_id(batch.label, batch.requests + 1), request)
        if batch.bytes + len(line) > space and (batch.requests or batch.ahead):
            return False
        file.write(line)
        batch.requests, batch.bytes = batch.requests + 1, batch.bytes + len(line)
        work.queue.assign(pack, batch, request, worst)
        return True

    async def _hand_over(self, batch: Batch, file: IO[bytes]) -> bool:
        """Whether the provider has, or may have, the batch. If not, its packs wait again."""
        api, queue = self._work.api, self._work.queue
        try:
            batch.file = await api.upload(batch.label, file)
            batch.sent_at = time.time()
            queue.save(batch)
            queue.database.checkpoint()
            batch.remote = await api.create(batch.submission, file)
        except BatchFault as fault:
            if fault.unsure and batch.sent_at:
                return await self._look_for(batch, fault)
            await self._refused(batch, fault)
            return False
        queue.save(batch)
        what = counted(batch.requests, "request")
        self._work.recorder.progress.say(f"Sent batch {batch.name}: {what}.")
        return True

    async def _look_for(self, batch: Batch, fault: BatchFault) -> bool:
        if await find_lost(self._work.api, self._work.queue, batch):
            return True
        self._lost += 1
        if self._lost > min(self._work.options.retries, _MOST_LOST_CREATES):
            raise fault
        return False

    async def _refused(self, batch: Batch, fault: BatchFault) -> None:
        """Return if the next attempt will differ from this one."""
        work, failure = self._work, fault.failure
        if failure.kind == "context_length" or is_crowded(batch, failure):
            status = BatchStatus(batch.label, "refused", Phase.ENDED, failure=failure)
            await settle_batch(work, batch, status)
            return
        request = work.queue.request(next(work.queue.packs_in(batch))[0])
        work.queue.close(batch)
        await work.api.clean_up(batch.submission)
        if work.adapt(batch, request, failure):
            return
        if failure.status in (404, 405, 501) and work.api.backend.model.base_url:
            raise RunStopped(
                f"{failure.message} Mistral's batches need the dialect mistral. If this endpoint "
                "has no batch API, drop batch (--batch).",
                "not_found",
            )
        raise fault
