"""What an answer may be: free text, a choice, tags, or JSON. How it travels is a wire's business.

An answer is kept as text: a label, the tags, or compact JSON. It is the same whichever wire
brought it, so a stored answer serves every wire.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args, get_origin

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import compact, estimate_tokens
from rowpack.packing import schemas
from rowpack.packing.labels import BLANK, Codebook, are_labels, meaning, spelling
from rowpack.parsing import Misfit as Misfit
from rowpack.parsing import Schema, SchemaReader, TagSet, check_fields, escape
from rowpack.parsing.columns import parse_json_column, parse_tags_column

#: Which fields become columns: all (None), none (False), some, or some under new names.
Fields = Sequence[str] | Mapping[str, str] | Literal[False] | None

_TAG_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "list": list[str]}
_TAG_HINTS: dict[object, str] = {
    str: "...",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
#: What a tag's two markers take.
_TAG_TOKENS = 6
#: The member that holds an answer which is not an object.
_VALUE = "value"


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
    #: The likely length of one answer, for estimates.
    expected_tokens: int

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The type as plain JSON. It is part of every row's key, so it must never be respelled."""

    def parts(self) -> Sequence["AnswerType"]:
        """Several if an answer is too much for one request. Each part is a step of the run."""
        return [self]

    @property
    def wanted(self) -> str:
        """How an instruction names an answer that is not made of fields."""
        return ""

    def most_tokens(self, row_tokens: int) -> int:
        """A generous guess at one answer's length."""
        return 4 * self.expected_tokens + 2 * row_tokens

    def all_labels(self) -> list[str]:
        return []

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


class _Labelled(FreeText):
    has_free_text = False

    def __init__(self, choices: Any) -> None:
        self._labels = Codebook(choices)
        self.labels = self._labels.texts
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ArgumentError("Two choices differ only in case or spaces. Rename or drop one.")

    def identity(self) -> dict[str, Any]:
        meanings = self._labels.meanings
        return {"choices": self._labels.values} | ({"meanings": meanings} if meanings else {})

    def all_labels(self) -> list[str]:
        return self.labels

    def listed(self, last: str = ", ") -> str:
        return self._labels.listed(last)

    def codebook(self) -> str:
        return f"The labels:\n{self._labels.explained()}" if self._labels.meanings else ""

    def _misfit(self, text: str, what: str) -> Misfit:
        return Misfit(f"the answer {text.strip()[:60]!r} is not {what} of the choices")


class Choices(_Labelled):
    """One label."""

    def __init__(self, choices: Any) -> None:
        super().__init__(choices)
        self.expected_tokens = self._labels.mean_tokens
        self._most_tokens = 2 * max(map(estimate_tokens, self.labels)) + 8

    @property
    def wanted(self) -> str:
        if self._labels.meanings:
            return "exactly one of the labels above"
        return f"exactly one of these: {self.listed()}"

    def most_tokens(self, row_tokens: int) -> int:
        return self._most_tokens

    def check(self, text: str) -> str:
        if (label := self._labels.one(text)) is None:
            raise self._misfit(text, "one")
        return label

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        labels = self._labels.column(answers)
        return super().columns(labels, into=into, fields=fields, coerce=coerce)


class MultipleChoices(_Labelled):
    """Any number of labels, kept as a JSON list."""

    def __init__(self, choices: Any) -> None:
        super().__init__(choices)
        self.expected_tokens = 2 * self._labels.mean_tokens + 1
        self._most_tokens = sum(estimate_tokens(label) + 2 for label in self.labels) + 8

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"multiple": True}

    @property
    def wanted(self) -> str:
        how = self._labels.how_to_list()
        if self._labels.meanings:
            return f"all of the labels above that apply, {how}"
        return f"all of these that apply, {how}: {self.listed()}"

    def most_tokens(self, row_tokens: int) -> int:
        return min(self._most_tokens, 8 * self.expected_tokens + 8)

    def spell(self, example: Any) -> str:
        return self._labels.written(_items(example))

    def check(self, text: str) -> str:
        if (labels := self._labels.several(text)) is None:
            raise self._misfit(text, "a list")
        return compact(labels)

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        distinct = pc.unique(answers).drop_null()
        lists = pa.array(map(json.loads, distinct.to_pylist()), pa.list_(pa.string()))
        lists = self._labels.lists(lists).take(pc.index_in(answers, distinct))
        return super().columns(lists, into=into, fields=fields, coerce=coerce)


@dataclass(frozen=True)
class _Tag:
    """One tag of a job. A list is written as the tag repeated, once for each item."""

    #: `str`, `int`, `float` or `bool`; `str` for choices.
    type: type = str
    labels: Codebook | None = None
    is_list: bool = False
    description: str = ""

    @classmethod
    def of(cls, name: str, kind: Any) -> "_Tag":
        if isinstance(kind, Mapping) and kind and kind.keys() <= {"type", "description"}:
            described = meaning(kind.get("description"), f"tag {name!r}")
            return replace(cls.of(name, kind.get("type", str)), description=described)
        kind = _TAG_TYPES.get(kind, kind) if isinstance(kind, str) else kind
        inner = get_args(kind) if get_origin(kind) is list else kind
        is_list = (
            isinstance(inner, list | tuple)
            and len(inner) == 1
            and (isinstance(inner[0], type) or are_labels(inner[0]))
        )
        one = inner[0] if is_list else kind
        if are_labels(one):
            return cls(labels=Codebook(one, f"The choices of tag {name!r}"), is_list=is_list)
        if not (isinstance(one, type) and one in _TAG_HINTS):
            raise ArgumentTypeError(
                f"The type of tag {name!r} must be str, int, float, bool, list[str] or a list of "
                f"choices, not {kind!r}."
            )
        return cls(one, is_list=is_list)

    @property
    def kind(self) -> Any:
        """What the tag parser checks."""
        one = [str(value) for value in self.labels.values] if self.labels else self.type
        return [one] if self.is_list else one

    def spelled(self) -> Any:
        one = self.labels.values if self.labels else self.type.__name__
        return {"list": one} if self.is_list else one

    @property
    def hint(self) -> str:
        if self.labels is None:
            return _TAG_HINTS[self.type]
        return f"one of: {' | '.join(map(str, self.labels.values))}"

    @property
    def is_free(self) -> bool:
        return self.type is str and self.labels is None

    @property
    def tokens(self) -> int:
        one = self.labels.mean_tokens if self.labels else 10 if self.is_free else 1
        return 2 * one + 1 if self.is_list else one + 2 * (self.type is float)

    def column(self, parsed: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.labels is None or isinstance(self.labels.values[0], str):
            return _empty_as_null(parsed)
        if not self.is_list:
            return self.labels.column(parsed)
        return self.labels.lists(parsed.combine_chunks())


class Tags(AnswerType):
    """Named tags, as in `<label>spam</label><score>3</score>`, in which entities are decoded."""

    family = "tags"
    has_fields = True
    _RULES = (
        "Give every tag, none inside another, and no other tags. "
        "Leave a tag empty if its value is unknown."
    )

    def __init__(self, tags: Any) -> None:
        given = tags if isinstance(tags, Mapping) else TagSet(tags).kinds
        self.tags = {name: _Tag.of(name, kind) for name, kind in given.items()}
        self._set = TagSet({name: tag.kind for name, tag in self.tags.items()})
        self.kinds = self._set.kinds
        self.lists = [name for name, tag in self.tags.items() if tag.is_list]
        self.rules = self._RULES + "".join(
            f" Repeat <{name}> for each item." for name in self.lists
        )
        #: The likely length of the values alone.
        self.value_tokens = sum(tag.tokens for tag in self.tags.values())
        self.expected_tokens = self.value_tokens + _TAG_TOKENS * len(self.tags)
        self.has_free_text = any(tag.is_free for tag in self.tags.values())
        if self._set.row_like:
            self.why_unpackable = f"the tag {self._set.row_like[0]} looks like a row's own tag"

    def identity(self) -> dict[str, Any]:
        meanings = {
            name: {"tag": tag.description, "labels": tag.labels.meanings if tag.labels else {}}
            for name, tag in self._described()
        }
        kinds = {name: tag.spelled() for name, tag in self.tags.items()}
        return {"tags": kinds} | ({"meanings": meanings} if meanings else {})

    def all_labels(self) -> list[str]:
        return [text for tag in self.tags.values() if tag.labels for text in tag.labels.texts]

    def sample(self) -> str:
        """An answer as an instruction shows it."""
        return "".join(f"<{name}>{tag.hint}</{name}>" for name, tag in self.tags.items())

    def codebook(self) -> str:
        lines = []
        for name, tag in self._described():
            lines.append(f"{name}: {tag.description}".rstrip())
            lines += [tag.labels.explained()] if tag.labels and tag.labels.meanings else []
        return "\n".join(["The fields:", *lines]) if lines else ""

    def most_tokens(self, row_tokens: int) -> int:
        return super().most_tokens(row_tokens if self.has_free_text else 0)

    def spell(self, example: Any) -> str:
        values = zip(self.tags, self.example_values(example), strict=True)
        return "".join(
            f"<{name}>{escape(item)}</{name}>" for name, items in values for item in items
        )

    def example_values(self, example: Any) -> list[list[str]]:
        """Each tag's value, or a list's values."""
        if not isinstance(example, Mapping) or example.keys() - self.tags.keys():
            raise Misfit(f"it is not a mapping with the keys {', '.join(self.tags)}")
        return [_items(example.get(name)) or [""] for name in self.tags]

    def check(self, text: str) -> str:
        if problem := self._set.misfit(text):
            raise Misfit(problem)
        return text

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields is False:
            return pa.table({into: answers})
        wanted = named_fields(list(self.kinds) if fields is None else fields)
        for tag in wanted.values():
            if tag not in self.kinds:
                raise ArgumentError(f"fields names {tag!r}; the tags are {', '.join(self.kinds)}.")
        table = parse_tags_column(answers, self.kinds, coerce=coerce)
        return pa.table({name: self.tags[tag].column(table[tag]) for name, tag in wanted.items()})

    def _described(self) -> list[tuple[str, _Tag]]:
        tags = self.tags.items()
        return [
            (n, tag) for n, tag in tags if tag.description or (tag.labels and tag.labels.meanings)
        ]


class Structured(AnswerType):
    """JSON that is valid under a schema."""

    family = "structured"

    def __init__(self, schema: Any) -> None:
        given = Schema(schema)
        self._given = given.document
        # A reply is always an object, so any other kind of answer travels inside one.
        self._is_wrapped = not schemas.is_object(self._given)
        self._document = schemas.inside(_VALUE, self._given) if self._is_wrapped else self._given
        self._schema = Schema(self._document) if self._is_wrapped else given
        self._reader = SchemaReader(self._schema, given.model, _VALUE if self._is_wrapped else None)
        #: The schema that the model is shown.
        self.asked = self._document
        self.has_fields = not self._is_wrapped and bool(schemas.properties(self._given))
        self.expected_tokens = schemas.expected_tokens(self._document)

    def identity(self) -> dict[str, Any]:
        return {"schema": self._given}

    def spell(self, example: Any) -> str:
        value = example.model_dump(mode="json") if hasattr(example, "model_dump") else example
        return json.dumps(
            {_VALUE: value} if self._is_wrapped else value,
            ensure_ascii=False,
            separators=(",", ":"),
            default=str,
        )

    def check(self, text: str) -> str:
        if self._is_wrapped and text.lstrip().startswith("["):
            text = f'{{"{_VALUE}":{text}}}'
        return self._reader.read(text)

    def check_fields(self, fields: Fields) -> None:
        if fields:
            check_fields(self._schema, named_fields(fields))

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields is False or (fields is None and not schemas.properties(self._document)):
            return pa.table({into: answers})
        paths = None if fields is None else named_fields(fields)
        schema = self._schema if self.reads_unchecked else self._document
        table = parse_json_column(answers, schema=schema, fields=paths, coerce=coerce)
        return table.rename_columns([into]) if self._is_wrapped and fields is None else table


def answer_type_of(
    choices: Any = None, tags: Any = None, schema: Any = None, multiple: bool = False
) -> AnswerType:
    """The type for the one argument that is set; free text when none is."""
    offered = {
        "choices": (MultipleChoices if multiple else Choices, choices),
        "tags": (Tags, tags),
        "schema": (Structured, schema),
    }
    given = {name: pair for name, pair in offered.items() if pair[1] is not None}
    if len(given) > 1:
        raise ArgumentError(f"An answer has one form: give only one of {' and '.join(given)}.")
    if multiple and choices is None:
        raise ArgumentError("multiple (--multiple) goes with choices. A tag's type can be a list.")
    return next((kind(argument) for kind, argument in given.values()), FreeText())


def stored_answer_type(settings: Mapping[str, Any]) -> AnswerType:
    """What reads the answers to a type with this `identity`. Meanings play no part in that."""
    choices, tags, schema = map(settings.get, ("choices", "tags", "schema"))
    tags = tags and {name: _stored_kind(kind) for name, kind in tags.items()}
    return answer_type_of(choices, tags, schema, bool(settings.get("multiple")))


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


def _stored_kind(kind: Any) -> Any:
    if isinstance(kind, dict):
        return [_stored_kind(kind["list"])]
    return _TAG_TYPES[kind] if isinstance(kind, str) else kind


def _items(example: Any) -> list[str]:
    """An example's value, or its several values, as text."""
    if isinstance(example, Set):
        return sorted(map(spelling, example))
    values = example if isinstance(example, list | tuple) else [example]
    return [spelling(value) for value in values if value is not None]
