"""How a CSV file is laid out, from its first lines, and what to say of a row that does not fit.

The standard library's parser finds the delimiter and the header. The core reads the rows, by the
same rules.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

from rowpack import limits
from rowpack.errors import InputError
from rowpack.outputs import has_guards
from rowpack.tables.formats import ReadOptions
from rowpack.tables.locating import Located
from rowpack.tables.names import (
    SAMPLE_ROWS,
    TextRow,
    find_header,
    has_all,
    name_columns,
    refuse_second_table,
    title_note,
)
from rowpack.tables.text import is_decoded, too_long
from rowpack.usage import counted

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_FENCE = "```"  # around a table that was copied out of a chat
_WHOLE_LINE = "\x1f"  # the delimiter of a file with one column


class _Split(NamedTuple):
    """The first rows of a file as one delimiter splits them."""

    delimiter: str
    rows: list[TextRow]
    header: int

    @property
    def names(self) -> Sequence[str]:
        return self.rows[self.header].cells

    def fit(self) -> tuple[float, int]:
        """The share of rows as wide as the header, and how early the header comes."""
        width = len(self.names)
        rows = [row for row in self.rows[self.header :] if row.filled]
        if width < 2 or not rows:
            return 0, 0
        return sum(len(row.cells) == width for row in rows) / len(rows), -self.header


class CsvHead:
    def __init__(self, located: Located, options: ReadOptions, wanted: Sequence[str]) -> None:
        file = located.text
        assert file
        self._file, self._options, self._wanted = file, options, wanted
        self._padded = False
        # The limit belongs to the whole process, so it is never lowered.
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL))

        split = self._choose_delimiter(located.format)
        self.delimiter = split.delimiter
        header, body = split.rows[split.header], split.rows[split.header :]
        self._first_line = header.line
        self._is_fenced = split.header > 0 and "".join(split.rows[0].cells).startswith(_FENCE)
        self._padded = len(header.filled) > 1 and all(
            cell.startswith(" ") for cell in header.cells[1:]
        )
        # A separator at the end of every line does not make a column.
        used = [index for row in body for index in row.filled]
        cells = [""] * len(header.cells) if options.header_line == 0 else self._header_cells()
        width = 1 + max((index for index in used if index < len(cells)), default=0)
        where = f"Line {header.line} of {file.label}"
        if options.header_line is None:
            refuse_second_table(split.rows, split.header, wanted, "line", file.label)
        #: Whether rowpack wrote the file, and may have put a `'` before cells that would run.
        self.has_guards = has_guards(located.origin, cells)
        self.names, unnamed = name_columns(cells[:width], where, options.rename_duplicates)
        #: The names that were made up for blank cells of the header.
        self.unnamed = unnamed if options.header_line != 0 else set()
        note = title_note(file.label, split.rows[: split.header], header, "line")
        self.notes = [note] if note else []

    @property
    def layout(self) -> dict[str, Any]:
        """For the core's reader."""
        return {
            "delimiter": self.delimiter,
            "quotes": self._options.quotes,
            "padded": self._padded and self.delimiter != " ",
            "fenced": self._is_fenced,
            "ragged": self._options.ragged,
            "lines_above": self._first_line - 1,
            "has_header": self._options.header_line != 0,
            "width": len(self.names),
            "longest_cell": limits.MAX_CELL,
            "longest_line": limits.MAX_LINE,
        }

    def ragged_note(self, count: int, first_line: int) -> str:
        verb = "Skipped" if self._options.ragged == "skip" else "Kept"
        return (
            f"{verb} {counted(count, 'row')} of {self._file.label} with too few "
            f"or too many cells, the first on line {first_line}."
        )

    def trouble(self, line: int, fault: str, number: int) -> str:
        if fault == "long line":
            raise self._file.error(line, too_long())
        if fault == "encoding":
            return self._file.not_decodable()
        return self._misfit(number) if fault == "width" else _explain(fault, line, number)

    def _misfit(self, cells: int) -> str:
        width = len(self.names)
        effect = "fill it with empty cells" if cells < width else "join the extra cells to the last"
        return (
            f"has {counted(cells, 'cell')}, but the header on line {self._first_line} has "
            f"{width}. Pass --ragged keep to {effect}, or --ragged skip to leave such rows out. "
            "If the header was misread, pass --header-line or --delimiter."
        )

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if self._options.quotes else csv.QUOTE_NONE,
            skipinitialspace=self._padded and delimiter != " ",
            strict=strict,
        )

    def _header_cells(self) -> list[str]:
        with closing(self._file.lines()) as lines:
            below = islice(lines, self._first_line - 1, None)
            reader = self._reader(below, self.delimiter, strict=True)
            try:
                cells: list[str] = next(reader)
            except csv.Error as error:
                end = self._first_line + reader.line_num - 1
                raise self._file.error(
                    self._first_line, _explain(_fault_of(error), self._first_line, end)
                ) from None
        if not is_decoded("".join(cells)):
            raise self._file.error(self._first_line, self._file.not_decodable())
        return cells

    def _choose_delimiter(self, format: str) -> _Split:
        start = self._options.header_line or 1
        lines = self._sample_lines(start)
        declared = self._options.delimiter
        if lines and (sep := _SEP_LINE.fullmatch(lines[0])):
            declared, lines, start = declared or sep[1], lines[1:], start + 1
        if not any(line.strip(",;\t\r\n ") for line in lines):
            raise InputError(
                f"{self._file.label} is empty" + (f" from line {start} on." if start > 1 else ".")
            )
        if declared:
            return self._read_sample(lines, start, declared)
        candidates = "\t,;|" if format == "tsv" else ",;\t|"
        splits = [self._read_sample(lines, start, delimiter) for delimiter in candidates]
        ranked = sorted((r for r in splits if r.fit()[0]), key=_Split.fit, reverse=True)
        ranked.append(self._read_sample(lines, start, _WHOLE_LINE))
        return next((r for r in ranked if has_all(self._wanted, r.names)), ranked[0])

    def _sample_lines(self, start: int) -> list[str]:
        sample: list[str] = []
        size = 0
        with closing(self._file.lines()) as lines:
            for line in islice(lines, start - 1, None):
                sample.append(line)
                size += len(line)
                if size > limits.MIB or len(sample) > 10 * SAMPLE_ROWS:
                    break
        return sample

    def _read_sample(self, lines: list[str], start: int, delimiter: str) -> _Split:
        reader = self._reader(lines, delimiter)
        rows: list[TextRow] = []
        line = start
        with suppress(csv.Error):  # reported, with its line, when the rows are read
            for cells in reader:
                if rows or cells:
                    rows.append(TextRow(line, cells[: limits.MAX_COLUMNS + 1]))
                line = start + reader.line_num
                if len(rows) == SAMPLE_ROWS:
                    break
        if self._options.header_line is None:
            header = find_header(rows, self._wanted)
        else:
            header = next((index for index, row in enumerate(rows) if row.filled), 0)
        return _Split(delimiter, rows or [TextRow(line, [""])], header)


def _fault_of(error: csv.Error) -> str:
    """The core's name for what the standard library found."""
    if "limit" in str(error):
        return "long cell"
    return "unclosed" if "end of data" in str(error) else "after quote"


def _explain(fault: str, start: int, end: int) -> str:
    if fault == "long cell":
        return (
            f"has a cell longer than the limit of {limits.MAX_CELL:,} characters. If a quote there "
            "is never closed, close it, or pass --no-quotes."
        )
    if fault == "unclosed":
        fault = "opens a quote that is never closed"
    else:
        fault = "has text after a closing quote" + (f" (on line {end})" if end > start else "")
    return (
        f'{fault}. Inside a quoted cell, a quote is written "". If quotes are ordinary '
        "characters in this file, pass --no-quotes."
    )
