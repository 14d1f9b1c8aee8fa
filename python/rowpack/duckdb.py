"""A job, and reparsing, as functions in DuckDB's SQL."""

from typing import Any

import pyarrow as pa

from rowpack.checks import check_switch
from rowpack.engines.functions import JobFunction, ReparseFunction
from rowpack.options import JobOptions
from rowpack.plan.selection import Condition

__all__ = ["register", "register_reparse"]


def register(
    connection: Any, name: str, job: JobOptions, *, where: bool = False, **options: Any
) -> None:
    """Add `name(field, ...)`, which gives a struct of the job's new columns.

    Its arguments are the prompt's fields in the order that they first come, then any `group_by`.
    where: take a boolean as the last argument. Rows where it is not true get nulls.
    options: `store`, `concurrency`, `rpm`, `tpm`, `retries`, `max_cost`, `reuse` and `diagnostics`,
        as for `Job.run`. They hold for all the queries that use the function together.
    """
    check_switch(where, "where")
    _create(
        connection, name, JobFunction(job, Condition("where", None) if where else None, options)
    )


def register_reparse(connection: Any, name: str, *, m: int | None = None, **options: Any) -> None:
    """Add `name(reply)` or `name(reply, m)`, which gives a list with a struct for each row.

    The options are those of `rowpack.reparse`, but for `coerce`.
    """
    _create(connection, name, ReparseFunction(m, options))


def _create(connection: Any, name: str, function: JobFunction | ReparseFunction) -> None:
    # DuckDB would read annotations as SQL types.
    def call(*columns):  # type: ignore[no-untyped-def]
        return function(*columns)

    (kind,) = connection.from_arrow(pa.table({"result": pa.array([], function.type)})).types
    # DuckDB calls a function with no side effects on constants as it plans, even for EXPLAIN.
    how = {"null_handling": "special", "side_effects": isinstance(function, JobFunction)}
    connection.create_function(name, call, return_type=kind, type="arrow", **how)
