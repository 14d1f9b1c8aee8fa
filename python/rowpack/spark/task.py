"""What one Spark task does: a `Worker` over its rows, with the shared folder as its store."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from rowpack.providers.spending import CostCap
from rowpack.running.arguments import Options, Spec
from rowpack.running.columns import Columns
from rowpack.running.plan import Plan, make_plan
from rowpack.running.reuse import as_stored
from rowpack.running.worker import Worker
from rowpack.spark.frames import RecordBatches, current_task, numbers
from rowpack.storage import as_path
from rowpack.store.folder import FolderStore, run_number
from rowpack.store.records import AnswerStore, StoredJobs
from rowpack.store.sharing import FolderAccount, TaskAttempt
from rowpack.store.sqlite import open_store
from rowpack.tables import open_table


@dataclass(frozen=True)
class SparkRun:
    """All that the driver ships to a task. It holds no model's key."""

    job: Spec
    #: The frame's columns. A task's rows may have one more: a hash of the whole row.
    names: list[str]
    #: With one task's share of the limits.
    options: Options = field(repr=False)
    run: str
    #: Where the tasks meet, if there is a store or a cap.
    folder: str | None = field(repr=False)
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
        (plan, columns), options = self.fit(), self.options
        store: AnswerStore
        spend_limits = []
        if self.folder is not None:
            attempt = cleanup.enter_context(closing(TaskAttempt(as_path(self.folder), self.run)))
            if options.max_cost is not None:
                spend_limits = [CostCap(options.max_cost, FolderAccount(attempt))]
        if options.store is not None:
            task = current_task()
            stage, partition, is_retry = (
                task.stageId(),
                task.partitionId(),
                task.attemptNumber() > 0,
            )
            shared = FolderStore(
                attempt, plan.fingerprint, stage, partition, is_retry, self.settings
            )
            store = cleanup.enter_context(closing(shared))
        else:
            store = cleanup.enter_context(open_store(None, write=True))
        worker = Worker(plan, columns, options, store, run_number(self.run), spend_limits)
        if self.tally is not None:
            cleanup.callback(lambda: self.tally.add(worker.usage))
        return cleanup.enter_context(closing(worker))
