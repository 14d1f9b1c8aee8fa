"""`rowpack.spark.reparse` beside Spark's own regular expressions, in one session.

    python benches/spark_reparse.py [--replies 500000] [--rounds 3]

Both read the same Parquet files and must give the same rows, which are then thrown away. CPU time
covers the JVM and its Python workers. Each figure is the best of the rounds.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as sf

import rowpack

M = 20
DISTINCT = 10_000
TAGS = ["label", "reason"]
LABELS = ["positive", "negative", "neutral", "mixed"]
WORDS = "the a price was too high and fast delivery good poor quality works well broke R&amp;D"


def reply(rng):
    return "\n".join(
        f"<row_{row}>\n<label>{rng.choice(LABELS)}</label>\n"
        f"<reason>{' '.join(rng.choices(WORDS.split(), k=rng.randint(3, 9)))}</reason>\n"
        f"</row_{row}>"
        for row in range(1, M + 1)
    )


def write_replies(folder, count, files):
    """Returns a reply's mean size in bytes."""
    rng = random.Random(0)
    distinct = [reply(rng) for _ in range(DISTINCT)]
    for file in range(files):
        ids = range(file, count, files)
        table = pa.table({"id": ids, "reply": [distinct[each % DISTINCT] for each in ids]})
        pq.write_table(table, folder / f"{file}.parquet", use_dictionary=False)
    return sum(map(len, distinct)) / DISTINCT


def with_rowpack(frame):
    return rowpack.spark.reparse(frame, "reply", m=M, tags=TAGS)


def with_regexes(frame):
    """Enough for well-formed replies: it gives no line for a missing row, and repairs nothing."""

    def field(tag):
        value = sf.trim(sf.regexp_extract("block", f"(?s)<{tag}>(.*?)</{tag}>", 1))
        for entity, character in (("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")):
            value = sf.replace(value, sf.lit(entity), sf.lit(character))
        return value.alias(tag)

    blocks = sf.regexp_extract_all("reply", sf.lit(r"(?s)<row_\d+>.*?</row_\d+>"), 0)
    row = sf.regexp_extract("block", r"<row_(\d+)>", 1).cast("int").alias("row")
    return frame.select("id", sf.explode(blocks).alias("block")).select(
        "id", row, *map(field, TAGS)
    )


def digest(frame):
    return frame.agg(sf.count("*"), sf.bit_xor(sf.xxhash64("id", "row", *TAGS))).first()


def cpu_seconds():
    """By process, since Spark ends idle workers, and their time would drop out of a sum."""
    children = psutil.Process().children(recursive=True)
    return {each.pid: sum(each.cpu_times()[:2]) for each in children}


def timed(frame):
    start, before = time.perf_counter(), cpu_seconds()
    frame.write.format("noop").mode("overwrite").save()
    wall = time.perf_counter() - start
    return wall, sum(now - before.get(pid, 0) for pid, now in cpu_seconds().items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    cores = os.cpu_count()
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()
    with tempfile.TemporaryDirectory() as folder:
        size = write_replies(Path(folder), arguments.replies, cores)
        replies = spark.read.parquet(folder)
        ways = {"rowpack": with_rowpack, "Spark's regexes": with_regexes}
        ours, theirs = (digest(way(replies.where(f"id < {DISTINCT}"))) for way in ways.values())
        assert ours == theirs and ours[0] == M * min(DISTINCT, arguments.replies), (ours, theirs)
        print(
            f"Spark {spark.version}, {cores} cores, {arguments.replies:,} replies of {size:.0f} B"
        )
        best = []
        for name, way in ways.items():
            rounds = [timed(way(replies)) for _ in range(arguments.rounds)]
            wall, cpu = map(min, zip(*rounds, strict=True))
            best.append((wall, cpu))
            hours = cpu / arguments.replies * 1e9 / 3600
            print(f"{name:16} {wall:6.2f} s, {cpu:6.2f} s CPU; a billion: {hours:5.1f} core-hours")
    (our_wall, our_cpu), (their_wall, their_cpu) = best
    print(f"Ratio: {their_wall / our_wall:.1f} by the clock, {their_cpu / our_cpu:.1f} in CPU time")


if __name__ == "__main__":
    main()
