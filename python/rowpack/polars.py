"""A job, and reparsing, as lazy Polars expressions."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from rowpack.engines.functions import JobFunction, ReparseFunction
from rowpack.options import JobOptions
from rowpack.plan.selection import Condition

__all__ = ["reparse", "run"]


def run(job: JobOptions, *, where: pl.Expr | str | None = None, **options: Any) -> pl.Expr:
    """A struct of the job's new columns, named as its `into`. Nothing is sent until it is run.

    where: a boolean expression or column, or `COLUMN=VALUE`. Other rows are not asked, and get
        nulls. Polars would ask them all under `when/then`.
    options: `store`, `concurrency`, `rpm`, `tpm`, `retries`, `max_cost`, `reuse` and `diagnostics`,
        as for `Job.run`. They hold for all the uses of this expression together.
    """
    condition, tested = None, []
    if isinstance(where, str):
        condition = Condition.parse(where)
        tested = [pl.col(condition.column)]
    elif where is not None:
        name = where.meta.output_name(raise_if_undetermined=False)
        condition, tested = Condition(name or "where", None), [where]
    function = JobFunction(job, condition, options)
    return _expression(function, [*map(pl.col, function.fields), *tested]).alias(job.into)


def reparse(
    column: pl.Expr | str, *, m: pl.Expr | str | int | None = None, **options: Any
) -> pl.Expr:
    """For each reply, a list with a struct for each of its rows: `row`, `found`, the answer
    and `problem`.

    `m` is the number of rows in each reply, or a column of such numbers. The other options are
    those of `rowpack.reparse`, but for `coerce`.
    """
    given = [column, m] if isinstance(m, pl.Expr | str) else [column]
    function = ReparseFunction(None if isinstance(m, pl.Expr | str) else m, options)
    return _expression(
        function, [pl.col(each) if isinstance(each, str) else each for each in given]
    )


def _expression(function: JobFunction | ReparseFunction, inputs: list[pl.Expr]) -> pl.Expr:
    def call(series: Sequence[pl.Series]) -> pl.Series:
        rows = max(series, key=lambda each: len(each) != 1).len()  # a literal comes as one value
        whole = (each if len(each) == rows else each.new_from_index(0, rows) for each in series)
        return pl.Series(function(*(pa.chunked_array(each) for each in whole)))

    kind = pl.Series(pa.array([], function.type)).dtype
    return pl.map_batches(inputs, call, return_dtype=kind, is_elementwise=True)
