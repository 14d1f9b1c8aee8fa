"""Is the new prompt better? What changed between two outputs, or a store's last two jobs."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, InputError, printable
from rowpack.history.review import taken
from rowpack.history.stored_run import StoredRun
from rowpack.packing.answers import free_name
from rowpack.packing.answers.equality import Equality
from rowpack.quality.cells import EMPTY, Cell, Spellings, matched, numbered, read_columns
from rowpack.quality.evidence import Estimate
from rowpack.quality.scores import given_sample, shown_gain
from rowpack.run.places import locate_store
from rowpack.stages.corrections import asked_columns, row_ids
from rowpack.stages.scores import answer_cells
from rowpack.store.sqlite import open_store
from rowpack.tables import ReadOptions, Source, as_text, find_column, open_table
from rowpack.usage import counted

_MOST_MOVES_SHOWN = 10
_UNCHECKED = "no row has a truth. Check a sample with `rowpack review`, or name one with --truth."


@dataclass(frozen=True, repr=False)
class Changes:
    """How two sets of answers differ. Print it for a summary. Each dict is by field."""

    #: The rows that both have.
    rows: int
    #: The rows that differ, with each field's answer before and after.
    changed: pa.Table
    #: Rows, as `moves[field][before][after]`.
    moves: dict[str, dict[Any, dict[Any, int]]]
    #: How much more accurate the later answers are, where checked rows can tell.
    gains: dict[str, Estimate]
    #: Why a field has no gain.
    withheld: dict[str, str]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    __repr__ = __str__

    def _lines(self) -> Iterator[str]:
        yield f"{len(self.changed):,} of {counted(self.rows, 'row')} changed."
        for name, table in self.moves.items():
            cells = ((n, a, b) for a, row in table.items() for b, n in row.items() if a != b)
            moves, gain = sorted(cells, key=lambda cell: -cell[0]), self.gains.get(name)
            verdict = (
                f"Gain: {shown_gain(gain)}." if gain else f"Gain unknown: {self.withheld[name]}"
            )
            yield printable(f"{name}: {sum(n for n, _, _ in moves):,} changed. {verdict}")
            for count, before, after in moves[:_MOST_MOVES_SHOWN]:
                yield printable(f"{count:>9,}  {str(before)[:40]} -> {str(after)[:40]}")
            if more := moves[_MOST_MOVES_SHOWN:]:
                yield f"{sum(n for n, _, _ in more):>9,}  in {counted(len(more), 'other way')}"


@dataclass(frozen=True)
class _Pair:
    """One field's cells, for the rows that both sides have."""

    spellings: Spellings
    before: Sequence[Cell]
    after: Sequence[Cell]


def compare(
    before: Any,
    after: Any = None,
    on: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    truth: str | None = None,
    read: ReadOptions | None = None,
) -> Changes:
    """What changed between two tables of answers; or, given one store, its last two jobs.

    on: a column that tells two tables' rows apart. By default they are matched in order.
    columns: those that hold the answers, in tables that are not rowpack's own.
    truth: a column of right answers. By default, the gain comes from a store's review.
    """
    with ExitStack() as cleanup:
        if after is None:
            if on or columns or truth:
                raise ArgumentError("on, columns and truth are for two tables. Name both.")
            return _of_runs(*_last_two(before, cleanup))
        wanted = [*filter(None, [on]), *(columns or ())]
        old, new = (cleanup.enter_context(open_table(t, read, wanted)) for t in (before, after))
        found = _of_tables(old, new, on, columns, truth)
        runs = [_run_beside(each, cleanup) for each in (before, after) if not truth]
        if len(runs) == 2 and runs[0] and runs[1]:
            gains, withheld = _gains(runs[0], runs[1], list(found.moves))
            return replace(found, gains=gains, withheld=withheld)
        return found


def _last_two(path: Any, cleanup: ExitStack) -> tuple[StoredRun, StoredRun]:
    store = cleanup.enter_context(open_store(locate_store(path), write=False))
    new = StoredRun(store)
    if not (others := [run for run in store.runs.all(purpose="run") if run.job != new.record.job]):
        raise ArgumentError(
            "The store has only one job. Run the other prompt on it, or name two outputs."
        )
    return StoredRun(store, others[-1]), new


def _run_beside(output: Any, cleanup: ExitStack) -> StoredRun | None:
    """The latest run in the store that belongs to an output, if it has one."""
    if not isinstance(output, str | os.PathLike):
        return None
    if not ((path := locate_store(output)).suffix == ".rowpack" and path.is_file()):
        return None
    return StoredRun(cleanup.enter_context(open_store(path, write=False)))


def _of_tables(
    old: Source, new: Source, on: str | None, columns: Sequence[str] | None, truth: str | None
) -> Changes:
    names = [find_column(name, new.names) for name in columns or _answer_columns(old, new, on)]
    first = [name for name in new.names[:1] if name in old.names and name not in names]
    if on is None and (old.count() != new.count() or not all(_same(old, new, n) for n in first)):
        raise InputError(
            "The two tables do not have the same rows in the same order. Name a column that tells "
            "the rows apart, such as an id (--on, on=)."
        )
    at = matched(new, old, on, names[0]) if on else pa.array(range(new.count()), pa.int64())
    both = pc.indices_nonzero(at.is_valid())
    pairs, gains, withheld = {}, dict[str, Estimate](), dict.fromkeys(names, _UNCHECKED)
    if truth and len(names) > 1:
        raise ArgumentError(f"Say which of {', '.join(names)} truth is for (--columns, columns=).")
    for name in names:
        given = [each.take(both) for each in read_columns(new, [name, *filter(None, [truth])])]
        given.insert(1, read_columns(old, [name])[0].take(at.drop_null()))
        spellings = Spellings.of(new, [*read_columns(new, [name]), *given], name)
        after, before, *truths = map(spellings.cells, given)
        pairs[name] = _Pair(spellings, before, after)
        if truths and any(each is not None for each in truths[0]):
            sample, why_not = given_sample(after, truths[0], spellings)
            gains, withheld = (
                ({}, {name: why_not}) if why_not else ({name: sample.gain(before)}, {})
            )
    status = tuple(f"{name[:-3]}_" for name in new.names if name.endswith("_ok"))
    others = [name for name in new.names if name not in names and not name.startswith(status)]
    table = numbered(taken(new.table().select(others), both.to_pylist()), both.to_pylist())
    return _changes(table, pairs, gains, withheld)


def _same(old: Source, new: Source, name: str, at: pa.Array | None = None) -> bool:
    """Whether a column is equal in both. `at` has each new row's old one; by default, in order."""
    (before,), (after,) = (read_columns(each, [name]) for each in (old, new))
    if at is not None:
        before, after = before.take(at.drop_null()), after.filter(at.is_valid())
    return bool(as_text(before).to_pylist() == as_text(after).to_pylist())


def _answer_columns(old: Source, new: Source, on: str | None) -> list[str]:
    """A run's fields stand just before its `_ok`. Those with no change need not be told apart."""
    shared = [name for name in new.names if name in old.names and name != on]
    marks = [name for name in shared if name.endswith("_ok") and f"{name[:-3]}_err" in shared]
    if (into := marks[-1][:-3] if marks else "answer") in shared:
        return [into]
    if not marks or not (fields := shared[: shared.index(marks[-1])][0 if on else 1 :]):
        raise ArgumentError("Name the columns that hold the answers (--columns, columns=).")
    at = matched(new, old, on, fields[-1]) if on else None
    return [name for name in fields if not _same(old, new, name, at)] or fields[-1:]


def _of_runs(old: StoredRun, new: StoredRun) -> Changes:
    """The models' own answers, without a person's corrections."""
    theirs, own = _fields(old), _fields(new)
    if not (names := [name for name in own if name in theirs]):
        raise InputError("The store's last two jobs have no column of answers in common.")
    labels = [*new.scope.kind.all_labels(), *old.scope.kind.all_labels()]
    spellings = {name: Spellings(Equality(labels)) for name in names}
    ids, cells, table = _said(new, old, spellings)
    old_ids, old_cells, _ = _said(old, new, spellings)
    at = {id: row for row, id in enumerate(old_ids)}
    both = [row for row, id in enumerate(ids) if id in at]
    pairs = {
        name: _Pair(
            spellings[name],
            [old_cells[name][at[ids[row]]] for row in both],
            [cells[name][row] for row in both],
        )
        for name in names
    }
    return _changes(taken(table, both), pairs, *_gains(old, new, names))


def _fields(run: StoredRun) -> list[str]:
    return list(run.scope.layout.field_schema(run.scope.kind).names)


def _said(
    run: StoredRun, other: StoredRun, spellings: Mapping[str, Spellings]
) -> tuple[list[str], dict[str, list[Cell]], pa.Table]:
    """Each decided row's id by the columns that both jobs read, its cells, and its text."""
    shared = sorted(set(run.record.setup.job.fields) & set(other.record.setup.job.fields))
    ids, cells, tables = list[str](), {name: list[Cell]() for name in spellings}, []
    for rows in run.chunks():
        answers, asked = run.scoring.answers(rows), asked_columns(run.scope, rows.table)
        said, decided = answers.columns(run.scope.kind, run.scope.layout.into), answers.decided
        ids += map(row_ids(rows.table, shared or asked).__getitem__, decided)
        for name, own in spellings.items():
            cells[name] += map(answer_cells(own, answers, said[name]).__getitem__, decided)
        table = numbered(rows.table.select(asked), rows.positions)
        tables.append(taken(table, decided))
    return ids, cells, pa.concat_tables(tables)


def _gains(
    old: StoredRun, new: StoredRun, names: Sequence[str]
) -> tuple[dict[str, Estimate], dict[str, str]]:
    """By whichever of the two has a truth, on the rows that both have."""
    gains, withheld = dict[str, Estimate](), dict.fromkeys(names, _UNCHECKED)
    for run, other, sign in ((new, old, 1), (old, new, -1)):
        wanted = [name for name in names if name not in gains and name in _fields(other)]
        scored = run.scoring.fields(run.chunks()) if wanted else {}
        if not (fields := {name: scored[name] for name in wanted if name in scored}):
            continue
        ids, _, _ = _said(run, other, {})
        their_ids, cells, _ = _said(other, run, {n: each.spellings for n, each in fields.items()})
        at = {id: row for row, id in enumerate(their_ids)}
        both = [row for row, id in enumerate(ids) if id in at]
        for name, field in fields.items():
            sample, note = field.sample(both)
            if sample is None or (note and not field.is_reviewed):
                withheld[name] = str(note)
                continue
            others = [cells[name][at[id]] if id in at else EMPTY for id in ids]
            gain = sample.gain(others)
            gains[name] = gain if sign > 0 else Estimate(-gain.value, -gain.high, -gain.low)
    return gains, {name: why for name, why in withheld.items() if name not in gains}


def _changes(
    table: pa.Table,
    pairs: Mapping[str, _Pair],
    gains: dict[str, Estimate],
    withheld: dict[str, str],
) -> Changes:
    rows = [
        row
        for row in range(len(table))
        if any(pair.before[row] != pair.after[row] for pair in pairs.values())
    ]
    changed, moves = taken(table, rows), {}
    for name, pair in pairs.items():
        shown, own = pair.spellings.name, dict[Any, dict[Any, int]]()
        for (before, after), count in Counter(zip(pair.before, pair.after, strict=True)).items():
            own.setdefault(shown(before), Counter())[shown(after)] = count
        moves[name] = own
        for when, cells in (("before", pair.before), ("after", pair.after)):
            texts = pa.array([str(shown(cells[row])) for row in rows], pa.string())
            changed = changed.append_column(
                free_name(f"{name}_{when}", changed.column_names), texts
            )
    return Changes(len(table), changed, moves, gains, withheld)
