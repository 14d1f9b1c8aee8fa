"""A run in JSON, for a program that watches it. These spellings are public, and some are stored."""

import asyncio
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from rowpack.errors import ArgumentError, ArgumentTypeError, OutputError, RunStopped, StoreError
from rowpack.running.answers import RowCounts
from rowpack.store.runs import RunRecord
from rowpack.store.sqlite import SqliteStore
from rowpack.usage import Usage

_REASONS: dict[type[BaseException], str] = {
    ArgumentError: "bad_input",
    ArgumentTypeError: "bad_input",
    OutputError: "output",
    StoreError: "store",
    KeyboardInterrupt: "interrupted",
    asyncio.CancelledError: "interrupted",
}
#: What is known of a run that is under way, or was killed.
_NO_ENDING = {"retries": None, "asked_again": None, "stopped": None}


def ending(
    retries: int, asked_again: Mapping[str, int], error: BaseException | None
) -> dict[str, Any]:
    """What only the process that made the calls knows."""
    stopped = None
    if error is not None:
        reason = next((word for kind, word in _REASONS.items() if isinstance(error, kind)), "error")
        reason = error.reason if isinstance(error, RunStopped) else reason
        stopped = {"reason": reason, "message": str(error) or "The run was interrupted."}
    return {"retries": retries, "asked_again": dict(asked_again), "stopped": stopped}


def save_ending(store: SqliteStore, run: int, ended: Mapping[str, Any]) -> None:
    store.runs.save_report(run, "ending", {"run": run, **ended})


def save_method(store: SqliteStore, job: str, run: int, wires: set[str], served: set[str]) -> None:
    """What a job's settings do not say of how its answers came about. Each run adds to it."""
    if wires:
        earlier = store.runs.report(job, "method") or {}
        own = {"wires": wires, "served": served, "versions": {version("rowpack")}}
        method = {name: sorted(values.union(earlier.get(name, ()))) for name, values in own.items()}
        store.runs.save_report(run, "method", method)


def stored_ending(store: SqliteStore, run: RunRecord) -> dict[str, Any]:
    found = store.runs.report(run.job, "ending") or {}
    return found if found.pop("run", None) == run.id else dict(_NO_ENDING)


def summarize(
    state: str, counts: RowCounts, usage: Usage, ended: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "state": state,
        "rows": counts.rows,
        "answered": counts.answered,
        "failed": counts.failed,
        "skipped": counts.rows - counts.answered - counts.failed - counts.waiting,
        "waiting": counts.waiting,
        "failures": dict(counts.failures.most_common()),
        "usage": asdict(usage),
        **ended,
    }
