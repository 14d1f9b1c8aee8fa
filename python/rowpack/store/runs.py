"""A store's runs: which job each one was, what it spent, and what it found."""

import json
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from rowpack.store.database import Database
from rowpack.store.jobs import KnownJob
from rowpack.store.records import RunSetup
from rowpack.store.spellings import KEY_BYTES
from rowpack.usage import PartialUsage, Usage

TOKEN_SUMS = "sum(input_tokens), sum(output_tokens), sum(cached_tokens), sum(reasoning_tokens)"
# An answer or a count of tokens with no cost beside it makes the whole sum unknown.
_UNPRICED = "cost IS NULL AND (failure IS NULL OR input_tokens > 0 OR output_tokens > 0)"
_UNCOUNTED = (
    "failure IS NULL AND (input_tokens = 0 OR (output_tokens = 0 AND reply != '' AND cost IS NULL))"
)
_SPEND = f"count(*), {TOKEN_SUMS}, total(cost), total({_UNPRICED}), total({_UNCOUNTED})"
_RUN = (
    "SELECT id, state, started, job, model, settings, layout, stages, suffixes, "
    "coalesce(ending, 'null'), coalesce(method, '{}') FROM runs"
)


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: int
    #: `running`, `pending`, `stopped` or `finished`.
    state: str
    started: float
    setup: RunSetup
    suffixes: list[str]
    #: What only its own process knew. None while it is under way, or if it was killed.
    ending: dict[str, Any] | None
    #: The `wires` that it used, and rowpack's `versions`.
    method: dict[str, list[str]]

    @property
    def job(self) -> str:
        return self.setup.job.fingerprint


class RunLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, setup: RunSetup, suffixes: Sequence[str], kind: str, in_batches: bool) -> int:
        """Add a run, or take up the job's pending batch run."""
        last = self.latest(job=setup.job.fingerprint, purpose=kind)
        if last and in_batches and last.state == "pending":
            suffixes = list(dict.fromkeys([*last.suffixes, *suffixes]))
            self.set(last.id, layout=setup.layout, stages=setup.stages, suffixes=suffixes)
            return self._bring_forward(last.id)
        run = self._database.insert(
            "INSERT INTO runs (job, purpose, model, state, started, settings, layout, stages, "
            "suffixes) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(setup.job.fingerprint, kind, setup.model, "pending" if in_batches else "running"),
            time.time(),
            *map(json.dumps, (setup.job.settings, setup.layout, setup.stages, suffixes)),
        )
        return self._bring_forward(run)

    def set(self, run: int, **values: Any) -> None:
        """Set some of a run's columns of JSON."""
        names = ", ".join(f"{name} = ?" for name in values)
        update = f"UPDATE runs SET {names} WHERE id = ?"
        self._database.rows(update, *map(json.dumps, values.values()), run)

    def end(self, run: int, state: str) -> None:
        self._database.rows("UPDATE runs SET state = ? WHERE id = ?", state, run)
        self._bring_forward(run)

    def _bring_forward(self, run: int) -> int:
        """Make its job the latest. A job's own runs keep their order."""
        self._database.rows(
            "UPDATE runs SET turn = (SELECT max(turn) + 1 FROM runs) "
            "WHERE id >= ?1 AND job = (SELECT job FROM runs WHERE id = ?1)",
            run,
        )
        return run

    def all(self, **where: str) -> list[RunRecord]:
        """The runs whose columns have these values. The one that was last at work is last."""
        test = " AND ".join(f"{name} = ?" for name in where) or "1"
        rows = self._database.rows(f"{_RUN} WHERE {test} ORDER BY turn, id", *where.values())
        try:
            return [_record(*row) for row in rows]
        except ValueError:
            raise self._database.damaged("a run's settings cannot be read") from None

    def latest(self, **where: str) -> RunRecord | None:
        return next(reversed(self.all(**where)), None)

    def usage(self, run: int | None = None) -> Usage:
        """One run's spend, or the whole store's."""
        query = f"SELECT {_SPEND} FROM calls WHERE run = coalesce(?, run)"
        return _usage(self._database.rows(query, run)[0])

    def usage_by_account(self, job: str) -> dict[str, Usage]:
        """What all of a job's runs spent, in the order that each account first came up."""
        rows = self._database.rows(
            f"SELECT purpose, {_SPEND} FROM calls WHERE run IN (SELECT id FROM runs WHERE job = ?) "
            "GROUP BY purpose ORDER BY min(id)",
            job,
        )
        return {account: _usage(spend) for account, *spend in rows}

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

    def served(self, job: str) -> list[str]:
        """The models that answered a job, as their provider named them."""
        query = (
            "SELECT DISTINCT served FROM calls WHERE served IS NOT NULL "
            "AND run IN (SELECT id FROM runs WHERE job = ?) ORDER BY 1"
        )
        return [name for (name,) in self._database.rows(query, job)]

    def output_digests(self, name: str) -> list[str]:
        query = "SELECT digest FROM outputs WHERE name = ?"
        return [digest for (digest,) in self._database.rows(query, ascii(name))]

    def add_output(self, name: str, digest: str) -> None:
        self._database.rows("REPLACE INTO outputs VALUES (?, ?)", ascii(name), digest)

    def report(self, job: str, kind: str) -> dict[str, Any] | None:
        """A job's latest report of one kind."""
        rows = self._database.rows(
            "SELECT data FROM reports JOIN runs ON run = id WHERE job = ? AND kind = ? "
            "ORDER BY run DESC LIMIT 1",
            job,
            kind,
        )
        return dict(json.loads(rows[0][0])) if rows else None


def _record(id: int, state: str, started: float, job: str, model: str, *texts: str) -> RunRecord:
    settings, layout, stages, *rest = map(json.loads, texts)
    setup = RunSetup(KnownJob(job, settings), model, layout, stages)
    return RunRecord(id, state, started, setup, *rest)


def _usage(spend: list[Any]) -> Usage:
    calls, *tokens, cost, unpriced, uncounted = spend
    read, written, cached, thought = (count or 0 for count in tokens)
    kind = PartialUsage if uncounted else Usage
    return kind(calls, read, written, cached, thought, None if unpriced else cost)
