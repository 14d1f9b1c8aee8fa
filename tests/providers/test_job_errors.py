"""What a whole run does about each kind of error."""

import threading
import time

import pytest

from providers.calling import AT_ONCE, DIALECTS
from providers.jobs import answers, asked, expected, good, job, table
from rowpack import RunStopped
from standins.chat import ChatServer, Error, Text
from standins.server import HANG_UP, Response

PASSING = {
    "429": Error(429, headers=AT_ONCE),
    "500": Error(500, headers=AT_ONCE),
    "529": Error(529, code="overloaded_error", headers=AT_ONCE),
    "html": Response(502, "<h1>Bad gateway</h1>", AT_ONCE),
    "inside a 200": Response(200, {"error": {"code": 503, "message": "upstream died"}}),
    "not json": Response(200, "oops"),
    "hang-up": HANG_UP,
}
FATAL = {
    "auth": (Error(401), "key"),
    "quota": (Error(429, code="insufficient_quota"), "credit"),
    "not_found": (Error(404), "model's name"),
}
OF_ONE_ROW = {
    "too long": Error(400, "prompt is too long: 9 tokens > 8 maximum"),
    "413": Error(413),
    "filtered": Error(400, "filtered", "content_filter"),
    "refused": Text("", "refusal"),
    "invalid json": Error(400, "invalid", "json_validate_failed"),
    "bad request": Error(400, "invalid character"),
}


@pytest.mark.parametrize("name", PASSING)
def test_a_passing_fault_is_retried_and_splits_no_pack(name):
    with ChatServer(lambda seen: PASSING[name] if seen.number < 2 else good(seen)) as server:
        run = job(server).run(table(30))
    assert answers(run) == expected(30)
    assert [len(asked(seen)) for seen in server.requests] == [10] * 5


def test_a_rate_limit_that_does_not_pass_fails_its_pack_whole():
    def answer(seen):
        return PASSING["429"] if "number 0" in asked(seen) else good(seen)

    with ChatServer(answer) as server:
        run = job(server).run(table(30), retries=2)
    assert answers(run) == [None] * 10 + expected(30)[10:]
    assert "429" in run.table["answer_err"][0].as_py()
    assert {len(asked(seen)) for seen in server.requests} == {10}


@pytest.mark.parametrize("limit", [{"rpm": 300}, {"tpm": 60_000}])
def test_the_users_limits_hold_a_run_back(limit):
    started = time.monotonic()
    with ChatServer(lambda seen: Text(good(seen), reasoning=200)) as server:
        assert answers(job(server).run(table(50), concurrency=1, **limit)) == expected(50)
    assert time.monotonic() - started > 4 * 0.2 - 0.05


def test_a_request_that_hangs_times_out():
    released = threading.Event()
    with ChatServer(lambda seen: released.wait(30) and "late") as server:
        run = job(server, timeout=0.3).run(table(3), retries=0)
        released.set()
    assert "did not answer within" in run.table["answer_err"][0].as_py()


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("reason", FATAL)
def test_a_fatal_error_stops_the_run_and_keeps_the_answers(dialect, reason, tmp_path):
    error, cure = FATAL[reason]
    store = tmp_path / "run.rowpack"
    with ChatServer(lambda seen: good(seen) if seen.number < 5 else error) as server:
        with pytest.raises(RunStopped, match=cure) as stop:
            job(server, dialect).run(table(500), concurrency=4, store=store)
        sent, kept = len(server.requests), answers(stop.value.partial)
        server.answer = good
        resumed = job(server, dialect).run(table(500), store=store)
    assert (stop.value.reason, sent <= 5 + 4) == (reason, True)
    assert sum(a == b for a, b in zip(kept, expected(500), strict=True)) == 50
    assert kept.count(None) == 450
    assert (answers(resumed), resumed.usage.calls) == (expected(500), 45)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_request_error_that_every_pack_gets_stops_the_run(dialect):
    with ChatServer(lambda seen: Error(400, "temperature is not supported")) as server:
        with pytest.raises(RunStopped, match="temperature is not supported") as stop:
            job(server, dialect, temperature=0).run(table(2000))
        assert len(server.requests) <= 8 + 3
    assert answers(stop.value.partial) == [None] * 2000


def test_so_does_one_that_starts_halfway():
    with ChatServer(lambda seen: good(seen) if seen.number < 10 else Error(400)) as server:
        with pytest.raises(RunStopped) as stop:
            job(server).run(table(5000), concurrency=4)
        assert len(server.requests) < 100
    assert (stop.value.reason, stop.value.partial.answered) == ("bad_request", 100)


@pytest.mark.parametrize("name", OF_ONE_ROW)
@pytest.mark.parametrize(("rows", "culprit"), [(10, 0), (40, 23)])
def test_one_bad_row_fails_alone(name, rows, culprit):
    def answer(seen):
        return OF_ONE_ROW[name] if f"number {culprit}" in asked(seen) else good(seen)

    with ChatServer(answer) as server:
        run = job(server).run(table(rows))
    assert answers(run) == [None if n == culprit else each for n, each in enumerate(expected(rows))]
    assert run.table["answer_err"][culprit].as_py()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_packs_too_large_for_the_model_are_split(dialect):
    def answer(seen):
        return OF_ONE_ROW["too long"] if len(asked(seen)) > 3 else good(seen)

    with ChatServer(answer) as server:
        assert answers(job(server, dialect, 40).run(table(80))) == expected(80)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_cut_reply_keeps_its_whole_rows(dialect):
    with ChatServer(good) as server:
        run = job(server, dialect, max_tokens=30).run(table(10))
    assert answers(run) == expected(10)
    assert not any("number 0" in asked(seen) for seen in server.requests[1:])
