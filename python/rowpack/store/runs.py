"""A store's runs: which job each one was, over which rows, and what it spent."""

import hashlib
import json
import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rowpack.packing.rows import Rows
from rowpack.packing.step import Purpose
from rowpack.store.database import Database
from rowpack.store.records import Correction, StoredJobs
from rowpack.store.spellings import KEY_BYTES, UNKEYED, shown_request, spell_report, split_keys
from rowpack.usage import PartialUsage, Usage

TOKEN_SUMS = "sum(input_tokens), sum(output_tokens), sum(cached_tokens), sum(reasoning_tokens)"
# An answer or a count of tokens with no cost beside it makes the whole sum unknown.
_UNPRICED = "cost IS NULL AND (failure IS NULL OR input_tokens > 0 OR output_tokens > 0)"
_UNCOUNTED = "failure IS NULL AND (input_tokens = 0 OR (output_tokens = 0 AND reply != ''))"
_SPEND = f"count(*), {TOKEN_SUMS}, total(cost), total({_UNPRICED}), total({_UNCOUNTED})"
_RUN = "SELECT id, job, settings, layout, model, state, started FROM runs"


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: int
    #: The fingerprint of `settings`.
    job: str
    settings: dict[str, Any]
    #: The fields of the run's `Layout`.
    layout: dict[str, Any]
    #: The model's name, as messages show it.
    model: str
    #: `running`, `pending`, `stopped` or `finished`.
    state: str
    started: float


class RunLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(
        self,
        job: str,
        purpose: Purpose,
        settings: Mapping[str, Any],
        layout: Mapping[str, Any],
        model: str,
        *,
        in_batches: bool,
    ) -> int:
        """Add a run, or take up the job's pending batch run."""
        last = self.latest(job=job, purpose=purpose)
        if last and in_batches and last.state == "pending":
            self._database.rows(
                "UPDATE runs SET layout = ? WHERE id = ?", json.dumps(layout), last.id
            )
            return last.id
        return self._database.insert(
            "INSERT INTO runs (job, purpose, settings, layout, model, state, started) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(job, purpose, json.dumps(settings), json.dumps(layout), model),
            *("pending" if in_batches else "running", time.time()),
        )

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

    def jobs(self) -> StoredJobs:
        """As the runs that have sent something had them."""
        used = self._database.rows("SELECT run FROM calls UNION SELECT run FROM batches")
        settings: dict[str, list[dict[str, Any]]] = {}
        for run in self.all():
            if (run.id,) in used:
                settings.setdefault(run.job, []).append(run.settings)
        return StoredJobs(settings, self._request)

    def _request(self, job: str) -> str | None:
        found = self._database.rows(
            "SELECT request FROM calls WHERE request IS NOT NULL "
            "AND run IN (SELECT id FROM runs WHERE job = ?) LIMIT 1",
            job,
        )
        texts = dict(self._database.rows("SELECT id, text FROM texts"))
        return shown_request(found[0][0], lambda id: texts.get(id, "")) if found else None

    def mark_fleeting(self, run: int, now: Mapping[str, str]) -> None:
        """Null those of the model's unkeyed settings that have changed since the run began."""
        (settings,) = (each.settings for each in self.all() if each.id == run)
        was = settings.get(UNKEYED, now)
        if changed := [name for name in was.keys() | now.keys() if was.get(name) != now.get(name)]:
            settings[UNKEYED] |= dict.fromkeys(changed)
            update = "UPDATE runs SET settings = ? WHERE id = ?"
            self._database.rows(update, json.dumps(settings), run)

    def forget_rows(self, job: str) -> None:
        """Drop the rows of a job's earlier runs. Its calls and answers stay."""
        self._database.rows(
            "DELETE FROM chunks WHERE run IN (SELECT id FROM runs WHERE job = ?)", job
        )

    def add_chunk(self, run: int, rows: Rows) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, rows.table.schema, options=options) as writer:
            writer.write_table(rows.table)
        data = memoryview(sink.getvalue())
        digest = hashlib.sha256(data).digest()
        self._database.rows("INSERT OR IGNORE INTO blocks VALUES (?, ?)", digest, data)
        row = (run, rows.positions[0] if rows.keys else 0, digest, b"".join(rows.keys))
        self._database.rows("INSERT INTO chunks VALUES (?, ?, ?, ?)", *row)

    def move_keys(self, run: int, moved: Mapping[bytes, bytes]) -> None:
        """Give some of a run's rows other keys."""
        chunks = "SELECT start, keys FROM chunks WHERE run = ?"
        for start, joined in self._database.rows(chunks, run) if moved else ():
            keys = b"".join(moved.get(key, key) for key in split_keys(joined))
            update = "UPDATE chunks SET keys = ? WHERE run = ? AND start = ?"
            self._database.rows(update, keys, run, start)

    def drop_unused_blocks(self) -> None:
        self._database.rows("DELETE FROM blocks WHERE digest NOT IN (SELECT block FROM chunks)")

    def chunks(self, run: int) -> Iterator[Rows]:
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
            table = pa.ipc.open_stream(data).read_all()
            yield Rows(split_keys(keys), range(start, start + table.num_rows), table)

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

    def tuning_usage(self, keys: Container[bytes]) -> Usage:
        """What was spent on the tuning's packs that start with these keys, whichever run paid."""
        calls = self._database.stream(
            f"SELECT substr(keys, 1, {KEY_BYTES}), input_tokens, output_tokens, cached_tokens, "
            "cost FROM calls "
            "WHERE purpose = 'tune' AND (failure IS NULL OR input_tokens + output_tokens > 0)"
        )
        own = (
            Usage(1, read, written, cached, cost=cost)
            for key, read, written, cached, cost in calls
            if key in keys
        )
        return sum(own, Usage())

    def save_report(self, run: int, kind: str, report: object) -> None:
        self._database.rows(
            "REPLACE INTO reports VALUES (?, ?, ?)", run, kind, spell_report(report)
        )

    def corrections(self) -> dict[str, Correction]:
        """By the id of the row. They hold for every job."""
        query = "SELECT data FROM reports WHERE kind = 'corrections' ORDER BY run DESC LIMIT 1"
        try:
            stored: Any = next((json.loads(data) for (data,) in self._database.rows(query)), {})
            return {id: Correction(tuple(each[0]), *each[1:]) for id, each in stored.items()}
        except (ValueError, TypeError, AttributeError):
            raise self._database.damaged("its corrections cannot be read") from None

    def save_corrections(self, corrections: Mapping[str, Correction]) -> None:
        stored = {
            id: [each.columns, each.values, each.is_random] for id, each in corrections.items()
        }
        self.save_report(self.all()[-1].id, "corrections", stored)

    def report(self, job: str, kind: str) -> dict[str, Any] | None:
        """A job's latest report of one kind."""
        rows = self._database.rows(
            "SELECT data FROM reports JOIN runs ON run = id WHERE job = ? AND kind = ? "
            "ORDER BY run DESC LIMIT 1",
            job,
            kind,
        )
        return dict(json.loads(rows[0][0])) if rows else None


def _usage(spend: list[Any]) -> Usage:
    calls, *tokens, cost, unpriced, uncounted = spend
    read, written, cached, thought = (count or 0 for count in tokens)
    kind = PartialUsage if uncounted else Usage
    return kind(calls, read, written, cached, thought, None if unpriced else cost)
