"""A workbook's sheets, cell by cell.

openpyxl streams an ordinary `.xlsx`, with its number formats and formulas. calamine reads the rest,
a whole sheet at once: Strict Open XML, `.xlsb`, `.xls` and `.ods`.
"""

import datetime as dt
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import fromstring

from rowpack import limits
from rowpack.errors import InputError

#: A row's number, and the value and number format of each cell that has a value, by column.
SheetRow = tuple[int, dict[int, Any], dict[int, str]]
#: In place of the format of an error, or of a formula with no result.
FAULTY = "faulty"

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ZERO_PADDED = re.compile("0{2,}")
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)["']""")
_HIDDEN = re.compile(rb"""<(?:\w+:)?col\s[^>]*hidden=["'](?:1|true)[^>]*>""")


class Merge(NamedTuple):
    """Cells shown as one. Rows count from 1, and columns from 0."""

    top: int
    bottom: int
    column: int


class Sheet(NamedTuple):
    is_visible: bool
    rows: Callable[[], Iterator[SheetRow]]
    merges: Callable[[], list[Merge]]
    hidden_columns: Callable[[], set[int]] = set
    #: Its name in the archive, if that is a plain `.xlsx`.
    part: str | None = None


def open_sheets(file: IO[bytes], label: str) -> dict[str, Sheet]:
    """Each sheet by its title. They can be read for as long as `file` is open."""
    is_zip = file.read(2) == b"PK"
    if is_zip and _is_ordinary(zipfile.ZipFile(file), label):
        return _OrdinaryWorkbook(file, label).sheets()
    import python_calamine as calamine

    file.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
    except calamine.CalamineError:
        if is_zip:
            raise
        raise InputError(
            f"{label} is protected by a password, damaged, or an Office file that is no workbook. "
            "Save it as plain .xlsx."
        ) from None
    has_merges = not (is_zip and "content.xml" in zipfile.ZipFile(file).namelist())
    load = cache(partial(book.get_sheet_by_name, load_merged_cells=has_merges))

    def rows(title: str) -> Iterator[SheetRow]:
        for number, cells in enumerate(load(title).to_python(skip_empty_area=False), 1):
            yield number, {i: _whole(value) for i, value in enumerate(cells) if value != ""}, {}

    def merges(title: str) -> list[Merge]:
        if not has_merges:
            return _open_document_merges(zipfile.ZipFile(file), title)
        ranges = load(title).merged_cell_ranges
        return [Merge(top + 1, bottom + 1, left) for (top, left), (bottom, _) in ranges]

    return {
        about.name: Sheet(
            about.visible == calamine.SheetVisibleEnum.Visible,
            partial(rows, about.name),
            partial(merges, about.name),
        )
        for about in book.sheets_metadata
        if about.typ == calamine.SheetTypeEnum.WorkSheet
    }


def _open_document_merges(archive: zipfile.ZipFile, title: str) -> list[Merge]:
    """calamine does not read those of an `.ods` file."""
    content, merges = archive.read("content.xml"), []
    if b"number-rows-spanned" not in content:
        return []
    for table in fromstring(content).iter(f"{_ODS}table"):
        top = 1
        for row in table.iter(f"{_ODS}table-row") if table.get(f"{_ODS}name") == title else ():
            column = 0
            for cell in row:
                if (spanned := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                    merges.append(Merge(top, top + spanned - 1, column))
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            top += int(row.get(f"{_ODS}number-rows-repeated", 1))
    return merges


def _whole(value: Any) -> Any:
    """calamine gives 3.0 for 3."""
    return (
        int(value) if type(value) is float and value.is_integer() and abs(value) < 1e15 else value
    )


def _is_ordinary(archive: zipfile.ZipFile, label: str) -> bool:
    # zipfile never gives more than a member's declared size.
    if (size := sum(member.file_size for member in archive.infolist())) > limits.MAX_WORKBOOK:
        raise InputError(
            f"{label} unpacks to {size // limits.MIB:,} MiB, over the limit of "
            f"{limits.MAX_WORKBOOK // limits.MIB:,} MiB. Save the sheet as CSV."
        )
    for name in archive.namelist():
        if re.fullmatch(r"(\w+/)?workbook\d*\.xml", name):
            with archive.open(name) as part:
                return b"purl.oclc.org/ooxml/spreadsheetml" not in part.read(4096)
    if not {"xl/workbook.bin", "content.xml"} & set(archive.namelist()):
        raise InputError(
            f"{label} is a zip archive, but not a workbook. Unzip it, or save it as .xlsx or CSV."
        )
    return False


def _read_ordinary(file: IO[bytes], *, values: bool) -> Any:
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):  # type: ignore[misc]
        def read_strings(self) -> None:
            """openpyxl's own drops the mark that tells a typed `_x000D_` from a line end."""
            self.shared_strings = []
            if part := self.package.find(SHARED_STRINGS):
                with self.archive.open(part.PartName[1:]) as source:
                    for _, node in iterparse(source):
                        if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                            self.shared_strings.append(Text.from_tree(node).content)
                            node.clear()

    reader = Reader(file, read_only=True, data_only=values, keep_links=False)
    reader.read()
    return reader


class _OrdinaryWorkbook:
    def __init__(self, file: IO[bytes], label: str) -> None:
        self._label = label
        self._reader = _read_ordinary(file, values=True)
        self._with_formulas = cache(partial(_read_ordinary, file, values=False))
        self._parts = {sheet.name: link.target for sheet, link in self._reader.parser.find_sheets()}

    def sheets(self) -> dict[str, Sheet]:
        from openpyxl.xml.constants import XLSX

        is_plain = self._reader.package.find(XLSX) is not None
        return {
            sheet.title: Sheet(
                sheet.sheet_state == "visible",
                partial(self._rows, sheet),
                partial(self._merges, sheet.title),
                partial(self._hidden_columns, sheet.title),
                self._parts[sheet.title] if is_plain else None,
            )
            for sheet in self._reader.wb.worksheets
        }

    def _rows(self, sheet: Any) -> Iterator[SheetRow]:
        sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
        written = self._formulas(sheet.title)
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > limits.EXCEL_ROWS:
                raise InputError(f"{self._label} has more rows than a sheet can hold.")
            values, formats = {}, {}
            for column, cell in enumerate(cells):
                if cell.value is not None:
                    value = values[column] = _value(cell)
                    if cell.data_type == "e":
                        formats[column] = FAULTY
                    elif type(value) is not str:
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
                        values[column], formats[column] = formulas[column], FAULTY
            yield number, values, formats

    def _formulas(self, title: str) -> Iterator[tuple[int, dict[int, str]]]:
        """Each row's formulas. This is a second reading, so it goes only as far as it must."""
        sheet = self._with_formulas().wb[title]
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, {i: v for i, v in enumerate(row) if type(v) is str and v.startswith("=")}

    def _hidden_columns(self, title: str) -> set[int]:
        with self._reader.archive.open(self._parts[title]) as part:
            tags = _HIDDEN.findall(part.read(limits.BLOCK_BYTES))
        spans = (sorted(map(int, re.findall(rb"\sm(?:in|ax)=.(\d{1,5})", tag))) for tag in tags)
        return {column for span in spans for column in range(span[0] - 1, span[-1])}

    def _merges(self, title: str) -> list[Merge]:
        """They are listed after the last row, where a streaming openpyxl does not look."""
        from openpyxl.utils import column_index_from_string

        found, tail = set(), b""
        with self._reader.archive.open(self._parts[title]) as part:
            while block := part.read(limits.BLOCK_BYTES):
                if b"mergeCell" in (text := tail + block):
                    found.update(_MERGED.findall(text))
                tail = text[-100:]
        return [
            Merge(int(top), int(bottom), column_index_from_string(letters.decode()) - 1)
            for letters, top, bottom in found
        ]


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
