"""A job, and reparsing, as functions of columns that a query engine may call however it likes.

An engine calls a function from any thread, any number of times for the same rows, and never says
when it has finished. So one `Runner` serves all the calls, and it keeps every verdict.
"""

import _thread
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.checks import reusable
from rowpack.engines.pieces import Pieces, in_pieces, refuse_coerce, without_rows
from rowpack.errors import ArgumentError
from rowpack.options import Entry, JobOptions, Options
from rowpack.parsing import columns
from rowpack.plan.selection import Condition
from rowpack.plan.spec import Spec
from rowpack.run.places import store_path
from rowpack.run.runner import Runner
from rowpack.store.sqlite import LentStore

#: The column that says which rows to ask. No template can name it.
_WHERE = '"where"'


class JobFunction:
    """Takes a column for each of `fields`, and gives a struct of the job's new columns."""

    def __init__(self, job: JobOptions, where: Condition | None, given: Mapping[str, Any]) -> None:
        """With `where`, one more column says which rows to ask."""
        refuse_coerce(Spec(job).job.coerce)
        self._spec = spec = Spec(replace(job, before=None, after=None))
        if not spec.dedupes:
            raise ArgumentError(
                "Inside a query, a job needs dedupe=True: the engine may hand over a row twice."
            )
        options = Options.of(Entry.QUERY, given, job.run_defaults)
        self._options = replace(options, progress=False, where=_WHERE if where else None)
        self.fields = list(dict.fromkeys([*spec.template.fields, *spec.group_columns]))
        self._where = where
        self._names = self.fields + [_WHERE] * bool(where)
        with Runner.open(spec, without_rows(self._names), self._options, only_looks=True) as runner:
            runner.check()
            self.type = pa.struct(runner.columns.empty.schema)
        self._thread, self._resources = ThreadPoolExecutor(1, "rowpack"), ExitStack()
        self._pieces: Pieces | None = None
        weakref.finalize(self, _close_soon, self._thread, self._resources).atexit = False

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
        self._pieces = self._pieces or self._open()
        schema = pa.schema(self.type)
        return _as_struct(self._pieces.new_columns(table).select(schema.names).cast(schema))

    def _open(self) -> Pieces:
        with ExitStack() as opened:
            path = store_path(self._options, None)
            store = opened.enter_context(closing(LentStore(path))) if path else None
            source = without_rows(self._names)
            runner = opened.enter_context(Runner.open(self._spec, source, self._options, store))
            pieces = opened.enter_context(in_pieces(runner))
            self._resources.push(opened.pop_all())
        return pieces


class ReparseFunction:
    """Takes a column of replies, and gives for each a list with a struct for each of its rows."""

    def __init__(self, m: int | None, options: Mapping[str, Any]) -> None:
        refuse_coerce(options.get("coerce"))
        self._m = m
        self._options = {name: reusable(value) for name, value in options.items()}
        schema = columns.reparse([], m=1 if m is None else m, **self._options).schema
        self.type = pa.large_list(pa.struct(schema.remove(0)))

    def __call__(self, replies: pa.Array | pa.ChunkedArray, m: Any = None) -> pa.ChunkedArray:
        if m is None:
            threads = self._options.get("threads")
            m = self._m or columns.guessed_counts(replies, self._options, threads)
        table = columns.reparse(replies, m=m, **self._options)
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


def _close_soon(thread: ThreadPoolExecutor, resources: ExitStack) -> None:
    """The collector may call this while any lock is held, such as the one that all pools share.

    So the work goes to a bare thread, which starts without taking one.
    """
    with suppress(RuntimeError):
        _thread.start_new_thread(_close_on, (thread, resources))


def _close_on(thread: ThreadPoolExecutor, resources: ExitStack) -> None:
    with suppress(RuntimeError):  # the program is ending, and all is saved already
        thread.submit(resources.close)
    thread.shutdown(wait=False)
