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
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from rowpack import limits
from rowpack.errors import RowpackError, StoreError
from rowpack.options import PACKING, Entry, JobOptions, Options, declared
from rowpack.packing.rows import Rows
from rowpack.plan.answers import RowCounts
from rowpack.plan.plan import Plan
from rowpack.store.database import Database
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import UNASKED, identified_key
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.usage import Usage, counted, dollars

#: Above 0, in a model's settings or at any depth of its `extra`.
_TEMPERATURE = re.compile(r'"temperature": [0.]*[1-9]')

#: Gives rows the keys under which a store has their answers.
Rekey = Callable[[Rows], Rows]


class _Kept:
    """The answers to one way of asking. A cell that asks about a row twice wants two opinions."""

    def __init__(self) -> None:
        self.store = SqliteStore(Database(None, write=True), write=True, keeps_replies=True)
        self.store.database.rows(f"PRAGMA cache_size = -{limits.KEPT_CACHE_BYTES // 1024}")
        self.is_in_use = False
        self._runs = 0
        #: By row: the last cell that finished a run with it, and how many, as in `7:2`.
        self._uses = KeyMap()
        #: By a row's opinion: the last run that asked for it anew.
        self._renewals = KeyMap()
        for each in (self.store.database, self._uses, self._renewals):
            weakref.finalize(self, each.close)

    @contextmanager
    def run(self, cell: int, *, afresh: bool, is_trial: bool) -> Iterator[Rekey]:
        """A trial, like a run that was stopped, is no first opinion."""
        self._runs += 1
        opinions: dict[bytes, int] = {}

        def rekey(rows: Rows) -> Rows:
            own = self._opinions_so_far(set(rows.keys) - UNASKED, cell)
            opinions.update({} if is_trial else own)
            return replace(rows, keys=self._keys(rows.keys, own, afresh))

        yield rekey
        self._uses.put((key, f"{cell}:{earlier + 1}") for key, earlier in opinions.items())

    def _opinions_so_far(self, keys: set[bytes], cell: int) -> dict[bytes, int]:
        opinions = dict.fromkeys(keys, 0)
        for key, use in self._uses.get(keys).items():
            last, count = map(int, use.split(":"))
            opinions[key] = count if last == cell else 0
        return opinions

    def _keys(self, keys: Sequence[bytes], opinions: dict[bytes, int], afresh: bool) -> list[bytes]:
        """A first opinion that was never asked for anew keeps the row's own key."""
        asked = {key: identified_key(key, n) if n else key for key, n in opinions.items()}
        if afresh:
            self._renewals.put((key, self._runs) for key in asked.values())
        renewals = self._renewals.get(asked.values())
        for row, key in asked.items():
            if key in renewals:  # negative, so that it is never an opinion's number
                asked[row] = identified_key(key, -renewals[key])
        return [asked.get(key, key) for key in keys]


#: The one that was used last comes last.
_KEPT: dict[Hashable, _Kept] = {}
_LOCK = threading.Lock()


def current_cell() -> int | None:
    """The number of the cell that is running, or None outside a kernel."""
    ipython: Any = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return int(shell.execution_count) if hasattr(shell, "kernel") else None


@contextmanager
def temporary_store(
    plan: Plan, options: Options, *, only_looks: bool
) -> Iterator[tuple[SqliteStore, Rekey | None]]:
    """For a run that has no store: a new one, or in a kernel that of the same run before."""
    cell, afresh = current_cell(), options.reuse is False
    asked = None if cell is None or options.entry in Entry.ENGINES else _way_of_asking(plan)
    if cell is None or asked is None or (only_looks and (afresh or options.batch)):
        with open_store(None, write=True) as store:
            yield store, None
        return
    is_trial = only_looks or options.entry is Entry.TUNE or bool(options.limit or options.sample)
    kept = _take(asked)
    try:
        with kept.run(cell, afresh=afresh, is_trial=is_trial) as rekey:
            yield kept.store, rekey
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
    for backend in filter(None, [plan.backend, plan.second_backend]):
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


def _take(asked: Hashable) -> _Kept:
    """A store has one writer, so runs at the same time each get their own."""
    with _LOCK:
        for turn in itertools.count():
            kept = _KEPT.get((asked, turn))
            if not (kept and kept.is_in_use):
                break
        if not kept or kept.store.fault:
            kept = _Kept()
        kept.is_in_use = True
        _KEPT.pop((asked, turn), None)
        _KEPT[asked, turn] = kept
        if len(_KEPT) > limits.KEPT_RUNS:
            del _KEPT[next(iter(_KEPT))]
        return kept
