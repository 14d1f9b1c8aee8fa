"""Reading one sheet of a workbook as a table."""

import io
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.errors import InputError, RowpackError
from rowpack.tables.excel_writing import cell_values
from rowpack.tables.formats import ReadOptions
from rowpack.tables.names import (
    SAMPLE_ROWS,
    TextRow,
    find_column,
    find_header,
    fold,
    has_all,
    heads_other_columns,
    listed,
    name_columns,
    refuse_second_table,
    repeats_header,
    second_table,
    title_note,
)
from rowpack.tables.source import SHOWN
from rowpack.tables.units import with_unit
from rowpack.tables.untyped import UntypedSource
from rowpack.tables.values import exact_text, text_of
from rowpack.tables.workbooks import FAULTY, Merge, Sheet, SheetRow, open_sheets


class Place(NamedTuple):
    """Where a table lies in its workbook. Rows count from 1, and columns from 0."""

    #: The file's bytes, as they were when it was read.
    workbook: Callable[[], bytes]
    part: str
    header: int
    rows: list[int]
    columns: dict[str, int]


class ExcelSource(UntypedSource):
    def __init__(
        self, path: Path, label: str, options: ReadOptions, wanted: Sequence[str], as_shown: bool
    ) -> None:
        super().__init__(label)
        self._options, self._wanted = options, wanted
        self._to_show = set(map(fold, wanted)) if as_shown else set()
        self._numbers: list[int] = []
        self._formats: dict[int, list[str]] = {}
        self._faulty: dict[int, set[str]] = {}
        #: None unless new columns can be added to a copy of the file.
        self.place: Place | None = None
        self.leaves_out = True  # formulas and styles, if nothing else
        try:
            with io.BytesIO(path.read_bytes()) as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions that are not read
                sheets = open_sheets(file, label)
                self.style.sheet = title = self._choose_sheet(sheets)
                self._read(sheets[title], title, file.getvalue())
        except RowpackError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged file
            raise InputError(f"{label} is damaged, and cannot be read: {error}") from error

    def row_number(self, row: int) -> int:
        return self._numbers[row]

    def _choose_sheet(self, sheets: dict[str, Sheet]) -> str:
        titles, wanted = list(sheets), self._options.sheet
        if wanted is None:
            visible = [title for title in titles if sheets[title].is_visible]
            filled = [title for title in visible if next(_filled_rows(sheets[title]), None)]
            fitting = [title for title in filled if self._has_wanted(sheets[title])]
            if len(fitting) > 1:
                raise InputError(
                    f"The table could be on any of the sheets {listed(fitting)} of {self._label}. "
                    "Name one with --sheet."
                )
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

    def _read(self, sheet: Sheet, title: str, content: bytes) -> None:
        chosen = self._options.header_line
        rows = dropwhile(lambda row: row[0] < (chosen or 0), _filled_rows(sheet))
        first = list(islice(rows, SAMPLE_ROWS))
        if not first:
            raise InputError(f"The sheet {title!r} of {self._label} is empty.")
        sample = _as_grid(first)
        header = sample[0]
        if chosen is None:
            header = sample[found := find_header(sample, self._wanted)]
            refuse_second_table(sample, found, self._wanted, "row", self._label)
        if note := title_note(self._label, sample[: sample.index(header)], header, "row"):
            self.note(note)
        if chosen == 0:
            header = TextRow(0, [])
        body = (row for row in chain(first, rows) if row[0] > header.line)
        self._load(self._records(self._fill_merged(body, sheet.merges()), set(header.cells)))

        keys = sorted({*header.filled, *self._profiles})
        cells = [*header.cells, *[""] * (keys[-1] + 1 - len(header.cells))]
        where = f"Row {header.line} of {self._label}"
        names, unnamed = name_columns(cells, where, self._options.rename_duplicates)
        self._publish(keys, [names[key] for key in keys])
        self.style.unnamed = unnamed if chosen != 0 else set()
        self.style.number_formats = {names[key]: codes for key, codes in self._formats.items()}
        self.style.faulty = {names[key]: texts for key, texts in self._faulty.items()}
        self.style.hidden = {names[key] for key in sheet.hidden_columns().intersection(keys)}
        if sheet.part and chosen != 0:
            workbook = partial(self._spool.get, self._spool.put(content))
            columns = {names[key]: key for key in keys}
            self.place = Place(workbook, sheet.part, header.line, self._numbers, columns)
        for index, name in enumerate(self.names):
            if fold(name) in self._to_show and name in self.style.number_formats:
                self._show_units(index, name)

    def _records(
        self, rows: Iterator[SheetRow], names: set[str]
    ) -> Iterator[tuple[dict[int, Any], int]]:
        recent = deque[SheetRow](maxlen=3)
        for row in rows:
            number, values, formats = row
            recent.append(row)
            if self._options.ragged != "keep" and (start := _second_header(recent, names)):
                raise second_table(f"row {start}", self._label)
            for column, code in formats.items():
                if code == FAULTY:
                    self._faulty.setdefault(column, set()).add(values[column])
                elif code != "General":
                    codes = self._formats.setdefault(column, [])
                    codes += ["General"] * (len(self._numbers) - len(codes)) + [code]
            self._numbers.append(number)
            yield values, sum(len(value) for value in values.values() if type(value) is str)

    def _show_units(self, index: int, name: str) -> None:
        """From now on, read a column as text, if any of its numbers has a unit."""
        stored = pa.concat_arrays([batch.column(0) for batch in self._batches([index])])
        texts = exact_text(stored)
        cells = zip(
            cell_values(stored, texts, False), self.style.number_formats[name], strict=False
        )
        units = [with_unit(n, code) if type(n) in (int, float) else None for n, code in cells]
        if any(units):
            shown = [unit or text for unit, text in zip_longest(units, texts.to_pylist())]
            self.style.shown[name] = pa.array(shown, pa.string()), stored

    def _schema(self, columns: list[int]) -> pa.Schema:
        return pa.schema(
            pa.field(field.name, pa.string(), metadata=SHOWN)
            if field.name in self.style.shown
            else field
            for field in super()._schema(columns)
        )

    def _column(self, index: int, chunk: int, start: int) -> pa.Array:
        if shown := self.style.shown.get(self.names[index]):
            return shown[0].slice(start, self._chunks[chunk][0])
        return super()._column(index, chunk, start)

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


def _second_header(recent: Sequence[SheetRow], names: set[str]) -> int | None:
    """The number of the row that is one, among the last three."""
    if repeats_header(list(recent[-1][1].values()), names):
        return recent[-1][0]
    if len(recent) < 3 or not recent[0][0] + 1 < recent[1][0] == recent[2][0] - 1:
        return None
    above, _, row, _ = _as_grid(recent)
    return row.line if heads_other_columns(row.cells, above.cells) else None


def _as_grid(rows: Sequence[SheetRow]) -> list[TextRow]:
    """The rows as text, with an empty row wherever there was a gap."""
    grid: list[TextRow] = []
    for number, values, _ in rows:
        if grid and grid[-1].line < number - 1:
            grid.append(TextRow(number - 1, []))
        grid.append(TextRow(number, [text_of(values.get(i)) or "" for i in range(max(values) + 1)]))
    return grid
