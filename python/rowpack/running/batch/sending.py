"""Turning waiting packs into a provider's jobs.

Creating a job is not idempotent. So a batch is saved before it is created, and one that is saved
with no provider's id is looked for before its packs are ever sent again.
"""

import asyncio
import secrets
import time
from collections.abc import Iterable
from typing import IO

from rowpack import limits
from rowpack.errors import RunStopped
from rowpack.providers.batches.api import BatchApi, BatchFault, BatchStatus, Phase, Search, line_id
from rowpack.running.batch import sent, settling
from rowpack.running.batch.book import Batch, Book, Slip, window_of
from rowpack.running.batch.budget import load_cap
from rowpack.running.batch.context import Context
from rowpack.running.batch.results import scratch_file
from rowpack.usage import counted

_MOST_LOST_CREATES = 3


async def find(api: BatchApi, book: Book, batch: Batch) -> bool:
    """Look for a batch with no id. If it was never created, its packs wait again: False."""
    others = [other.remote for other in book.batches() if other.remote]
    deadline, pause = time.monotonic() + limits.LISTING_SECONDS, limits.LISTING_SECONDS / 32
    while (found := await api.find(batch.order, others)) is Search.ABSENT:
        if time.monotonic() >= deadline:
            await api.clean_up(batch.order)  # with its file gone, a late create fails
            book.close(batch)
            return False
        await asyncio.sleep(pause)
        pause = min(2 * pause, limits.LISTING_SECONDS / 4)
    if isinstance(found, str):
        batch.remote = found
        book.save(batch)
    return True


class Sender:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lost = 0

    async def send(self, out: list[Batch], only: list[Slip] | None = None) -> Batch | None:
        """Send one batch beside those that are `out`. None means that one must end first."""
        context = self._context
        while space := self._space(out):
            with scratch_file(context.session.store) as file:
                ahead = sum(batch.bytes for batch in out)
                about = sent.about(context.session.task, context.api.backend)
                label = f"rowpack-{secrets.token_hex(10)}"
                batch = context.book.open(context.session.run, context.job, label, about, ahead)
                try:
                    pages = [only] if only else context.book.waiting(context.job)
                    if not await self._write(batch, pages, file, space):
                        return None
                    if await self._hand_over(batch, file):
                        return batch
                finally:
                    if batch.sent_at is None:
                        context.book.close(batch)
            only = None
        return None

    def _space(self, out: list[Batch]) -> int:
        """The most bytes for the next batch."""
        most, room = self._context.api.limits, self._context.lessons.room
        if len(out) >= most.batches:
            return 0
        if room is None:
            return most.bytes
        free = room - sum(batch.bytes for batch in out)
        return 0 if out and free < room / 2 else min(max(free, 1), most.bytes)

    async def _write(
        self, batch: Batch, pages: Iterable[list[Slip]], file: IO[bytes], space: int
    ) -> bool:
        context, cap = self._context, self._context.session.cap
        if cap:
            load_cap(context, cap)
        queued = context.book.count_waiting(context.job).packs
        for page in pages:
            with context.session.store.ledger.together():
                if not all(self._add(batch, slip, file, space, queued) for slip in page):
                    break
            await asyncio.sleep(0)
        return batch.requests > 0

    def _add(self, batch: Batch, slip: Slip, file: IO[bytes], space: int, queued: int) -> bool:
        """Write a pack's line. False if the batch is full."""
        context = self._context
        if batch.requests == context.api.limits.requests:
            return False
        request = context.session.task.step.request(window_of([slip]).sheet, slip.pack.rows)
        slip.worst = None
        if cap := context.session.cap:
            try:
                reservation = cap.reserve(context.api.backend, request, queued)
            except RunStopped:
                if not batch.ahead:
                    raise
                return False
            if reservation is None:
                return False
            request, slip.worst = reservation.request, reservation.dollars
        line = context.api.line(line_id(batch.label, batch.requests + 1), request)
        if batch.bytes + len(line) > space and (batch.requests or batch.ahead):
            return False
        file.write(line)
        batch.requests, batch.bytes = batch.requests + 1, batch.bytes + len(line)
        slip.line, slip.request = batch.requests, context.requests.write(request)
        context.book.assign(slip, batch)
        return True

    async def _hand_over(self, batch: Batch, file: IO[bytes]) -> bool:
        """Whether the provider has, or may have, the batch. If not, its packs wait again."""
        api, book = self._context.api, self._context.book
        try:
            batch.file = await api.upload(batch.label, file)
            batch.sent_at = time.time()
            book.save(batch)
            book.database.rows("PRAGMA wal_checkpoint")  # so that it outlives a power cut too
            batch.remote = await api.create(batch.order, file)
        except BatchFault as fault:
            if fault.unsure and batch.sent_at:
                return await self._look_for(batch, fault)
            await self._refused(batch, fault)
            return False
        book.save(batch)
        what = counted(batch.requests, "request")
        self._context.session.meter.say(f"Sent batch {batch.name}: {what}.")
        return True

    async def _look_for(self, batch: Batch, fault: BatchFault) -> bool:
        if await find(self._context.api, self._context.book, batch):
            return True
        self._lost += 1
        if self._lost > min(self._context.session.options.retries, _MOST_LOST_CREATES):
            raise fault
        return False

    async def _refused(self, batch: Batch, fault: BatchFault) -> None:
        """Return if the next attempt will differ from this one."""
        context, failure = self._context, fault.failure
        if failure.kind == "context_length" or settling.is_crowded(batch, failure):
            status = BatchStatus(batch.label, "refused", Phase.ENDED, failure=failure)
            await settling.settle_batch(context, batch, status)
            return
        request = context.requests.read(next(context.book.packs_in(batch))[0].request)
        context.book.close(batch)
        await context.api.clean_up(batch.order)
        if context.adapt(batch, request, failure):
            context.save_lessons()
        elif failure.status in (404, 405, 501) and context.api.backend.model.base_url:
            raise RunStopped(
                f"{failure.message} If this endpoint has no batch API, drop batch (--batch).",
                "not_found",
            )
        else:
            raise fault
