"""What packing passes around: a chunk's rows, packs of them, and what became of each row."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.exchange import MEANINGS
from rowpack.parsing.columns import PayloadWriter


@dataclass(frozen=True, eq=False)
class Rows:
    """A chunk: some rows in memory. A row is known by its index here."""

    #: What each row's answer is stored under.
    keys: Sequence[bytes]
    #: Each row's position in the whole table.
    positions: Sequence[int]
    #: The rows' own columns. Rows that a batch kept have only their prompts.
    table: pa.Table = None
    #: Worked out only once there are rows to ask.
    prompts: pa.Array = None
    #: The rows to ask, in order; no pack spans two groups. None until they are chosen.
    groups: Sequence[Sequence[int]] | None = None
    #: Rows that failed in an earlier run, so that failing again says nothing about the job.
    failed_before: frozenset[int] = frozenset()
    #: Whether any row has an answer already, which shows that the job can work.
    has_answers: bool = False
    #: Each row's system text, if that has fields. The rows of a group have the same.
    systems: Sequence[str | None] | None = None
    #: The rows that fail unasked, and why.
    faults: Mapping[int, "RowError"] = field(default_factory=dict)
    #: The most rows that `auto` may put in a pack, and whether it takes them in a random order.
    most_rows: float = math.inf
    is_shuffled: bool = False
    #: For a pilot, how many more rows wait for it. Their number makes a fault worth stopping for.
    rows_after: int = 0

    @classmethod
    def of(
        cls, prompts: Sequence[str], keys: Sequence[bytes] = (), positions: Sequence[int] = ()
    ) -> "Rows":
        return cls(keys, positions, prompts=pa.array(prompts, pa.large_string()))

    @property
    def wanted(self) -> list[int]:
        """The rows to ask."""
        return [row for group in self.groups or () for row in group]

    def without(self, keys: Container[bytes]) -> "Rows":
        """The same chunk, with these keys' rows no longer to be asked."""
        own = self.keys
        groups = [[row for row in group if own[row] not in keys] for group in self.groups or ()]
        return replace(self, groups=list(filter(None, groups)))

    def system(self, row: int) -> str | None:
        return self.systems[row] if self.systems else None

    def prompt(self, row: int) -> str:
        text: str = self.prompts[row].as_py()
        return text

    @cached_property
    def tokens(self) -> list[int]:
        """`estimate_tokens` of every prompt."""
        characters = pc.utf8_length(self.prompts)
        extra_bytes = pc.subtract(pc.binary_length(self.prompts), characters)
        tokens = pc.add(pc.divide(pc.add(characters, 3), 4), pc.divide(extra_bytes, 3))
        return list(tokens.to_pylist())

    @cached_property
    def writer(self) -> PayloadWriter:
        return PayloadWriter(self.prompts)


@dataclass(frozen=True, slots=True)
class Chunks:
    """A table's rows, which can be read any number of times, a chunk at a time."""

    count: int
    read: Callable[[], Iterable[Rows]]
    #: If other rows' answers will follow from these, as a student's do, how many rows that makes.
    speaks_for: int = 0

    @classmethod
    def of(cls, *chunks: Rows) -> "Chunks":
        return cls(sum(len(rows.keys) for rows in chunks), lambda: chunks)

    def __iter__(self) -> Iterator[Rows]:
        return iter(self.read())


@dataclass(frozen=True, slots=True)
class Pack:
    """Rows that share one request. Its retries' ids extend its own: 3, 3.1, 3.1.2."""

    id: str
    rows: tuple[int, ...]
    depth: int = 0
    depth_limit: int = 3


class RowError(NamedTuple):
    """Why a row has no answer: a short fixed `reason`, and a sentence."""

    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class RowFault(Exception):
    """A row turns out to be unfit to send, as its request is written."""


#: What a reply says of one row: its answer, or why there is none.
Verdict = str | RowError


@dataclass(frozen=True, slots=True)
class Decision:
    """What follows from one reply."""

    #: For each of the pack's rows, in order; None for a row that is asked again.
    verdicts: Sequence[Verdict | None]
    retries: Sequence[Pack] = ()
    #: The reason for each row that is asked again.
    doubts: Sequence[str] = ()

    @classmethod
    def none(cls, pack: Pack) -> "Decision":
        """For a call that was paid for, and whose rows are left as they were."""
        return cls([None] * len(pack.rows))


def is_outage(verdict: Verdict) -> bool:
    """Whether a row failed for a reason that says nothing of the model or of the pack."""
    return isinstance(verdict, RowError) and MEANINGS.get(verdict.reason) in ("passing", "fatal")
