"""Where a batch run keeps its store. It needs one even when the caller names none."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rowpack.errors import RowpackError, StoreError
from rowpack.files import data_home
from rowpack.providers.batches import batch_api
from rowpack.running.batch.book import Book
from rowpack.running.options import STORE_SUFFIX, Options
from rowpack.running.roster import read_chunks
from rowpack.running.session import Session
from rowpack.running.store.opened import open_store
from rowpack.running.store.records import SKIPPED, Chunk
from rowpack.running.task import Task
from rowpack.tables import Source

_SAMPLES_PER_CHUNK = 100


def store_path(task: Task, options: Options, source: Source) -> Path | None:
    """Any run's store. A provider without batches is refused here, before there is one."""
    path = options.store_path(source.path)
    if not options.batch:
        return path
    batch_api(task.backend)
    return path or _unnamed(task, source)


def discard_if_unnamed(session: Session) -> None:
    """Have a finished run's store removed, unless someone may come back for what it holds."""
    options, database = session.options, session.store.database
    if database.path and options.store_path(None) is None and not Book(database).out():
        name = _name(session.task, session.chunks())
        database.is_unwanted = database.path.name == name


def _unnamed(task: Task, source: Source) -> Path:
    """Each table has a store of its own, so that calls for several can be pending at once."""
    folder = data_home() / "batches"
    own = folder / _name(task, read_chunks(task, source, task.columns))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(
            f"A batch run needs a store, and {folder} cannot be made: {error.strerror}. "
            "Name one with store=."
        ) from None
    if own.exists():
        return own
    return _of_earlier_version(task, source, folder) or own


def _name(task: Task, chunks: Iterable[Chunk]) -> str:
    rows = hashlib.sha256()
    for chunk in chunks:
        rows.update(b"".join(chunk.keys))
    return f"{task.fingerprint[:16]}-{rows.hexdigest()[:16]}{STORE_SUFFIX}"


def _of_earlier_version(task: Task, source: Source, folder: Path) -> Path | None:
    """The store of this table before an edit: one of this job's that has mostly the same rows."""
    paths = sorted(folder.glob(f"{task.fingerprint[:16]}-*{STORE_SUFFIX}"))
    samples = {path: sample for path in paths if (sample := _sample(path))}
    if not samples:
        return None
    missing = set[bytes]().union(*samples.values())
    for chunk in read_chunks(task, source, task.columns):
        missing.difference_update(chunk.keys)
    lost = {path: len(sample & missing) / len(sample) for path, sample in samples.items()}
    closest = min(lost, key=lost.__getitem__)
    return closest if lost[closest] <= 0.5 else None


def _sample(path: Path) -> set[bytes]:
    keys: set[bytes] = set()
    with suppress(RowpackError), open_store(path, write=False) as store:
        run = store.runs.latest(purpose="run")
        for chunk in store.runs.chunks(run.id) if run else ():
            keys.update(chunk.keys[:: len(chunk.keys) // _SAMPLES_PER_CHUNK + 1])
    return keys - {SKIPPED}
