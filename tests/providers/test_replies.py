"""Replies and errors for which there is no recording, and replies that make no sense."""

import time
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowpack.providers.dialects import DIALECTS, read_reply
from rowpack.providers.dialects.failures import allowances, classify, retry_after


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


def choice(content, reason="stop"):
    return {"choices": [{"message": {"content": content}, "finish_reason": reason}]}


DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (413, "", "context_length"),
        (403, error("Input is longer than the model's context length"), "context_length"),
        (429, error("Request too large for gpt-4.1"), "context_length"),
        (402, None, "quota"),
        (429, error(code="project_spend_limit_exceeded"), "quota"),
        (429, error(details={"error_code": "enforced_spend_limit_reached"}), "quota"),
        (400, error("Your credit balance is too low"), "quota"),
        (429, error(details=DAILY), "quota"),
        (400, error(status="FAILED_PRECONDITION"), "bad_request"),
        (400, error(code="content_filter"), "refusal"),
        (403, error("Your input was flagged"), "refusal"),
        (403, "<html>Forbidden</html>", "auth"),
        (400, [error(details=[{"reason": "API_KEY_INVALID"}])], "auth"),
        (400, error(code="model_not_found"), "not_found"),
        (429, error("You exceeded your current quota"), "rate_limit"),
        *[(status, "", "server") for status in (408, 409, 498, 500, 503, 529)],
        (400, error(code="json_validate_failed"), "bad_output"),
        (422, {"detail": [{"loc": ["body", "seed"]}]}, "bad_request"),
        (200, error(code=429), "rate_limit"),
        (200, error(code=402), "quota"),
        (200, error("upstream died"), "server"),
        (200, {"choices": [{"error": {"code": 502, "message": "gone"}}]}, "server"),
        (200, choice("half", "error"), "server"),
        (200, choice("half", "insufficient_system_resource"), "server"),
        (200, {"choices": []}, "server"),
        (200, "<html>", "server"),
    ],
)
def test_kinds(status, body, kind):
    assert read_reply(DIALECTS["openai"], status, {}, body).failure.kind == kind


def test_half_a_surrogate_pair():
    assert DIALECTS["openai"].read(choice("half \ud83d pair")).text == "half \ufffd pair"


@pytest.mark.parametrize(
    ("reason", "text", "finish"),
    [
        ("max_tokens", "x", "length"),
        ("model_context_window_exceeded", "x", "length"),
        ("refusal", "x", "refusal"),
        ("schema_enforcement_failed", "", "other"),
    ],
)
def test_anthropics_finishes(reason, text, finish):
    body = {"content": [{"type": "text", "text": "x"}], "stop_reason": reason}
    reply = DIALECTS["anthropic"].read(body)
    assert (reply.text, reply.finish) == (text, finish)


def test_a_blocked_gemini_account_is_an_auth_failure():
    body = {"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]}
    assert DIALECTS["gemini"].read(body).failure.kind == "auth"


def test_a_failure_inside_a_200_keeps_its_tokens():
    body = error(code=502) | {"usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    assert read_reply(DIALECTS["openai"], 200, {}, body).tokens.input == 7


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after-ms": "0", "retry-after": "1"}, 1),
        ({"retry-after-ms": "2500", "retry-after": "1"}, 2.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *[({"retry-after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "")],
    ],
)
def test_hints(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_hint_may_be_a_date():
    assert 80 < retry_after({"retry-after": formatdate(time.time() + 100, usegmt=True)}) <= 100


def test_x_should_retry():
    assert classify(500, {"x-should-retry": "false"}, None).should_retry is False
    assert classify(400, {"x-should-retry": "true"}, None).should_retry is True


@pytest.mark.parametrize(
    ("name", "reset", "expected"),
    [
        ("x-ratelimit-{}-requests", "1m26.4s", ("requests", 3, 10, 86.4)),
        ("x-ratelimit-{}-tokens", "120ms", ("tokens", 3, 10, 0.12)),
        ("x-ratelimit-{}-tokens", "7", ("tokens", 3, 10, 7)),
        ("x-ratelimit-{}-req-minute", "", ("requests", 3, 10, 60)),
        ("anthropic-ratelimit-output-tokens-{}", "2020-01-01T00:00:00Z", ("output", 3, 10, 0)),
    ],
)
def test_rate_limit_headers(name, reset, expected):
    values = {"remaining": "3", "limit": "10", "reset": reset}
    assert allowances({name.format(key): value for key, value in values.items()}) == (expected,)


NAMES = """choices message content refusal finish_reason usage prompt_tokens total_tokens cost error
code type details text stop_reason input_tokens candidates parts finishReason usageMetadata data
promptTokenCount promptFeedback blockReason violations retryDelay metadata raw models id name
supportedGenerationMethods"""
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=6)
    ),
    max_leaves=25,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(JSON, st.sampled_from([200, 400, 429]))
def test_no_body_makes_a_reader_raise(body, status):
    for dialect in DIALECTS.values():
        reply = read_reply(dialect, status, {}, body)
        assert isinstance(reply.text, str)
        assert reply.tokens.input >= reply.tokens.cached >= 0
        assert isinstance(dialect.read_models(body)[0], list)
