"""The rows of a chunk that still need asking."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rowpack.packing.rows import Rows
from rowpack.running.store.records import Chunk
from rowpack.running.task import Task


@dataclass(frozen=True, slots=True)
class Window:
    """Rows for one recovery machine. Each is known by its index in `sheet`."""

    sheet: Rows
    keys: Sequence[bytes]
    #: Each row's place in the table.
    positions: Sequence[int]
    #: The rows to ask, in order. No pack spans two groups.
    groups: Sequence[Sequence[int]]
    #: `run`, `audit` or `tune`.
    purpose: str = "run"
    #: Rows that failed in an earlier run, so that failing again says nothing about the job.
    failed_before: frozenset[int] = field(default_factory=frozenset)


def window_of(
    task: Task, chunk: Chunk, rows: list[int], failed_before: Iterable[int] = ()
) -> Window:
    """Some rows of a chunk, shuffled and grouped as the job says."""
    if task.spec.shuffle:
        random.Random(f"{task.spec.seed} {chunk.start}").shuffle(rows)
    groups = [rows]
    if owners := task.owners(chunk.rows):
        by_owner: dict[str, list[int]] = {}
        for row in rows:
            by_owner.setdefault(owners[row], []).append(row)
        groups = list(by_owner.values())
    positions = range(chunk.start, chunk.start + len(chunk.keys))
    sheet = Rows(chunk.keys, positions, prompts=task.prompts(chunk.rows))
    return Window(sheet, chunk.keys, positions, groups, failed_before=frozenset(failed_before))
