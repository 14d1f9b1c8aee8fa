"""A batch run: collect the batches that have ended, send the packs that wait, and again."""

import asyncio
import time
from contextlib import suppress

from rowpack import limits
from rowpack.errors import RunStopped, StoreError
from rowpack.providers.batches.api import BatchFault, Phase
from rowpack.running.batch import notices, watching
from rowpack.running.batch.book import Batch, window_of
from rowpack.running.batch.budget import load_cap
from rowpack.running.batch.context import Context
from rowpack.running.batch.planning import plan
from rowpack.running.batch.rejections import probes, rejections
from rowpack.running.batch.results import NoResults
from rowpack.running.batch.sending import Sender, find
from rowpack.running.batch.settling import settle_batch
from rowpack.running.live import ask_live
from rowpack.running.session import Session


async def ask_in_batches(session: Session) -> bool:
    """Whether every row has its outcome. If not, a batch is pending."""
    context = Context(session)
    try:
        return await _Waves(context).run()
    except BatchFault as fault:
        _wind_up(context, fault)
        reason = "unreachable" if fault.is_passing else fault.failure.kind
        raise RunStopped(fault.failure.message, reason) from None
    except (Exception, asyncio.CancelledError) as error:
        _wind_up(context, error)
        raise


def _wind_up(context: Context, error: BaseException) -> None:
    """A run with nothing out ends here, so that the next one tries its failed rows again."""
    session, book = context.session, context.book
    session.meter.close()
    with suppress(StoreError):
        if not (out := book.out(context.job)):
            book.drop_waiting(context.job)
            session.store.runs.end(session.run, "stopped")
        elif getattr(error, "reason", None) != "cancelled":
            session.note(notices.still_out(session.store, out))


class _Waves:
    def __init__(self, context: Context) -> None:
        self._context, self._session, self._book = context, context.session, context.book
        self._sender = Sender(context)
        self._sign = watching.stop_sign(self._book.database)
        #: The batches that are out with rows of this table, and how many.
        self._out: list[tuple[Batch, int]] = []
        self._last_contact: float | None = None

    async def run(self) -> bool:
        session, book, job = self._session, self._book, self._context.job
        watching.remove(self._sign)
        await plan(session, book)
        counted = ((batch, book.count_in(batch).rows) for batch in book.out(job))
        self._out = [(batch, rows) for batch, rows in counted if rows]
        if self._out or book.count_waiting(job).packs:
            backend = self._context.api.backend
            await backend.open()
            try:
                if not await self._ask():
                    return False
            finally:
                await backend.close()
        if session.cap:
            load_cap(self._context, session.cap)  # for an audit
        if others := book.out():
            session.note(notices.left_behind(session.store, others))
        return True

    async def _ask(self) -> bool:
        session = self._session
        session.meter.start("Batches", session.rows)
        pauses, has_news = watching.pauses(), True
        while True:
            has_news |= await self._collect()
            has_sent = has_news and await self._send()
            has_news = False
            if not self._out:
                rejections(self._context).stop_if_proved(is_last_wave=True)
                return True
            if not session.options.wait:
                return False
            self._show()
            if has_sent:
                pauses = watching.pauses()
            await watching.rest(0 if has_sent else next(pauses), self._sign)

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
        api = self._context.api
        if batch.remote is None and not await find(api, self._book, batch):
            return True
        if batch.remote is None:
            return False
        status = await watching.look(api, self._book, batch)
        if status.phase is Phase.RUNNING:
            return False
        if status.phase is Phase.ENDED:
            with suppress(NoResults):
                await settle_batch(self._context, batch, status)
                if status.failure or status.failed:
                    self._session.meter.say(notices.ended(batch))
                return True
        batch.stalled_at = batch.stalled_at or time.time()
        self._book.save(batch)
        if time.time() - batch.stalled_at >= limits.STALL_SECONDS:
            raise RunStopped(
                f"Batch {batch.name} has ended, but the provider gives no results for it. Try "
                "again later. To pay for its rows anew, give it up with `rowpack cancel --forget`.",
                "unreachable",
            )
        return False

    async def _send(self) -> bool:
        """Send as much as may go now, and say whether any did."""
        context, before = self._context, len(self._out)
        while (waiting := self._book.count_waiting(context.job)).packs:
            await watching.rest(0, self._sign)
            rejected = rejections(context)
            are_few = not waiting.fresh_packs and waiting.rows <= self._session.options.finish_live
            if self._out and (are_few or rejected.are_many):
                break
            rejected.stop_if_proved(is_last_wave=False)
            if are_few:
                await self._finish_live()
                break
            only = probes(context) if rejected.are_many else None
            batch = await self._sender.send([batch for batch, _ in self._out], only)
            if batch:
                self._out.append((batch, self._book.count_in(batch).rows))
                self._last_contact = time.monotonic()
            elif self._out:
                break
        return len(self._out) > before

    async def _finish_live(self) -> None:
        session, book, job = self._session, self._book, self._context.job
        window = window_of(slip for page in book.waiting(job) for slip in page)
        book.drop_waiting(job)
        if session.cap:
            load_cap(self._context, session.cap)
        self._show()
        await ask_live(session, [window], session.task.sizer())

    def _show(self) -> None:
        left = self._book.count_waiting(self._context.job).rows
        left += sum(rows - rows * batch.done // batch.requests for batch, rows in self._out)
        words = ", ".join(dict.fromkeys(batch.word for batch, _ in self._out))
        self._session.meter.show(max(self._session.rows - left, 0), words)
