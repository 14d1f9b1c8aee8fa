"""The one meaning of "equal", for votes, audits, tunings and scores alike.

Two values are equal if their canonical forms are. Case, spacing, wrapping quotes, a final stop and
the order of a list make no other answer. Numbers go by value, and yes, true and 1 are one.
"""

import ast
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

#: How R writes no value.
MISSING = "NA"

_TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
# A leading zero or plus makes a code, and not a number.
_NUMBER = re.compile(r"-?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]{1,2})?")
_WRAPPED = re.compile(r"""(\*{1,3}|["'`])(.+)\1|[\u2018“](.+)[\u2019”]""", re.DOTALL)
_SEPARATORS = re.compile("[,;|\n]")
_DIGITS = 12
_LONGEST_SYMBOL = 3


class Equality:
    def __init__(self, labels: Iterable[str] = ()) -> None:
        """`labels` stay apart from one another, however alike they are."""
        self._labels = set(labels)
        alike = Counter(map(_folded, self._labels))
        self._exact = {label for label in self._labels if alike[_folded(label)] > 1}
        self._spellings = {_folded(label): label for label in self._labels - self._exact}

    def canonical(self, value: Any, is_list: bool = False) -> Hashable:
        """None for no value. With `is_list`, text is read as several items."""
        if self.is_missing(value):
            return None
        if isinstance(value, str):
            value = self._read(value.strip(), is_list)
        if isinstance(value, Mapping):
            members = ((name, self.canonical(each)) for name, each in value.items())
            return frozenset(member for member in members if member[1] is not None)
        if isinstance(value, list | tuple | set) or is_list:
            items = value if isinstance(value, list | tuple | set) else [value]
            return tuple(sorted(filter(_is_given, map(self.canonical, items)), key=repr))
        if isinstance(value, str | bool | int | float | Decimal) and str(value) not in self._exact:
            return _folded(value)
        return f"\0{value}" if str(value) in self._exact else _folded(str(value))

    def is_missing(self, value: Any) -> bool:
        if isinstance(value, str) and value.strip() == MISSING:
            return MISSING not in self._labels and _folded(MISSING) not in self._spellings
        return is_blank(value)

    def label(self, text: str) -> str:
        """The label that is equal to a text, or else the text."""
        is_known = text.strip() in self._labels
        return text.strip() if is_known else self._spellings.get(_folded(text), text)

    def items(self, text: str) -> list[Any]:
        """The items that a cell lists."""
        listed = self._read(text.strip(), is_list=True)
        return [item for item in listed if not is_blank(item)] if type(listed) is list else [listed]

    def _read(self, text: str, is_list: bool) -> Any:
        if text in self._labels:
            return text
        if text[0] in "[{":
            for read in (json.loads, ast.literal_eval):  # pandas writes a list as Python does
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return read(text)
        if not is_list:
            return text
        parts = map(str.strip, _SEPARATORS.split(text))
        return [part for part in parts if part in self._labels or part.casefold() != "none"]


def labels_among(columns: Sequence[Collection[str]]) -> set[str]:
    """Where nobody has listed the labels, the symbols that only their case tells apart.

    A column that has both `Co` and `CO` means two things. With `co` about, case is just untidy.
    """
    plain = {text.strip() for column in columns for text in column}
    labels = set[str]()
    for column in columns:
        short = {own for text in column if len(own := text.strip()) <= _LONGEST_SYMBOL}
        alike = Counter(text.lower() for text in short)
        labels.update(
            text
            for text in short
            if alike[lower := text.lower()] > 1 and lower not in plain and lower not in _TRUTHS
        )
    return labels


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas'


def _is_given(value: Hashable) -> bool:
    return value is not None


def _folded(value: str | float | Decimal) -> Hashable:
    if isinstance(value, str):
        text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
        text = text.rstrip(".!。 ") or text
        while wrapped := _WRAPPED.fullmatch(text):
            text = (inner := wrapped[2] or wrapped[3]).strip().rstrip(".!。 ") or inner
        if not _NUMBER.fullmatch(text):
            return _TRUTHS.get(text, text)
        value = Decimal(text)
    if math.isfinite(value) and value != int(value):
        value = float(f"{value:.{_DIGITS}g}")
    return int(value) if math.isfinite(value) and value == int(value) else float(value)
