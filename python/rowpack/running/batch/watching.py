"""Looking at a batch that is out, and the pauses between looks."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rowpack import limits
from rowpack.errors import RunStopped
from rowpack.providers.batches.api import BatchApi, BatchFault, BatchStatus
from rowpack.running.batch.book import Batch, Book
from rowpack.running.store.database import Database

_LONGEST_PAUSE = 60.0
_SECONDS_BETWEEN_GLANCES = 0.25


def pauses() -> Iterator[float]:
    pause = limits.FIRST_PAUSE
    while True:
        yield pause
        pause = min(1.5 * pause, _LONGEST_PAUSE)


async def look(api: BatchApi, book: Book, batch: Batch) -> BatchStatus:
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
    word = "".join(filter(str.isprintable, status.word[:40])) or "running"
    batch.word, batch.done = word, min(status.succeeded + status.failed, batch.requests)
    book.save(batch)
    return status


def stop_sign(database: Database) -> Path:
    """A file by which `cancel` asks a waiting run to let go of the store."""
    return database.beside("-cancel")


def remove(sign: Path) -> None:
    with suppress(OSError):
        sign.unlink()


async def rest(seconds: float, sign: Path) -> None:
    deadline = time.monotonic() + seconds
    while not sign.exists():
        if (left := deadline - time.monotonic()) <= 0:
            return
        await asyncio.sleep(min(left, _SECONDS_BETWEEN_GLANCES))
    raise RunStopped("The run was cancelled with `rowpack cancel`.", "cancelled")
