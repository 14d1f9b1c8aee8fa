"""What any answer type does, and the simplest one: free text."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence, Set
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answers.equality import Equality
from rowpack.packing.answers.labels import BLANK, spelling
from rowpack.parsing import Misfit

#: Which fields become columns: all (None), none (False), some, or some under new names.
Fields = Sequence[str] | Mapping[str, str] | Literal[False] | None


class AnswerType(ABC):
    #: Why answers of this type cannot be packed, if they cannot.
    why_unpackable: str | None = None
    #: Names the diagnostic columns of a type with fields: `tags` or `structured`.
    family: str | None = None
    #: Whether an answer makes a column for each of its fields, rather than one named `into`.
    has_fields = False
    #: Its columns are made from another type's answers, which no validator of its own has seen.
    reads_unchecked = False
    #: Whether the model may write words of its own, which can be as long as the row.
    has_free_text = True
    #: Whether an answer with no fields is a list.
    is_list = False
    #: Whether `check` runs the user's own code, which may have changed since an answer was kept.
    runs_code = False
    #: The likely length of one answer, for estimates.
    expected_tokens: int

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The type as plain JSON. It is part of every row's key, so it must never be respelled."""

    def parts(self) -> Sequence["AnswerType"]:
        """Several if an answer is too much for one request. Each part is a step of the run."""
        return [self]

    def refusable(self) -> Sequence[str]:
        """The fields that a model may decline one by one. The answer then lacks them."""
        return ()

    @property
    def wanted(self) -> str:
        """How an instruction names an answer that is not made of fields."""
        return ""

    def most_tokens(self, row_tokens: int) -> int:
        """A generous guess at one answer's length."""
        return 4 * self.expected_tokens + 2 * row_tokens

    def all_labels(self) -> list[str]:
        return []

    def labels_of(self, field: str) -> list[str]:
        return self.all_labels()

    def canonical(self, field: pa.Field, value: Any) -> Hashable:
        """What a field's equal values have in common, whether a model or a person wrote them."""
        return self.equality.canonical(value, pa.types.is_list(field.type))

    @cached_property
    def equality(self) -> Equality:
        return Equality(self.all_labels())

    def is_free(self, field: pa.Field) -> bool:
        """Whether a field holds the model's own words, which two right answers seldom share."""
        return self.has_free_text

    def written(self, values: Any) -> str:
        """A value, or the values by field, as a stored answer. Raises `Misfit`."""
        if isinstance(values, dict) != self.has_fields:
            raise Misfit("the job's answers have other fields")
        if isinstance(values, list) and not self.is_list:
            raise Misfit("the job's answer is not a list")
        return self.check(self.spell(values))

    def corrected(self, values: Mapping[str, Any]) -> str:
        """As `written`, from a person's values by field. A person may leave any field empty."""
        if self.has_fields:
            return self.written(dict(values))
        (value,) = values.values()
        return "" if value is None and not self.is_list else self.written(value)

    def check_fields(self, fields: Fields) -> None:  # noqa: B027
        """Refuse a new job's fields if no answer could have them. A stored run keeps its own."""

    def codebook(self) -> str:
        """What the labels and fields mean. A request says it once."""
        return ""

    def spell(self, example: Any) -> str:
        """A user's example of an answer, as a model would write it for a lone row."""
        return spelling(example)

    @abstractmethod
    def check(self, text: str) -> str:
        """The answer to keep, from what a wire read for one row. Raises `Misfit`."""

    @abstractmethod
    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        """Columns from answers that `check` kept (null where a row has none)."""


class FreeText(AnswerType):
    expected_tokens = 40

    def identity(self) -> dict[str, Any]:
        return {}

    def check(self, text: str) -> str:
        if answer := text.strip(BLANK):
            return answer
        raise Misfit("the answer is empty")

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields not in (None, False):
            raise ArgumentError("fields picks among tags or a schema's fields: give one of those.")
        return pa.table({into: answers})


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


def example_items(example: Any) -> list[str]:
    """An example's value, or its several values, as text."""
    if isinstance(example, Set):
        return sorted(map(spelling, example))
    values = example if isinstance(example, list | tuple) else [example]
    return [spelling(value) for value in values if value is not None]
