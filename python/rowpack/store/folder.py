"""A store that many processes share: a folder that they all see, local or on object storage.

Verdicts are filed by the row's key, so neither order nor partitioning matters. Each file is written
once, by one task.

    jobs/JOB/settings-*.json         each way in which the job was set when it made calls
    jobs/JOB-CHUNK/N.jsonl           a line for each call of the last few seconds
    jobs/JOB-CHUNK/verdicts.parquet  every row's verdict, once the chunk is done

The lines are the record, and the index only saves time. CHUNK is a `ChunkName`, so a chunk that
comes again as it was reads only its own files. Format 1 kept a chunk's lines in
`jobs/JOB/CHUNK.jsonl`, and its index in `jobs/JOB/CHUNK.parquet`. Those are read where they lie.
"""

import hashlib
import itertools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from operator import add
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowpack import limits
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.files import Spool
from rowpack.storage import AnyPath, as_path, entries, is_address, write_once
from rowpack.store.records import AnswerStore, Call, CallSummary, StoredJobs, StoredVerdict
from rowpack.store.scratch import KeyMap
from rowpack.store.sharing import SHARED, Repeater, TaskAttempt, explained, new_name
from rowpack.store.spellings import (
    CALL,
    UNASKED,
    in_order,
    read_usage,
    read_verdict,
    spell_usage,
)
from rowpack.usage import Usage, usage_of

_In = TypeVar("_In")
_Out = TypeVar("_Out")

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")
_INDEX = "verdicts.parquet"
_SETTINGS = "settings-"
_READ_AT_ONCE = 8
#: Spending waits for the storage once this many saves are overdue.
_MOST_SAVES_BEHIND = 3


class ChunkName(NamedTuple):
    #: A hash of the chunk's keys.
    rows: str
    run: str
    stage: str
    partition: str
    attempt: str
    unique: str

    def __str__(self) -> str:
        return "-".join(self)

    @classmethod
    def of(cls, text: str) -> "ChunkName | None":
        parts = text.split("-")
        is_ours = len(parts) == len(cls._fields) and all(map(str.isalnum, parts))
        return cls(*parts) if is_ours else None


class StoredChunk(NamedTuple):
    """The files that one attempt wrote for one chunk."""

    name: ChunkName
    index_file: AnyPath
    #: The folder of its lines; or in format 1, their one file.
    log: AnyPath

    def read_index(self) -> bytes:
        """Empty if there is none yet."""
        return _bytes_of(self.index_file)

    def lines(self) -> list[dict[str, Any]]:
        files = [self.log] if self.log.name.endswith(".jsonl") else entries(self.log)
        logs = sorted((file for file in files if file.name.endswith(".jsonl")), key=str)
        texts = (text for data in _read_each(_bytes_of, logs) for text in data.splitlines())
        lines = []
        for text in dict.fromkeys(texts):  # a save that only seemed to fail was made twice
            with suppress(ValueError):  # its writer was killed in the middle, or is still at it
                lines.append(json.loads(text))
        return lines

    def verdicts(self, index: bytes, wanted: pa.Array) -> Iterator[tuple[bytes, StoredVerdict]]:
        """At least those of the keys in `wanted`."""
        try:
            file = _open_index(index)
            keys = file.read(["key"], use_threads=False)["key"]
            if not pc.any(is_wanted := pc.is_in(keys, wanted)).as_py():
                return
            rows = file.read(use_threads=False).filter(is_wanted).to_pydict()
        except (OSError, pa.ArrowException):
            for line in self.lines():
                pairs = zip(line["keys"], line["verdicts"], strict=True)
                for slot, (key, verdict) in enumerate(pairs):
                    if verdict is not None:
                        yield bytes.fromhex(key), _read_stored(verdict, in_order(line, CALL), slot)
            return
        parse = cache(json.loads)
        for key, verdict, call, slot in zip(*rows.values(), strict=True):
            yield key, _read_stored(parse(verdict), parse(call), slot)

    def usage(self) -> Usage:
        index = self.read_index()
        with suppress(OSError, pa.ArrowException):
            return read_usage(json.loads(_open_index(index).schema_arrow.metadata[b"usage"]))
        return sum(map(read_usage, self.lines()), Usage())


class FolderStore(AnswerStore):
    """One job's part of the folder, as one attempt at a task sees it. Use it inside `holding`."""

    def __init__(
        self,
        attempt: TaskAttempt,
        job: str,
        stage: int,
        partition: int,
        is_retry: bool,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` are saved with the first call."""
        super().__init__()
        self._attempt, self._folder = attempt, attempt.folder
        self._job, self._settings, self._is_retry = job, settings, is_retry
        self._own = ChunkName("", attempt.run, str(stage), str(partition), attempt.name, "")
        #: The verdicts of this attempt's earlier chunks, as JSON.
        self._earlier = KeyMap()
        #: Other chunks' indexes never change, so each is fetched once.
        self._indexes = Spool()
        self._fetched: dict[ChunkName, tuple[int, int]] = {}
        self._found: dict[bytes, StoredVerdict] = {}
        self._spend: dict[int, list[float]] = {}
        self._log: _ChunkLog | None = None
        self._calls = 0

    @contextmanager
    def holding(self, keys: Iterable[bytes]) -> Iterator[None]:
        """A task with the same rows, as in a self-join or under speculation, waits here."""
        missing = set(keys) - UNASKED
        rows = hashlib.sha256(b"".join(sorted(missing))).hexdigest()[:24]
        self._found, self._spend, self._log, self.moved = {}, {}, None, {}
        with ExitStack() as held:
            if missing:
                held.enter_context(self._attempt.turn(f"{self._job}-{rows}"))
                held.enter_context(self._asking(rows, missing))
            yield

    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        return list(map(self._found.get, self.as_moved(keys)))

    def record(self, call: Call) -> None:
        assert self._log, "record inside `holding`"
        call = call._replace(keys=self.as_moved(call.keys))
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
            if self._settings and self._calls == 1:
                self._save_settings(json.dumps(self._settings).encode())

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        return ((row, *spent) for row, spent in sorted(self._spend.items()))

    def close(self) -> None:
        self._earlier.close()
        self._indexes.close()

    @contextmanager
    def _asking(self, rows: str, missing: set[bytes]) -> Iterator[None]:
        """Find what is stored, and keep a log for the rest."""
        with explained(self._folder):
            chunks = _chunks_in(self._folder, self._job)
            # A stage that Spark submits again counts its attempts from 0 again.
            self._is_retry |= any(
                each.name[1:4] == self._own[1:4] and each.name.attempt != self._own.attempt
                for each in chunks
            )
            self._search([each for each in chunks if each.name.rows == rows], missing)
            is_known = not missing
            earlier = self._earlier.get(missing).items()
            self._take(((key, _read_stored(*json.loads(text))) for key, text in earlier), missing)
            others = [c for c in chunks if c.name.rows != rows and self._may_overlap(c.name)]
            self._search(others, missing)
        if is_known:
            yield
            return
        name = self._own._replace(rows=rows, unique=new_name())
        self._log = _ChunkLog(self._folder / "jobs" / f"{self._job}-{name}")
        try:
            yield
        finally:
            with explained(self._folder):
                self._log.close()
        standing = {key: each for key, each in self._found.items() if self._stands(each)}
        self._log.write_index(standing)
        self._earlier.put((key, json.dumps(each)) for key, each in standing.items())

    def _save_settings(self, text: bytes) -> None:
        job = self._folder / "jobs" / self._job
        if text not in _settings_in(job):
            write_once(job / f"{_SETTINGS}{time.time_ns()}-{new_name()}.json", text)

    def _search(self, chunks: Sequence[StoredChunk], missing: set[bytes]) -> None:
        if not missing:
            return
        wanted = pa.array(missing, pa.binary())
        for chunk, index in zip(chunks, _read_each(self._index, chunks), strict=True):
            if chunk.name not in self._fetched and index.endswith(b"PAR1"):
                self._fetched[chunk.name] = self._indexes.put(index)
            self._take(chunk.verdicts(index, wanted), missing)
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
        return stored.stands_in(run_number(self._own.run))

    def _may_overlap(self, name: ChunkName) -> bool:
        """A stage's other chunks hold other rows, unless a retry has divided the rows anew.

        Passing them over keeps a first action's time in proportion to its rows.
        """
        is_sibling = (name.run, name.stage) == (self._own.run, self._own.stage)
        return not is_sibling or (self._is_retry and name.attempt != self._own.attempt)


class _ChunkLog:
    """Writes a chunk's files. Object storage is slow and bills each one, so lines go in groups."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder, self._numbers = folder, itertools.count()
        self._usage = Usage()
        #: Each line that is not yet saved, and when it came.
        self._unsaved: list[tuple[bytes, float]] = []
        self._has_failed = False
        self._saving = threading.Lock()
        self._saver = Repeater(self._save, limits.SAVE_SECONDS)

    def add(self, summary: CallSummary, call: Call) -> None:
        usage = usage_of(call.reply)
        line = {
            **dict(zip(CALL, summary, strict=True)),
            **spell_usage(usage),
            "keys": [key.hex() for key in call.keys],
            "verdicts": call.verdicts,
            "reply": call.reply.text,
        }
        self._usage += usage
        now, oldest = time.monotonic(), self._unsaved[:1]
        self._unsaved.append((json.dumps(line).encode() + b"\n", now))
        is_behind = oldest and now - oldest[0][1] > _MOST_SAVES_BEHIND * limits.SAVE_SECONDS
        if is_behind or self._has_failed:
            self._save()

    def close(self) -> None:
        self._saver.close()
        self._save()

    def write_index(self, found: Mapping[bytes, StoredVerdict]) -> None:
        encode = cache(json.dumps)
        columns = {
            "key": pa.array(found, pa.binary()),
            "verdict": pa.array([encode(each.verdict) for each in found.values()], pa.string()),
            "call": pa.array([encode(each.call) for each in found.values()], pa.string()),
            "place": pa.array([each.slot for each in found.values()], pa.int32()),
        }
        table = pa.table(columns, metadata={"usage": json.dumps(spell_usage(self._usage))})
        index = pa.BufferOutputStream()
        pq.write_table(table, index, use_dictionary=["verdict", "call"], write_page_checksum=True)
        with suppress(OSError):
            write_once(self._folder / _INDEX, index.getvalue().to_pybytes())

    def _save(self) -> None:
        with self._saving:
            if lines := [line for line, _ in self._unsaved[:]]:
                try:
                    write_once(self._folder / f"{next(self._numbers):06}.jsonl", b"".join(lines))
                except OSError:
                    self._has_failed = True
                    raise
                self._has_failed = False
                del self._unsaved[: len(lines)]


def usage_in(folder: AnyPath, run: str | None = None) -> Usage:
    """What one run has spent, or all of them."""
    with explained(folder):
        chunks = [chunk for job in _jobs(folder) for chunk in _chunks_in(folder, job)]
        of_run = [chunk for chunk in chunks if run in (None, chunk.name.run)]
        return sum(_read_each(StoredChunk.usage, of_run), Usage())


def jobs_in(folder: AnyPath) -> StoredJobs:
    """A job that only the first release has run has no settings there."""
    with explained(folder):
        settings: dict[str, list[Any]] = {job: [] for job in _jobs(folder)}
        for job, found in settings.items():
            for text in _settings_in(folder / "jobs" / job):
                with suppress(ValueError):
                    found.append(json.loads(text))
    return StoredJobs(settings)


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


def _chunks_in(folder: AnyPath, job: str) -> list[StoredChunk]:
    found = {}
    for each in entries(folder / "jobs"):
        owner, _, rest = each.name.partition("-")
        if owner == job and (name := ChunkName.of(rest)):
            found[name] = StoredChunk(name, each / _INDEX, each)
    for each in entries(old := folder / "jobs" / job):
        if name := ChunkName.of(each.name.rpartition(".")[0]):
            found[name] = StoredChunk(name, old / f"{name}.parquet", old / f"{name}.jsonl")
    return [found[name] for name in sorted(found)]


def _settings_in(job: AnyPath) -> list[bytes]:
    """Oldest first."""
    files = [each for each in entries(job) if each.name.startswith(_SETTINGS)]
    return list(_read_each(_bytes_of, sorted(files, key=str)))


def _read_each(read: Callable[[_In], _Out], items: Sequence[_In]) -> Iterator[_Out]:
    """A few at once, since each waits for the storage."""
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        for start in range(0, len(items), _READ_AT_ONCE):
            yield from pool.map(read, items[start : start + _READ_AT_ONCE])


def _read_stored(verdict: Any, call: Sequence[Any], slot: int) -> StoredVerdict:
    return StoredVerdict(read_verdict(verdict), CallSummary(*call), slot)


def _open_index(index: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(index), page_checksum_verification=True)


def _bytes_of(file: AnyPath) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""
