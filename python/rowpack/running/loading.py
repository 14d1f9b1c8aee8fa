"""A table's rows in chunks, each row with its key, and which of them still need asking.

The whole table is read and checked before anything is sent. A run with a store then works from
the stored chunks, so an input that is edited meanwhile cannot move an answer to another row.
"""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from rowpack import limits
from rowpack.errors import InputError
from rowpack.exchange import Request
from rowpack.packing.rows import Chunks, Rows, is_outage
from rowpack.packing.sizing import sizer_for
from rowpack.packing.step import Purpose, Step
from rowpack.running.arguments import Options
from rowpack.running.attachments import digest_of
from rowpack.running.plan import Plan
from rowpack.store.records import AnswerStore, StoredVerdict
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import (
    LAYOUT,
    SKIPPED,
    UNASKED,
    identified_key,
    repeat_key,
    row_keys,
    spelled,
    stored_settings,
    variants,
)
from rowpack.store.sqlite import SqliteStore
from rowpack.tables import Source
from rowpack.tables.source import size_of


def begin_run(plan: Plan, options: Options, store: SqliteStore, purpose: Purpose) -> int:
    layout = spelled(plan.layout(options.diagnostics), LAYOUT)
    return store.runs.begin(
        plan.fingerprint,
        purpose,
        stored_settings(plan.settings, plan.template, plan.backend),
        layout,
        plan.backend.label,
        in_batches=options.batch,
    )


async def load_rows(
    source: Source, plan: Plan, options: Options, store: SqliteStore
) -> tuple[int, Chunks]:
    """Begin a run over a table: read it all, check it, and give each row its key."""
    # A file's other columns are kept too, for the output and for `rowpack status`.
    columns = plan.columns if options.output is None else None
    in_memory: list[Rows] = []
    with store.database.transaction():
        run = begin_run(plan, options, store, "run")
        store.runs.forget_rows(plan.fingerprint)
        for rows in read_chunks(source, plan, columns):
            if store.database.path:
                store.runs.add_chunk(run, rows)
            else:
                in_memory.append(rows)
            await asyncio.sleep(0)
        store.runs.drop_unused_blocks()
    return run, Chunks(source.rows or 0, lambda: in_memory or store.runs.chunks(run))


def read_chunks(source: Source, plan: Plan, columns: Sequence[str] | None) -> Iterator[Rows]:
    """At least one chunk, so that an empty table keeps its columns. None reads every column."""
    start = 0
    with closing(KeyMap()) as seen:
        for table in _tables(source, plan, columns):
            yield keyed(plan, table, start, seen)
            start += table.num_rows
    source.rows = start


def keyed(
    plan: Plan,
    table: pa.Table,
    start: int,
    seen: KeyMap,
    *,
    ids: Sequence[int] | None = None,
    is_part: bool = False,
) -> Rows:
    """A chunk from row `start`. Without dedupe, equal rows differ by `ids`, and then by `seen`.

    If the rows are only a part of the user's table, a row's number would mean nothing to them.
    """
    keys, empty = plan.keys(table)
    if ids is not None:
        keys = list(map(identified_key, keys, ids))
    if not plan.job.dedupe:
        keys = list(map(repeat_key, keys, seen.count(keys)))
    for row in empty if plan.job.missing != "send" else ():
        if plan.job.missing == "error":
            raise InputError(
                f"{'A row' if is_part else f'Row {start + row + 1:,}'} has nothing in "
                f'{", ".join(plan.template.fields)}. Fill it, or use missing="skip" or "send".'
            )
        keys[row] = SKIPPED
    return Rows(keys, range(start, start + len(keys)), table)


def keys_as_sent(
    plan: Plan, step: Step, rows: Rows, pack: Sequence[int], request: Request
) -> dict[bytes, bytes]:
    """A row's key and the key of what its request holds, if an attached file has been edited."""
    row = pack[0]  # a row with files is asked alone
    if not plan.digests or not (known := plan.digests.get(prompt := rows.prompt(row).encode())):
        return {}
    files = (file for message in request.messages for file in message.attachments)
    sent = tuple(digest and digest_of(next(files)) for digest in known)
    if sent == known:
        return {}
    plan.digests[prompt] = tuple(digest and b"edited" for digest in known)  # it may change back
    owners = plan.owners(rows.table.slice(row, 1)) if rows.table else None
    key = row_keys(plan.fingerprint, [(*map(str.encode, owners or ()), prompt, *sent)])
    return {rows.keys[row]: variants(key, step.key_suffix)[0]}


def unanswered(plan: Plan, step: Step, chunks: Chunks, store: AnswerStore, run: int) -> Chunks:
    """The chunks under the step's keys, with the rows that it has yet to ask in their groups."""
    picked = step.pick(chunks, store.find) if step.pick else chunks

    def read() -> Iterator[Rows]:
        for rows in picked:
            keys = variants(rows.keys, step.key_suffix)
            found = store.find(keys)
            first: dict[bytes, int] = {}
            for row, (key, stored) in enumerate(zip(keys, found, strict=True)):
                if key not in UNASKED and not (stored and stands(step, stored, run)):
                    first.setdefault(key, row)
            wanted = list(first.values())
            failed = frozenset(row for row in wanted if found[row])
            has_answers = any(stored and stored.is_answer for stored in found)
            rows = replace(rows, keys=keys, failed_before=failed, has_answers=has_answers)
            yield with_wanted(plan, rows, wanted, step.key_suffix * step.shuffles)

    return Chunks(picked.count, read)


def stands(step: Step, stored: StoredVerdict, run: int) -> bool:
    """For a tuning, a row error that the model caused is evidence, and is not asked again."""
    if stored.stands_in(run):
        return True
    return step.purpose == "tune" and not is_outage(stored.verdict)


def with_wanted(plan: Plan, rows: Rows, wanted: list[int], order: str = "") -> Rows:
    """The chunk, ready to have these rows asked. One that has groups already keeps them."""
    if rows.groups is not None:
        kept = set(wanted)
        groups = [left for group in rows.groups if (left := [r for r in group if r in kept])]
        return replace(rows, groups=groups)
    if not wanted:
        return replace(rows, groups=[])
    return replace(rows, prompts=plan.prompts(rows.table), groups=plan.grouped(rows, wanted, order))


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
