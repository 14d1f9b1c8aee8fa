"""A table in and a table out, time after time, for an engine that hands over its rows in pieces."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rowpack.checks import refuse_unknown
from rowpack.errors import ArgumentError, ArgumentTypeError, RunStopped
from rowpack.packing.rows import Chunks, RowError
from rowpack.progress import Progress
from rowpack.providers.spending import SpendLimit
from rowpack.running.answers import UNFINISHED, RowCounts
from rowpack.running.arguments import Options, Spec
from rowpack.running.columns import Columns
from rowpack.running.live import Live
from rowpack.running.loading import keyed, unanswered
from rowpack.running.plan import Plan
from rowpack.running.transport import Recorder
from rowpack.running.votes import FinalAnswers, Voting, with_votes
from rowpack.store.records import AnswerStore
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import variants
from rowpack.usage import Usage

_ENGINE_OPTIONS = ("store", "concurrency", "rpm", "tpm", "retries", "max_cost", "diagnostics")


class Worker:
    """Keeps one client, pace and cap for all the tables. Call it from one thread, and close it."""

    def __init__(
        self,
        plan: Plan,
        columns: Columns,
        options: Options,
        store: AnswerStore,
        run: int,
        spend_limits: Sequence[SpendLimit],
    ) -> None:
        plan = with_votes(plan)
        voting = Voting(plan.answer_type, columns.layout, plan.backend.label)
        self._final = FinalAnswers(store, run, plan.settings, voting)
        self._plan, self._columns, self._options, self._store = plan, columns, options, store
        self._recorder = Recorder(store, run, plan, Progress(False))
        self._live = Live(self._recorder, options, spend_limits)
        self._spend_limits, self._loop = spend_limits, asyncio.Runner()
        self._seen, self._rows = KeyMap(), 0
        #: Why a row has no verdict.
        self._absent = UNFINISHED

    @property
    def usage(self) -> Usage:
        return self._recorder.usage

    def answer(self, table: pa.Table, ids: Sequence[int] | None = None) -> pa.Table:
        """The table with the job's new columns."""
        return self._columns.beside(table, self.new_columns(table, ids))

    def new_columns(self, table: pa.Table, ids: Sequence[int] | None = None) -> pa.Table:
        """Without dedupe, `ids` tell equal rows apart."""
        rows = keyed(self._plan, table, self._rows, self._seen, ids=ids, is_part=True)
        self._rows += table.num_rows
        keys = (key for step in self._plan.steps for key in variants(rows.keys, step.key_suffix))
        with self._store.holding(keys):
            if self._absent is UNFINISHED:
                self._loop.run(self._ask(Chunks.of(rows)))
            ((_, answers),) = self._final.of([rows], RowCounts(), self._absent)
        return self._columns.build(answers)

    def close(self) -> None:
        with closing(self._seen), self._loop:
            self._loop.run(self._live.close())

    async def _ask(self, chunks: Chunks) -> None:
        try:
            for step in self._plan.steps:
                # A piece may hold a single row. If that is rejected, it says nothing of the job.
                wanted = unanswered(self._plan, step, chunks, self._store, self._recorder.run)
                trusted = (replace(rows, has_answers=True) for rows in wanted)
                await self._live.carry(step, Chunks.of(*trusted))
        except RunStopped as stop:
            if stop.reason != "max_cost":
                raise
            # An error would have the engine try again, and drop what has been paid for.
            self._absent = RowError(stop.reason, str(stop))
        finally:
            for limit in self._spend_limits:  # the engine may not come back for a long time
                limit.flush()


def engine_options(job: object, given: Mapping[str, Any], who: str) -> Options:
    """The options of a job inside an engine: those `given`, and else those of the job's file."""
    if not isinstance(job, Spec):
        raise ArgumentTypeError(f"job must be a rowpack.Job, not {type(job).__name__}.")
    refuse_coerce(job.coerce)
    refuse_unknown(given, _ENGINE_OPTIONS, who)
    from_file = getattr(job, "_run_defaults", {})
    for name in ("where", "limit", "sample", "batch"):
        if from_file.get(name):  # to pass over it would cost more than its author meant
            raise ArgumentError(
                f"The job's file sets {name}, which only job.run can follow. Take it out, and "
                "choose the rows in the engine."
            )
    defaults = {name: from_file[name] for name in _ENGINE_OPTIONS if name in from_file}
    return Options(**{**defaults, **given}, progress=False)


def refuse_coerce(coerce: object) -> None:
    if coerce:
        raise ArgumentError(
            "coerce=True takes the types from the answers, and an engine needs them beforehand. "
            "State them, as in tags={'score': int}, or cast the columns afterwards."
        )
