"""Consecutive rows' outcomes as Arrow arrays, and their count."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.packing.rows import RowError, Verdict
from rowpack.running.store.records import SKIPPED, Outcome
from rowpack.usage import counted

UNFINISHED = RowError("unfinished", "the run stopped before this row had an answer")
PENDING = RowError("pending", "the batch has not answered this row yet")


class Answers:
    def __init__(
        self,
        keys: Sequence[bytes],
        outcomes: list[Outcome | None],
        absent: RowError = UNFINISHED,
        spend: dict[int, Sequence[Any]] | None = None,
    ) -> None:
        """`absent` stands for rows with no outcome. `spend` is by index here, for diagnostics."""
        self.outcomes = outcomes
        self.spend = spend or {}
        #: None for a skipped row.
        self.verdicts: list[Verdict | None] = [
            outcome[0] if outcome else None if key == SKIPPED else absent
            for key, outcome in zip(keys, outcomes, strict=True)
        ]

    @classmethod
    def none(cls) -> "Answers":
        return cls([], [])

    @classmethod
    def joined(cls, parts: Iterable["Answers"]) -> "Answers":
        whole = cls.none()
        for part in parts:
            whole.spend |= {len(whole.outcomes) + row: spent for row, spent in part.spend.items()}
            whole.outcomes += part.outcomes
            whole.verdicts += part.verdicts
        return whole

    @cached_property
    def texts(self) -> pa.Array:
        return pa.array([v if type(v) is str else None for v in self.verdicts], pa.string())

    @cached_property
    def shown(self) -> pa.Array:
        """What the columns are made from. See `parts.answers_of` for when it is not `texts`."""
        return self.texts

    @cached_property
    def errors(self) -> pa.Array:
        problems = [str(v) if type(v) is RowError else None for v in self.verdicts]
        return pa.array([text and _whole(text) for text in problems], pa.string())

    @property
    def ok(self) -> pa.Array:
        """Null for a skipped row."""
        answered = pc.is_valid(self.texts)
        asked = pc.or_(answered, pc.is_valid(self.errors))
        return pc.if_else(asked, answered, pa.scalar(None, pa.bool_()))

    @cached_property
    def packed(self) -> pa.Array:
        """Which answers came in a pack, where `&`, `<` and `>` are escaped."""
        return pa.array([bool(each and each[1].size > 1) for each in self.outcomes], pa.bool_())

    @cached_property
    def escaped(self) -> pa.Array:
        """The answers for a tag parser, which decodes entities."""
        return pc.if_else(self.packed, self.shown, pc.replace_substring(self.shown, "&", "&amp;"))

    def as_decoded(self) -> "Answers":
        """For a format that decoded its answers on reading: they must not be decoded twice."""
        self.packed = pa.repeat(False, len(self.outcomes))
        return self


def _whole(text: str) -> str:
    return text.encode("utf-8", "replace").decode()


@dataclass
class Count:
    """Rows by what became of them."""

    answered: int = 0
    #: Of the answered rows, those whose answer an earlier run paid for.
    reused: int = 0
    skipped: int = 0
    #: Rows with no outcome yet.
    waiting: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    #: One row's full reason, for each short one.
    examples: dict[str, str] = field(default_factory=dict)

    @property
    def failed(self) -> int:
        return self.failures.total()

    @property
    def rows(self) -> int:
        return self.answered + self.failed + self.skipped + self.waiting

    def add(self, answers: Answers, run: int) -> None:
        for verdict, outcome in zip(answers.verdicts, answers.outcomes, strict=True):
            if outcome is None:
                self.skipped += verdict is None
                self.waiting += verdict is not None
            elif isinstance(verdict, RowError):
                self.failures[verdict.reason] += 1
                self.examples.setdefault(verdict.reason, verdict.detail)
            else:
                self.answered += 1
                self.reused += outcome.call.run != run

    def lines(self) -> list[str]:
        reused = f" ({self.reused:,} from the store)" if self.reused else ""
        parts = [f"{self.answered:,} answered{reused}", f"{self.failed:,} failed"]
        if self.skipped:
            parts.append(f"{self.skipped:,} skipped as empty")
        if self.waiting:
            parts.append(f"{self.waiting:,} still to do")
        reasons = [
            f"  {count:,} {reason}: {_printable(self.examples[reason])}"
            for reason, count in self.failures.most_common()
        ]
        return [f"{counted(self.rows, 'row')}: {', '.join(parts)}.", *reasons]


def _printable(text: str) -> str:
    """A server's words on one line, with nothing in them that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in text[:300])
