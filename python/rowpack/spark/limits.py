"""Sharing rate limits out among tasks."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rowpack.errors import ArgumentError
from rowpack.running.options import Options
from rowpack.spark.frames import context_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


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
    plan = frame._jdf.queryExecution().executedPlan().toString()
    return None if re.search("Exchange|Subquery|Adaptive", plan) else frame.rdd.getNumPartitions()
