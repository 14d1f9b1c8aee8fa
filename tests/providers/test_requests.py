"""What we send, judged by the types in the providers' own SDKs."""

import base64
import copy

import pytest
from pydantic import ValidationError

from providers.calling import DIALECTS, LABEL, call, call_all, request
from providers.judges import judge
from rowpack import Model, Price
from rowpack.exchange import Attachment, Message, Request
from rowpack.providers.ledger import Ledger
from rowpack.providers.resolve import resolve
from standins.chat import ChatServer, Error, Text

PNG = Attachment("image/png", b"\x89PNG\xff\xfe", name="a.png")
FILES = (
    PNG,
    Attachment("image/jpeg", url="https://example.com/a.jpg"),
    Attachment("application/pdf", b"%PDF-1.7", name="a.pdf"),
    Attachment("text/csv", b"a,b\n1,2", name="a.csv"),
)
CODEBOOK = "A line of the codebook.\n" * 100
REQUESTS = {
    "plain": request(),
    "limited": request(max_tokens=77),
    "schema": request(schema=LABEL),
    "open schema": request(schema={"type": "object", "additionalProperties": {"type": "string"}}),
    "turns": Request(
        (
            Message("system", "Be brief.", shared=9),
            Message("user", "2+2?", shared=4),
            Message("assistant", "4", shared=1),
            Message("user", CODEBOOK + "3+3?", shared=len(CODEBOOK)),
        )
    ),
    "files": Request((Message("user", "Describe these.", FILES),)),
}


def body(name, one=None, **settings):
    return resolve(Model(name, **settings)).body(one or request())


@pytest.mark.parametrize("provider", [*DIALECTS, "groq"])
@pytest.mark.parametrize("name", REQUESTS)
def test_the_sdk_accepts_it(provider, name):
    one = REQUESTS[name]
    if (provider, name) == ("groq", "files"):
        one = Request((Message("user", "Describe this.", (PNG,)),))
    judge(provider, body(f"{provider}/m", one))


@pytest.mark.parametrize("provider", DIALECTS)
def test_the_judge_can_refuse(provider):
    spoiled = copy.deepcopy(body(f"{provider}/m"))
    (spoiled.get("messages") or spoiled["contents"])[0]["rol"] = "user"
    with pytest.raises((AssertionError, ValidationError)):
        judge(provider, spoiled)


def test_nothing_is_sent_that_was_not_set():
    assert body("openai/m").keys() == {"model", "messages"}
    assert body("anthropic/m").keys() == {"model", "messages", "max_tokens"}
    assert body("gemini/m").keys() == {"contents"}


def test_settings_take_each_providers_spelling():
    settings = {"temperature": 0, "max_tokens": 9}
    assert body("openai/m", **settings).items() >= {
        ("temperature", 0),
        ("max_completion_tokens", 9),
    }
    assert body("mistral/m", **settings)["max_tokens"] == 9
    assert body("anthropic/m", **settings)["max_tokens"] == 9
    assert body("gemini/m", **settings)["generationConfig"] == {
        "temperature": 0,
        "maxOutputTokens": 9,
    }


def test_extra_joins_our_settings_but_cannot_lift_a_limit():
    extra = {"generationConfig": {"maxOutputTokens": 900, "seed": 1}}
    config = body("gemini/m", request(max_tokens=50), extra=extra)["generationConfig"]
    assert config == {"maxOutputTokens": 50, "seed": 1}
    sent = body("openai/m", request(max_tokens=50), extra={"max_tokens": 900})
    assert (sent["max_tokens"], "max_completion_tokens" in sent) == (50, False)
    sent = body("anthropic/m", request(schema=LABEL), extra={"output_config": {"effort": "low"}})
    assert sent["output_config"].keys() == {"format", "effort"}


@pytest.mark.parametrize(
    ("extra", "limit"),
    [
        (None, 100 + 8192),
        ({"thinking": {"type": "disabled"}}, 100),
        ({"thinking": {"type": "enabled", "budget_tokens": 20000}}, 20100),
        ({"output_config": {"effort": "max"}}, 100 + 32768),
    ],
)
def test_a_required_limit_leaves_room_to_think(extra, limit):
    assert body("anthropic/m", request(answer_tokens=100), extra=extra)["max_tokens"] == limit


def test_the_room_grows_when_thinking_fills_it():
    with ChatServer(lambda seen: Text("yes", reasoning=12000)) as server:
        backend = resolve(Model("m", server.url, "anthropic"))
        assert [call(backend).finish for _ in range(2)] == ["length", "stop"]


def test_anthropic_caches_up_to_the_end_of_the_shared_text():
    sent = body("anthropic/m", REQUESTS["turns"])
    assert sent["messages"][-1]["content"] == [
        {"type": "text", "text": CODEBOOK, "cache_control": {"type": "ephemeral"}},
        {"type": "text", "text": "3+3?"},
    ]
    assert str(sent).count("cache_control") == 1


def test_nothing_after_the_rows_is_marked_for_the_cache():
    messages = (Message("system", "rows"), Message("user", CODEBOOK, shared=len(CODEBOOK)))
    assert "cache_control" not in str(body("anthropic/m", Request(messages)))


@pytest.mark.parametrize("provider", DIALECTS)
def test_every_attachment_arrives(provider):
    sent = str(body(f"{provider}/m", REQUESTS["files"]))
    encoded = [base64.b64encode(each.data).decode() for each in (FILES[0], FILES[2])]
    for expected in [*encoded, FILES[1].url, "a,b\\n1,2"]:
        assert expected in sent


def test_deepseek_gets_json_mode_and_only_when_the_prompt_says_json():
    assert body("deepseek/m", request(schema=LABEL))["response_format"] == {"type": "json_object"}
    assert "response_format" not in body("deepseek/m", request("Label it.", schema=LABEL))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_refused_schema_is_dropped_once_for_all_requests(dialect):
    def answer(seen):
        return Error(400, "This model does not support json_schema") if seen.schema else "{}"

    with ChatServer(answer, latency=0.02) as server:
        model = Model("m", server.url, dialect)
        replies = call_all(model, [request(schema=LABEL)] * 12, concurrency=4, retries=0)
    assert [reply.text for reply in replies] == ["{}"] * 12
    assert len(server.requests) <= 12 + 4
    if dialect == "openai":
        assert server.requests[-1].body["response_format"] == {"type": "json_object"}


def test_falling_back_ends():
    with ChatServer(lambda seen: Error(400, "bad response_format")) as server:
        reply = call(Model("m", server.url), request(schema=LABEL))
    assert reply.failure.kind == "bad_request"
    assert ["response_format" in seen.body for seen in server.requests] == [True, True, False]


def test_an_endpoint_that_wants_the_newer_limit_field_gets_it():
    def answer(seen):
        wrong = Error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return wrong if "max_tokens" in seen.body else "yes"

    with ChatServer(answer) as server:
        assert call(Model("m", server.url, max_tokens=9)).text == "yes"
    assert server.requests[-1].body["max_completion_tokens"] == 9


@pytest.mark.parametrize(
    ("dialect", "complaint"),
    [
        ("anthropic", "max_tokens: 9216 > 4096, which is the maximum allowed for this model"),
        ("openai", "max_tokens is too large: 9216. This model supports at most 4096 tokens"),
        ("openai", "This model's maximum context length is 4096 tokens. You requested 9220."),
    ],
)
def test_our_limit_is_lowered_to_the_models_own_but_the_users_is_not(dialect, complaint):
    with ChatServer(
        lambda seen: Error(400, complaint) if seen.max_tokens > 4096 else "ok"
    ) as server:
        ours = Model("m", server.url, dialect, price=Price(1, 1))
        assert call(ours, ledger=Ledger({"max_cost": 1})).text == "ok"
        assert call(Model("m", server.url, dialect, max_tokens=9216)).failure
