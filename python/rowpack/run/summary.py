"""A run in JSON, for a program that watches it. These spellings are public, and some are stored."""

import asyncio
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from rowpack.errors import ArgumentError, ArgumentTypeError, OutputError, RunStopped, StoreError
from rowpack.plan.answers import RowCounts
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
NO_ENDING = {"retries": None, "asked_again": None, "stopped": None}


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
        "truncated": counts.truncated,
        "failures": dict(counts.failures.most_common()),
        "usage": asdict(usage),
        **ended,
    }
