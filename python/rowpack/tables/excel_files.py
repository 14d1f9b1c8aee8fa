"""Reading one sheet of a workbook as a table, and writing a workbook of one sheet."""

import datetime as dt
import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import InputError, OutputError, RowpackError
from rowpack.tables.encoder import Encoder, runs_as_formula
from rowpack.tables.formats import ReadOptions
from rowpack.tables.names import (
    SAMPLE_ROWS,
    TextRow,
    find_column,
    find_header,
    has_all,
    listed,
    name_columns,
    title_note,
)
from rowpack.tables.source import Source
from rowpack.tables.untyped import UntypedSource
from rowpack.tables.values import exact_text, is_json, plain, text_of
from rowpack.tables.workbooks import Merge, Sheet, SheetRow, open_sheets

# XML cannot hold these, or in the case of CR would not give it back.
_CONTROLS = "\x00-\x08\x0b-\x1f\ufffe\uffff"
# Text that looks like the code for one of them needs a code itself.
_UNWRITABLE = re.compile(f"[{_CONTROLS}]|_(?=x[0-9A-Fa-f]{{4}}[_{_CONTROLS}])")
_NARROWEST, _WIDEST = 10, 60
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?")
_INSTEAD = "Write CSV or Parquet instead."
_MOST_DIGITS = 15


class ExcelSource(UntypedSource):
    def __init__(self, path: Path, label: str, options: ReadOptions, wanted: Sequence[str]) -> None:
        super().__init__(label)
        self._options, self._wanted = options, wanted
        self._formats: dict[int, str] = {}
        self.leaves_out = True  # formulas and styles, if nothing else
        try:
            with path.open("rb") as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions that are not read
                sheets = open_sheets(file, label, self.note)
                self.style.sheet = title = self._choose_sheet(sheets)
                self._read(sheets[title], title)
        except RowpackError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged file
            raise InputError(f"{label} is damaged, and cannot be read: {error}") from error

    def _choose_sheet(self, sheets: dict[str, Sheet]) -> str:
        titles, wanted = list(sheets), self._options.sheet
        if wanted is None:
            visible = [title for title in titles if sheets[title].is_visible]
            filled = [title for title in visible if next(_filled_rows(sheets[title]), None)]
            fitting = (title for title in filled if self._has_wanted(sheets[title]))
            title = next(chain(fitting, filled, titles))
            if others := [other for other in titles if other != title]:
                self.note(
                    f"Read the sheet {title!r} of {self._label}. For another ({listed(others)}), "
                    "pass --sheet."
                )
            return title
        wanted = str(wanted)
        if wanted not in sheets and wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
            return titles[int(wanted) - 1]
        try:
            return find_column(wanted, titles)
        except RowpackError:
            raise InputError(
                f"{self._label} has no sheet {wanted!r}. Its sheets are {listed(titles)}."
            ) from None

    def _has_wanted(self, sheet: Sheet) -> bool:
        sample = _as_grid(list(islice(_filled_rows(sheet), SAMPLE_ROWS)))
        return has_all(self._wanted, sample[find_header(sample, self._wanted)].cells)

    def _read(self, sheet: Sheet, title: str) -> None:
        chosen = self._options.header_line
        rows = dropwhile(lambda row: row[0] < (chosen or 0), _filled_rows(sheet))
        first = list(islice(rows, SAMPLE_ROWS))
        if not first:
            raise InputError(f"The sheet {title!r} of {self._label} is empty.")
        sample = _as_grid(first)
        header = sample[find_header(sample, self._wanted) if chosen is None else 0]
        if note := title_note(self._label, sample[: sample.index(header)], header, "row"):
            self.note(note)
        if chosen == 0:
            header = TextRow(0, [])
        body = (row for row in chain(first, rows) if row[0] > header.line)
        self._load(self._records(self._fill_merged(body, sheet.merges())))

        keys = sorted({*header.filled, *self._profiles})
        cells = [*header.cells, *[""] * (keys[-1] + 1 - len(header.cells))]
        where = f"Row {header.line} of {self._label}"
        names, unnamed = name_columns(cells, where, self._options.rename_duplicates)
        self._publish(keys, [names[key] for key in keys])
        self.style.unnamed = unnamed if chosen != 0 else set()
        self.style.number_formats = {names[key]: code for key, code in self._formats.items()}

    def _records(self, rows: Iterator[SheetRow]) -> Iterator[tuple[dict[int, Any], int]]:
        for _, values, formats in rows:
            for column, code in formats.items():
                # A column keeps its format only if it has just the one.
                if self._formats.setdefault(column, code) != code:
                    self._formats[column] = "General"
            yield values, sum(len(value) for value in values.values() if type(value) is str)

    def _fill_merged(self, rows: Iterator[SheetRow], merges: list[Merge]) -> Iterator[SheetRow]:
        """Give a cell that is merged downwards to each of its rows."""
        starting: dict[int, list[Merge]] = {}
        for merge in merges:
            starting.setdefault(merge.top, []).append(merge)
        #: By column, the last row of a merged cell and its value.
        carried: dict[int, tuple[int, Any]] = {}
        for number, values, formats in rows:
            carried = {column: held for column, held in carried.items() if held[0] >= number}
            if carried:
                values = {column: value for column, (_, value) in carried.items()} | values
                self.note(f"Gave each merged cell of {self._label} to all the rows that it spans.")
            for merge in starting.get(number, ()):
                if merge.column in values:
                    carried[merge.column] = merge.bottom, values[merge.column]
            yield number, values, formats


def _filled_rows(sheet: Sheet) -> Iterator[SheetRow]:
    for row in sheet.rows():
        if any(type(value) is not str or value.strip() for value in row[1].values()):
            yield row


def _as_grid(rows: list[SheetRow]) -> list[TextRow]:
    """The rows as text, with an empty row wherever there was a gap."""
    grid: list[TextRow] = []
    for number, values, _ in rows:
        if grid and grid[-1].line < number - 1:
            grid.append(TextRow(number - 1, []))
        grid.append(TextRow(number, [text_of(values.get(i)) or "" for i in range(max(values) + 1)]))
    return grid


def why_sheet_cannot_hold(schema: pa.Schema, source: Source | None) -> str | None:
    """Why a sheet cannot hold this table, as far as can be told before the answers are in."""
    if len(schema) > limits.MAX_COLUMNS:
        return f"A sheet holds at most {limits.MAX_COLUMNS:,} columns. {_INSTEAD}"
    if source is None:
        return None
    if source.count() >= limits.EXCEL_ROWS:
        return _too_many_rows()
    done = 0
    for batch in source.batches([name for name in source.names if name in schema.names]):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if reason := _too_long(name, exact_text(column), done):
                return reason
        done += batch.num_rows
    return None


def _too_many_rows() -> str:
    return f"A sheet holds at most {limits.EXCEL_ROWS - 1:,} rows under its header. {_INSTEAD}"


def _too_long(name: str, text: pa.Array, rows_before: int) -> str | None:
    is_long = pc.greater(pc.binary_length(text), limits.EXCEL_CELL)
    for index in pc.indices_nonzero(is_long).to_pylist():
        if len(text[index].as_py().encode("utf-16-le")) > 2 * limits.EXCEL_CELL:
            return (
                f"Row {rows_before + index + 1:,} of the column {name!r} is longer than "
                f"the {limits.EXCEL_CELL:,} characters that Excel allows in a cell. {_INSTEAD}"
            )
    return None


class ExcelEncoder(Encoder):
    def start(self) -> None:
        import openpyxl
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.cell.rich_text import CellRichText

        self._workbook = openpyxl.Workbook(write_only=True)
        self._sheet = self._workbook.create_sheet(re.sub(r"[][\\*?:/]", " ", self.style.sheet)[:31])
        self._sheet.freeze_panes = "A2"
        self._new_cell, self._uncut = WriteOnlyCell, CellRichText
        self._rows = 0
        self._has_header = False

    def _write_header(self, columns: Sequence[pa.Array]) -> None:
        """Widths come first in the file, so they go by the first rows."""
        from openpyxl.utils import get_column_letter

        for number, (name, column) in enumerate(zip_longest(self.header(), columns), 1):
            texts = [] if column is None else exact_text(column[:SAMPLE_ROWS]).to_pylist()
            width = max(_NARROWEST, *(len(text or "") + 2 for text in [name, *texts]))
            self._sheet.column_dimensions[get_column_letter(number)].width = min(width, _WIDEST)
        self._sheet.append(self._cells("", pa.array(self.header(), pa.string())))
        self._has_header = True

    def write(self, batch: pa.RecordBatch) -> None:
        if self._rows + batch.num_rows >= limits.EXCEL_ROWS:
            raise OutputError(_too_many_rows())
        if not self._has_header:
            self._write_header(batch.columns)
        for row in zip(*map(self._cells, self.schema.names, batch.columns), strict=True):
            self._sheet.append(row)
        self._rows += batch.num_rows

    def finish(self) -> None:
        from openpyxl.writer.excel import ExcelWriter

        if not self._has_header:
            self._write_header([])
        if self.style.choices:
            self._add_drop_downs()
        # `Workbook.save` leaves its archive open after a fault, to complain when it is collected.
        with zipfile.ZipFile(self.stream, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(self._workbook, archive).save()

    def _add_drop_downs(self) -> None:
        """The choices lie on a hidden sheet, since a list that is spelled out holds few."""
        from openpyxl.utils import get_column_letter
        from openpyxl.worksheet.datavalidation import DataValidation

        lists = self._workbook.create_sheet("Choices")
        lists.sheet_state = "hidden"
        for row, (name, choices) in enumerate(self.style.choices.items(), 1):
            lists.append(self._cells("", pa.array(choices, pa.string())))
            column = get_column_letter(self.schema.names.index(name) + 1)
            cells = f"Choices!$A${row}:${get_column_letter(len(choices))}${row}"
            rule = DataValidation(
                type="list", formula1=cells, sqref=f"{column}2:{column}{self._rows + 2}"
            )
            self._sheet.data_validations.append(rule)

    def abandon(self) -> None:
        with suppress(Exception):  # openpyxl removes the sheet's temporary file at exit
            self._sheet.close()

    def _cells(self, name: str, column: pa.Array) -> list[Any]:
        column = plain(column)
        text = exact_text(column)
        if reason := _too_long(name, text, self._rows):
            raise OutputError(reason)
        formulas = runs_as_formula(text)
        flags = [False] * len(text) if formulas is None else formulas.to_pylist()
        values = _values(column, text, dated=name in self.style.dated)
        code = self.style.number_formats.get(name, "General")
        return [
            self._text_cell(shown, is_formula) if value is None else self._cell(value, code)
            for value, shown, is_formula in zip(values, text.to_pylist(), flags, strict=True)
        ]

    def _cell(self, value: Any, code: str) -> Any:
        if code == "General" and type(value) is int and abs(value) >= 10**11:
            code = "0"  # or an id would show as 1.23E+11
        inexact = type(value) is float and float(f"{value:.16g}") != value
        if code == "General" and not inexact:
            return value
        cell = self._new_cell(self._sheet, value)
        if inexact:  # openpyxl would round it to 16 digits
            cell.value, cell.data_type = repr(value), "n"
        cell.number_format = code
        return cell

    def _text_cell(self, text: str | None, is_formula: bool) -> Any:
        if not text:
            return None
        escaped = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
        if is_formula and not self.options.guard_formulas:
            return escaped
        if not is_formula and text[0] not in "=#" and len(escaped) <= limits.EXCEL_CELL:
            return escaped
        # Left to itself, openpyxl makes formulas of "=...", errors of "#N/A", and cuts long text.
        is_long = len(escaped) > limits.EXCEL_CELL
        cell = self._new_cell(self._sheet, self._uncut(escaped) if is_long else escaped)
        cell.data_type = "s"
        if is_formula:
            cell.quotePrefix = True  # it stays text even after the user edits the cell
            self.guarded += 1
        return cell


def _values(column: pa.Array, text: pa.Array, dated: bool) -> list[Any]:
    """Each value that Excel can hold as it is, and None for one that must be text."""
    kind = column.type
    if is_json(kind):
        return [_json_value(value, dated) for value in column.storage.to_pylist()]
    if pa.types.is_floating(kind):
        return [_if_exact(value and float(value)) for value in text.to_pylist()]
    if pa.types.is_temporal(kind):
        with suppress(ValueError, OverflowError):  # nanoseconds, or a year that Python lacks
            return [_if_exact(value) for value in column.to_pylist()]
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return [_if_exact(value) for value in column.to_pylist()]
    return [None] * len(column)


def _json_value(text: str | None, dated: bool) -> Any:
    if text is None or text[0] in "[{":
        return None
    if not text.startswith('"'):
        return _if_exact(json.loads(text, parse_float=Decimal))
    if dated and (date := _ISO_DATE.fullmatch(text[1:-1])):
        with suppress(ValueError):
            return _if_exact((dt.datetime if date[1] else dt.date).fromisoformat(date[0]))
    return None


def _if_exact(value: Any) -> Any:
    if isinstance(value, int):
        return value if abs(value) < 10**_MOST_DIGITS else None
    if isinstance(value, Decimal):
        is_exact = abs(value) < 10**_MOST_DIGITS and Decimal(repr(float(value))) == value
        return float(value) if is_exact else None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dt.date):
        return value if value.year >= 1900 and getattr(value, "tzinfo", None) is None else None
    return value if isinstance(value, dt.time | dt.timedelta) else None
