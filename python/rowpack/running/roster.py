"""A table's rows in chunks, each row with its key.

The whole table is read and checked before anything is sent. A run with a store then works from
the stored chunks, so an input that is edited meanwhile cannot move an answer to another row.
"""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import InputError
from rowpack.running.store.records import SKIPPED, Chunk, variant
from rowpack.running.task import Task
from rowpack.tables import Source
from rowpack.tables.source import size_of


def read_chunks(task: Task, source: Source, columns: Sequence[str] | None) -> Iterator[Chunk]:
    """At least one chunk, so that an empty table keeps its columns. None reads every column."""
    start = 0
    with closing(Occurrences()) as seen:
        for rows in _tables(task, source, columns):
            keys = task.keys(rows)
            if not task.spec.dedupe:
                keys = seen.set_apart(keys)
            if task.spec.missing != "send" and keys:
                _skip_empty(task, rows, keys, start)
            yield Chunk(start, rows, keys)
            start += len(keys)
    source.rows = start


class Occurrences:
    """Counts keys in a temporary database, so that memory does not grow with the table."""

    def __init__(self) -> None:
        self._db: sqlite3.Connection | None = None

    def count(self, keys: Sequence[bytes]) -> list[int]:
        """How often each key came before."""
        if self._db is None:
            self._db = sqlite3.connect("", check_same_thread=False)
            self._db.execute("PRAGMA cache_size = -64000")
            self._db.execute("CREATE TABLE seen (key BLOB PRIMARY KEY, n) WITHOUT ROWID")
        add = "INSERT INTO seen VALUES (?, 0) ON CONFLICT (key) DO UPDATE SET n = n + 1 RETURNING n"
        return [self._db.execute(add, (key,)).fetchone()[0] for key in keys]

    def set_apart(self, keys: Sequence[bytes]) -> list[bytes]:
        """The keys, with each repeat under a key of its own, so that it gets its own answer."""
        counts = zip(keys, self.count(keys), strict=True)
        return [variant(key, str(count)) if count else key for key, count in counts]

    def close(self) -> None:
        if self._db is not None:
            self._db.close()


def _skip_empty(task: Task, rows: pa.Table, keys: list[bytes], start: int) -> None:
    for row in pc.indices_nonzero(task.empty(rows)).to_pylist():
        if task.spec.missing == "error":
            raise InputError(
                f"Row {start + row + 1:,} has nothing in {', '.join(task.template.fields)}. "
                'Fill it, or use missing="skip" or "send".'
            )
        keys[row] = SKIPPED


def _tables(task: Task, source: Source, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    """The rows in pieces that hold whole packs, so that chunks leave no mark on the requests."""
    step = task.sizer().fixed or 1
    most = math.inf if math.isinf(step) else max(limits.CHUNK_ROWS // step, 1) * step
    schema = source.schema(columns)
    held: list[pa.RecordBatch] = []
    rows = size = 0
    is_first = True
    for batch in source.batches(columns):
        held.append(batch)
        rows, size = rows + batch.num_rows, size + size_of(batch)
        while rows >= most or (size >= limits.CHUNK_BYTES and rows >= step):
            table = pa.Table.from_batches(held, schema)
            cut = int(min(most, rows - rows % step))
            yield table.slice(0, cut)
            held = table.slice(cut).to_batches()
            rows, size, is_first = rows - cut, sum(map(size_of, held)), False
    if rows or is_first:
        yield pa.Table.from_batches(held, schema)
