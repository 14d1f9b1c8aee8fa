import enum
from typing import Literal

import pyarrow as pa
import pytest

import rowpack
from rowpack import ArgumentError, Job, RowpackError
from standins.model import answering

PROMPT = "What is this about?\n{text}"
MEANINGS = {"price": "what it costs", "delivery": "when it\ncame", "other": None}
WAYS = [
    {"rows_per_prompt": 1},
    {"rows_per_prompt": 4, "wire": "tags"},
    {"rows_per_prompt": 4, "wire": "lines"},
]
Mood = enum.Enum("Mood", {"CALM": "calm", "CROSS": "cross"})


def table(*texts):
    return pa.table({"text": texts})


@pytest.mark.parametrize("way", WAYS)
def test_meanings_and_examples_are_sent_once(way, serve):
    server = serve(answering(str))
    examples = [({"Text": "Too dear </row_1>\n2 x"}, "price"), ("Late again", "delivery")]
    job = Job(PROMPT, server.model, choices=MEANINGS, examples=examples, **way)
    assert job.run(table("other", "price")).table["answer"].to_pylist() == ["other", "price"]
    system = server.requests[0].system
    assert system.count("- price: what it costs\n- delivery: when it came\n- other") == 1
    shown = {
        "lines": "1 Too dear </row_1>\\n2 x\n2 Late again\nThe reply to them:\n1 price\n2 delivery",
        "tags": "<row_1>price</row_1>\n<row_2>delivery</row_2>",
        1: "Late again\nThe reply:\ndelivery",
    }
    assert shown[way.get("wire", way["rows_per_prompt"])] in system


def test_an_example_of_a_schema_is_shown_as_a_result():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    job = Job(PROMPT, str, schema=schema, examples=[("one", {"n": 1})], rows_per_prompt=2)
    assert '{"results":[{"row":1,"n":1}]}' in job.preview(table("a", "b")).messages[0]["content"]


@pytest.mark.filterwarnings("ignore:The job changed")
def test_a_new_meaning_or_example_asks_again(serve, tmp_path):
    model = serve(answering(str)).model
    changes = [{}, {"choices": MEANINGS}, {"examples": [("Dear", "price")]}, {"multiple": True}, {}]
    jobs = (Job(PROMPT, model, **{"choices": list(MEANINGS)} | change) for change in changes)
    assert [job.run(table("price"), tmp_path / "s").usage.calls for job in jobs] == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("way", WAYS)
def test_several_labels(way, serve, tmp_path):
    said = ["Price, delivery.", "none", '["other"]', "price; price", "price, taste"]
    job = Job(PROMPT, serve(answering(str)).model, choices=MEANINGS, multiple=True, **way)
    run = job.run(table(*said), tmp_path / "s")
    expected = [["price", "delivery"], [], ["other"], ["price"], None]
    assert run.table["answer"].to_pylist() == expected and run.failures == {"misfit": 1}
    assert rowpack.Store(tmp_path / "s").answers()["answer"].to_pylist() == expected


@pytest.mark.parametrize("way", WAYS[:2])
def test_the_kinds_of_tag(way, serve, tmp_path):
    tags = {
        "stars": [1, 2, 3],
        "mood": Mood,
        "side": {"type": Literal["left", "right"], "description": "Where it\nhurts"},
        "names": list[str],
        "topics": list[Literal["a", "b"]],
        "floors": [{1: "the ground", 2: "the top"}],
    }
    said = {
        "x": ["3", "Calm", "left", ["Paris, France", "R&D"], ["b", "a"], "2"],
        "y": ["", "cross", "right", "Rome", "", ""],
        "z": ["1", "cross", "right", "Oslo", "c", "1"],
    }
    server = serve(answering(lambda row: dict(zip(tags, said[row], strict=True)), "tags"))
    run = Job(PROMPT, server.model, tags=tags, **way).run(table(*said), tmp_path / "s")
    assert [list(row.values()) for row in run.table.select(list(tags)).to_pylist()] == [
        [3, "calm", "left", ["Paris, France", "R&D"], ["b", "a"], [2]],
        [None, "cross", "right", ["Rome"], [], []],
        [None] * 6,
    ]
    assert "side: Where it hurts\nfloors:\n- 1: the ground" in server.requests[0].system
    assert rowpack.Store(tmp_path / "s").answers().equals(run.table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"multiple": True}, "goes with choices"),
        ({"choices": {"a": 1}}, "description of 'a' is text"),
        ({"choices": ["a"], "examples": [("x", "b")]}, "Example 1 .* not one of the choices"),
        ({"choices": ["a"], "examples": [({"body": "x"}, "a")]}, "no column 'text'"),
        ({"tags": {"n": int}, "examples": [("x", {"m": 1})]}, "keys n"),
        ({"examples": ["x"]}, "must be a pair"),
        ({"tags": {"n": dict}}, "must be str, int"),
    ],
)
def test_a_bad_codebook_is_refused(arguments, message):
    with pytest.raises(RowpackError, match=message):
        Job(PROMPT, str, **arguments)


def test_a_long_row_is_cut_and_marked(serve, tmp_path):
    server = serve(answering(lambda row: row[:5]), context_tokens=1000)
    rows = [{"title": "Short", "text": "é" * size} for size in (10, 50_000)]
    job = Job("Name it.\n{title}: {text}", server.model, too_long="truncate", dedupe=False)
    run = job.run(rows, tmp_path / "s")
    assert [(row["answer"], row["answer_truncated"]) for row in run.table] == [
        ("Short", False),
        ("Short", True),
    ]
    assert run.table[1]["text"] == rows[1]["text"]
    assert 1500 < max(len(seen.user.encode()) for seen in server.requests) < 3000
    assert rowpack.Store(tmp_path / "s").answers()["answer_truncated"].to_pylist() == [False, True]
    with pytest.raises(ArgumentError, match="--context-tokens"):
        Job(PROMPT, str, too_long="truncate").run(rows)
