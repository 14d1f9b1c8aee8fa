import asyncio
import gc
import pickle
import threading
import time
import traceback

import pytest

from rowpack import ArgumentTypeError, ConfigurationError
from rowpack.questions import (
    Aborted,
    CallError,
    ChoiceAnswer,
    Client,
    Noul,
    NoulAnswer,
    ScoreAnswer,
)
from standins.questions import KEY, answer
from standins.server import HANG_UP, Response

STATE = "a confidential complaint"
GONE = object()


def failure_of(client, questions):
    with pytest.raises(CallError) as caught:
        client.evaluate(STATE, questions)
    shown = "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in (KEY, STATE, "upstream words") if secret in shown]
    return caught.value


def test_typed_answers_in_the_order_asked(client, server, questions):
    def reverse(request, reply):
        reply["answers"] = dict(reversed(reply["answers"].items()))
        reply["answers"]["late"]["novel"] = 1

    server.change = reverse
    result = client.evaluate(STATE, questions)
    wire = {name: answer(STATE, name, question) for name, question in questions.items()}
    kinds = {"noul": NoulAnswer, "choice": ChoiceAnswer, "score": ScoreAnswer}
    expected = [(name, kinds[a.pop("type")](**a)) for name, a in wire.items()]
    assert list(result.answers.items()) == expected
    assert (result.usage.input_tokens, result.usage.output_tokens) == (100, 5)
    assert result.elapsed_ms > 0
    assert list(server.requests[0]["questions"]["team"]["criteria"]) == ["post", "billing", "other"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        *[("model", value) for value in (GONE, "", 3)],
        *[("usage.input_tokens", value) for value in (-1, 1.5, "3", True, float("inf"))],
        ("usage", []),
        ("answers", GONE),
        ("answers.late", GONE),
        ("answers.late", 0.5),
        ("answers.upstream words", {"type": "noul", "noul": 1}),
        ("answers.late.type", "score"),
        *[("answers.late.noul", v) for v in (GONE, None, 1.01, -0.1, True, "1", float("nan"))],
        *[("answers.team.choice", value) for value in (GONE, "upstream words", ["post"])],
        *[("answers.team.confidence", value) for value in (GONE, 2)],
        ("answers.team.probabilities.post", GONE),
        ("answers.team.probabilities.post", 10**400),
        ("answers.team.probabilities.upstream words", 0),
        *[("answers.mood.score", value) for value in (GONE, 2.01, -1)],
        *[("answers.mood.legend", value) for value in (GONE, ["calm"])],
        ("answers.mood.probabilities", [0, 1, 0]),
    ],
    ids=lambda value: "gone" if value is GONE else str(value)[:40],
)
def test_a_faulty_reply_is_never_a_value(client, server, questions, path, value):
    def damage(request, reply):
        *steps, last = path.split(".")
        for step in steps:
            reply = reply[step]
        reply[last] = value
        if value is GONE:
            del reply[last]

    server.change = damage
    assert failure_of(client, questions).code == "response"
    assert client.spent[:2] == (1, 0 if path.startswith("usage") else 100)


@pytest.mark.parametrize("body", ["", "<p>upstream words</p>", "[]", "[" * 10**5], ids=len)
def test_a_body_that_is_no_reply(client, server, questions, body):
    server.change = lambda request, reply: Response(200, body)
    assert failure_of(client, questions).code == "response"


@pytest.mark.parametrize("usage", [None, {}, {"input_tokens": None}])
def test_unreported_tokens_are_zero(client, server, questions, usage):
    server.change = lambda request, reply: reply.update(usage=usage)
    assert client.evaluate(STATE, questions).usage.input_tokens == 0


@pytest.mark.parametrize(
    ("status", "headers", "hint"),
    [
        (400, {}, "format of the questions"),
        (401, {}, "GATEWAY_KEY"),
        (402, {}, "balance"),
        (403, {}, "access"),
        (422, {}, "format of the questions"),
        (429, {"retry-after": "7"}, "quota or rate limit is used up. Retry after 7 s"),
        (429, {"retry-after": "soon"}, "used up. The request"),
        (503, {}, "later"),
        (307, {"location": "/v1/systemone"}, "redirect"),
    ],
)
def test_http_errors_are_hinted_and_not_retried(
    client, server, questions, status, headers, hint, private_home
):
    body = {"detail": f"upstream words {STATE} {KEY}"}
    server.change = lambda request, reply: Response(status, body, headers)
    error = failure_of(client, questions)
    assert (error.code, error.status, len(server.calls)) == ("http", status, 1)
    assert all(part in str(error) for part in (str(status), "not retried", hint))
    assert "upstream" not in (private_home / "auth-state.json").read_text()


def test_a_broken_connection(client, server, questions):
    server.change = lambda request, reply: HANG_UP
    assert failure_of(client, questions).code == "connection"
    server.change = None
    assert client.evaluate(STATE, questions).answers


def test_a_timeout(endpoint, server, questions):
    server.change = lambda request, reply: time.sleep(2)
    with Client(endpoint, timeout=0.3) as client:
        assert failure_of(client, questions).code == "timeout"
        assert client.spent.requests == 1


def test_a_cancelled_request_is_not_sent(client, server, questions):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(Aborted):
        client.evaluate(STATE, questions, cancel=cancel)
    assert (server.calls, client.spent.requests) == ([], 0)


@pytest.mark.parametrize(
    "option",
    [
        {"max_requests": -1},
        {"max_usd_per_day": float("nan")},
        {"max_input_tokens": "9"},
        {"timeout": 0},
        {"usd_per_mtok": -1},
        {"max_input_bytes": -1},
        {"malformed_retries": -1},
        {"mode": "soft"},
        {"api_key": 7},
        {"model": "  "},
    ],
)
def test_bad_options(endpoint, option):
    with pytest.raises(ConfigurationError) as caught:
        Client(endpoint, **option)
    assert [caught.value.field] == list(option)


@pytest.fixture(params=["sync", "async"])
def call(request):
    def call(client, method, *args, **options):
        if request.param == "sync":
            return getattr(client, method)(*args, **options)
        return asyncio.run(getattr(client, f"a{method}")(*args, **options))

    return call


def test_many_are_merged_and_a_failure_stays_alone(client, server, call):
    def asks(state, *names):
        return {"state": state, "questions": {name: Noul("?") for name in names}}

    def change(request, reply):
        if request["state"] == "down":
            return Response(500)
        reply["model"] = request["state"]
        reply["answers"]["a"]["noul"] = len(request["state"]) / 10
        return None

    server.change = change
    requests = [asks("down", "a"), asks("one", "a", "b"), asks(3, "a"), asks("second", "c", "a")]
    batch = call(client, "evaluate_many", requests)
    assert [o.ok or o.error.code for o in batch.results] == ["http", True, "validation", True]
    assert (batch.ok, batch.failures, batch.skipped, batch.model) == (False, 2, 0, "one")
    assert (list(batch.answers), batch.answers["a"].noul) == (["a", "b", "c"], 0.6)
    assert (batch.usage.input_tokens, batch.usage.output_tokens) == (200, 10)
    empty = call(client, "evaluate_many", [])
    assert (empty.ok, empty.model, empty.answers) == (True, "", {})
    assert call(client, "list_models") == ["jev-latest"]


def test_a_cap_stops_the_rest(endpoint, questions, call):
    with Client(endpoint, max_requests=1) as client:
        batch = call(client, "evaluate_many", [{"state": "s", "questions": questions}] * 3, 1)
    assert [o.ok or o.error.code for o in batch.results] == [True, "budget", "aborted"]
    assert (batch.failures, batch.skipped) == (2, 1)


def test_cancelling_keeps_the_reply_in_flight(client, server, questions, call):
    cancel = threading.Event()
    server.change = lambda request, reply: cancel.set()
    requests = [{"state": "s", "questions": questions}] * 3
    batch = call(client, "evaluate_many", requests, 1, cancel=cancel)
    assert [(o.ok, o.skipped) for o in batch.results] == [(True, False), *[(False, True)] * 2]


def test_all_questions_are_chunked_and_merged(client, server, call):
    questions = {f"q{n}": Noul(f"Is it {n}?") for n in range(70)}
    batch = call(client, "evaluate_all", STATE, questions, model="jev-preview")
    assert batch.ok
    assert [(name, a.noul) for name, a in batch.answers.items()] == [
        (name, answer(STATE, name, {"type": "noul"})["noul"]) for name in questions
    ]
    assert sorted(len(request["questions"]) for request in server.requests) == [6, 32, 32]
    assert {request["model"] for request in server.requests} == {"jev-preview"}
    assert client.spent.requests == 3


def test_one_connection_serves_plain_calls_and_any_loop(client, server, questions):
    async def inside_a_loop():
        return client.evaluate(STATE, questions), await client.aevaluate(STATE, questions)

    results = [*asyncio.run(inside_a_loop()), *asyncio.run(inside_a_loop())]
    assert all(result.answers == results[0].answers for result in results)
    assert (len(server.calls), server.connections) == (4, 1)


def test_no_thread_outlives_its_client(endpoint, questions):
    def threads():
        return sum(thread.name == "rowpack-questions" for thread in threading.enumerate())

    gc.collect()
    before = threads()
    client = Client(endpoint)
    for _ in range(2):
        client.evaluate(STATE, questions)
        assert threads() == before + 1
        client.close()
        assert threads() == before
    client.evaluate(STATE, questions)
    del client
    deadline = time.monotonic() + 5
    while threads() > before and time.monotonic() < deadline:
        gc.collect()
    assert threads() == before


def test_errors_cross_processes_and_clients_do_not(client):
    error = pickle.loads(pickle.dumps(CallError("no", "http", 402)))
    assert (str(error), error.code, error.status) == ("no", "http", 402)
    with pytest.raises(ArgumentTypeError, match="daily cap"):
        pickle.dumps(client)
