"""The parsing functions in plain Python.

rowpack itself always uses the Rust core. These give the same results, and are here to be read,
to check the core against, and to measure it against. This module has the seven functions that keep
LLMR's results. Its neighbours have the rules by which runs and `reparse` read.
"""

import json
import operator
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NoReturn

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.reference.chars import (
    BLANKS,
    CASELESS,
    NUMERIC_STRING,
    SPACE,
    SPACES,
    SWALLOWED_CLOSER,
    WIDE_SPACE,
)
from rowpack.reference.thinking import after_thinking

__all__ = [
    "escape",
    "pack",
    "parse_rowpack_tags",
    "parse_tags",
    "split_results",
    "split_rows",
    "unescape",
]

_MAX_ROWS = 1_000_000
_MAX_TAGS = 1_000
_MAX_DEPTH = 128
_MAX_NUMBER_LENGTH = 4300
_LARGEST_ID = 2**31 - 1

_MARKER = re.compile(rf"<{SPACE}*+(/?){SPACE}*+row[_-]?([0-9]++)([^>]*+)>", CASELESS)
_TAG_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
_FENCE_HEAD = re.compile(f"```[A-Za-z0-9_-]*{WIDE_SPACE}*")


def escape(text: str | None) -> str:
    """Write `&`, `<` and `>` as entities, so that the text cannot pass for a tag."""
    return _checked_text(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def unescape(text: str | None) -> str:
    """Decode `&amp;`, `&lt;`, `&gt;`, `&quot;` and `&apos;`, in one pass."""
    return _decode(_checked_text(text))


def pack(rows: Iterable[str]) -> str:
    """Escape each row and wrap it in `<row_1>`, `<row_2>` and so on."""
    numbered = enumerate(_checked_strings(rows, "rows"), 1)
    return "\n".join(f"<row_{i}>\n{escape(row)}\n</row_{i}>" for i, row in numbered)


def split_rows(text: str | None, m: int) -> list[str | None]:
    """The verbatim content of rows 1 to `m`, with None for each that is missing."""
    return _split_rows(after_thinking(_checked_text(text)), _checked_count(m))


def _split_rows(text: str, m: int) -> list[str | None]:
    # A code fence holds no marker, so it need not be stripped.
    slots: dict[int | None, str] = {}
    blank: dict[int, bool] = {}
    open_row, start = None, 0
    for marker in _MARKER.finditer(text, 0, text.rfind(">") + 1):
        slash, digits, tail = marker.groups()
        row = int(digits if len(digits) < 10 else digits.lstrip("0")[:11] or 0)
        if row > _LARGEST_ID:
            continue
        if slash or (tail and SWALLOWED_CLOSER.search(tail)):
            if row == open_row:
                if row not in slots or blank[row]:
                    slots[row] = block = text[start : marker.start()]
                    blank[row] = not block.strip(BLANKS)
                open_row = None
        elif row != open_row:
            slots.pop(open_row, None)
            open_row, start = row, marker.end()
    slots.pop(open_row, None)
    return [slots.get(row) for row in range(1, m + 1)]


def parse_tags(text: str | None, tags: Iterable[str]) -> dict[str, str] | None:
    """The trimmed and decoded value of each of `tags` that the text has, or None if it has none."""
    patterns, own = _tag_patterns(_checked_strings(tags, "tags"))
    return _read_tags(after_thinking(_checked_text(text), own), patterns)


def parse_rowpack_tags(
    text: str | None, tags: Iterable[str], m: int
) -> list[dict[str, str] | None]:
    """`parse_tags` for each of rows 1 to `m` of a packed reply."""
    patterns, own = _tag_patterns(_checked_strings(tags, "tags"))
    blocks = _split_rows(after_thinking(_checked_text(text), own), _checked_count(m))
    return [_read_tags(block, patterns) if block else None for block in blocks]


def split_results(text: str | None, m: int) -> list[dict[str, Any] | None]:
    """The items for rows 1 to `m` of a packed JSON reply, with None for each that is missing."""
    text, m = _checked_text(text), _checked_count(m)
    try:
        items = _items(_parse_document(_strip_fence(text)))
    except _Broken:
        reply = after_thinking(text)
        items = _any_items(reply) if reply != text else _salvaged(_strip_fence(text))
    slots: list[dict[str, Any] | None] = [None] * m
    for item in items:
        row = item.pop("row")
        if isinstance(row, str) and (number := NUMERIC_STRING.fullmatch(row)):
            row = float(number[1])
        if (
            type(row) in (int, float)
            and 1 <= row <= m
            and row % 1 == 0
            and slots[int(row) - 1] is None
        ):
            slots[int(row) - 1] = item
    return slots


# Tags

_TagPatterns = list[tuple[str, re.Pattern[str], re.Pattern[str]]]


@lru_cache(maxsize=64)
def _tag_patterns(tags: tuple[str, ...]) -> tuple[_TagPatterns, str]:
    """Also the openers, so that a thinking tag among them is left alone."""
    names = dict.fromkeys(tags)
    if not 1 <= len(names) <= _MAX_TAGS or not all(map(_TAG_NAME.fullmatch, names)):
        raise ArgumentError(f"tags must be 1 to 1,000 names of the form {_TAG_NAME.pattern}.")
    patterns = []
    for tag in names:
        name = re.escape(tag.lower()).replace("s", "[s\u017f]").replace("k", "[k\u212a]")
        # An opener that never ends runs to the end of the text, where no closer can follow.
        opener = re.compile(rf"<{SPACE}*+{name}(?:>|{SPACE}[^>]*+>?)", CASELESS)
        closer = re.compile(rf"</{SPACE}*+{name}{SPACE}*+>", CASELESS)
        patterns.append((tag, opener, closer))
    return patterns, "".join(f"<{tag.lower()}>" for tag in names)


def _read_tags(text: str, patterns: _TagPatterns) -> dict[str, str] | None:
    found = {}
    for tag, opener, closer in patterns:
        if (opened := opener.search(text)) and (closed := closer.search(text, opened.end())):
            value = text[opened.end() : closed.start()].strip(SPACES)
            found[tag] = _decode(value) if "&" in value else value
    return found or None


def _decode(text: str) -> str:
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", '"')
    # `&amp;` goes last, so that what it gives is not decoded again.
    return text.replace("&apos;", "'").replace("&amp;", "&")


# JSON

_STRING_BODY = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
_GAP = rf"(?:{SPACE}++|//[^\n]*+|/\*(?s:.*?)\*/)*+"
_TOKEN = re.compile(rf'{_GAP}({_STRING_BODY}"|{_NUMBER}|true|false|null|[][{{}},:]|)')
_IGNORED_TAIL = re.compile(
    rf"{_GAP}(?:/|/\*(?s:.*)|{_STRING_BODY}(?:\\(?:u[0-9a-fA-F]{{0,3}})?)?)?"
)
_OPENER = re.compile(r"[\[{]")
_BRACKET_OR_STRING = re.compile(r'([\[{])|([\]}])|"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class _Broken(ValueError):
    """The JSON is cut off or has a bad byte."""


class _Unfinished(dict[int | str, Any]):
    """An object that has not been closed."""


def _refuse(_: str) -> NoReturn:
    raise _Broken


_STANDARD = json.JSONDecoder(parse_constant=_refuse)


def _strip_fence(text: str) -> str:
    text = text.strip(BLANKS)
    if not (text.endswith("```") and (head := _FENCE_HEAD.match(text))):
        return text
    text = text[head.end() :]
    return text[:-3].removesuffix("\n") if text.endswith("```") else text


def _may_hold_long_number(text: str) -> bool:
    """A number over the limit has a run of digits that covers one of these slices."""
    return len(text) > _MAX_NUMBER_LENGTH and any(
        text[at : at + 500].isdigit() for at in range(0, len(text), 500)
    )


def _parse_document(text: str) -> Any:
    # The json module is quicker, and agrees wherever no limit can have been passed.
    if text.count("[") + text.count("{") <= _MAX_DEPTH and not _may_hold_long_number(text):
        try:
            document = _STANDARD.decode(text)
            if not (isinstance(document, dict) and isinstance(document.get("results"), dict)):
                return document
        except ValueError:
            pass
    parser = _Parser(text, int(text.startswith("\ufeff")))
    if not (parser.parse() and _IGNORED_TAIL.fullmatch(text, parser.at)):
        raise _Broken
    return parser.document


def _items(document: Any) -> list[dict[str, Any]]:
    """The complete objects with a `row`, from a top-level array or a `results` member."""
    if isinstance(document, dict):
        results = document.get("results")
        document = list(results.values()) if isinstance(results, dict) else results
    if not isinstance(document, list):
        return []
    return [item for item in document if type(item) is dict and "row" in item]


def _any_items(text: str) -> list[dict[str, Any]]:
    try:
        return _items(_parse_document(text := _strip_fence(text)))
    except _Broken:
        return _salvaged(text)


def _salvaged(text: str) -> list[dict[str, Any]]:
    """The most items of any document that starts at a bracket inside no other."""
    at = 0
    best: list[dict[str, Any]] = []
    while opener := _OPENER.search(text, at):
        parser = _Parser(text, opener.start())
        at = parser.at if parser.parse() else _end_of_broken(parser, opener.start())
        best = max(best, _items(parser.document), key=len)
    return best


def _end_of_broken(parser: "_Parser", start: int) -> int:
    """Passes over what follows a fault: an array in there is not at the top level."""
    if _IGNORED_TAIL.fullmatch(parser.text, parser.token_start):
        return len(parser.text)
    depth = 0
    for token in _BRACKET_OR_STRING.finditer(parser.text, start):
        depth += bool(token[1]) - bool(token[2])
        if depth == 0:
            return max(token.end(), parser.token_start)
    return len(parser.text)


class _Parser:
    """Reads JSON with comments, and keeps in `document` all that it read before any fault."""

    def __init__(self, text: str, at: int) -> None:
        self.text, self.at, self.token_start = text, at, at
        self._root: dict[int, Any] = {}

    @property
    def document(self) -> Any:
        return self._root.get(0)

    def parse(self) -> bool:
        try:
            self._value(self._next(), self._root, 0, 0)
        except _Broken:
            return False
        return True

    def _next(self) -> str:
        """The next token, or "" if there is none."""
        token = _TOKEN.match(self.text, self.at)
        assert token is not None
        self.token_start, self.at = token.span(1)
        return token[1]

    def _value(self, token: str, parent: Any, key: int | str, depth: int) -> None:
        if token == "[" and depth < _MAX_DEPTH:
            elements: list[Any] = []
            parent[key] = elements
            for index, first in enumerate(self._entries("]")):
                elements.append(None)
                self._value(first, elements, index, depth + 1)
        elif token == "{" and depth < _MAX_DEPTH:
            members = parent[key] = _Unfinished()
            # Every value of a `results` object is an item, even if its key repeats.
            holds_items = (key, depth) == ("results", 1)
            for index, name in enumerate(self._entries("}")):
                if not name.startswith('"') or self._next() != ":":
                    raise _Broken
                member = index if holds_items else _STANDARD.decode(name)
                self._value(self._next(), members, member, depth + 1)
            parent[key] = dict(members)
        elif token in "[]{},:" or (len(token) > _MAX_NUMBER_LENGTH and token[0] != '"'):
            raise _Broken
        else:
            parent[key] = _STANDARD.decode(token)

    def _entries(self, closer: str) -> Iterator[str]:
        """The first token of each entry of an array or object."""
        if (token := self._next()) == closer:
            return
        yield token
        while (token := self._next()) == ",":
            yield self._next()
        if token != closer:
            raise _Broken


# Arguments


def _checked_text(text: object) -> str:
    if (isinstance(text, float) and text != text) or type(text).__name__ == "NAType":
        return ""  # what pandas has for a missing value
    if text is not None and not isinstance(text, str):
        raise ArgumentTypeError(f"text must be a string or None, not {type(text).__name__}.")
    return text or ""


def _checked_count(m: Any) -> int:
    if isinstance(m, bool) or not hasattr(m, "__index__"):
        raise ArgumentTypeError(f"m must be an integer, not {type(m).__name__}.")
    if not 1 <= m <= _MAX_ROWS:
        raise ArgumentError("m, the number of rows, must be from 1 to 1,000,000.")
    return operator.index(m)


def _checked_strings(values: object, name: str) -> tuple[str, ...]:
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        strings = tuple(values)
        if all(isinstance(value, str) for value in strings):
            return strings
    raise ArgumentTypeError(f"{name} must be a list of strings.")
