"""An open store."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rowpack.errors import StoreError
from rowpack.running.store.database import Database
from rowpack.running.store.ledger import Ledger
from rowpack.running.store.runs import Runs


@dataclass(frozen=True, slots=True)
class OpenStore:
    database: Database
    ledger: Ledger
    runs: Runs


@contextmanager
def open_store(path: Path | None, *, write: bool) -> Iterator[OpenStore]:
    """One writer at a time, and any number of readers. With no path, a temporary store."""
    is_new = path is not None and not path.exists()
    with ExitStack() as cleanup:
        database = cleanup.enter_context(closing(Database(path, write=write)))
        ledger = cleanup.enter_context(closing(Ledger(database, write=write)))
        runs = Runs(database)
        try:
            yield OpenStore(database, ledger, runs)
        except BaseException:
            # A run that was refused before it began leaves nothing behind.
            with suppress(StoreError):
                database.is_unwanted = is_new and not runs.all()
            raise
