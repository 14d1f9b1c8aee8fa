"""The requests of a batch, kept on disk, to be matched with their replies by id."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from rowpack.errors import OutputError
from rowpack.parsing.columns import single_answers
from rowpack.reparsing.summary import IDS_NAMED, Ids

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA page_size = 16384;
    PRAGMA cache_size = -32000;
    CREATE TABLE prompts (number INTEGER PRIMARY KEY, text TEXT);
    -- `prompt` is null if the id has different requests, since no reply can tell which it answers.
    CREATE TABLE requests (
        id TEXT PRIMARY KEY, first INTEGER, prompt INTEGER, m INTEGER,
        copies INTEGER DEFAULT 1, replies INTEGER DEFAULT 0
    ) WITHOUT ROWID;
    CREATE TABLE wanted (id TEXT);
"""
_ADD = """
    INSERT INTO requests (id, first, prompt, m) VALUES (:id, :number, :number, :m)
    ON CONFLICT (id) DO UPDATE SET
        copies = copies + 1,
        m = max(m, :m),
        prompt = (SELECT number FROM prompts WHERE number = requests.prompt AND text IS :text)
"""
_FIND = """
    SELECT text, m FROM wanted
    LEFT JOIN requests USING (id) LEFT JOIN prompts ON number = prompt ORDER BY wanted.rowid
"""


def count_rows(prompts: pa.Array) -> pa.Array:
    """How many rows each request packs: null if it has no row tags."""
    counts = single_answers(prompts, 1).count_rows()
    return pa.RecordBatchReader.from_stream(counts).read_all().column(0).combine_chunks()


class RequestIndex:
    def __init__(self) -> None:
        # With no name, SQLite makes a temporary file that vanishes even if the process is killed.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._count = 0

    def close(self) -> None:
        self._database.close()

    def add(self, ids: pa.Array, prompts: pa.Array) -> None:
        columns = (column.to_pylist() for column in (ids, prompts, count_rows(prompts)))
        rows = [
            {"number": number, "id": id, "text": text, "m": m or 0}
            for number, (id, text, m) in enumerate(zip(*columns, strict=True), self._count)
        ]
        self._count += len(rows)
        with self._writing():
            self._database.executemany("INSERT INTO prompts VALUES (:number, :text)", rows)
            self._database.executemany(_ADD, rows)

    def match(self, ids: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Each id's prompt and its number of rows, which is 0 if it has no row tags."""
        wanted = [(id,) for id in ids.to_pylist()]
        with self._writing():
            self._database.execute("DELETE FROM wanted")
            self._database.executemany("INSERT INTO wanted VALUES (?)", wanted)
            count = "UPDATE requests SET replies = replies + 1 WHERE id = ?"
            self._database.executemany(count, wanted)
            found = self._database.execute(_FIND).fetchall()
        prompts = pa.array([text for text, _ in found], pa.large_string())
        return prompts, pa.array([m for _, m in found], pa.int64())

    def forget_replies(self) -> None:
        with self._writing():
            self._database.execute("UPDATE requests SET replies = 0 WHERE replies > 0")

    def unanswered(self) -> Ids:
        return self._ids("replies = 0")

    def answered_twice(self) -> Ids:
        return self._ids("replies > 1")

    def repeated(self) -> Ids:
        return self._ids("copies > 1 AND prompt IS NOT NULL")

    def ambiguous(self) -> Ids:
        return self._ids("prompt IS NULL")

    def _ids(self, condition: str) -> Ids:
        rows = f"FROM requests WHERE {condition}"
        (count,) = self._database.execute(f"SELECT count(*) {rows}").fetchone()
        first = self._database.execute(f"SELECT id {rows} ORDER BY first LIMIT {IDS_NAMED}")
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
