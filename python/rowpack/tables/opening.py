"""Finding and opening whatever a user calls a table."""

import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from rowpack.errors import InputError
from rowpack.files import temporary_space, without_edited_mark
from rowpack.tables import formats
from rowpack.tables.arrow_files import IpcSource, ParquetSource
from rowpack.tables.csv_files import DelimitedSource
from rowpack.tables.excel_files import ExcelSource
from rowpack.tables.formats import ReadOptions
from rowpack.tables.frames import RecordsSource, open_frame
from rowpack.tables.json_files import JsonSource
from rowpack.tables.many_files import FilesSource
from rowpack.tables.source import Source
from rowpack.tables.text import TextFile


class EmptyFile(InputError):
    """A file with no bytes in it."""


class Located(NamedTuple):
    """A file that can be read any number of times, and what it turned out to be."""

    path: Path
    label: str
    format: str
    #: Set for the text formats.
    text: TextFile | None
    is_copy: bool

    @property
    def is_json(self) -> bool:
        return self.format in ("json", "jsonl")


def open_table(
    source: Any,
    options: ReadOptions | None = None,
    wanted: Iterable[str] = (),
    output: str | os.PathLike[str] | None = None,
) -> Source:
    """A frame, an Arrow stream, a list of dicts, a dict of lists, files, or "-" for stdin.

    `wanted` are columns that the user has named. They tell the header from a title above it, and
    the sheet of data from a sheet of notes. A folder or a pattern never yields `output`.
    """
    if isinstance(source, Source):
        return source
    if isinstance(source, list | tuple) and not source:  # no row to say which columns it has
        return RecordsSource([], labels=wanted)
    options, names = options or ReadOptions(), list(wanted)
    if several := _several(source):

        def open_part(file: str) -> Source | None:
            with suppress(EmptyFile):  # a job often leaves an empty part
                return _open_file(file, options, names)
            return None

        files = list_files(several, os.fspath(output or "-"))
        return FilesSource(files, path_of(source), open_part, names)
    if isinstance(source, str | os.PathLike):
        return _open_file(os.fspath(source), options, names)
    return open_frame(source)


def path_of(source: Any) -> Path | None:
    """The file that an input is, or the folder that it lies in, whichever files are there today."""
    if not (several := _several(source)):
        return None if source == "-" else Path(source)
    starts = [
        re.split(r"[^/\\]*[*?\[]", name)[0] if _is_pattern(name) else name for name in several
    ]
    return Path(os.path.commonpath(list(map(os.path.abspath, starts))))


def _several(source: Any) -> list[str]:
    """The names in an input that is a folder, a pattern, or a list of `Path`s."""
    if isinstance(source, str | os.PathLike):
        name = os.path.expanduser(source)
        return [name] if os.path.isdir(name) or _is_pattern(name) else []
    is_paths = isinstance(source, list | tuple) and all(isinstance(f, PurePath) for f in source)
    return list(map(os.path.expanduser, source)) if is_paths else []


def _is_pattern(name: str) -> bool:
    return not os.path.exists(name) and "://" not in name and bool(re.search(r"[*?\[]", name))


def _open_file(name: str, options: ReadOptions, wanted: Sequence[str]) -> Source:
    with ExitStack() as cleanup:
        table = open_located(locate(name, options, cleanup), options, wanted)
        table.cleanup.enter_context(cleanup.pop_all())
    return table


def open_located(file: Located, options: ReadOptions, wanted: Sequence[str]) -> Source:
    source: Source
    if file.text is not None:
        if file.is_json:
            source = JsonSource(file.text, file.format, options, wanted)
        else:
            source = DelimitedSource(file.text, file.format, options, wanted)
        if note := file.text.encoding_note():
            source.note(note)
    elif file.format == "xlsx":
        source = ExcelSource(file.path, file.label, options, wanted)
    else:
        source = (ParquetSource if file.format == "parquet" else IpcSource)(file.path, file.label)
    source.path = None if file.is_copy else file.path
    source.format = source.format or file.format
    return source


def locate(name: str | os.PathLike[str], options: ReadOptions, cleanup: ExitStack) -> Located:
    """Find a file and its format. Content counts for more than the extension."""
    label = os.fspath(name)
    path = Path(os.path.expanduser(label))
    named = formats.by_flag(options.format)[0] if options.format else formats.by_name(path)[0]
    try:
        if is_copy := label == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to the standard input. Name a file instead.")
            path, label = _copy(sys.stdin.buffer, cleanup), "the standard input"
        elif path.is_dir():
            raise InputError(f"{label} is a folder. Name a file in it.")
        elif is_copy := not path.is_file():  # a pipe, or nothing
            with path.open("rb") as pipe:
                path = _copy(pipe, cleanup)
        with path.open("rb") as file:
            head = file.read(32)
    except FileNotFoundError:
        hint = " Download it first: rowpack reads local files." if "://" in label else ""
        raise InputError(f"There is no file {label}.{hint}") from None
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {label[:200]}: {cause}.") from None

    found = formats.by_content(head)
    compression = found if found in ("gzip", "zstd") else None
    text = TextFile(path.absolute(), label, compression, options.encoding)
    if compression and (found := formats.by_content(text.head)):
        raise InputError(f"{label} is a compressed {found} file. Unpack it first.")
    if found:
        return Located(path.absolute(), label, found, None, is_copy)
    if what := formats.foreign(text.head):
        raise InputError(f"{label} is {what}.")
    if not text.head:
        raise EmptyFile(f"{label} is empty.")
    return Located(path.absolute(), label, _text_format(text, named, options), text, is_copy)


def _text_format(text: TextFile, named: str | None, options: ReadOptions) -> str:
    start = text.head.decode(text.unicode_form, "replace")
    if start.count("\0") > 3 and start.count("\ufffd") > 3 and not options.encoding:
        raise InputError(f"{text.label} is not a table. The formats are {formats.KNOWN}.")
    if named is not None and named not in formats.TEXT_FORMATS and options.format:
        raise InputError(f"{text.label} is not in the {named} format.")
    if re.match(r"\s*<(!doctype|html|\?xml|table)", start, re.IGNORECASE):
        raise InputError(f"{text.label} is a web page or XML. Save the table as CSV or .xlsx.")
    if named in ("json", "jsonl") or (named and options.format):
        return named
    if re.match(r'\s*(\[\s*(\{|\]\s*$)|\{\s*"[^\n]*?"\s*:)', start):
        return "json"
    return "tsv" if named == "tsv" else "csv"


def _copy(stream: IO[bytes], cleanup: ExitStack) -> Path:
    with temporary_space():
        folder = tempfile.TemporaryDirectory(prefix="rowpack-", ignore_cleanup_errors=True)
        path = Path(cleanup.enter_context(folder)) / "input"
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    return path


def list_files(inputs: Sequence[str], output: str = "-") -> list[str]:
    """Each file once, in the order given, with `part-2` before `part-10` inside a folder.

    A folder or a pattern never yields `output`, its store or its edited copies, so that the same
    command can be run again.
    """
    written = None if output == "-" else os.path.realpath(os.path.expanduser(output))
    files: dict[str, str] = {}
    for given in inputs:
        name = os.path.expanduser(given)
        if os.path.isdir(name):
            found = _tables_in(name)
        elif _is_pattern(name):
            matches = sorted(glob.glob(name, recursive=True), key=_natural)
            found = [f for m in matches for f in (_tables_in(m) if os.path.isdir(m) else [m])]
        elif os.path.realpath(name) == written:
            raise InputError(f"{given} is both an input and the output. Choose another output.")
        else:
            found = [name]
        if written and found != [name]:
            own = (without_edited_mark(written), f"{written}.rowpack")
            found = [f for f in found if without_edited_mark(os.path.realpath(f)) not in own]
        if not found:
            raise InputError(f"No table was found at {given}. The formats are {formats.KNOWN}.")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _tables_in(folder: str) -> list[str]:
    """Leaves out hidden files, Spark's `_SUCCESS` and `_temporary`, and Excel's `~$` locks."""
    tables = [
        str(path)
        for path in Path(folder).rglob("*")
        if formats.by_name(path)[0]
        and path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    ]
    return sorted(tables, key=_natural)


def _natural(name: str) -> list[str | int]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
