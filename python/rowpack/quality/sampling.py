"""A seeded sample of a table's rows, in memory that does not grow with the table.

Every row draws a number, and the lowest are taken. So a larger sample holds the smaller one, whose
answers are in the store already, and another model or prompt is tried on the same rows.
"""

import heapq
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rowpack.quality.comparing import Values
from rowpack.quality.truth import Truth
from rowpack.running.roster import read_chunks
from rowpack.running.store.records import SKIPPED
from rowpack.running.task import Task
from rowpack.tables import Source


class Row(NamedTuple):
    draw: float
    position: int
    key: bytes
    prompt: str
    owner: str
    labels: Values


@dataclass(frozen=True)
class Sampler:
    task: Task
    source: Source
    truth: Truth | None
    seed: int

    def take(self, count: int, largest_pack: int) -> list[Row]:
        """Distinct rows; with truth, only those that have a label."""
        lowest = _Lowest(count)
        for row in self._rows({None: lowest}):
            lowest.add(row)
        rows = lowest.rows()
        return self._with_company(rows, largest_pack) if rows and rows[0].owner else rows

    def _with_company(self, drawn: list[Row], company: int) -> list[Row]:
        """Under `group_by`, rows drawn one by one could share no pack. Each brings its owner's."""
        hits = Counter(row.owner for row in drawn)
        by_owner: dict[str | None, _Lowest] = {
            owner: _Lowest(min(count * company, len(drawn))) for owner, count in hits.items()
        }
        for row in self._rows(by_owner):
            by_owner[row.owner].add(row)
        left = {owner: lowest.rows() for owner, lowest in by_owner.items()}
        rows: list[Row] = []
        for row in drawn:
            rows += left[row.owner][:company]
            del left[row.owner][:company]
        return rows[: len(drawn)]

    def _rows(self, wanted: "dict[str | None, _Lowest]") -> Iterator[Row]:
        """The rows that could enter their owner's sample, or the one under None."""
        task, truth = self.task, self.truth
        draw = random.Random(f"sample {self.seed}").random
        columns = list(dict.fromkeys([*task.columns, *(truth.columns if truth else ())]))
        for chunk in read_chunks(task, self.source, columns):
            prompts, owners = task.prompts(chunk.rows), task.owners(chunk.rows)
            labels = truth.of(chunk) if truth else None
            for row, key in enumerate(chunk.keys):
                number, owner = draw(), owners[row] if owners else ""
                lowest = wanted.get(owner) or wanted.get(None)
                is_usable = key != SKIPPED and (labels is None or labels[row])
                if lowest and is_usable and lowest.wants(number, key):
                    own = labels[row] if labels else {}
                    yield Row(number, chunk.start + row, key, prompts[row].as_py(), owner, own)


class _Lowest:
    """The distinct rows with the lowest draws."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._heap: list[tuple[float, Row]] = []
        self._keys: set[bytes] = set()

    def wants(self, draw: float, key: bytes) -> bool:
        has_room = len(self._heap) < self._count or draw < -self._heap[0][0]
        return has_room and key not in self._keys

    def add(self, row: Row) -> None:
        heapq.heappush(self._heap, (-row.draw, row))
        self._keys.add(row.key)
        if len(self._heap) > self._count:
            self._keys.remove(heapq.heappop(self._heap)[1].key)

    def rows(self) -> list[Row]:
        return sorted(row for _, row in self._heap)
