"""A run over a whole table, from loading its rows to handing over the table or the file."""

import asyncio
import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import OutputError, RowpackError, StoreError, shell_word
from rowpack.exchange import Tokens
from rowpack.hints import PathLike
from rowpack.options import Entry, Options
from rowpack.packing.rows import Chunks, RowError, Rows
from rowpack.plan.answers import PENDING, UNFINISHED, RowCounts
from rowpack.plan.spec import Spec
from rowpack.providers.accounts import Account
from rowpack.run.batch.stores import discard_if_unnamed
from rowpack.run.kernel import closing_line, current_cell
from rowpack.run.preview import Preview
from rowpack.run.recorder import Pending
from rowpack.run.result import Run
from rowpack.run.runner import Runner
from rowpack.run.summary import ending
from rowpack.stages import gather, output
from rowpack.stages.base import Finding, Part
from rowpack.storage import as_path
from rowpack.tables import Source, Writer, as_text, open_table, open_writer
from rowpack.usage import Routine, counted

#: A run's cost is foretold from about this many rows, from all over the table.
_FORETOLD_FROM = 60_000


def opened(spec: Spec, table: Any, options: Options) -> Source:
    return open_table(table, options.read, spec.template.fields, options.output, as_shown=True)


def preview_table(spec: Spec, source: Source, options: Options) -> Preview:
    with Runner.open(spec, source, options, only_looks=True) as runner:
        return runner.estimate(runner.chunks(()))


async def run_table(
    spec: Spec, source: Source, options: Options, account: Account | None = None
) -> Run:
    """Runs that share an `account` are held to one `max_cost` together."""
    with Runner.open(spec, source, options, account=account) as runner:
        if options.output is not None:  # refuse now what could not be written once it is paid for
            rows = Rows([], [], runner.source.schema().empty_table())
            nothing = gather(runner.stages, [rows], RowCounts())
            empty = next(output(runner.stages, runner.columns, nothing))
            _writer(runner, options.output, runner.columns.beside(empty.own, empty.new))
        chunks = await runner.load()
        delivery = _Delivery(runner, chunks)
        async with runner.asking():
            try:
                _seek_approval(runner, chunks)
                await runner.answer(chunks)
                return await delivery.finish()
            except Pending:
                return delivery.so_far(PENDING)
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, OutputError) and options.store is None:
                    store = shell_word(str(runner.file.database.path))
                    error.args = (
                        f"{error} If you name another output, add --store {store} (store=), so "
                        "that the answers are not paid for again.",
                    )
                with suppress(RowpackError):
                    error.partial = delivery.so_far(UNFINISHED, error)  # type: ignore[union-attr]
                raise


def _keeps_rows(runner: Runner) -> bool:
    return all(stage.keeps_rows for stage in runner.stages)


def _writer(runner: Runner, path: PathLike, table: pa.Table) -> Writer:
    write, source = runner.options.write, runner.source
    return open_writer(path, table.schema, write, source, one_for_one=_keeps_rows(runner))


def _seek_approval(runner: Runner, chunks: Chunks) -> None:
    options, usage = runner.options, runner.recorder.usage
    if not options.approve or options.max_cost is not None or options.offline:
        return
    if usage.cost is None or usage.calls or runner.is_collecting:
        return
    some = list(itertools.islice(chunks, 0, None, chunks.count // _FORETOLD_FROM + 1))
    if cost := runner.estimate(sample := Chunks.of(*some)).packed.cost:
        options.approve(cost * chunks.count / sample.count)


class _Delivery:
    """Builds the `Run`, for a run that finished or one that did not."""

    def __init__(self, runner: Runner, chunks: Chunks) -> None:
        self._runner, self._chunks, self._options = runner, chunks, runner.options
        self._store, self._counts = runner.file, RowCounts()
        #: The output's rows that lack their answer.
        self._failed = 0

    async def finish(self) -> Run:
        runner, table = self._runner, None
        runner.recorder.progress.close()
        concluded = (
            (stage.name, stage.conclude(runner.note, self._chunks)) for stage in runner.stages
        )
        findings = {name: finding for name, finding in concluded if finding}
        if self._options.output is None:
            table = self._table(UNFINISHED)
        else:
            await self._write(self._options.output)
        if not self._options.offline:
            with suppress(StoreError):  # the answers are delivered, whatever the disk says now
                self._store.runs.end(runner.run, "finished")
                self._save_ending(None)
                discard_if_unnamed(self._store, runner.plan, self._options, self._chunks)
        run = self._run(table, findings)
        if current_cell() is not None and self._options.entry in Entry.TABLES:
            line = closing_line(run.counts, run.usage, has_store=bool(self._store.database.path))
            runner.recorder.progress.say(line)
        return run

    def so_far(self, waiting: RowError, error: BaseException | None = None) -> Run:
        if not self._options.offline:
            with suppress(StoreError):
                self._save_ending(error)
        self._counts, table = RowCounts(), None
        if self._options.output is None:
            table = self._table(waiting)
        else:
            deque(gather(self._runner.stages, self._chunks, self._counts), maxlen=0)
        return self._run(table, {}, pending=waiting is PENDING)

    def _save_ending(self, error: BaseException | None) -> None:
        recorder = self._runner.recorder
        ended = ending(recorder.tally.retries, dict(recorder.asked_again.most_common()), error)
        method = {"wires": sorted(recorder.wires), "versions": [version("rowpack")]}
        self._store.runs.set(
            self._runner.run, ending=ended, **({"method": method} if recorder.wires else {})
        )

    def _built(self, waiting: RowError) -> Iterator[Part]:
        gathered = gather(self._runner.stages, self._chunks, self._counts, waiting)
        columns, rows, self._failed = self._runner.columns, 0, 0
        for part in output(self._runner.stages, columns, gathered):
            rows += len(part.new)
            if not _keeps_rows(self._runner):
                # An earlier run's column, which is being overwritten, may hold the flags as text.
                flags = pc.utf8_lower(as_text(part.new[columns.outcome[0]]))
                self._failed += pc.sum(pc.equal(flags, "false")).as_py() or 0
            yield part
        if not _keeps_rows(self._runner) and waiting is UNFINISHED:
            size = f"The output has {counted(rows, 'row')}, with {self._failed:,} failed."
            why = f"The column {columns.outcome[1]} says why."
            self._runner.note(f"{size} {why}" if self._failed else Routine(size))

    def _table(self, waiting: RowError) -> Any:
        columns, source = self._runner.columns, self._runner.given
        parts = [part._replace(own=part.own.select(part.made)) for part in self._built(waiting)]
        for name in set(parts[0].made).intersection(source.names):
            # Or a long text would first be copied once for each of its pieces.
            source = self._with(source, pa.table({name: pa.nulls(source.count())}))
        if not _keeps_rows(self._runner):
            source = source.take([origin for part in parts for origin in part.origins])
        for name in parts[0].made:
            source = self._with(source, pa.concat_tables(part.own.select([name]) for part in parts))
        new = pa.concat_tables(part.new for part in parts)
        return source.attach(new, columns.position, columns.drop)

    def _with(self, source: Source, column: pa.Table) -> Source:
        """The same kind of table, with one column added or replaced."""
        (name,) = column.column_names
        frame = source.attach(column, self._runner.columns.existing.index(name), [name])
        return open_table(frame, wanted=dict.fromkeys([*source.names, name]))

    async def _write(self, path: PathLike) -> None:
        runner, writer, name = self._runner, None, as_path(path).name
        with ExitStack() as writing:
            for part in self._built(UNFINISHED):
                table = runner.columns.beside(part.own, part.new)
                if writer is None:
                    writer = _writer(runner, path, table)
                    writer.known_digests = self._store.runs.output_digests(name)
                    writing.enter_context(writer)
                writer.write(table)
                await asyncio.sleep(0)
            if writer and self._counts.waiting:
                writer.mark_unfinished()
        if writer and writer.digest and not self._options.offline:
            with suppress(StoreError):  # another machine then keeps one file too many
                self._store.runs.add_output(name, writer.digest)
        runner.notes.add(*(writer.notes if writer else ()))

    def _thinking_cost(self) -> float | None:
        """Unknown where two models share the count."""
        first, *others = dict.fromkeys(step.backend for step in self._runner.steps)
        thought = self._runner.recorder.usage.reasoning_tokens
        if others or not thought:
            return None
        return first.cost(Tokens(output=thought, reasoning=thought), batch=self._options.batch)

    def _run(self, table: Any, findings: dict[str, Finding], *, pending: bool = False) -> Run:
        runner, recorder, database = self._runner, self._runner.recorder, self._store.database
        runner.notes.add(*recorder.notes)
        if unsaved := self._store.unsaved:
            runner.note(f"The store had no room for the last {counted(unsaved, 'call')}.")
        # Votes and a second model buy more than one call for each row would.
        own = [step for step in runner.steps if step.billed_to == runner.steps[0].billed_to]
        savings = recorder.savings if len(own) == 1 else None
        return Run(
            table,
            recorder.usage,
            pending,
            None if database.is_unwanted else database.path,
            list(runner.notes),
            self._counts,
            findings,
            savings.comparison(self._options.batch) if savings else None,
            recorder.tally.retries,
            dict(recorder.asked_again.most_common()),
            bool(runner.source.left_out),
            self._failed,
            thinking_cost=self._thinking_cost(),
        )
