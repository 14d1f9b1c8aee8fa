"""`rowpack.reparse` over a Spark column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.checks import reusable
from rowpack.engines.pieces import refuse_coerce
from rowpack.engines.spark.frames import (
    RecordBatches,
    check_frame,
    current_task,
    map_batches,
    new_fields,
    numbered,
    numbers,
)
from rowpack.errors import ArgumentTypeError
from rowpack.hints import TagTypes
from rowpack.packing.answers import free_name
from rowpack.parsing import columns
from rowpack.parsing.paths import FieldPaths
from rowpack.parsing.schema import JsonSchema
from rowpack.tables import find_column

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Each reply's kept columns are repeated for each of its rows, so a batch can grow a thousandfold.
_MOST_ROWS = 1 << 16


def reparse(
    frame: "DataFrame",
    column: str,
    *,
    m: int | str | None = None,
    tags: TagTypes | None = None,
    schema: JsonSchema | None = None,
    fields: FieldPaths | None = None,
    keep: str | Sequence[str] | None = None,
    prefix: str = "",
    unescape: bool = False,
    coerce: bool = False,
    wire: str | None = None,
    marker: str | None = None,
    row_key: str = "row",
    suspect: bool = False,
    exact: bool = False,
    after: str | None = None,
) -> "DataFrame":
    """Turn a column of packed replies into a frame with one line for each expected row.

    `m` is the number of rows in each reply, or the name of a column that holds it. The result has
    the columns in `keep` (by default all but `column`), then `row`, `found`, the answer's and
    `problem`, as `rowpack.reparse` gives them. `coerce` is refused, since Spark needs the types
    beforehand. The other arguments are those of `rowpack.reparse`.
    """
    check_frame(frame, "rowpack.reparse")
    refuse_coerce(coerce)
    options: dict[str, Any] = {"tags": tags, "schema": schema, "fields": fields, "prefix": prefix}
    options = {name: reusable(value) for name, value in options.items()} | {"unescape": unescape}
    options |= {"wire": wire, "marker": marker, "row_key": row_key}
    options |= {"suspect": suspect, "exact": exact, "after": after}
    fixed = None if isinstance(m, str) else m
    if not isinstance(m, str | None) and not hasattr(type(m), "__index__"):
        raise ArgumentTypeError(f"m is a number or a column's name, not {type(m).__name__}.")
    new = columns.reparse([], m=1 if fixed is None else fixed, **options).schema.remove(0)

    inputs = [_position(frame, column, "column", ("string", "varchar", "char", "binary", "void"))]
    if isinstance(m, str):
        inputs.append(_position(frame, m, "m", ("byte", "short", "integer", "long")))
    if keep is None:
        kept = [index for index in range(len(frame.columns)) if index != inputs[0]]
    else:
        names = keep if isinstance(keep, list | tuple) else [keep]
        kept = [_position(frame, name, "keep") for name in names]
    own = [frame.schema[index] for index in kept]
    *others, _ = new.names
    problem = free_name("problem", others + [field.name for field in own])
    new = new.set(len(others), pa.field(problem, pa.string()))
    cure = "Rename it, leave it out of keep, or give the answer's columns a prefix."
    result = own + new_fields(new, own, cure)
    rows = numbered(numbered(frame).select(*(f"_{index}" for index in kept + inputs)))
    return map_batches(rows, _BatchParser(len(kept), fixed, options).parse, result)


@dataclass(frozen=True)
class _BatchParser:
    """A batch has the kept columns, then the replies, then `m` if a column holds it."""

    kept: int
    m: int | None
    options: dict[str, Any]

    def parse(self, batches: RecordBatches) -> RecordBatches:
        threads = max(current_task().cpus(), 1)
        for batch in batches:
            if self.m is None and batch.num_columns == self.kept + 1:
                counts = columns.guessed_counts(batch.column(self.kept), self.options, threads)
                batch = batch.append_column("m", counts)
            for part in self._parts(batch):
                m = part.column(self.kept + 1) if self.m is None else self.m
                table = columns.reparse(
                    part.column(self.kept), m=m, threads=threads, **self.options
                )
                for new in table.to_batches():
                    own = [part.column(index).take(new["reply"]) for index in range(self.kept)]
                    arrays = own + new.columns[1:]
                    yield pa.record_batch(arrays, numbers(len(arrays)))

    def _parts(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        largest = self.m or pc.max(batch.column(self.kept + 1)).as_py()
        step = max(_MOST_ROWS // max(largest or 1, 1), 1)
        return (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _position(frame: "DataFrame", name: object, argument: str, kinds: Sequence[str] = ()) -> int:
    if not isinstance(name, str):
        raise ArgumentTypeError(f"{argument} takes a column's name, not {type(name).__name__}.")
    index = frame.columns.index(find_column(name, frame.columns))
    kind = frame.schema[index].dataType
    if kinds and kind.typeName() not in kinds:
        wanted = "strings" if "string" in kinds else "whole numbers"
        raise ArgumentTypeError(
            f"{argument} must name a column of {wanted}, and {name!r} is {kind.simpleString()}."
        )
    return index
