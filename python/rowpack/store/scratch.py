"""Indexes that lie in temporary files, so that memory does not grow with a table."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import pyarrow as pa

from rowpack.errors import OutputError
from rowpack.files import Spool
from rowpack.parsing.inputs import single_answers
from rowpack.tables import listed

_PER_QUERY = 900

IDS_NAMED = 5
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;
    -- `start` and `length` find the prompt in the spool. `digest` is null if the id has different
    -- requests, since no reply can then tell which it answers.
    CREATE TABLE requests (
        id TEXT PRIMARY KEY, start INTEGER, length INTEGER, digest INTEGER, m INTEGER,
        copies INTEGER DEFAULT 1, replies INTEGER DEFAULT 0
    ) WITHOUT ROWID;
"""
_ADD = """
    INSERT INTO requests (id, start, length, digest, m) VALUES (?, ?, ?, ?, coalesce(?, 0))
    ON CONFLICT (id) DO UPDATE SET
        copies = copies + 1,
        m = max(m, excluded.m),
        digest = CASE WHEN digest = excluded.digest THEN digest END
"""
_COUNT_REPLY = "UPDATE requests SET replies = replies + 1 WHERE id = ?"
_FIND = "SELECT start, length, digest, m FROM requests WHERE id = ?"


class KeyMap:
    """A mapping from rows' keys."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA cache_size = -64000")
        self._db.execute("CREATE TABLE map (key BLOB PRIMARY KEY, value) WITHOUT ROWID")

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Any]:
        """The values of those keys that have one."""
        return dict(among(self._db, "SELECT key, value FROM map WHERE key", keys))

    def put(self, pairs: Iterable[tuple[bytes, int | str]]) -> None:
        self._db.executemany("REPLACE INTO map VALUES (?, ?)", sorted(pairs))

    def count(self, keys: Sequence[bytes]) -> list[int]:
        """How often each key came before, here or in an earlier call."""
        seen, counts = Counter(self.get(set(keys))), []
        for key in keys:
            counts.append(seen[key])
            seen[key] += 1
        self.put(seen.items())
        return counts

    def close(self) -> None:
        self._db.close()


def among(db: sqlite3.Connection, query: str, values: Iterable[Any]) -> Iterator[Any]:
    """The rows of `query IN (values)`. In sorted order, neighbours share an index's pages."""
    ordered = sorted(values)
    for start in range(0, len(ordered), _PER_QUERY):
        some = ordered[start : start + _PER_QUERY]
        yield from db.execute(f"{query} IN ({','.join('?' * len(some))})", some).fetchall()


@dataclass
class Ids:
    """A number of request ids, and the first few."""

    total: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, ids: list[str]) -> None:
        self.total += len(ids)
        self.first = (self.first + ids)[:IDS_NAMED]

    def __str__(self) -> str:
        more = self.total - len(self.first)
        return listed(self.first) + (f" and {more:,} more" if more else "")


def count_rows(prompts: pa.Array) -> pa.Array:
    """How many rows each request packs: null if it has no row tags."""
    counts = single_answers(prompts, 1).count_rows()
    return pa.RecordBatchReader.from_stream(counts).read_all().column(0).combine_chunks()


class RequestIndex:
    """The requests of a batch, to be matched with their replies by id."""

    def __init__(self) -> None:
        # With no name, SQLite makes a temporary file that vanishes even if the process is killed.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._prompts = Spool()
        self.longest_prompt = 0

    def close(self) -> None:
        self._database.close()
        self._prompts.close()

    def add(self, ids: pa.Array, prompts: pa.Array) -> None:
        texts = [text or b"" for text in prompts.cast(pa.binary()).to_pylist()]
        lengths = list(map(len, texts))
        self.longest_prompt = max([self.longest_prompt, *lengths])
        starts = accumulate(lengths, initial=self._prompts.put(b"".join(texts))[0])
        columns = (
            ids.to_pylist(),
            starts,
            lengths,
            map(hash, texts),
            count_rows(prompts).to_pylist(),
        )
        with self._writing():
            self._database.executemany(_ADD, zip(*columns, strict=False))

    def match(self, ids: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Each id's prompt and its number of rows, which is 0 if it has no row tags."""
        wanted = [(id,) for id in ids.to_pylist()]
        with self._writing():
            self._database.executemany(_COUNT_REPLY, wanted)
            found = [self._database.execute(_FIND, id).fetchone() for id in wanted]
        texts = [
            self._prompts.get(row[:2]) if row and row[2] is not None else None for row in found
        ]
        counts = [row and row[3] for row in found]
        return pa.array(texts, pa.large_string()), pa.array(counts, pa.int64())

    def forget_replies(self) -> None:
        with self._writing():
            self._database.execute("UPDATE requests SET replies = 0 WHERE replies > 0")

    def unanswered(self) -> Ids:
        return self._ids("replies = 0")

    def answered_twice(self) -> Ids:
        return self._ids("replies > 1")

    def repeated(self) -> Ids:
        return self._ids("copies > 1 AND digest IS NOT NULL")

    def ambiguous(self) -> Ids:
        return self._ids("digest IS NULL")

    def _ids(self, condition: str) -> Ids:
        rows = f"FROM requests WHERE {condition}"
        (count,) = self._database.execute(f"SELECT count(*) {rows}").fetchone()
        first = self._database.execute(f"SELECT id {rows} ORDER BY start LIMIT {IDS_NAMED}")
        return Ids(count, [id for (id,) in first])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
            self._database.commit()
        except sqlite3.OperationalError as error:
            raise OutputError(
                f"Cannot keep a working copy of the requests: {error}. Free some space, or set "
                "TMPDIR to a folder that has some."
            ) from error
