"""Reading one sheet of an Excel workbook."""

import datetime as dt
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any

from rowpack.errors import InputError, RowpackError
from rowpack.tables import limits
from rowpack.tables.header import SAMPLE_ROWS, Row, find_header, name_columns, title_note
from rowpack.tables.loose import LooseSource
from rowpack.tables.names import find_column, has_all, listed
from rowpack.tables.options import ReadOptions
from rowpack.tables.values import text_of

_ZERO_PADDED = re.compile("0{2,}")
_ESCAPED = re.compile("_x(00[01][0-9A-F]|FFF[EF])_")
_UNCALCULATED = (
    "Some formulas in {} have never been calculated, and were read as text. For their values, "
    "open the workbook in a spreadsheet and save it."
)

#: A row's number, and the value and number format of each cell that has a value, by column.
_SheetRow = tuple[int, dict[int, Any], dict[int, str]]


class ExcelSource(LooseSource):
    def __init__(self, path: Path, label: str, options: ReadOptions, wanted: Sequence[str]) -> None:
        import openpyxl

        super().__init__(label)
        self._options, self._wanted = options, wanted
        self._formats: dict[int, str] = {}
        self.leaves_out = True  # formulas and styles, if nothing else
        try:
            with path.open("rb") as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions that are not read
                self._check_archive(file)
                load = partial(openpyxl.load_workbook, file, read_only=True, keep_links=False)
                self._book_of_formulas: Callable[[], Any] = cache(load)
                with closing(load(data_only=True)) as book:
                    self._read(self._choose_sheet(book))
        except RowpackError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged file
            raise InputError(f"{label} is damaged, and cannot be read: {error}") from error

    def _check_archive(self, file: IO[bytes]) -> None:
        members = zipfile.ZipFile(file).infolist()
        if not any(m.filename.startswith("xl/") and "workbook.xml" in m.filename for m in members):
            raise InputError(
                f"{self._label} is a zip archive, but not an .xlsx workbook. Unzip it, or save it "
                "as .xlsx or CSV."
            )
        # zipfile never gives more than a member's declared size.
        if (size := sum(member.file_size for member in members)) > limits.MAX_WORKBOOK:
            raise InputError(
                f"{self._label} unpacks to {size // limits.MIB:,} MiB, over the limit of "
                f"{limits.MAX_WORKBOOK // limits.MIB:,} MiB. Save the sheet as CSV."
            )

    def _choose_sheet(self, book: Any) -> Any:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        titles, wanted = list(sheets), self._options.sheet
        if wanted is None:
            visible = [title for title in titles if sheets[title].sheet_state == "visible"]
            filled = [title for title in visible if next(self._rows(sheets[title]), None)]
            fitting = (title for title in filled if self._has_wanted(sheets[title]))
            title = next(chain(fitting, filled, titles))
            if others := [other for other in titles if other != title]:
                self.note(
                    f"Read the sheet {title!r} of {self._label}. For another ({listed(others)}), "
                    "pass --sheet."
                )
            return sheets[title]
        wanted = str(wanted)
        if wanted not in sheets and wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
            return sheets[titles[int(wanted) - 1]]
        try:
            return sheets[find_column(wanted, titles)]
        except RowpackError:
            raise InputError(
                f"{self._label} has no sheet {wanted!r}. Its sheets are {listed(titles)}."
            ) from None

    def _has_wanted(self, sheet: Any) -> bool:
        sample = _as_grid(list(islice(self._rows(sheet), SAMPLE_ROWS)))
        return has_all(self._wanted, sample[find_header(sample, self._wanted)].cells)

    def _read(self, sheet: Any) -> None:
        chosen = self._options.header_line
        rows = dropwhile(lambda row: row[0] < (chosen or 0), self._rows(sheet))
        first = list(islice(rows, SAMPLE_ROWS))
        if not first:
            raise InputError(f"The sheet {sheet.title!r} of {self._label} is empty.")
        sample = _as_grid(first)
        header = sample[find_header(sample, self._wanted) if chosen is None else 0]
        if note := title_note(self._label, sample[: sample.index(header)], header, "row"):
            self.note(note)
        if chosen == 0:
            header = Row(0, [])
        self._load(self._records(row for row in chain(first, rows) if row[0] > header.line))

        keys = sorted({*header.filled, *self._surveys})
        cells = [*header.cells, *[""] * (keys[-1] + 1 - len(header.cells))]
        where = f"Row {header.line} of {self._label}"
        names, unnamed = name_columns(cells, where, self._options.rename_duplicates)
        self._publish(keys, [names[key] for key in keys])
        self.habits.unnamed = unnamed if chosen != 0 else set()
        self.habits.number_formats = {names[key]: code for key, code in self._formats.items()}

    def _records(self, rows: Iterator[_SheetRow]) -> Iterator[tuple[dict[int, Any], int]]:
        for _, values, formats in rows:
            for column, code in formats.items():
                # A column keeps its format only if it has just the one.
                if self._formats.setdefault(column, code) != code:
                    self._formats[column] = "General"
            yield values, sum(len(value) for value in values.values() if type(value) is str)

    def _rows(self, sheet: Any) -> Iterator[_SheetRow]:
        """The rows that are not empty."""
        sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
        written = self._formulas(sheet.title)
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > limits.EXCEL_ROWS:
                raise InputError(f"{self._label} has more rows than a sheet can hold.")
            values, formats = {}, {}
            for column, cell in enumerate(cells):
                if cell.value is not None:
                    value = values[column] = _value(cell)
                    if type(value) is not str:
                        formats[column] = cell.number_format
                    elif len(value) > limits.MAX_CELL:
                        raise InputError(
                            f"Cell {cell.coordinate} of {self._label} is longer than the limit "
                            f"of {limits.MAX_CELL:,} characters."
                        )
            if any(map(_may_be_uncalculated, cells)):
                formulas = next(found for row, found in written if row == number)
                for column in formulas:
                    if _may_be_uncalculated(cells[column]):
                        values[column] = formulas[column]
                        self.note(_UNCALCULATED.format(self._label))
            if any(type(value) is not str or value.strip() for value in values.values()):
                yield number, values, formats

    def _formulas(self, title: str) -> Iterator[tuple[int, dict[int, str]]]:
        """Each row's formulas. This is a second reading, so it goes only as far as it must."""
        sheet = self._book_of_formulas()[title]
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, {i: v for i, v in enumerate(row) if type(v) is str and v.startswith("=")}


def _may_be_uncalculated(cell: Any) -> bool:
    """A cell that is in the file, yet has no value: a styled blank, or a script's formula."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) is str:
        return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value) if "_x" in value else value
    if type(value) is int and _ZERO_PADDED.fullmatch(cell.number_format):
        return str(value).zfill(len(cell.number_format))  # the 007 that the user sees
    if type(value) is dt.datetime and value.time() == dt.time():
        return value if "h" in cell.number_format.lower() else value.date()
    return value


def _as_grid(rows: list[_SheetRow]) -> list[Row]:
    """The rows as text, with an empty row wherever there was a gap."""
    grid: list[Row] = []
    for number, values, _ in rows:
        if grid and grid[-1].line < number - 1:
            grid.append(Row(number - 1, []))
        grid.append(Row(number, [text_of(values.get(i)) or "" for i in range(max(values) + 1)]))
    return grid
