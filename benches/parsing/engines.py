"""Reparsing tags inside Polars and DuckDB, beside each engine's own regular expressions.

Run it as `python benches/parsing/engines.py`. Times are CPU time, the best of three. It fails if
the outputs differ.
"""

import time

import duckdb
import polars as pl
import pyarrow as pa
from peers import polars_regex
from workloads import ROWS, TAGS, generate

import rowpack

REGEX = r"""
SELECT reply, regexp_extract(block, '<row_(\d+)>', 1)::INTEGER AS row, {fields}
FROM (SELECT reply, unnest(regexp_extract_all(text, '(?s)<row_\d+>.*?</row_\d+>')) AS block
      FROM replies)
"""
FIELD = "trim(regexp_extract(block, '(?s)<{0}>(.*?)</{0}>', 1)) AS {0}"


def best(work):
    times = []
    for _ in range(3):
        start, result = time.process_time(), work()
        times.append(time.process_time() - start)
    return min(times), result.select(["reply", "row", *TAGS]).sort("reply", "row")


def main():
    texts = generate("typical", 36).tagged
    frame = pl.DataFrame({"text": texts}).with_row_index("reply")
    rows = rowpack.polars.reparse("text", m=ROWS, tags=TAGS)
    connection = duckdb.connect()
    connection.register("replies", frame.to_arrow())
    rowpack.duckdb.register_reparse(connection, "rows_of", m=ROWS, tags=TAGS)

    def sql(query):
        return lambda: pl.from_arrow(pa.table(connection.sql(query)))

    contests = {
        "Polars": (
            lambda: frame.select("reply", rows).explode("text").unnest("text"),
            lambda: polars_regex(frame, decode=False),
        ),
        "DuckDB": (
            sql("SELECT reply, unnest(rows_of(text), recursive := true) FROM replies"),
            sql(REGEX.format(fields=", ".join(map(FIELD.format, TAGS)))),
        ),
    }
    for engine, both in contests.items():
        (ours, found), (theirs, expected) = map(best, both)
        assert found.rows() == expected.rows()
        print(f"{engine}: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
