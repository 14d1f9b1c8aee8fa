"""The tags that an answer should have, and their types."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.answers import SURROGATE

#: A type or choices; or a list of one of those, for a tag that is repeated for each item.
Kind = type | tuple[str, ...] | list[type | tuple[str, ...]]

_PLAIN_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
# The scanner takes anything after the digits for part of the marker: <row_1st> opens row 1.
_ROW_LIKE = re.compile(r"row[_-]?[0-9]", re.IGNORECASE)


class TagSet:
    """Checked tags: a list of names, or a mapping from name to a type or a list of choices."""

    def __init__(self, tags: Iterable[str] | Mapping[str, Any]) -> None:
        self.names = _core.tag_names(tags)
        self.kinds: dict[str, Kind] = {
            name: _checked_kind(name, tags[name]) if isinstance(tags, Mapping) else str
            for name in self.names
        }
        self.compiled = _core.TypedTags(self.kinds)

    @property
    def row_like(self) -> list[str]:
        """The names that a packed reply could not tell from row markers."""
        return [name for name in self.names if _ROW_LIKE.match(name)]

    def misfit(self, text: str | None) -> str | None:
        """Why one answer does not fit, or None if it does. An empty tag is a null, and fits."""
        found = self.compiled.first_misfit(text)
        if found is None:
            return None
        name, value, is_unclear = found
        if value is None:
            return f"the tag <{name}> is missing"
        kind = self.kinds[name]
        if is_unclear:
            cure = "" if isinstance(kind, list) else "; if it may have several, make it a list"
            return f"the tag <{name}> has more than one reading{cure}"
        kind = kind[0] if isinstance(kind, list) else kind
        wanted = f"one of {', '.join(kind)}" if isinstance(kind, tuple) else _PLAIN_KINDS[kind]
        shown = value if len(value) <= 60 else value[:57] + "..."
        return f"the tag <{name}> holds {shown!r}, which is not {wanted}"

    def __reduce__(self) -> tuple[Any, ...]:
        return TagSet, (self.kinds,)


def _checked_kind(name: str, kind: object) -> Kind:
    inner = get_args(kind) if get_origin(kind) is list else kind
    is_list = isinstance(inner, list | tuple) and len(inner) == 1
    if is_list and isinstance(inner, list | tuple) and _is_kind(inner[0]):
        return [_single_kind(name, inner[0])]
    return _single_kind(name, kind)


def _is_kind(given: object) -> bool:
    return isinstance(given, type | list | tuple | set | frozenset) or get_origin(given) is Literal


def _single_kind(name: str, kind: object) -> type | tuple[str, ...]:
    if get_origin(kind) is Literal:
        kind = get_args(kind)
    elif isinstance(kind, type) and issubclass(kind, Enum):
        kind = [member.value for member in kind]
    if isinstance(kind, type) and kind in _PLAIN_KINDS:
        return kind
    if not isinstance(kind, list | tuple | set | frozenset):
        raise ArgumentTypeError(
            f"The type of tag {name!r} must be str, int, float, bool or a list of choices, "
            f"or list[str] for several, not {kind!r}."
        )
    if not kind:
        raise ArgumentError(f"Tag {name!r} has an empty list of choices. Give at least one.")
    for choice in kind:
        if not isinstance(choice, str):
            raise ArgumentTypeError(
                f"The choices of tag {name!r} must be strings, and {choice!r} is not. Quote it."
            )
        if not choice.strip():
            raise ArgumentError(
                f"Tag {name!r} has a blank choice. Leave it out: an empty tag is always allowed."
            )
        if SURROGATE.search(choice):
            raise ArgumentError(f"The choice {choice!r} of tag {name!r} is not valid Unicode.")
    return tuple(dict.fromkeys(sorted(kind) if isinstance(kind, set | frozenset) else kind))
