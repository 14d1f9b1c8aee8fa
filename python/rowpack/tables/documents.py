"""Documents as a table: a row for each, with the columns `file` and `text`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from copy import copy
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from rowpack import limits
from rowpack.errors import InputError
from rowpack.files import Spool
from rowpack.storage import AnyPath, FileName, as_path, label_of
from rowpack.tables.document_text import SUFFIXES, Unreadable, text_in
from rowpack.tables.finding import is_table
from rowpack.tables.formats import ReadOptions
from rowpack.tables.locating import locate
from rowpack.tables.names import has_all
from rowpack.tables.source import LONG_TEXT, Source, select
from rowpack.tables.values import strings
from rowpack.usage import Routine, counted

_SCHEMA = pa.schema(
    [("file", pa.large_string()), pa.field("text", pa.large_string(), metadata=LONG_TEXT)]
)
_NAMED = 5
#: How far down a table's header is looked for.
_TITLE_LINES = 12


def is_document(file: FileName) -> bool:
    return as_path(file).name.lower().endswith(SUFFIXES)


def fit_documents(wanted: Sequence[str]) -> bool:
    return bool(wanted) and has_all(wanted, _SCHEMA.names)


def are_documents(files: Sequence[FileName], options: ReadOptions, wanted: Sequence[str]) -> bool:
    """For files that were named, or that match a pattern. A `.txt` file may be either."""
    says_table = replace(options, encoding=None) != ReadOptions()
    if says_table or not any(map(is_document, files)) or any(map(is_table, files)):
        return False
    if not all(as_path(file).name.lower().endswith(".txt") for file in files):
        return True
    fits = fit_documents(wanted)
    return fits and not any(_starts_as_table(file, options, wanted) for file in files[:_NAMED])


def _starts_as_table(file: FileName, options: ReadOptions, wanted: Sequence[str]) -> bool:
    """With JSON, with a header that has the wanted columns, or with two lines of tabbed cells."""
    if not as_path(file).is_file():  # a pipe can be read only once
        return True
    with ExitStack() as cleanup, suppress(InputError):
        located = locate(file, options, cleanup)
        if located.text is None or located.is_json:
            return True
        with closing(located.text.lines()) as all_lines:
            lines = [line.strip() for line in islice(all_lines, _TITLE_LINES)]
        tabs = [line.count("\t") for line in lines[:2]]
        headers = (re.split("[,;|\t]", line.replace('"', "")) for line in lines)
        return (len(tabs) == 2 and tabs[0] == tabs[1] > 0) or any(
            has_all(wanted, names) for names in headers
        )
    return False


class DocumentsSource(Source):
    """A text is taken when it is first needed, and kept on disk. So a trial reads few files."""

    def __init__(
        self,
        files: Sequence[FileName],
        path: AnyPath | None,
        encoding: str | None,
        left_out: list[str],
    ) -> None:
        super().__init__(_SCHEMA.names, len(files), path)
        self._files, self._encoding, self._spool = files, encoding, Spool()
        self.cleanup.callback(self._spool.close)
        self._tickets: dict[FileName, tuple[int, int] | None] = {}
        #: Why a file has no text, by its cell.
        self._faults: dict[str, str] = {}
        #: The files that each remark is true of.
        self._remarks: dict[str, list[str]] = {}
        self.roles, self.left_out, self.leaves_out = {"file": "file"}, left_out, True
        self.notes += [Routine(f"Found {counted(len(files), 'document')}."), *left_out]

    def faults(self, rows: pa.Table, columns: Sequence[str]) -> dict[int, str]:
        files = rows["file"].to_pylist() if self._faults and "text" in columns else ()
        return {row: self._faults[file] for row, file in enumerate(files) if file in self._faults}

    def _take(self, rows: Sequence[int]) -> Source:
        part = copy(self)
        part._files, part.rows = [self._files[row] for row in rows], len(rows)
        return part

    def _schema(self, columns: list[int]) -> pa.Schema:
        return select(_SCHEMA, columns)

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        names, texts, size = [], [], 0
        for number, file in enumerate(self._files, 1):
            names.append(_cell(file))
            texts.append(text := self._text(file) if 1 in columns else None)
            size += len(text or "")
            if size >= limits.BATCH_BYTES or number == self.rows:
                batch = pa.record_batch([strings(names), strings(texts)], schema=_SCHEMA)
                yield batch.select(columns)
                names, texts, size = [], [], 0
        for remark, files in self._remarks.items():
            more = f" and {len(files) - _NAMED:,} more" if len(files) > _NAMED else ""
            self.note(f"{', '.join(files[:_NAMED])}{more}: {remark}.")

    def _text(self, file: FileName) -> str | None:
        def remark(text: str) -> None:
            self._remarks.setdefault(text, []).append(_cell(file))

        if file not in self._tickets:
            try:
                text = text_in(file, self._encoding, remark)
                self._tickets[file] = self._spool.put(text.encode(errors="replace"))
            except Unreadable as fault:
                self._tickets[file], self._faults[_cell(file)] = None, f"{_cell(file)} {fault}"
        ticket = self._tickets[file]
        return None if ticket is None else self._spool.get(ticket).decode()


def _cell(file: FileName) -> str:
    """A name that is not UTF-8 is spelled out, so that it stays unlike any other."""
    return label_of(file).encode(errors="backslashreplace").decode()
