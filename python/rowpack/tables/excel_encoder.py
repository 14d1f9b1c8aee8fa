"""Writing an Excel workbook of one sheet."""

import datetime as dt
import json
import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import OutputError
from rowpack.tables import limits
from rowpack.tables.encoders import Encoder
from rowpack.tables.formulas import runs_as_formula
from rowpack.tables.source import Source
from rowpack.tables.values import exact_text, is_json, plain

# XML cannot hold these, or in the case of CR would not give it back.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?")
_INSTEAD = "Write CSV or Parquet instead."
_MOST_DIGITS = 15


def check_fit(schema: pa.Schema, source: Source | None) -> str | None:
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

        self._book = openpyxl.Workbook(write_only=True)
        self._sheet = self._book.create_sheet("Sheet1")
        self._sheet.freeze_panes = "A2"
        self._new_cell = WriteOnlyCell
        self._rows = 0
        self._sheet.append(self._cells("", pa.array(self.header(), pa.string())))

    def write(self, batch: pa.RecordBatch) -> None:
        if self._rows + batch.num_rows >= limits.EXCEL_ROWS:
            raise OutputError(_too_many_rows())
        for row in zip(*map(self._cells, self.schema.names, batch.columns), strict=True):
            self._sheet.append(row)
        self._rows += batch.num_rows

    def finish(self) -> None:
        self._book.save(self.stream)

    def abandon(self) -> None:
        with suppress(Exception):
            self._sheet.close()
        with suppress(Exception):
            self._sheet._writer.cleanup()  # the sheet's own temporary file

    def _cells(self, name: str, column: pa.Array) -> list[Any]:
        column = plain(column)
        text = exact_text(column)
        if reason := _too_long(name, text, self._rows):
            raise OutputError(reason)
        formulas = runs_as_formula(text)
        flags = [False] * len(text) if formulas is None else formulas.to_pylist()
        values = _values(column, text, dated=name in self.habits.dated)
        code = self.habits.number_formats.get(name, "General")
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
        cell = self._new_cell(self._sheet)
        cell._value, cell.data_type = escaped, "s"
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
