"""`where` as a mask, and `map` of a Series."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rowpack
from standins.model import answering

SHOUT = answering(str.upper)
JOB = rowpack.Job("{text}", rowpack.Model(SHOUT, version="1"))
TEXTS = list("abcde")
FLAGS = [True, False, None, True, False]
WANTED = ["A", None, None, "D", None]


def listed(series):
    return [None if value is pd.NA or value != value else value for value in series]


@pytest.mark.parametrize(
    "mask",
    [
        FLAGS,
        np.array([bool(flag) for flag in FLAGS]),
        np.ma.array([True, False, True, True, False], mask=[0, 0, 1, 0, 0]),
        pd.Series(FLAGS, dtype="boolean"),
        pd.Series([True, False, np.nan, True, False]),
        pd.Series(FLAGS, dtype="bool[pyarrow]"),
        pl.Series(FLAGS),
        pa.array(FLAGS),
        pa.chunked_array([FLAGS[:2], FLAGS[2:]]),
    ],
    ids=lambda mask: type(mask).__name__,
)
def test_a_mask_picks_rows_across_chunks_and_a_null_picks_none(mask, set_limits):
    set_limits(CHUNK_ROWS=2, BATCH_ROWS=2)
    assert JOB.run({"text": TEXTS}, where=mask).table["answer"] == WANTED
    assert JOB.run({"text": TEXTS}, where=mask, limit=5).table["answer"] == ["A", "D"]
    assert JOB.preview({"text": TEXTS}, where=mask).asked == 2


def test_a_pandas_mask_is_matched_by_its_index(tmp_path):
    frame = pd.DataFrame({"text": TEXTS}, pd.Index([3, 1, 4, 0, 2], name="id"))
    own = frame.text.isin(["a", "d"])
    for mask in (own, own.sort_index(), own.to_numpy()):
        assert listed(JOB.run(frame, where=mask).table["answer"]) == WANTED
        assert listed(rowpack.map(frame.text, "{x}", SHOUT, where=mask)) == WANTED
        JOB.run(frame, where=mask, output=tmp_path / "out.csv")  # the index becomes a column
        with (tmp_path / "out.csv").open() as file:
            assert [row["answer"] or None for row in csv.DictReader(file)] == WANTED
    twice = frame.set_axis([0, 0, 1, 1, 2])
    assert listed(JOB.run(twice, where=twice.text.isin(["a", "d"])).table["answer"]) == WANTED


@pytest.mark.parametrize(
    ("index", "mask", "message"),
    [
        (range(5), FLAGS[:4], "4 values, and the table has 5 rows"),
        (range(5), pd.Series(FLAGS, range(1, 6)), "index of where"),
        ([0, 0, 1, 1, 2], pd.Series(FLAGS, [0, 1, 0, 1, 2]), "index of where"),
        (None, pd.Series(FLAGS, [4, 3, 2, 1, 0]), "index of where"),
        (range(5), [0, 1, 1, 0, 1], "True or False for each row, not int64"),
        (range(5), np.ones((5, 2), bool), "True or False"),
        (range(5), pd.DataFrame({"flag": FLAGS}), "True or False"),
        (range(5), True, "not a bool"),
        (range(5), pl.col("text") == "a", "not a Expr"),
    ],
)
def test_a_mask_that_may_mean_other_rows_is_refused(index, mask, message, serve):
    table, server = pd.DataFrame({"text": TEXTS}, index) if index else {"text": TEXTS}, serve()
    with pytest.raises(rowpack.RowpackError, match=message):
        rowpack.mutate(table, "{text}", server.model, where=mask)
    assert not server.requests


@pytest.mark.filterwarnings("ignore:Cut 2 long", "ignore:The output has")
def test_each_piece_of_a_split_text_has_its_rows_flag(set_limits):
    set_limits(CHUNK_ROWS=2, BATCH_ROWS=2)
    table = {"text": [f"{letter * 80}. " * 3 for letter in TEXTS]}
    pieces = rowpack.mutate(table, "{text}", SHOUT, split=100, where=FLAGS)
    assert "".join(text[0] for text in pieces["text"]) == "aaabcddde"
    assert "".join((answer or "-")[0] for answer in pieces["answer"]) == "AAA--DDD-"
    with pytest.raises(rowpack.ArgumentError, match="use mutate"):
        rowpack.map(["a"], "{x}", SHOUT, split=100)


def test_map_keeps_a_pandas_index():
    series = pd.Series(["a", None, "c", "d"], [7, 7, 2, 5], name="text")
    answers = rowpack.map(series, "{x}", SHOUT)
    assert (answers.name, list(answers.index)) == ("answer", [7, 7, 2, 5])
    assert listed(answers) == ["A", None, "C", "D"]
    some = rowpack.map(series, "{x}", SHOUT, where=series > "b", limit=1)
    assert some.to_dict() == {2: "C"}
    assert rowpack.map(series[:0], "{x}", SHOUT).empty


def test_map_gives_polars_a_series():
    answers = rowpack.map(pl.Series(["a", None, "c"]), "{x}", SHOUT, into="loud", limit=2)
    assert (answers.name, answers.dtype, answers.to_list()) == ("loud", pl.String, ["A", None])


@pytest.mark.filterwarnings("ignore:There is already a column")
@pytest.mark.parametrize("kind", [pd.Series, pl.Series])
def test_fields_come_as_records_and_a_failed_row_as_null(kind):
    model = answering(lambda row: {"x": row}, "tags")
    with pytest.warns(UserWarning, match="1 row failed. The first: misfit"):
        answers = rowpack.map(kind(["1", None, "no"]), "{x}", model, tags={"x": int})
    assert isinstance(answers, kind) and answers.to_list() == [{"x": 1}, None, None]


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([1.0, np.nan, 2.5], dtype="float32"),
        pd.Series([1, None], dtype="Int64"),
        pd.Series(pd.to_datetime(["2026-01-02", None])),
        pl.Series([0.1, None, 3.0], dtype=pl.Float32),
    ],
)
def test_a_series_has_the_stored_answers_of_its_list(series, serve, tmp_path):
    server, store = serve(), tmp_path / "store"
    first = rowpack.map(list(series), "{x}", server.model, store=store)
    calls = len(server.requests)
    assert listed(rowpack.map(series, "{x}", server.model, store=store)) == first
    assert len(server.requests) == calls
