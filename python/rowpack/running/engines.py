"""A job, and reparsing, as functions of columns that a query engine may call however it likes.

An engine calls a function from any thread, any number of times for the same rows, and never says
when it has finished. So one `Worker` serves all the calls, and it keeps every verdict.
"""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.checks import reusable
from rowpack.errors import ArgumentError
from rowpack.packing.rows import Rows
from rowpack.parsing import columns
from rowpack.running.answers import Answers
from rowpack.running.arguments import Spec
from rowpack.running.columns import Columns
from rowpack.running.loading import begin_run
from rowpack.running.plan import make_plan
from rowpack.running.reuse import as_stored
from rowpack.running.run import checked_limits
from rowpack.running.selection import Condition
from rowpack.running.votes import with_votes
from rowpack.running.worker import Worker, engine_options, refuse_coerce
from rowpack.store.records import AnswerStore, Call, StoredVerdict
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import open_table

#: The column that says which rows to ask. No template can name it.
_WHERE = '"where"'
#: A store has one writer at a time, so the functions that share one take turns.
_TURNS: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


class JobFunction:
    """Takes a column for each of `fields`, and gives a struct of the job's new columns."""

    def __init__(self, job: Spec, where: Condition | None, given: Mapping[str, Any]) -> None:
        """With `where`, one more column says which rows to ask."""
        self._options = engine_options(job, given, "A job in a query")
        if not job.dedupe:
            raise ArgumentError(
                "Inside a query, a job needs dedupe=True: the engine may hand over a row twice."
            )
        self.fields = list(dict.fromkeys([*job._template.fields, *job._group_columns]))
        self._where = where
        self._names = self.fields + [_WHERE] * bool(where)
        self._empty = pa.table([pa.nulls(0)] * len(self._names), self._names)
        # With no rows in sight, so that no request or key depends on how the engine cuts them.
        plan = make_plan(job, open_table(self._empty))
        self._plan = replace(plan, where=where and Condition(_WHERE, None))
        self._limits = checked_limits(
            with_votes(plan), self._options, self._options.store_path(None)
        )
        layout = replace(job._layout(self._options.diagnostics), before=None, after=None)
        self._columns = Columns(layout, plan.answer_type, self.fields)
        self.type = pa.struct(self._columns.build(Answers()).schema)
        self._thread, self._resources = ThreadPoolExecutor(1, "rowpack"), ExitStack()
        self._worker: Worker | None = None
        weakref.finalize(self, _close_on, self._thread, self._resources).atexit = False

    def __call__(self, *arrays: pa.Array | pa.ChunkedArray) -> pa.Array:
        if len(arrays) != len(self._names):
            names = ", ".join(name.strip('"') for name in self._names)
            raise ArgumentError(f"This job takes {len(self._names)} arguments: {names}.")
        if not len(arrays[0]):
            return pa.array([], self.type)
        if where := self._where:
            arrays = (*arrays[:-1], where.holds(pa.table({where.column: arrays[-1]})))
        return self._thread.submit(self._answer, pa.table(list(arrays), self._names)).result()

    def _answer(self, table: pa.Table) -> pa.Array:
        self._worker = self._worker or self._open()
        return _as_struct(self._worker.new_columns(table).cast(pa.schema(self.type)))

    def _open(self) -> Worker:
        path = self._options.store_path(None)
        store: AnswerStore
        with ExitStack() as briefly:
            if path is None:
                store = opened = self._resources.enter_context(open_store(None, write=True))
            else:
                store = _BorrowedStore(path)
                opened = briefly.enter_context(store.holding(()))
            plan = as_stored(self._plan, opened.runs.jobs())
            run = begin_run(plan, self._options, opened, "run")
            opened.runs.add_chunk(run, Rows([], [], self._empty))
            opened.runs.end(run, "finished")
        worker = Worker(plan, self._columns, self._options, store, run, self._limits)
        return self._resources.enter_context(closing(worker))


class _BorrowedStore(AnswerStore):
    """A store that is open only while rows are being answered, and free for others in between."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = Path(os.path.realpath(path))
        self._open: SqliteStore

    @contextmanager
    def holding(self, keys: Iterable[bytes]) -> Iterator[SqliteStore]:
        with _TURNS[self._path], open_store(self._path, write=True) as self._open:
            self.moved = self._open.moved
            yield self._open

    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        return self._open.find(keys)

    def record(self, call: Call) -> None:
        self._open.record(call)

    def spend_by_row(self, run: int) -> Iterator[tuple[Any, ...]]:
        return self._open.spend_by_row(run)


class ReparseFunction:
    """Takes a column of replies, and gives for each a list with a struct for each of its rows."""

    def __init__(self, m: int | None, options: Mapping[str, Any]) -> None:
        refuse_coerce(options.get("coerce"))
        self._m = m
        self._options = {name: reusable(value) for name, value in options.items()}
        schema = columns.reparse([], m=1 if m is None else m, **self._options).schema
        self.type = pa.large_list(pa.struct(schema.remove(0)))

    def __call__(self, replies: pa.Array | pa.ChunkedArray, m: Any = None) -> pa.ChunkedArray:
        table = columns.reparse(replies, m=self._m if m is None else m, **self._options)
        lists, done = [], 0
        # The parser never cuts a reply's rows in two, so no value need be copied.
        for rows in filter(len, table.to_batches()):
            last = rows["reply"][-1].as_py()
            lists.append(_in_lists(rows, done, last + 1))
            done = last + 1
        nothing = pa.array([[]] * (len(replies) - done), self.type)
        return pa.chunked_array([*lists, nothing], self.type)


def _in_lists(rows: pa.RecordBatch, first: int, end: int) -> pa.Array:
    """The rows of the replies from `first` up to `end`. A reply may have none."""
    runs = pc.run_end_encode(rows["reply"], run_end_type=pa.int64())
    ends = runs.run_ends
    if len(ends) < end - first:
        found = pc.index_in(pa.array(range(first, end), runs.values.type), runs.values)
        ends = pc.fill_null_forward(ends.take(found)).fill_null(0)
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), ends])
    return pa.LargeListArray.from_arrays(offsets, rows.drop_columns("reply").to_struct_array())


def _as_struct(table: pa.Table) -> pa.Array:
    return table.combine_chunks().to_batches()[0].to_struct_array()


def _close_on(thread: ThreadPoolExecutor, resources: ExitStack) -> None:
    with suppress(RuntimeError):  # the program is ending, and all is saved already
        thread.submit(resources.close)
    thread.shutdown(wait=False)
