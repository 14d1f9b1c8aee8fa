"""Finding rows' answers in the store folder, whichever task paid for them.

Answers are filed by the row's key, so neither order nor partitioning matters. A batch's files are
named after the set of its keys, so a batch that comes again as it was reads only those.
"""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from rowpack.spark.folder import explained, lock
from rowpack.spark.frames import current_task
from rowpack.spark.journal import Journal, Outcomes, read_outcomes, read_usage
from rowpack.usage import Usage


class Name(NamedTuple):
    """The parts of a batch's file name."""

    batch: str
    run: str
    stage: str
    partition: str
    attempt: str
    unique: str

    def __str__(self) -> str:
        return "-".join(self)


class Shelf:
    """One job's part of the store folder, as one attempt at a task sees it."""

    def __init__(self, folder: Path, job: str, run: str) -> None:
        task = current_task()
        self._folder = folder / "jobs" / job
        self._own = Name("", run, str(task.stageId()), str(task.partitionId()), _token(), "")
        with explained(folder):
            (self._folder / "locks").mkdir(parents=True, exist_ok=True)
            # A stage that Spark submits again counts its attempts from 0 again.
            self._is_retry = task.attemptNumber() > 0 or any(
                name[1:4] == self._own[1:4] for name in _names(self._folder)
            )

    @contextmanager
    def open(self, keys: set[bytes]) -> Iterator[tuple[Outcomes, Journal | None]]:
        """What is known of these rows, and a journal for the rest, unless all is filed already.

        A twin of this task, as in a self-join or under speculation, waits here for its answers.
        """
        batch = hashlib.sha256(b"".join(sorted(keys))).hexdigest()[:24]
        found: Outcomes = {}
        with ExitStack() as held:
            with explained(self._folder):
                held.enter_context(lock(self._folder / "locks" / batch))
                names = sorted(_names(self._folder))
                self._search([name for name in names if name.batch == batch], keys, found)
                journal = None
                if not all(key in found and self._is_final(found, key) for key in keys):
                    others = [name for name in names if name.batch != batch]
                    self._search(filter(self._may_overlap, others), keys, found)
                    name = self._own._replace(batch=batch, unique=_token())
                    journal = held.enter_context(closing(Journal(self._folder / str(name))))
            yield found, journal

    def _search(self, names: Iterable[Name], keys: set[bytes], found: Outcomes) -> None:
        missing = {key for key in keys if key not in found or not self._is_final(found, key)}
        wanted = pa.array(missing, pa.binary())
        for name in names:
            if not missing:
                return
            for key, outcome in read_outcomes(self._folder / str(name), wanted):
                if key in missing:
                    found[key] = outcome
                    if self._is_final(found, key):
                        missing.remove(key)
            if 2 * len(missing) < len(wanted):
                wanted = pa.array(missing, pa.binary())

    def _is_final(self, found: Outcomes, key: bytes) -> bool:
        return found[key].stands_in(run_number(self._own.run))

    def _may_overlap(self, name: Name) -> bool:
        """A stage's other batches hold other rows, unless a retry has dealt them anew.

        Passing them over keeps a first action's time in proportion to its rows.
        """
        is_sibling = (name.run, name.stage) == (self._own.run, self._own.stage)
        return not is_sibling or (self._is_retry and name.attempt != self._own.attempt)


def new_run() -> str:
    return _token()


def run_number(run: str) -> int:
    """A run's name as a `Call` holds it."""
    return int(run, 16)


def usage_in(folder: Path, run: str | None = None) -> Usage:
    """What one run has spent, or all of them."""
    with explained(folder):
        files = [
            job / str(name)
            for job in folder.glob("jobs/*/")
            for name in sorted(_names(job))
            if run in (None, name.run)
        ]
        return sum(map(read_usage, files), Usage())


def _names(folder: Path) -> set[Name]:
    stems = [
        name.rpartition(".")[0].split("-")
        for name in os.listdir(folder)
        if name.endswith((".jsonl", ".parquet"))
    ]
    return {
        Name(*parts)
        for parts in stems
        if len(parts) == len(Name._fields) and all(map(str.isalnum, parts))
    }


def _token() -> str:
    return secrets.token_hex(6)
