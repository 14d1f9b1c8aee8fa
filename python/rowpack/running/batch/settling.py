"""What follows from each line of an ended batch.

a reply, or a fault of the request    the recovery rules decide, as in a live run
a refusal that teaches a setting      the same pack again, written the new way
no credit                             the same pack again, once the user resumes
not run, while others were            the same pack again
a rate limit, a server's fault,       the same pack again, `retries` times; then its rows
or no line at all                     fail, unsplit
the job failed for good               its rows fail, unsplit
"""

from dataclasses import replace

from rowpack.errors import RunStopped
from rowpack.exchange import BATCH_FAILED, Failure, Reply, Request
from rowpack.packing.recovery import decide
from rowpack.packing.rows import Decision
from rowpack.providers.batches.api import NOT_RUN, BatchStatus
from rowpack.running.batch import results
from rowpack.running.batch.book import Batch, Slip, window_of
from rowpack.running.batch.context import Context

_NO_LINE = Failure("server", "the batch's results hold no readable line for this request")


async def settle_batch(context: Context, batch: Batch, status: BatchStatus) -> None:
    """Take an ended batch out of the book, and raise if what it says must stop the run."""
    failure = status.failure
    if failure and not (status.files or status.inline) and is_crowded(batch, failure):
        await context.api.clean_up(batch.order)
        make_room(context, batch, failure)
        return
    settler = _Settler(context, batch, status)
    await results.collect(context.api, context.session.store, batch, status, settler.settle)
    if settler.has_progress:
        context.grow()
    context.save_lessons()
    context.book.close(batch)
    if settler.fatal:
        raise RunStopped(settler.fatal.message, settler.fatal.kind)


def is_crowded(batch: Batch, failure: Failure) -> bool:
    """Whether a batch that was refused as a whole may get through later, or in parts."""
    return failure.kind == "rate_limit" or (failure.kind == "context_length" and batch.requests > 1)


def make_room(context: Context, batch: Batch, failure: Failure) -> None:
    context.book.close(batch)
    if batch.requests == 1 and not batch.ahead:
        raise RunStopped(
            f"The provider's batch queue has no room for even one request: "
            f"{failure.message.rstrip('.')}. Run this again once your other batches have ended.",
            "quota",
        )
    context.shrink(batch, is_too_large=failure.kind == "context_length")
    context.save_lessons()
    context.session.meter.say(f"The provider had no room for {batch.name}: sending less at a time.")


class _Settler:
    def __init__(self, context: Context, batch: Batch, status: BatchStatus) -> None:
        self._context, self._batch, self._status = context, batch, status
        #: Whether the batch decided anything. If so, sending the rest again cannot loop for ever.
        self.has_progress = bool(status.rejected)
        self.fatal: Failure | None = None
        self._unread_successes = status.succeeded

    def settle(self, slip: Slip, reply: Reply | None) -> None:
        if reply is None:
            self._settle_absent(slip)
        elif reply.failure:
            self._settle_failed(slip, reply, reply.failure)
        else:
            self.has_progress = True
            self._unread_successes -= 1
            if reply.cost is None:
                self._may_be_billed(slip)
            backend = self._context.api.backend
            if reply.finish == "length":
                backend.note_thinking(
                    reply, replace(backend.settings, **self._batch.about["settings"])
                )
            self._record(slip, reply)

    def _settle_absent(self, slip: Slip) -> None:
        status = self._status
        if failure := status.rejected.get(slip.line):
            self._settle_failed(slip, Reply.failed(failure), failure)
            return
        if status.failure is None or self._unread_successes > 0:
            self._unread_successes -= 1
            self._may_be_billed(slip)
        failure = status.failure or _NO_LINE
        if failure.kind == "bad_request":
            failure = replace(failure, code=BATCH_FAILED)
        self._settle_failed(slip, Reply.failed(failure), failure)

    def _settle_failed(self, slip: Slip, reply: Reply, failure: Failure) -> None:
        context, batch = self._context, self._batch
        is_refused = failure.kind in ("auth", "not_found") and not self.has_progress
        if failure.kind == "quota" or is_refused:
            self.fatal = self.fatal or failure
            self._again(slip, reply)
        elif failure.code == NOT_RUN and (self.has_progress or batch.is_cancelled):
            self._again(slip, reply)
        elif failure.kind in ("rate_limit", "server"):
            if slip.tries < context.session.options.retries:
                self._again(replace(slip, tries=slip.tries + 1), reply)
            else:
                self._record(slip, reply)
        elif context.adapt(batch, self._request(slip), failure):
            self._again(slip, reply)
        else:
            self._record(slip, reply)

    def _again(self, slip: Slip, reply: Reply) -> None:
        """Like a live call that is repeated, it counts as a call only if it was billed."""
        if reply.has_tokens:
            undecided = Decision([None] * len(slip.rows), [])
            self._record(slip, reply, decision=undecided)
        self._context.book.add(self._context.job, replace(slip, is_fresh=False))

    def _record(self, slip: Slip, reply: Reply, *, decision: Decision | None = None) -> None:
        context, session = self._context, self._context.session
        window, pack = window_of([slip]), slip.pack
        if decision is None:
            decision = decide(session.task.step, window.sheet, pack, reply)
        session.record(window, pack, self._request(slip), reply, decision.verdicts, batch=True)
        for retry in decision.retries:
            context.book.add(context.job, Slip.of(retry, [slip.rows[row] for row in retry.rows]))

    def _request(self, slip: Slip) -> Request:
        return self._context.requests.read(slip.request)

    def _may_be_billed(self, slip: Slip) -> None:
        if slip.worst:
            self._context.lessons.unsure += slip.worst
            self._context.save_lessons()
