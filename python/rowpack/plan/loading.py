"""A table's rows in chunks, each row with its key, and which of them still need asking."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import InputError
from rowpack.packing.rows import Chunks, Rows, is_outage
from rowpack.packing.sizing import sizer_for
from rowpack.packing.step import Step
from rowpack.plan.plan import Plan
from rowpack.store.records import StoredVerdict
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import (
    FAULTY,
    LEFT_OUT,
    SKIPPED,
    UNASKED,
    identified_key,
    repeat_key,
    variants,
)
from rowpack.tables import Source
from rowpack.tables.source import size_of

#: Each key's latest verdict.
Find = Callable[[Sequence[bytes]], Sequence[StoredVerdict | None]]


def read_chunks(
    source: Source, plan: Plan, columns: Sequence[str] | None, find: Find | None = None
) -> Iterator[Rows]:
    """At least one chunk, so that an empty table keeps its columns. None reads every column."""
    start = 0
    with closing(KeyMap()) as seen:
        for table in _tables(source, plan, columns):
            yield keyed(plan, table, start, seen, find)
            start += table.num_rows
    source.rows = start


def keyed(
    plan: Plan,
    table: pa.Table,
    start: int,
    seen: KeyMap,
    find: Find | None,
    *,
    ids: Sequence[int] | None = None,
    is_part: bool = False,
) -> Rows:
    """A chunk from row `start`. Without dedupe, equal rows differ by `ids`, and then by `seen`.

    If the rows are only a part of the user's table, a row's number would mean nothing to them.
    """
    found = plan.keys(table)
    keys = _with_twins(plan, table, found.keys, find) if find and plan.twins else found.keys
    for row in found.faults:
        keys[row] = FAULTY
    if plan.where:
        for row in pc.indices_nonzero(pc.invert(plan.where.holds(table, start))).to_pylist():
            keys[row] = LEFT_OUT
    if ids is not None:
        keys = list(map(identified_key, keys, ids))
    if not plan.spec.dedupes:
        keys = list(map(repeat_key, keys, seen.count(keys)))
    for row in found.empty if plan.job.missing != "send" else ():
        if keys[row] in UNASKED:
            continue
        if plan.job.missing == "error":
            raise InputError(
                f"{'A row' if is_part else f'Row {start + row + 1:,}'} has nothing in "
                f'{", ".join(plan.template.own_fields)}. Fill it, or use missing="skip" or "send".'
            )
        keys[row] = SKIPPED
    faults = {row: fault for row, fault in found.faults.items() if keys[row] == FAULTY}
    return Rows(keys, range(start, start + len(keys)), table, faults=faults)


def _with_twins(plan: Plan, table: pa.Table, keys: list[bytes], find: Find) -> list[bytes]:
    """A row that was answered with its system text written out goes by that answer's key."""
    systems = plan.prompter.systems(plan.texts(table)[0]) or []
    for system in plan.twins.keys() & systems:
        theirs = plan.keys(table, plan.twins[system]).keys
        for row, (own, other) in enumerate(zip(find(keys), find(theirs), strict=True)):
            if systems[row] == system and other and other.is_answer and not (own and own.is_answer):
                keys[row] = theirs[row]
    return keys


def unanswered(plan: Plan, step: Step, chunks: Chunks, find: Find, run: int) -> Chunks:
    """The chunks under the step's keys, with the rows that it has yet to ask in their groups."""

    def read() -> Iterator[Rows]:
        for rows in chunks:
            keys = variants(rows.keys, step.key_suffix)
            found = find(keys)
            first: dict[bytes, int] = {}
            for row, (key, stored) in enumerate(zip(keys, found, strict=True)):
                if key not in UNASKED and not (stored and stands(step, stored, run)):
                    first.setdefault(key, row)
            wanted = list(first.values())
            failed = frozenset(row for row in wanted if found[row])
            has_answers = any(stored and stored.is_answer for stored in found)
            rows = replace(rows, keys=keys, failed_before=failed, has_answers=has_answers)
            order = step.key_suffix if step.shuffles else "check" * rows.is_shuffled
            yield _with_wanted(plan, rows, wanted, order)

    return Chunks(chunks.count, read)


def only(chunks: Chunks, is_wanted: Callable[[Rows], Sequence[bool]]) -> Chunks:
    """The same chunks, with the other rows left out."""

    def read() -> Iterator[Rows]:
        for rows in chunks:
            pairs = zip(rows.keys, is_wanted(rows), strict=True)
            yield replace(rows, keys=[key if wanted else LEFT_OUT for key, wanted in pairs])

    return replace(chunks, read=read)


def within(chunks: Chunks, most_rows: float, *, shuffled: bool = False) -> Chunks:
    """The same chunks, for packs of up to `most_rows`. Rows that fit in one keep their order."""

    def read() -> Iterator[Rows]:
        for rows in chunks:
            is_shuffled = rows.is_shuffled or (shuffled and len(rows.keys) > most_rows)
            yield replace(rows, most_rows=min(most_rows, rows.most_rows), is_shuffled=is_shuffled)

    return replace(chunks, read=read)


def stands(step: Step, stored: StoredVerdict, run: int) -> bool:
    return stored.stands_in(run) or (step.seeks_failures and not is_outage(stored.verdict))


def _with_wanted(plan: Plan, rows: Rows, wanted: list[int], order: str) -> Rows:
    """The chunk, ready to have these rows asked. One that has groups already keeps them."""
    if rows.groups is not None:
        kept = set(wanted)
        groups = [left for group in rows.groups if (left := [r for r in group if r in kept])]
        return replace(rows, groups=groups)
    if not wanted:
        return replace(rows, groups=[])
    rows = plan.with_prompts(rows)
    return replace(rows, groups=plan.grouped(rows, wanted, order))


def _tables(source: Source, plan: Plan, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    """The rows in pieces that hold whole packs, so that chunks leave no mark on the requests."""
    pack = sizer_for(plan.steps[0]).fixed or 1
    most = math.inf if math.isinf(pack) else max(limits.CHUNK_ROWS // pack, 1) * pack
    schema = source.schema(columns)
    held: list[pa.RecordBatch] = []
    rows = size = 0
    is_first = True
    for batch in source.batches(columns):
        held.append(batch)
        rows, size = rows + batch.num_rows, size + size_of(batch)
        while rows >= most or (size >= limits.CHUNK_BYTES and rows >= pack):
            table = pa.Table.from_batches(held, schema)
            cut = int(min(most, rows - rows % pack))
            yield table.slice(0, cut)
            held = table.slice(cut).to_batches()
            rows, size, is_first = rows - cut, sum(map(size_of, held)), False
    if rows or is_first:
        yield pa.Table.from_batches(held, schema)
