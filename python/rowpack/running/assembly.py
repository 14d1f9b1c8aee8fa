"""Putting a run's stored outcomes back on its rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from rowpack.packing.rows import RowError
from rowpack.running.answers import Answers, Count
from rowpack.running.layout import Columns
from rowpack.running.parts import answers_of
from rowpack.running.store.opened import OpenStore
from rowpack.running.store.records import Chunk


def gather(
    store: OpenStore,
    run: int,
    chunks: Iterable[Chunk],
    count: Count,
    absent: RowError,
    with_spend: bool = False,
) -> Iterator[tuple[Chunk, Answers]]:
    """Each chunk with what is known of its rows, which `count` tallies on the way."""
    spends = store.runs.spend_by_row(run) if with_spend else iter(())
    ahead = next(spends, None)
    for chunk in chunks:
        spend: dict[int, Any] = {}
        while ahead and ahead[0] < chunk.start + len(chunk.keys):
            spend[ahead[0] - chunk.start] = ahead[1:]
            ahead = next(spends, None)
        answers = answers_of(store, run, chunk.keys, absent, spend)
        count.add(answers, run)
        yield chunk, answers


def new_columns(
    columns: Columns, gathered: Iterable[tuple[Chunk, Answers]]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each chunk's own columns, and its new ones."""
    if not columns.is_whole_table:
        yield from ((chunk.rows, columns.build(answers)) for chunk, answers in gathered)
        return
    parts = list(gathered)
    whole = columns.build(Answers.joined([answers for _, answers in parts]))
    for chunk, _ in parts:
        yield chunk.rows, whole.slice(chunk.start, len(chunk.keys))
