"""An answer of named tags, each with a type."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answers.base import AnswerType, Fields, example_items, named_fields
from rowpack.packing.answers.labels import Codebook, are_labels, meaning
from rowpack.parsing import Misfit, TagSet, escape
from rowpack.parsing.columns import parse_tags_column

_TAG_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "list": list[str]}
_TAG_HINTS: dict[object, str] = {
    str: "...",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
#: Whether each kind of quote is a list.
_QUOTES = {"quote": False, "list[quote]": True}
#: What a tag's two markers take.
_TAG_TOKENS = 6


@dataclass(frozen=True)
class _Tag:
    """One tag of a job. A list is written as the tag repeated, once for each item."""

    #: `str`, `int`, `float` or `bool`; `str` for choices.
    type: type = str
    labels: Codebook | None = None
    is_list: bool = False
    description: str = ""
    #: Whether its text must stand in the row.
    is_quote: bool = False

    @classmethod
    def of(cls, name: str, kind: Any) -> "_Tag":
        if isinstance(kind, Mapping) and kind and kind.keys() <= {"type", "description"}:
            described = meaning(kind.get("description"), f"tag {name!r}")
            return replace(cls.of(name, kind.get("type", str)), description=described)
        if isinstance(kind, str) and kind in _QUOTES:
            return cls(is_list=_QUOTES[kind], is_quote=True)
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
                f"The type of tag {name!r} must be str, int, float, bool, list[str], 'quote' or a "
                f"list of choices, not {kind!r}."
            )
        return cls(one, is_list=is_list)

    @property
    def kind(self) -> Any:
        """What the tag parser checks."""
        one = [str(value) for value in self.labels.values] if self.labels else self.type
        return [one] if self.is_list else one

    def spelled(self) -> Any:
        if self.is_quote:
            return "list[quote]" if self.is_list else "quote"
        one = self.labels.values if self.labels else self.type.__name__
        return {"list": one} if self.is_list else one

    @property
    def hint(self) -> str:
        if self.is_quote:
            return "one passage of the text, copied word for word"
        if self.labels is None:
            return _TAG_HINTS[self.type]
        return f"one of: {' | '.join(map(str, self.labels.values))}"

    @property
    def is_free(self) -> bool:
        return self.type is str and self.labels is None

    @property
    def tokens(self) -> int:
        words = 25 if self.is_quote else 10
        one = self.labels.mean_tokens if self.labels else words if self.is_free else 1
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
        self.quotes = [name for name, tag in self.tags.items() if tag.is_quote]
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

    def labels_of(self, field: str) -> list[str]:
        labels = self.tags[field].labels
        return labels.texts if labels else []

    def is_free(self, field: pa.Field) -> bool:
        return self.tags[field.name].is_free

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
        return [example_items(example.get(name)) or [""] for name in self.tags]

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
        # An answer that was accepted keeps the reading that it was accepted for.
        is_checked = not self.reads_unchecked
        table = parse_tags_column(answers, self.kinds, coerce=coerce, keep_first=is_checked)
        return pa.table({name: self.tags[tag].column(table[tag]) for name, tag in wanted.items()})

    def _described(self) -> list[tuple[str, _Tag]]:
        tags = self.tags.items()
        return [
            (n, tag) for n, tag in tags if tag.description or (tag.labels and tag.labels.meanings)
        ]


def _empty_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.if_else(pc.equal(column, ""), pa.scalar(None, column.type), column)


def stored_kind(kind: Any) -> Any:
    if isinstance(kind, dict):
        return [stored_kind(kind["list"])]
    return _TAG_TYPES.get(kind, kind) if isinstance(kind, str) else kind
