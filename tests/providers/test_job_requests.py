"""Whole jobs in every dialect and answer format, their requests judged by the SDKs' types."""

import base64
import json
from typing import Literal

import jsonschema_rs
import pyarrow as pa
import pytest
from pydantic import BaseModel, Field

from providers.calling import DIALECTS, KEY
from providers.jobs import PROMPT, answers, expected, good, job, parity, table
from providers.judges import judge
from rowpack import Job, Model, RowpackError
from rowpack.providers.registry import PROVIDERS
from standins.chat import ChatServer, Error, Text
from standins.model import answering
from standins.server import point_at


class Verdict(BaseModel):
    answer: Literal["odd", "even"]
    why: str | None = Field(max_length=20)


def fields(row):
    return {"answer": parity(row), "why": "it is"}


FORMATS = {
    "text": ({}, good),
    "choices": ({"choices": ["odd", "even"]}, good),
    "tags": ({"tags": {"answer": ["odd", "even"], "why": str}}, answering(fields, "tags")),
    "schema": ({"schema": Verdict}, answering(fields, "json")),
}
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("layout", [{"rows_per_prompt": 1}, {}, {"payload": "system"}])
def test_every_format(dialect, name, layout):
    options, model = FORMATS[name]

    def answer(seen):
        text = model(seen if "payload" not in layout else [{"content": seen.system}])
        assert (seen.schema is not None) == (name == "schema")
        assert seen.schema is None or jsonschema_rs.is_valid(seen.schema, json.loads(text))
        return text

    with ChatServer(answer) as server:
        settings = {"rows_per_prompt": 4, "wire": "tags", "system": "Be exact."} | options | layout
        run = Job(PROMPT, model=Model("m", server.url, dialect), **settings).run(table(10))
    assert answers(run) == expected(10)
    assert len(server.requests) == (10 if "rows_per_prompt" in layout else 3)
    for seen in server.requests:
        judge(dialect, seen.body)
        assert not any(word in str(seen.body) for word in ("temperature", "top_p", "thinking"))
    assert len({json.dumps(seen.schema) for seen in server.requests}) == 1


@pytest.mark.parametrize("name", [name for name, each in PROVIDERS.items() if each.dialect])
def test_every_provider_by_name(name, monkeypatch):
    for variable in PROVIDERS[name].key_envs:
        monkeypatch.setenv(variable, KEY)
    with ChatServer(FORMATS["schema"][1]) as server:
        point_at(monkeypatch, name, server)
        run = Job(PROMPT, model=f"{name}/org/m", schema=Verdict).run(table(6))
    assert answers(run) == expected(6)
    assert {(seen.model, seen.key) for seen in server.requests} == {
        ("org/m", None if name == "ollama" else KEY)
    }


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_answer_is_validated_whatever_the_provider_enforced(dialect):
    def wordy(row):
        return fields(row) | ({"why": "x" * 21} if row == "number 2" else {})

    with ChatServer(answering(wordy, "json")) as server:
        run = Job(PROMPT, model=Model("m", server.url, dialect), schema=Verdict).run(table(4))
    assert "maxLength" not in str(server.requests[0].schema)
    assert answers(run) == ["even", "odd", None, "odd"]


def test_an_enum_comes_back_in_its_own_case():
    def shouting(row):
        return {"answer": parity(row).title(), "why": "EVEN"}

    with ChatServer(answering(shouting, "json")) as server:
        run = Job(PROMPT, model=Model("m", server.url, "anthropic"), schema=Verdict).run(table(4))
    assert answers(run) == expected(4)
    assert run.table["why"].to_pylist() == ["EVEN"] * 4


def test_a_server_with_no_structured_output_still_answers():
    def answer(seen):
        refused = "response_format" in seen.body
        return Error(400, "response_format is unknown") if refused else FORMATS["schema"][1](seen)

    with ChatServer(answer) as server:
        run = Job(PROMPT, model=Model("m", server.url), schema=Verdict).run(table(6))
    assert answers(run) == expected(6)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("rows_per_prompt", [1, 5])
def test_shared_text_comes_first_and_is_cached(dialect, rows_per_prompt):
    codebook = "A line of the codebook.\n" * 300
    with ChatServer(lambda seen: Text(good(seen), cached=1500)) as server:
        model = Model("m", server.url, dialect)
        run = Job(codebook + PROMPT, model=model, rows_per_prompt=rows_per_prompt).run(table(13))
    texts = [seen.system + seen.user for seen in server.requests]
    assert len({text[: text.index(codebook) + len(codebook)] for text in texts}) == 1
    assert run.usage.cached_tokens == 1500 * len(texts)
    for seen in server.requests if dialect == "anthropic" else ():
        blocks = seen.body.get("system", []) + seen.body["messages"][0]["content"]
        [marked] = [block["text"] for block in blocks if "cache_control" in block]
        assert codebook in marked
        assert "number 1" not in marked


@pytest.mark.parametrize("dialect", DIALECTS)
def test_thinking_has_room_and_is_counted(dialect):
    with ChatServer(lambda seen: Text(good(seen), reasoning=5000)) as server:
        run = job(server, dialect, price="openai/gpt-4.1-mini").run(table(20), max_cost=5)
    assert answers(run) == expected(20)
    assert (run.usage.calls, run.usage.reasoning_tokens) == (2, 10_000)


@pytest.mark.parametrize("opener", ["<think>", ""])
@pytest.mark.parametrize("size", [1, 2])
def test_thinking_text_is_no_answer(opener, size):
    thought = f"{opener}<row_1>odd</row_1><row_2>even</row_2></think>\n"
    with ChatServer(lambda seen: thought + good(seen)) as server:
        assert answers(job(server, rows_per_prompt=size).run(table(2))) == ["even", "odd"]


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / f"{n}.png" for n in range(3)]
    for number, path in enumerate(paths):
        path.write_bytes(PNG + bytes([number]))
    return pa.table({"picture": [str(path) for path in paths]})


LOOK = [{"role": "user", "content": ["What is this?", {"type": "image", "path": "{picture}"}]}]
TALK = [
    {"role": "user", "content": "number 7"},
    {"role": "assistant", "content": "odd"},
    {"role": "user", "content": "{text}"},
]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_row_gets_its_own_file(dialect, pictures):
    def answer(seen):
        judge(dialect, seen.body)
        shown = [base64.b64encode(PNG + bytes([n])).decode() in str(seen.body) for n in range(3)]
        return str(shown.index(True))

    with ChatServer(answer) as server:
        run = Job(messages=LOOK, model=Model("m", server.url, dialect)).run(pictures)
    assert answers(run) == ["0", "1", "2"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_assistant_turns(dialect):
    with ChatServer(good) as server:
        run = Job(messages=TALK, model=Model("m", server.url, dialect)).run(table(3))
    assert answers(run) == expected(3)
    for seen in server.requests:
        judge(dialect, seen.body)
        assert [each["role"] for each in seen.messages] == ["user", "assistant", "user"]


@pytest.mark.parametrize(("messages", "why"), [(LOOK, "file or an image"), (TALK, "assistant")])
def test_what_cannot_be_packed_says_why(messages, why, pictures):
    rows = pictures.append_column("text", table(3)["text"])
    with ChatServer(good) as server, pytest.raises(RowpackError, match=why):
        Job(messages=messages, model=Model("m", server.url), rows_per_prompt=5).run(rows)
    assert server.calls == []
