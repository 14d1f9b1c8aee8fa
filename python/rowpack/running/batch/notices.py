"""What the user is told about batches that are out."""

import shlex
import time

from rowpack.errors import ArgumentError
from rowpack.running.batch.book import Batch, Book
from rowpack.running.session import Session
from rowpack.running.store.opened import OpenStore
from rowpack.usage import counted


def describe(store: OpenStore) -> list[str]:
    """Lines for `rowpack status`, from what the last look found."""
    out = Book(store.database).out()
    lines = [f"Batch {batch.name}, sent {_age(batch)} ago: {_state(batch)}." for batch in out]
    if out and all(batch.is_cancelled for batch in out):
        lines.append(f"To save what has finished, run this again later: {_cancel(store)}")
    elif out:
        lines.append("That is as of the last look. Run the same command again to collect.")
    return lines


def refuse_if_pending(session: Session) -> None:
    """Keep a live run from paying again for rows that are out in a batch."""
    store = session.store
    out = Book(store.database).out()
    runs = {run.id for run in store.runs.all(job=session.task.fingerprint)} if out else set()
    if own := [batch for batch in out if batch.run in runs]:
        raise ArgumentError(
            f"This job has rows in {_names(own)}, and asking them live would pay twice. Add "
            f"batch=True (--batch) to collect them, or first run: {_cancel(store)}"
        )
    if out:
        session.note(left_behind(store, out))


def still_out(store: OpenStore, out: list[Batch]) -> str:
    return (
        f"The provider still has {_names(out)}. Run the same job again to collect, or stop it "
        f"with: {_cancel(store)}"
    )


def left_behind(store: OpenStore, out: list[Batch]) -> str:
    return (
        f"The provider still has {_names(out)}, sent for other rows or other settings. To stop "
        f"paying for that, run: {_cancel(store)}"
    )


def ended(batch: Batch) -> str:
    return f"Batch {batch.name} has ended ({batch.word}), with some requests unanswered."


def _state(batch: Batch) -> str:
    if batch.remote is None:
        return f"{counted(batch.requests, 'request')}, not yet confirmed by the provider"
    return f"{batch.word}, {batch.done:,} of {counted(batch.requests, 'request')} done"


def _age(batch: Batch) -> str:
    minutes = max(int(time.time() - (batch.sent_at or 0)) // 60, 0)
    return counted(minutes, "minute") if minutes < 120 else counted(minutes // 60, "hour")


def _names(batches: list[Batch]) -> str:
    return f"batch {batches[0].name}" if len(batches) == 1 else f"{len(batches):,} batches"


def _cancel(store: OpenStore) -> str:
    return f"rowpack cancel {shlex.quote(str(store.database.path))}"
