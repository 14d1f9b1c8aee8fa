"""A store's runs: which job each one was, over which rows, and what it spent."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import pyarrow as pa

from rowpack.running.store.database import Database
from rowpack.running.store.records import Chunk, RunRecord, split_keys
from rowpack.usage import Usage

_RUN = f"SELECT {', '.join(each.name for each in fields(RunRecord))} FROM runs"
_TOKENS = "sum(input_tokens), sum(output_tokens), sum(cached_tokens), sum(reasoning_tokens)"
# An answer or a count of tokens with no cost beside it makes the whole sum unknown.
_UNPRICED = "cost IS NULL AND (failure IS NULL OR input_tokens > 0 OR output_tokens > 0)"
_SPEND = f"count(*), {_TOKENS}, total(cost), total({_UNPRICED})"


def _usage(spend: list[Any]) -> Usage:
    calls, *tokens, cost, unpriced = spend
    read, written, cached, thought = (count or 0 for count in tokens)
    return Usage(calls, read, written, cached, thought, None if unpriced else cost)


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, about: Mapping[str, Any]) -> int:
        """Add a run, or take up the job's pending batch run. `about` has the table's columns."""
        values = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in about.items()}
        last = self.latest(job=about["job"], purpose=about["purpose"])
        with self._database.transaction() as db:
            if last and last.state == about["state"] == "pending":
                db.execute("UPDATE runs SET layout = ? WHERE id = ?", (values["layout"], last.id))
                return last.id
            values["started"] = time.time()
            marks = ", ".join("?" * len(values))
            insert = f"INSERT INTO runs ({', '.join(values)}) VALUES ({marks})"
            return int(db.execute(insert, tuple(values.values())).lastrowid or 0)

    def end(self, run: int, state: str) -> None:
        self._database.rows("UPDATE runs SET state = ? WHERE id = ?", state, run)

    def all(self, **where: str) -> list[RunRecord]:
        """The runs whose columns have these values, oldest first."""
        test = " AND ".join(f"{name} = ?" for name in where) or "1"
        rows = self._database.rows(f"{_RUN} WHERE {test} ORDER BY id", *where.values())
        try:
            return [
                RunRecord(id, job, json.loads(settings), json.loads(layout), *rest)
                for id, job, settings, layout, *rest in rows
            ]
        except ValueError:
            raise self._database.damaged("a run's settings cannot be read") from None

    def latest(self, **where: str) -> RunRecord | None:
        return next(reversed(self.all(**where)), None)

    def forget_rows(self, job: str) -> None:
        """Make way for a job's new rows. Its calls and answers stay."""
        self._database.rows(
            "DELETE FROM chunks WHERE run IN (SELECT id FROM runs WHERE job = ?)", job
        )

    def add_chunk(self, run: int, chunk: Chunk) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, chunk.rows.schema, options=options) as writer:
            writer.write_table(chunk.rows)
        data = memoryview(sink.getvalue())
        digest = hashlib.sha256(data).digest()
        self._database.rows("INSERT OR IGNORE INTO blocks VALUES (?, ?)", digest, data)
        row = (run, chunk.start, digest, b"".join(chunk.keys))
        self._database.rows("INSERT INTO chunks VALUES (?, ?, ?, ?)", *row)

    def drop_unused_blocks(self) -> None:
        self._database.rows("DELETE FROM blocks WHERE digest NOT IN (SELECT block FROM chunks)")

    def chunks(self, run: int) -> Iterator[Chunk]:
        index = "SELECT start, block FROM chunks WHERE run = ? ORDER BY start"
        both = (
            "SELECT keys, data FROM chunks, blocks WHERE run = ? AND start = ? AND digest = block"
        )
        for start, digest in self._database.rows(index, run):
            found = self._database.rows(both, run, start)
            if not found or hashlib.sha256(found[0][1]).digest() != digest:
                raise self._database.damaged(
                    f"the rows from {start + 1} on do not match their hash"
                )
            keys, data = found[0]
            yield Chunk(start, pa.ipc.open_stream(data).read_all(), split_keys(keys))

    def usage(self, run: int | None = None) -> Usage:
        """One run's spend, or the whole store's."""
        query = f"SELECT {_SPEND} FROM calls WHERE run = coalesce(?, run)"
        return _usage(self._database.rows(query, run)[0])

    def usage_by_purpose(self, job: str) -> dict[str, Usage]:
        """What all of a job's runs spent, in the order that each purpose first came up."""
        rows = self._database.rows(
            f"SELECT purpose, {_SPEND} FROM calls WHERE run IN (SELECT id FROM runs WHERE job = ?) "
            "GROUP BY purpose ORDER BY min(id)",
            job,
        )
        return {purpose: _usage(spend) for purpose, *spend in rows}

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        """(row, input, output, cached and reasoning tokens, seconds), in the order of the rows."""
        return self._database.stream(
            f"SELECT row, {_TOKENS}, sum(seconds) FROM calls WHERE run = ? GROUP BY 1 ORDER BY 1",
            run,
        )

    def save_report(self, run: int, kind: str, data: Mapping[str, Any]) -> None:
        self._database.rows("REPLACE INTO reports VALUES (?, ?, ?)", run, kind, json.dumps(data))

    def report(self, job: str, kind: str) -> dict[str, Any] | None:
        """A job's latest report of one kind."""
        rows = self._database.rows(
            "SELECT data FROM reports JOIN runs ON run = id WHERE job = ? AND kind = ? "
            "ORDER BY run DESC LIMIT 1",
            job,
            kind,
        )
        return dict(json.loads(rows[0][0])) if rows else None
