"""What a notebook's kernel remembers, so that a cell which runs again pays nothing.

A run with no store has a temporary one, which holds answers and none of the table. In a kernel it
outlives the run, for the next run that would ask the same model in the same way. Nobody asked for
this, so in any doubt the rows are asked again.
"""

import itertools
import json
import re
import sys
import threading
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from rowpack import limits
from rowpack.errors import RowpackError, StoreError
from rowpack.options import PACKING, Entry, JobOptions, Options, declared
from rowpack.plan.answers import RowCounts
from rowpack.plan.plan import Plan
from rowpack.providers.resolve import resolve
from rowpack.store.database import Database
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.usage import Usage, counted, dollars

#: Above 0, in a model's settings or at any depth of its `extra`.
_TEMPERATURE = re.compile(r'"temperature": [0.]*[1-9]')


class _Kept:
    def __init__(self) -> None:
        self.store = SqliteStore(Database(None, write=True), write=True, keeps_replies=True)
        self.store.database.rows(f"PRAGMA cache_size = -{limits.KEPT_CACHE_BYTES // 1024}")
        weakref.finalize(self, self.store.database.close)
        self.is_in_use = False
        #: The last cell in which a run finished with it.
        self.cell: int | None = None


#: The one that was used last comes last.
_KEPT: dict[Hashable, _Kept] = {}
_LOCK = threading.Lock()


def current_cell() -> int | None:
    """The number of the cell that is running, or None outside a kernel."""
    ipython: Any = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return int(shell.execution_count) if hasattr(shell, "kernel") else None


@contextmanager
def temporary_store(plan: Plan, options: Options, *, only_looks: bool) -> Iterator[SqliteStore]:
    """For a run that has no store: a new one, or in a kernel that of the same run before."""
    cell = current_cell()
    asked = None if cell is None or options.entry in Entry.ENGINES else _way_of_asking(plan)
    if asked is None or (only_looks and (options.reuse is False or options.batch)):
        with open_store(None, write=True) as store:
            yield store
        return
    kept = _take(asked, cell, afresh=options.reuse is False)
    try:
        yield kept.store
        if not (only_looks or options.limit or options.sample):  # a trial is no first opinion
            kept.cell = cell
    finally:
        with suppress(StoreError):
            kept.store.index()  # it moves the verdicts out of memory
        kept.is_in_use = False


def closing_line(counts: RowCounts, usage: Usage, *, has_store: bool) -> str:
    """What a finished run leaves under its cell."""
    rows = replace(counts, reused=0).lines()[0]
    if guesses := counts.sources["student"]:
        rows += f" The student gave {guesses:,} of the answers."
    paid = f"{counted(usage.calls, 'call')}, cost {dollars(usage.cost)}"
    paid = paid if usage.calls else "Nothing was paid"
    if not counts.reused:
        return f"{rows} {paid}."
    reused = counted(counts.reused, "answer")
    if has_store:
        return f"{rows} {paid}: the store had {reused}."
    return f"{rows} {paid}: the kernel had {reused}. reuse=False asks again."


def _way_of_asking(plan: Plan) -> Hashable | None:
    """None if a second run may be meant to give other answers."""
    job, models = plan.job, []
    for backend in [plan.backend, *([] if job.escalate is None else [resolve(job.escalate)])]:
        try:
            access = backend.access()
        except RowpackError:  # the run says what is missing
            return None
        if access is None or _TEMPERATURE.search(json.dumps(backend.identity())):
            return None
        models.append((access, *backend.unkeyed_settings().items()))
    # A store would reuse answers across these. Here, whoever changes one wants to see what it does.
    packing = [
        repr(getattr(job, name))
        for name, (_, option, _) in declared(JobOptions).items()
        if option.heading == PACKING
    ]
    return plan.known.question, *models, *packing


def _take(asked: Hashable, cell: int | None, *, afresh: bool) -> _Kept:
    """A cell that asks the same thing twice wants two opinions, so each gets a store of its own."""
    with _LOCK:
        for turn in itertools.count():
            kept = _KEPT.get((asked, turn))
            if not kept or not (kept.is_in_use or kept.cell == cell):
                break
        if not kept or afresh or kept.store.fault:
            kept = _Kept()
        kept.is_in_use = True
        _KEPT.pop((asked, turn), None)
        _KEPT[asked, turn] = kept
        if len(_KEPT) > limits.KEPT_RUNS:
            del _KEPT[next(iter(_KEPT))]
        return kept
