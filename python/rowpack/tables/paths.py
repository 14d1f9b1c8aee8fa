"""Dotted paths to a value inside a row, such as `response.body.choices.0.message.content`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rowpack.errors import ArgumentError
from rowpack.tables.names import find_column


class ValuePath(NamedTuple):
    """A column, and the steps inside it: a key, a position from 0 (-1 is the last), or `*`."""

    column: str
    steps: tuple[str | int, ...] = ()

    @classmethod
    def find(cls, path: str, names: Sequence[str]) -> "ValuePath":
        """A column whose own name has dots in it wins over a path."""
        with suppress(ArgumentError):
            return cls(find_column(path, names))
        first, *rest = split_path(path)
        steps = (int(step) if re.fullmatch(r"-?\d{1,9}", step) else step for step in rest)
        return cls(find_column(first if rest else path, names), tuple(steps))

    def follow(self, value: Any) -> Any:
        """What the steps lead to from the column's value, or None."""
        return _follow(value, self.steps)


def split_path(path: str) -> list[str]:
    return re.sub(r"\[(-?\d+|\*)\]", r".\1", path.removeprefix("$.")).split(".")


def _follow(value: Any, steps: Sequence[str | int]) -> Any:
    for index, step in enumerate(steps):
        if type(value) is str:  # JSON kept as text, as in a CSV cell
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                return None
        if type(value) is dict:
            value = value.get(str(step))
        elif type(value) is not list:
            return None
        elif step == "*":  # a reply in several blocks, of which only some are text
            parts = (_follow(item, steps[index + 1 :]) for item in value)
            return "".join(part for part in parts if type(part) is str) or None
        elif type(step) is int and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def longest_text(value: Any, path: str = "") -> tuple[int, str]:
    """The length and path of the longest string in a value: a fair guess at where a reply is."""
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        found = (longest_text(item, f"{path}.{key}" if path else str(key)) for key, item in members)
        return max(found, default=(0, path))
    return (len(value) if isinstance(value, str) else 0), path
