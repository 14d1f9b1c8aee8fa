"""Building what a run gives back: the table with its new columns, or the output file."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic

import pyarrow as pa

from rowpack.errors import StoreError
from rowpack.hints import PathLike, TableKind
from rowpack.packing.rows import Chunks, RowError, Rows
from rowpack.running.answers import PENDING, UNFINISHED, Answers, RowCounts
from rowpack.running.arguments import Options
from rowpack.running.batch.stores import discard_if_unnamed
from rowpack.running.columns import Columns
from rowpack.running.estimate import Comparison
from rowpack.running.outputs import keep_if_edited
from rowpack.running.plan import Plan
from rowpack.running.summary import ending, save_ending, save_method
from rowpack.running.transport import Notes, Recorder
from rowpack.running.votes import FinalAnswers, Voting
from rowpack.storage import AnyPath
from rowpack.store.records import Correction
from rowpack.store.sqlite import SqliteStore
from rowpack.tables import Source, open_writer
from rowpack.usage import Usage, counted

#: Scores a run's answers. What it returns is the run's `scores`.
Scorer = Callable[[FinalAnswers, Chunks], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Run(Generic[TableKind]):
    """A finished run, a pending batch, or a stopped run's `.partial`. Print it for a summary."""

    #: The kind of table that came in, with the new columns. None if the run had an `output`.
    table: TableKind
    #: What this run spent. Answers from the store cost nothing.
    usage: Usage
    #: True while a provider's batch is still out. The same call again collects it.
    pending: bool
    #: The store's path, if the run kept one.
    store: Path | None
    #: The audit's result, if one was asked for.
    audit: Any
    #: What the run decided that you should know.
    notes: list[str]
    _count: RowCounts
    _comparison: Comparison | None = field(default=None)
    #: Requests that were repeated, and rows that were asked again, by reason.
    _retries: int = 0
    _asked_again: dict[str, int] = field(default_factory=dict)
    #: With a truth or a review: the `Scores`, or for an answer with fields, a dict of them.
    scores: Any = None

    @property
    def rows(self) -> int:
        return self._count.rows

    @property
    def answered(self) -> int:
        return self._count.answered

    @property
    def failed(self) -> int:
        return self._count.failed

    @property
    def failures(self) -> dict[str, int]:
        """Failed rows by reason."""
        return dict(self._count.failures.most_common())

    def __str__(self) -> str:
        lines = [*self._count.lines(), f"{self.usage}."]
        if self._asked_again:
            reasons = ", ".join(f"{count:,} {why}" for why, count in self._asked_again.items())
            lines.append(
                f"Asked again: {counted(sum(self._asked_again.values()), 'row')} ({reasons})."
            )
        if self._retries:
            lines.append(f"{counted(self._retries, 'request')} had to be repeated.")
        if self._comparison:
            lines += self._comparison.lines()
        if self.audit is not None:
            lines.append(str(self.audit))
        by_field = self.scores if isinstance(self.scores, dict) else {"": self.scores}
        lines += [
            f"{name}{': ' * bool(name)}{each._headline()}"
            for name, each in by_field.items()
            if each
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        state = "pending, " if self.pending else ""
        return f"<Run: {state}{self._count.lines()[0]} {self.usage}>"


def table_or_run(run: Run) -> Any:
    """What `mutate` and `ask` return."""
    return run if run.pending or run.table is None else run.table


def check_output(columns: Columns, source: Source, options: Options) -> None:
    """Refuse now an output that could not be written once the answers are paid for."""
    if options.output is not None:
        empty = columns.beside(source.schema().empty_table(), columns.build(Answers()))
        open_writer(options.output, empty.schema, options.write, source)


@dataclass(frozen=True)
class Assembly:
    """Builds the `Run`, for a run that finished or one that did not."""

    plan: Plan
    options: Options
    source: Source
    columns: Columns
    store: SqliteStore
    chunks: Chunks
    recorder: Recorder
    notes: Notes
    corrections: Mapping[str, Correction]

    async def finish(self, audit: Any, scorer: Scorer | None) -> Run:
        self.recorder.progress.close()
        counts, table = RowCounts(), None
        if self.options.output is None:
            table = self._table(counts, UNFINISHED)
        else:
            await self._write(counts, self.options.output)
        with suppress(StoreError):  # the answers are delivered, whatever the disk says now
            self.store.runs.end(self.recorder.run, "finished")
            self._save_ending(None)
            discard_if_unnamed(self.store, self.plan, self.options, self.chunks)
        scores = scorer and scorer(self._final, self.chunks)
        return replace(self._run(table, counts, audit=audit), scores=scores)

    def so_far(self, absent: RowError, error: BaseException | None = None) -> Run:
        with suppress(StoreError):
            self._save_ending(error)
        counts, table = RowCounts(), None
        if self.options.output is None:
            table = self._table(counts, absent)
        else:
            deque(self._gather(counts, absent), maxlen=0)
        return self._run(table, counts, pending=absent is PENDING)

    def _save_ending(self, error: BaseException | None) -> None:
        save_ending(self.store, self.recorder.run, ending(*self._repeats(), error))
        save_method(
            self.store,
            self.plan.fingerprint,
            self.recorder.run,
            self.recorder.wires,
            self.recorder.served,
        )

    def _repeats(self) -> tuple[int, dict[str, int]]:
        return self.recorder.tally.retries, dict(self.recorder.asked_again.most_common())

    def _keep_if_edited(self, old: AnyPath, new: Path) -> list[str]:
        is_input = self.source.path is not None and self.source.path.resolve() == old
        return keep_if_edited(self.store, self.recorder.run, old, new, is_input)

    def _gather(self, counts: RowCounts, absent: RowError) -> Iterator[tuple[Rows, Answers]]:
        return self._final.of(self.chunks, counts, absent)

    @property
    def _final(self) -> FinalAnswers:
        plan, store = self.plan, self.store
        voting = Voting(plan.answer_type, self.columns.layout, plan.backend.label)
        return FinalAnswers(store, self.recorder.run, plan.settings, voting, self.corrections)

    def _table(self, counts: RowCounts, absent: RowError) -> Any:
        built = self.columns.build_each(self._gather(counts, absent))
        new = pa.concat_tables(new for _, new in built)
        return self.source.attach(new, self.columns.position, self.columns.drop)

    async def _write(self, counts: RowCounts, output: PathLike) -> None:
        writer = None
        with ExitStack() as writing:
            for own, new in self.columns.build_each(self._gather(counts, UNFINISHED)):
                table = self.columns.beside(own, new)
                if writer is None:
                    writer = open_writer(output, table.schema, self.options.write, self.source)
                    writer.before_replacing = self._keep_if_edited
                    writing.enter_context(writer)
                writer.write(table)
                await asyncio.sleep(0)
        self.notes.add(*(writer.notes if writer else ()))

    def _run(
        self, table: Any, counts: RowCounts, *, pending: bool = False, audit: Any = None
    ) -> Run:
        self.notes.add(*self.recorder.notes)
        if unsaved := self.store.unsaved:
            self.notes.add(f"The store had no room for the last {counted(unsaved, 'call')}.")
        savings, database = self.recorder.savings, self.store.database
        comparison = savings.comparison(self.options.batch) if savings else None
        path = None if database.is_unwanted else database.path
        return Run(
            table,
            self.recorder.usage,
            pending,
            path,
            audit,
            list(self.notes),
            counts,
            comparison,
            *self._repeats(),
        )
