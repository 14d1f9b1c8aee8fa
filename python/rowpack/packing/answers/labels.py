"""The labels that an answer chooses among, however the user gave them."""

import enum
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import compact, estimate_tokens
from rowpack.parsing import Labels

BLANK = " \t\r\n"
_WORD = re.compile(r"[^\W_]+")
#: What may stand between labels, in any script.
_SEPARATORS = ",;|\uff0c\uff1b\uff5c、،؛"


class Codebook:
    """From a list, a mapping from label to meaning, a `Literal` or an enum."""

    def __init__(self, given: Any, what: str = "choices") -> None:
        members = {_value(member): member for member in _members(given, what)}
        #: What the column holds.
        self.values = list(members)
        kinds = {str if isinstance(value, str) else type(value) for value in self.values}
        if kinds - {str} and kinds not in ({int}, {bool}, {float}):
            raise ArgumentTypeError(f"{what} must be all strings, or all numbers of one type.")
        #: What the model reads and writes.
        self.texts = [str(value).strip(BLANK) for value in self.values]
        if not self.texts or not all(self.texts):
            raise ArgumentError(f"{what} needs at least one choice, and none may be blank.")
        self._labels = Labels(self.texts)
        self._or_none = Labels(dict.fromkeys([*self.texts, "none"]))
        # The first release stored an enum's member by its name, as in `Mood.CALM`.
        self._stored = self.texts + [str(member) for member in members.values()]
        described = (
            zip(self.texts, given.values(), strict=True) if isinstance(given, Mapping) else ()
        )
        self.meanings = {t: said for t, each in described if (said := meaning(each, repr(t)))}
        #: What stands between several of them. With None, they go in a JSON list.
        self._separator = next((mark for mark in ",;" if mark not in "".join(self.texts)), None)

    @property
    def mean_tokens(self) -> int:
        return round(sum(map(_tokens, self.texts)) / len(self.texts))

    def listed(self) -> str:
        texts = self.texts if self._separator == "," else [f'"{text}"' for text in self.texts]
        return ", ".join(texts)

    def explained(self) -> str:
        """A line for each label, with its meaning."""
        return "\n".join(
            f"- {text}: {self.meanings[text]}" if text in self.meanings else f"- {text}"
            for text in self.texts
        )

    def one(self, text: str, name: str = "") -> str | None:
        """The label that an answer means. The field's `name` may go before it."""
        return self._labels.find(text, name)

    def several(self, text: str, name: str = "") -> list[str] | None:
        """The labels that an answer lists, or None if it has anything else."""
        if text.strip(BLANK) in self.texts:
            return [text.strip(BLANK)]
        if self._or_none.find(text, name) == "none" and not self.one("none"):
            return []
        items = _json_list(text)
        if items is None:
            marks = "".join(mark for mark in _SEPARATORS if mark not in "".join(self.texts))
            items = re.split(f"[\n{marks}]", text.strip(BLANK).rstrip(_SEPARATORS))
        found = [self.one(item, name) for item in items]
        return None if None in found else list(dict.fromkeys(filter(None, found)))

    def how_to_list(self) -> str:
        if self._separator is None or self.one("none"):
            return "as a JSON list"
        return f"separated by {'commas' if self._separator == ',' else 'semicolons'} (or none)"

    def written(self, texts: Sequence[str]) -> str:
        """Several labels, as `how_to_list` asks for them."""
        if self._separator is None or self.one("none"):
            return compact(texts)
        return f"{self._separator} ".join(texts) or "none"

    def column(self, texts: pa.Array) -> pa.Array:
        """Each label as the user gave it, such as a number."""
        stored = pa.array(self._stored, texts.type)
        return pa.array(self.values * 2).take(pc.index_in(texts, stored))

    def lists(self, texts: pa.ListArray) -> pa.ListArray:
        """`column`, for lists of labels."""
        return pa.ListArray.from_arrays(
            texts.offsets, self.column(texts.values), mask=texts.is_null()
        )


def are_labels(given: Any) -> bool:
    is_enum = isinstance(given, type) and issubclass(given, enum.Enum)
    is_collection = isinstance(given, list | tuple | set | frozenset | range | Mapping)
    return is_enum or is_collection or get_origin(given) is Literal


def meaning(given: Any, of: str) -> str:
    """A description, on one line so that it cannot pass for another label's."""
    if not isinstance(given, str | None):
        raise ArgumentTypeError(f"The description of {of} is text, not {type(given).__name__}.")
    return " ".join((given or "").split())


def _json_list(text: str) -> list[str] | None:
    """The items of a JSON list of texts and numbers."""
    try:
        items = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None
    return items if type(items) is list and all(type(item) is str for item in items) else None


def spelling(value: Any) -> str:
    return str(_value(value))


def _members(given: Any, what: str) -> Iterable[Any]:
    if get_origin(given) is Literal:
        return get_args(given)
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ArgumentTypeError(f'Give {what} as a list, as in ["yes", "no"].')
    members: Iterable[Any] = given
    return sorted(members, key=spelling) if isinstance(given, set | frozenset) else members


def _value(member: Any) -> Any:
    if isinstance(member, list | dict | set):
        raise ArgumentTypeError(f"A choice is a string or a number, not {member!r}.")
    return member.value if isinstance(member, enum.Enum) else member


def _tokens(label: str) -> float:
    """A tokenizer keeps a common word whole, and cuts a name_like_this at each underscore."""
    return (
        max(len(_WORD.findall(label)), len(label) / 5.5)
        if label.isascii()
        else estimate_tokens(label)
    )
