"""Timing rowpack beside its peers, and checking that they give the same answers."""

import math
import time
from collections import deque
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import peers
import polars as pl
import pyarrow as pa
from workloads import ROWS, SCHEMA, TAGS

import rowpack
from rowpack import reference

_CALLS_MEGABYTES = 1
_THREADS_MEGABYTES = 200


@dataclass
class Lap:
    """One contender's best time. rowpack comes first in each contest."""

    name: str
    seconds: float
    size: int
    replies: int
    #: The share of rowpack's answers that it misses or gives otherwise.
    wrong: float = 0


def contests(workload, seconds):
    """The name and the laps of each contest, which takes about `seconds`."""
    yield "tags to Arrow", _tags_to_arrow(workload, seconds)
    yield "JSON to Arrow", _json_to_arrow(workload, seconds)
    yield "parse_rowpack_tags", _tags_per_call(workload, seconds)
    yield "split_results", _json_per_call(workload, seconds)
    yield "tags on two threads", _threads(workload.tagged, seconds / 2, tags=TAGS)
    yield "JSON on two threads", _threads(workload.json, seconds / 2, schema=SCHEMA)


def _tags_to_arrow(workload, seconds):
    table = _table(workload.tagged)
    frame, decode = pl.from_arrow(table), workload.name == "entity-heavy"
    runs = {
        "rowpack": lambda: rowpack.reparse(table["text"], m=ROWS, tags=TAGS, threads=1),
        "Polars regex": lambda: peers.polars_regex(frame, decode),
    }
    return _columns(table, runs, seconds)


def _json_to_arrow(workload, seconds):
    table, messy = _table(workload.json), workload.name == "messy"
    frame = pl.from_arrow(table)
    runs = {
        "rowpack": lambda: rowpack.reparse(table["text"], m=ROWS, schema=SCHEMA, threads=1),
        "DuckDB from_json": lambda: peers.duckdb_json(table, guard=messy),
    }
    if not messy:  # One damaged reply fails the whole column.
        runs["Polars json_decode"] = lambda: peers.polars_json(frame)
    return _columns(table, runs, seconds)


def _tags_per_call(workload, seconds):
    calls = {
        "rowpack": (rowpack.parse_rowpack_tags, TAGS, ROWS),
        "reference": (reference.parse_rowpack_tags, TAGS, ROWS),
        "re loop": (peers.regex_loop, ROWS, workload.name == "entity-heavy"),
    }
    return _per_call(workload.tagged, calls, seconds)


def _json_per_call(workload, seconds):
    calls = {
        "rowpack": (rowpack.split_results, ROWS),
        "reference": (reference.split_results, ROWS),
        "orjson loop": (peers.orjson_loop, ROWS),
    }
    return _per_call(workload.json, calls, seconds)


def _threads(texts, seconds, **answers):
    chunk = pa.array(texts)
    copies = math.ceil(_THREADS_MEGABYTES * 1e6 / chunk.nbytes)
    column = pa.chunked_array([pa.concat_arrays([chunk] * copies)])
    runs = {
        "rowpack": lambda: rowpack.reparse(column, m=ROWS, threads=2, **answers),
        "one thread": lambda: rowpack.reparse(column, m=ROWS, threads=1, **answers),
    }
    wrong = float(not runs["rowpack"]().equals(runs["one thread"]()))
    best = _best_times(runs, seconds, time.perf_counter)
    return [Lap(name, best[name], column.nbytes, len(column), wrong) for name in runs]


def _table(texts):
    return pa.table({"reply": np.arange(len(texts)), "text": texts})


def _columns(table, runs, seconds):
    def answers(result):
        return pl.DataFrame(result).select("reply", "row", *TAGS).drop_nulls("label")

    results = {name: answers(run()) for name, run in runs.items()}
    source = np.frombuffer(table["text"].chunk(0).buffers()[2], np.uint8)
    target = source.copy()
    best = _best_times({**runs, "memory copy": lambda: np.copyto(target, source)}, seconds)
    laps = {name: Lap(name, best[name], len(source), len(table)) for name in best}
    ours = results["rowpack"]
    for name, theirs in results.items():
        same = ours.join(theirs, on=ours.columns, how="semi")
        laps[name].wrong = 1 - len(same) / max(len(ours), len(theirs))
    return list(laps.values())


def _per_call(texts, calls, seconds):
    texts = texts[: int(_CALLS_MEGABYTES * 1e6 / len(texts[0]))]

    def results(function, *arguments):
        return map(function, texts, *map(repeat, arguments))

    runs = {name: lambda call=call: deque(results(*call), 0) for name, call in calls.items()}
    best, size = _best_times(runs, seconds), len("".join(texts).encode())
    slots = {name: [s for reply in results(*call) for s in reply] for name, call in calls.items()}
    laps = []
    for name, theirs in slots.items():
        differing = sum(a != b for a, b in zip(slots["rowpack"], theirs, strict=True))
        laps.append(Lap(name, best[name], size, len(texts), differing / len(theirs)))
    return laps


def _best_times(runs, seconds, clock=time.process_time):
    """Contenders take turns, so that a busy moment of the machine falls on all alike."""
    best, turns = dict.fromkeys(runs, math.inf), 0
    deadline = time.perf_counter() + seconds
    while turns < 3 or time.perf_counter() < deadline:
        turns += 1
        for name, run in runs.items():
            start = clock()
            run()
            best[name] = min(best[name], clock() - start)
    return best
