import functools
import subprocess
import sys
import threading

import pytest

from providers.calling import call, call_all, request
from rowpack import ArgumentTypeError
from rowpack.exchange import Tokens
from rowpack.providers.resolve import resolve


async def shout(messages):
    return messages[-1]["content"].upper()


class Shouter:
    async def __call__(self, messages):
        return await shout(messages)


@pytest.mark.parametrize(
    "function", [shout, Shouter(), lambda m: m[0]["content"].upper(), lambda m: shout(m)]
)
def test_any_callable_answers(function):
    reply = call(function, request("hello"))
    assert (reply.text, reply.tokens, reply.cost) == ("HELLO", Tokens(2, 2), None)


def test_plain_functions_run_side_by_side():
    everyone = threading.Barrier(50, timeout=30)
    replies = call_all(lambda messages: str(everyone.wait()), [request()] * 50, concurrency=50)
    assert sorted(int(reply.text) for reply in replies) == list(range(50))


class RateLimitError(Exception):
    status_code = 429


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KeyError("x"), "bad_request"),
        (StopIteration(), "bad_request"),
        (ConnectionResetError(), "server"),
        (TimeoutError(), "server"),
        (RateLimitError(), "rate_limit"),
    ],
)
def test_an_exception_is_a_failure(error, kind):
    def broken(messages):
        raise error

    failure = call(broken, retries=0).failure
    assert failure.kind == kind
    assert type(error).__name__ in failure.message


def test_it_must_take_the_messages_and_return_text():
    assert "returned dict" in call(lambda messages: {}).failure.message
    with pytest.raises(ArgumentTypeError, match="one argument"):
        resolve(lambda: "yes")


def test_identity_follows_the_code_and_the_text_bound_into_it():
    def saying(word):
        return lambda messages: word

    def say(word, messages):
        return word

    functions = [lambda m: "a", lambda m: "b", saying("a"), saying("b")]
    functions += [functools.partial(say, "a"), functools.partial(say, "b")]
    assert len({str(resolve(each).identity()) for each in functions}) == len(functions)


def test_identity_does_not_follow_counters_or_the_process():
    def counting(messages):
        nonlocal calls
        calls += 1
        return "yes"

    calls, before = 0, resolve(counting).identity()
    call(counting)
    assert resolve(counting).identity() == before
    script = """
from rowpack.providers.resolve import resolve
print(resolve(lambda m: [x for x in m if x in {"a", "b", "c", "d"}]).identity())
"""
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)}) == 1
