"""Tables that live in Python: Arrow, pandas, Polars, lists and dicts, and Arrow streams."""

import re
import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError, InputError
from rowpack.files import Spool
from rowpack.tables.source import Source, bounded, pack_batch, select
from rowpack.tables.values import python_values, strings, text_of


def open_frame(frame: Any) -> Source:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return ArrowSource(frame)
    if is_a(frame, "pandas", "DataFrame"):
        return PandasSource(frame)
    if is_a(frame, "polars", "DataFrame") or is_a(frame, "polars", "LazyFrame"):
        return PolarsSource(frame)
    if any(is_a(frame, "pyarrow.dataset", name) for name in ("Dataset", "Scanner")):
        reader = (frame.scanner() if hasattr(frame, "scanner") else frame).to_reader()
        return StreamSource(reader.schema, reader)
    if is_a(frame, "datasets", "Dataset"):
        # Its `.data` would ignore a shuffle, a filter or a selection.
        view = frame.with_format("arrow")
        tables = view.iter(batch_size=4096)
        return StreamSource(view[:0].schema, (b for t in tables for b in t.to_batches()))
    if is_a(frame, "datasets", "DatasetDict"):
        raise ArgumentTypeError(f"Choose one split of the dataset: {', '.join(map(str, frame))}.")
    if isinstance(frame, Mapping):
        return ColumnsSource(frame)
    if isinstance(frame, list | tuple):
        return RecordsSource(frame)
    if hasattr(frame, "__arrow_c_stream__"):
        try:
            reader = pa.RecordBatchReader.from_stream(frame)
        except pa.ArrowInvalid as error:
            raise ArgumentTypeError(
                f"A {type(frame).__name__} is not a table ({error}). For one column, use "
                "rowpack.map, or pass {'name': column}."
            ) from None
        return StreamSource(reader.schema, reader)
    if isinstance(frame, Iterator) or is_a(frame, "datasets", "IterableDataset"):
        return RecordsSource(list(frame))
    raise ArgumentTypeError(
        f"A {type(frame).__name__} is not a table. Pass a pandas, Polars or Arrow table, an Arrow "
        "stream, a list of dicts, a dict of lists, or a file's path. For one column, use "
        "rowpack.map."
    )


def with_index_as_columns(frame: Any) -> Any:
    """A file has no place for the named levels of a pandas index but among its columns."""
    if not is_a(frame, "pandas", "DataFrame"):
        return frame
    names = enumerate(frame.index.names)
    levels = [level for level, name in names if name is not None and name not in frame.columns]
    return frame.reset_index(level=levels) if levels else frame


def is_a(value: Any, module: str, name: str) -> bool:
    """A library that nobody has imported cannot have made the value."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow lets a program build a column of text from bytes that are not UTF-8."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            column.validate(full=True)
        except pa.ArrowException as error:
            raise InputError(f"The column {name!r} is damaged: {error}. Mend or drop it.") from None
    return batch


class ArrowSource(Source):
    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        super().__init__(table.schema.names, table.num_rows)
        self._is_batch = isinstance(table, pa.RecordBatch)
        self._whole = pa.Table.from_batches([table]) if self._is_batch else table

    def _schema(self, columns: list[int]) -> pa.Schema:
        return select(self._whole.schema, columns)

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        yield from map(_checked, self._whole.select(columns).to_batches())

    def _take(self, rows: Sequence[int]) -> Source:
        taken = ArrowSource(super()._take(rows).table())
        taken._is_batch = self._is_batch
        return taken

    def table(self) -> pa.Table:
        return self._whole

    def _attach(self, new: pa.Table, before: list[int], after: list[int]) -> Any:
        table = super()._attach(new, before, after)
        if not self._is_batch:
            return table
        arrays = [column.combine_chunks() for column in table.columns]
        return pa.RecordBatch.from_arrays(arrays, schema=table.schema)


class StreamSource(Source):
    """A stream can be read only once, so it is copied to disk when it is opened."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        super().__init__(schema.names)
        self._whole_schema = schema
        self._spool = Spool()
        self.cleanup.callback(self._spool.close)
        self._tickets = []
        rows = 0
        try:
            for batch in chain.from_iterable(map(bounded, batches)):
                self._tickets.append(self._spool.put(pack_batch(batch, schema)))
                rows += batch.num_rows
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"The Arrow stream failed after {rows:,} rows: {error}") from error
        self.rows = rows

    def _schema(self, columns: list[int]) -> pa.Schema:
        return select(self._whole_schema, columns)

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        for ticket in self._tickets:
            for batch in pa.ipc.open_stream(self._spool.get(ticket)):
                yield _checked(batch.select(columns))


class _ConvertedSource(Source):
    """A table whose columns are converted to Arrow when they are first asked for."""

    def __init__(self, labels: Iterable[Any], rows: int) -> None:
        self._labels = list(labels)
        super().__init__([str(label) for label in self._labels], rows)
        self._converted: dict[int, pa.Array] = {}

    @abstractmethod
    def _convert(self, index: int) -> pa.Array: ...

    def _select(self, columns: list[int]) -> pa.Table:
        for index in columns:
            if index not in self._converted:
                self._converted[index] = self._convert(index)
        arrays = [self._converted[index] for index in columns]
        return pa.Table.from_arrays(arrays, names=[self.names[index] for index in columns])

    def _schema(self, columns: list[int]) -> pa.Schema:
        return self._select(columns).schema

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        yield from map(_checked, self._select(columns).to_batches())


class PandasSource(_ConvertedSource):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns, len(frame))
        self._frame = frame

    def _take(self, rows: Sequence[int]) -> Source:
        return PandasSource(self._frame.iloc[list(rows)])

    def _convert(self, index: int) -> pa.Array:
        series = self._frame.iloc[:, index]
        if series.dtype != object:
            try:
                array = pa.array(series, from_pandas=True)
                # Periods and intervals would show as their ordinals.
                if not isinstance(array.type, pa.ExtensionType):
                    return array
            except (pa.ArrowException, TypeError, ValueError):
                pass
        missing = series.isna().tolist()
        return _to_arrow([None if gap else v for v, gap in zip(series, missing, strict=True)])

    def _attach(self, new: pa.Table, before: list[int], after: list[int]) -> Any:
        frame = self._frame.iloc[:, before + after].copy()
        for offset, name in enumerate(new.column_names):
            values = _to_pandas(new.column(offset)).set_axis(frame.index)
            # `answer_ok` is handiest as a plain mask, which it can be unless rows were skipped.
            is_mask = name.endswith("_ok") and f"{name[:-3]}_err" in new.column_names
            if is_mask and values.dtype == "boolean" and not values.hasnans:
                values = values.astype(bool)
            frame.insert(len(before) + offset, name, values, allow_duplicates=True)
        return frame


def _to_pandas(column: pa.ChunkedArray) -> Any:
    import pandas as pd

    if pa.types.is_nested(column.type):
        return pd.Series(python_values(column), dtype=object)
    nullable = {pa.bool_(): pd.BooleanDtype()}
    for bits in (8, 16, 32, 64):
        for sign in ("Int", "UInt"):
            kind = pa.type_for_alias(f"{sign.lower()}{bits}")
            nullable[kind] = pd.api.types.pandas_dtype(f"{sign}{bits}")
    return column.to_pandas(types_mapper=nullable.get)


class PolarsSource(_ConvertedSource):
    def __init__(self, frame: Any) -> None:
        self._is_lazy = is_a(frame, "polars", "LazyFrame")
        # Collected once: a second run of the query could give the rows in another order.
        self._frame = frame.collect() if self._is_lazy else frame
        super().__init__(self._frame.columns, self._frame.height)

    def _take(self, rows: Sequence[int]) -> Source:
        frame = self._frame[list(rows), :] if rows else self._frame.clear()
        return PolarsSource(frame.lazy() if self._is_lazy else frame)

    def _convert(self, index: int) -> pa.Array:
        series = self._frame.to_series(index)
        if re.search(r"\b(Object|U?Int128)\b(?!')", str(series.dtype)):  # Arrow has no such types
            return _to_arrow(series.to_list())
        return series.to_arrow()

    def _attach(self, new: pa.Table, before: list[int], after: list[int]) -> Any:
        polars = sys.modules["polars"]
        own = self._frame.get_columns()
        added = polars.from_arrow(new).get_columns()
        frame = polars.DataFrame([*(own[i] for i in before), *added, *(own[i] for i in after)])
        return frame.lazy() if self._is_lazy else frame


class RecordsSource(_ConvertedSource):
    """A list of dicts."""

    def __init__(self, records: Sequence[Any], labels: Iterable[str] = ()) -> None:
        for index, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise ArgumentTypeError(
                    f"A table given as a list holds dicts, but item {index} is a "
                    f"{type(record).__name__}. For a list of values, use rowpack.map."
                )
        keys = (key for record in records for key in record)
        super().__init__(dict.fromkeys([*labels, *keys]), len(records))
        self._records = records

    def _take(self, rows: Sequence[int]) -> Source:
        return RecordsSource([self._records[row] for row in rows], self._labels)

    def _convert(self, index: int) -> pa.Array:
        label = self._labels[index]
        return _to_arrow([record.get(label) for record in self._records])

    def _attach(self, new: pa.Table, before: list[int], after: list[int]) -> Any:
        first, last = ([self._labels[index] for index in side] for side in (before, after))
        added = new.to_pylist() if new.num_columns else [{}] * len(self._records)
        return [
            {key: record[key] for key in first if key in record}
            | answers
            | {key: record[key] for key in last if key in record}
            for record, answers in zip(self._records, added, strict=True)
        ]


class ColumnsSource(_ConvertedSource):
    """A dict of lists."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        for name, values in columns.items():
            if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
                raise ArgumentTypeError(
                    f"A table given as a dict holds a list per column, but {name!r} is a "
                    f"{type(values).__name__}. For one row, pass [row]."
                )
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise ArgumentError(f"The columns differ in length: {lengths}.")
        super().__init__(columns, next(iter(lengths.values()), 0))
        self._columns = list(columns.values())

    def _take(self, rows: Sequence[int]) -> Source:
        def some(values: Any) -> Any:
            if isinstance(values, pa.Array | pa.ChunkedArray):
                return values.take(pa.array(rows, pa.int64()))
            return list(map(list(values).__getitem__, rows))

        return ColumnsSource(dict(zip(self._labels, map(some, self._columns), strict=True)))

    def _convert(self, index: int) -> pa.Array:
        values = self._columns[index]
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else _to_arrow(list(values))

    def _attach(self, new: pa.Table, before: list[int], after: list[int]) -> Any:
        first, last = (
            {self._labels[i]: self._columns[i] for i in side} for side in (before, after)
        )
        return first | new.to_pydict() | last


def _to_arrow(values: list[Any]) -> pa.Array:
    """A typed array if the values are scalars of one kind, and otherwise their text.

    Arrow's own inference would turn True into 1.0 among floats, and give each dict the keys of
    all the others, so that a row's prompt would depend on its neighbours.
    """
    if (pandas := sys.modules.get("pandas")) is not None:
        values = [None if value is pandas.NA or value is pandas.NaT else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({int}, {float}, {bool}):
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            pass
    return strings(values if kinds <= {str} else [text_of(value) for value in values])
