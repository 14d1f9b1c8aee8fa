"""Recording calls, and finding a row's outcome by its key.

A call is one insert, committed as its reply arrives. An index entry for each of its rows would
touch a page per row, so recent outcomes stay in memory and are indexed in bulk. After a crash they
are read back from the calls.
"""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from rowpack import limits
from rowpack.errors import StoreError
from rowpack.packing.rows import RowError
from rowpack.running.store import requests
from rowpack.running.store.database import Database
from rowpack.running.store.records import Call, Exchange, Outcome, split_keys
from rowpack.running.store.rescue import Rescue, Write

_MOST_RECENT_CHARACTERS = 32 << 20
_PER_QUERY = 900
#: In place of a call's request, reply and raw body.
_NO_TEXTS = (None, None, None)
_CALL = f"SELECT {', '.join(Call._fields)}, keys, verdicts, checksum FROM calls"
_INSERTS = {
    "calls": f"INSERT INTO calls VALUES ({', '.join('?' * 27)})",
    "texts": "INSERT INTO texts VALUES (?, ?)",
}
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Ledger:
    def __init__(self, database: Database, *, write: bool) -> None:
        self._database = database
        #: Set once a write has failed. Outcomes can still be recorded and found.
        self.fault: StoreError | None = None
        #: Calls that neither the store nor the room set aside could take.
        self.unsaved = 0
        self._recent: dict[bytes, Outcome] = {}
        self._recent_characters = 0
        self._rescue: Rescue | None = None
        if write and database.path:
            self._rescue = Rescue(database.beside("-rescue"))
            with database.transaction() as db:
                for table, row in self._rescue.saved():
                    db.execute(_INSERTS[table].replace("INSERT", "REPLACE"), row)
            self._rescue.reserve()
        self._texts = {text: id for id, text in database.rows("SELECT id, text FROM texts")}
        self._last_call = self._indexed = database.rows("SELECT call FROM indexed")[0][0]
        unindexed = database.stream(f"{_CALL} WHERE id > ? ORDER BY id", self._indexed)
        rescued = [] if write else _rescued_calls(database)
        for call, keys, verdicts in map(self._read, chain(unindexed, rescued)):
            self._remember(call, split_keys(keys), verdicts)

    @property
    def is_empty(self) -> bool:
        return not self._last_call

    def record(self, run: int, exchange: Exchange) -> None:
        reply, tokens, failure = exchange.reply, exchange.reply.tokens, exchange.reply.failure
        call = Call.of(self._last_call + 1, run, exchange.pack, len(exchange.keys), reply)
        keys, verdicts = b"".join(exchange.keys), _encode(exchange.verdicts)
        texts: tuple[str | None, ...] = _NO_TEXTS
        if self._database.path:
            texts = (requests.shorten(exchange.request, self.intern), reply.text, reply.raw)
        row = (
            *(*call, keys, verdicts, _checksum(keys, verdicts)),
            *(exchange.purpose, exchange.batch, exchange.row, time.time(), reply.seconds),
            *(tokens.input, tokens.output, tokens.cached, tokens.reasoning, reply.cost),
            *(failure and failure.message, *texts),
        )
        self._write(("calls", row))
        self._remember(call, exchange.keys, exchange.verdicts)
        self._recent_characters += len(verdicts)
        if (
            len(self._recent) > limits.UNINDEXED_ROWS
            or self._recent_characters > _MOST_RECENT_CHARACTERS
        ):
            self._index()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Save what is recorded inside, and the caller's own writes, all or not at all.

        It is for replies that can be fetched again. After a failure the ledger saves no index.
        """
        rescue, self._rescue = self._rescue, None
        try:
            with self._database.transaction():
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

    def find(self, keys: Sequence[bytes]) -> list[Outcome | None]:
        """Each key's latest outcome, from any run."""
        outcomes = list(map(self._recent.get, keys))
        if not self._indexed:
            return outcomes
        wanted = {key for key, outcome in zip(keys, outcomes, strict=True) if outcome is None}
        places = list(self._among("SELECT key, call, place FROM outcomes WHERE key", wanted))
        rows = self._among(f"{_CALL} WHERE id", {id for _, id, _ in places})
        calls = {call.id: (call, verdicts) for call, _, verdicts in map(self._read, rows)}
        try:
            found = {key: Outcome(calls[id][1][at], calls[id][0], at) for key, id, at in places}
        except LookupError:
            raise self._database.damaged("an answer's call is gone") from None
        return [outcome or found.get(key) for key, outcome in zip(keys, outcomes, strict=True)]

    def standing(self, keys: Sequence[bytes], run: int) -> list[Outcome | None]:
        """Like `find`, less other runs' failures."""
        return [each if each and each.stands_in(run) else None for each in self.find(keys)]

    def lend(self, answers: Iterable[tuple[bytes, Outcome]]) -> None:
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
                self._database.db.execute(_INSERTS[table], row)
            except (UnicodeEncodeError, OverflowError):
                row = tuple(map(_storable, row))
                self._database.db.execute(_INSERTS[table], row)
        except sqlite3.Error as error:
            self.fault = self.fault or self._database.explain(error)
            if self._rescue and self._rescue.is_filling_up and table == "calls":
                row = (*row[: -len(_NO_TEXTS)], *_NO_TEXTS)  # answers and tokens matter most
            if not (self._rescue and self._rescue.save((table, tuple(map(_storable, row))))):
                self.unsaved += table == "calls"

    def intern(self, text: str) -> int:
        """The id of a text that many requests repeat."""
        if (id := self._texts.get(text)) is None:
            id = self._texts[text] = max(self._texts.values(), default=0) + 1
            self._write(("texts", (id, text)))
        return int(id)

    def _remember(self, call: Call, keys: Sequence[bytes], verdicts: Sequence[Any]) -> None:
        self._last_call = call.id
        for place, verdict in enumerate(verdicts):
            if verdict is not None:
                self._recent[keys[place]] = Outcome(verdict, call, place)

    def _index(self) -> None:
        if self.fault or not self._recent:
            return
        recent = self._recent
        entries = ((key, (found := recent[key]).call.id, found.place) for key in sorted(recent))
        try:
            with self._database.transaction() as db:
                db.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", entries)
                db.execute("UPDATE indexed SET call = ?", (self._last_call,))
        except StoreError as error:
            self.fault = error
        else:
            self._recent, self._recent_characters, self._indexed = {}, 0, self._last_call

    def _among(self, query: str, values: Iterable[Any]) -> Iterator[Any]:
        ordered = sorted(values)
        for start in range(0, len(ordered), _PER_QUERY):
            some = ordered[start : start + _PER_QUERY]
            yield from self._database.rows(f"{query} IN ({','.join('?' * len(some))})", *some)

    def _read(self, row: Sequence[Any]) -> tuple[Call, bytes, list[Any]]:
        *about, keys, verdicts, checksum = row
        is_whole = isinstance(keys, bytes) and isinstance(verdicts, str)
        if not is_whole or checksum != _checksum(keys, verdicts):
            raise self._database.damaged(f"call {about[0]} does not match its checksum")
        parsed = [RowError(*each) if type(each) is list else each for each in json.loads(verdicts)]
        return Call(*about), keys, parsed


def _rescued_calls(database: Database) -> list[Sequence[Any]]:
    """For a reader, which cannot move them into the store: the columns of `_CALL`."""
    saved = Rescue(database.beside("-rescue")).saved()
    return [row[: len(Call._fields) + 3] for table, row in saved if table == "calls"]


def _checksum(keys: bytes, verdicts: str) -> int:
    return zlib.crc32(verdicts.encode(), zlib.crc32(keys))


def _storable(value: Any) -> Any:
    """SQLite takes no lone surrogate and no integer past 64 bits, and a server may send either."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    return min(value, 2**53) if isinstance(value, int) else value
