"""The rows that a store's runs were over: each run's, and every row that a job has ever had."""

import hashlib
import json
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from rowpack.packing.rows import RowError, Rows
from rowpack.store.database import Database
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import UNASKED, split_keys
from rowpack.tables import as_text, open_table

_OF_JOB = "run IN (SELECT id FROM runs WHERE job = ?)"


class ChunkTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run: int, rows: Rows) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, rows.table.schema, options=options) as writer:
            writer.write_table(rows.table)
        data = memoryview(sink.getvalue())
        digest = hashlib.sha256(data).digest()
        self._database.rows("INSERT OR IGNORE INTO blocks VALUES (?, ?)", digest, data)
        start = rows.positions.start if isinstance(rows.positions, range) else rows.positions[0]
        faults = json.dumps([[row, *fault] for row, fault in rows.faults.items()])
        row = (run, start, digest, b"".join(rows.keys), faults)
        self._database.rows("REPLACE INTO chunks VALUES (?, ?, ?, ?, ?)", *row)

    def of(self, run: int) -> Iterator[Rows]:
        starts = self._database.rows("SELECT start FROM chunks WHERE run = ? ORDER BY start", run)
        return (self.read(run, start) for (start,) in starts)

    def clear(self, run: int) -> None:
        self._database.rows("DELETE FROM chunks WHERE run = ?", run)

    def retire(self, job: str, run: int, ignored: Container[str]) -> None:
        """Of a job's earlier runs, keep only the rows that `run` does not have.

        A row stays the same row whatever its `ignored` columns hold.
        """
        rows = self._database.rows
        earlier = f"FROM chunks WHERE {_OF_JOB} AND run < ?"
        same = "SELECT keys, block FROM chunks AS new WHERE run = ? AND new.start = chunks.start"
        rows(f"DELETE {earlier} AND (keys, block) = ({same})", job, run, run)
        with closing(LaterRows(self, [run], lambda name: name not in ignored)) as later:
            for old, start in rows(f"SELECT run, start {earlier}", job, run):
                chunk = self.read(old, start)
                if not (kept := later.lacking(old, chunk)):
                    rows("DELETE FROM chunks WHERE run = ? AND start = ?", old, start)
                elif len(kept) < len(chunk.keys):
                    self.rewrite(old, chunk, kept)
        self.drop_unused_blocks()

    def rewrite(self, run: int, chunk: Rows, kept: Sequence[int]) -> None:
        """Leave a chunk only these rows, and no byte of any other."""
        self.add(run, replace(rows_at(chunk, kept), positions=chunk.positions[: len(kept)]))

    def all(self) -> list[tuple[int, int]]:
        """Each chunk's run and start."""
        return self._database.rows("SELECT run, start FROM chunks ORDER BY run, start")

    def drop_unused_blocks(self) -> None:
        self._database.rows("DELETE FROM blocks WHERE digest NOT IN (SELECT block FROM chunks)")

    def read(self, run: int, start: int) -> Rows:
        found = self._database.rows(
            "SELECT keys, faults, digest, data FROM chunks, blocks "
            "WHERE run = ? AND start = ? AND digest = block",
            *(run, start),
        )
        if not found or hashlib.sha256(found[0][3]).digest() != found[0][2]:
            raise self._database.damaged(f"the rows from {start + 1} on do not match their hash")
        keys, faults, _, data = found[0]
        table = pa.ipc.open_stream(data).read_all()
        by_row = {row: RowError(*fault) for row, *fault in json.loads(faults)}
        return Rows(split_keys(keys), range(start, start + table.num_rows), table, faults=by_row)


class LaterRows:
    """Tells which rows come again in later runs: with the same key, and the same other cells."""

    def __init__(
        self, chunks: ChunkTable, runs: Sequence[int], is_compared: Callable[[str], bool]
    ) -> None:
        """`runs` are oldest first."""
        self._chunks, self._runs, self._is_compared = chunks, runs, is_compared
        #: The last run that has each row, as known by each of the sets of columns in `_indexed`.
        self._last_runs, self._indexed = KeyMap(), set[tuple[str, ...]]()

    def lacking(self, run: int, rows: Rows) -> list[int]:
        """Those of a chunk's asked rows that no run after its own has."""
        names = tuple(filter(self._is_compared, rows.table.column_names))
        if names not in self._indexed:
            self._indexed.add(names)
            for later in self._runs:
                for own in self._chunks.of(later):
                    if set(names) <= set(own.table.column_names):
                        self._last_runs.put((mark, later) for mark in _marks(own, names))
        marks = _marks(rows, names)
        last = self._last_runs.get(set(marks))
        return [
            row
            for row, mark in enumerate(marks)
            if rows.keys[row] not in UNASKED and last.get(mark, run) <= run
        ]

    def close(self) -> None:
        self._last_runs.close()


def rows_at(rows: Rows, kept: Sequence[int]) -> Rows:
    """Some of a chunk's rows, which are in order, with nothing of the others left in memory."""
    part = open_table(rows.table).take(kept)
    table = pa.Table.from_batches(part.batches(), part.schema())
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            values = table.column(index).cast(field.type.value_type).dictionary_encode()
            table = table.set_column(index, field, values.cast(field.type))
    faults = {new: rows.faults[row] for new, row in enumerate(kept) if row in rows.faults}
    keys, positions = [rows.keys[row] for row in kept], [rows.positions[row] for row in kept]
    return Rows(keys, positions, table, faults=faults)


def _marks(rows: Rows, names: Sequence[str]) -> list[bytes]:
    """Cells count as text, since a file's types change with the way that it is read."""
    cells = (as_text(rows.table[name]).fill_null("").to_pylist() for name in names)
    return [
        hashlib.blake2b(repr((names, row)).encode(), digest_size=16).digest()
        for row in zip(rows.keys, *cells, strict=True)
    ]
