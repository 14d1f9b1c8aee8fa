"""The store of a run: one SQLite file.

A call is one insert, committed as its reply arrives. An index entry for each of its rows would
touch a page per row, so recent verdicts stay in memory and are indexed in bulk. After a crash they
are read back from the calls.
"""

import json
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import StoreError
from rowpack.store.database import Database
from rowpack.store.records import AnswerStore, Call, CallSummary, StoredVerdict
from rowpack.store.runs import TOKEN_SUMS, RunLog
from rowpack.store.scratch import among
from rowpack.store.spellings import CALL, read_verdict, shown_request, spell_request, split_keys

_MOST_RECENT_CHARACTERS = 32 << 20
#: In place of a call's request, reply and raw body.
_NO_TEXTS = (None, None, None)
_CALL = f"SELECT {', '.join(CALL)}, keys, verdicts, checksum FROM calls"
_INSERTS = {
    "calls": f"INSERT INTO calls VALUES ({', '.join('?' * 27)})",
    "texts": "INSERT INTO texts VALUES (?, ?)",
}
_encode = json.JSONEncoder(separators=(",", ":")).encode
#: The columns of `Store.calls`, as they are in the file.
_CALLS = pa.schema(
    dict.fromkeys(["id", "run", "size"], pa.int64())
    | dict.fromkeys(["pack", "purpose", "finish", "response_id", "failure", "error"], pa.string())
    | dict.fromkeys(["status", "batch", "input_tokens", "output_tokens"], pa.int64())
    | dict.fromkeys(["cached_tokens", "reasoning_tokens"], pa.int64())
    | dict.fromkeys(["cost", "seconds", "time"], pa.float64())
    | dict.fromkeys(["reply", "raw", "request"], pa.large_string())
)
_RESCUE_BYTES = 4 << 20
#: A table's name, and a row for it.
Write = tuple[str, tuple[Any, ...]]


@contextmanager
def open_store(path: Path | None, *, write: bool) -> Iterator["SqliteStore"]:
    """One writer at a time, and any number of readers. With no path, a temporary store."""
    is_new = path is not None and not path.exists()
    with (
        closing(Database(path, write=write)) as database,
        closing(SqliteStore(database, write=write)) as store,
    ):
        try:
            yield store
        except BaseException:
            # A run that was refused before it began leaves nothing behind.
            with suppress(StoreError):
                database.is_unwanted = is_new and not store.runs.all()
            raise


class SqliteStore(AnswerStore):
    def __init__(self, database: Database, *, write: bool) -> None:
        super().__init__()
        self.database, self.runs = database, RunLog(database)
        #: Set once a write has failed. Verdicts can still be recorded and found.
        self.fault: StoreError | None = None
        #: Calls that neither the store nor the room set aside could take.
        self.unsaved = 0
        self._recent: dict[bytes, StoredVerdict] = {}
        self._recent_characters = 0
        self._rescue: Rescue | None = None
        if write and database.path:
            self._rescue = Rescue(database.beside("-rescue"))
            with database.transaction() as db:
                for table, row in self._rescue.saved():
                    db.execute(_INSERTS[table].replace("INSERT", "REPLACE"), row)
            self._rescue.reserve()
        self._texts: dict[int, str] = dict(database.rows("SELECT id, text FROM texts"))
        self._text_ids = {text: id for id, text in self._texts.items()}
        self._last_call = self._indexed = database.rows("SELECT call FROM indexed")[0][0]
        unindexed = database.stream(f"{_CALL} WHERE id > ? ORDER BY id", self._indexed)
        rescued = [] if write else _rescued_calls(database)
        for call, keys, verdicts in map(self._read, chain(unindexed, rescued)):
            self._remember(call, split_keys(keys), verdicts)

    @property
    def is_empty(self) -> bool:
        return not self._last_call

    def record(self, call: Call) -> None:
        call = call._replace(keys=self.as_moved(call.keys))
        reply, tokens, failure = call.reply, call.reply.tokens, call.reply.failure
        summary = call.summary(self._last_call + 1)
        keys, verdicts = b"".join(call.keys), _encode(call.verdicts)
        texts: tuple[str | None, ...] = _NO_TEXTS
        if self.database.path:
            texts = (spell_request(call.request, self.intern), reply.text, reply.raw)
        row = (
            *(*summary, keys, verdicts, _checksum(keys, verdicts)),
            *(call.purpose, call.in_batch, call.row, time.time(), reply.seconds),
            *(tokens.input, tokens.output, tokens.cached, tokens.reasoning, reply.cost),
            *(failure and failure.message, *texts),
        )
        self._write(("calls", row))
        self._remember(summary, call.keys, call.verdicts)
        self._recent_characters += len(verdicts)
        if (
            len(self._recent) > limits.UNINDEXED_ROWS
            or self._recent_characters > _MOST_RECENT_CHARACTERS
        ):
            self._index()
        self.check()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Save what is recorded inside, and the caller's own writes, all or not at all.

        It is for replies that can be fetched again. After a failure the store saves no index.
        """
        rescue, self._rescue = self._rescue, None
        try:
            with self.database.transaction():
                yield
                self.check()
        except BaseException as error:
            self.fault = self.fault or StoreError(f"Saving was cut short: {error}")
            raise
        finally:
            self._rescue = rescue

    def check(self) -> None:
        if self.fault:
            raise self.fault

    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        keys = self.as_moved(keys)
        recent = list(map(self._recent.get, keys))
        if not self._indexed:
            return recent
        wanted = {key for key, found in zip(keys, recent, strict=True) if found is None}
        entries = self._among("SELECT key, call, place FROM outcomes WHERE key", wanted)
        rows = self._among(f"{_CALL} WHERE id", {id for _, id, _ in entries})
        calls = {call.id: (call, verdicts) for call, _, verdicts in map(self._read, rows)}
        try:
            found = {
                key: StoredVerdict(calls[id][1][at], calls[id][0], at) for key, id, at in entries
            }
        except LookupError:
            raise self.database.damaged("an answer's call is gone") from None
        return [each or found.get(key) for key, each in zip(keys, recent, strict=True)]

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        query = (
            f"SELECT row, {TOKEN_SUMS}, sum(seconds) FROM calls WHERE run = ? GROUP BY 1 ORDER BY 1"
        )
        return self.database.stream(query, run)

    def calls(self) -> Iterator[pa.Table]:
        """Every call. The first table is empty, so that there is always one."""
        rows = self.database.stream(f"SELECT {', '.join(_CALLS.names)} FROM calls ORDER BY id")
        yield _calls_table([], self.text)
        while some := list(islice(rows, 2000)):
            yield _calls_table(some, self.text)

    def reply_text(self, call: int) -> str | None:
        found = self.database.rows("SELECT reply FROM calls WHERE id = ?", call)
        return found[0][0] if found else None

    def alias(self, answers: Iterable[tuple[bytes, StoredVerdict]]) -> None:
        """Let answers that are stored under other keys stand for these keys too."""
        self._recent.update(answers)
        self._index()

    def close(self) -> None:
        if self._rescue:
            self._index()
            self._rescue.release()

    def _write(self, write: Write) -> None:
        table, row = write
        try:
            try:
                self.database.db.execute(_INSERTS[table], row)
            except (UnicodeEncodeError, OverflowError):
                row = tuple(map(_storable, row))
                self.database.db.execute(_INSERTS[table], row)
        except sqlite3.Error as error:
            self.fault = self.fault or self.database.explain(error)
            if self._rescue and self._rescue.is_filling_up and table == "calls":
                row = (*row[: -len(_NO_TEXTS)], *_NO_TEXTS)  # answers and tokens matter most
            if not (self._rescue and self._rescue.save((table, tuple(map(_storable, row))))):
                self.unsaved += table == "calls"

    def intern(self, text: str) -> int:
        """The id of a text that many requests repeat."""
        if (id := self._text_ids.get(text)) is None:
            id = self._text_ids[text] = max(self._texts, default=0) + 1
            self._texts[id] = text
            self._write(("texts", (id, text)))
        return id

    def text(self, id: int) -> str:
        if id not in self._texts:
            raise self.database.damaged("a request's text is gone")
        return self._texts[id]

    def _remember(self, call: CallSummary, keys: Sequence[bytes], verdicts: Sequence[Any]) -> None:
        self._last_call = call.id
        for slot, verdict in enumerate(verdicts):
            if verdict is not None:
                self._recent[keys[slot]] = StoredVerdict(verdict, call, slot)

    def _index(self) -> None:
        if self.fault or not self._recent:
            return
        recent = self._recent
        entries = ((key, (found := recent[key]).call.id, found.slot) for key in sorted(recent))
        try:
            with self.database.transaction() as db:
                db.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", entries)
                db.execute("UPDATE indexed SET call = ?", (self._last_call,))
        except StoreError as error:
            self.fault = error
        else:
            self._recent, self._recent_characters, self._indexed = {}, 0, self._last_call

    def _among(self, query: str, values: Iterable[Any]) -> list[Any]:
        with self.database.explained():
            return list(among(self.database.db, query, values))

    def _read(self, row: Sequence[Any]) -> tuple[CallSummary, bytes, list[Any]]:
        *about, keys, verdicts, checksum = row
        is_whole = isinstance(keys, bytes) and isinstance(verdicts, str)
        if not is_whole or checksum != _checksum(keys, verdicts):
            raise self.database.damaged(f"call {about[0]} does not match its checksum")
        return CallSummary(*about), keys, list(map(read_verdict, json.loads(verdicts)))


def _rescued_calls(database: Database) -> list[Sequence[Any]]:
    """For a reader, which cannot move them into the store: the columns of `_CALL`."""
    saved = Rescue(database.beside("-rescue")).saved()
    return [row[: len(CALL) + 3] for table, row in saved if table == "calls"]


def _checksum(keys: bytes, verdicts: str) -> int:
    return zlib.crc32(verdicts.encode(), zlib.crc32(keys))


def _storable(value: Any) -> Any:
    """SQLite takes no lone surrogate and no integer past 64 bits, and a server may send either."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    return min(value, 2**53) if isinstance(value, int) else value


class Rescue:
    """Room set aside beside a store, for the replies that are in flight when the disk fills up.

    It is a file of zeros, overwritten with a JSON line for each row that the store could not take.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = self._used = 0

    @property
    def is_filling_up(self) -> bool:
        return self._used > self._size // 4

    def saved(self) -> list[Write]:
        """What an earlier run left here."""
        writes: list[Write] = []
        with suppress(OSError, ValueError, TypeError):
            for line in self._path.read_bytes().partition(b"\0")[0].splitlines():
                table, row = json.loads(line, object_hook=lambda blob: bytes.fromhex(blob["hex"]))
                writes.append((table, tuple(row)))
        return writes

    def reserve(self) -> None:
        with suppress(OSError):
            self._path.write_bytes(b"")
            size = min(_RESCUE_BYTES, shutil.disk_usage(self._path.parent).free // 3)
            with suppress(OSError):  # some room is better than none
                self._path.write_bytes(bytes(size))
            self._size = self._path.stat().st_size

    def save(self, write: Write) -> bool:
        line = json.dumps(write, default=lambda blob: {"hex": blob.hex()}).encode() + b"\n"
        try:
            with self._path.open("r+b") as file:
                file.seek(self._used)
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            return False
        self._used += len(line)
        return True

    def release(self) -> None:
        if not self._used:
            with suppress(OSError):
                self._path.unlink()


def _calls_table(rows: list[Any], text: Callable[[int], str]) -> pa.Table:
    columns = [[row[index] for row in rows] for index in range(len(_CALLS))]
    columns[-1] = [request and shown_request(request, text) for request in columns[-1]]
    table = pa.table(columns, schema=_CALLS)
    milliseconds = pc.floor(pc.multiply(table["time"], 1000)).cast(pa.int64())
    retyped = {
        "time": milliseconds.cast(pa.timestamp("ms", "UTC")),
        "batch": table["batch"].cast(pa.bool_()),
    }
    return pa.table({name: retyped.get(name, table[name]) for name in table.column_names})
