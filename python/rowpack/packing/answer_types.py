"""What an answer may be: free text, a choice, tags, or JSON. How it travels is a wire's business.

An answer is kept as text: a label, the tags, or compact JSON. It is the same whichever wire
brought it, so a stored answer serves every wire.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import estimate_tokens
from rowpack.packing import schemas
from rowpack.parsing import Schema, TagSet
from rowpack.parsing.columns import parse_json_column, parse_tags_column

#: Which fields become columns: all (None), none (False), some, or some under new names.
Fields = Sequence[str] | Mapping[str, str] | Literal[False] | None

_BLANK = " \t\r\n"
# What models put around a label without meaning another one.
_DECORATION = _BLANK + "\"'`*."
_TAG_TYPES = {"str": str, "int": int, "float": float, "bool": bool}
_TAG_HINTS: dict[object, str] = {
    str: "...",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
#: The member that holds an answer which is not an object.
_VALUE = "value"


class Misfit(Exception):
    """An answer is not of the type that was asked for."""


class AnswerType(ABC):
    #: Why answers of this type cannot be packed, if they cannot.
    why_unpackable: str | None = None
    #: Names the diagnostic columns of a type with fields: `tags` or `structured`.
    family: str | None = None
    #: Whether an answer makes a column for each of its fields, rather than one named `into`.
    has_fields = False
    #: The likely length of one answer, for estimates.
    expected_tokens: int

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The type as plain JSON. It is part of every row's key, so it must never be respelled."""

    def parts(self) -> Sequence["AnswerType"]:
        """Several if an answer is too much for one request. Each part is a step of the run."""
        return [self]

    def most_tokens(self, row_tokens: int) -> int:
        """A generous guess at one answer's length."""
        return 4 * self.expected_tokens + 2 * row_tokens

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
        if answer := text.strip(_BLANK):
            return answer
        raise Misfit("the answer is empty")

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields not in (None, False):
            raise ArgumentError("fields picks among tags or a schema's fields: give one of those.")
        return pa.table({into: answers})


class Choices(FreeText):
    def __init__(self, choices: Iterable[str | int]) -> None:
        if isinstance(choices, str | bytes | Mapping) or not isinstance(choices, Iterable):
            raise ArgumentTypeError('Give choices as a list, as in choices=["yes", "no"].')
        ordered = sorted(choices, key=str) if isinstance(choices, set | frozenset) else choices
        self._choices = list(dict.fromkeys(ordered))
        kinds = {str if isinstance(choice, str) else type(choice) for choice in self._choices}
        if kinds - {str} and kinds not in ({int}, {bool}, {float}):
            raise ArgumentTypeError("choices must be all strings, or all numbers of one type.")
        self.labels = [str(choice).strip(_BLANK) for choice in self._choices]
        if not self.labels or not all(self.labels):
            raise ArgumentError("choices needs at least one choice, and none may be blank.")
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ArgumentError("Two choices differ only in case or spaces. Rename or drop one.")
        self._by_spelling = {label.casefold(): label for label in self.labels}
        self.expected_tokens = max(map(estimate_tokens, self.labels))

    def identity(self) -> dict[str, Any]:
        return {"choices": self._choices}

    def listed(self, last: str = ", ") -> str:
        """The labels as an instruction lists them."""
        labels = self.labels
        if any("," in label for label in labels):
            labels = [f'"{label}"' for label in labels]
        return last.join(filter(None, [", ".join(labels[:-1]), labels[-1]]))

    def most_tokens(self, row_tokens: int) -> int:
        return 2 * self.expected_tokens + 8

    def check(self, text: str) -> str:
        answer = text.strip(_BLANK).casefold()
        label = self._by_spelling.get(answer) or self._by_spelling.get(
            # A leading dot stays: ".5" is not "5".
            answer.rstrip(_DECORATION).lstrip(_DECORATION.replace(".", ""))
        )
        if label is None:
            raise Misfit(f"the answer {text.strip()[:60]!r} is not one of the choices")
        return label

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        indices = pc.index_in(answers, value_set=pa.array(self.labels, answers.type))
        return super().columns(
            pa.array(self._choices).take(indices), into=into, fields=fields, coerce=coerce
        )


class Tags(AnswerType):
    """Named tags, as in `<label>spam</label><score>3</score>`, in which entities are decoded."""

    family = "tags"
    has_fields = True
    RULES = (
        "Give every tag, none inside another, and no other tags. "
        "Leave a tag empty if its value is unknown."
    )

    def __init__(self, tags: Any) -> None:
        self._tags = TagSet(tags)
        self.kinds = self._tags.kinds
        self.expected_tokens = sum(16 if kind is str else 9 for kind in self.kinds.values())
        if self._tags.row_like:
            self.why_unpackable = f"the tag {self._tags.row_like[0]} looks like a row's own tag"

    def identity(self) -> dict[str, Any]:
        kinds = self.kinds.items()
        return {"tags": {n: k.__name__ if isinstance(k, type) else list(k) for n, k in kinds}}

    def sample(self) -> str:
        """An answer as an instruction shows it."""

        def hint(kind: Any) -> str:
            return _TAG_HINTS.get(kind) or f"one of: {' | '.join(kind)}"

        return "".join(f"<{name}>{hint(kind)}</{name}>" for name, kind in self.kinds.items())

    def most_tokens(self, row_tokens: int) -> int:
        return super().most_tokens(row_tokens if str in self.kinds.values() else 0)

    def check(self, text: str) -> str:
        if problem := self._tags.misfit(text):
            raise Misfit(problem)
        return text

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields is False:
            return pa.table({into: answers})
        table = parse_tags_column(answers, self.kinds, coerce=coerce)
        wanted = named_fields(list(self.kinds) if fields is None else fields)
        for tag in wanted.values():
            if tag not in self.kinds:
                raise ArgumentError(f"fields names {tag!r}; the tags are {', '.join(self.kinds)}.")
        return pa.table({name: _empty_as_null(table[tag]) for name, tag in wanted.items()})


class Structured(AnswerType):
    """JSON that is valid under a schema."""

    family = "structured"

    def __init__(self, schema: Any) -> None:
        self._given = Schema(schema).document
        # A reply is always an object, so any other kind of answer travels inside one.
        self._is_wrapped = not schemas.is_object(self._given)
        self._document = schemas.inside(_VALUE, self._given) if self._is_wrapped else self._given
        self._schema = Schema(self._document)
        self._enum_case = schemas.EnumCase(self._schema)
        #: The schema that the model is shown.
        self.asked = self._document
        self.has_fields = not self._is_wrapped and bool(schemas.properties(self._given))
        self.expected_tokens = schemas.expected_tokens(self._document)

    def identity(self) -> dict[str, Any]:
        return {"schema": self._given}

    def check(self, text: str) -> str:
        if self._is_wrapped and text.lstrip().startswith("["):
            text = f'{{"{_VALUE}":{text}}}'
        if (problem := self._schema.misfit(text)) is None:
            return text
        if (respelled := self._enum_case.restored(text)) is None:
            raise Misfit(problem)
        return respelled

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields is False or (fields is None and not schemas.properties(self._document)):
            return pa.table({into: answers})
        paths = None if fields is None else named_fields(fields)
        table = parse_json_column(answers, schema=self._document, fields=paths, coerce=coerce)
        return table.rename_columns([into]) if self._is_wrapped and fields is None else table


def answer_type_of(choices: Any = None, tags: Any = None, schema: Any = None) -> AnswerType:
    """The type for the one argument that is set; free text when none is."""
    offered = {"choices": (Choices, choices), "tags": (Tags, tags), "schema": (Structured, schema)}
    given = {name: pair for name, pair in offered.items() if pair[1] is not None}
    if len(given) > 1:
        raise ArgumentError(f"An answer has one form: give only one of {' and '.join(given)}.")
    return next((kind(argument) for kind, argument in given.values()), FreeText())


def stored_answer_type(settings: Mapping[str, Any]) -> AnswerType:
    """The inverse of `AnswerType.identity`."""
    if tags := settings.get("tags"):
        tags = {n: _TAG_TYPES[kind] if isinstance(kind, str) else kind for n, kind in tags.items()}
    return answer_type_of(settings.get("choices"), tags, settings.get("schema"))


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


def _empty_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.if_else(pc.equal(column, ""), pa.scalar(None, column.type), column)
