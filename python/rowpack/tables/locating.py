"""Finding a file, and telling its format from its content."""

import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from rowpack import limits
from rowpack.errors import InputError
from rowpack.files import temporary_space
from rowpack.storage import AnyPath, FileName, RemotePath, as_path, label_of
from rowpack.tables import formats
from rowpack.tables.finding import reaching
from rowpack.tables.formats import ReadOptions
from rowpack.tables.text import TextFile

_READ_LOCALLY = ("xlsx", "arrow", "arrows")


class EmptyFile(InputError):
    """A file with no bytes in it."""


class Located(NamedTuple):
    """A file that can be read any number of times, and what it turned out to be."""

    path: AnyPath
    label: str
    format: str
    #: Set for the text formats.
    text: TextFile | None
    #: The file that `path` is, or is a copy of. None for a pipe.
    origin: AnyPath | None

    @property
    def is_json(self) -> bool:
        return self.format in ("json", "jsonl")


def locate(name: FileName, options: ReadOptions, cleanup: ExitStack, copy: bool = False) -> Located:
    """Find a file and its format. Content counts for more than the extension.

    `copy` is for a file that will be read several times: a remote one is then fetched just once.
    """
    label, path = label_of(name), as_path(name)
    origin: AnyPath | None = path.absolute()
    named = formats.by_flag(options.format)[0] if options.format else formats.by_name(path.name)[0]
    with reaching(name):
        if name == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to the standard input. Name a file instead.")
            path, label, origin = _copy(sys.stdin.buffer, cleanup), "the standard input", None
        elif path.is_dir():
            raise InputError(f"{label} is a folder. Name a file in it.")
        elif not path.is_file():  # a pipe, or nothing
            with path.open("rb") as pipe:
                path, origin = _copy(pipe, cleanup), None
        with path.open("rb") as file:
            found = formats.by_content(file.read(32))
            if isinstance(path, RemotePath) and (copy or found in _READ_LOCALLY):
                file.seek(0)
                path = _copy(file, cleanup)

    path, compression = path.absolute(), found if found in formats.COMPRESSIONS else None
    text = TextFile(path, label, compression, options.encoding)
    if compression and (found := formats.by_content(text.head)):
        raise InputError(f"{label} is a compressed {found} file. Unpack it first.")
    if found:
        return Located(path, label, found, None, origin)
    if what := formats.foreign(text.head):
        raise InputError(f"{label} is {what}.")
    if not text.head:
        raise EmptyFile(f"{label} is empty.")
    return Located(path, label, _text_format(text, named, options), text, origin)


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
        copy = path.open("wb")
    with copy:
        while block := stream.read(limits.BLOCK_BYTES):
            with temporary_space():  # a fault in reading is no want of space
                copy.write(block)
                copy.flush()
    return path
