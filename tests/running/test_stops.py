"""What fails some rows, and what stops a run."""

import asyncio
import signal
import socket
import threading

import pytest

import rowpack
from standins.chat import Error, Text
from standins.model import answering, lines_of, rows_of
from standins.server import Response

SHOUT = answering(str.upper)
AT_ONCE = {"retry-after": "0"}


def table(rows):
    return {"x": [f"r{row}" for row in range(rows)]}


def run(server, rows=100, size=10, **options):
    return rowpack.Job("{x}", server.model, rows_per_prompt=size).run(table(rows), **options)


def stopped(server, *arguments, **options):
    with pytest.raises(rowpack.RunStopped) as caught:
        run(server, *arguments, **options)
    return caught.value


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (Error(401), "auth"),
        (Error(429, code="insufficient_quota"), "quota"),
        (Error(404, code="model_not_found"), "not_found"),
    ],
)
def test_a_fatal_error_stops_at_once_and_keeps_the_answers(error, reason, serve):
    server = serve(lambda seen: SHOUT(seen) if seen.number < 3 else error)
    stop = stopped(server, concurrency=1)
    assert (stop.reason, len(server.requests), stop.partial.answered) == (reason, 4, 30)
    assert stop.partial.table["answer"][29:31] == ["R29", None]
    assert stop.partial.table["answer_err"][30].startswith("unfinished")
    assert stop.partial.usage.input_tokens == server.input_tokens


@pytest.mark.parametrize("size", [1, 10])
def test_an_error_that_every_request_gets_stops_the_run(size, serve):
    server = serve(lambda seen: Error(400, "temperature is not supported"))
    stop = stopped(server, 5000, size, concurrency=4)
    assert stop.reason == "bad_request"
    assert "temperature is not supported" in str(stop)
    assert len(server.requests) <= 4 + 3


def test_so_does_one_that_begins_in_the_middle(serve):
    server = serve(lambda seen: SHOUT(seen) if seen.number < 5 else Error(400, "model retired"))
    stop = stopped(server, 5000, concurrency=1)
    assert stop.partial.answered == 50
    assert len(server.requests) < 70


@pytest.mark.parametrize("size", [1, 10, 100])
@pytest.mark.parametrize("error", [Error(400, "bad"), Error(400, "x", "context_length_exceeded")])
def test_one_bad_row_fails_alone_even_if_it_is_the_first(error, size, serve, tmp_path):
    server = serve(
        lambda seen: error if "r0" in (rows_of(seen.user) or [seen.user]) else SHOUT(seen)
    )
    for _ in range(2):  # the second time, it is the only row to ask
        result = run(server, size=size, concurrency=1, store=tmp_path / "store")
        assert result.table["answer"] == [None, *(f"R{row}" for row in range(1, 100))]


def test_packs_that_are_too_large_for_a_server_are_split(serve):
    server = serve(lambda seen: Error(400) if len(rows_of(seen.user)) > 3 else SHOUT(seen))
    assert run(server).answered == 100


@pytest.mark.parametrize(("status", "reason"), [(429, "rate_limit"), (503, "server")])
def test_passing_errors_are_retried_and_never_split_a_pack(status, reason, serve):
    server = serve(lambda seen: Error(status, headers=AT_ONCE))
    assert run(server, 10, retries=2).failures == {reason: 10}
    assert [len(rows_of(seen.user)) for seen in server.requests] == [10] * 3


def asked(seen):
    return rows_of(seen.user) or [seen.user]


HOPELESS = {
    "misfits": (answering(lambda row: "banana"), "banana"),
    "prose": (lambda seen: "I cannot help with that.", "cannot help"),
    "thinking": (lambda seen: Text("", "length", reasoning=500), "thinking"),
    "refusals": (lambda seen: Text("", "refusal"), "refused"),
}


def label(server, rows, size="auto", **options):
    job = rowpack.Job("{x}", server.model, choices=["yes", "no"], rows_per_prompt=size)
    return job.run(table(rows), **options)


@pytest.mark.parametrize("size", [1, 20, "auto"])
@pytest.mark.parametrize("name", HOPELESS)
def test_a_job_that_gets_no_answer_stops_and_shows_a_reply(name, size, serve, tmp_path):
    model, shown = HOPELESS[name]
    server = serve(model, max_tokens=500)
    for _ in range(2):
        server.requests.clear()
        with pytest.raises(rowpack.RunStopped, match=shown) as caught:
            label(server, 1000, size, store=tmp_path / "store")
        assert caught.value.reason == "bad_output"
        assert caught.value.partial.usage.calls == len(server.requests) <= 60


def test_so_does_one_whose_answers_dry_up(serve):
    good, bad = answering(lambda row: "yes"), HOPELESS["misfits"][0]
    server = serve(lambda seen: (good if seen.number < 5 else bad)(seen))
    with pytest.raises(rowpack.RunStopped):
        label(server, 5000, 10)
    assert len(server.requests) <= 65


@pytest.mark.parametrize(
    ("rows", "bad"),
    [(50, range(50)), (500, range(150)), (500, range(200, 350)), (500, range(350, 500))],
    ids=["a small table", "its start", "its middle", "its end"],
)
@pytest.mark.parametrize("size", [1, 20])
def test_a_stretch_of_bad_rows_fails_row_by_row(rows, bad, size, serve, tmp_path, set_limits):
    set_limits(CHUNK_ROWS=140)
    server = serve(answering(lambda row: "banana" if int(row[1:]) in bad else "yes"))
    for _ in range(2):
        result = label(server, rows, size, store=tmp_path / "store")
        assert result.table["answer"] == [None if row in bad else "yes" for row in range(rows)]
        assert result.failures == {"misfit": len(bad)}


def test_a_model_that_can_only_answer_single_rows_is_not_given_up(serve):
    server = serve(lambda seen: "What?" if rows_of(seen.user) or lines_of(seen.user) else "yes")
    assert label(server, 200, 4).answered == 200
    assert sum(not (rows_of(seen.user) or lines_of(seen.user)) for seen in server.requests) == 200


@pytest.mark.parametrize(
    "fault", [Error(500, headers=AT_ONCE), Response(200, "<h1>Sign in</h1>"), Error(503)]
)
@pytest.mark.parametrize("working", [0, 5])
def test_a_server_that_fails_every_request_stops_the_run(fault, working, serve):
    server = serve(lambda seen: SHOUT(seen) if seen.number < working else fault)
    stop = stopped(server, 10_000, retries=0)
    assert (stop.reason, stop.partial.answered) == ("unreachable", 10 * working)
    assert (stop.partial.failed, len(server.requests) < 40) == (0, True)


def test_a_rate_limit_that_never_lifts_stops_the_run(serve):
    server = serve(lambda seen: Error(429, headers=AT_ONCE))
    assert stopped(server, 10_000, retries=0, concurrency=4).reason == "quota"
    assert len(server.requests) < 60


@pytest.mark.parametrize("size", [1, 10])
def test_a_server_that_fails_for_longer_than_the_retries_costs_no_row(size, serve):
    fault = Error(500, headers=AT_ONCE)
    server = serve(lambda seen: fault if 5 <= seen.number < 65 else SHOUT(seen))
    assert run(server, 300, size, concurrency=4).answered == 300


@pytest.mark.parametrize("culprits", [{0}, {57}, {99}, set(range(3, 100, 10))], ids=str)
@pytest.mark.parametrize(("size", "concurrency"), [(1, 8), (20, 1), (20, 8), (100, 1)])
def test_a_row_that_breaks_the_server_fails_alone(culprits, size, concurrency, serve, tmp_path):
    bad = {f"r{row}" for row in culprits}
    server = serve(
        lambda seen: Error(500, headers=AT_ONCE) if bad & {*asked(seen)} else SHOUT(seen)
    )
    for _ in range(2):
        result = run(server, 100, size, concurrency=concurrency, retries=1, store=tmp_path / "s")
        assert result.table["answer"] == [None if n in culprits else f"R{n}" for n in range(100)]
        assert result.failures == {"server": len(bad)}
    paid = [row for seen in server.requests if not bad & {*asked(seen)} for row in asked(seen)]
    assert len(paid) == 100 - len(bad)


def test_an_address_that_never_answers_stops_a_long_run():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        model = rowpack.Model("m", base_url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        with pytest.raises(rowpack.RunStopped) as caught:
            rowpack.mutate(table(5000), "{x}", model, rows_per_prompt=2, retries=0)
    assert caught.value.reason == "unreachable"


def test_the_cost_cap_stops_short_of_the_limit(serve):
    stop = stopped(serve(price=rowpack.Price(10, 10), max_tokens=200), 2000, max_cost=0.05)
    assert stop.reason == "max_cost"
    assert 0.03 < stop.partial.usage.cost <= 0.05


def held_after(answered, in_flight):
    """A model that holds its later replies until told, and an event for when it has them all."""
    arrived, release = threading.Event(), threading.Event()

    def model(seen):
        if seen.number == answered + in_flight - 1:
            arrived.set()
        if seen.number >= answered:
            release.wait(30)
        return SHOUT(seen)

    return model, arrived, release


def test_ctrl_c_waits_for_the_replies_in_flight(serve):
    model, arrived, release = held_after(2, 3)
    server = serve(model)

    def press():
        arrived.wait(30)
        signal.raise_signal(signal.SIGINT)
        threading.Timer(1.5, release.set).start()

    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        run(server, concurrency=3)
    assert isinstance(caught.value, rowpack.RowpackError)
    assert caught.value.partial.answered == 10 * len(server.requests) == 50


@pytest.mark.parametrize(("cancels", "answered"), [(1, 50), (2, 20)])
def test_cancelling_saves_them_too_unless_it_is_repeated(cancels, answered, serve):
    model, arrived, release = held_after(2, 3)
    job = rowpack.Job("{x}", serve(model).model, rows_per_prompt=10)

    async def cancel():
        task = asyncio.create_task(job.arun(table(100), concurrency=3))
        await asyncio.to_thread(arrived.wait, 30)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0.05)
        release.set()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.partial

    assert asyncio.run(cancel()).answered == answered
