"""One-line forms of `Job(...).run(...)`. Each takes a job's arguments and a run's together."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack, overload

import pyarrow as pa

from rowpack.checks import refuse_unknown
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.hints import PathLike, Series, TagTypes
from rowpack.job import Job
from rowpack.options import Entry, Options, RunArguments, WireName, picked
from rowpack.plan.spec import Spec
from rowpack.providers.resolve import ModelLike
from rowpack.run.preview import Preview
from rowpack.run.result import Run, table_or_run
from rowpack.tables.series import as_records, series_as_frame
from rowpack.usage import counted


class _MapArguments(RunArguments, total=False):
    """The usual arguments that leave an answer's type as it is."""

    store: PathLike | None
    system: str | None
    examples: Sequence[tuple[Any, Any]] | None
    rows_per_prompt: float | Literal["auto"]
    wire: WireName
    votes: int
    escalate: ModelLike | None


def mutate(
    table: Any, prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any:
    """The table with new columns; or the `Run`, if that is pending or has an `output`."""
    job, rest = _split(prompt, model, options)
    return table_or_run(job.run(table, **rest))


async def amutate(
    table: Any, prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any:
    """`mutate`, on the caller's event loop."""
    job, rest = _split(prompt, model, options)
    return table_or_run(await job.arun(table, **rest))


@overload
def map(
    values: Series, prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any: ...
@overload
def map(  # type: ignore[overload-overlap]
    values: Iterable[object],
    prompt: str | None = None,
    model: ModelLike = "local",
    *,
    wait: Literal[False],
    **options: Any,
) -> list[Any] | Run: ...
@overload
def map(
    values: Iterable[object],
    prompt: str | None = None,
    model: ModelLike = "local",
    *,
    tags: TagTypes,
    **options: Unpack[_MapArguments],
) -> list[dict[str, Any] | None]: ...
@overload
def map(
    values: Iterable[object],
    prompt: str | None = None,
    model: ModelLike = "local",
    *,
    choices: Iterable[str] | None = None,
    **options: Unpack[_MapArguments],
) -> list[str | None]: ...
@overload
def map(
    values: Iterable[object], prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> list[Any]: ...
def map(values: Any, prompt: str | None = None, model: ModelLike = "local", **options: Any) -> Any:
    """An answer for each value: a list, or a Series for a Series. The prompt's field is `{x}`.

    With tags or a schema an answer is a dict. A row that failed is None, and a warning says why.
    A batch that is still pending gives its `Run`.
    """
    job, rest = _split(prompt, model, options)
    return _values_of(job, job.run(_column(values, options), **rest))


@overload
async def amap(
    values: Series, prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any: ...
@overload
async def amap(
    values: Iterable[object],
    prompt: str | None = None,
    model: ModelLike = "local",
    *,
    wait: Literal[False],
    **options: Any,
) -> list[Any] | Run: ...
@overload
async def amap(
    values: Iterable[object], prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> list[Any]: ...
async def amap(
    values: Any, prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any:
    """`map`, on the caller's event loop."""
    job, rest = _split(prompt, model, options)
    return _values_of(job, await job.arun(_column(values, options), **rest))


def preview(
    table: Any, prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Preview:
    """What `mutate` would send and spend with the same arguments. Sends nothing."""
    job, rest = _split(prompt, model, options)
    return job.preview(table, **rest)


def _split(
    prompt: str | None, model: ModelLike, options: dict[str, Any]
) -> tuple[Job, dict[str, Any]]:
    of_job, of_run = Job.names(), Options.names(Entry.RUN)
    refuse_unknown(options, [*of_job, *of_run], "A job")
    return Job(prompt, model, **picked(options, of_job)), picked(options, of_run)


def _column(values: Any, options: Mapping[str, Any]) -> Any:
    if options.get("output") is not None or options.get("diagnostics"):
        raise ArgumentError("map gives just the answers. For output or diagnostics, use mutate.")
    if any(options.get(name) is not None for name in ("split", "explode")):
        raise ArgumentError("map gives one answer for each value. To split or explode, use mutate.")
    if (frame := series_as_frame(values, "x")) is not None:
        return frame
    is_table = isinstance(values, Mapping) or hasattr(values, "columns")
    if is_table or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ArgumentTypeError(
            f"map takes a list of values, not a {type(values).__name__}. For a table, use mutate."
        )
    return {"x": values if isinstance(values, pa.Array | pa.ChunkedArray) else list(values)}


def _values_of(job: Job, run: Run) -> Any:
    if run.pending:
        return run
    table, is_lists = run.table, isinstance(run.table, dict)
    if run.failed:
        first = next(error for error in table[f"{job.into}_err"] if isinstance(error, str))
        warnings.warn(f"{counted(run.failed, 'row')} failed. The first: {first}", stacklevel=3)
    spec, flag = Spec(job), f"{job.into}_ok"
    names = spec.layout.value_schema(spec.answer_type).names
    columns = table if is_lists else table.columns
    new = [name for name in columns if name != "x" or job.into == "x"][: len(names)]
    if not spec.answer_type.has_fields or job.fields is False:
        return table[new[0]]
    if not is_lists:
        return as_records(table, job.into, dict(zip(new, names, strict=True)), flag)
    rows = zip(table[flag], zip(*(table[name] for name in new), strict=True), strict=True)
    return [dict(zip(names, row, strict=True)) if ok else None for ok, row in rows]
