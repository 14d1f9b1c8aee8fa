"""Prompts and replies that a server cuts short without saying so."""

from dataclasses import replace

import pytest

from providers.calling import DIALECTS, call, request
from rowpack import Job, Model
from rowpack.exchange import Message, Request
from standins.chat import ChatServer, Text, reply_body
from standins.server import Response, point_at

LONG = "The parcel came late, and the box was wet. " * 1100


def stating(reason="stop", read=None, cached=0):
    def answer(seen):
        body = reply_body(seen, Text("half a"))
        body["choices"][0]["finish_reason"] = reason
        if read is not None:
            details = {"prompt_tokens_details": {"cached_tokens": cached}}
            body["usage"] = {"prompt_tokens": read, "completion_tokens": 2, **details}
        return Response(200, body)

    return answer


def reasons(model, *texts):
    errors = Job("{x}", model, rows_per_prompt=1).run({"x": list(texts)}).table["answer_err"]
    return [error and error.partition(":")[0] for error in errors]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("written", "thought", "finish"), [(20, 0, "length"), (5, 15, "length"), (19, 0, "stop")]
)
def test_a_reply_that_used_its_whole_limit_is_cut(dialect, written, thought, finish):
    with ChatServer(lambda seen: Text("word" * written, reasoning=thought)) as server:
        assert call(Model("m", server.url, dialect, max_tokens=20)).finish == finish


def test_thinking_beyond_the_limit_does_not_cut_a_short_answer(serve):
    server = serve(lambda seen: Response(200, reply_body(seen, Text("yes", reasoning=90))))
    assert call(replace(server.model, max_tokens=20)).finish == "stop"


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        *[("MAX_TOKENS", "truncated"), ("content_filtered", "refusal"), ("paused", "misfit")],
        *[("tool_calls", "misfit"), ("STOP", None), ("end_turn", None), (None, None), ("", None)],
    ],
)
def test_finish_reasons(given, reason, serve):
    assert reasons(serve(stating(given)).model, "a") == [reason]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_unknown_reason_is_no_answer_but_is_counted(dialect):
    with ChatServer(lambda seen: Text("half a", "unknown")) as server:
        reply = call(Model("m", server.url, dialect, price="openai/gpt-4o"))
    assert (reply.text, reply.failure.kind, reply.cost > 0) == ("", "bad_output", True)


def test_a_row_past_the_context_is_not_sent(serve, monkeypatch):
    server = serve(stating(), context_tokens=4096)
    point_at(monkeypatch, "ollama", server)
    for model in (server.model, "ollama/m"):
        assert reasons(model, "a", LONG) == [None, "context_length"]
    assert [seen.user for seen in server.requests] == ["a", "a"]
    assert reasons(Model("ollama/m", context_tokens=16384), LONG) == [None]


def test_a_prompt_that_fills_the_context_was_cut(serve):
    model = serve(stating(read=4096), context_tokens=4096).model
    assert reasons(model, "1234567 " * 1000) == ["context_length"]


@pytest.mark.parametrize(
    ("text", "read", "cached", "is_cut"),
    [
        (LONG, 2050, 0, True),
        (LONG, 2050, 1024, True),
        ("包裹来晚了，箱子也湿了。" * 1100, 2050, 0, True),
        (LONG, 12000, 11000, False),
        (LONG, 2050, 10000, False),
        (LONG, 0, 0, False),
        (LONG, 10, 0, False),
        ("Посылка пришла поздно. " * 500, 2500, 0, False),
        (("a" + " " * 60 + "-" * 60) * 400, 1200, 0, False),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_prompt_that_was_read_in_part(text, read, cached, is_cut, serve):
    reply = call(serve(stating(read=read, cached=cached)).model, request(text))
    outcome = (reply.failure and reply.failure.kind, reply.text)
    assert outcome == (("context_length", "") if is_cut else (None, "half a"))
    assert reply.tokens.input == read


@pytest.mark.parametrize(("read", "is_cut"), [(300, False), (2050, True)])
def test_a_count_may_leave_out_the_shared_start(read, is_cut, serve):
    asked = Request((Message("system", LONG, shared=len(LONG)), Message("user", LONG[:1100])))
    assert bool(call(serve(stating(read=read)).model, asked).failure) == is_cut
