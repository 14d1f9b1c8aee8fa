"""Reading a few values from each row of many files, going on past damaged lines.

`open_table` is for a table that is read several times and must be sound before money is spent.
This is for gigabytes of stored replies: it keeps no copy, and converts only what is asked for.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core, limits, tables
from rowpack.errors import ArgumentError, InputError
from rowpack.parsing import split_path
from rowpack.reparsing.summary import ReparseSummary
from rowpack.storage import FileName
from rowpack.tables import Located, ReadOptions

_T = TypeVar("_T")
#: What each line of JSON must be, if not just any object.
Content = Literal["replies", "requests"] | None
#: A column, and the steps inside it.
_Path = list[str]

_ID_NAMES = ("custom_id", "key", "id")
_KEYS_SEARCHED = 1000
_NOT_A_REPLY = re.compile(r"(?i)(^|[._])(prompt|request|input|question|system|id|key)($|\.)")


@dataclass
class FileChunk:
    """Some rows of one file."""

    file: Located
    #: Whether the file's positions are lines or rows.
    unit: str
    #: `entry` is a row's position in the whole input, from 0, and a skipped line keeps its own.
    #: `line` is its position in the file, from 1. The other columns are the values asked for.
    columns: dict[str, pa.Array]
    #: How many rows and skipped lines it has.
    entries: int
    #: How many positions it covers, if `line` counts from its own start and not the file's.
    lines: int = 0
    #: The position and the trouble of its first few skipped lines.
    skipped: list[tuple[int, str]] = field(default_factory=list)
    #: For values that are text taken from JSON: the names of the types that could hold them.
    json_types: dict[str, list[str]] = field(default_factory=dict)
    #: How much of the whole input has been read, from 0 to 1.
    done: float = 0

    def __len__(self) -> int:
        return len(self.columns["entry"])

    def part(self, start: int, rows: int) -> "FileChunk":
        columns = {name: column.slice(start, rows) for name, column in self.columns.items()}
        return replace(self, columns=columns)

    def message(self, line: int, trouble: str) -> str:
        return f"{self.unit} {line} of {self.file.label} {trouble}"

    def count_skipped(self, summary: ReparseSummary) -> None:
        messages = (self.message(*skipped) for skipped in self.skipped)
        summary.add_skipped(self.entries - len(self), messages)


class ThreadPool:
    """Threads that share out work. The core lets go of the GIL, so they run at once."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads)
        self._ahead = threads + 1

    def in_order(self, tasks: Iterable[Callable[[], _T]]) -> Iterator[_T]:
        """The results. Unlike `Executor.map`, it takes only a few tasks ahead."""
        waiting: deque[Future[_T]] = deque()
        for task in tasks:
            waiting.append(self._pool.submit(task))
            if len(waiting) > self._ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def locate_files(
    names: Sequence[FileName], options: ReadOptions, cleanup: ExitStack, notes: dict[str, None]
) -> list[Located]:
    files = []
    for name in names:
        try:
            files.append(file := tables.locate(name, options, cleanup))
        except tables.EmptyFile as error:
            if len(names) == 1:
                raise
            notes[str(error)] = None  # a job often leaves an empty part
            continue
        if file.text and file.is_json:
            file.text.assume_unicode()
    return files


class FileScanner:
    """Passes over `files`. `paths` maps a name for each value to its column or path."""

    def __init__(
        self,
        files: Sequence[Located],
        options: ReadOptions,
        pool: ThreadPool,
        content: Content,
        paths: Mapping[str, str] | None = None,
        with_id: bool = False,
    ) -> None:
        self.files, self._options, self._pool = files, options, pool
        self._content, self._paths, self._with_id = content, dict(paths or {}), with_id
        self._header = [self._paths[name] for name in ("text", "m") if name in self._paths]
        self.notes: dict[str, None] = {}

    def chunks(
        self, as_json: Sequence[str] = (), only: Located | None = None
    ) -> Iterator[FileChunk]:
        """The values named in `as_json` keep the quotes of their strings."""
        file, entries, lines = None, 0, 0
        for chunk in self._pool.in_order(self._tasks([only] if only else self.files, as_json)):
            if chunk.file is not file:
                file, lines = chunk.file, 0
            for name, before in (("entry", entries), ("line", lines)):
                chunk.columns[name] = pc.add(chunk.columns[name], tables.one_number(before))
            chunk.skipped = [(lines + line, trouble) for line, trouble in chunk.skipped]
            entries, lines = entries + chunk.entries, lines + chunk.lines
            yield chunk

    def first_row(self, file: Located) -> dict[str, Any]:
        if file.is_json:
            return next((record for record, _ in self._json_reader(file).records()), {})
        with tables.open_located(file, self._options, self._header) as source:
            return next((batch[:1].to_pylist()[0] for batch in source.batches()), {})

    def check_paths_exist(self) -> None:
        """Providers' lines differ, so a column need only be in one of their files."""
        names: dict[str, None] = {}
        for file in self.files if self._paths else []:
            names |= dict.fromkeys(self._keys(file))
        for path in self._paths.values():
            _find(path, list(names))

    def _tasks(
        self, files: Sequence[Located], as_json: Sequence[str]
    ) -> Iterator[Callable[[], FileChunk]]:
        def finish(task: Callable[[], FileChunk], done: float) -> FileChunk:
            chunk = task()
            chunk.done = done
            return chunk

        sizes = [file.path.stat().st_size for file in files]
        before, total = 0, sum(sizes)
        for file, size in zip(files, sizes, strict=True):
            read = self._json_tasks if file.is_json else self._table_tasks
            for task, share in read(file, as_json):
                yield partial(finish, task, (before + share * size) / total)
            before += size

    def _json_tasks(
        self, file: Located, as_json: Sequence[str]
    ) -> Iterator[tuple[Callable[[], FileChunk], float]]:
        assert file.text
        paths = self._find_all(file, self._keys(file)) if self._paths else {}
        wanted = [(path, name in as_json) for name, path in paths.items()]
        reader = _core.LineReader(wanted, self._content, limits.MAX_LINE)
        objects = self._json_reader(file)
        unit = "Line" if objects.has_a_row_per_line() else "Row"

        def read(block: bytes) -> FileChunk:
            lines = reader.read(block)
            rows = _batch(lines.table)
            names = rows.schema.names[: rows.num_columns - len(paths)] + list(paths)
            columns = dict(zip(names, rows.columns, strict=True))
            skipped = [(n, self._trouble(block[at:end], file)) for n, at, end in lines.skipped]
            types = dict(zip(paths, lines.types, strict=True))
            return FileChunk(file, unit, columns, lines.entries, lines.lines, skipped, types)

        for block in file.text.blocks() if unit == "Line" else _as_lines(objects):
            yield partial(read, block), file.text.share_read()

    def _table_tasks(
        self, file: Located, as_json: Sequence[str]
    ) -> Iterator[tuple[Callable[[], FileChunk], float]]:
        def take_values(chunk: FileChunk, cells: Mapping[str, pa.Array]) -> FileChunk:
            for name, (column, *steps) in paths.items():
                try:
                    chunk.columns[name], types = _follow(cells[column], steps, name in as_json)
                except (ArgumentError, pa.ArrowInvalid) as error:
                    raise InputError(f"{file.label} is damaged: {error}") from None
                if types is not None:
                    chunk.json_types[name] = types
            return chunk

        with tables.open_located(file, self._options, self._header) as source:
            paths = self._find_all(file, source.names)
            names = list(dict.fromkeys(path[0] for path in paths.values()))
            for chunk, cells, share in _table_chunks(file, source, names):
                yield partial(take_values, chunk, dict(zip(names, cells, strict=True))), share
            self.notes |= dict.fromkeys(source.notes)

    def _json_reader(self, file: Located) -> tables.JsonReader:
        def is_row(whole: dict[str, Any]) -> bool:
            if self._content:
                return has_shape(whole, self._content)
            return _is_found(self._header[0], list(whole))

        assert file.text
        return tables.JsonReader(file.text, file.format, is_row, lambda line, trouble: None)

    def _keys(self, file: Located) -> list[str]:
        """Rows may lack a key, so this reads on until each that is wanted has been seen."""
        keys: dict[str, None] = {}
        records = self._json_reader(file).records()
        for record, _ in islice(records, _KEYS_SEARCHED if self._content else None):
            if not keys.keys() >= record.keys():
                keys |= dict.fromkeys(record)
                is_enough = all(_is_found(path, list(keys)) for path in self._paths.values())
                if is_enough or len(keys) > _KEYS_SEARCHED:
                    break
        return list(keys)

    def _find_all(self, file: Located, names: list[str]) -> dict[str, _Path]:
        found = {}
        for name, path in self._paths.items():
            try:
                found[name] = _find(path, names)
            except ArgumentError as error:
                if names and not self._content:
                    raise InputError(f"{file.label}: {error}") from None
                found[name] = split_path(path)
        if self._with_id:
            ids = [name for name in _ID_NAMES if not names or _is_found(name, names)]
            if not ids:
                raise InputError(
                    f"{file.label} has no column custom_id, key or id, to match requests by."
                )
            found["id"] = _find(ids[0], names or ids)
        return found

    def _trouble(self, line: bytes, file: Located) -> str:
        """Why the core left a line out."""
        assert file.text
        try:
            record = tables.parse_line(line, file.text) or {}
        except tables.NotARow as error:
            return str(error)
        if self._content is None:
            return "holds a number too large to read."
        if self._content == "requests":
            return "is not a request. One has a custom_id or a key, and a body with messages."
        if has_shape(record, "requests"):
            return "is a request, not a reply. Name its file with --requests."
        return f"is not a reply of any provider that rowpack knows. {suggest_column(record)}"


def has_shape(record: dict[str, Any], content: Content) -> bool:
    return not _core.LineReader([], content, limits.MAX_LINE).read(tables.json_line(record)).skipped


def value_at(record: dict[str, Any], path: str) -> tuple[str | None, list[str]]:
    """The text at a path of a row, and the types that could hold it."""
    with suppress(ArgumentError):
        reader = _core.LineReader([(_find(path, list(record)), False)], None, limits.MAX_LINE)
        lines = reader.read(tables.json_line(record))
        for text in _batch(lines.table).column(2).to_pylist():
            return text, lines.types[0]
    return None, []


def suggest_column(record: dict[str, Any]) -> str:
    likely = likeliest_path(record)
    return "Say where the replies are, with --column NAME." + (
        f" The likeliest is --column {likely}" if likely else ""
    )


def likeliest_path(record: dict[str, Any]) -> str:
    """The path of the longest text in a row that does not look like its prompt or its id."""

    def texts(value: Any, path: tuple[str, ...]) -> Iterator[tuple[bool, int, str]]:
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from texts(item, (*path, str(key)))
        elif isinstance(value, str) and value:
            dotted = ".".join(path)
            yield not _NOT_A_REPLY.search(dotted), len(value), dotted

    return max(texts(record, ()), default=(False, 0, ""))[2]


def _find(path: str, names: Sequence[str]) -> _Path:
    """A column whose own name has dots in it wins over a path."""
    try:
        return [tables.find_column(path, names)]
    except ArgumentError:
        if not any(mark in path for mark in "./["):
            raise
    first, *steps = split_path(path)
    return [tables.find_column(first, names), *steps]


def _is_found(path: str, names: Sequence[str]) -> bool:
    with suppress(ArgumentError):
        return bool(_find(path, names))
    return False


def _batch(table: _core.Table) -> pa.RecordBatch:
    return pa.RecordBatchReader.from_stream(table).read_next_batch()


def _as_lines(objects: tables.JsonReader) -> Iterator[bytes]:
    """JSON that is laid out some other way, as blocks of lines."""
    block = bytearray()
    for record, _ in objects.records():
        block += tables.json_line(record)
        if len(block) >= limits.BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def _table_chunks(
    file: Located, source: tables.Source, names: list[str]
) -> Iterator[tuple[FileChunk, list[pa.Array], float]]:
    """Chunks with no values yet, their cells, and how much of the file has been read."""
    if isinstance(source, tables.DelimitedSource):
        assert file.text
        for rows, faults in source.rows_and_faults([source.names.index(name) for name in names]):
            positions = {"entry": rows["entry"], "line": rows["line"]}
            chunk = FileChunk(file, "Line", positions, len(rows) + len(faults), skipped=faults)
            yield chunk, rows.columns[2:], file.text.share_read()
        return
    done = read = 0
    source.batch_bytes = limits.BLOCK_BYTES
    one, size = tables.one_number(1), file.path.stat().st_size
    for batch in source.batches(names):
        lines = pc.cumulative_sum(pa.repeat(one, len(batch)))
        positions = {"entry": pc.subtract(lines, one), "line": lines}
        done, read = done + len(batch), read + tables.size_of(batch)
        share = done / source.rows if source.rows else min(1, read / size)
        yield FileChunk(file, "Row", positions, len(batch), len(batch)), batch.columns, share


def _follow(cells: pa.Array, steps: list[str], as_json: bool) -> tuple[pa.Array, list[str] | None]:
    """The values at `steps` in each cell, and their possible types if they are text from JSON."""
    if not steps:
        return cells, None
    cells = tables.plain(cells)
    while steps and pa.types.is_struct(cells.type) and cells.type.get_field_index(steps[0]) >= 0:
        cells, steps = tables.plain(pc.struct_field(cells, [steps[0]])), steps[1:]
    if not steps and (pa.types.is_temporal(cells.type) or tables.is_string(cells.type)):
        return cells, None
    documents = cells if tables.is_string(cells.type) else tables.json_text(cells)
    reader = _core.LineReader([(steps, as_json)], None, limits.MAX_LINE)
    lines = reader.read_cells(pa.table({"cells": documents}))
    return _batch(lines.table).column(2), lines.types[0]
