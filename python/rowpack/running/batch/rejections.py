"""Telling a job whose every request is rejected from a few bad rows, in as few waves as can be."""

from dataclasses import replace
from typing import NamedTuple

from rowpack.exchange import BATCH_FAILED, Failure
from rowpack.running import breaker
from rowpack.running.batch.book import Slip
from rowpack.running.batch.context import Context


class Rejections(NamedTuple):
    """A run's rejected calls, while none has had a reply."""

    calls: int = 0
    #: Those that held one row.
    lone: int = 0
    message: str = ""

    @property
    def are_many(self) -> bool:
        return self.calls >= breaker.PROBES

    def stop_if_proved(self, is_last_wave: bool) -> None:
        if self.lone >= (1 if is_last_wave else breaker.PROBES):
            raise breaker.rejected(Failure("bad_request", self.message))


def rejections(context: Context) -> Rejections:
    run, rows = context.session.run, context.book.database.rows
    replied = "failure IS NULL OR failure IN ('refusal', 'bad_output')"
    if context.session.has_answers or rows(
        f"SELECT 1 FROM calls WHERE run = ? AND ({replied}) LIMIT 1", run
    ):
        return Rejections()
    calls, lone, message = rows(
        "SELECT count(*), total(size = 1), max(error) FROM calls "
        "WHERE run = ? AND failure = 'bad_request' AND code IS NOT ?",
        *(run, BATCH_FAILED),
    )[0]
    return Rejections(calls, int(lone), message or "")


def probes(context: Context) -> list[Slip]:
    """Take the shortest row out of each of a few waiting packs, to be a wave of their own."""
    book, job = context.book, context.job
    page = next(book.waiting(job))
    chosen = page[:: max(len(page) // breaker.PROBES, 1)][: breaker.PROBES]
    lone = []
    with book.database.transaction():
        for slip in chosen:
            shortest = min(slip.rows, key=lambda row: len(row.prompt))
            probe = Slip(f"{slip.name}.p", slip.depth + 1, slip.depth_limit, [shortest])
            book.remove(slip)
            book.add(job, replace(slip, rows=[row for row in slip.rows if row is not shortest]))
            if id := book.add(job, probe):
                lone.append(replace(probe, id=id))
    return lone
