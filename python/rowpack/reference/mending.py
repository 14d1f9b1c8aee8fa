"""How runs and `reparse` read nearly-JSON, in plain Python."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rowpack.reference import _GAP, _MAX_DEPTH, _OPENER, _strip_fence
from rowpack.reference.chars import BLANKS, NUMERIC_STRING

_SKIPPED = re.compile(_GAP)
_WORD = re.compile(r"\w*", re.ASCII)
_NUMBER = re.compile(
    r"-?(?:(?:0|[1-9][0-9]*+)(?:\.(?![0-9])|(?:\.[0-9]++)?+(?:[eE][+-]?+[0-9]*+)?+))?+"
)
_STRINGS = {
    quote: re.compile(rf"""(?:[^{quote}\\]++|\\["\\/bfnrt'_]|\\u[0-9a-fA-F]{{4}})*+""")
    for quote in "\"'"
}
_CUT_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}


class Members(list[tuple[str, Any]]):
    """An object, with any keys that repeat."""


class Fault(ValueError):
    """Where the text stops being nearly JSON; its length, if it is cut off."""

    def __init__(self, at: int) -> None:
        self.at = at


class Mender:
    """Reads one value. It takes trailing commas, single quotes, bare keys, raw line breaks in
    strings, and Python's `True`, `False` and `None`."""

    def __init__(self, text: str, at: int) -> None:
        self.text, self.at = text, at
        #: The first member of the outermost object, once another is known to follow it.
        self.first: tuple[str, Any] | None = None

    def value(self, depth: int = 1) -> Any:
        first = self._next()
        if first in "{[":
            if depth >= _MAX_DEPTH:
                raise Fault(self.at)
            return self._container(first == "{", depth)
        if first in "\"'":
            return self._string()
        start = self.at
        if first in "-0123456789":
            if not (number := self._take(_NUMBER))[-1].isdigit():
                raise Fault(start if self.at < len(self.text) else self.at)
            return json.loads(number)
        if (word := self._word()) not in _WORDS:
            raise Fault(start)
        return _WORDS[word]

    def _container(self, is_object: bool, depth: int) -> list[Any]:
        entries: list[Any] = Members() if is_object else []
        closer = "}" if is_object else "]"
        self.at += 1
        while self._next() != closer:
            if is_object:
                if entries and depth == 1:
                    self.first = entries[0]
                key = self._string() if self._next() in "\"'" else self._word()
                self._expect(":")
                entries.append((key, self.value(depth + 1)))
            else:
                entries.append(self.value(depth + 1))
            if self._next() != closer:
                self._expect(",")
        self.at += 1
        return entries

    def _string(self) -> str:
        quote = self.text[self.at]
        self.at += 1
        written = self._take(_STRINGS[quote])
        if _CUT_ESCAPE.fullmatch(self.text, self.at):
            raise Fault(len(self.text))
        if self.text[self.at] != quote:
            raise Fault(self.at)
        self.at += 1
        spellings = {'"': '\\"', "\\'": "'", "\\_": "_"}
        standard = re.sub(r'\\.|"', lambda found: spellings.get(found[0], found[0]), written)
        return str(json.loads(f'"{standard}"', strict=False))

    def _word(self) -> str:
        if not (word := self._take(_WORD)) or self.at == len(self.text):
            raise Fault(self.at)
        return word

    def _expect(self, wanted: str) -> None:
        if self._next() != wanted:
            raise Fault(self.at)
        self.at += 1

    def _next(self) -> str:
        self._take(_SKIPPED)
        if self.text[self.at : self.at + 2] in ("", "/", "/*"):
            raise Fault(len(self.text))
        return self.text[self.at]

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        assert found is not None
        self.at = found.end()
        return found[0]


def numbered_items(text: str, row_key: str) -> Iterator[tuple[float, Any]]:
    """Each item with its number, wherever it stands. A damaged one is passed over."""
    text = _strip_fence(text)
    at = reread = 0  # Up to `reread`, the text lies in a document that failed.
    while opener := _OPENER.search(text, at):
        start, at = opener.span()
        if start < reread and opener[0] == "[":
            continue
        mender = Mender(text, start)
        try:
            document = mender.value()
        except Fault as fault:
            is_item = mender.first and _number(Members([mender.first]), row_key) is not None
            if not is_item and start >= reread:
                reread = fault.at
                continue
            # A string that lacks its closing quote ends at the next item's first key.
            before = text[max(at, fault.at - 64) : fault.at]
            following = re.search(rf"""\{{[{BLANKS}]*["']\Z""", before)
            is_cut = fault.at == len(text)
            at = fault.at - len(following[0]) if following and not is_cut else max(fault.at, at)
        else:
            at = mender.at
            if (number := _number(document, row_key)) is not None:
                yield number, document
            elif start >= reread:
                inner = [value for _, value in document] if isinstance(document, Members) else []
                yield from _items(document, row_key) or (
                    item for member in inner for item in _items(member, row_key)
                )


def _items(container: Any, row_key: str) -> list[tuple[float, Any]]:
    if not isinstance(container, list):
        return []
    pairs = container if isinstance(container, Members) else [("", each) for each in container]
    items = [(n, item) for _, item in pairs if (n := _number(item, row_key)) is not None]
    by_key = all(re.fullmatch("[0-9]{1,9}", key) for key, _ in pairs)
    return items or [(int(key), value) for key, value in pairs if by_key]


def _number(item: Any, row_key: str) -> float | None:
    members = item if isinstance(item, Members) else []
    row = next((value for key, value in members if key == row_key), None)
    number = NUMERIC_STRING.fullmatch(str(row)) if type(row) in (str, int, float) else None
    return float(number[1]) if number else None
