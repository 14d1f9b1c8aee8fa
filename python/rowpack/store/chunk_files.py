"""The files that one attempt at a task writes for one chunk, in a shared folder.

    jobs/JOB-CHUNK/N.jsonl           a line for each call of the last few seconds
    jobs/JOB-CHUNK/verdicts.parquet  every row's verdict, once the chunk is done

The lines are the record, and the index only saves time. CHUNK is a `ChunkName`. Format 1 kept the
lines in `jobs/JOB/CHUNK.jsonl`, and the index in `jobs/JOB/CHUNK.parquet`. Those are
read where they lie.
"""

import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowpack import limits
from rowpack.storage import AnyPath, entries, write_once
from rowpack.store.records import Call, CallSummary, StoredVerdict
from rowpack.store.sharing import Repeater
from rowpack.store.spellings import CALL, read_usage, read_verdict, spell_usage
from rowpack.usage import Usage, usage_of

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_INDEX = "verdicts.parquet"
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
        return bytes_of(self.index_file)

    def lines(self) -> list[dict[str, Any]]:
        files = [self.log] if self.log.name.endswith(".jsonl") else entries(self.log)
        logs = sorted((file for file in files if file.name.endswith(".jsonl")), key=str)
        texts = (text for data in read_each(bytes_of, logs) for text in data.splitlines())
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
                        yield (
                            bytes.fromhex(key),
                            read_stored(verdict, list(map(line.get, CALL)), slot),
                        )
            return
        parse = cache(json.loads)
        for key, verdict, call, slot in zip(*rows.values(), strict=True):
            yield key, read_stored(parse(verdict), parse(call), slot)

    def usage(self) -> Usage:
        index = self.read_index()
        with suppress(OSError, pa.ArrowException):
            return read_usage(json.loads(_open_index(index).schema_arrow.metadata[b"usage"]))
        return sum(map(read_usage, self.lines()), Usage())


class ChunkLog:
    """Writes a chunk's files. Object storage is slow and bills each one, so lines go in groups."""

    def __init__(self, store: AnyPath, job: str, name: ChunkName) -> None:
        self._folder, self._numbers = store / "jobs" / f"{job}-{name}", itertools.count()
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


def chunks_in(folder: AnyPath, job: str) -> list[StoredChunk]:
    found = {}
    for each in entries(folder / "jobs"):
        owner, _, rest = each.name.partition("-")
        if owner == job and (name := ChunkName.of(rest)):
            found[name] = StoredChunk(name, each / _INDEX, each)
    for each in entries(old := folder / "jobs" / job):
        if name := ChunkName.of(each.name.rpartition(".")[0]):
            found[name] = StoredChunk(name, old / f"{name}.parquet", old / f"{name}.jsonl")
    return [found[name] for name in sorted(found)]


def read_each(read: Callable[[_In], _Out], items: Sequence[_In]) -> Iterator[_Out]:
    """A few at once, since each waits for the storage."""
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        for start in range(0, len(items), _READ_AT_ONCE):
            yield from pool.map(read, items[start : start + _READ_AT_ONCE])


def read_stored(verdict: Any, call: Sequence[Any], slot: int) -> StoredVerdict:
    return StoredVerdict(read_verdict(verdict), CallSummary(*call), slot)


def _open_index(index: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(index), page_checksum_verification=True)


def bytes_of(file: AnyPath) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""
