"""What an answer format must know."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import Ask, Outline
from rowpack.parsing import Scan

#: Which fields become columns: all (None), none (False), some, or some under new names.
Fields = Sequence[str] | Mapping[str, str] | Literal[False] | None


class Misfit(Exception):
    """An answer is not of the form that was asked for."""


@dataclass(frozen=True, slots=True)
class Style:
    """How a job words its requests."""

    #: A small model: few words, and an outline of the reply.
    small: bool = False
    #: Packed answers start with a piece of their row.
    echo: bool = False


@dataclass(frozen=True, slots=True)
class Constraint:
    """The form of a whole reply, for providers that can enforce one."""

    schema: Mapping[str, Any] | None = None


class AnswerFormat(ABC):
    """A way to answer: its instructions, how its replies split, and the columns it makes."""

    #: Why answers of this form cannot be packed, if they cannot.
    obstacle: str | None = None
    #: Names the diagnostic columns of a format with fields: `tags` or `structured`.
    family: str | None = None
    #: Whether an answer makes a column for each of its fields, rather than one named `into`.
    has_fields = False
    #: The tag or key that holds a row's echo.
    echo_name = "echo"
    #: The likely length of one answer, for estimates.
    expected_tokens: int

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The format as plain JSON settings, from which `formats.restore` builds it again."""

    @abstractmethod
    def pack_instruction(self, style: Style) -> str:
        """How to answer a pack. It is the same for every pack, so that providers can cache it."""

    @abstractmethod
    def single_instruction(self, style: Style) -> str:
        """How to answer one bare row."""

    @abstractmethod
    def constraint(self, m: int, style: Style) -> Constraint:
        """The form of a reply to `m` rows; one row is bare."""

    @abstractmethod
    def bare_outline(self) -> Outline:
        """A small model's reply to one row. Empty leaves it free."""

    @abstractmethod
    def pack_outline(self, asks: Sequence[Ask], style: Style) -> Outline:
        """A small model's reply to a pack, in which each row is asked just before its answer."""

    def parts(self) -> Sequence["AnswerFormat"]:
        """The formats that a row is asked in, one after another. See `running.parts`."""
        return [self]

    def most_tokens(self, row_tokens: int) -> int:
        """A generous guess at one answer's length."""
        return 4 * self.expected_tokens + 2 * row_tokens

    @abstractmethod
    def scan(self, text: str, m: int) -> Scan:
        """Split a pack's reply into a slot for each row."""

    @abstractmethod
    def take_echo(self, slot: str) -> tuple[str | None, str]:
        """A slot's echo, and the slot without it."""

    @abstractmethod
    def read(self, text: str, packed: bool) -> str:
        """The answer to keep from a slot or a bare reply. Raises `Misfit`."""

    @abstractmethod
    def columns(
        self, answers: pa.Array, packed: pa.Array, *, into: str, fields: Fields, coerce: bool
    ) -> pa.Table:
        """Columns from answers that `read` kept (null where a row has none)."""


def named_fields(fields: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    """`fields` as a mapping from a column's name to its tag or path."""
    if isinstance(fields, str) or not isinstance(fields, Sequence | Mapping):
        raise ArgumentTypeError("Give fields as a list of names, or a mapping from column to name.")
    pairs = list(fields.items()) if isinstance(fields, Mapping) else [(f, f) for f in fields]
    if not pairs or not all(isinstance(part, str) and part for pair in pairs for part in pair):
        raise ArgumentError("fields must name at least one field; use fields=False for none.")
    return dict(pairs)


def free_name(wanted: str, taken: Sequence[str]) -> str:
    """`wanted`, or the first of `wanted_1`, `wanted_2`, ... that is not taken in any case."""
    lowered = {name.lower() for name in taken}
    name, number = wanted, 0
    while name.lower() in lowered:
        number += 1
        name = f"{wanted}_{number}"
    return name
