"""A seeded sample of a table's rows, with their right answers, in bounded memory.

Every row draws a number, and the lowest are taken. So a larger sample holds the smaller one, whose
answers are in the store already, and another model or prompt is tried on the same rows.
"""

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rowpack.errors import ArgumentError
from rowpack.packing.rows import Chunks
from rowpack.plan.plan import Plan
from rowpack.plan.truth import Truth
from rowpack.quality.comparing import Comparer, Values
from rowpack.store.spellings import UNASKED


class SampledRow(NamedTuple):
    draw: float
    position: int
    key: bytes
    prompt: str
    system: str | None
    #: What the rows that may share its request have in common.
    owner: str
    labels: Values


@dataclass(frozen=True)
class Sampler:
    plan: Plan
    chunks: Chunks
    truth: Truth | None
    seed: int

    def take(self, count: int, largest_pack: int) -> list[SampledRow]:
        """Distinct rows; with truth, only those that have a label."""
        lowest = _Lowest(count)
        for row in self._rows({None: lowest}):
            lowest.add(row)
        rows = lowest.rows()
        return self._with_same_owner(rows, largest_pack) if rows and rows[0].owner else rows

    def _with_same_owner(self, drawn: list[SampledRow], each: int) -> list[SampledRow]:
        """Under `group_by`, rows drawn one by one could share no pack. Each brings its owner's."""
        hits = Counter(row.owner for row in drawn)
        by_owner: dict[str | None, _Lowest] = {
            owner: _Lowest(min(count * each, len(drawn))) for owner, count in hits.items()
        }
        for row in self._rows(by_owner):
            by_owner[row.owner].add(row)
        left = {owner: lowest.rows() for owner, lowest in by_owner.items()}
        rows: list[SampledRow] = []
        for row in drawn:
            rows += left[row.owner][:each]
            del left[row.owner][:each]
        return rows[: len(drawn)]

    def _rows(self, wanted: "dict[str | None, _Lowest]") -> Iterator[SampledRow]:
        """The rows that could enter their owner's sample, or the one under None."""
        plan, truth = self.plan, self.truth
        draw = random.Random(f"sample {self.seed}").random
        for chunk in map(plan.with_prompts, self.chunks):
            owners = plan.companies(chunk)
            labels = truth.of(chunk) if truth else None
            for row, key in enumerate(chunk.keys):
                number, owner = draw(), owners[row] if owners else ""
                lowest = wanted.get(owner) or wanted.get(None)
                is_usable = key not in UNASKED and (labels is None or labels[row])
                if lowest and is_usable and lowest.wants(number, key):
                    own = labels[row] if labels else {}
                    yield SampledRow(
                        number,
                        chunk.positions[row],
                        key,
                        chunk.prompt(row),
                        chunk.system(row),
                        owner,
                        own,
                    )


class _Lowest:
    """The distinct rows with the lowest draws."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._heap: list[tuple[float, SampledRow]] = []
        self._keys: set[bytes] = set()

    def wants(self, draw: float, key: bytes) -> bool:
        has_room = len(self._heap) < self._count or draw < -self._heap[0][0]
        return has_room and key not in self._keys

    def add(self, row: SampledRow) -> None:
        heapq.heappush(self._heap, (-row.draw, row))
        self._keys.add(row.key)
        if len(self._heap) > self._count:
            self._keys.remove(heapq.heappop(self._heap)[1].key)

    def rows(self) -> list[SampledRow]:
        return sorted(row for _, row in self._heap)


def check_labels(
    labels: Sequence[Values], settings: Mapping[str, Any], comparer: Comparer
) -> list[str]:
    """Notes on labels that no answer can match. If that is all of a field's, it is an error."""
    kinds = settings.get("tags") or {comparer.fields[0]: settings.get("choices")}
    notes = []
    for field, choices in kinds.items():
        given = [each[field] for each in labels if field in each]
        if not isinstance(choices, list) or not given:
            continue
        strays = [
            label
            for label in given
            if not any(comparer.same(field, label, each) for each in choices)
        ]
        if not strays:
            continue
        fault = f"such as {strays[0]!r:.60}, are not among the choices"
        if len(strays) == len(given):
            listed = ", ".join(map(str, choices))
            raise ArgumentError(f"The labels in truth, {fault} ({listed:.200}). Spell them alike.")
        notes.append(f"{len(strays):,} of the labels, {fault}, so no answer can match them.")
    return notes
