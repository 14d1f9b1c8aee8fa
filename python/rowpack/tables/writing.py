"""Writing a table in any format."""

import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import pyarrow as pa

from rowpack import limits
from rowpack.errors import ArgumentError, OutputError
from rowpack.outputs import Worth, stamp_of
from rowpack.tables.arrow_files import (
    ArrowFileEncoder,
    ArrowStreamEncoder,
    FlatParquetEncoder,
    ParquetEncoder,
)
from rowpack.tables.csv_files import CsvEncoder, TsvEncoder
from rowpack.tables.encoder import Encoder
from rowpack.tables.excel_writing import ExcelEncoder, why_sheet_cannot_hold
from rowpack.tables.formats import WriteOptions
from rowpack.tables.json_files import JsonEncoder, JsonLinesEncoder
from rowpack.tables.source import FileStyle, Source, bounded
from rowpack.tables.target import Target
from rowpack.tables.workbook_copy import WorkbookExtender

_ENCODERS: dict[str, type[Encoder]] = {
    "csv": CsvEncoder,
    "tsv": TsvEncoder,
    "json": JsonEncoder,
    "jsonl": JsonLinesEncoder,
    "xlsx": ExcelEncoder,
    "parquet": ParquetEncoder,
    "arrow": ArrowFileEncoder,
    "arrows": ArrowStreamEncoder,
}


def open_writer(
    target: str | os.PathLike[str],
    schema: pa.Schema,
    options: WriteOptions | None = None,
    source: Source | None = None,
    *,
    one_for_one: bool = True,
) -> "Writer":
    """Check that a table can be written to `target`, or to stdout for "-".

    `source` is the table that the rows come from, so that its own columns are written as they
    were read. Unless they come `one_for_one`, a workbook is made anew. Nothing
    is created until the writer is entered.
    """
    writer = Writer(os.fspath(target), schema, options or WriteOptions(), source, one_for_one)
    writer.check()
    return writer


class Writer:
    def __init__(
        self,
        name: str,
        schema: pa.Schema,
        options: WriteOptions,
        source: Source | None,
        one_for_one: bool,
    ) -> None:
        self._target = target = Target(name, options, source.format if source else None)
        self.rows = 0
        self.style = source.style if source else FileStyle()
        if not one_for_one:
            self.style = replace(self.style, number_formats={})
        self._schema, self._options, self._source = (
            self.style.stored_schema(schema),
            options,
            source,
        )
        self._new_encoder: Callable[..., Encoder] = _ENCODERS[target.format]
        # A user's own table keeps what only pyarrow writes, such as statistics and metadata.
        if target.format == "parquet" and not source and FlatParquetEncoder.can_write(schema):
            self._new_encoder = FlatParquetEncoder
        self._is_extending, self._one_for_one, self._notes = False, one_for_one, list[str]()
        if target.format == "xlsx" and one_for_one and WorkbookExtender.can_extend(source, schema):
            self._new_encoder, self._is_extending = partial(WorkbookExtender, source), True
        self._encoder: Encoder | None = None
        #: Digests of what a store's runs wrote under this name. Such a file is not kept.
        self.known_digests: Collection[str] = ()

    @property
    def digest(self) -> str | None:
        """The finished file's SHA-256, for a store to keep. A stream has none."""
        return self._target.file.digest if self._target.file else None

    @property
    def guarded(self) -> int:
        """How many cells were protected from running as formulas."""
        return self._target.guarded

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._target.notes]

    def check(self) -> None:
        """Refuse now what would otherwise fail after the answers have been paid for."""
        if self._target.format == "xlsx":
            reason = why_sheet_cannot_hold(self._schema, self._source)
        else:
            reason = self._why_types_do_not_fit()
        self._target.check()
        if (source := self._source) and self._is_in_place and not self._is_extending:
            source.count()
            if not self._one_for_one:
                reason = "It is the input, and would get other rows. Choose another name."
            elif source.leaves_out:
                reason = (
                    "It is the input, and holds more than the table that was read from it. "
                    "Choose another name."
                )
        if reason:
            raise ArgumentError(f"Cannot write {self._target.label}. {reason}")

    def __enter__(self) -> Self:
        if self._source and not self._source.is_part:
            self._target.worth = Worth.IN_PLACE if self._is_in_place else Worth.FINISHED
        stream = self._target.__enter__()
        with self._writing():
            self._encoder = self._new_encoder(stream, self._schema, self._options, self.style)
        return self

    def mark_unfinished(self) -> None:
        """Some rows were never asked, so this file must not replace a finished one."""
        if self._target.file:
            self._target.file.worth = Worth.EXTRACT

    def write(self, rows: pa.Table | pa.RecordBatch) -> None:
        assert self._encoder, "write inside `with`"
        if rows.schema.names != self._schema.names:
            raise AssertionError(f"columns {rows.schema.names}, not {self._schema.names}")
        with self._writing():
            for whole in rows.to_batches() if isinstance(rows, pa.Table) else [rows]:
                for batch in map(self.style.stored_values, bounded(whole)):
                    self._encoder.write(self._as_declared(batch, self._encoder.takes_dictionaries))
        self.rows += rows.num_rows

    def write_all(self, tables: Iterable[pa.Table | pa.RecordBatch]) -> None:
        """Write the whole output, in a thread, while the next tables are being made."""

        def write(group: list[pa.Table | pa.RecordBatch]) -> None:
            for table in group:
                self.write(table)

        with self, ThreadPoolExecutor(1) as pool:
            writing, group, size = pool.submit(write, []), [], 0
            for table in tables:
                group.append(table)
                size += table.get_total_buffer_size()
                if writing.done() or size > limits.BATCH_BYTES:
                    writing.result()
                    writing, group, size = pool.submit(write, group), [], 0
            writing.result()
            write(group)

    def _as_declared(self, batch: pa.RecordBatch, keep_dictionaries: bool) -> pa.RecordBatch:
        if batch.schema.equals(self._schema):
            return batch
        fields = [
            field.with_type(kind)
            if keep_dictionaries and pa.types.is_dictionary(kind) and kind.value_type == field.type
            else field
            for field, kind in zip(self._schema, batch.schema.types, strict=True)
        ]
        return batch.cast(pa.schema(fields, self._schema.metadata))

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is not None or self._encoder is None:
            self.discard()
            return
        with self._writing():
            self._encoder.finish()
            self._target.guarded, self._notes = self._encoder.guarded, self._encoder.notes
            self._target.flush()
            if file := self._target.file:
                file.known_digests = self.known_digests
                if (source := self._source) and self._is_in_place:
                    file.alters_input = source.is_recoded or source.stamp != stamp_of(file.target)
        self._encoder = None
        self._target.__exit__(None, None)

    def discard(self) -> None:
        """Stop, and leave no file."""
        self._target.discard()
        if self._encoder:
            self._encoder.abandon()
        self._encoder = None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._target.writing(pa.ArrowException, OutputError):
                yield
        except BaseException:
            self.discard()
            raise

    @property
    def _is_in_place(self) -> bool:
        path, other = self._target.path, self._source.path if self._source else None
        if isinstance(path, Path) and isinstance(other, Path):
            return path.exists() and other.exists() and path.samefile(other)
        return path is not None and path == other

    def _why_types_do_not_fit(self) -> str | None:
        """Try each column's type on a row that goes nowhere."""
        if self._target.format in ("json", "jsonl") and len(set(self._schema.names)) < len(
            self._schema
        ):
            return "Two columns have the same name, which JSON cannot hold."
        for field in {field.type: field.with_nullable(True) for field in self._schema}.values():
            schema = pa.schema([field])
            # A null would break the rule of a required field inside it.
            nulls = pa.nulls(0 if " not null" in str(field.type) else 1, field.type)
            try:
                trial = self._new_encoder(io.BytesIO(), schema, self._options, FileStyle())
                try:
                    trial.write(pa.record_batch([nulls], schema=schema))
                    trial.finish()
                finally:
                    trial.abandon()
            except pa.ArrowException:
                return (
                    f"The column {field.name!r} has the type {field.type}, which "
                    f"{self._target.format} cannot hold. Write an .arrow file instead."
                )
        return None
