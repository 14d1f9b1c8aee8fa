import copy
from types import MappingProxyType

import pytest

from rowpack.exchange import compact
from rowpack.questions import Choice, Client, Noul, Score, ValidationError, chunk_request
from rowpack.questions.validation import checked_request

YES_NO = {"type": "noul", "instructions": "Late?"}


def asking(question):
    return {"state": "s", "questions": {"q": question}}


def nested(depth):
    return [nested(depth - 1)] if depth else "x"


def cycle():
    loop = []
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    ("given", "criteria"),
    [
        ({"type": "choice", "options": ["b", "a"]}, {"b": None, "a": None}),
        ({"type": "choice", "choices": ["z"], "options": ["a"]}, {"a": None}),
        ({"type": "choice", "options": ["z"], "criteria": {"a": "x"}}, {"a": "x"}),
        ({"type": "score", "levels": ["low", {"a": 1}]}, ["low", {"a": 1}]),
        ({"type": "noul", "criteria": "overdue"}, {"true": "overdue"}),
        (Noul(criteria={"false": "on time"}), {"false": "on time"}),
        (Choice(criteria=("a", "b")), {"a": None, "b": None}),
        (Choice(criteria=MappingProxyType({"a": [1]})), {"a": [1]}),
        (Score(criteria=["a"] * 10), ["a"] * 10),
    ],
)
def test_repairs(given, criteria):
    question = checked_request(asking(given))["questions"]["q"]
    assert list(question) == ["type", "criteria"]
    assert compact(question["criteria"]) == compact(criteria)


def test_the_callers_request_is_left_alone():
    request = asking({"type": "choice", "options": ["a"]})
    before = copy.deepcopy(request)
    checked_request(request)
    assert request == before


@pytest.mark.parametrize(
    "request_",
    [
        {"state": "", "questions": {"x" * 100: YES_NO, "😀" * 50: YES_NO}, "model": "m" * 100},
        {"state": nested(63), "questions": {str(n): YES_NO for n in range(32)}},
        asking(Choice("?", ["x" * 200, *map(str, range(63))])),
    ],
)
def test_the_limits_themselves_pass(request_):
    assert checked_request(request_)["state"] == request_["state"]


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ("text", "a mapping"),
        ({"questions": {"q": YES_NO}}, "state is required"),
        *[
            (asking(YES_NO) | {"state": state}, "state")
            for state in (None, 3, True, [float("nan")], {1: "x"}, {"a"}, b"x", nested(64), cycle())
        ],
        (asking(YES_NO) | {"state": "\ud800"}, "surrogate"),
        (asking(YES_NO) | {"state": [10**5000]}, "too long"),
        (asking(YES_NO) | {"assets": {}}, "only state"),
        *[(asking(YES_NO) | {"model": model}, "model") for model in ("", "m" * 101, 7)],
        *[({"state": "s", "questions": q}, "questions must") for q in ({}, None, [YES_NO])],
        ({"state": "s", "questions": {str(n): YES_NO for n in range(33)}}, "evaluate_all"),
        *[({"state": "s", "questions": {n: YES_NO}}, "questions[0]") for n in ("", "😀" * 51, 1)],
        (asking("Late?"), "questions.q must"),
        (asking({"type": "box"}), "questions.q.type"),
        (asking({"type": ["noul"]}), "questions.q.type"),
        (asking(YES_NO | {"hint": 1}), "questions.q may"),
        (asking(Noul(3)), "questions.q.instructions"),
        (asking(Noul()), "instructions or criteria"),
        (asking(Noul(criteria={"true": None})), "instructions or criteria"),
        (asking(Noul("?", {"maybe": "x"})), "questions.q.criteria"),
        *[
            (asking(Choice("?", criteria)), "questions.q.criteria")
            for criteria in (
                [],
                "ab",
                ["a", ""],
                [1, 2],
                ["x" * 201],
                {"a": 1},
            )
        ],
        *[
            (asking(Score("?", criteria)), "questions.q.criteria")
            for criteria in (["a"], ["a"] * 11, ["a", None], [1, 2], {"a": "x", "b": "y"})
        ],
    ],
)
def test_refusals_name_the_path_and_send_nothing(client, server, request_, named):
    with pytest.raises(ValidationError) as caught:
        client.evaluate(request_)
    assert caught.value.code == "validation"
    assert named in str(caught.value)
    assert (server.calls, client.spent.requests) == ([], 0)


def test_three_paths_at_most_and_no_values():
    request = {
        "state": {"secret": {"secret"}},
        "questions": {name: {"type": "secret"} for name in "abc"},
    }
    with pytest.raises(ValidationError) as caught:
        checked_request(request)
    message = str(caught.value)
    assert "questions.b" in message
    assert "questions.c" not in message
    assert "secret" not in message


def test_the_size_limit_counts_the_bytes_that_are_sent(client, server):
    client.evaluate("é", {"q": YES_NO})
    room = 65_536 - len(server.calls[0].body)
    client.evaluate("é" + "x" * room, {"q": YES_NO})
    with pytest.raises(ValidationError, match="65,537 bytes"):
        client.evaluate("éé" + "x" * (room - 1), {"q": YES_NO})
    assert [len(call.body) for call in server.calls[1:]] == [65_536]


def test_a_raised_size_limit_still_keeps_to_the_token_limit(endpoint):
    with Client(endpoint, max_input_bytes=10**6) as client:
        assert client.evaluate("x" * 100_000, {"q": YES_NO}).answers
        with pytest.raises(ValidationError, match="32,000 tokens"):
            client.evaluate("x" * 130_000, {"q": YES_NO})


@pytest.mark.parametrize(
    ("count", "size", "sizes"),
    [(35, None, [32, 3]), (35, 0, [32, 3]), (32, None, [32]), (0, 2, [0]), (5, 2, [2, 2, 1])],
)
def test_chunks(count, size, sizes):
    request = {"state": 7, "model": "m", "questions": dict.fromkeys(range(count))}
    chunks = chunk_request(request, size)
    assert [len(chunk["questions"]) for chunk in chunks] == sizes
    assert [name for chunk in chunks for name in chunk["questions"]] == list(range(count))
    assert {(chunk["state"], chunk["model"]) for chunk in chunks} == {(7, "m")}
    assert Client.chunk_request(request, size) == chunks
