"""Reading one answer as a label or as JSON, and saying why it is not one."""

import re
from collections.abc import Iterable

from rowpack import _core

#: Half of a pair, which a Python string can hold and a column cannot.
SURROGATE = re.compile("[\ud800-\udfff]")


class Misfit(Exception):
    """An answer is not of the type that was asked for, or has two readings."""


class Labels:
    """The one rule by which a text names a label: for choices, tags and a schema's enums."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = tuple(labels)
        self._reader = _core.ValueReader(self._labels)

    def find(self, text: str, name: str = "") -> str | None:
        """The label that `text` plainly is, in any dress or after the field's `name`, if any."""
        label: str | None = self._reader.find(text, name)
        return label

    def __reduce__(self) -> tuple[type, tuple[tuple[str, ...]]]:
        return Labels, (self._labels,)


def read_json(text: str) -> str:
    """The one object or array in an answer, mended and compact. Raises `Misfit`."""
    found, is_unclear, damage = _core.find_json(text)
    if damage is not None:
        raise Misfit(damaged(damage))
    if found is None:
        raise Misfit("the answer holds no JSON object")
    if is_unclear:
        raise Misfit("the answer holds two JSON objects that disagree")
    return found


def damaged(before: str) -> str:
    return f"the JSON is damaged just after {before!r}"
