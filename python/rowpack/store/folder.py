"""A store that many processes share: a folder that they all see, local or on object storage.

Verdicts are filed by the row's key, so neither order nor partitioning matters. A chunk that comes
again as it was reads only its own files. Each file is written once, by one task.
In `jobs/JOB`, `settings-*.json` has each way in which the job has been set, `report-KIND-*.json`
what a task has found, and the name of each empty file `ruling-*` is a `Ruling`.
"""

import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import add
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.files import Spool
from rowpack.storage import AnyPath, as_path, entries, is_address, write_once
from rowpack.store.chunk_files import (
    ChunkLog,
    ChunkName,
    StoredChunk,
    bytes_of,
    chunks_in,
    read_each,
    read_stored,
)
from rowpack.store.jobs import KnownJob
from rowpack.store.migrations import completed
from rowpack.store.records import AnswerStore, Call, CallSummary, RunSetup, StoredVerdict
from rowpack.store.rulings import Ruling, Rulings
from rowpack.store.scratch import KeyMap
from rowpack.store.sharing import SHARED, TaskAttempt, explained, new_name
from rowpack.store.spellings import UNASKED, spell_report
from rowpack.usage import Usage

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")
_SETTINGS, _REPORT, _RULING = "settings-", "report-", "ruling-"


class Folder(AnswerStore):
    """The folder as the driver sees it: its jobs, and no rows."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def jobs(self) -> Sequence[KnownJob]:
        """A job that has only files of format 1 has no settings, and goes by its fingerprint."""
        with explained(self._folder):
            files = [
                (job, file) for job in _jobs(self._folder) for file in self._files(job, _SETTINGS)
            ]
            jobs = []
            for job, file in sorted(files, key=lambda pair: pair[1].name):
                with suppress(ValueError):
                    jobs.append(KnownJob(job, completed(json.loads(bytes_of(file)))))
        return jobs

    def add_job(self, job: KnownJob) -> None:
        name = f"{_SETTINGS}{time.time_ns()}-{new_name()}.json"
        with explained(self._folder):
            file = self._folder / "jobs" / job.fingerprint / name
            write_once(file, json.dumps(job.settings).encode())

    def has_replies(self, job: str) -> bool:
        with explained(self._folder):
            return bool(chunks_in(self._folder, job))

    def begin(self, setup: RunSetup, suffixes: Sequence[str], kind: str, in_batches: bool) -> int:
        return 0

    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        return [None] * len(keys)

    def record(self, call: Call) -> None:
        raise NotImplementedError("only a task makes calls")

    def reply_text(self, call: CallSummary) -> str | None:
        return None

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        return iter(())

    def _files(self, job: str, start: str) -> list[AnyPath]:
        files = entries(self._folder / "jobs" / job)
        return [each for each in files if each.name.startswith(start)]


class FolderStore(Folder):
    """One job's part of the folder, as one attempt at a task sees it. Use it inside `holding`."""

    def __init__(
        self,
        attempt: TaskAttempt,
        jobs: Sequence[KnownJob],
        stage: int,
        partition: int,
        is_retry: bool,
    ) -> None:
        """`jobs` are those that the driver saw, so that all tasks key their rows alike."""
        super().__init__(attempt.folder)
        self._attempt, self._jobs, self._is_retry, self._job = attempt, jobs, is_retry, ""
        self._own = ChunkName("", attempt.run, str(stage), str(partition), attempt.name, "")
        #: The verdicts of this attempt's earlier chunks, as JSON.
        self._earlier = KeyMap()
        #: Other chunks' indexes never change, so each is fetched once.
        self._indexes = Spool()
        self._fetched: dict[ChunkName, tuple[int, int]] = {}
        self._found: dict[bytes, StoredVerdict] = {}
        self._spend: dict[int, list[float]] = {}
        self._log: ChunkLog | None = None
        #: No two attempts number their calls alike, so that a ruling can name one.
        self._calls = int(new_name()[:7], 16) << 24
        self._rulings = Rulings()
        #: The chunks that were there as this one began, and the keys that were sought in them.
        self._chunks: list[StoredChunk] = []
        self._sought: set[bytes] = set()
        self._name, self._has_news = self._own, False
        #: Where each verdict was found, and the replies of those chunks that have been read.
        self._origins: dict[CallSummary, StoredChunk] = {}
        self._replies: dict[StoredChunk, dict[int, str]] = {}

    def jobs(self) -> Sequence[KnownJob]:
        return self._jobs

    def add_job(self, job: KnownJob) -> None:
        """The driver has."""

    def has_replies(self, job: str) -> bool:
        return True

    def begin(self, setup: RunSetup, suffixes: Sequence[str], kind: str, in_batches: bool) -> int:
        self._job = setup.job.fingerprint
        return run_number(self._own.run)

    def reply_text(self, call: CallSummary) -> str | None:
        if (chunk := self._origins.get(call)) is None:
            return None
        if chunk not in self._replies:
            with explained(self._folder):
                self._replies[chunk] = {line["id"]: line["reply"] for line in chunk.lines()}
        return self._replies[chunk].get(call.id)

    @contextmanager
    def holding(self, keys: Iterable[bytes]) -> Iterator[None]:
        """A task with the same rows, as in a self-join or under speculation, waits here."""
        missing = set(keys) - UNASKED
        rows = hashlib.sha256(b"".join(sorted(missing))).hexdigest()[:24]
        self._found, self._spend, self._log, self._origins, self._replies = {}, {}, None, {}, {}
        self._chunks, self._sought, self._has_news = [], set(UNASKED), False
        with ExitStack() as held:
            if missing:
                held.enter_context(self._attempt.turn(f"{self._job}-{rows}"))
                held.enter_context(self._asking(rows))
            yield

    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        if missing := set(keys) - self._sought:
            self._sought |= missing
            with explained(self._folder):
                self._seek(missing)
        found = map(self._found.get, keys)
        return [None if each and each.is_withdrawn(self._rulings) else each for each in found]

    def rulings(self, job: str) -> Rulings:
        return self._rulings

    def add_ruling(self, job: str, ruling: Ruling) -> None:
        self._rulings.add([ruling])
        name = _RULING + "-".join(map(str, ruling))
        with explained(self._folder), suppress(FileExistsError):
            write_once(self._folder / "jobs" / job / name)

    def save_report(self, run: int, kind: str, report: object) -> None:
        name = f"{_REPORT}{kind}-{time.time_ns()}-{new_name()}.json"
        with explained(self._folder):
            write_once(self._folder / "jobs" / self._job / name, spell_report(report).encode())

    def report(self, job: str, kind: str) -> dict[str, Any] | None:
        with explained(self._folder):
            for file in sorted(self._files(job, f"{_REPORT}{kind}-"), key=str, reverse=True):
                with suppress(ValueError):  # its writer is still at it
                    return dict(json.loads(bytes_of(file)))
        return None

    def record(self, call: Call) -> None:
        self._log = self._log or ChunkLog(self._folder, self._job, self._name)
        self._calls += 1
        summary, tokens = call.summary(self._calls), call.reply.tokens
        for slot, (key, verdict) in enumerate(zip(call.keys, call.verdicts, strict=True)):
            if verdict is not None:
                self._found[key] = StoredVerdict(verdict, summary, slot)
        spent = (tokens.input, tokens.output, tokens.cached, tokens.reasoning, call.reply.seconds)
        so_far = self._spend.get(call.row, itertools.repeat(0))
        self._spend[call.row] = list(map(add, spent, so_far))
        with explained(self._folder):
            self._log.add(summary, call)

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        return ((row, *spent) for row, spent in sorted(self._spend.items()))

    def close(self) -> None:
        self._earlier.close()
        self._indexes.close()

    @contextmanager
    def _asking(self, rows: str) -> Iterator[None]:
        """See what the folder has, and in the end index what is new to this chunk."""
        with explained(self._folder):
            self._chunks = chunks_in(self._folder, self._job)
            for file in self._files(self._job, _RULING):
                with suppress(ValueError):
                    _, kind, run, number = file.name.split("-")
                    self._rulings.add([Ruling(kind, int(run), int(number))])  # type: ignore[arg-type]
        # A stage that Spark submits again counts its attempts from 0 again.
        self._is_retry |= any(
            each.name[1:4] == self._own[1:4] and each.name.attempt != self._own.attempt
            for each in self._chunks
        )
        self._name = self._own._replace(rows=rows, unique=new_name())
        try:
            yield
        finally:
            if self._has_news:
                self._log = self._log or ChunkLog(self._folder, self._job, self._name)
            if self._log:
                with explained(self._folder):
                    self._log.close()
        if self._log:
            standing = {key: each for key, each in self._found.items() if self._stands(each)}
            self._log.write_index(standing)
            self._earlier.put((key, json.dumps(each)) for key, each in standing.items())

    def _seek(self, missing: set[bytes]) -> None:
        """In this chunk's own files, and only then in the others."""
        rows = self._name.rows
        self._search([each for each in self._chunks if each.name.rows == rows], missing)
        count, earlier = len(missing), self._earlier.get(missing).items()
        self._take(((key, read_stored(*json.loads(text))) for key, text in earlier), missing)
        others = [c for c in self._chunks if c.name.rows != rows and self._may_overlap(c.name)]
        self._search(others, missing)
        self._has_news |= len(missing) < count

    def _search(self, chunks: Sequence[StoredChunk], missing: set[bytes]) -> None:
        if not missing:
            return
        wanted = pa.array(missing, pa.binary())
        for chunk, index in zip(chunks, read_each(self._index, chunks), strict=True):
            if chunk.name not in self._fetched and index.endswith(b"PAR1"):
                self._fetched[chunk.name] = self._indexes.put(index)
            found = list(chunk.verdicts(index, wanted))
            self._origins.update((stored.call, chunk) for _, stored in found)
            self._take(found, missing)
            if not missing:
                return
            if 2 * len(missing) < len(wanted):
                wanted = pa.array(missing, pa.binary())

    def _index(self, chunk: StoredChunk) -> bytes:
        ticket = self._fetched.get(chunk.name)
        return self._indexes.get(ticket) if ticket else chunk.read_index()

    def _take(self, found: Iterable[tuple[bytes, StoredVerdict]], missing: set[bytes]) -> None:
        for key, stored in found:
            if key in missing:
                self._found[key] = stored
                if self._stands(stored):
                    missing.remove(key)

    def _stands(self, stored: StoredVerdict) -> bool:
        is_withdrawn = stored.is_withdrawn(self._rulings)
        return stored.stands_in(run_number(self._own.run)) and not is_withdrawn

    def _may_overlap(self, name: ChunkName) -> bool:
        """A stage's other chunks hold other rows, unless a retry has divided the rows anew.

        Passing them over keeps a first action's time in proportion to its rows.
        """
        is_sibling = (name.run, name.stage) == (self._own.run, self._own.stage)
        return not is_sibling or (self._is_retry and name.attempt != self._own.attempt)


def usage_in(folder: AnyPath, run: str | None = None) -> Usage:
    """What one run has spent, or all of them."""
    with explained(folder):
        chunks = [chunk for job in _jobs(folder) for chunk in chunks_in(folder, job)]
        of_run = [chunk for chunk in chunks if run in (None, chunk.name.run)]
        return sum(read_each(StoredChunk.usage, of_run), Usage())


def run_number(run: str) -> int:
    """A run's name as a `Call` holds it."""
    return int(run, 16)


def folder_name(store: object) -> str:
    """A user's `store`, as a name that means the same on every machine."""
    if not isinstance(store, str | os.PathLike):
        raise ArgumentTypeError(f"store is a folder's path, not {type(store).__name__}.")
    name: str = os.fspath(store)
    if not name or (_SCHEME.match(name) and not is_address(name)):
        raise ArgumentError(f"On Spark, store is {SHARED}; not {name.partition('/')[0]!r}.")
    path = as_path(name).absolute()
    with explained(path):
        if path.is_file():
            raise ArgumentError(f"{path} is a file. On Spark, store is {SHARED}.")
    return str(path) if isinstance(path, Path) else name


def _jobs(folder: AnyPath) -> list[str]:
    names = {each.name.partition("-")[0] for each in entries(folder / "jobs")}
    return sorted(filter(str.isalnum, names))
