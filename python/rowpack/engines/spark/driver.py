"""Planning a run on the driver, where whatever cannot work is refused before a task starts."""

import atexit
import io
import re
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rowpack.checks import whole_number
from rowpack.engines.pieces import refuse_coerce, without_rows
from rowpack.engines.spark.frames import check_frame, context_of, map_batches, new_fields, numbered
from rowpack.engines.spark.task import SparkRun
from rowpack.errors import ArgumentError, ArgumentTypeError, ConfigurationError
from rowpack.hints import PathLike
from rowpack.options import Entry, JobOptions, Options
from rowpack.plan.columns import Columns
from rowpack.plan.spec import Spec
from rowpack.run.runner import Runner
from rowpack.storage import as_path
from rowpack.store.folder import Folder, folder_name, usage_in
from rowpack.store.sharing import new_name, start_run
from rowpack.usage import Usage

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructField

_USAGE: "weakref.WeakKeyDictionary[DataFrame, Callable[[], Usage]]" = weakref.WeakKeyDictionary()


def run(
    frame: "DataFrame",
    job: JobOptions,
    store: PathLike | Literal[False] | None = None,
    *,
    tasks: int | None = None,
    **given: Any,
) -> "DataFrame":
    """The frame with the job's new columns. Nothing is sent until an action needs them.

    store: an address such as `s3://bucket/folder`, or a folder that every machine has mounted. No
        retried task, second action or later run then pays for a row again. With False, each does.
    concurrency, rpm, tpm: limits for the whole cluster, shared out among `tasks`.
    tasks: the most partitions to run in. With a limit, it defaults to the cluster's cores.
    max_cost: dollars that all actions on the result together never exceed. Rows beyond it fail
        with the reason `max_cost`. On a cluster it needs a store.
    retries, reuse, diagnostics: as for `Job.run`.
    """
    check_frame(frame, "job.run(table)")
    spec = Spec(job)
    refuse_coerce(job.coerce)
    given |= {} if store is None else {"store": None if store is False else store}
    options = Options.of(Entry.SPARK, given, job.run_defaults)
    folder = None if options.store is None else folder_name(options.store)
    options = replace(options, store=folder, progress=False)
    _check_shippable(job)
    shared = None if folder is None else Folder(as_path(folder))
    with Runner.open(spec, without_rows(frame.columns), options, shared) as runner:
        _refuse_variants(frame, runner.plan.columns)
        fields, notes = _fields(frame, runner.columns), runner.columns.notes + runner.plan.notes
        tasks = None if tasks is None else whole_number(tasks, "tasks")
        if folder is None and store is not False:
            raise ArgumentError(
                "Spark runs a job anew for each action and each retry, and would pay each time. "
                "Give store, a folder that all machines share; or store=False to accept that."
            )
        rows, options = share_out(_input(frame, spec, options), options, tasks)
        if folder is None and options.max_cost is not None:
            folder = _folder_for_cap(frame)
        name = new_name()
        if folder is not None:
            start_run(as_path(folder), name)
        runner.remember()
        # The driver has settled which stored job this is, and the tasks follow it.
        options, known = replace(options, reuse=True), runner.plan.all_known
    shipped = SparkRun(job, frame.columns, options, name, folder, _tally(frame, options), known)
    answered = map_batches(rows, shipped.answer, fields)
    _USAGE[answered] = partial(_usage_so_far, shipped)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return answered


def usage(of: "DataFrame | PathLike") -> Usage:
    """What the actions on a frame from `run` have spent so far, or all runs in a store folder.

    With a store this includes tasks that were killed. Without one, Spark counts only the tasks
    that finished.
    """
    if isinstance(of, str) or hasattr(type(of), "__fspath__"):
        folder = as_path(folder_name(of))
        if not (folder / "runs").is_dir():
            raise ArgumentError(f"{folder} is not the store folder of a Spark run.")
        return usage_in(folder)
    check_frame(of, "the run's .usage")
    if (count := _USAGE.get(of)) is None:  # type: ignore[arg-type]
        raise ArgumentError(
            "usage takes the very frame that rowpack.spark.run returned, not one made from it; "
            "or the store folder."
        )
    return count()


def _check_shippable(job: JobOptions) -> None:
    from pyspark import cloudpickle

    try:
        cloudpickle.dumps(job)  # type: ignore[no-untyped-call]
    except ConfigurationError:
        raise
    except Exception as error:
        raise ArgumentTypeError(
            f"The job cannot be sent to the executors ({error}). A function used as a model must "
            "create its client inside itself, and not refer to one made outside."
        ) from None


def _refuse_variants(frame: "DataFrame", names: list[str]) -> None:
    for field in frame.schema:
        if field.name in names and field.dataType.typeName() == "variant":
            raise ArgumentTypeError(
                f"The column {field.name!r} holds variants, which only Spark can read. "
                "Make it text first, with to_json."
            )


def _input(frame: "DataFrame", spec: Spec, options: Options) -> "DataFrame":
    """Without dedupe, a store tells rows with equal prompts apart by their other columns."""
    from pyspark.sql.functions import struct, xxhash64

    rows = numbered(frame)
    if spec.dedupes or options.store is None:
        return rows
    return rows.withColumn("hash", xxhash64(struct(*rows.columns).cast("string")))


def _folder_for_cap(frame: "DataFrame") -> str:
    if (context := context_of(frame)) is None or not str(context.master).startswith("local"):
        raise ArgumentError(
            "On a cluster, max_cost needs store: a shared folder is how tasks, their retries and "
            "later actions learn what has been spent."
        )
    return _temporary_folder()


def _tally(frame: "DataFrame", options: Options) -> Any:
    from pyspark.accumulators import AddingAccumulatorParam

    if options.store is not None or (context := context_of(frame)) is None:
        return None
    return context.accumulator(Usage(), AddingAccumulatorParam(Usage()))


def _usage_so_far(shipped: SparkRun) -> Usage:
    if shipped.options.store is not None:
        return usage_in(as_path(shipped.options.store), shipped.run)
    if shipped.tally is None:
        raise ArgumentError("Spark Connect has no accumulators, so usage needs a run with a store.")
    total: Usage = shipped.tally.value
    return total


def _fields(frame: "DataFrame", columns: Columns) -> "list[StructField]":
    """The frame's own fields as they are, with the new ones in their place."""
    own = frame.schema.fields
    before, after = (
        [field for field in part if field.name not in columns.drop]
        for part in (own[: columns.position], own[columns.position :])
    )
    cure = "Rename it, or choose other names with into or fields."
    new = new_fields(columns.empty.schema, before + after, cure)
    return before + new + after


def _temporary_folder() -> str:
    path = tempfile.mkdtemp(prefix="rowpack-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def share_out(
    frame: "DataFrame", options: Options, tasks: int | None
) -> "tuple[DataFrame, Options]":
    """The frame in at most `tasks` partitions, and the limits for each.

    Bounding the partitions keeps the sum within the limits however the cluster grows.
    """
    if tasks is None and not (options.rpm or options.tpm or options.concurrency):
        return frame, options
    bounds = (tasks or _cores(frame), options.concurrency, _known_partitions(frame))
    tasks = min(filter(None, bounds))
    return frame.coalesce(tasks), replace(
        options,
        concurrency=options.concurrency and options.concurrency // tasks,
        rpm=options.rpm and options.rpm / tasks,
        tpm=options.tpm and options.tpm / tasks,
    )


def _cores(frame: "DataFrame") -> int:
    """How many tasks the cluster runs at once."""
    if (context := context_of(frame)) is None:
        raise ArgumentError(
            "Spark Connect does not tell how many tasks run at once, so rpm, tpm and concurrency "
            "cannot be shared out. Give the number with tasks=."
        )
    cores_per_task = float(context.getConf().get("spark.task.cpus", "1"))
    return max(int(context.defaultParallelism / cores_per_task), 1)


def _known_partitions(frame: "DataFrame") -> int | None:
    """None where Spark would run part of the query to find out, which may cost money."""
    if context_of(frame) is None or frame.isStreaming:
        return None
    with redirect_stdout(io.StringIO()) as printed:  # Spark has no public way to return a plan
        frame.explain()
    plan = printed.getvalue()
    return None if re.search("Exchange|Subquery|Adaptive", plan) else frame.rdd.getNumPartitions()
