"""The report on what a store holds."""

from rowpack.errors import StoreError
from rowpack.packing.answer_types import stored_answer_type
from rowpack.quality.audit import Audit
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import Tally, restore, tally
from rowpack.quality.page import Report
from rowpack.quality.tuning import Tuning
from rowpack.running.answers import UNFINISHED, Count
from rowpack.running.assembly import gather
from rowpack.running.history import locate_store
from rowpack.running.layout import Layout
from rowpack.running.options import PathLike
from rowpack.running.store.opened import OpenStore, open_store
from rowpack.running.store.records import RunRecord
from rowpack.running.store.runs import Runs


def report(store: PathLike) -> Report:
    """A page about a store's latest job: its tuning, its run and its audit, whichever it has.

    `store` is the store, or the output that it lies beside. No call is made.
    """
    path = locate_store(store)
    with open_store(path, write=False) as opened:
        runs = opened.runs
        if (latest := _latest(runs)) is None:
            raise StoreError(
                f"The store {path} is empty. Fill it with `rowpack run` or `rowpack tune`."
            )
        try:
            tuning = restore(Tuning, runs.report(latest.job, "tune"))
            audit = restore(Audit, runs.report(latest.job, "audit"))
        except (ValueError, TypeError, AttributeError):
            raise opened.database.damaged("a saved report cannot be read") from None
        spend = runs.usage_by_purpose(latest.job)
        if run := runs.latest(job=latest.job, purpose="run"):
            count = Count()
            return Report(latest.model, tuning, audit, spend, count, _tallies(opened, run, count))
        return Report(latest.model, tuning, audit, spend)


def _latest(runs: Runs) -> RunRecord | None:
    """A tuning that stopped with nothing to show does not hide what came before it."""
    tunings = [each for each in runs.all(purpose="tune") if runs.report(each.job, "tune")]
    shown = [*runs.all(purpose="run"), *tunings]
    return max(shown, key=lambda each: each.id) if shown else runs.latest()


def _tallies(store: OpenStore, run: RunRecord, count: Count) -> list[Tally]:
    comparer = Comparer(stored_answer_type(run.settings), Layout(**run.layout))
    gathered = gather(store, run.id, store.runs.chunks(run.id), count, UNFINISHED)
    return tally(comparer.table(answers.outcomes) for _, answers in gathered)
