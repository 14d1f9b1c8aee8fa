"""`max_cost` holds, or the run is refused with the reason, however a provider bills.

The stand-in keeps its own books, at the rates that genai-prices gives it.
"""

import random
import warnings
from dataclasses import dataclass, field

import genai_prices
import pytest

from providers.calling import AT_ONCE, KEY
from providers.jobs import PROMPT, good, table
from rowpack import ConfigurationError, Job, Model, RunStopped
from standins.chat import ChatServer, Text, reply_body
from standins.server import Response, point_at


@dataclass
class Way:
    """One way to bill: `edit(body, dollars)` gives what the provider then says."""

    model: str
    prices_id: str
    edit: object = lambda body, dollars: body
    settings: dict = field(default_factory=dict)
    context: dict = field(default_factory=dict)
    #: Thinking that the output limit does not bound, at most.
    free_thinking: int = 0
    #: Whether every reply says enough to know its cost.
    is_exact: bool = True


def with_usage(body, **fields):
    return body | {"usage": body["usage"] | fields}


def own_key(body, dollars):
    details = {"upstream_inference_cost": dollars}
    return with_usage(body, cost=0, is_byok=True, cost_details=details)


def credits(body, dollars):
    details = {"upstream_inference_cost": dollars}
    return with_usage(body, cost=dollars, is_byok=False, cost_details=details)


def silent(edit):
    return Way(
        "openai/gpt-6-sol", "openai", edit, {"extra": {"service_tier": "default"}}, is_exact=False
    )


WAYS = {
    "thinking past the limit": Way(
        "xai/grok-4.3",
        "x-ai",
        lambda body, dollars: with_usage(body, cost_in_usd_ticks=round(dollars * 1e10)),
        free_thinking=200_000,
    ),
    "the user's own key": Way("openrouter/anthropic/claude-sonnet-4.6", "openrouter", own_key),
    "credits": Way("openrouter/anthropic/claude-sonnet-4.6", "openrouter", credits),
    "fast mode": Way(
        "anthropic/claude-opus-5-5",
        "anthropic",
        lambda body, dollars: with_usage(body, speed="fast"),
        {"extra": {"speed": "fast"}},
        {"speed": "fast"},
    ),
    "the project's tier": Way(
        "openai/gpt-6-sol",
        "openai",
        lambda body, dollars: body | {"service_tier": "priority"},
        context={"service_tier": "priority"},
    ),
    "flex served as standard": Way(
        "openai/gpt-6-sol",
        "openai",
        lambda body, dollars: body | {"service_tier": "default"},
        {"tier": "flex"},
    ),
    "an error in a 200": silent(lambda body, dollars: {"error": {"message": "Upstream died"}}),
    "only prompt_tokens": silent(
        lambda body, dollars: body | {"usage": {"prompt_tokens": body["usage"]["prompt_tokens"]}}
    ),
    "no usage": silent(lambda body, dollars: body | {"usage": None}),
}


def spend(way, max_cost, chance, monkeypatch):
    """What was billed, and the run or the error that ended it."""
    bills = []

    def answer(seen):
        text = Text(good(seen))
        room = way.free_thinking or max(seen.max_tokens - text.output_tokens, 0)
        text.reasoning = chance.choice([room, room, chance.randint(0, room)])
        text = text if way.free_thinking else text.within(seen.max_tokens)
        usage = genai_prices.Usage(input_tokens=seen.input_tokens, output_tokens=text.output_tokens)
        price = genai_prices.calc_price(
            usage, seen.model, provider_id=way.prices_id, price_context=way.context
        )
        bills.append(dollars := float(price.total_price))
        body = reply_body(seen, text)
        is_plain = not way.is_exact and chance.random() < 0.2
        return Response(200, body if is_plain else way.edit(body, dollars), AT_ONCE)

    with ChatServer(answer) as server, warnings.catch_warnings(action="ignore"):
        point_at(monkeypatch, way.model.partition("/")[0], server)
        model = Model(way.model, api_key=KEY, **way.settings)
        job = Job(PROMPT, model=model, rows_per_prompt=chance.choice([1, 4]))
        try:
            ending = job.run(
                table(400), max_cost=max_cost, concurrency=chance.choice([1, 8, 40]), retries=0
            )
        except (RunStopped, ConfigurationError) as error:
            ending = error
    return sum(bills), ending


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", WAYS)
def test_the_cap_holds(name, seed, monkeypatch):
    way, chance = WAYS[name], random.Random(f"{name} {seed}")
    max_cost = [0.05, 0.5, 2, 4][seed] * chance.uniform(0.8, 1.2)
    billed, ending = spend(way, max_cost, chance, monkeypatch)
    assert billed <= max_cost
    assert isinstance(ending, Exception), "the table was meant to cost more than the cap"
    if isinstance(ending, ConfigurationError):
        assert (billed, "thinking" in str(ending)) == (0, True)
        return
    assert billed > 0
    if way.is_exact:
        assert ending.reason == "max_cost"
        assert ending.partial.usage.cost == pytest.approx(billed)


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("gemini/gemini-3.5-flash", {"extra": {"serviceTier": "priority"}}, "tier 'priority'"),
        ("anthropic/claude-haiku-4-5", {"extra": {"speed": "fast"}}, "tier 'fast'"),
        ("xai/grok-4.3", {}, "thinking"),
        ("openai/gpt-6-luna", {"extra": {"data_sources": []}}, "data_sources"),
    ],
)
def test_what_cannot_be_bounded_is_refused(name, settings, reason, monkeypatch):
    with ChatServer(good) as server, pytest.raises(ConfigurationError, match=reason):
        point_at(monkeypatch, name.partition("/")[0], server)
        Job(PROMPT, model=Model(name, api_key=KEY, **settings)).run(table(5), max_cost=0.25)
    assert not server.calls


def test_a_reply_at_a_tier_with_no_price_ends_the_run(monkeypatch):
    def answer(seen):
        body = reply_body(seen, Text(good(seen)))
        body["usageMetadata"]["serviceTier"] = "priority"
        return Response(200, body)

    job = Job(PROMPT, model=Model("gemini/gemini-3.5-flash", api_key=KEY), rows_per_prompt=1)
    with ChatServer(answer) as server, pytest.raises(ConfigurationError, match="tier") as error:
        point_at(monkeypatch, "gemini", server)
        job.run(table(50), max_cost=5, concurrency=1)
    assert (len(server.requests), error.value.partial.usage.cost) == (1, None)


def test_a_charge_above_the_worst_case_raises_later_reservations(monkeypatch):
    def answer(seen):
        return Response(200, own_key(reply_body(seen, Text(good(seen))), 0.3))

    model = Model("openrouter/anthropic/claude-haiku-4.5", api_key=KEY)
    with ChatServer(answer) as server, pytest.raises(RunStopped):
        point_at(monkeypatch, "openrouter", server)
        Job(PROMPT, model=model, rows_per_prompt=1).run(table(50), max_cost=1, concurrency=1)
    assert len(server.requests) == 3
