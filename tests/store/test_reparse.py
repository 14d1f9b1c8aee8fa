import sqlite3

import pytest

from rowpack import Job, Store
from standins.model import answering, versioned

SHOUT = Job("{text}", versioned(answering(str.upper)), overwrite=True)


def stored_rows(store):
    with sqlite3.connect(store) as db:
        return db.execute("SELECT sum(length(keys)) / 16 FROM chunks").fetchone()[0]


def test_rows_whose_text_comes_again_are_all_there(tmp_path):
    def run(ids, **options):
        table = {"id": list(ids), "text": ["same"] * len(ids), "bytes": [b"\xff"] * len(ids)}
        SHOUT.run(table, tmp_path / "s", **options)

    for day, ids in enumerate([[0, 1], [2, 3], [3, 4]]):
        run(ids, output=tmp_path / f"{day}.parquet")
    assert Store(tmp_path / "s").reparse()["id"].to_pylist() == [0, 1, 2, 3, 4]
    run([9])  # with no output, it stores only the text
    run(["4", "5"], output=tmp_path / "last.parquet")
    assert Store(tmp_path / "s").reparse()["id"].to_pylist() == list("012345")
    assert stored_rows(tmp_path / "s") == 6


def test_a_new_column_or_a_replaced_one_makes_no_new_row(tmp_path):
    table = {"id": [1, 2], "text": ["a", "b"]}
    for more in ({}, {"answer": ["x", "y"]}, {"answer": ["A", "B"], "note": ["n", "m"]}):
        SHOUT.run(table | more, output=tmp_path / "o.csv")
    assert len(Store(tmp_path / "o.csv").reparse()) == stored_rows(tmp_path / "o.csv.rowpack") == 2


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        ("<a>3</a><b>4</b>", {"tags": {"a": bool, "b": int}}),
        ("<typo>3</typo><b>4</b>", {"tags": {"a": int, "b": int}}),
        (
            '{"a": "x", "b": 4}',
            {"schema": {"properties": {key: {"type": "integer"} for key in "ab"}}},
        ),
    ],
)
def test_a_value_that_cannot_be_read_fails_its_row_with_a_reason(reply, wanted, tmp_path):
    Job("{text}", versioned(lambda messages: reply)).run({"text": ["x"]}, tmp_path / "s")
    (row,) = Store(tmp_path / "s").reparse(**wanted).to_pylist()
    assert (row["a"], row["b"], row["answer_ok"]) == (None, 4, False)
    assert row["answer_err"].startswith("misfit")
