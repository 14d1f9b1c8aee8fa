"""The core's Parquet writer, read back by three other readers."""

import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowpack.tables import open_writer


def columns(rows, rng):
    def some(values, share=0.2):
        return [None if rng.random() < share else value for value in values]

    numbers = range(rows)
    return {
        "repeated": pa.array(f"é{n // 20}" for n in numbers),
        "few": pa.array(some(rng.choices(["a", "", "long " * 9], k=rows)), pa.large_string()),
        "all different": pa.array(some(f"text {n}" for n in numbers), pa.string()),
        "different later": pa.array(f"{n * (n > 20_000)}" for n in numbers),
        "there later": pa.array([n // 3 if n > 20_000 else None for n in numbers], pa.int64()),
        "a.b": pa.array(some(n % 20 - 5 for n in numbers), pa.int32()),
        "wide": pa.array(some(rng.getrandbits(64) - 2**63 for _ in numbers), pa.int64()),
        "float": pa.array(some(rng.choices([0.5, -1e300, float("inf")], k=rows)), pa.float64()),
        "flag": pa.array(some(n % 3 == 0 for n in numbers), pa.bool_()),
        "nothing": pa.nulls(rows, pa.string()),
    }


@pytest.mark.parametrize(("rows", "copies"), [(1, 0), (1, 1), (9, 2), (505, 1), (60_001, 9)])
def test_other_readers_get_what_was_written(rows, copies):
    table = pa.table(columns(rows, random.Random(rows)))
    coded = table.set_column(0, "repeated", table["repeated"].dictionary_encode())
    open_writer("out.parquet", table.schema).write_all([coded, table][n % 2] for n in range(copies))
    expected = pa.concat_tables([table[:0]] + [table] * copies)
    assert "parquet-rs" in pq.read_metadata("out.parquet").created_by
    assert pq.read_table("out.parquet").equals(expected)
    for other in (pl.read_parquet("out.parquet"), duckdb.read_parquet("out.parquet")):
        assert pa.table(other).cast(table.schema).equals(expected)
