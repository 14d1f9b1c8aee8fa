"""Which store a batch run uses, and what a user is told about the batches in one."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rowpack.errors import ArgumentError, RowpackError, StoreError, shell_word
from rowpack.files import data_home
from rowpack.options import Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.plan.loading import read_chunks
from rowpack.plan.plan import Plan
from rowpack.run.places import STORE_SUFFIX
from rowpack.run.recorder import Notes
from rowpack.store.batches import Batch, BatchQueue
from rowpack.store.spellings import UNASKED
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import Source
from rowpack.usage import counted

_SAMPLES_PER_CHUNK = 100


def discard_if_unnamed(store: SqliteStore, plan: Plan, options: Options, chunks: Chunks) -> None:
    """Have a finished run's store removed, unless someone may come back for what it holds."""
    database, is_named = store.database, options.store is not None or options.output is not None
    if database.path and not is_named and not BatchQueue(store).out():
        database.is_unwanted = database.path.name == _name(plan, chunks)


def refuse_if_pending(store: SqliteStore, plan: Plan, options: Options) -> None:
    """Keep a run from paying again for rows that are out in a batch which it would not collect."""
    out = BatchQueue(store).out()
    if own := [batch for batch in out if batch.job == plan.fingerprint and not options.batch]:
        raise ArgumentError(
            f"This job has rows in {_names(own)}, and asking them live would pay twice. Run it "
            f"with batch=True (--batch) to collect them, or first run: {_cancel(store)}"
        )
    if twins := [batch for batch in out if batch.job in plan.twins.values()]:
        raise ArgumentError(
            f"These rows are in {_names(twins)}, with their system text written out. Collect it "
            f"by running the job with that text, or save what is done with: {_cancel(store)}"
        )


def refuse_if_pending_elsewhere(store: SqliteStore, plan: Plan, chunks: Chunks) -> None:
    """The same for a batch that was sent with no store, which a run on another cannot see."""
    others = _unnamed_stores(plan)
    # Several tables may be pending at once, and a batch that is out can always be collected.
    if store.database.path in others or BatchQueue(store).out(plan.fingerprint):
        return
    for path in others:
        with suppress(StoreError), open_store(path, write=False) as other:
            if (out := BatchQueue(other).out()) and _asks_any(_sample(path), store, chunks):
                raise ArgumentError(
                    f"This job has rows in {_names(out)}, and asking them again would pay twice. "
                    "To collect them, run it as it was sent, with batch=True and no store. Or "
                    f"first run: {_cancel(other)}"
                )


def _asks_any(keys: set[bytes], store: SqliteStore, chunks: Chunks) -> bool:
    shared = (store.find(list(keys.intersection(chunk.keys))) for chunk in chunks)
    return any(not (stored and stored.is_answer) for found in shared for stored in found)


def note_left_behind(store: SqliteStore, plan: Plan, notes: Notes) -> None:
    """For a run that has all its answers. Its packs that still wait hold rows that are gone."""
    BatchQueue(store).drop_waiting(plan.fingerprint)
    if out := BatchQueue(store).out():
        notes.add(
            f"The provider still has {_names(out)}, sent for other rows or other settings. To "
            f"stop paying for that, run: {_cancel(store)}"
        )


def describe_batches(store: SqliteStore) -> list[str]:
    """Lines for `rowpack status`, from what the last look found."""
    out = BatchQueue(store).out()
    lines = [f"Batch {batch.name}, sent {_age(batch)} ago: {_state(batch)}." for batch in out]
    if out and all(batch.is_cancelled for batch in out):
        lines.append(f"To save what has finished, run this again later: {_cancel(store)}")
    elif out:
        lines.append("That is as of the last look. Run the same command again to collect.")
    return lines


def still_out(store: SqliteStore, out: list[Batch]) -> str:
    return (
        f"The provider still has {_names(out)}. Run the same job again to collect, or stop it "
        f"with: {_cancel(store)}"
    )


def unnamed_store(plan: Plan, source: Source) -> Path:
    """Each table has a store of its own, so that calls for several can be pending at once."""
    folder = _folder()
    own = folder / _name(plan, read_chunks(source, plan, plan.columns))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(
            f"A batch run needs a store, and {folder} cannot be made: {error.strerror}. "
            "Name one with store=."
        ) from None
    if own.exists():
        return own
    return _of_earlier_version(plan, source) or own


def _folder() -> Path:
    return data_home() / "batches"


def _unnamed_stores(plan: Plan) -> list[Path]:
    with suppress(OSError, RuntimeError):  # a live run needs no home folder
        return sorted(_folder().glob(f"{plan.fingerprint[:16]}-*{STORE_SUFFIX}"))
    return []


def _name(plan: Plan, chunks: Iterable[Rows]) -> str:
    rows = hashlib.sha256()
    for chunk in chunks:
        rows.update(b"".join(chunk.keys))
    return f"{plan.fingerprint[:16]}-{rows.hexdigest()[:16]}{STORE_SUFFIX}"


def _of_earlier_version(plan: Plan, source: Source) -> Path | None:
    """The store of this table before an edit: one of this job's that has mostly the same rows."""
    samples = {path: sample for path in _unnamed_stores(plan) if (sample := _sample(path))}
    if not samples:
        return None
    missing = set[bytes]().union(*samples.values())
    for chunk in read_chunks(source, plan, plan.columns):
        missing.difference_update(chunk.keys)
    lost = {path: len(sample & missing) / len(sample) for path, sample in samples.items()}
    closest = min(lost, key=lost.__getitem__)
    return closest if lost[closest] <= 0.5 else None


def _sample(path: Path) -> set[bytes]:
    keys: set[bytes] = set()
    with suppress(RowpackError), open_store(path, write=False) as store:
        run = store.runs.latest(purpose="run")
        for chunk in store.chunks.of(run.id) if run else ():
            keys.update(chunk.keys[:: len(chunk.keys) // _SAMPLES_PER_CHUNK + 1])
    return keys - UNASKED


def _state(batch: Batch) -> str:
    if batch.remote is None:
        return f"{counted(batch.requests, 'request')}, not yet confirmed by the provider"
    return f"{batch.word}, {batch.done:,} of {counted(batch.requests, 'request')} done"


def _age(batch: Batch) -> str:
    minutes = max(int(time.time() - (batch.sent_at or 0)) // 60, 0)
    return counted(minutes, "minute") if minutes < 120 else counted(minutes // 60, "hour")


def _names(batches: list[Batch]) -> str:
    return f"batch {batches[0].name}" if len(batches) == 1 else f"{len(batches):,} batches"


def _cancel(store: SqliteStore) -> str:
    return f"rowpack cancel {shell_word(str(store.database.path))}"
