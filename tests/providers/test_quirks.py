"""What single providers do in their own way, each as its docs or its users' reports give it."""

import re
from collections import Counter
from pathlib import Path

import pytest
from anthropic._data.deprecated_models import DEPRECATED_MODELS
from openai.types.shared import chat_model

from providers.calling import AT_ONCE, KEY, call, request
from providers.jobs import PRICE, answers, expected, good, job, table
from providers.judges import judge
from rowpack import ConfigurationError, Job, Model, RunStopped
from rowpack.exchange import Attachment, Message, Request
from rowpack.providers.dialects.failures import classify
from rowpack.providers.rate.cache_keys import CacheKeys
from rowpack.providers.registry import EXAMPLE_MODEL
from rowpack.providers.resolve import resolve
from standins.chat import ChatServer, Error, Text, reply_body
from standins.server import Response, point_at

ROOT = Path(__file__).parents[2]
RULES = "Follow the codebook. " * 300


def test_no_example_or_hint_names_a_retiring_model():
    current, _, notes = Path(chat_model.__file__).read_text().partition("Deprecated values")
    retiring = {*re.findall(r'"([\w.-]+)"', notes), *DEPRECATED_MODELS}
    assert "gpt-4.1-mini" in retiring
    assert f'"{EXAMPLE_MODEL.removeprefix("openai/")}"' in current
    patterns = ("*.md", "docs/*.md", "examples/*.toml", "examples/*.py", "python/**/*.py")
    named = {
        (path.name, name)
        for pattern in patterns
        for path in ROOT.glob(pattern)
        for name in re.findall(
            r"(?:openai|azure|anthropic|vertex)/([\w.-]*\w)", path.read_text("utf-8")
        )
    }
    assert not {(file, name) for file, name in named if name in retiring}


def test_models_says_which_are_retiring(rowpack):
    listed = [
        {"id": "a", "shutdown_date": "2027-01-14", "retires_at": "2027-01-14T00:00:00Z"},
        {"id": "b", "shutdown_date": None, "lifecycle": "active"},
    ]
    with ChatServer(good) as server:
        server.route("GET", "/v1/models", lambda call: Response(200, {"data": listed}))
        for dialect in ("openai", "anthropic"):
            shown = rowpack("models", "--base-url", server.url, "--dialect", dialect)
            assert shown == (0, "a\nb\n", "a retires on 2027-01-14.\n")


def packed(count, rules=RULES):
    system = Message("system", f"{rules}\n\nThere are {count} items.", shared=len(rules))
    return Request((system, Message("user", "rows")))


@pytest.mark.parametrize(
    "name", ["openai/gpt-6-luna", "azure/mine", "openrouter/openai/gpt-5.6-sol"]
)
def test_only_shared_text_is_written_to_openais_cache(name):
    first, second = (resolve(name).body(packed(count)) for count in (2, 3))
    judge("openai", first)
    mark = {"type": "text", "text": RULES, "prompt_cache_breakpoint": {"mode": "explicit"}}
    assert first["messages"][0]["content"][0] == second["messages"][0]["content"][0] == mark
    assert first["prompt_cache_key"] == second["prompt_cache_key"]
    short = resolve(name).body(packed(2, "Be brief."))
    assert first["prompt_cache_options"] == short["prompt_cache_options"] == {"mode": "explicit"}
    assert isinstance(short["messages"][0]["content"], str)


def test_a_busy_job_takes_turns_among_cache_keys():
    with ChatServer(lambda seen: "fine") as server:
        model = Model("gpt-6-luna", base_url=server.url)
        rows = [{"text": f"row {number}"} for number in range(40)]
        Job("{text}", model, system=RULES, rows_per_prompt=1).run(rows)
    assert len({seen.body["prompt_cache_key"] for seen in server.requests}) == 3
    keys = CacheKeys()
    sent = [keys.spread("k", second) for second in range(300)]
    assert set(Counter(sent[-60:]).values()) == {15} and keys.spread("k", 400) == "k"


@pytest.mark.parametrize(
    "name", ["openai/gpt-5.5", "azure/gpt-35-turbo", "groq/openai/gpt-oss-20b"]
)
def test_older_models_get_no_cache_fields(name):
    assert "cache" not in str(resolve(name).body(packed(2)))


def test_claude_on_openrouter_gets_anthropics_mark():
    body = resolve("openrouter/anthropic/claude-haiku-4.5").body(packed(2))
    assert body["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


def test_cache_fields_are_dropped_where_they_are_refused():
    def answer(seen):
        return Error(400, "Unknown: prompt_cache_options") if "cache" in str(seen.body) else "yes"

    with ChatServer(answer) as server:
        assert call(Model("gpt-6-luna", server.url), packed(2)).text == "yes"


def groq_free_plan(seen):
    asked = seen.input_tokens + (seen.max_tokens or 0)
    words = f"Request too large on tokens per minute (TPM): Limit 8000, Requested {asked}"
    if asked > 8000:
        return Error(413, words)
    return Text(good(seen), reasoning=2900).within(seen.max_tokens or 2048)


def small_vllm(seen):
    words = f"max_tokens={seen.max_tokens} cannot be greater than max_model_len=4096."
    return Error(400, words) if seen.max_tokens > 4096 else good(seen)


@pytest.mark.parametrize(
    ("answer", "max_cost", "requests"),
    [(groq_free_plan, 5, 2), (groq_free_plan, None, 3), (small_vllm, 5, 2)],
)
def test_the_output_limit_is_fitted_to_the_server(answer, max_cost, requests):
    with ChatServer(answer) as server:
        run = job(server, price=PRICE).run(table(30), max_cost=max_cost, concurrency=1)
    assert (answers(run), len(server.requests)) == (expected(30), requests + 2)
    assert run.usage.output_tokens == server.output_tokens


def test_inline_thinking_that_meets_the_providers_default_is_given_room():
    text = Text(f"<think>{'hmm ' * 2900}</think>even")
    with ChatServer(lambda seen: text.within(seen.max_tokens or 2048)) as server:
        assert answers(job(server).run(table(1))) == ["even"]


def test_openrouters_402_for_too_much_in_flight_passes():
    body = {"error": {"code": 402, "metadata": {"reason": "in_flight_budget_exhausted"}}}
    refusal = Error(402, headers=AT_ONCE, body=body)
    with ChatServer(lambda seen: refusal if seen.number == 3 else good(seen)) as server:
        assert answers(job(server).run(table(100))) == expected(100)


XAI = "Your team has either used all available credits or reached its monthly spending limit."


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, XAI, "quota"),
        (403, XAI, "quota"),
        (403, {"message": "Over budget", "metadata": {"limit_source": "key"}}, "quota"),
        (400, {"status": "FAILED_PRECONDITION", "message": "Please enable billing."}, "quota"),
        (400, {"status": "FAILED_PRECONDITION", "message": "Location unsupported."}, "bad_request"),
        (403, {"message": "The count must be less than the context length."}, "context_length"),
    ],
)
def test_whose_fault_it_is(status, error, kind):
    assert classify(status, {}, {"error": error}).kind == kind


@pytest.mark.parametrize(
    ("dialect", "reason"),
    [
        *(("openai", each) for each in ("abort", "repetition", "max_tokens", "network_error")),
        *(("openai", each) for each in ("sensitive", "model_context_window_exceeded", None)),
        *(("gemini", each) for each in ("OTHER", "LANGUAGE", "MALFORMED_RESPONSE", None)),
    ],
)
def test_an_unfinished_reply_is_no_answer_and_is_counted(dialect, reason):
    def answer(seen):
        body = reply_body(seen, Text("Half a"))
        [choice] = body.get("choices") or body["candidates"]
        choice["finish_reason" if dialect == "openai" else "finishReason"] = reason
        return Response(200, body)

    with ChatServer(answer) as server:
        reply = call(Model("m", server.url, dialect), retries=0)
    assert (reply.failure is None and reply.finish == "other") == (reason is None)
    assert reply.tokens.output == 2


@pytest.mark.parametrize(
    ("dialect", "words", "cure"),
    [
        ("openai", "Unsupported value: 'temperature' does not support 0", "reasoning_effort"),
        ("anthropic", "`temperature` is deprecated for this model.", "Leave temperature unset"),
        ("anthropic", "anthropic-workspace-id is required", "--header"),
    ],
)
def test_a_refused_setting_is_given_its_cure(dialect, words, cure):
    server = ChatServer(lambda seen: Error(400, words))
    with server, pytest.raises(RunStopped, match=cure):
        job(server, dialect, temperature=0).run(table(30))


def test_a_document_by_url_is_refused_where_it_is_not_fetched():
    file = Attachment("application/pdf", url="https://example.com/a.pdf")
    asked = Request((Message("user", "Sum up.", (file,)),))
    assert file.url in str(resolve("openrouter/a/b").body(asked))
    with pytest.raises(ConfigurationError, match="download it"):
        resolve(EXAMPLE_MODEL).body(asked)


@pytest.mark.parametrize(
    ("name", "field"), [(EXAMPLE_MODEL, "service_tier"), ("gemini/gemini-3.5-flash", "serviceTier")]
)
def test_flex_is_half_price_and_shares_its_answers(name, field, monkeypatch, tmp_path):
    def run(store, **settings):
        model = Model(name, api_key=KEY, **settings)
        return Job("{text}", model=model).run(table(1), store=tmp_path / store)

    with ChatServer(good) as server:
        point_at(monkeypatch, name.partition("/")[0], server)
        assert run("a", tier="flex").usage.cost == pytest.approx(run("b").usage.cost / 2)
        assert run("a").usage.calls == 0
    assert [seen.body.get(field) for seen in server.requests] == ["flex", None]
    assert Model(name, tier="flex").timeout == 1800
    assert Model(name, tier="flex", timeout=5).timeout == 5


@pytest.mark.parametrize(
    ("name", "tier", "batch"),
    [
        ("anthropic/m", "flex", False),
        (EXAMPLE_MODEL, "cheap", False),
        (EXAMPLE_MODEL, "flex", True),
    ],
)
def test_a_tier_that_is_not_on_offer(name, tier, batch):
    with pytest.raises(ConfigurationError, match="tier"):
        Job("{text}", model=Model(name, tier=tier)).run(table(1), batch=batch)


def test_the_default_timeout_grows_with_the_output_limit():
    def seconds(**settings):
        return resolve(Model("anthropic/m", **settings))._timeout(request())

    assert (seconds(), seconds(max_tokens=64_000)) == (600, 1800)
    assert seconds(max_tokens=64_000, timeout=5) == 5
