"""How many rows go into the next pack."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rowpack.exchange import Reply
from rowpack.packing.packs import Pack, Settlement, Sheet


class Sizer(ABC):
    #: The pack size, when it never varies.
    fixed: float | None = None

    @abstractmethod
    def take(self, sheet: Sheet, rows: Sequence[int], start: int) -> int:
        """How many of `rows[start:]` the next pack holds: one at least."""

    def cut(self, sheet: Sheet, groups: Iterable[Sequence[int]]) -> Iterator[Sequence[int]]:
        """Each pack's rows, one pack at a time, so that what is learnt meanwhile counts."""
        for rows in groups:
            start = 0
            while start < len(rows):
                count = self.take(sheet, rows, start)
                yield rows[start : start + count]
                start += count

    def observe(self, sheet: Sheet, pack: Pack, reply: Reply, settlement: Settlement) -> None:  # noqa: B027
        """Learn from a reply."""


class FixedSize(Sizer):
    fixed: float

    def __init__(self, size: float) -> None:
        self.fixed = size if math.isinf(size) else math.floor(size)

    def take(self, sheet: Sheet, rows: Sequence[int], start: int) -> int:
        return int(min(self.fixed, len(rows) - start))


@dataclass(frozen=True, slots=True)
class Room:
    """A model's limits. None means unknown."""

    context_tokens: int | None = None
    output_tokens: int | None = None
    most_rows: int | None = None
