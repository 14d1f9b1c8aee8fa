"""Typed columns, coercion, validation and diagnosis."""

import json
import pickle
import subprocess
import sys
from typing import Literal

import pandas as pd
import pyarrow as pa
import pydantic
import pytest

import rowpack
from rowpack.parsing import Schema, TagSet, scan_results, scan_rows


class Place(pydantic.BaseModel):
    city: str
    height: float | None


class Answer(pydantic.BaseModel):
    mood: Literal["good", "bad"]
    count: int
    sure: bool
    places: list[Place]
    either: int | str


ANSWER = {
    "mood": "good",
    "count": 2**63 - 1,
    "sure": True,
    "places": [{"city": "Lima", "height": 0.1}, {"city": "R&amp;D", "height": None}],
    "either": "x",
}


def tag_column(values, kind=str, **options):
    texts = [f"<v>{value}</v>" for value in values]
    return rowpack.parse_tags_column(texts, {"v": kind}, **options)["v"].to_pylist()


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (int, ["7", "-3.0", "1e2", "1.5", "9" * 19, "0x1", ""], [7, -3, 100, *[None] * 4]),
        (float, [".5", "1e999", "nan", "1e", ""], [0.5, *[None] * 4]),
        (bool, ["TRUE", "false", "yes", ""], [True, False, True, None]),
        (["Straße", "a&b"], ["STRASSE", "A&amp;B", "other", ""], ["Straße", "a&b", None, None]),
        (str, ["", "7"], ["", "7"]),
    ],
)
def test_a_value_that_is_not_of_its_tags_type_is_null(kind, values, expected):
    assert tag_column(values, kind) == expected
    for value, typed in zip(values, expected, strict=True):
        fits = TagSet({"v": kind}).misfit(f"<v>{value}</v>") is None
        assert fits == (typed is not None or value == "")


@pytest.mark.parametrize(
    "values",
    [
        ["1.10", "1.1"],
        ["+4930123456"],
        ["02139", "1"],
        ["1" * 20],
        ["1e"],
        ["0x1A"],
        ["inf"],
        [str(2**53 + 1), "0.5"],
    ],
)
def test_coercion_loses_nothing(values):
    assert tag_column(values, coerce=True) == values


def test_coercion_chooses_one_type_for_all_chunks():
    replies = pa.chunked_array([["<row_1>1</row_1>"], ["<row_1>2.5</row_1>"]])
    assert rowpack.reparse(replies, m=1, coerce=True)["text"].to_pylist() == [1.0, 2.5]


def test_nested_types_come_from_the_schema():
    items = [{"row": 1, **ANSWER}, {"row": 2, "count": "many", "sure": 3, "places": {}}]
    table = rowpack.reparse([json.dumps({"results": items})], m=3, schema=Answer, suspect=True)
    table.validate(full=True)
    place = pa.struct({"city": pa.string(), "height": pa.float64()})
    types = [pa.string(), pa.int64(), pa.bool_(), pa.list_(place), pa.string()]
    assert table.schema.types[4:-1] == types
    assert table["found"].to_pylist() == [True, True, False]
    nulls = dict.fromkeys(ANSWER)
    assert table.select(list(ANSWER)).to_pylist() == [{**ANSWER, "either": '"x"'}, nulls, nulls]


def test_items_that_are_alike_may_differ_in_type():
    values = [1, "2", None, 2.5, True, "a\n"]
    reply = json.dumps([{"row": row, "v": value} for row, value in enumerate(values, 1)])

    def column(kind):
        schema = {"properties": {"v": {"type": kind}}}
        return rowpack.reparse([reply], m=6, schema=schema, suspect=True)["v"].to_pylist()

    assert column("string") == ["1", "2", None, "2.5", "true", "a\n"]
    assert column("number") == [1, 2, None, 2.5, None, None]
    assert column("integer") == [1, 2, None, None, None, None]


def test_entities_in_json_are_decoded_on_request():
    reply = [json.dumps([{"row": 1, **ANSWER}])]
    options = {"m": 1, "schema": Answer, "fields": {"city": "places[1].city"}, "prefix": "a_"}
    assert rowpack.reparse(reply, **options)["a_city"].to_pylist() == ["R&amp;D"]
    assert rowpack.reparse(reply, unescape=True, **options)["a_city"].to_pylist() == ["R&D"]


def test_field_paths_in_single_answers():
    texts = [f"Here: {json.dumps(ANSWER)}", "no JSON", None]
    fields = {"city": "places[0].city", "height": "/places/0/height", "absent": "places[5].city"}
    table = rowpack.parse_json_column(texts, schema=Answer, fields=fields)
    nulls = dict.fromkeys(fields)
    assert table.to_pylist() == [{"city": "Lima", "height": 0.1, "absent": None}, nulls, nulls]


def test_a_recursive_schema_ends_in_json_text():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#"}}}
    table = rowpack.parse_json_column(['{"n": 1, "next": {"n": 2}}'], schema=schema)
    assert table.to_pylist() == [{"n": 1, "next": '{"n":2}'}]


def test_validation_gives_a_reason():
    answers = [ANSWER, {**ANSWER, "mood": "fine"}, {**ANSWER, "count": 2**63}]
    table = rowpack.validate_column([*map(json.dumps, answers), "prose", None], Answer)
    assert table["valid"].to_pylist() == [True, False, False, False, False]
    reasons = ["at /mood", "too large", "no JSON", "no JSON"]
    for error, words in zip(table["error"].to_pylist()[1:], reasons, strict=True):
        assert words in error


def test_tags_and_schemas_can_be_pickled():
    schema, tags = pickle.loads(pickle.dumps((Schema(Answer), TagSet({"a": int, "b": ["x"]}))))
    assert (schema.model, schema.document) == (Answer, Answer.model_json_schema())
    assert tags.kinds == {"a": int, "b": ("x",)} and tags.misfit("<a>x</a>")


def tagged(rows):
    return "".join(f"<row_{row}>a</row_{row}>" for row in rows)


def as_json(rows):
    return json.dumps({"results": [{"row": row, "v": "a"} for row in rows]})


@pytest.mark.parametrize("write", [tagged, as_json])
def test_diagnosis(write):
    whole = write([1, 2, 3])
    replies = [whole, write([1, 3]), write([1, 2]), write([0, 1, 2]), whole[:-5], "Sorry.", None]
    table = rowpack.diagnose(replies, m=3).to_pydict()
    assert table["ok"] == [True] + [False] * 6
    assert table["missing"] == [[], [2], [3], [3], [3], [1, 2, 3], [1, 2, 3]]
    assert table["renumbered"] == [False, True, True, True, False, False, False]
    assert table["problem"][0] is None
    assert table["problem"][1].startswith("row 2 is missing; looks renumbered")
    assert table["problem"][4:] == ["row 3 is missing; cut off", "no row was found", "no reply"]


@pytest.mark.parametrize(
    "reply",
    [
        tagged([1, 2, 2, 3]).replace("a</row_2><row_3>", "b</row_2><row_3>"),
        as_json([1, 2, 3]).replace('{"row": 3', '{!"row": 3'),
    ],
)
def test_diagnosis_doubts_what_a_run_doubts(reply):
    scan = scan_rows(reply, 3) if reply.startswith("<") else scan_results(reply, 3)
    assert scan.doubt(False, scan.slots)
    assert rowpack.diagnose([reply], m=3)["renumbered"].to_pylist() == [True]


@pytest.mark.parametrize("module", [rowpack, rowpack.reference])
@pytest.mark.parametrize("missing", [float("nan"), pd.NA])
def test_a_missing_value_of_pandas_is_as_none(module, missing):
    assert module.split_rows(missing, 2) == module.split_results(missing, 2) == [None, None]
    assert module.parse_tags(missing, ["a"]) is None
    assert module.parse_rowpack_tags(missing, ["a"], 1) == [None]
    assert module.escape(missing) == module.unescape(missing) == ""


def test_too_many_values_for_one_reply_are_refused():
    with pytest.raises(rowpack.ArgumentError, match="Check m"):
        rowpack.reparse(["a"], m=1_000_000, tags=[f"t{number}" for number in range(1000)])


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_a_result_that_cannot_fit_raises_and_does_not_abort():
    code = (
        "import resource, pyarrow, rowpack; resource.setrlimit(resource.RLIMIT_AS, (3 << 30,) * 2);"
        "rowpack.reparse(['a'] * 900, m=1_000_000)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and "MemoryError: The result would take" in done.stderr


def test_arrow_text_that_is_not_utf8_is_refused():
    column = pa.array([b"<row_1>a</row_1>", b"<row_1>\xff</row_1>"]).view(pa.string())
    for call in (rowpack.reparse, rowpack.diagnose):
        with pytest.raises(rowpack.ArgumentError, match=r"Text 1 .* not valid UTF-8"):
            call(column, m=1)
