"""Crossing between Spark and Arrow. pyspark is imported on first use."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError

if TYPE_CHECKING:
    from pyspark import SparkContext, TaskContext
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructField

RecordBatches = Iterator[pa.RecordBatch]


def check_frame(frame: Any, alternative: str) -> None:
    try:
        from pyspark.sql import DataFrame
    except ImportError:
        raise ArgumentTypeError(
            "rowpack.spark takes a Spark DataFrame, and pyspark is not installed. Install rowpack "
            f"with its extra `spark`. For other tables, use {alternative}."
        ) from None
    if not isinstance(frame, DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise ArgumentTypeError(
            f"rowpack.spark takes a Spark DataFrame, not a {kind.removeprefix('builtins.')}. "
            f"For other tables, use {alternative}."
        )


def context_of(frame: "DataFrame") -> "SparkContext | None":
    """None under Spark Connect, which hides the cluster."""
    is_remote = ".connect." in type(frame).__module__
    return None if is_remote else frame.sparkSession.sparkContext


def current_task() -> "TaskContext":
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    return context


def new_fields(new: pa.Schema, own: "Sequence[StructField]", cure: str) -> "list[StructField]":
    """`new` in Spark's types. Spark ignores case in names, so none may match one in `own`."""
    from pyspark.sql.pandas.types import from_arrow_schema

    taken = {field.name.lower(): field.name for field in own}
    for name in new.names:
        if name.lower() in taken:
            raise ArgumentError(
                f"The frame has a column {taken[name.lower()]!r}, which Spark could not tell from "
                f"the new column {name!r}. {cure}"
            )
    return list(from_arrow_schema(new).fields)


def numbered(frame: "DataFrame") -> "DataFrame":
    """Columns named `_0`, `_1` and so on, since `mapInArrow` trips on dots and on equal names."""
    return frame.toDF(*numbers(len(frame.columns)))


def numbers(count: int) -> list[str]:
    return [f"_{index}" for index in range(count)]


def map_batches(
    frame: "DataFrame",
    function: Callable[[RecordBatches], RecordBatches],
    fields: "Sequence[StructField]",
) -> "DataFrame":
    """`function` gets a numbered frame's batches, and gives those of `fields`, numbered too."""
    from pyspark.sql.types import StructType

    names = [field.name for field in fields]
    # Renaming afterwards copies every row, so it is kept for the names that need it.
    has_repeats = len({name.lower() for name in names}) < len(names)
    schema = StructType()
    for name, field in zip(numbers(len(names)) if has_repeats else names, fields, strict=True):
        schema.add(name, field.dataType, field.nullable, field.metadata)
    try:
        mapped = frame.mapInArrow(function, schema)
    except NotImplementedError:
        kinds = sorted({field.dataType.simpleString() for field in fields})
        raise ArgumentTypeError(
            f"Spark cannot pass one of the types {', '.join(kinds)} through Arrow. The usual cause "
            "is an interval of years or months. Cast that column to a string, or drop it."
        ) from None
    return mapped.toDF(*names) if has_repeats else mapped
