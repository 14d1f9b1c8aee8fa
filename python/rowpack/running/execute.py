"""A run from start to end: check, enrol, ask, assemble."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa

from rowpack.errors import RowpackError, StoreError
from rowpack.packing.rows import RowError
from rowpack.running import batch
from rowpack.running.answers import PENDING, UNFINISHED, Answers, Count
from rowpack.running.assembly import gather, new_columns
from rowpack.running.layout import Columns
from rowpack.running.live import ask_live
from rowpack.running.options import Options, PathLike
from rowpack.running.result import Run
from rowpack.running.savings import Savings
from rowpack.running.session import Session, open_session
from rowpack.running.spec import Spec
from rowpack.running.store.records import Chunk
from rowpack.running.task import Task
from rowpack.tables import Source, open_writer
from rowpack.usage import counted

#: Runs once every row has its outcome. What it returns is the run's `audit`.
Auditor = Callable[[Session], Awaitable[Any]]


async def execute(
    spec: Spec, source: Source, options: Options, auditor: Auditor | None = None
) -> Run:
    task = Task(spec, source)
    columns = Columns(task.layout(options.diagnostics), task.format, source.names)
    if options.output is not None:
        empty = columns.beside(source.schema().empty_table(), columns.build(Answers.none()))
        open_writer(options.output, empty.schema, options.write, source)
    path = batch.store_path(task, options, source)
    async with open_session(task, options, path) as session:
        if not options.batch:
            batch.refuse_if_pending(session)
        await session.enrol(source)
        for note in columns.notes:
            session.note(note)
        if task.why_unpackable and spec.rows_per_prompt == "auto":
            session.notes.append(f"Rows go one to a request: {task.why_unpackable}.")
        ending = _Ending(session, source, columns)
        try:
            if not await _ask_every_part(session):
                return ending.so_far(PENDING)
            audit = await auditor(session) if auditor else None
            session.meter.close()
            return await ending.finish(audit)
        except (Exception, asyncio.CancelledError) as error:
            with suppress(RowpackError):
                error.partial = ending.so_far(UNFINISHED)  # type: ignore[union-attr]
            raise


async def _ask_every_part(session: Session) -> bool:
    task, runs = session.task, session.store.runs
    count = len(task.parts)
    if count == 1:
        return await _ask(session)
    # Go on with the part that was last asked, since a pending batch holds rows of that one.
    first = (runs.report(task.fingerprint, "part") or {}).get("part", 0)
    try:
        for part in (*range(first, count), *range(first)):
            task.turn_to(part)
            runs.save_report(session.run, "part", {"part": part})
            if not await _ask(session):
                return False
        runs.save_report(session.run, "part", {"part": 0})
        return True
    finally:
        task.turn_to(0)
        session.savings = Savings(task.step)  # it can compare the calls of one part only


async def _ask(session: Session) -> bool:
    """Whether every row has its outcome. If not, a batch is pending."""
    if session.options.batch:
        return await batch.ask_in_batches(session)
    parts = len(session.task.parts)
    title = "Asking" if parts == 1 else f"Asking, part {session.task.part + 1} of {parts}"
    session.meter.start(title, session.rows)
    await ask_live(session, session.windows(), session.task.sizer())
    return True


class _Ending:
    """Builds the `Run`, for a run that finished or one that did not."""

    def __init__(self, session: Session, source: Source, columns: Columns) -> None:
        self._session, self._source, self._columns = session, source, columns

    async def finish(self, audit: Any) -> Run:
        session, count, table = self._session, Count(), None
        gathered = self._gather(count, UNFINISHED)
        if session.options.output is None:
            table = self._attach(gathered)
        else:
            await self._write(gathered, session.options.output)
        with suppress(StoreError):  # the answers are delivered, whatever the disk says now
            session.store.runs.end(session.run, "finished")
            batch.discard_if_unnamed(session)
        return self._run(table, count, audit=audit)

    def so_far(self, absent: RowError) -> Run:
        count, table = Count(), None
        gathered = self._gather(count, absent)
        if self._session.options.output is None:
            table = self._attach(gathered)
        else:
            deque(gathered, maxlen=0)
        return self._run(table, count, pending=absent is PENDING)

    def _gather(self, count: Count, absent: RowError) -> Iterator[tuple[Chunk, Answers]]:
        session = self._session
        with_spend = session.options.diagnostics
        return gather(session.store, session.run, session.chunks(), count, absent, with_spend)

    def _attach(self, gathered: Iterator[tuple[Chunk, Answers]]) -> Any:
        new = pa.concat_tables(new for _, new in new_columns(self._columns, gathered))
        return self._source.attach(new, self._columns.position, self._columns.drop)

    async def _write(self, gathered: Iterator[tuple[Chunk, Answers]], output: PathLike) -> None:
        writer = None
        with ExitStack() as writing:
            for rows, new in new_columns(self._columns, gathered):
                table = self._columns.beside(rows, new)
                if writer is None:
                    options = self._session.options.write
                    writer = open_writer(output, table.schema, options, self._source)
                    writing.enter_context(writer)
                writer.write(table)
                await asyncio.sleep(0)
        for note in writer.notes if writer else ():
            self._session.note(note)

    def _run(self, table: Any, count: Count, *, pending: bool = False, audit: Any = None) -> Run:
        session = self._session
        if unsaved := session.store.ledger.unsaved:
            session.note(f"The store had no room for the last {counted(unsaved, 'call')}.")
        comparison = session.savings.comparison(session.task.backend, session.options.batch)
        path = None if session.store.database.is_unwanted else session.store.database.path
        return Run(table, session.usage, pending, path, audit, session.notes, count, comparison)
