"""One-line forms of `Job(...).run(...)`. Each takes a job's arguments and a run's together."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack, overload

import pyarrow as pa

from rowpack.checks import refuse_unknown
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.hints import PathLike, TagTypes
from rowpack.job import Job
from rowpack.options import Entry, Options, RunArguments, WireName, picked
from rowpack.plan.spec import Spec
from rowpack.providers.resolve import ModelLike
from rowpack.run.preview import Preview
from rowpack.run.result import Run, table_or_run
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
def map(
    values: Iterable[Any], prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any:
    """A list of answers, one for each value. The prompt's field is `{x}`.

    With tags or a schema an answer is a dict. A row that failed is None, and a warning says why.
    A batch that is still pending gives its `Run`.
    """
    job, rest = _split(prompt, model, options)
    return _values_of(job, job.run(_column(values, rest), **rest))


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
    values: Iterable[Any], prompt: str | None = None, model: ModelLike = "local", **options: Any
) -> Any:
    """`map`, on the caller's event loop."""
    job, rest = _split(prompt, model, options)
    return _values_of(job, await job.arun(_column(values, rest), **rest))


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


def _column(values: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    if options.get("output") is not None or options.get("diagnostics"):
        raise ArgumentError("map gives just the answers. For output or diagnostics, use mutate.")
    is_table = isinstance(values, Mapping) or hasattr(values, "columns")
    if is_table or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ArgumentTypeError(
            f"map takes a list of values, not a {type(values).__name__}. For a table, use mutate."
        )
    return {"x": values if isinstance(values, pa.Array | pa.ChunkedArray) else list(values)}


def _values_of(job: Job, run: Run) -> Any:
    if run.pending:
        return run
    columns = [values for name, values in run.table.items() if name != "x" or job.into == "x"]
    flags, errors = run.table[f"{job.into}_ok"], run.table[f"{job.into}_err"]
    if run.failed:
        first = next(error for error in errors if error)
        warnings.warn(f"{counted(run.failed, 'row')} failed. The first: {first}", stacklevel=3)
    spec = Spec(job)
    names = spec.layout.value_schema(spec.answer_type).names
    new = columns[: len(names)]
    if not spec.answer_type.has_fields or job.fields is False:
        return new[0]
    rows = zip(flags, zip(*new, strict=True), strict=True)
    return [dict(zip(names, row, strict=True)) if ok else None for ok, row in rows]
