"""The rows that a store's runs were over: each run's, and every row that a job has ever had."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from rowpack.packing.rows import RowError, Rows
from rowpack.store.database import Database
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import UNASKED, split_keys
from rowpack.tables import open_table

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
        return (self._read(run, start) for (start,) in starts)

    def clear(self, run: int) -> None:
        self._database.rows("DELETE FROM chunks WHERE run = ?", run)

    def retire(self, job: str, run: int) -> None:
        """Of a job's earlier runs, keep only the rows that `run` does not have."""
        rows = self._database.rows
        earlier = f"FROM chunks WHERE {_OF_JOB} AND run < ?"
        same = "(SELECT keys FROM chunks AS new WHERE new.run = ? AND new.start = chunks.start)"
        rows(f"DELETE {earlier} AND keys = {same}", job, run, run)
        if left := rows(f"SELECT run, start {earlier}", job, run):
            with closing(KeyMap()) as newer:
                for (keys,) in self._database.stream("SELECT keys FROM chunks WHERE run = ?", run):
                    newer.put((key, 0) for key in {*split_keys(keys), *UNASKED})
                for old, start in left:
                    self.thin(old, start, lambda chunk: _not_among(newer, chunk))
        self.drop_unused_blocks()

    def thin(
        self, run: int, start: int, kept: Callable[[Rows], list[int]], *, keeps_empty: bool = False
    ) -> None:
        """Leave a chunk only the rows that `kept` picks."""
        chunk = self._read(run, start)
        if len(rows := kept(chunk)) < len(chunk.keys) or not rows:
            self._database.rows("DELETE FROM chunks WHERE run = ? AND start = ?", run, start)
            if rows or keeps_empty:
                self.add(
                    run, replace(rows_at(chunk, rows), positions=range(start, start + len(rows)))
                )

    def all(self) -> list[tuple[int, int]]:
        """Each chunk's run and start."""
        return self._database.rows("SELECT run, start FROM chunks ORDER BY run, start")

    def drop_unused_blocks(self) -> None:
        self._database.rows("DELETE FROM blocks WHERE digest NOT IN (SELECT block FROM chunks)")

    def _read(self, run: int, start: int) -> Rows:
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


def _not_among(keys: KeyMap, rows: Rows) -> list[int]:
    found = keys.get(set(rows.keys))
    return [row for row, key in enumerate(rows.keys) if key not in found]
