"""A value in doubt is null, and `problem` says why."""

import io
import json

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pydantic
import pytest

import rowpack

WHOLE = {"tags": {"n": int}}
LINES = WHOLE | {"wire": "lines"}
SCHEMA = {"schema": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}


def rows(*answers):
    return "".join(f"<row_{row}>{answer}</row_{row}>" for row, answer in answers)


#: A reply to two rows, its values, their first readings, and words of each row's problem.
CASES = [
    (rows((1, "<n>1</n>"), (2, "<n>2</n>")), WHOLE, [1, 2], [1, 2], [None, None]),
    (rows((1, "a"), (1, "b"), (2, "c")), {}, [None] * 2, ["a", "c"], ["number twice"] * 2),
    (rows((1, "a")), {}, [None] * 2, ["a", None], ["lacks its last row", "no answer"]),
    (rows((1, "a")) + "<row_2>b", {}, ["a", None], ["a", None], [None, "cut off"]),
    (rows((1, ""), (2, "b")), {}, [None, "b"], ["", "b"], ["empty", None]),
    (rows((1, "<n>1</n><n>3</n>"), (2, "<n>2</n>")), WHOLE, [None, 2], [1, 2], ["<n> has", None]),
    (rows((1, "x"), (2, "<n>2</n>")), WHOLE, [None, 2], [None, 2], ["<n> is missing", None]),
    ("1 4\n2 4.5", LINES, [4, None], [4, None], [None, "'4.5', which cannot be read as a whole"]),
    ("1 25.000\n2 4", LINES, [None, 4], [25, 4], ["25.000", None]),
    ("1 4\n2 N/A", LINES, [None] * 2, [4, None], ["no real answer in its last row", "'N/A'"]),
    ("1 4\n2 3\nThanks", LINES, [4, None], [4, 3], [None, "runs on"]),
    ("1 4\n5\n2 3", LINES, [None] * 2, [4, 3], ["not asked"] * 2),
    ('[{"row":1,"n":4.5},{"row":2,"n":2}]', SCHEMA, [None, 2], [None, 2], ["4.5", None]),
    ('[{"row":1},{"row":2,"n":2}]', SCHEMA, [None, 2], [None, 2], ["n is missing", None]),
    ('[{"row":1,"n":1,"n":3},{"row":2,"n":2}]', SCHEMA, [None, 2], [3, 2], ["two values", None]),
    (None, WHOLE, [None] * 2, [None] * 2, ["no text"] * 2),
    ("1 4\n2 3", LINES | {"after": "Scores:"}, [None] * 2, [None] * 2, ["after 'Scores:'"] * 2),
]


@pytest.mark.parametrize(("reply", "options", "values", "first", "words"), CASES)
def test_a_value_in_doubt_is_null_or_else_marked(reply, options, values, first, words):
    plain, kept = (rowpack.reparse([reply], m=2, suspect=each, **options) for each in (False, True))
    assert (plain.columns[3].to_pylist(), kept.columns[4].to_pylist()) == (values, first)
    assert kept["suspect"].to_pylist() == list(map(bool, words))
    for table in (plain, kept):
        table.validate(full=True)
        for problem, expected in zip(table["problem"].to_pylist(), words, strict=True):
            assert expected in problem if expected else problem is None


def test_polars_and_duckdb_give_the_same():
    replies = [reply for reply, options, *_ in CASES if options is LINES]
    expected = rowpack.reparse(replies, m=2, **LINES).drop_columns("reply").to_pylist()
    frame = pl.DataFrame({"text": replies})
    lists = frame.select(rowpack.polars.reparse("text", m=2, **LINES)).to_series().to_list()
    assert [row for each in lists for row in each] == expected
    with duckdb.connect() as connection:
        rowpack.duckdb.register_reparse(connection, "rows_of", m=2, **LINES)
        lists = connection.sql("select rows_of(text) from frame").fetchall()
    assert [row for (each,) in lists for row in each] == expected


def test_an_engines_rows_do_not_depend_on_the_rest_of_their_batch():
    frame = pl.DataFrame({"text": ["1 a\n2 b", "1 a\n2 b\n3 c"]})
    lists = frame.select(rowpack.polars.reparse("text", wire="lines")).to_series().to_list()
    assert [row["problem"] for each in lists for row in each] == [None] * 5


class Item(pydantic.BaseModel):
    text: str
    flag: bool
    share: float
    parts: list[list[str]]
    place: "Place"


class Place(pydantic.BaseModel):
    names: list[str]


def test_a_doubted_row_leaves_no_value_of_any_type_and_spares_its_neighbours():
    def item(n):
        place = {"names": ["x"] * n}
        return {"text": "é" * n, "flag": True, "share": n, "parts": [[str(n)]], "place": place}

    numbers = [(1, 2, 3), (1, 3), (1, 2, 3)]
    replies = [json.dumps([{"row": n, **item(n)} for n in each]) for each in numbers]
    table = rowpack.reparse(replies, m=3, schema=Item).select(list(item(1)))
    whole, empty = [item(1), item(2), item(3)], dict.fromkeys(item(1))
    assert table.to_pylist() == [*whole, empty, empty, item(3), *whole]
    pq.write_table(table, file := io.BytesIO())
    assert pq.read_table(file).to_pylist() == table.to_pylist()


class Rating(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_small(cls, n):
        assert n <= 5, "too many stars"
        return n


def test_a_validator_gives_its_own_reason():
    replies = [json.dumps([{"row": 1, "n": a}, {"row": 2, "n": b}]) for a, b in [(9, 1), (1, 9)]]
    table = rowpack.reparse([*replies, '[{"row": 1, "n": 1}]'], m=2, schema=Rating)
    assert table["n"].to_pylist() == [None, 1, None, None, None, None]
    problems = table["problem"].to_pylist()
    assert "too many stars" in problems[0] and problems[1] is None and "slipped" in problems[2]


def test_a_guessed_m_that_differs_is_a_problem():
    table = rowpack.reparse(["1 a\n2 b\n3 c", "1 a\n2 c", "1 d\n2 e\n3 f"], wire="lines")
    assert table["text"].to_pylist() == list("abcacdef")
    problem = "the reply ends at row 2, and others at 3; give m"
    assert table["problem"].to_pylist() == [None] * 3 + [problem] * 2 + [None] * 3


def test_an_answer_may_be_named_problem():
    table = rowpack.reparse([rows((1, "<problem>late</problem>"))], tags=["problem"])
    assert table.to_pylist()[0] == {
        "reply": 0,
        "row": 1,
        "found": True,
        "problem": "late",
        "problem_1": None,
    }


def test_after_reads_what_follows_the_last_use_of_its_words():
    reply = "I give Scores: last.\nA1: terse, 1 error. A2: good.\nScores: [A1:2, A2:3]"
    options = {"marker": "A{n}:", "after": "Scores:"}
    assert rowpack.reparse([reply], **options, **WHOLE)["n"].to_pylist() == [2, 3]
    assert rowpack.diagnose([reply], **options)["ok"].to_pylist() == [True]
    assert rowpack.reparse([reply], marker="A{n}:", **WHOLE)["n"].to_pylist() == [None] * 2
    tagged = rowpack.reparse([f"{rows((1, 'a'))} Final: {rows((1, 'b'))}"], after="Final:")
    assert tagged["text"].to_pylist() == ["b"]


def test_a_single_answer_in_doubt_is_null_too():
    texts = ["<n>1</n><n>2</n>", "<n>25.000</n>"]
    assert rowpack.parse_tags_column(texts, {"n": int})["n"].to_pylist() == [None, None]
    assert rowpack.parse_tags_column(texts, {"n": int}, keep_first=True)["n"].to_pylist() == [1, 25]
    texts = ['{"n": 1} or {"n": 2}', '{"n": 1, "n": 2}', '{"n": 1, "n": 1}']
    assert rowpack.parse_json_column(texts, **SCHEMA)["n"].to_pylist() == [None, None, 1]
