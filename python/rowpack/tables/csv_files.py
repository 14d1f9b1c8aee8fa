"""Reading and writing CSV and its kin. Every cell is text, so nothing is retyped."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core, limits
from rowpack.outputs import is_unchanged
from rowpack.tables.csv_head import CsvHead
from rowpack.tables.encoder import (
    CORE_TYPES,
    Encoder,
    is_text,
    runs_as_formula,
    unguarded,
    unnamed_batch,
)
from rowpack.tables.formats import ReadOptions
from rowpack.tables.locating import Located
from rowpack.tables.names import heads_other_columns, repeats_header, second_table
from rowpack.tables.source import Source
from rowpack.tables.values import exact_text, join, one_text

_LINE_END = re.compile(r"\r\n?|\n")


class DelimitedSource(Source):
    def __init__(self, located: Located, options: ReadOptions, wanted: Sequence[str]) -> None:
        assert located.text
        self._file, self._options = located.text, options
        #: What rowpack wrote is quoted properly.
        self._is_ours = bool(located.origin and is_unchanged(located.origin))
        self._head = head = CsvHead(located, options, wanted)
        super().__init__([self._unguarded(one_text(name))[0].as_py() for name in head.names])
        self.notes, self.style.unnamed = head.notes, head.unnamed
        self.leaves_out = bool(self.notes or (options.header_line or 0) > 1)

    def row_number(self, row: int) -> int:
        return row + 2 + int(self._head.layout["lines_above"])

    def _schema(self, columns: list[int]) -> pa.Schema:
        return pa.schema([(self.names[index], pa.string()) for index in columns])

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        # Every column, since some faults show only in a whole row.
        for rows, faults in self.rows_and_faults(self._positions(None)):
            if faults:
                raise self._file.error(*faults[0])
            lines, cells = rows.column(1), rows.columns[2:]
            if len(cells) > 1 and self._options.ragged != "keep":
                self._refuse_second_header(lines, cells)
                self._check_skipped_lines(lines, cells)
            chosen = [self._unguarded(cells[index]) for index in columns]
            yield pa.record_batch(chosen, schema=self._schema(columns))

    def rows_and_faults(
        self, columns: list[int]
    ) -> Iterator[tuple[pa.RecordBatch, list[tuple[int, str]]]]:
        """Some rows, and the line and the trouble of each among them that cannot be read.

        Before `columns` come `entry`, which counts both kinds from 0, and each row's `line`.
        """
        reader = _core.CsvReader(self._head.layout, columns)
        most_rows = min(limits.BATCH_ROWS, limits.BATCH_CELLS // max(len(columns), 1))
        for block in chain(self._file.utf8(), [b""]):
            reader.feed(block)
            while taken := reader.take(most_rows):
                rows = pa.RecordBatchReader.from_stream(taken[0]).read_next_batch()
                yield rows, [(fault[0], self._head.trouble(*fault)) for fault in taken[1]]
        if reader.ragged_rows[0]:
            self.leaves_out |= self._options.ragged == "skip"
            self.note(self._head.ragged_note(*reader.ragged_rows))

    def _unguarded(self, text: pa.Array) -> pa.Array:
        return unguarded(text) if self._head.has_guards else text

    def _refuse_second_header(self, lines: pa.Array, cells: list[pa.Array]) -> None:
        names = pa.concat_arrays(list(map(one_text, self.names)))
        for row in pc.indices_nonzero(pc.is_in(cells[0], names)).to_pylist():
            if repeats_header([column[row].as_py() for column in cells], self.names):
                raise second_table(f"line {lines[row].as_py()}", self._file.label)

    def _check_skipped_lines(self, lines: pa.Array, cells: list[pa.Array]) -> None:
        """Lines that start no row are blank, as between two tables, or lie inside quotes."""
        if self._is_ours or not len(lines):
            return
        steps = pc.pairwise_diff(lines, -1).fill_null(-2)  # the last row may have several lines
        rows, delimiter = pc.indices_nonzero(pc.less(steps, -1)), self._head.delimiter
        texts = pc.binary_join_element_wise(*(each.take(rows) for each in cells), delimiter)
        numbers = lines.to_pylist()
        for row, text in zip(rows.to_pylist(), texts.to_pylist(), strict=True):
            own = _LINE_END.split(text)
            if len(own) > 1 and _are_rows(list(filter(None, own)), delimiter, len(cells)):
                raise self._file.error(
                    numbers[row],
                    f"opens a quote that makes one row of {len(own):,} lines, each of "
                    "which looks like a row. If they are rows, pass --no-quotes. If they are "
                    "one, pass --ragged keep.",
                )
            is_gap = row + 2 < len(lines) and numbers[row + 1] > numbers[row] + len(own)
            if is_gap and numbers[row + 2] == numbers[row + 1] + 1:
                above, below = ([each[at].as_py() for each in cells] for at in (row, row + 1))
                if heads_other_columns(below, above):
                    raise second_table(f"line {numbers[row + 1]}", self._file.label)


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Many programs quote nothing. Two stray quotes then join some rows into one.

    A cell's own lines seldom hold tabs, but may well hold a comma each. So with any other
    delimiter, the lines must also have a column of numbers or codes, all of one pattern.
    """
    if len(lines) < 2 or any(line.count(delimiter) != width - 1 for line in lines):
        return False
    if delimiter == "\t":
        return True
    patterns = (re.sub(r"\d+", "0", line).split(delimiter) for line in lines)
    columns = map(set, zip(*patterns, strict=False))
    return len(lines) * width > 4 and any(len(c) == 1 and "0" in c.pop() for c in columns)


class CsvEncoder(Encoder):
    takes_dictionaries = True
    delimiter = ","

    def start(self) -> None:
        self.delimiter = self.options.delimiter or self.delimiter
        if self.options.bom:
            self.stream.write(codecs.BOM_UTF8)
        if self.schema.names:
            self.write(unnamed_batch(list(map(one_text, self.header()))))

    def write(self, batch: pa.RecordBatch) -> None:
        cells = unnamed_batch(list(map(self._cells, batch.columns)))
        self.stream.write(_core.csv_lines(cells, self.delimiter))

    def _cells(self, column: pa.Array) -> pa.Array:
        if column.type in CORE_TYPES:
            return column
        text = column if is_text(column.type) else exact_text(column)
        if self.options.guard_formulas and (formulas := runs_as_formula(text)) is not None:
            self.guarded += formulas.true_count
            text = exact_text(text)
            text = pc.if_else(formulas, join("'", text), text)
        return text


class TsvEncoder(CsvEncoder):
    delimiter = "\t"
