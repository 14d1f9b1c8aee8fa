"""A workbook as it came in, with new columns.

Every part is copied as it is, but for the table's rows. A library that loads and saves a workbook
would drop its charts, and the results of its formulas.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import escape

import pyarrow as pa

from rowpack.errors import OutputError
from rowpack.tables.encoder import Encoder, runs_as_formula
from rowpack.tables.excel_files import ExcelSource
from rowpack.tables.excel_writing import cell_text, cell_values, escaped
from rowpack.tables.source import Source
from rowpack.tables.values import exact_text, plain

_ROW = re.compile(r"<(\w+:|)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"<(\w+:|)c\b([^>]*?)(?:/>|>.*?</\1c>)", re.DOTALL)
_PLACE = re.compile(r"""\sr=["']([A-Z]*)(\d+)""")
_STYLE = re.compile(r"""\ss=["']\d+["']""")
# Optional hints that new cells would make untrue.
_SPANS = re.compile(r"""\sspans=["'][^"']*["']""")
_DIMENSION = re.compile(r"<(\w+:|)dimension\b[^>]*?(/>|></\1dimension>)")
_CALCULATION_ORDER = re.compile(rb"<[^<>]*calcChain\.xml[^<>]*/>")


class WorkbookExtender(Encoder):
    """Writes the cells that are new, or that differ from the source's."""

    @staticmethod
    def can_extend(source: Source | None, schema: pa.Schema) -> bool:
        """New columns go last. In the middle, they would move cells that formulas refer to."""
        if not isinstance(source, ExcelSource) or source.place is None:
            return False
        return set(schema.names[: len(source.names)]) == set(source.names)

    def __init__(self, source: Any, *arguments: Any) -> None:
        self._place = source.place
        self._own = source.table()
        super().__init__(*arguments)

    def start(self) -> None:
        self._done = 0
        self._columns = dict(self._place.columns)
        new = self.schema.names[len(self._columns) :]
        self._columns |= {name: at for at, name in enumerate(new, max(self._columns.values()) + 1)}
        #: By row and column: a cell's type and its content.
        self._cells: dict[int, dict[int, tuple[str, str]]] = {}
        header = zip(new, self._contents("", pa.array(new, pa.string())), strict=True)
        self._cells[self._place.header] = {self._columns[name]: cell for name, cell in header}

    def write(self, batch: pa.RecordBatch) -> None:
        numbers = self._place.rows[self._done : self._done + len(batch)]
        for name, column in zip(self.schema.names, batch.columns, strict=True):
            is_own = name in self._place.columns
            if is_own and exact_text(self._own[name].slice(self._done, len(batch))).equals(
                exact_text(column)
            ):
                continue
            for number, cell in zip(numbers, self._contents(name, column), strict=True):
                self._cells.setdefault(number, {})[self._columns[name]] = cell
        self._done += len(batch)

    def finish(self) -> None:
        if self._done != len(self._place.rows):
            raise AssertionError(f"{self._done} rows for {len(self._place.rows)}")
        with (
            zipfile.ZipFile(io.BytesIO(self._place.workbook())) as old,
            zipfile.ZipFile(self.stream, "w", zipfile.ZIP_DEFLATED) as new,
        ):
            for name in old.namelist():
                content = old.read(name)
                if name == self._place.part:
                    content = self._extended(content.decode(errors="replace")).encode()
                elif name.endswith(("[Content_Types].xml", ".rels")):
                    content = _CALCULATION_ORDER.sub(b"", content)
                if not name.endswith("calcChain.xml"):
                    new.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)

    def _contents(self, name: str, column: pa.Array) -> Iterator[tuple[str, str]]:
        text = cell_text(name, column := plain(column), self._done if name else 0)
        formulas = runs_as_formula(text)
        flags = [False] * len(text) if formulas is None else formulas.to_pylist()
        values = cell_values(column, text, dated=False)
        for value, shown, is_formula in zip(values, text.to_pylist(), flags, strict=True):
            if not shown:
                yield "n", ""
            elif isinstance(value, int | float):
                yield "b" if type(value) is bool else "n", f"<v>{value + 0!r}</v>"
            elif is_formula and shown[0] == "=" and not self.options.guard_formulas:
                yield "n", f"<f>{escape(escaped(shown[1:]))}</f>"
            else:
                self.guarded += is_formula
                yield "inlineStr", f'<is><t xml:space="preserve">{escape(escaped(shown))}</t></is>'

    def _extended(self, sheet: str) -> str:
        number = 0

        def extend(row: re.Match[str]) -> str:
            nonlocal number
            prefix, attributes, cells = row.groups("")
            number = int(place[2]) if (place := _PLACE.search(attributes)) else number + 1
            if not (new := self._cells.pop(number, None)):
                return row[0]
            cells = _merged(cells, new, number, prefix, number == self._place.header)
            return f"<{prefix}row{_SPANS.sub('', attributes)}>{cells}</{prefix}row>"

        sheet = _ROW.sub(extend, _DIMENSION.sub("", sheet, count=1))
        if self._cells:
            raise OutputError("the sheet is stored in an unusual way. Write CSV or Parquet instead")
        return sheet


def _merged(
    old: str, new: dict[int, tuple[str, str]], row: int, prefix: str, is_header: bool
) -> str:
    """A row's cells, in order. A new name in the header takes the style of the one before it."""
    from openpyxl.utils import column_index_from_string, get_column_letter

    cells, styles, column = {}, {}, -1
    for cell in _CELL.finditer(old):
        place, style = _PLACE.search(cell[2]), _STYLE.search(cell[2])
        column = column_index_from_string(place[1]) - 1 if place else column + 1
        cells[column], styles[column] = cell[0], style[0] if style else ""
    for column, (kind, content) in sorted(new.items()):
        own = styles[column] = styles.get(column - is_header, "")
        cell_xml = f'<c r="{get_column_letter(column + 1)}{row}"{own} t="{kind}">{content}</c>'
        cells[column] = re.sub("</?", rf"\g<0>{prefix}", cell_xml) if prefix else cell_xml
        if not content and not own:
            del cells[column]
    return "".join(cells[column] for column in sorted(cells))
