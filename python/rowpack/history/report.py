"""The report on a store's latest job."""

import json
from datetime import UTC, datetime
from typing import Any

from rowpack.errors import StoreError
from rowpack.hints import PathLike
from rowpack.history.breakdown import breakdowns
from rowpack.history.stored_run import StoredRun
from rowpack.packing.rows import Chunks
from rowpack.plan.answers import RowCounts
from rowpack.quality.audit import Audit
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import tally
from rowpack.quality.report import Report, Tuning
from rowpack.quality.sections import of_a_stage
from rowpack.run.places import locate_store
from rowpack.store.runs import RunLog, RunRecord
from rowpack.store.spellings import read_report
from rowpack.store.sqlite import open_store

_ASKED = (
    *("system", "prompt", "messages", "choices", "multiple"),
    *("tags", "schema", "meanings", "examples"),
)


def report(store: PathLike, by: str | None = None) -> Report:
    """A page about a store's latest job: what its rows are about, how far to trust that, and how.

    store: the store, or the output that it lies beside. No call is made.
    by: a column to count by. Dates go by week or month, or as in `"date:month"`.
    """
    path = locate_store(store)
    with open_store(path, write=False) as opened:
        runs = opened.runs
        if (latest := _latest(runs)) is None:
            raise StoreError(
                f"The store {path} is empty. Fill it with `rowpack run` or `rowpack tune`."
            )
        try:
            tuning = read_report(Tuning, runs.report(latest.job, "tune"))
            audit = read_report(Audit, runs.report(latest.job, "audit"))
        except (ValueError, TypeError, AttributeError, KeyError):
            raise opened.database.damaged("a saved report cannot be read") from None
        about = latest.setup.model, tuning, audit, runs.usage_by_account(latest.job)
        if not (record := runs.latest(job=latest.job, purpose="run")):
            return Report(*about)
        run, count = StoredRun(opened, record), RowCounts()
        scored = run.scoring.fields(run.chunks())
        labelled = breakdowns(run, scored, by)
        comparer, charted = Comparer(run.scope.kind, run.scope.layout), {e.name for e in labelled}
        rest = [name for name in comparer.fields if name not in charted]
        tallies = tally(comparer.table(answers).select(rest) for _, answers in run.gathered(count))
        scores = {name: field.shown() for name, field in scored.items()}
        chunks = Chunks(count.rows, run.chunks)
        own = [of_a_stage(*each) for stage in run.stages for each in stage.sections(chunks)]
        return Report(*about, count, labelled, tallies, scores, own, _method(runs, record))


def _latest(runs: RunLog) -> RunRecord | None:
    """A tuning that stopped with nothing to show does not hide what came before it."""
    shown = {each.id for each in runs.all(purpose="run")}
    shown |= {each.id for each in runs.all(purpose="tune") if runs.report(each.job, "tune")}
    return next((each for each in reversed(runs.all()) if each.id in shown), runs.latest())


def _method(runs: RunLog, run: RunRecord) -> dict[str, str]:
    """What a reader needs to do the run again."""
    settings, stages = run.setup.job.settings, run.setup.stages
    of_job = runs.all(job=run.job, purpose="run")
    days = sorted({datetime.fromtimestamp(each.started, UTC).date() for each in of_job})

    def shown(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def listed(name: str) -> str:
        used = {value for each in of_job for value in each.method.get(name, ())}
        return ", ".join(sorted(used)) or "not recorded"

    parameters = {
        name: value for name, value in settings["model"].items() if value not in (None, {})
    }
    return {
        "model": run.setup.model,
        "as served": ", ".join(runs.served(run.job)) or "not recorded",
        "parameters": shown(parameters),
        **{name: shown(settings[name]) for name in _ASKED if settings.get(name)},
        "votes": str(stages.get("votes", {}).get("count", 1)),
        **({"escalated to": stages["escalate"]["model"]} if "escalate" in stages else {}),
        "wire": listed("wires"),
        "dates (UTC)": " to ".join(map(str, dict.fromkeys([days[0], days[-1]]))),
        "rowpack": listed("versions"),
    }
