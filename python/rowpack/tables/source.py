"""A table to read from, wherever it lives, and the size of its batches."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.storage import AnyPath
from rowpack.tables.values import exact_text


@dataclass
class FileStyle:
    """How a file spelled things that Arrow does not record, so that a writer can do the same."""

    #: Columns that had no name in the header.
    unnamed: set[str] = field(default_factory=set)
    #: JSON keys that were left out, rather than null, where they had no value.
    optional: set[str] = field(default_factory=set)
    #: Float columns whose whole numbers were written without a point.
    whole: set[str] = field(default_factory=set)
    #: Columns of mixed values in which some were dates.
    dated: set[str] = field(default_factory=set)
    #: By column, Excel's number format for each row.
    number_formats: dict[str, list[str]] = field(default_factory=dict)
    #: Columns that a workbook hides.
    hidden: set[str] = field(default_factory=set)
    #: By column, the texts that stand for no value: errors, and formulas with no result.
    faulty: dict[str, set[str]] = field(default_factory=dict)
    #: For a column that is read as a workbook shows it: its texts, and the value behind each.
    shown: dict[str, tuple[pa.Array, pa.Array]] = field(default_factory=dict)
    #: What a workbook offers in a drop-down, by column.
    choices: dict[str, list[str]] = field(default_factory=dict)
    #: Whether a workbook shows long text on several lines, for a person who must read it all.
    wraps: bool = False
    sheet: str = "Sheet1"

    def stored_schema(self, schema: pa.Schema) -> pa.Schema:
        """With the types of the values behind the columns that are read as shown."""
        fields = [
            pa.field(f.name, self.shown[f.name][1].type) if self._has_values(f) else f
            for f in schema
        ]
        return pa.schema(fields, schema.metadata)

    def stored_values(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for index, each in enumerate(batch.schema if self.shown else ()):
            if self._has_values(each):
                texts, values = self.shown[each.name]
                stored = values.take(pc.index_in(batch.column(index), texts))
                batch = batch.set_column(index, each.name, stored)
        return batch

    def _has_values(self, field: pa.Field) -> bool:
        """A store has only the texts that were shown, so what is exported from it stays text."""
        return field.metadata == SHOWN and field.name in self.shown

    def extend(self, later: "FileStyle", names: Mapping[str, str], rows: int) -> None:
        """Take in a file that follows `rows` rows. `names` are this table's for its columns."""
        self.hidden |= {names[name] for name in later.hidden}
        for name, texts in later.faulty.items():
            self.faulty.setdefault(names[name], set()).update(texts)
        for name, codes in later.number_formats.items():
            own = self.number_formats.setdefault(names[name], [])
            own += ["General"] * (rows - len(own)) + codes


#: The metadata of a column that is read as shown. It tells it from an answer of the same name.
SHOWN = {b"rowpack": b"shown"}
#: The metadata of a column whose texts a workbook leaves out where they are too long for a cell.
LONG_TEXT = {b"rowpack": b"long text"}


class Source(ABC):
    """A table that can be read any number of times, a batch at a time."""

    def __init__(
        self, names: list[str], rows: int | None = None, path: AnyPath | None = None
    ) -> None:
        self.names = names
        #: The number of rows, if it is known without reading them. See `count`.
        self.rows = rows
        self.path = path
        #: A pandas frame's index, by which a Series is matched to the rows.
        self.index: Any = None
        #: What reading decided that a user should hear.
        self.notes: list[str] = []
        #: Those of the notes that name a file in a folder that may hold rows, and was not read.
        self.left_out: list[str] = []
        #: Columns that were made for the table, by what they say. A run always keeps them.
        self.roles: Mapping[str, str] = {}
        self.format: str | None = None
        self.style = FileStyle()
        #: Whether the file holds things that the table does not, such as a title or other sheets.
        self.leaves_out = False
        #: Whether these are only some of a table's rows, as in a trial.
        self.is_part = False
        #: Whether the file's text is not UTF-8, which is all that is written.
        self.is_recoded = False
        #: The file's `stamp_of` when it was opened.
        self.stamp: list[float] | None = None
        #: How much to decode at once, in a format that leaves the choice.
        self.batch_bytes = limits.BATCH_BYTES
        self.cleanup = ExitStack()

    @abstractmethod
    def _schema(self, columns: list[int]) -> pa.Schema: ...

    @abstractmethod
    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        """Batches of any size. `columns` is empty only if the table has no columns."""

    def schema(self, columns: Sequence[str] | None = None) -> pa.Schema:
        return self._schema(self._positions(columns))

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches of a few megabytes. No batch is empty."""
        positions = self._positions(columns)
        if not positions:
            yield from bounded(blank_batch(self.count()))
            return
        for batch in self._batches(positions):
            yield from bounded(batch)

    def count(self) -> int:
        """The number of rows. A fault anywhere in a file is raised here, at the latest."""
        if self.rows is None:
            self.rows = sum(batch.num_rows for batch in self._batches(self._positions(None)[:1]))
        return self.rows

    def faults(self, rows: pa.Table, columns: Sequence[str]) -> dict[int, str]:
        """Of some of this table's rows, those that lack a value in `columns`, and why."""
        found = {}
        for name in filter(self.style.faulty.get, columns):
            texts = exact_text(rows[name])
            faulty = pa.array(self.style.faulty[name], texts.type)
            for row in pc.indices_nonzero(pc.is_in(texts, faulty)).to_pylist():
                text = texts[row].as_py()
                what = "a formula with no result" if text[0] == "=" else f"the error {text}"
                found[row] = f"{name!r} holds {what}. Open the workbook, mend it and save it"
        return found

    def row_number(self, row: int) -> int:
        """The number that a person sees beside a row, given its position from 0."""
        return row + 1

    def take(self, rows: Sequence[int]) -> "Source":
        """The table with only these rows, which are in order."""
        part = self._take(rows)
        part.is_part = self.is_part or len(rows) < self.count()
        return part

    def _take(self, rows: Sequence[int]) -> "Source":
        return _SomeRows(self, rows)

    def attach(self, new: pa.Table, position: int, drop: Sequence[str] = ()) -> Any:
        """The kind of table that came in, with `new` inserted before column number `position`."""
        if new.num_columns and new.num_rows != self.count():
            raise AssertionError(f"{new.num_rows} answers for {self.count()} rows")
        kept = [index for index, name in enumerate(self.names) if name not in drop]
        before = [index for index in kept if index < position]
        return self._attach(new, before, kept[len(before) :])

    def _attach(self, new: pa.Table, before: list[int], after: list[int]) -> Any:
        table = self.table().select(before + after)
        if not table.num_columns:
            return new
        for offset, column in enumerate(new.columns):
            table = table.add_column(len(before) + offset, new.field(offset), column)
        return table

    def table(self) -> pa.Table:
        return pa.Table.from_batches(
            map(self.style.stored_values, self.batches()), self.style.stored_schema(self.schema())
        )

    def _positions(self, columns: Sequence[str] | None) -> list[int]:
        if columns is None:
            return list(range(len(self.names)))
        position = {name: index for index, name in enumerate(self.names)}
        return [position[name] for name in columns]

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def close(self) -> None:
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _SomeRows(Source):
    def __init__(self, whole: Source, rows: Sequence[int]) -> None:
        super().__init__(whole.names, len(rows), whole.path)
        self.notes, self.left_out, self.format = whole.notes, whole.left_out, whole.format
        formats = {
            name: [codes[row] for row in rows if row < len(codes)]
            for name, codes in whole.style.number_formats.items()
        }
        self.style = replace(whole.style, number_formats=formats)
        self.leaves_out = True
        self._whole, self._wanted = whole, rows

    def _schema(self, columns: list[int]) -> pa.Schema:
        return self._whole._schema(columns)

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        start = done = 0
        for batch in self._whole._batches(columns):
            end = bisect_left(self._wanted, start + batch.num_rows)
            if end > done:
                rows = [row - start for row in self._wanted[done:end]]
                yield without_views(
                    without_views(batch, schema_without_views(batch.schema)).take(rows),
                    batch.schema,
                )
            if end == len(self._wanted):
                return
            start, done = start + batch.num_rows, end


def select(schema: pa.Schema, columns: list[int]) -> pa.Schema:
    return pa.schema([schema.field(index) for index in columns], schema.metadata)


def blank_batch(rows: int) -> pa.RecordBatch:
    """A batch with rows and no columns."""
    return pa.record_batch([pa.nulls(rows)], names=[""]).select([])


def rows_per_batch(rows: int, size: int, batch_bytes: int) -> int:
    """How many rows make a batch, given that `rows` of them take `size` bytes."""
    return max(1, min(limits.BATCH_ROWS, batch_bytes * rows // max(size, 1)))


def size_of(batch: pa.RecordBatch) -> int:
    try:
        return sum(map(_own_size, batch.columns))
    except pa.ArrowTypeError:  # older pyarrow cannot measure views inside other types
        return int(batch.get_total_buffer_size())


def bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch in slices of a few megabytes."""
    size = size_of(batch)
    # Readers stop just past limits.BATCH_BYTES; halving the size spares their batches a tiny tail.
    step = rows_per_batch(
        batch.num_rows, size if size > 2 * limits.BATCH_BYTES else size // 2, limits.BATCH_BYTES
    )
    for start in range(0, batch.num_rows, step):
        yield batch.slice(start, step)


def schema_without_views(schema: pa.Schema) -> pa.Schema:
    """The schema with plain strings in place of views, which Parquet cannot always take.

    Polars makes string views. A slice of them holds on to the whole column's text.
    """
    return pa.schema(
        [field.with_type(_plain_type(field.type)) for field in schema], schema.metadata
    )


def without_views(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch as `schema`, with only its own text, so that the rest is not written with it."""
    columns = list(map(_without_views, batch.columns, schema.types))
    return pa.record_batch(columns, schema=schema) if columns else batch


def pack_batch(batch: pa.RecordBatch, schema: pa.Schema) -> bytes:
    """The batch as an Arrow stream, to be kept on disk."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_batch(without_views(batch, schema))
    return cast(bytes, sink.getvalue())


def _without_views(column: pa.Array, kind: pa.DataType) -> pa.Array:
    flat = _plain_type(column.type)
    if flat == column.type or pa.types.is_dictionary(flat):
        return column.cast(kind)
    # Concatenating drops the list items that lie outside a slice.
    return pa.concat_arrays([column]).cast(flat).cast(kind)


def _own_size(column: pa.Array) -> int:
    """The bytes of a column's own values. Arrow would count all that it shares with others."""
    kind = column.type
    if not len(column):
        return 0
    if _is_view(kind):
        views = memoryview(column.buffers()[1]).cast("B")[16 * column.offset :][: 16 * len(column)]
        return len(views) + sum(views.cast("I")[::4])  # each view starts with its length
    if pa.types.is_dictionary(kind):
        decoded = _own_size(column.dictionary) * len(column) // max(len(column.dictionary), 1)
        return int(column.indices.nbytes) + decoded
    if _plain_type(kind) == kind:
        return int(column.nbytes)
    return sum(map(_own_size, column.flatten() if pa.types.is_struct(kind) else [column.flatten()]))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_large_list(kind) or pa.types.is_list(kind):
        same_list = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return same_list(kind.value_field.with_type(_plain_type(kind.value_type)))
    if _is_view(kind):
        return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    return kind


def _is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))
