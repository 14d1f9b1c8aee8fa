"""What one Spark task does: it answers its rows, with the shared folder as its store."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from rowpack.engines.pieces import in_pieces, without_rows
from rowpack.engines.spark.frames import RecordBatches, current_task, numbers
from rowpack.options import JobOptions, Options
from rowpack.plan.spec import Spec
from rowpack.run.runner import Runner
from rowpack.storage import as_path
from rowpack.store.folder import FolderStore
from rowpack.store.jobs import KnownJob
from rowpack.store.sharing import FolderAccount, TaskAttempt


@dataclass(frozen=True)
class SparkRun:
    """All that the driver ships to a task. It holds no model's key."""

    job: JobOptions
    #: The frame's columns. A task's rows may have one more: a hash of the whole row.
    names: list[str]
    #: With one task's share of the limits.
    options: Options = field(repr=False)
    run: str
    #: Where the tasks meet, if there is a store or a cap.
    folder: str | None = field(repr=False)
    #: A Spark accumulator of `Usage`, where no store counts it.
    tally: Any = None
    #: The jobs that the store had once the run was planned.
    jobs: Sequence[KnownJob] = ()

    def answer(self, batches: RecordBatches) -> RecordBatches:
        with ExitStack() as cleanup:
            pieces, width = None, len(self.names)
            for batch in filter(len, batches):
                if pieces is None:
                    pieces = cleanup.enter_context(in_pieces(runner := self._open(cleanup)))
                    cleanup.callback(self._count, runner)
                table = pa.table(batch.columns[:width], self.names)
                ids = batch.column(width).to_pylist() if batch.num_columns > width else None
                answered = runner.columns.beside(table, pieces.new_columns(table, ids))
                yield from answered.rename_columns(numbers(answered.num_columns)).to_batches()

    def _count(self, runner: Runner) -> None:
        if self.tally is not None:
            self.tally.add(runner.recorder.usage)

    def _open(self, cleanup: ExitStack) -> Runner:
        options, store, account = self.options, None, None
        if self.folder is not None:
            attempt = cleanup.enter_context(closing(TaskAttempt(as_path(self.folder), self.run)))
            account = FolderAccount(attempt)
        if options.store is not None:
            task = current_task()
            place = task.stageId(), task.partitionId(), task.attemptNumber() > 0
            store = cleanup.enter_context(closing(FolderStore(attempt, self.jobs, *place)))
        spec, source = Spec(self.job), without_rows(self.names)
        return cleanup.enter_context(Runner.open(spec, source, options, store, account=account))
