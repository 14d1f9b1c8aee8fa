"""The objects of a JSON file: one on each line, in an array, or one after another."""

import io
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from itertools import chain, islice
from typing import IO, Any

from rowpack import limits
from rowpack.errors import InputError
from rowpack.tables.scalars import escape_surrogates, to_json
from rowpack.tables.text import OnDamage, TextFile, is_decoded, too_long

Record = tuple[dict[str, Any], int]  # an object, and the length of its text
_BLANKS = re.compile(r"[ \t\r\n]*")
_SPREAD_OUT = re.compile(r"\{ *[\r\n]|\[\s*[{\]]")  # an indented object, or an array of rows
_TWO_LINES = re.compile(r"\}[ \t]*[\r\n]\s*\{")  # one object below another, with no comma


def _exact_number(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    number = float(text)
    if len(text) < 16 and 1e-300 < abs(number) < 1e300:
        return number
    try:
        return number if Decimal(repr(number)) == Decimal(text) else Decimal(text)
    except InvalidOperation:
        raise ValueError("a number is too large") from None


_decoder = json.JSONDecoder(parse_float=_exact_number)


class JsonReader:
    """The objects in a file, whichever way it is laid out.

    `is_row` says whether a file's only object is a row, and not something that holds the table.
    """

    def __init__(
        self,
        file: TextFile,
        format: str,
        is_row: Callable[[dict[str, Any]], bool],
        on_damage: OnDamage | None,
    ) -> None:
        self._file, self._format, self._on_damage = file, format, on_damage
        self._is_row = is_row
        self.note: str | None = None
        self._start = file.head.decode(file.encoding, "ignore").lstrip()
        self.is_array = self._start.startswith("[")

    def records(self) -> Iterator[Record]:
        if not self._start and len(self._file.head) < 4096:
            raise InputError(f"{self._file.label} is empty.")
        if self.has_a_row_per_line():
            yield from self._lines()
            return
        with self._file.open() as text:
            document = _Document(self._file, text)
            if self.is_array:
                yield from document.array()
                return
            objects = document.objects()
            first = list(islice(objects, 2))
            yield from self._unwrap(*first[0]) if len(first) == 1 else chain(first, objects)

    def has_a_row_per_line(self) -> bool:
        """The content decides, since either extension is used for either layout."""
        if _SPREAD_OUT.match(self._start):
            return False
        with self._file.open() as text:
            return self._format == "jsonl" or bool(_TWO_LINES.search(text.read(limits.MIB)))

    def _lines(self) -> Iterator[Record]:
        for number, raw in enumerate(chain.from_iterable(map(io.BytesIO, self._file.blocks())), 1):
            try:
                if (record := parse_line(raw, self._file)) is not None:
                    yield record, len(raw)
            except NotARow as error:
                if self._on_damage is None:
                    cure = "Mend it, or pass --ragged skip to leave such lines out."
                    raise self._file.error(number, f"{error} {cure}") from None
                self._on_damage(number, str(error))

    def _unwrap(self, whole: dict[str, Any], size: int) -> Iterator[Record]:
        """A file that is one object may hold the table, as rows under a key or as columns."""
        members = list(whole.values())
        tables = [key for key, value in whole.items() if _is_rows(value)]
        if self._is_row(whole):
            tables = []
        if len(tables) > 1:
            raise InputError(
                f"{self._file.label} holds more than one list of objects "
                f"({', '.join(map(repr, tables[:5]))}). Save the one you want as a file of its own."
            )
        rows: list[dict[str, Any]]
        if _is_columns(members) and not all(map(_is_rows, members)):
            columns = [list(m.values()) if isinstance(m, dict) else m for m in members]
            rows = [dict(zip(whole, row, strict=True)) for row in zip(*columns, strict=True)]
            self.note = f"Read each key of {self._file.label} as a column."
        elif tables:
            rows = whole[tables[0]]
            self.note = f"Read the rows under {tables[0]!r} in {self._file.label}."
        else:
            rows = [whole]
        for row in rows:
            yield row, size // len(rows)


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is dict for item in value)


def _is_columns(members: list[Any]) -> bool:
    """Lists of one length; or, as pandas writes them, objects keyed by the same row numbers."""
    if all(isinstance(member, list) for member in members):
        return len({len(member) for member in members}) == 1
    return (
        all(isinstance(member, dict) for member in members)
        and len({tuple(member) for member in members}) == 1
        and all(key.isdigit() for key in members[0])
    )


class _Document:
    """JSON values read one at a time from text that need not fit in memory."""

    def __init__(self, file: TextFile, text: IO[str]) -> None:
        self._file, self._text = file, text
        self._buffer, self._at, self._lines_before = "", 0, 0

    def objects(self) -> Iterator[Record]:
        while self._peek():
            yield self._object()

    def array(self) -> Iterator[Record]:
        self._peek()
        self._at += 1
        while self._peek() != "]":
            yield self._object()
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != "]":
                fault = "lacks a comma" if self._peek() else "ends before the array is closed"
                raise self._error(self._at, f"is not valid JSON: it {fault}.")
        self._at += 1
        if self._peek():
            raise self._error(self._at, "has more text after the end of the array.")

    def _peek(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            self._at = _BLANKS.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _object(self) -> Record:
        while True:
            try:
                record, end = _decoder.raw_decode(self._buffer, self._at)
                text = self._buffer[self._at : end]
                _check(record, text, self._file)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if cut and len(self._buffer) - self._at > limits.MAX_LINE:
                    raise self._error(
                        self._at,
                        f"starts an object longer than the limit of {limits.MAX_LINE:,} "
                        "characters. Save the rows as an array, or one to a line.",
                    ) from None
                position = error.pos - self._at
                if not (cut and self._read_more()):
                    raise self._error(self._at + position, _explain(error)) from None
            except (ValueError, RecursionError) as error:
                raise self._error(self._at, _explain(error)) from None
            else:
                self._at = end
                return record, len(text)

    def _read_more(self) -> bool:
        rest = self._buffer[self._at :]
        # Doubling keeps the repeated attempts on one long object linear in all.
        more = self._text.read(max(limits.MIB, min(len(rest), limits.MAX_LINE + 1 - len(rest))))
        self._lines_before += self._buffer.count("\n", 0, self._at)
        self._buffer, self._at = rest + more, 0
        return bool(more)

    def _line(self, position: int) -> int:
        return self._lines_before + self._buffer.count("\n", 0, position) + 1

    def _error(self, position: int, reason: str) -> InputError:
        return self._file.error(self._line(position), reason)


class NotARow(ValueError):
    """Its message follows "Line N of FILE"."""


def parse_line(raw: bytes, file: TextFile) -> dict[str, Any] | None:
    """The object on a line, or None if the line is blank."""
    try:
        if len(raw) > limits.MAX_LINE:
            raise NotARow(too_long())
        # Files joined with `cat` have a byte-order mark wherever one began.
        line = raw.decode(errors="surrogateescape").removeprefix("\ufeff")
        if not line.strip():
            return None
        record: dict[str, Any] = _decoder.decode(line)
        _check(record, line, file)
    except (ValueError, RecursionError) as error:
        raise NotARow(_explain(error)) from None
    return record


def json_line(record: dict[str, Any]) -> bytes:
    return f"{escape_surrogates(to_json(record))}\n".encode()


def _check(record: Any, text: str, file: TextFile) -> None:
    if not is_decoded(text):
        raise NotARow(file.not_decodable())
    if type(record) is not dict:
        raise NotARow('holds a value that is not an object. A row looks like {"text": "..."}.')
    is_nested = text.find("{", 1) > 0 or "[" in text  # finding is far quicker than counting
    if is_nested and text.count("[") + text.count("{") > limits.MAX_DEPTH and _is_too_deep(record):
        raise RecursionError


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(limits.MAX_DEPTH):
        level = [
            item
            for parent in level
            for item in (parent.values() if type(parent) is dict else parent)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return False
    return True


def _explain(error: Exception) -> str:
    if isinstance(error, NotARow):
        return str(error)
    if isinstance(error, RecursionError):
        return f"is nested more deeply than the limit of {limits.MAX_DEPTH}."
    if isinstance(error, json.JSONDecodeError):
        if error.doc.startswith(("```", "//", "/*", "#"), error.pos):
            return "has a comment or a Markdown fence, which JSON does not allow."
        return f"is not valid JSON ({error.msg.removesuffix(' at')}, column {error.colno})."
    return "holds a number too large to read."
