"""The things that packing passes around: rows, packs of them, and what became of each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.parsing.columns import Packer


class Sheet:
    """Some rows' prompts. A row is known by its index here."""

    def __init__(self, prompts: pa.Array) -> None:
        self.prompts = prompts

    @classmethod
    def of(cls, prompts: Sequence[str]) -> "Sheet":
        return cls(pa.array(prompts, pa.large_string()))

    def text(self, row: int) -> str:
        text: str = self.prompts[row].as_py()
        return text

    def payload(self, rows: Sequence[int]) -> str:
        return self._packer.pack(rows)

    @cached_property
    def tokens(self) -> list[int]:
        """`exchange.estimate_tokens` of every prompt."""
        characters = pc.utf8_length(self.prompts)
        extra_bytes = pc.subtract(pc.binary_length(self.prompts), characters)
        tokens = pc.add(pc.divide(pc.add(characters, 3), 4), pc.divide(extra_bytes, 3))
        return list(tokens.to_pylist())

    @cached_property
    def _packer(self) -> Packer:
        return Packer(self.prompts)


@dataclass(frozen=True, slots=True)
class Pack:
    """Rows that share one request. Its retries' ids extend its own: 3, 3.1, 3.1.2."""

    id: str
    rows: tuple[int, ...]
    depth: int = 0
    depth_limit: int = 3


class Problem(NamedTuple):
    """Why a row has no answer: a short fixed `reason`, and a sentence."""

    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


#: What a reply says of one row: its answer's text, or why there is none.
Verdict = str | Problem


@dataclass(frozen=True, slots=True)
class Settlement:
    """What follows from one reply."""

    #: For each of the pack's rows, in order; None for a row that is asked again.
    verdicts: list[Verdict | None]
    retries: list[Pack]
