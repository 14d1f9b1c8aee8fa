"""Tables from Python: the same kind comes back, with the user's columns untouched."""

import datetime as dt
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rowpack
from rowpack.tables import as_text
from standins.model import answering

COLUMNS = {"id": ["007", "008", "009"], "text": ["a", "b", "c"]}
ANSWERED = {**COLUMNS, "answer": ["A", "B", "C"], "answer_ok": [True] * 3, "answer_err": [None] * 3}
RECORDS = pa.table(COLUMNS).to_pylist()


def shout(table, prompt="{text}", **options):
    return rowpack.mutate(table, prompt, model=answering(str.upper), **options)


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame, dict])
def test_the_same_kind_comes_back(make):
    table = make(COLUMNS)
    result = shout(table)
    assert type(result) is type(table)
    assert pa.table(result).to_pydict() == ANSWERED
    assert pa.table(table).to_pydict() == COLUMNS


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_no_rows(make):
    result = shout(make(COLUMNS)[:0])
    assert (len(result), pa.table(result).column_names) == (0, list(ANSWERED))


def test_a_lazy_frame_stays_lazy():
    assert shout(pl.LazyFrame(COLUMNS)).collect().to_dict(as_series=False) == ANSWERED


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([9, 9, 2], name="key"),
        pd.RangeIndex(2, -1, -1),
        pd.MultiIndex.from_tuples([("x", 1), ("x", 1), ("y", 0)]),
        pd.date_range("2024", periods=3, tz="UTC"),
    ],
)
def test_pandas_keeps_its_index_and_dtypes(index):
    odd = {0: [object(), 1, None], "kind": pd.Categorical([*"xyx"]), "n": pd.array([1, None, 3])}
    frame = pd.DataFrame(COLUMNS | odd).set_axis(index)
    result = shout(frame, before="text")
    assert list(result["answer"]) == ["A", "B", "C"]
    assert list(result.columns[:2]) == ["id", "answer"]
    pd.testing.assert_frame_equal(result[frame.columns], frame)


def test_pandas_gets_whole_numbers_beside_nulls():
    model = answering(lambda row: {"n": 2**60 + 1}, "tags")
    frame = pd.DataFrame({"text": ["a", float("nan")]})
    result = rowpack.mutate(frame, "{text}", model=model, tags={"n": int})
    assert result["n"].tolist() == [2**60 + 1, pd.NA]


def test_polars_keeps_its_dtypes():
    frame = pl.DataFrame(COLUMNS).with_columns(
        pl.col("text").cast(pl.Enum(["c", "b", "a"])), big=pl.lit(2**100, pl.Int128)
    )
    result = shout(frame, "{text} {big}")
    assert result["answer"][0] == f"A {2**100}"
    assert result.select(frame.columns).schema == frame.schema


def test_a_list_of_dicts_keeps_each_rows_own_keys_and_values():
    records = [{"text": 1, "extra": {1}}, {"text": True}, {"text": 2.5}, {"text": {"k": "v"}}]
    result = shout(records)
    assert [row["answer"] for row in result] == ["1", "TRUE", "2.5", '{"K": "V"}']
    assert [{k: v for k, v in row.items() if "answer" not in k} for row in result] == records


def test_an_iterator_of_dicts():
    assert shout(iter(RECORDS)) == pa.table(ANSWERED).to_pylist()


def test_an_arrow_stream_is_read_once():
    table = pa.table(COLUMNS)
    stream = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(2)))
    assert shout(stream).to_pydict() == ANSWERED


def test_a_duckdb_relation():
    relation = duckdb.from_arrow(pa.table(COLUMNS)).order("id")
    assert shout(relation).to_pydict() == ANSWERED


def test_a_stream_that_fails_midway():
    def batches():
        yield pa.record_batch(COLUMNS)
        raise OSError("connection lost")

    stream = pa.RecordBatchReader.from_batches(pa.table(COLUMNS).schema, batches())
    with pytest.raises(rowpack.InputError, match=r"after 3 rows.*connection lost"):
        shout(stream)


def test_a_path(save, folder):
    name = save("Reviews\n\ntext\na\n")
    for path in (name, folder / name):
        with pytest.warns(UserWarning, match="Took line 3"):
            assert shout(path)["answer"].to_pylist() == ["A"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (["a"], "rowpack.map"),
        (pd.Series(["a"]), "rowpack.map"),
        (pl.Series(["a"]), "rowpack.map"),
        ({"text": "a"}, r"pass \[row\]"),
        ({"text": ["a"], "id": []}, "differ in length"),
        (None, "is not a table"),
        (pd.DataFrame([[1, 2]], columns=["text", "text"]), "More than one column"),
    ],
)
def test_what_is_not_a_table(table, message):
    with pytest.raises(rowpack.RowpackError, match=message):
        shout(table)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([3.0, 12345678901234.0, float("nan")]), ["3", "12345678901234", None]),
        (pa.array([Decimal("1.50")]), ["1.50"]),
        (pa.array([dt.datetime(2024, 1, 2, 3, 4)]), ["2024-01-02 03:04:00"]),
        (pa.array([["é"], None]), ['["é"]', None]),
        (pa.array(["a", None], pa.string_view()).dictionary_encode(), ["a", None]),
        (pa.array([b"abc"]), ["abc"]),
        (pa.nulls(1), [None]),
    ],
)
def test_values_in_a_prompt(column, text):
    assert as_text(column).to_pylist() == text


def test_columns_that_arrow_cannot_take(read):
    wide = pl.DataFrame({"a": [[2**100]]}, schema={"a": pl.List(pl.Int128)})
    assert read(wide) == [{"a": f"[{2**100}]"}]
    invalid = pa.array([b"\xff"]).view(pa.string())
    for table in (pa.table({"a": invalid}), {"a": invalid}, pa.table({"a": invalid}).to_reader()):
        with pytest.raises(rowpack.InputError, match="The column 'a' is damaged"):
            read(table)


@pytest.mark.parametrize("texts", [["a"], ["a", None]])
def test_a_boolean_tag_has_one_dtype(texts):
    job = rowpack.Job("{t}", lambda _: "<ok>true</ok>", tags={"ok": bool}, rows_per_prompt=1)
    assert job.run(pd.DataFrame({"t": texts})).table["ok"].dtype == "boolean"
