"""Each answer's probability, and asking the least sure rows again."""

import json
import math
import re

import pytest

import rowpack
from rowpack.exchange import Reply
from rowpack.packing.answers import answer_type_of
from rowpack.packing.sureness import sureness
from rowpack.packing.wires import choose_wires
from rowpack.providers.dialects import openai
from standins.chat import Text, reply_body
from standins.model import lines_of
from standins.server import Response

TABLE = [{"text": f"row {number}"} for number in range(40)]
TAGS = {"tags": {"mood": ["good", "bad"], "stars": int, "why": str}}
FIELDS = {"mood": {"enum": ["good", "bad"]}, "stars": {"type": "integer"}}
SCHEMA = {"schema": {"type": "object", "properties": FIELDS}}
CHANCES = {"good": 0.9, "bad": 0.6, "7": 0.5, "8": 0.25}
BOTH = [{"mood": 0.9, "stars": 0.5}, {"mood": 0.6, "stars": 0.25}]
CHOICES, ONE = {"choices": ["good", "bad"]}, [{"answer": 0.9}, {"answer": 0.6}]


@pytest.mark.parametrize(
    ("kind", "wire", "text", "expected"),
    [
        (CHOICES, {"name": "lines"}, "2 bad\n1. good", ONE),
        (CHOICES, {"name": "lines", "echo": True}, "1 so bad|good\n2 so good|bad", ONE),
        (CHOICES, {"name": "lines"}, "<think>\n1 bad</think>\n1 good\n2 bad", ONE),
        (CHOICES, {"name": "lines"}, "1 good\n2 bad\n2 good", [ONE[0], {}]),
        (CHOICES, {}, "<row_1>good</row_1> bad <row_2>\nbad\n</row_2>", ONE),
        (CHOICES, {"echo": True}, "<row_1><echo>bad</echo>good</row_1><row_2>bad</row_2>", ONE),
        (CHOICES | {"multiple": True}, {}, "good,bad", [{"answer": 0.5346}]),
        (TAGS, {"name": "lines"}, "1 good|7|bad\n2 bad|8|good", BOTH),
        (TAGS, {}, "<why>bad</why><stars>7</stars><mood>good</mood>", BOTH[:1]),
        (SCHEMA, {}, '```json\n{"stars": 7, "mood": "good"}```', [{"mood": 0.88209, "stars": 0.5}]),
        (
            SCHEMA,
            {},
            '{"results": [{"row": 2, "stars": 8}, {"stars": 7, "row": 1}, {"row": 3, "st',
            [{"stars": 0.5}, {"stars": 0.25}],
        ),
    ],
)
def test_only_a_field_s_own_tokens_count(kind, wire, text, expected):
    tokens = re.findall(r"\w+|\W", text)
    reply = Reply(f"\n{text}", logprobs=[(t, math.log(CHANCES.get(t, 0.99))) for t in tokens])
    wires = choose_wires(answer_type_of(**kind), **wire)
    assert json.loads(sureness(wires, reply, ["an answer"] * len(expected))) == expected


def test_a_line_that_names_its_fields_gives_none_of_them_another_s_confidence():
    tokens = ["1", " b:", " 7", " |", " a:", " 3", "\n2 b: 1 | a: 1"]
    reply = Reply("", logprobs=[(token, math.log(0.5) * (token == " 3")) for token in tokens])
    wires = choose_wires(answer_type_of(tags={"a": int, "b": int}), name="lines")
    assert json.loads(sureness(wires, reply, ["an answer"] * 2))[0] == {"a": 0.5, "b": 0.5}


def test_a_real_model_is_less_sure_of_its_mistakes(shared):
    lines = (shared / "data/replies/confidence.jsonl").read_text("utf-8").splitlines()
    calls = [call for call in map(json.loads, lines) if call["size"] == 20]
    wires = choose_wires(answer_type_of(choices=["any", "other"]), name="lines")
    right, wrong = [], []
    for call in calls:
        reply = openai.read({"choices": [{"logprobs": {"content": call["logprobs"]}}]})
        said = dict(re.findall(r"(?m)^(\d+) (\w+)", call["text"]))
        for slot, found in enumerate(json.loads(sureness(wires, reply, call["truth"]))):
            is_right = said[str(slot + 1)] == call["truth"][slot]
            (right if is_right else wrong).append(found["answer"])
    assert sum(a > b for a in right for b in wrong) / len(right) / len(wrong) > 0.7


def unsure(seen):
    """Sure of row n to (n + 1) / 50. In a pack, the first eight are wrong."""
    numbers = [int(row.split()[-1]) for row in lines_of(seen.user) or [seen.user]]
    tokens = []
    for slot, number in enumerate(numbers, 1):
        is_wrong = number < 8 and len(numbers) > 1 and seen.model == "m"
        tokens += [(f"{slot} ", -1.0)] * (len(numbers) > 1)
        tokens += [("bad" if is_wrong else "good", math.log((number + 1) / 50)), ("\n", -1.0)]
    body = reply_body(seen, Text("".join(token for token, _ in tokens)))
    if seen.body.get("logprobs"):
        body["choices"][0]["logprobs"] = {
            "content": [{"token": t, "logprob": p} for t, p in tokens]
        }
    return Response(200, body)


def job_for(server, **settings):
    return rowpack.Job("{text}", server.model, rows_per_prompt=20, **CHOICES, **settings)


def test_confidence_is_a_column_that_the_store_keeps(serve, tmp_path):
    server, store = serve(unsure), tmp_path / "store"
    job_for(server).run(TABLE[:20], store)
    run = job_for(server, confidence=True).run(TABLE, store)
    expected = [None] * 20 + [number / 50 for number in range(21, 41)]
    assert [row["answer_confidence"] for row in run.table] == expected
    assert len(server.requests) == 2 and "No confidence for 20 rows" in str(run)
    assert rowpack.Store(store).answers()["answer_confidence"].to_pylist() == expected


def test_a_review_lists_the_least_sure_rows(serve, tmp_path):
    job_for(serve(unsure), confidence=True).run(TABLE[::-1], tmp_path / "store")
    sheet = rowpack.Store(tmp_path / "store").review(6).to_pylist()
    assert {row["review_confidence"] for row in sheet} >= {0.02, 0.04, 0.06}


@pytest.mark.parametrize("escalates", [False, True])
def test_the_least_sure_fifth_is_asked_again_once(serve, escalates, tmp_path):
    server = serve(unsure)
    strong = rowpack.Model("strong", base_url=server.url) if escalates else None
    job = job_for(server, recheck=0.2, escalate=strong)
    assert job.preview(TABLE).packed.calls > 2
    for _ in range(2):
        assert {row["answer"] for row in job.run(TABLE, tmp_path / "store").table} == {"good"}
        assert [len(lines_of(seen.user)) for seen in server.requests[2:]] == (
            [8] if escalates else [0] * 8
        )


@pytest.mark.parametrize(
    ("model", "kind", "words"),
    [
        ("anthropic/claude-haiku-4-5", CHOICES, "gives none"),
        ("openai/gpt-6-luna", CHOICES, "reasoning_effort"),
        (str.upper, CHOICES, "gives none"),
        ("openai/gpt-4.1", {}, "needs choices"),
    ],
)
def test_it_is_refused_where_it_cannot_work(model, kind, words):
    for option in ({"confidence": True}, {"recheck": 0.2}):
        with pytest.raises(rowpack.ArgumentError, match=words):
            rowpack.Job("{text}", model, **kind, **option).run(TABLE)


def test_together_has_a_form_of_its_own():
    job = rowpack.Job("{text}", "together/a-model", confidence=True, **CHOICES)
    request = job.preview(TABLE).request
    assert type(request["logprobs"]) is int and "top_logprobs" not in request
    given = {"tokens": ["go", "od"], "token_logprobs": [-0.5, -0.25]}
    assert openai.read({"choices": [{"logprobs": given}]}).logprobs == (("go", -0.5), ("od", -0.25))
