"""Each input file, made ready for the core, and the words for what goes wrong in it.

The core reads local JSON, CSV and Parquet by itself. Text that is remote, compressed or not UTF-8
is fed to it as bytes, and any other table as Arrow.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rowpack import _core
from rowpack.errors import ArgumentError, InputError
from rowpack.parsing.paths import split_path
from rowpack.reparsing.hints import suggest_column
from rowpack.storage import FileName, label_of, real_name
from rowpack.tables.formats import ReadOptions
from rowpack.tables.json_records import JsonReader, NotARow, json_line, parse_line
from rowpack.tables.locating import Located
from rowpack.tables.names import find_column
from rowpack.tables.text import TextFile

#: A column's position, and the steps inside it. A row of JSON is one column.
Place = tuple[int, list[str]]

_ID_NAMES = ("custom_id", "key", "id")
_KEYS_SEARCHED = 1000


class NativeInput(NamedTuple):
    """What the core is told of a file."""

    label: str
    size: int
    form: str
    #: A path, a `ParquetFile`, or a function that gives each part with the share read so far.
    origin: Any
    layout: Any
    text: Place | None
    m: Place | None
    id: Place | None
    kept: list[Place]


class Paths:
    """The columns or paths that are asked of every file. With no `text`, a row is a whole reply."""

    def __init__(
        self, text: str | None = None, m: str | None = None, kept: Sequence[str] = ()
    ) -> None:
        self.text, self.m, self.kept = text, m, kept
        self.header = [path for path in (text, m) if path]
        self.all = [*self.header, *kept]
        self._found: dict[tuple[str | None, ...], list[str] | None] = {}

    def find(self, path: str | None, names: Sequence[str]) -> list[str] | None:
        """As `find_path`, but None for what is not there. Many files have the same columns."""
        if path and (key := (path, *names)) not in self._found:
            self._found[key] = None
            with suppress(ArgumentError):
                self._found[key] = find_path(path, names)
        return self._found[key] if path else None

    def id(self, names: Sequence[str]) -> str | None:
        return next((name for name in _ID_NAMES if self.find(name, names)), None)


def find_path(path: str, names: Sequence[str]) -> list[str]:
    """A column, and the steps inside it. A column whose own name has dots wins over a path."""
    try:
        return [find_column(path, names)]
    except ArgumentError:
        if not any(mark in path for mark in "./["):
            raise
    first, *steps = split_path(path)
    return [find_column(first, names), *steps]


class Input:
    """One file. `names` are its columns, or the keys that its rows have been seen to have."""

    #: What a position in it is called.
    unit = "Row"

    def __init__(self, name: FileName, label: str, size: int, paths: Paths) -> None:
        self.name, self.label, self.size, self.paths = name, label, size, paths
        self.names: Sequence[str] = []
        self.notes: list[str] = []

    @property
    def identity(self) -> str:
        return real_name(self.name)

    def declared_type(self, path: str) -> Any:
        """The type of the values at a path, by name if the core knows it. None if they are JSON."""
        return None

    def source(self, id: str | None, kinds: Sequence[Any]) -> NativeInput:
        """`kinds` has the type of each kept column."""
        raise NotImplementedError

    def trouble(self, line: int, cause: Any, of_requests: bool) -> str:
        """Why the core left a line out."""
        raise NotImplementedError

    def _steps(self, path: str) -> list[str]:
        if found := self.paths.find(path, self.names):
            return found
        return split_path(path)

    def _source(
        self, form: str, origin: Any, layout: Any, id: str | None, place: Callable[[str], Place]
    ) -> NativeInput:
        label, paths = self.label.encode(errors="replace").decode(), self.paths
        text, m, own_id = (place(path) if path else None for path in (paths.text, paths.m, id))
        kept = list(map(place, paths.kept))
        return NativeInput(label, self.size, form, origin, layout, text, m, own_id, kept)


class JsonInput(Input):
    def __init__(
        self, name: FileName, size: int, paths: Paths, located: Callable[[], Located]
    ) -> None:
        super().__init__(name, label_of(name), size, paths)
        self._locate = located
        self.first: _core.FirstRow
        self._origin: Any = name

    def take(self, first: _core.FirstRow, is_line: bool) -> None:
        self.first, self.names = first, first.keys
        self.unit = "Line" if is_line else "Row"

    def is_row(self, row: _core.FirstRow) -> bool:
        """Whether an object is a row, and not something that holds the table."""
        if self.paths.text:
            return bool(self.paths.find(self.paths.text, row.keys))
        return row.is_reply or row.is_request

    def look_closer(self) -> None:
        """For a file that does not plainly start with a row that has all that is asked of it."""
        reader, text, keys = self._reader(), self._text, dict[str, None]()
        self.label, first = text.label, None
        # Rows may lack a key, so this reads on until each that is wanted has been seen.
        for record, _ in islice(reader.records(), None if self.paths.text else _KEYS_SEARCHED):
            first = first or _core.FirstRow(json_line(record))
            keys |= dict.fromkeys(record)
            is_enough = all(self.paths.find(path, list(keys)) for path in self.paths.all)
            if is_enough or len(keys) > _KEYS_SEARCHED:
                break
        self.take(first or _core.FirstRow(b"{}"), reader.has_a_row_per_line())
        self.names = list(keys)
        if reader.note:  # one object holds the table
            self._origin = self._unwrapped
        else:
            self._origin = origin_of(text, text.blocks if self.unit == "Line" else text.utf8)

    def first_row(self) -> dict[str, Any]:
        return next((record for record, _ in self._reader().records()), {})

    def source(self, id: str | None, kinds: Sequence[Any]) -> NativeInput:
        form = "lines" if self.unit == "Line" or self._origin == self._unwrapped else "document"
        return self._source(form, self._origin, None, id, lambda path: (0, self._steps(path)))

    def trouble(self, line: int, cause: Any, of_requests: bool) -> str:
        try:
            record = parse_line(cause, self._text) or {}
        except NotARow as error:
            return str(error)
        if self.paths.text:
            return "holds a number too large to read."
        if of_requests:
            return "is not a request. One has a custom_id or a key, and a body with messages."
        if _core.FirstRow(cause).is_request:
            return "is a request, not a reply. Name its file with --requests."
        return f"is not a reply of any provider that rowpack knows. {suggest_column(record)}"

    def explain_damage(self) -> None:
        """Raises an error that says where a document stops making sense."""
        for _ in self._reader().records():
            pass
        raise InputError(f"{self.label} is not an array of objects, or objects one after another.")

    @cached_property
    def _located(self) -> Located:
        return self._locate()

    @property
    def _text(self) -> TextFile:
        assert self._located.text
        self._located.text.assume_unicode()
        return self._located.text

    def _reader(self) -> JsonReader:
        def is_row(whole: dict[str, Any]) -> bool:
            return self.is_row(_core.FirstRow(json_line(whole)))

        return JsonReader(self._text, self._located.format, is_row, lambda line, trouble: None)

    def _unwrapped(self) -> Iterator[tuple[bytes, float]]:
        yield b"".join(json_line(record) for record, _ in self._reader().records()), 1.0


class CsvInput(Input):
    unit = "Line"

    def __init__(self, name: FileName, file: Located, paths: Paths, options: ReadOptions) -> None:
        from rowpack.tables.csv_head import CsvHead

        super().__init__(name, file.label, file.path.stat().st_size, paths)
        assert file.text
        self.head, self._text = CsvHead(file, options, paths.header), file.text
        self.names = self.head.names
        self.notes = list(filter(None, [*self.head.notes, file.text.encoding_note()]))

    def declared_type(self, path: str) -> Any:
        return "string" if len(self._steps(path)) == 1 else None

    def source(self, id: str | None, kinds: Sequence[Any]) -> NativeInput:
        def place(path: str) -> Place:
            column, *steps = self._steps(path)
            return self.names.index(column), steps

        text, layout = self._text, self.head.layout
        # The core would take a byte-order mark for part of the first cell.
        has_mark = text.encoding == "utf-8-sig" and text.head.startswith(b"\xef\xbb\xbf")
        origin = _fed(text, text.utf8) if has_mark else origin_of(text, text.utf8)
        return self._source("csv", origin, layout, id, place)

    def trouble(self, line: int, cause: Any, of_requests: bool) -> str:
        return self.head.trouble(line, *cause)


class ParquetInput(Input):
    """A local file whose wanted columns are flat, and compressed in a way that the core reads."""

    def __init__(self, name: FileName, file: Located, paths: Paths) -> None:
        super().__init__(name, file.label, file.path.stat().st_size, paths)
        self._file = _core.ParquetFile.open(str(file.path)) if isinstance(file.path, Path) else None
        columns = self._file.columns() if self._file else []
        self.names = [column for column, _ in columns]
        self._leaves = {column: leaf for column, leaf in columns if leaf}

    @property
    def is_readable(self) -> bool:
        asked = (*self.paths.all, self.paths.id(self.names))
        found = filter(None, (self.paths.find(path, self.names) for path in asked))
        return bool(self._file) and all(column in self._leaves for column, *_ in found)

    def declared_type(self, path: str) -> Any:
        column, *steps = self._steps(path)
        return None if steps else self._leaves[column][1]

    def source(self, id: str | None, kinds: Sequence[Any]) -> NativeInput:
        leaves: list[int] = []

        def place(path: str) -> Place:
            column, *steps = self._steps(path)
            if (leaf := self._leaves[column][0]) not in leaves:
                leaves.append(leaf)
            return leaves.index(leaf), steps

        return self._source("parquet", self._file, leaves, id, place)


def origin_of(text: TextFile, parts: Callable[[], Iterator[bytes]]) -> Any:
    """A file's path, if the core can read it as it lies."""
    if isinstance(text.path, Path) and text.encoding in ("utf-8", "utf-8-sig"):
        with text.path.open("rb") as file:
            if file.read(len(text.head)) == text.head:  # not compressed
                return text.path
    return _fed(text, parts)


def _fed(text: TextFile, parts: Callable[[], Iterator[bytes]]) -> Any:
    return lambda: ((part, text.share_read()) for part in parts())
