"""Every kind of column that `reparse` takes, and what it refuses."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import rowpack
from rowpack import ArgumentError, ArgumentTypeError

TEXTS = ["<row_1>é</row_1>", None, "", "<row_1>b</row_1>"]
ANSWERS = ["é", None, None, "b"]

KINDS = {
    "list": lambda: TEXTS,
    "generator": lambda: iter(TEXTS),
    "string": lambda: pa.array(TEXTS),
    "large string": lambda: pa.array(TEXTS, pa.large_string()),
    "string view": lambda: pa.array(TEXTS, pa.string_view()),
    "binary": lambda: pa.array(TEXTS).cast(pa.binary()),
    "dictionary": lambda: pa.array(TEXTS).dictionary_encode(),
    "null in a dictionary": lambda: pa.array(TEXTS).dictionary_encode(null_encoding="encode"),
    "run ends": lambda: pc.run_end_encode(pa.array(TEXTS)),
    "chunked": lambda: pa.chunked_array([TEXTS[:1], [], TEXTS[1:]]),
    "sliced": lambda: pa.array([None] * 9 + TEXTS + ["x"])[9:-1],
    "sliced view": lambda: pa.array([None] * 9 + TEXTS + ["x"], pa.string_view())[9:-1],
    "sliced dictionary": lambda: pa.array([None] * 9 + TEXTS + ["x"]).dictionary_encode()[9:-1],
    "table of one column": lambda: pa.table({"text": TEXTS}),
    "numpy": lambda: np.array(TEXTS, object),
    "pandas": lambda: pd.Series(TEXTS, index=[9, 8, 7, 6]),
    "pandas objects": lambda: pd.Series([text or np.nan for text in TEXTS], dtype=object),
    "pandas category": lambda: pd.Series(TEXTS, dtype="category"),
    "polars": lambda: pl.Series(TEXTS),
    "polars category": lambda: pl.Series(TEXTS, dtype=pl.Categorical),
    "duckdb": lambda: duckdb.sql("SELECT unnest(?)", params=[TEXTS]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_column(kind):
    table = rowpack.reparse(KINDS[kind](), m=1)
    assert table["text"].to_pylist() == ANSWERS
    assert table["reply"].to_pylist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "m",
    [
        [1, 2, 1, 1],
        np.array([1, 2, 1, 1], np.uint8),
        pd.Series([1.0, 2.0, 1.0, 1.0]),
        pl.Series([1, 2, 1, 1]),
        pa.chunked_array([[1, 2, 1], [1]]),
    ],
)
def test_m_as_a_column(m):
    table = rowpack.reparse(KINDS["chunked"](), m=m)
    assert table["row"].to_pylist() == [1, 1, 2, 1, 1]
    assert table["reply"].to_pylist() == [0, 1, 1, 2, 3]


@pytest.mark.parametrize("replies", [[], [None], pa.chunked_array([], pa.string()), [np.nan]])
def test_types_do_not_depend_on_the_replies(replies):
    table = rowpack.reparse(replies, m=np.int32(1), tags={"a": int})
    assert len(table) == len(replies)
    assert table.schema.types == [pa.int64(), pa.int32(), pa.bool_(), pa.int64(), pa.string()]


def test_half_a_surrogate_pair_is_replaced():
    assert rowpack.reparse(["<row_1>a\ud800</row_1>"], m=1)["text"].to_pylist() == ["a\ufffd"]


@pytest.mark.parametrize(
    ("replies", "options", "error", "words"),
    [
        ("<row_1>", {}, ArgumentTypeError, "column or a list"),
        ([1], {}, ArgumentTypeError, "strings"),
        (["a", 1], {}, ArgumentTypeError, "one column"),
        ([b"\xff"], {}, ArgumentError, "UTF-8"),
        (pa.table({"a": ["x"], "b": ["y"]}), {}, ArgumentTypeError, "Pick one of: a, b"),
        (["a"], {"m": 0}, ArgumentError, "from 1 to"),
        (["a"], {"m": 1.5}, ArgumentTypeError, "integer"),
        (["a"], {"m": [1, 2]}, ArgumentError, "2 values for 1"),
        (["a"], {"m": [1.5]}, rowpack.RowpackError, "whole"),
        (["a", "b"], {"m": [1, None]}, ArgumentError, "reply 1"),
        (["a"] * 1001, {"m": 1_000_000}, ArgumentError, "batch at a time"),
        (["a"], {"threads": 0}, ArgumentError, "at least 1"),
        (["a"], {"tags": ["a"], "schema": {}}, ArgumentError, "not both"),
        (["a"], {"tags": ["found"]}, ArgumentError, "prefix"),
        (["a"], {"tags": {"a": list}}, ArgumentTypeError, "list of choices"),
        (["a"], {"tags": {"a": ["x", "X"]}}, ArgumentError, "repeats another"),
        (["a"], {"fields": ["a..b"]}, ArgumentError, "not a field path"),
        (["a"], {"schema": {"type": "nonsense"}}, ArgumentError, "not a valid JSON Schema"),
        (["a"], {"schema": {"$ref": "urn:elsewhere"}}, ArgumentError, "fetches nothing"),
    ],
)
def test_bad_input_is_explained(replies, options, error, words):
    with pytest.raises(error, match=words):
        rowpack.reparse(replies, **{"m": 1, **options})
