"""With no limit given, the client finds the provider's. All on a simulated clock."""

import asyncio
import collections
import random

import pytest

from providers.calling import request
from providers.simulation import Limited, Scripted, drive, now, refusal, simulate
from rowpack.exchange import Failure, Reply, Tokens
from rowpack.providers.client import ModelClient
from standins.limited import AtOnce, Bucket, FixedWindow, SlidingWindow

YES = Reply("yes", tokens=Tokens(100, 10))


def assert_well_used(limit, latency, seconds, jitter=0.0, **options):
    backend = Limited(limit, latency, jitter=jitter)
    results = simulate(lambda: drive(ModelClient(backend, **options), seconds=seconds))
    assert not [each for each in results if isinstance(each, Reply) and each.failure]
    assert len(backend.accepted) >= 0.9 * limit.capacity(seconds, latency)
    assert len(backend.refused) < 0.05 * len(backend.times)


@pytest.mark.parametrize("kind", [Bucket, FixedWindow, SlidingWindow])
@pytest.mark.parametrize("tells", ["headers", "retry-after", "nothing"])
@pytest.mark.parametrize(
    ("limit", "period", "latency", "seconds"), [(40, 1, 0.01, 40), (120, 60, 3, 900)]
)
def test_a_rate_limit(kind, tells, limit, period, latency, seconds):
    assert_well_used(kind(limit, period, tells), latency, seconds)


@pytest.mark.parametrize("limit", [1, 3, 24])
@pytest.mark.parametrize("concurrency", [None, 64])
def test_a_limit_on_requests_at_once(limit, concurrency):
    assert_well_used(AtOnce(limit, "retry-after"), 2, 4000 / limit, concurrency=concurrency)


@pytest.mark.parametrize("kind", [Bucket, FixedWindow, SlidingWindow])
def test_a_short_run_does_well_too(kind):
    assert_well_used(kind(50, 1, "headers"), 0.2, 8)


@pytest.mark.parametrize("kind", [Bucket, FixedWindow, SlidingWindow])
@pytest.mark.parametrize("tells", ["headers", "nothing"])
def test_an_uneven_network(kind, tells):
    assert_well_used(kind(50, 1, tells), 0.2, 30, jitter=0.01)


def test_steady_refusals_at_a_true_limit_are_not_taken_for_noise():
    assert_well_used(Bucket(500, 60, "nothing"), 5, 300)


def test_a_limit_on_tokens():
    class TokenBucket(Bucket):
        """States its limit in tokens, at the 110 that each request uses."""

        def admit(self, now):
            accepted, headers = super().admit(now)
            for part in ("limit", "remaining", "reset"):
                value = headers.pop(f"x-ratelimit-{part}-requests")
                scaled = value if part == "reset" else str(110 * int(value))
                headers[f"x-ratelimit-{part}-tokens"] = scaled
            return accepted, headers

    backend = Limited(TokenBucket(100, 60, "headers"), 5)
    simulate(lambda: drive(ModelClient(backend), seconds=300))
    assert len(backend.accepted) > 0.95 * backend.limit.capacity(300, 5)
    assert len(backend.refused) < 5


@pytest.mark.parametrize("latency", [5, 10])
def test_a_sliding_minute_that_echoes_the_slow_start(latency):
    assert_well_used(SlidingWindow(500, 60, "retry-after"), latency, 600)


@pytest.mark.parametrize(("each", "most_timeouts"), [(10, 0), (100, 15)])
def test_a_server_that_queues_is_not_buried(each, most_timeouts):
    async def script(request, number):
        try:
            async with asyncio.timeout(600), slot:
                await asyncio.sleep(each)
        except TimeoutError:
            return Reply(failure=Failure("server", "timed out", code="timeout"))
        return YES

    backend, slot = Scripted(script), asyncio.Lock()
    replies = simulate(lambda: drive(ModelClient(backend), 500))
    assert [reply.text for reply in replies] == ["yes"] * 500
    assert len(backend.times) <= 500 + most_timeouts


def test_a_slow_model_still_gets_a_wide_window():
    async def script(request, number):
        await asyncio.sleep(chance.lognormvariate(3.5, 0.7))
        return YES

    async def main():
        return await drive(ModelClient(Scripted(script)), 5000), now()

    chance = random.Random(0)
    assert simulate(main)[1] < 5000 * 42 / 128, "slower than a fixed 128 in flight"


def test_being_rate_limited_does_not_use_up_retries():
    backend = Limited(Bucket(10, 1, "nothing"), 0.1)
    replies = simulate(lambda: drive(ModelClient(backend, concurrency=100, retries=1), 300))
    assert backend.refused
    assert [reply.text for reply in replies] == ["yes"] * 300


def test_the_pace_follows_a_limit_that_is_raised():
    async def main():
        asyncio.get_running_loop().call_later(30, setattr, backend.limit, "limit", 100)
        await drive(ModelClient(backend), seconds=90)

    backend = Limited(Bucket(10, 1, "retry-after"), 0.1)
    simulate(main)
    assert sum(time > 80 for time in backend.accepted) > 900


@pytest.mark.parametrize("share", [0.03, 0.2])
def test_refusals_that_have_nothing_to_do_with_us_do_not_stall_the_run(share):
    async def script(request, number):
        refused = chance.random() < share
        await asyncio.sleep(0.02 if refused else 2)
        return refusal(429) if refused else YES

    async def main():
        return await drive(ModelClient(Scripted(script)), 2000), now()

    chance = random.Random(1)
    replies, seconds = simulate(main)
    assert not any(reply.failure for reply in replies)
    assert seconds < 2000 * 2 / 8, "slower than a fixed eight in flight"


PATTERNS = {
    "every other": lambda number, attempt: number % 2,
    "every third": lambda number, attempt: number % 3 == 2,
    "every tenth": lambda number, attempt: number % 10 == 9,
    "every fortieth": lambda number, attempt: number % 40 == 39,
    "first attempts": lambda number, attempt: attempt == 1,
    "an outage": lambda number, attempt: number > 10 and now() < 2,
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("headers", [{}, {"retry-after": "0"}, {"retry-after": "0.05"}])
def test_refusals_in_a_pattern_do_not_drag_the_pace_down(pattern, headers):
    async def script(request, number):
        attempts[asyncio.current_task()] += 1
        await asyncio.sleep(chance.uniform(0.005, 0.015))
        refused = PATTERNS[pattern](number, attempts[asyncio.current_task()])
        return refusal(429, headers) if refused else YES

    async def main():
        return await drive(ModelClient(Scripted(script)), 600), now()

    attempts, chance = collections.Counter(), random.Random(0)
    replies, seconds = simulate(main)
    assert [reply.text for reply in replies] == ["yes"] * 600
    assert seconds < 30


@pytest.mark.parametrize("headers", [{}, {"retry-after": "1"}])
@pytest.mark.parametrize("start", [-1, 0.05, 0.5])
@pytest.mark.parametrize(("latency", "calls"), [(0.02, 2000), (0.2, 1000)])
def test_full_speed_is_back_within_seconds_of_a_storm(headers, start, latency, calls):
    async def script(request, number):
        is_storm = start < now() < start + 12
        await asyncio.sleep(0.005 if is_storm else latency)
        return refusal(429, headers) if is_storm else YES

    async def main():
        return await drive(ModelClient(Scripted(script)), calls), now()

    replies, seconds = simulate(main)
    assert not any(reply.failure for reply in replies)
    assert seconds < 22


def test_a_request_that_is_always_refused_fails_alone_with_a_hint():
    async def script(request, number):
        await asyncio.sleep(0.1)
        return refusal(429) if request is huge else YES

    async def main():
        client = ModelClient(Scripted(script), retries=3, concurrency=4)
        others = asyncio.create_task(drive(client, 8000))
        return await client.call(huge), others.done(), await others

    huge = request("huge")
    reply, others_had_ended, others = simulate(main)
    assert "rows_per_prompt" in reply.failure.message
    assert not others_had_ended
    assert not any(each.failure for each in others)


def test_when_everything_is_refused_calls_end_after_their_retries():
    async def script(request, number):
        return refusal(429)

    async def main():
        return await drive(ModelClient(backend), 8), now()

    backend = Scripted(script)
    replies, seconds = simulate(main)
    assert [reply.failure.kind for reply in replies] == ["rate_limit"] * 8
    assert len(backend.times) == 8 * 7
    assert 60 < seconds < 90


@pytest.mark.parametrize("headers", [{}, {"retry-after": "1"}])
@pytest.mark.parametrize("seed", range(8))
def test_full_speed_is_back_within_seconds_of_a_storm_that_lets_some_through(headers, seed):
    async def script(request, number):
        is_refused = now() < 4 and chance.random() < 0.8
        await asyncio.sleep(0.005 if is_refused else 0.05)
        return refusal(429, headers) if is_refused else YES

    async def main():
        return await drive(ModelClient(Scripted(script)), 200), now()

    chance = random.Random(seed)
    replies, seconds = simulate(main)
    assert not any(reply.failure for reply in replies)
    assert seconds < 12
