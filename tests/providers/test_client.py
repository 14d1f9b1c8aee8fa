"""Retries, stopping and the user's limits. Anything that waits runs on a simulated clock."""

import asyncio
import itertools
import math
import os
import socket
import subprocess
import sys
import threading

import pytest

from providers.calling import AT_ONCE, DIALECTS, call, call_all, request
from providers.simulation import REQUEST, Scripted, drive, now, refusal, simulate
from rowpack import Model, Price, RowpackError
from rowpack.exchange import Failure, Reply, Tokens, Traits
from rowpack.providers.client import ModelClient, NotSent
from standins.chat import ChatServer, Error, Text
from standins.server import HANG_UP

YES = Reply("yes", tokens=Tokens(100, 10))
BILLED_FAILURE = Reply(tokens=Tokens(100, 5), failure=Failure("server", "died", 200))


def in_turn(*replies, latency=1.0, price=None):
    """A backend that gives these replies, and then the last for ever."""

    async def script(request, number):
        await asyncio.sleep(latency)
        return replies[min(number, len(replies) - 1)]

    return Scripted(script, price)


def run(backend, calls=1, seconds=None, **options):
    return simulate(lambda: drive(ModelClient(backend, **options), calls, seconds))


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_passing_faults_are_retried_over_http(dialect):
    answers = [
        Error(429, headers=AT_ONCE),
        Error(529, headers=AT_ONCE),
        Text("yes", reasoning=9, cached=2),
    ]
    with ChatServer(lambda seen: answers[seen.number]) as server:
        reply = call(Model("m", server.url, dialect, price=Price(1e6, 2e6, cached=0)))
    assert (reply.text, reply.tokens, reply.cost) == ("yes", Tokens(4, 10, 2, 0, 9), 22)
    assert server.connections == 1


def test_a_broken_connection_is_retried():
    with ChatServer(lambda seen: "yes" if seen.number else HANG_UP) as server:
        assert call(Model("m", server.url)).text == "yes"


def test_an_address_that_never_answers_is_given_up_soon():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        failure = call(Model("m", f"{url}/v1"), retries=50).failure
    assert (failure.kind, failure.status) == ("server", None)
    assert url in failure.message


def test_a_hundred_requests_are_really_in_flight():
    everyone = threading.Barrier(100, timeout=30)
    with ChatServer(lambda seen: str(everyone.wait())) as server:
        replies = call_all(Model("m", server.url), [request()] * 200, concurrency=100)
    assert not any(reply.failure for reply in replies)
    assert server.most_at_once == server.connections == 100


def test_backoff_doubles_and_ends():
    backend = in_turn(refusal(500), latency=0)
    [reply] = run(backend, retries=4)
    assert reply.failure.kind == "server"
    for gap, least in zip(gaps(backend.times), [0.4, 0.8, 1.6, 3.2], strict=True):
        assert least <= gap <= least * 1.26


def test_a_hint_is_obeyed():
    backend = in_turn(refusal(429, {"retry-after": "17"}), YES, latency=0)
    assert run(backend)[0].text == "yes"
    assert 17 <= gaps(backend.times)[0] <= 18.1


@pytest.mark.parametrize(
    ("first", "attempts"),
    [
        (refusal(400), 1),
        (refusal(413), 1),
        (refusal(500, {"x-should-retry": "false"}), 1),
        (refusal(400, {"x-should-retry": "true"}), 2),
    ],
)
def test_what_is_retried(first, attempts):
    backend = in_turn(first, YES)
    run(backend)
    assert len(backend.times) == attempts


def test_every_billed_attempt_is_counted():
    [reply] = run(in_turn(BILLED_FAILURE, refusal(503), YES, price=Price(1e6, 1e6)))
    assert (reply.text, reply.tokens, reply.cost) == ("yes", Tokens(200, 15), 215)
    assert reply.seconds == pytest.approx(3, abs=0.01)


def test_a_cost_that_is_not_known_is_not_zero():
    assert run(in_turn(BILLED_FAILURE, YES))[0].cost is None
    assert run(in_turn(Reply("no usage came"), price=Price(1, 1)))[0].cost is None


@pytest.mark.parametrize("status", [401, 402, 404])
def test_a_fatal_failure_stops_all_but_the_requests_in_flight(status):
    async def main():
        async with ModelClient(backend, concurrency=3) as client:
            calls = [client.call(REQUEST) for _ in range(50)]
            return client, await asyncio.gather(*calls, return_exceptions=True)

    backend = in_turn(refusal(status), YES)
    client, results = simulate(main)
    assert (client.attempts, client.fatal.status) == (3, status)
    assert [reply.text for reply in results[1:3]] == ["yes", "yes"]
    assert all(isinstance(result, NotSent) for result in results[3:])


def test_a_wait_of_hours_is_a_spent_quota():
    with ChatServer(lambda seen: Error(429, headers={"retry-after": "7200"})) as server:
        assert call(Model("m", server.url)).failure.kind == "quota"


def test_stop_wakes_waiting_calls_and_keeps_what_was_billed():
    async def main():
        return await drive(ModelClient(backend, rpm=600), 8, seconds=0.25), now()

    backend = in_turn(refusal(429, {"retry-after": "500"}), BILLED_FAILURE, latency=0)
    results, ended = simulate(main)
    assert ended < 0.3
    assert [each.tokens for each in results if isinstance(each, Reply)] == [Tokens(100, 5)] * 2
    assert sum(isinstance(each, NotSent) for each in results) == 6


def test_a_cancelled_call_gives_its_place_back():
    async def main():
        async with ModelClient(in_turn(YES), concurrency=1) as client:
            first, second, third = [asyncio.create_task(client.call(REQUEST)) for _ in range(3)]
            await asyncio.sleep(0.5)
            first.cancel()
            second.cancel()
            return await third

    assert simulate(main).text == "yes"


def most_in_a_minute(times):
    return max(sum(start <= time < start + 60 for time in times) for start in times)


@pytest.mark.parametrize("rpm", [1, 30, 500])
def test_rpm_is_reached_and_never_passed(rpm):
    backend = in_turn(YES, latency=3)
    run(backend, math.inf, seconds=180, rpm=rpm)
    assert most_in_a_minute(backend.times) <= rpm
    assert len(backend.times) >= 0.95 * 3 * rpm


@pytest.mark.parametrize("used", [Tokens(8, 2), Tokens(150, 50)])
def test_tpm_counts_real_tokens_however_wrong_the_guess(used):
    backend = in_turn(Reply("yes", tokens=used), latency=2)
    run(backend, math.inf, seconds=300, tpm=3000)
    allowed = 3000 / (used.input + used.output)
    assert most_in_a_minute(backend.times) <= allowed
    assert len(backend.times) >= 0.93 * 5 * allowed


def test_a_request_above_tpm_goes_alone():
    backend = in_turn(YES)
    assert [reply.text for reply in run(backend, 2, tpm=10)] == ["yes", "yes"]
    assert gaps(backend.times)[0] >= 60


def test_the_window_starts_small_grows_and_keeps_to_its_ceilings():
    async def widths(backend, **options):
        client = ModelClient(backend, **options)
        first = client.window
        await drive(client, 1500)
        return first, client.window

    assert simulate(lambda: widths(in_turn(YES))) == (8, 256)
    assert simulate(lambda: widths(in_turn(YES), concurrency=20)) == (20, 20)
    single = in_turn(YES)
    single.traits = Traits(concurrency=1)
    assert simulate(lambda: widths(single, concurrency=20)) == (1, 1)


@pytest.mark.parametrize(
    "options",
    [{"concurrency": 0}, {"concurrency": 1.5}, {"rpm": 0}, {"tpm": math.nan}, {"retries": -1}],
)
def test_bad_limits(options):
    with pytest.raises(RowpackError, match=next(iter(options))):
        ModelClient(in_turn(YES), **options)


def down_between(start, end, fault, latency=1.0):
    async def script(request, number):
        is_down = start < now() < end
        await asyncio.sleep(0.02 if is_down else latency)
        return fault if is_down else YES

    return Scripted(script)


UNREACHABLE = Reply.failed(Failure("server", "cannot connect"), unsent=True)


@pytest.mark.parametrize("fault", [refusal(503), refusal(529, AT_ONCE), refusal(429), UNREACHABLE])
@pytest.mark.parametrize("seconds", [35, 400])
def test_an_outage_in_mid_run_is_waited_out(fault, seconds):
    backend = down_between(2.5, 2.5 + seconds, fault)
    replies = run(backend, 200)
    assert [reply.text for reply in replies] == ["yes"] * 200
    assert backend.times[-1] < 1.25 * seconds + 25


@pytest.mark.parametrize(
    ("start", "fault", "options", "most_seconds"),
    [
        (2.5, refusal(503), {}, 750),
        (-1, refusal(503), {}, 35),
        (2.5, refusal(500), {}, 35),
        (2.5, refusal(503), {"retries": 2}, 8),
    ],
)
def test_no_wait_is_endless(start, fault, options, most_seconds):
    backend = down_between(start, math.inf, fault)
    assert run(backend, 4, concurrency=1, **options)[-1].failure
    assert backend.times[-1] < most_seconds * (4 if start < 0 else 1)


@pytest.mark.parametrize("others", [1, 5])
def test_a_call_that_fails_while_others_work_is_no_outage(others):
    async def script(one, number):
        await asyncio.sleep(0.1)
        return YES if one is REQUEST else refusal(503)

    async def main():
        client = ModelClient(Scripted(script), concurrency=2)
        bad = asyncio.create_task(client.call(request("bad")))
        for _ in range(others):
            await client.call(REQUEST)
        return (await bad).retries, now()

    retries, seconds = simulate(main)
    assert retries <= 7
    assert seconds < 40


@pytest.mark.parametrize(
    ("status", "options", "text"), [(500, {"is_outage": True}, "yes"), (503, {"retries": 1}, "")]
)
def test_a_caller_can_say_what_is_an_outage(status, options, text):
    async def main():
        client = ModelClient(down_between(0.5, 100, refusal(status)))
        await client.call(REQUEST)
        return await client.call(REQUEST, **options)

    assert simulate(main).text == text


def test_a_long_attempt_that_times_out_is_not_paid_for_seven_times():
    backend = in_turn(Reply.failed(Failure("server", "timed out", code="timeout")), latency=600)
    run(backend)
    assert len(backend.times) == 3


def test_nothing_but_rate_limits_for_two_minutes_is_no_quota():
    backend = in_turn(refusal(429))

    async def main():
        async with ModelClient(backend) as client:
            while not client.stopped:
                await asyncio.gather(*map(client.call, [REQUEST] * 8), return_exceptions=True)
            return client.fatal

    fatal = simulate(main)
    assert fatal.kind == "quota" and "may be 0" in fatal.message
    assert 120 < backend.times[-1] < 180


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such limit")
@pytest.mark.parametrize(("hard", "window"), [(2048, 256), (128, 32)])
def test_a_low_limit_on_open_files_is_raised_or_kept_to(hard, window):
    script = f"""
import resource, socket
from rowpack.providers.client import ModelClient
from rowpack.providers.resolve import resolve
resource.setrlimit(resource.RLIMIT_NOFILE, (128, {hard}))
window = ModelClient(resolve("ollama/m"), concurrency=256).window
print(window, len([socket.socket() for _ in range(2 * window)]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == [str(window), str(2 * window)], done.stderr
