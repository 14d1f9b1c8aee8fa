import threading

import pytest

import rowpack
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


def test_a_version_tells_a_functions_answers_apart_and_a_price_caps_it(tmp_path):
    def run(word, version, **options):
        model = rowpack.Model(lambda messages: word, version=version, price=rowpack.Price(1e6, 1e6))
        return rowpack.Job("{x}", model).run({"x": ["a"]}, tmp_path / "s", **options)

    assert [run(*each).table["answer"] for each in ("a1", "b1")] == [["a"], ["a"]]
    with pytest.warns(UserWarning, match="job changed"):
        assert (again := run("b", "2")).table["answer"] == ["b"] and again.usage.cost == 2
    with pytest.warns(UserWarning), pytest.raises(rowpack.RunStopped, match="max_cost"):
        run("c", "3", max_cost=1)


@pytest.mark.parametrize(
    ("name", "setting"), [(print, "base_url"), ("openai/gpt-6-luna", "version")]
)
def test_a_setting_of_the_other_kind_is_refused(name, setting):
    with pytest.raises(rowpack.ConfigurationError, match=f"{setting} does not apply"):
        rowpack.Model(name, **{setting: "https://example.org"})
