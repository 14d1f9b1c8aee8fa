"""`rowpack.spark.reparse` gives what `rowpack.reparse` gives."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

import rowpack
from rowpack import ArgumentError, ArgumentTypeError

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet:FutureWarning")

SCHEMA = {
    "type": "object",
    "properties": {
        "score": {"type": "integer"},
        "about": {"type": "object", "properties": {"words": {"type": "array"}}},
    },
}
WHOLE = {"results": [{"row": 2, "score": 7, "about": {"words": ["é", 1]}}]}


def replies_in(name):
    lines = (Path(__file__).parents[1] / "vectors" / name).read_text("utf-8").split("\n")
    return [json.loads(line)["text"] for line in lines if line]


@pytest.mark.parametrize(
    ("vectors", "more", "options"),
    [
        ("split_rows.jsonl", None, {}),
        ("parse_rowpack_tags.jsonl", "<row_1><n>4</n></row_1>", {"tags": {"label": str, "n": int}}),
        ("split_results.jsonl", json.dumps(WHOLE), {"schema": SCHEMA, "prefix": "a."}),
    ],
)
def test_it_matches_reparse_on_one_machine(spark, vectors, more, options):
    replies = [more, *replies_in(vectors)]
    counts = [2 + index % 5 for index in range(len(replies))]
    table = pa.table({"reply": range(len(replies)), "the.text": replies, "m": counts})
    frame = spark.createDataFrame(table).coalesce(2)
    parsed = rowpack.spark.reparse(frame, "the.text", m="m", keep="reply", **options)
    expected = rowpack.reparse(replies, m=counts, **options).to_pylist()
    assert any(row["found"] for row in expected)
    assert [row.asDict(recursive=True) for row in parsed.collect()] == expected


def test_the_other_columns_are_kept_and_large_packs_are_split_up(spark):
    frame = spark.range(30, numPartitions=1).selectExpr(
        "concat('<row_5000>', id, '</row_5000>') AS reply", "array(id) AS ids"
    )
    parsed = rowpack.spark.reparse(frame, "reply", m=5000)
    assert parsed.columns == ["ids", "row", "found", "text", "problem"]
    found = list(map(tuple, parsed.where("found").collect()))
    assert found == [([number], 5000, True, str(number), None) for number in range(30)]


@pytest.mark.parametrize(
    ("column", "options", "error", "words"),
    [
        ("replay", {"m": 2}, ArgumentError, "Did you mean 'reply'"),
        ("id", {"m": 2}, ArgumentTypeError, "column of strings"),
        ("reply", {"m": "Label"}, ArgumentTypeError, "column of whole numbers"),
        ("reply", {"m": [1, 2]}, ArgumentTypeError, "a number or a column's name"),
        ("reply", {"m": -1}, ArgumentError, "m "),
        ("reply", {"m": 2, "coerce": True}, ArgumentError, "beforehand"),
        ("reply", {"m": 2, "tags": ["label"]}, ArgumentError, "leave it out of keep"),
        ("reply", {"m": 2, "tags": ["a"], "schema": SCHEMA}, ArgumentError, "not both"),
    ],
)
def test_what_cannot_work_is_refused(spark, column, options, error, words):
    frame = spark.range(1).selectExpr("id", "'a' AS reply", "'b' AS Label")
    with pytest.raises(error, match=words):
        rowpack.spark.reparse(frame, column, **options)


def test_a_value_in_doubt_is_null_and_a_column_named_problem_is_kept(spark):
    frame = spark.createDataFrame([("2+2", "1 x\nSo:\n1 4.5\n2 4")], "problem string, text string")
    rows = rowpack.spark.reparse(frame, "text", wire="lines", after="So:", tags={"n": int})
    first, second = rows.collect()
    assert (first.problem, first.n, second.n, second.problem_1) == ("2+2", None, 4, None)
    assert "4.5" in first.problem_1


def test_another_scripts_replies_with_no_m(spark):
    frame = spark.createDataFrame([("1. Yes\n2. no",), ("1. yes\n3. no",)], "text string")
    rows = rowpack.spark.reparse(frame, "text", wire="lines", tags={"v": bool}, suspect=True)
    assert rows.columns == ["row", "found", "suspect", "v", "problem"]
    assert [(row.v, row.suspect) for row in rows.collect()] == [
        (True, False),
        (False, False),
        (True, True),
        (None, True),
        (False, False),
    ]
