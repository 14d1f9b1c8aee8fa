"""A table in and a table out, time after time, for an engine that hands over its rows in pieces."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from rowpack.errors import ArgumentError, RunStopped
from rowpack.packing.rows import Chunks, RowError, Rows
from rowpack.plan.answers import UNFINISHED, RowCounts
from rowpack.plan.loading import keyed
from rowpack.run.runner import Runner
from rowpack.stages import gather
from rowpack.store.chunks import rows_at
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import UNASKED
from rowpack.tables import Source, open_table

#: A row's reason, by the reason why the run stopped. An engine has no other caps than these.
_CAPS = {"max_cost": "max_cost", "budget": "daily_cap"}


def without_rows(names: Sequence[str]) -> Source:
    """An engine's job is planned on this, so that no key depends on how the rows are cut."""
    return open_table(pa.table([pa.nulls(0)] * len(names), list(names)))


@contextmanager
def in_pieces(runner: Runner) -> Iterator["Pieces"]:
    """One client, pace and cap serve all the pieces. Use it from one thread."""
    with runner.store.holding(()):
        runner.begin()
    asking = AsyncExitStack()
    with asyncio.Runner() as loop, closing(KeyMap()) as repeats, closing(KeyMap()) as kept:
        loop.run(asking.enter_async_context(runner.asking()))
        try:
            yield Pieces(runner, loop, repeats, kept)
        finally:
            loop.run(asking.aclose())


class Pieces:
    def __init__(self, runner: Runner, loop: asyncio.Runner, repeats: KeyMap, kept: KeyMap) -> None:
        self._runner, self._loop, self._repeats, self._kept = runner, loop, repeats, kept
        self._rows = 0
        #: Why a row has no verdict.
        self._waiting = UNFINISHED

    def new_columns(self, table: pa.Table, ids: Sequence[int] | None = None) -> pa.Table:
        """Without dedupe, `ids` tell equal rows apart."""
        runner, store = self._runner, self._runner.store
        rows = keyed(
            runner.plan, table, self._rows, self._repeats, store.find, ids=ids, is_part=True
        )
        self._rows += table.num_rows
        with store.holding(rows.keys):
            if store.shows_rows:
                self._keep(rows)
            if self._waiting is UNFINISHED:
                self._ask(rows)
            ((_, answers),) = gather(runner.stages, [rows], RowCounts(), self._waiting)
        return runner.columns.build(answers)

    def _ask(self, rows: Rows) -> None:
        try:
            self._runner.check(Chunks.of(rows))  # a batch may have been sent since the last piece
            self._loop.run(self._runner.answer(Chunks.of(rows)))
        except RunStopped as stop:
            if stop.reason not in _CAPS:
                raise
            # An error would have the engine try again, and drop what has been paid for.
            self._waiting = RowError(_CAPS[stop.reason], str(stop))

    def _keep(self, rows: Rows) -> None:
        """An engine may hand a row over many times, and the store shows it once."""
        earlier = self._kept.get(set(rows.keys))
        new = [
            row for row, key in enumerate(rows.keys) if key not in earlier and key not in UNASKED
        ]
        if new:
            self._kept.put((rows.keys[row], 0) for row in new)
            plan = self._runner.plan
            own = rows.table.select(
                list(dict.fromkeys([*plan.template.fields, *plan.group_columns]))
            )
            kept = replace(rows, table=own)
            self._runner.store.add_rows(
                self._runner.run, kept if len(new) == len(own) else rows_at(kept, new)
            )


def refuse_coerce(coerce: object) -> None:
    if coerce:
        raise ArgumentError(
            "coerce=True takes the types from the answers, and an engine needs them beforehand. "
            "State them, as in tags={'score': int}, or cast the columns afterwards."
        )
