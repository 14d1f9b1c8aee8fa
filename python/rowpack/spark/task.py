"""What one Spark task does: a `Worker` over its rows, with the shared folder as its store."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowpack.providers.spending import CostCap
from rowpack.running.arguments import Options, Spec
from rowpack.running.columns import Columns
from rowpack.running.plan import Plan, make_plan
from rowpack.running.reuse import as_stored
from rowpack.running.worker import Worker
from rowpack.spark.frames import RecordBatches, current_task, numbers
from rowpack.store.folder import FolderAccount, FolderStore, check_visible, run_folder, run_number
from rowpack.store.records import AnswerStore, StoredJobs
from rowpack.store.sqlite import open_store
from rowpack.tables import open_table


@dataclass(frozen=True)
class SparkRun:
    """All that the driver ships to a task. It holds no key."""

    job: Spec
    #: The frame's columns. A task's rows may have one more: a hash of the whole row.
    names: list[str]
    #: With one task's share of the limits.
    options: Options
    run: str
    #: Where the tasks meet, if there is a store or a cap.
    folder: Path | None
    #: A Spark accumulator of `Usage`, where no store counts it.
    tally: Any = None
    #: The jobs that the store had when the run was planned, and this job's settings for it.
    jobs: StoredJobs = field(default_factory=lambda: StoredJobs({}))
    settings: dict[str, Any] | None = None

    def fit(self) -> tuple[Plan, Columns]:
        """With no rows in sight, so that no request or key depends on the partitioning."""
        plan = make_plan(
            self.job, open_table(pa.table([pa.nulls(0)] * len(self.names), self.names))
        )
        layout = self.job._layout(self.options.diagnostics)
        return as_stored(plan, self.jobs), Columns(layout, plan.answer_type, self.names)

    def answer(self, pieces: RecordBatches) -> RecordBatches:
        with ExitStack() as cleanup:
            worker, width = None, len(self.names)
            for piece in filter(len, pieces):
                worker = worker or self._open_worker(cleanup)
                table = pa.table(piece.columns[:width], self.names)
                ids = piece.column(width).to_pylist() if piece.num_columns > width else None
                answered = worker.answer(table, ids)
                yield from answered.rename_columns(numbers(answered.num_columns)).to_batches()

    def _open_worker(self, cleanup: ExitStack) -> Worker:
        (plan, columns), options, folder = self.fit(), self.options, self.folder
        store: AnswerStore
        spend_limits = []
        if folder is not None:
            check_visible(folder, self.run)
            if options.max_cost is not None:
                spend_limits = [
                    CostCap(options.max_cost, FolderAccount(run_folder(folder, self.run)))
                ]
        if folder is not None and options.store is not None:
            task = current_task()
            attempt = task.stageId(), task.partitionId(), task.attemptNumber() > 0
            store = cleanup.enter_context(
                closing(FolderStore(folder, plan.fingerprint, self.run, *attempt, self.settings))
            )
        else:
            store = cleanup.enter_context(open_store(None, write=True))
        worker = Worker(plan, columns, options, store, run_number(self.run), spend_limits)
        if self.tally is not None:
            cleanup.callback(lambda: self.tally.add(worker.usage))
        return cleanup.enter_context(closing(worker))
