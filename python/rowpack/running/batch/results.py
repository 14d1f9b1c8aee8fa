"""Bringing an ended batch's lines to their packs: by id, and each exactly once."""

import asyncio
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

from rowpack.errors import StoreError
from rowpack.exchange import Reply
from rowpack.providers.batches.api import BatchApi, BatchFault, BatchStatus, line_number
from rowpack.running.batch.book import STEP, Batch, Book, Slip
from rowpack.running.store.opened import OpenStore

#: Is given a pack and its reply, or None if it has no line. The pack then leaves the book.
Settle = Callable[[Slip, Reply | None], None]


class NoResults(Exception):
    """The provider says that requests succeeded, but does not hand their results over."""


async def collect(
    api: BatchApi, store: OpenStore, batch: Batch, status: BatchStatus, settle: Settle
) -> None:
    """Settle the successes, then the failures, then the packs with no line.

    So the first success of a repeated id wins, and after a crash only the rest are settled.
    """
    book = Book(store.database)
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
            if book.count_in(batch).packs:
                lines = _lines(api, batch, file)
                alike = (line for line in lines if (line[1].failure is None) is is_good)
                await _settle_all(store, batch, alike, settle)
    await _settle_all(store, batch, ((line, None) for line in book.lines_in(batch)), settle)
    await api.clean_up(batch.order)


@contextmanager
def scratch_file(store: OpenStore) -> Iterator[IO[bytes]]:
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


def _lines(api: BatchApi, batch: Batch, file: IO[bytes]) -> Iterator[tuple[int, Reply]]:
    for id, reply in api.results(file):
        if id is None and batch.requests == 1:
            yield 1, reply
        elif id and (line := line_number(batch.label, id)):
            yield line, reply


async def _settle_all(
    store: OpenStore, batch: Batch, lines: Iterable[tuple[int, Reply | None]], settle: Settle
) -> None:
    book, rest = Book(store.database), iter(lines)
    while some := list(islice(rest, STEP)):
        with store.ledger.together():
            for line, reply in some:
                if slip := book.at_line(batch, line):
                    settle(slip, reply)
                    store.ledger.check()  # a full disk may have ended the transaction
                    book.remove(slip)
        await asyncio.sleep(0)
