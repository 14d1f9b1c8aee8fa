"""Writing a new workbook of one sheet, and what any sheet's cells can hold."""

import datetime as dt
import errno
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import OutputError
from rowpack.tables.encoder import Encoder, runs_as_formula
from rowpack.tables.names import SAMPLE_ROWS
from rowpack.tables.source import LONG_TEXT, Source
from rowpack.tables.values import exact_text, is_json, plain
from rowpack.usage import counted

# XML cannot hold these, or in the case of CR would not give it back.
_CONTROLS = "\x00-\x08\x0b-\x1f\ufffe\uffff"
# Text that looks like the code for one of them needs a code itself.
_UNWRITABLE = re.compile(f"[{_CONTROLS}]|_(?=x[0-9A-Fa-f]{{4}}[_{_CONTROLS}])")
_NARROWEST, _WIDEST = 10, 60
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?")
_INSTEAD = "Write CSV or Parquet instead."
_MOST_DIGITS = 15


def why_sheet_cannot_hold(schema: pa.Schema, source: Source | None) -> str | None:
    """Why a sheet cannot hold this table, as far as can be told before the answers are in."""
    if len(schema) > limits.MAX_COLUMNS:
        return f"A sheet holds at most {limits.MAX_COLUMNS:,} columns. {_INSTEAD}"
    if source is None:
        return None
    if source.count() >= limits.EXCEL_ROWS:
        return _too_many_rows()
    done, kept = 0, {field.name for field in schema if field.metadata != LONG_TEXT}
    for batch in source.batches([name for name in source.names if name in kept]):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if reason := _too_long(name, exact_text(column), done):
                return reason
        done += batch.num_rows
    return None


def _too_many_rows() -> str:
    return f"A sheet holds at most {limits.EXCEL_ROWS - 1:,} rows under its header. {_INSTEAD}"


def _long_rows(text: pa.Array) -> list[int]:
    rows = pc.indices_nonzero(pc.greater(pc.binary_length(text), limits.EXCEL_CELL)).to_pylist()
    return [n for n in rows if len(text[n].as_py().encode("utf-16-le")) > 2 * limits.EXCEL_CELL]


def _too_long(name: str, text: pa.Array, rows_before: int) -> str | None:
    if not (rows := _long_rows(text)):
        return None
    return (
        f"Row {rows_before + rows[0] + 1:,} of the column {name!r} is longer than "
        f"the {limits.EXCEL_CELL:,} characters that Excel allows in a cell. {_INSTEAD}"
    )


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Where lxml is installed, openpyxl writes through it, and a full disk is its `IO_ENOSPC`."""
    try:
        yield
    except Exception as error:
        if str(error).startswith("IO_") and (code := getattr(errno, str(error)[3:], 0)):
            raise OSError(code, os.strerror(code)) from None
        raise


class ExcelEncoder(Encoder):
    def start(self) -> None:
        import openpyxl
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.cell.rich_text import CellRichText

        self._workbook = openpyxl.Workbook(write_only=True)
        self._sheet = self._workbook.create_sheet(re.sub(r"[][\\*?:/]", " ", self.style.sheet)[:31])
        self._sheet.freeze_panes = "A2"
        self._new_cell, self._uncut = WriteOnlyCell, CellRichText
        self._rows = self._left_out = 0
        self._has_header = False

    def _write_header(self, columns: Sequence[pa.Array]) -> None:
        """Widths come first in the file, so they go by the first rows."""
        from openpyxl.utils import get_column_letter

        for number, (name, column) in enumerate(zip_longest(self.header(), columns), 1):
            texts = [] if column is None else exact_text(column[:SAMPLE_ROWS]).to_pylist()
            width = max(_NARROWEST, *(len(text or "") + 2 for text in [name, *texts]))
            dimensions = self._sheet.column_dimensions[get_column_letter(number)]
            dimensions.width = min(width, _WIDEST)
            dimensions.hidden = self.schema.names[number - 1] in self.style.hidden
        self._sheet.append(self._cells("", pa.array(self.header(), pa.string())))
        self._has_header = True

    @_as_os_errors()
    def write(self, batch: pa.RecordBatch) -> None:
        if self._rows + batch.num_rows >= limits.EXCEL_ROWS:
            raise OutputError(_too_many_rows())
        columns = list(map(self._fitted, self.schema, batch.columns))
        if not self._has_header:
            self._write_header(columns)
        for row in zip(*map(self._cells, self.schema.names, columns), strict=True):
            self._sheet.append(list(map(self._wrapped, row)) if self.style.wraps else row)
        self._rows += batch.num_rows

    def _fitted(self, field: pa.Field, column: pa.Array) -> pa.Array:
        if field.metadata != LONG_TEXT or not (rows := set(_long_rows(exact_text(column)))):
            return column
        self._left_out += len(rows)
        self.notes[:] = [
            f"Left out {counted(self._left_out, 'text')} too long for a workbook's cell. CSV and "
            "Parquet hold any length."
        ]
        kept = [None if row in rows else row for row in range(len(column))]
        return column.take(pa.array(kept, pa.int64()))

    @_as_os_errors()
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
        fitting = (
            (name, choices)
            for name, choices in self.style.choices.items()
            if name in self.schema.names and len(choices) <= limits.MAX_COLUMNS
        )
        for row, (name, choices) in enumerate(fitting, 1):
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
        text = cell_text(name, column := plain(column), self._rows)
        formulas = runs_as_formula(text)
        flags = [False] * len(text) if formulas is None else formulas.to_pylist()
        values = cell_values(column, text, dated=name in self.style.dated)
        codes = self.style.number_formats.get(name, [])[self._rows : self._rows + len(column)]
        cells = zip_longest(values, text.to_pylist(), flags, codes)
        return [
            self._text_cell(shown, is_formula)
            if value is None
            else self._cell(value, code or "General")
            for value, shown, is_formula, code in cells
        ]

    def _wrapped(self, value: Any) -> Any:
        from openpyxl.styles import Alignment

        cell = value if hasattr(value, "alignment") else self._new_cell(self._sheet, value)
        cell.alignment = Alignment(wrap_text=True, vertical="top")
        return cell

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
        safe = escaped(text)
        if is_formula and not self.options.guard_formulas:
            return safe
        if not is_formula and text[0] not in "=#" and len(safe) <= limits.EXCEL_CELL:
            return safe
        # Left to itself, openpyxl makes formulas of "=...", errors of "#N/A", and cuts long text.
        is_long = len(safe) > limits.EXCEL_CELL
        cell = self._new_cell(self._sheet, self._uncut(safe) if is_long else safe)
        cell.data_type = "s"
        if is_formula:
            cell.quotePrefix = True  # it stays text even after the user edits the cell
            self.guarded += 1
        return cell


def escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def cell_text(name: str, column: pa.Array, rows_before: int) -> pa.Array:
    if reason := _too_long(name, text := exact_text(column), rows_before):
        raise OutputError(reason)
    return text


def cell_values(column: pa.Array, text: pa.Array, dated: bool) -> list[Any]:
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
