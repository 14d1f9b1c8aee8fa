"""A store that many processes share: a folder that they all see, as on a Spark cluster.

Verdicts are filed by the row's key, so neither order nor partitioning matters. Each chunk has two
files, each with one writer, so a network file system will do. `NAME.jsonl` gets a line as each
reply arrives. `NAME.parquet` comes when the chunk is done, and holds every row's verdict. It only
saves time: the lines are the record. The name starts with a hash of the chunk's keys, so a chunk
that comes again as it was reads only its own files.
"""

import hashlib
import json
import os
import re
import secrets
import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import repeat
from operator import add
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowpack.errors import ArgumentError, ArgumentTypeError, StoreError
from rowpack.files import AtomicFile
from rowpack.providers.spending import Account
from rowpack.store.records import AnswerStore, Call, CallSummary, StoredJobs, StoredVerdict
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import (
    CALL,
    UNASKED,
    in_order,
    read_usage,
    read_verdict,
    spell_usage,
)
from rowpack.usage import Usage, usage_of

if TYPE_CHECKING:
    from filelock import BaseFileLock

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")
_MOUNT = "a folder that the driver and every executor have mounted at the same path"
_ACCOUNT = struct.Struct("<3d")
_SECONDS_BETWEEN_SYNCS = 1.0
#: A file for each way in which a job was set when it made calls.
_SETTINGS = "settings-*.json"


class FileName(NamedTuple):
    chunk: str
    run: str
    stage: str
    partition: str
    attempt: str
    unique: str

    def __str__(self) -> str:
        return "-".join(self)


class FolderStore(AnswerStore):
    """One job's part of the folder, as one attempt at a task sees it. Use it inside `holding`."""

    def __init__(
        self,
        folder: Path,
        job: str,
        run: str,
        stage: int,
        partition: int,
        is_retry: bool,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` are saved with the first call."""
        super().__init__()
        self._folder, self._settings = folder / "jobs" / job, settings
        self._own = FileName("", run, str(stage), str(partition), new_name(), "")
        with explained(folder):
            (self._folder / "locks").mkdir(parents=True, exist_ok=True)
            # A stage that Spark submits again counts its attempts from 0 again.
            self._is_retry = is_retry or any(
                name[1:4] == self._own[1:4] for name in _names(self._folder)
            )
        #: The verdicts of this attempt's earlier chunks, as JSON.
        self._earlier = KeyMap()
        self._found: dict[bytes, StoredVerdict] = {}
        self._spend: dict[int, list[float]] = {}
        self._log: _ChunkLog | None = None
        self._calls = 0

    @contextmanager
    def holding(self, keys: Iterable[bytes]) -> Iterator[None]:
        """A task with the same rows, as in a self-join or under speculation, waits here."""
        missing = set(keys) - UNASKED
        chunk = hashlib.sha256(b"".join(sorted(missing))).hexdigest()[:24]
        self._found, self._spend, self._log, self.moved = {}, {}, None, {}
        with ExitStack() as held:
            with explained(self._folder):
                held.enter_context(_lock(self._folder / "locks" / chunk))
                names = sorted(_names(self._folder))
                self._search([name for name in names if name.chunk == chunk], missing)
                if missing:
                    earlier = self._earlier.get(missing).items()
                    self._take(
                        ((key, _read_stored(*json.loads(text))) for key, text in earlier), missing
                    )
                    self._search(
                        [n for n in names if n.chunk != chunk and self._may_overlap(n)], missing
                    )
                    name = self._own._replace(chunk=chunk, unique=new_name())
                    self._log = held.enter_context(closing(_ChunkLog(self._folder / str(name))))
            yield
            if self._log:
                standing = {key: each for key, each in self._found.items() if self._stands(each)}
                self._log.finish(standing)
                self._earlier.put((key, json.dumps(each)) for key, each in standing.items())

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
        self._spend[call.row] = list(map(add, spent, self._spend.get(call.row, repeat(0))))
        with explained(self._folder):
            self._log.add(summary, call)
            if self._settings and self._calls == 1:
                self._save_settings(json.dumps(self._settings))

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        return ((row, *spent) for row, spent in sorted(self._spend.items()))

    def close(self) -> None:
        self._earlier.close()

    def _save_settings(self, text: str) -> None:
        if not any(file.read_text() == text for file in self._folder.glob(_SETTINGS)):
            name = _SETTINGS.replace("*", f"{time.time_ns()}-{new_name()}")
            with AtomicFile(self._folder / name, durable=False) as file:
                file.stream.write(text.encode())

    def _search(self, names: Iterable[FileName], missing: set[bytes]) -> None:
        wanted = pa.array(missing, pa.binary())
        for name in names:
            if not missing:
                return
            self._take(read_verdicts(self._folder / str(name), wanted), missing)
            if 2 * len(missing) < len(wanted):
                wanted = pa.array(missing, pa.binary())

    def _take(self, found: Iterable[tuple[bytes, StoredVerdict]], missing: set[bytes]) -> None:
        for key, stored in found:
            if key in missing:
                self._found[key] = stored
                if self._stands(stored):
                    missing.remove(key)

    def _stands(self, stored: StoredVerdict) -> bool:
        return stored.stands_in(run_number(self._own.run))

    def _may_overlap(self, name: FileName) -> bool:
        """A stage's other chunks hold other rows, unless a retry has divided the rows anew.

        Passing them over keeps a first action's time in proportion to its rows.
        """
        is_sibling = (name.run, name.stage) == (self._own.run, self._own.stage)
        return not is_sibling or (self._is_retry and name.attempt != self._own.attempt)


class _ChunkLog:
    """Writes a chunk's two files."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._usage = Usage()
        self._synced = 0.0

    def add(self, summary: CallSummary, call: Call) -> None:
        usage = usage_of(call.reply)
        line = {
            **dict(zip(CALL, summary, strict=True)),
            **spell_usage(usage),
            "keys": [key.hex() for key in call.keys],
            "verdicts": call.verdicts,
            "reply": call.reply.text,
        }
        self._file = self._file or self._path.with_suffix(".jsonl").open("xb")
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        self._usage += usage
        # A flushed line survives a killed process. Only a synced one survives a power cut.
        if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def finish(self, found: Mapping[bytes, StoredVerdict]) -> None:
        encode = cache(json.dumps)
        columns = {
            "key": pa.array(found, pa.binary()),
            "verdict": pa.array([encode(each.verdict) for each in found.values()], pa.string()),
            "call": pa.array([encode(each.call) for each in found.values()], pa.string()),
            "place": pa.array([each.slot for each in found.values()], pa.int32()),
        }
        table = pa.table(columns, metadata={"usage": json.dumps(spell_usage(self._usage))})
        with (
            suppress(OSError),
            AtomicFile(self._path.with_suffix(".parquet"), durable=False) as file,
        ):
            pq.write_table(
                table, file.stream, use_dictionary=["verdict", "call"], write_page_checksum=True
            )

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # `add` has reported it
                self._file.close()


class FolderAccount(Account):
    """An account in a file, for processes that share a folder.

    A request's worst case is written there before it is sent, so a killed process's stays counted.
    Each process holds a lock while it has requests out, so others can tell whether it still runs.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._turn = _lock(folder / "lock")
        self._busy = _lock(folder / f"{new_name()}.busy")
        with self._locked():
            pass

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self._folder / "spent"
        with explained(self._folder), self._turn:
            path.touch()
            with path.open("r+b") as file:
                sums = _ACCOUNT.unpack(file.read() or bytes(_ACCOUNT.size))
                self.spent, self.unsure, self.reserved = sums
                yield
                file.seek(0)
                file.write(_ACCOUNT.pack(self.spent, self.unsure, self.reserved))

    def _count(self, change: int) -> None:
        (self._busy.acquire if change > 0 else self._busy.release)()  # a re-entrant lock

    def _has_reservations(self) -> bool:
        return self._busy.is_locked or any(map(_is_held, self._folder.glob("*.busy")))


def read_verdicts(path: Path, wanted: pa.Array) -> Iterator[tuple[bytes, StoredVerdict]]:
    """What one chunk's files hold for the keys in `wanted`."""
    try:
        with _index(path) as file:
            keys = file.read(["key"], use_threads=False)["key"]
            if not pc.any(is_wanted := pc.is_in(keys, wanted)).as_py():
                return
            rows = file.read(use_threads=False).filter(is_wanted).to_pydict()
    except (OSError, pa.ArrowException):
        for line in _lines(path):
            for slot, (key, verdict) in enumerate(zip(line["keys"], line["verdicts"], strict=True)):
                if verdict is not None:
                    yield bytes.fromhex(key), _read_stored(verdict, in_order(line, CALL), slot)
        return
    parse = cache(json.loads)
    for key, verdict, call, slot in zip(*rows.values(), strict=True):
        yield key, _read_stored(parse(verdict), parse(call), slot)


def usage_in(folder: Path, run: str | None = None) -> Usage:
    """What one run has spent, or all of them."""
    with explained(folder):
        files = [
            job / str(name)
            for job in folder.glob("jobs/*/")
            for name in sorted(_names(job))
            if run in (None, name.run)
        ]
        return sum(map(_usage_of_chunk, files), Usage())


def jobs_in(folder: Path) -> StoredJobs:
    """A job that only the first release has run has no settings there."""
    with explained(folder):
        settings: dict[str, list[Any]] = {job.name: [] for job in folder.glob("jobs/*/")}
        for file in sorted(folder.glob(f"jobs/*/{_SETTINGS}"), key=lambda file: file.name):
            with suppress(ValueError):
                settings[file.parent.name].append(json.loads(file.read_bytes()))
    return StoredJobs(settings)


def new_name() -> str:
    """For a run, an attempt or a file."""
    return secrets.token_hex(6)


def run_number(run: str) -> int:
    """A run's name as a `Call` holds it."""
    return int(run, 16)


def folder_path(store: object) -> Path:
    if not isinstance(store, str | os.PathLike):
        raise ArgumentTypeError(f"store is a folder's path, not {type(store).__name__}.")
    if not (name := os.fspath(store)) or _URL.match(name):
        raise ArgumentError(f"On Spark, store is {_MOUNT}; not {name!r}.")
    path = Path(name).expanduser().absolute()
    if path.is_file():
        raise ArgumentError(f"{path} is a file. On Spark, store is {_MOUNT}.")
    return path


def run_folder(folder: Path, run: str) -> Path:
    return folder / "runs" / run


def prepare_folder(folder: Path, run: str) -> None:
    """On the driver: leave the run's mark, and see that locks work there."""
    with explained(folder):
        run_folder(folder, run).mkdir(parents=True)
        with _lock(run_folder(folder, run) / "lock"):
            pass


def check_visible(folder: Path, run: str) -> None:
    """On an executor. A folder of its own would lose the answers, and multiply the cap."""
    if not run_folder(folder, run).is_dir():
        raise StoreError(
            f"This executor does not see what the driver wrote in {folder}. store must be {_MOUNT}."
        )


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreError(
            f"Cannot use the store {folder}: {cause}. It must be writable, with free space and "
            "file locks. Answers saved there are not asked again."
        ) from None


def _lock(path: Path, timeout: float = -1) -> "BaseFileLock":
    """The system's own lock, which ends with its holder's process."""
    from filelock import FileLock

    return FileLock(path, timeout=timeout, thread_local=False, fallback_to_soft=False)


def _is_held(path: Path) -> bool:
    try:
        with _lock(path, timeout=0):
            return False
    except TimeoutError:
        return True


def _names(folder: Path) -> set[FileName]:
    stems = [
        name.rpartition(".")[0].split("-")
        for name in os.listdir(folder)
        if name.endswith((".jsonl", ".parquet"))
    ]
    return {
        FileName(*parts)
        for parts in stems
        if len(parts) == len(FileName._fields) and all(map(str.isalnum, parts))
    }


def _read_stored(verdict: Any, call: Sequence[Any], slot: int) -> StoredVerdict:
    return StoredVerdict(read_verdict(verdict), CallSummary(*call), slot)


def _usage_of_chunk(path: Path) -> Usage:
    with suppress(OSError, pa.ArrowException), _index(path) as file:
        return read_usage(json.loads(file.schema_arrow.metadata[b"usage"]))
    return sum(map(read_usage, _lines(path)), Usage())


def _index(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path.with_suffix(".parquet"), page_checksum_verification=True)


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.with_suffix(".jsonl").open("rb") as file:
        for text in file:
            try:
                line = json.loads(text)
            except ValueError:  # its writer was killed in the middle, or is still at it
                continue
            yield line
