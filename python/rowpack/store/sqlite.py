"""The store of a run: one SQLite file.

A call is one insert, committed as its reply arrives. An index entry for each of its rows would
touch a page per row, so recent verdicts stay in memory and are indexed in bulk. After a crash they
are read back from the calls.
"""

import json
import os
import sqlite3
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import StoreError
from rowpack.packing.rows import Rows
from rowpack.store.chunks import ChunkTable
from rowpack.store.database import Database
from rowpack.store.jobs import KnownJob
from rowpack.store.records import (
    AnswerStore,
    Call,
    CallSummary,
    RunSetup,
    StoredVerdict,
)
from rowpack.store.rescue import Rescue, Write
from rowpack.store.reviews import ReviewLog
from rowpack.store.rulings import Ruling, Rulings
from rowpack.store.runs import TOKEN_SUMS, RunLog
from rowpack.store.scratch import among
from rowpack.store.spellings import (
    CALL,
    read_verdict,
    shown_request,
    spell_report,
    spell_request,
    split_keys,
)

_MOST_RECENT_CHARACTERS = 32 << 20
_CALL = f"SELECT {', '.join(CALL)}, keys, verdicts, checksum FROM calls"
#: A store has one writer at a time, so the engines' functions that share one take turns.
_TURNS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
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
#: A call's columns, in the order that `record` gives them.
_CALL_COLUMNS = (
    *CALL[:-2],
    *("keys", "verdicts", "checksum", "purpose", "batch", "row", "time", "seconds"),
    *("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost"),
    *("error", "request", "reply", "raw", "served", "sureness"),
)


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
    def __init__(self, database: Database, *, write: bool, keeps_replies: bool = False) -> None:
        """A file always keeps the replies. A temporary store need not, if it serves one run."""
        self._keeps_replies = keeps_replies
        self.database, self.runs, self.chunks = database, RunLog(database), ChunkTable(database)
        self.reviews: ReviewLog = ReviewLog(database)
        self.shows_rows = database.path is not None
        #: Set once a write has failed. Verdicts can still be recorded and found.
        self.fault: StoreError | None = None
        #: Calls that neither the store nor the room set aside could take.
        self.unsaved = 0
        self._rescue: Rescue | None = None
        if write and database.path:
            self._set_room_aside()
        self._catch_up(write)

    def _set_room_aside(self) -> None:
        self._rescue = Rescue(self.database.beside("-rescue"))
        with self.database.transaction() as db:
            for table, row in self._rescue.saved():
                db.execute(_insert("REPLACE", table, len(row)), row)
        self._rescue.reserve()

    def _catch_up(self, write: bool) -> None:
        database = self.database
        self._recent: dict[bytes, StoredVerdict] = {}
        self._recent_characters = 0
        self._rulings = defaultdict[str, Rulings](Rulings)
        for job, *ruling in database.rows("SELECT job, kind, run, number FROM rulings"):
            self._rulings[job].add([Ruling(*ruling)])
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

    def jobs(self) -> list[KnownJob]:
        rows = self.database.rows("SELECT fingerprint, settings FROM jobs ORDER BY id")
        try:
            return [KnownJob(job, json.loads(settings)) for job, settings in rows]
        except ValueError:
            raise self.database.damaged("a job's settings cannot be read") from None

    def add_job(self, job: KnownJob) -> None:
        row = job.fingerprint, json.dumps(job.settings)
        self.database.rows("INSERT INTO jobs (fingerprint, settings) VALUES (?, ?)", *row)

    def has_replies(self, job: str) -> bool:
        query = (
            "SELECT 1 FROM batches WHERE job = ?1 UNION ALL SELECT 1 FROM calls "
            "WHERE failure IS NULL AND run IN (SELECT id FROM runs WHERE job = ?1) LIMIT 1"
        )
        return bool(self.database.rows(query, job))

    def begin(self, setup: RunSetup, suffixes: Sequence[str], kind: str, in_batches: bool) -> int:
        return self.runs.begin(setup, suffixes, kind, in_batches)

    def fruitless_replies(self, job: str) -> list[str]:
        query = (
            "SELECT DISTINCT reply FROM calls WHERE size > 1 AND instr(verdicts, '\"') = 0 AND "
            "length(reply) < 2000 AND run IN (SELECT id FROM runs WHERE job = ?) LIMIT 1000"
        )
        return [text for (text,) in self.database.rows(query, job)]

    def save_report(self, run: int, kind: str, report: object) -> None:
        self.database.rows("REPLACE INTO reports VALUES (?, ?, ?)", run, kind, spell_report(report))

    def report(self, job: str, kind: str) -> dict[str, Any] | None:
        return self.runs.report(job, kind)

    def rulings(self, job: str) -> Rulings:
        return self._rulings[job]

    def add_ruling(self, job: str, ruling: Ruling) -> None:
        self._rulings[job].add([ruling])
        self.database.rows("INSERT INTO rulings VALUES (?, ?, ?, ?)", job, *ruling)

    def add_rows(self, run: int, rows: Rows) -> None:
        if self.shows_rows:
            self.chunks.add(run, rows)

    def record(self, call: Call) -> None:
        reply, tokens, failure = call.reply, call.reply.tokens, call.reply.failure
        summary = call.summary(self._last_call + 1)
        keys, verdicts = b"".join(call.keys), _encode(call.verdicts)
        texts: tuple[str | None, ...] = (None, reply.text if self._keeps_replies else None, None)
        if self.database.path:
            texts = (spell_request(call.request, self.intern), reply.text, reply.raw)
        row = (
            *(*summary[:-2], keys, verdicts, checksum_of(keys, verdicts)),
            *(call.account, call.in_batch, call.row, time.time(), reply.seconds),
            *(tokens.input, tokens.output, tokens.cached, tokens.reasoning, reply.cost),
            *(failure and failure.message, *texts, *summary[-2:]),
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
        found = self._latest(keys)
        for rulings in self._rulings.values():
            if rulings.withdraws_any:
                found = [None if each and each.is_withdrawn(rulings) else each for each in found]
        return found

    def _latest(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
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

    def reply_text(self, call: CallSummary) -> str | None:
        found = self.database.rows("SELECT reply FROM calls WHERE id = ?", call.id)
        return found[0][0] if found else None

    def alias(self, answers: Iterable[tuple[bytes, StoredVerdict]]) -> None:
        """Let answers that are stored under other keys stand for these keys too."""
        self._recent.update(answers)
        self._index()

    def index(self) -> None:
        """Bring the index up to date, as is needed before calls are edited in place."""
        self._index()
        self.check()

    def close(self) -> None:
        if self._rescue:
            self._index()
            self._rescue.release()

    def _write(self, write: Write) -> None:
        table, row = write
        try:
            try:
                self.database.db.execute(_insert("INSERT", table, len(row)), row)
            except (UnicodeEncodeError, OverflowError):
                row = tuple(map(_storable, row))
                self.database.db.execute(_insert("INSERT", table, len(row)), row)
        except sqlite3.Error as error:
            self.fault = self.fault or self.database.explain(error)
            if self._rescue and self._rescue.is_filling_up and table == "calls":
                row = row[: _CALL_COLUMNS.index("request")]  # answers and tokens matter most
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
        if not is_whole or checksum != checksum_of(keys, verdicts):
            raise self.database.damaged(f"call {about[0]} does not match its checksum")
        return CallSummary(*about), keys, list(map(read_verdict, json.loads(verdicts)))


class LentStore(SqliteStore):
    """For an engine, which never says when it has finished: others may write between its pieces.

    The connection stays open, since opening a store takes time in proportion to its size.
    """

    def __init__(self, path: Path) -> None:
        self._turn = _TURNS[os.path.realpath(path)]
        with self._turn, ExitStack() as on_error:
            super().__init__(
                on_error.enter_context(closing(Database(path, write=True))), write=True
            )
            self._file = path.stat().st_ino
            self._let_go()
            on_error.pop_all()

    @contextmanager
    def holding(self, keys: Iterable[bytes]) -> Iterator[None]:
        with self._turn:
            path = self.database.beside("")
            if not path.exists() or path.stat().st_ino != self._file:
                raise StoreError(f"The store {path} was removed. Make the job's function again.")
            self.database.lock()
            try:
                self._set_room_aside()
                if self._version() != self._last_version:
                    self._catch_up(write=True)
                yield
            finally:
                self._let_go()

    def begin(self, setup: RunSetup, suffixes: Sequence[str], kind: str, in_batches: bool) -> int:
        self.runs.end(run := super().begin(setup, suffixes, kind, in_batches), "finished")
        return run

    def close(self) -> None:
        self.database.close()

    def _let_go(self) -> None:
        with suppress(StoreError):
            self.database.checkpoint()
            self._last_version = self._version()
        if self._rescue:
            self._rescue.release()
        self.database.unlock()

    def _version(self) -> int:
        """It changes when another connection writes."""
        return int(self.database.rows("PRAGMA data_version")[0][0])


def _rescued_calls(database: Database) -> list[Sequence[Any]]:
    """For a reader, which cannot move them into the store: the columns of `_CALL`."""
    saved = Rescue(database.beside("-rescue")).saved()
    named = (
        dict(zip(_CALL_COLUMNS, row, strict=False)) for table, row in saved if table == "calls"
    )
    return [list(map(call.get, (*CALL, "keys", "verdicts", "checksum"))) for call in named]


@cache
def _insert(verb: str, table: str, values: int) -> str:
    """A call's row may lack its last columns."""
    names = f"({', '.join(_CALL_COLUMNS[:values])})" if table == "calls" else ""
    return f"{verb} INTO {table} {names} VALUES ({', '.join('?' * values)})"


def checksum_of(keys: bytes, verdicts: str) -> int:
    return zlib.crc32(verdicts.encode(), zlib.crc32(keys))


def _storable(value: Any) -> Any:
    """SQLite takes no lone surrogate and no integer past 64 bits, and a server may send either."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    return min(value, 2**53) if isinstance(value, int) else value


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
