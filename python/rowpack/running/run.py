"""A run from start to end."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rowpack.errors import OutputError, RowpackError, RunStopped, StoreError
from rowpack.packing.step import Step
from rowpack.progress import Progress
from rowpack.providers.spending import CostCap, SpendLimit
from rowpack.running.answers import PENDING, UNFINISHED
from rowpack.running.arguments import Options
from rowpack.running.assemble import Assembly, Run, Scorer, check_output
from rowpack.running.batch.stores import refuse_if_pending, store_path
from rowpack.running.batch.transport import Batches
from rowpack.running.columns import Columns
from rowpack.running.live import Live
from rowpack.running.loading import load_rows, unanswered
from rowpack.running.plan import Plan, narrowed
from rowpack.running.reuse import (
    answered_nearby,
    as_stored,
    changed_job,
    changed_model,
    share_answers,
)
from rowpack.running.transport import Notes, Recorder, Transport
from rowpack.store.records import Correction
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import Source, find_column
from rowpack.tables.names import has_all

#: Compares the audit's answers with the run's. What it returns is the run's `audit`.
AuditReader = Callable[[SqliteStore, int, Notes], Any]


async def run_plan(
    plan: Plan,
    source: Source,
    options: Options,
    audit: AuditReader | None = None,
    scorer: Scorer | None = None,
) -> Run:
    """Check, load the rows, ask each step's unanswered ones, and assemble the table."""
    plan, source = narrowed(plan, source, options)
    columns = Columns(plan.layout(options.diagnostics), plan.answer_type, source.names)
    check_output(columns, source, options)
    path = store_path(plan, options, source)
    spend_limits, notes = checked_limits(plan, options, path), Notes(options.notify)
    if path and options.output is not None and options.store is None and not path.exists():
        notes.add(*answered_nearby(plan, source, path))
    with open_store(path, write=True) as store:
        jobs = store.runs.jobs()
        plan = as_stored(plan, jobs)
        if corrections := store.runs.corrections():
            plan = _keeping(plan, source, corrections)
            layout = replace(columns.layout, has_corrections=True)
            columns = Columns(layout, plan.answer_type, source.names)
        if not options.batch:
            refuse_if_pending(store, plan, notes)
        change = changed_job(plan, store) + changed_model(plan, jobs)
        run, rows = await load_rows(source, plan, options, store)
        share_answers(plan, source, rows, store, jobs)
        notes.add(*source.notes, *change, *columns.notes)
        notes.extend(plan.notes if plan.job.rows_per_prompt == "auto" else ())
        async with open_transport(plan, options, store, run, spend_limits, notes) as transport:
            assembly = Assembly(
                plan, options, source, columns, store, rows, transport.recorder, notes, corrections
            )
            try:
                for step in transport.in_order(plan.steps):
                    with _audit_may_stop(step, notes):
                        if not await transport.carry(
                            step, unanswered(plan, step, rows, store, run)
                        ):
                            return assembly.so_far(PENDING)
                return await assembly.finish(audit and audit(store, run, notes), scorer)
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, OutputError) and options.store is None:
                    error.args = (f"{error} {_how_to_keep_answers(path)}",)
                with suppress(RowpackError):
                    error.partial = assembly.so_far(UNFINISHED, error)  # type: ignore[union-attr]
                raise


def checked_limits(plan: Plan, options: Options, path: Path | None) -> list[SpendLimit]:
    """A run's limits on spending. A model that they cannot limit, or with no key, is refused."""
    cap = [] if options.max_cost is None else [CostCap(options.max_cost)]
    spend_limits: list[SpendLimit] = [*cap, *plan.job._spend_limits()]
    for backend in dict.fromkeys(step.backend for step in plan.steps):
        for limit in spend_limits:
            limit.check(backend)
        if path is None or not path.exists():
            # With stored answers there may be nothing to send, and so no need for a key.
            backend.check()
    return spend_limits


@asynccontextmanager
async def open_transport(
    plan: Plan,
    options: Options,
    store: SqliteStore,
    run: int,
    spend_limits: Sequence[SpendLimit],
    notes: Notes,
) -> AsyncIterator[Transport]:
    with closing(Progress(options.progress)) as progress:
        transport: Transport
        if options.batch:
            transport = Batches(plan, options, store, run, progress, spend_limits, notes)
        else:
            transport = Live(Recorder(store, run, plan, progress), options, spend_limits)
        try:
            yield transport
        except BaseException:
            if not options.batch:  # a batch run stays pending while it has a batch out
                with suppress(StoreError):
                    store.runs.end(run, "stopped")
            raise
        finally:
            await transport.close()
            with suppress(StoreError):
                store.runs.move_keys(run, store.moved)
                store.runs.mark_fleeting(run, plan.backend.unkeyed_settings())


def _how_to_keep_answers(store: Path | None) -> str:
    return (
        f"If you name another output, add --store {shlex.quote(str(store))} (store=), "
        "so that the answers are not paid for again."
    )


def _keeping(plan: Plan, source: Source, corrections: Mapping[str, Correction]) -> Plan:
    """A new prompt may no longer read the columns by which corrections know their rows."""
    names = dict.fromkeys(name for each in corrections.values() for name in each.columns)
    kept = [find_column(name, source.names) for name in names if has_all([name], source.names)]
    return replace(plan, kept=[*plan.kept, *kept])


@contextmanager
def _audit_may_stop(step: Step, notes: Notes) -> Iterator[None]:
    """The run has its answers by then, so the audit's stop must not keep them from the user."""
    try:
        yield
    except RunStopped as stop:
        if step.purpose != "audit":
            raise
        notes.add(f"The audit stopped early, short of the table's later rows. {stop}")
