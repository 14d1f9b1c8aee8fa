"""What a task does: the live runner, over one Arrow batch after another."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import InputError, RunStopped, StoreError
from rowpack.exchange import Reply, Request
from rowpack.packing.rows import Pack, RowError, Verdict
from rowpack.providers.spending import CostCap
from rowpack.running.answers import UNFINISHED, Answers
from rowpack.running.layout import Columns
from rowpack.running.live import ask_live
from rowpack.running.options import Options
from rowpack.running.roster import Occurrences
from rowpack.running.session import Session
from rowpack.running.spec import Spec
from rowpack.running.store.opened import open_store
from rowpack.running.store.records import SKIPPED, Call, Chunk, Outcome, variant
from rowpack.running.task import Task
from rowpack.running.windows import Window, window_of
from rowpack.spark.cap import FolderAccount
from rowpack.spark.folder import check_visible, explained, run_folder
from rowpack.spark.frames import Batches, numbers
from rowpack.spark.journal import Journal, Outcomes
from rowpack.spark.shelf import Shelf, run_number
from rowpack.tables import open_table
from rowpack.usage import usage_of


@dataclass(frozen=True)
class Plan:
    """All that the driver ships to a task. It holds no key."""

    job: Spec
    #: The frame's columns. A batch may have one more: a hash of the whole row.
    names: list[str]
    #: With one task's share of the limits.
    options: Options
    run: str
    #: Where the tasks meet, if there is a store or a cap.
    folder: Path | None
    #: A Spark accumulator of `Usage`, where no store counts it.
    tally: Any = None

    def bind(self) -> tuple[Task, Columns]:
        """With no rows in sight, so that no request or key depends on the partitioning."""
        task = Task(self.job, open_table(pa.table([pa.nulls(0)] * len(self.names), self.names)))
        return task, Columns(task.layout(self.options.diagnostics), task.format, self.names)

    def answer(self, batches: Batches) -> Batches:
        with ExitStack() as cleanup:
            worker = None
            for batch in batches:
                if batch.num_rows:
                    worker = worker or _Worker(self, cleanup)
                    table = worker.answer(pa.Table.from_batches([batch]))
                    yield from table.rename_columns(numbers(table.num_columns)).to_batches()


class _Session(Session):
    """Its own store is a temporary one. Each call also goes to the folder, or to the tally."""

    plan: Plan
    journal: Journal | None = None

    def record(
        self,
        window: Window,
        pack: Pack,
        request: Request,
        reply: Reply,
        verdicts: Sequence[Verdict | None],
        *,
        batch: bool = False,
    ) -> None:
        super().record(window, pack, request, reply, verdicts, batch=batch)
        if self.plan.tally is not None:
            self.plan.tally.add(usage_of(reply))
        if self.journal is None or self.plan.folder is None:
            return
        keys = [window.keys[row] for row in pack.rows]
        call = Call.of(self.usage.calls, self.run, pack.id, len(keys), reply)
        try:
            with explained(self.plan.folder):
                self.journal.add(call, keys, verdicts, reply)
        except StoreError as error:
            self.stop(error)


class _Worker:
    """One client and one pace for all of a task's batches."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self._plan = plan
        self._task, self._columns = plan.bind()
        self._sizer = self._task.sizer()
        self._seen = cleanup.enter_context(closing(Occurrences()))
        self._loop = cleanup.enter_context(asyncio.Runner())
        self._shelf = cap = None
        if plan.folder is not None:
            check_visible(plan.folder, plan.run)
            if plan.options.store is not None:
                self._shelf = Shelf(plan.folder, self._task.fingerprint, plan.run)
            if plan.options.max_cost is not None:
                account = FolderAccount(run_folder(plan.folder, plan.run))
                cap = CostCap(plan.options.max_cost, account)
        store = cleanup.enter_context(open_store(None, write=True))
        self._session = session = _Session(self._task, plan.options, store, cap)
        session.plan, session.run = plan, run_number(plan.run)
        # A partition may hold a single row. If that is rejected, it says nothing of the job.
        session.has_answers = True
        cleanup.callback(lambda: self._loop.run(session.client.__aexit__()))
        #: Why a row has no outcome.
        self._absent = UNFINISHED

    def answer(self, table: pa.Table) -> pa.Table:
        names = self._plan.names
        rows = table.select(range(len(names))).rename_columns(names)
        hashes = table.column(len(names)).to_pylist() if table.num_columns > len(names) else None
        chunk = Chunk(self._session.rows, rows, self._keys(rows, hashes))
        self._session.rows += rows.num_rows
        outcomes = self._ask_once(chunk, self._shelf) if self._shelf else self._ask(chunk, {})
        in_order = list(map(outcomes.get, chunk.keys))
        answers = Answers(chunk.keys, in_order, self._absent, self._spend(chunk))
        return self._columns.beside(rows, self._columns.build(answers))

    def _keys(self, rows: pa.Table, hashes: Sequence[int] | None) -> list[bytes]:
        task = self._task
        keys = task.keys(rows)
        if hashes is not None:
            keys = [variant(key, f"row {each}") for key, each in zip(keys, hashes, strict=True)]
        if not task.spec.dedupe:
            keys = self._seen.set_apart(keys)
        if task.spec.missing != "send":
            for row in pc.indices_nonzero(task.empty(rows)).to_pylist():
                if task.spec.missing == "error":
                    raise InputError(
                        f"A row has nothing in {', '.join(task.template.fields)}. "
                        'Filter such rows out, or use missing="skip" or "send".'
                    )
                keys[row] = SKIPPED
        return keys

    def _ask_once(self, chunk: Chunk, shelf: Shelf) -> Outcomes:
        with shelf.open(set(chunk.keys) - {SKIPPED}) as (found, journal):
            self._session.journal = journal
            outcomes = self._ask(chunk, found)
            if journal:
                journal.seal(outcomes)
        return outcomes

    def _ask(self, chunk: Chunk, found: Outcomes) -> Outcomes:
        """Every outcome that the chunk's rows have, once those with none have been asked."""
        session = self._session
        outcomes = {key: each for key, each in found.items() if each.stands_in(session.run)}
        outcomes |= self._recorded([key for key in chunk.keys if key not in outcomes])
        first_rows: dict[bytes, int] = {}
        for row, key in enumerate(chunk.keys):
            if key not in outcomes and key != SKIPPED:
                first_rows.setdefault(key, row)
        if not first_rows or session.stopped:
            return outcomes
        failed_before = [row for key, row in first_rows.items() if key in found]
        window = window_of(self._task, chunk, list(first_rows.values()), failed_before)
        try:
            self._loop.run(ask_live(session, [window], self._sizer))
        except RunStopped as stop:
            if stop.reason != "max_cost":
                raise
            # Failing the task would have Spark retry it, and drop what the others have paid for.
            self._absent = RowError(stop.reason, str(stop))
        return outcomes | dict(self._recorded(list(first_rows)))

    def _recorded(self, keys: list[bytes]) -> Iterator[tuple[bytes, Outcome]]:
        pairs = zip(keys, self._session.store.ledger.find(keys), strict=True)
        return ((key, outcome) for key, outcome in pairs if outcome)

    def _spend(self, chunk: Chunk) -> dict[int, Sequence[Any]] | None:
        if not self._plan.options.diagnostics:
            return None
        spends = self._session.store.runs.spend_by_row(self._session.run)
        return {row - chunk.start: spent for row, *spent in spends if row >= chunk.start}
