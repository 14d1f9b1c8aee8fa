"""Prices, and a cap that holds whatever the provider bills within its rules."""

import asyncio
import random

import genai_prices
import pytest
from genai_prices.data import providers

from providers.calling import DIALECTS, KEY, LABEL, call, call_all, request
from providers.simulation import Scripted, drive, refusal, simulate
from rowpack import ConfigurationError, Model, Price, RowpackError, RunStopped
from rowpack.exchange import Attachment, Failure, Message, Reply, Request, Tokens
from rowpack.providers.accounts import Account
from rowpack.providers.client import ModelClient
from rowpack.providers.ledger import Ledger
from rowpack.providers.prices import listed_price
from rowpack.providers.registry import PROVIDERS
from rowpack.providers.resolve import resolve
from rowpack.providers.worst_case import worst_case
from standins.chat import ChatServer, Text, reply_body
from standins.server import Response, point_at

PRICE = Price(3, 15, cached=0.3, cache_write=3.75, batch_factor=0.5)


def test_a_price():
    tokens = Tokens(input=4_000_000, output=1_000_000, cached=2_000_000, cache_write=1_000_000)
    assert PRICE.cost(tokens) == pytest.approx(3 + 0.6 + 3.75 + 15)
    assert PRICE.cost(tokens, batch=True) == pytest.approx(22.35 / 2)
    assert Price(1, 2).cost(tokens, batch=True) == 6


@pytest.mark.parametrize("values", [(-1, 1), (1, float("nan")), (None, 1), ("1", 1)])
def test_a_bad_price(values):
    with pytest.raises(RowpackError):
        Price(*values)


@pytest.mark.parametrize("batch", [False, True])
def test_our_quick_sums_agree_with_the_library(batch):
    ours = {provider.terms.prices_id: provider.terms for provider in PROVIDERS.values()}
    compared = 0
    for provider in (each for each in providers if each.id in ours):
        for model in provider.models[:60]:
            listed = listed_price(ours[provider.id], model.id)
            for tokens in (Tokens(900, 70, 300, 200, 30), Tokens(400_000, 70)):
                if listed is None or (cost := listed.cost(tokens, batch=batch)) is None:
                    continue
                usage = genai_prices.Usage(
                    input_tokens=tokens.input,
                    output_tokens=tokens.output,
                    cache_read_tokens=tokens.cached,
                    cache_write_tokens=tokens.cache_write,
                    output_reasoning_tokens=tokens.reasoning,
                )
                context = {"processing": "batch"} if batch else None
                theirs = genai_prices.calc_price(
                    usage, model.id, provider_id=provider.id, price_context=context
                )
                if batch and float(theirs.total_price) == pytest.approx(listed.cost(tokens)):
                    continue
                assert cost == pytest.approx(float(theirs.total_price)), model.id
                compared += 1
    assert compared > (50 if batch else 300)


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("openai/gpt-4.1-mini", 0.5),
        ("groq/llama-3.3-70b-versatile", 0.5),
        ("gemini/gemini-2.0-flash", 0.5),
        ("deepseek/deepseek-chat", 1),
    ],
)
def test_a_batch_is_half_price_once_whether_or_not_the_list_says_so(name, share):
    backend, tokens = resolve(name), Tokens(1000, 1000)
    assert backend.cost(tokens, batch=True) == pytest.approx(share * backend.cost(tokens))


def test_whose_price_is_known():
    def cost(*arguments, **settings):
        return resolve(Model(*arguments, **settings)).cost(Tokens(1000, 1000))

    listed = cost("openai/gpt-4.1-mini")
    assert listed > 0
    assert cost("gpt-4.1-mini", "https://api.openai.com/v1") == listed
    assert cost("mine", "https://gw.example.com/v1", price="openai/gpt-4.1-mini") == listed
    assert cost("openai/gpt-4.1-mini", extra={"service_tier": "priority"}) > listed
    assert cost("openai/gpt-4.1-mini", price=Price(0, 0)) == 0
    assert cost("gpt-4.1-mini", "https://gw.example.com/v1") is None
    assert cost("openai/no-such-model") is None
    assert cost("ollama/llama3") is None


def test_openrouters_own_charge_is_the_cost(monkeypatch):
    def answer(seen):
        body = reply_body(seen, Text("yes"))
        body["usage"]["cost"] = 0.25
        return Response(200, body)

    with ChatServer(answer) as server:
        point_at(monkeypatch, "openrouter", server)
        assert call(Model("openrouter/a/b", api_key=KEY)).cost == 0.25
        assert call(Model("b", server.url)).cost is None


@pytest.mark.parametrize(
    ("settings", "field"), [({}, "price"), ({"price": PRICE, "extra": {"tools": []}}, "extra")]
)
def test_what_cannot_be_bounded_is_refused_before_sending(settings, field):
    with ChatServer(lambda seen: "yes") as server, pytest.raises(ConfigurationError) as caught:
        call(Model("m", server.url, **settings), ledger=Ledger({"max_cost": 5}))
    assert (caught.value.field, server.calls) == (field, [])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_model_that_never_stops_writing_stays_under_the_cap(dialect):
    cap = Ledger({"max_cost": 1})
    with ChatServer(lambda seen: "x" * 100_000, latency=0.01) as server:
        model = Model("m", server.url, dialect, price=PRICE)
        results = call_all(model, [request()] * 40, ledger=cap, concurrency=40)
    billed = PRICE.cost(Tokens(server.input_tokens, server.output_tokens))
    assert 0.9 < billed <= 1
    assert cap.spent.usd == pytest.approx(billed, abs=1e-6)
    assert isinstance(results[-1], RunStopped)


@pytest.mark.parametrize("seed", range(20))
def test_the_cap_holds_against_the_dearest_legal_bill(seed):
    """A token for each byte, all written to the cache, and billed even when no reply comes."""
    chance, bills = random.Random(seed), []

    async def script(request, number):
        await asyncio.sleep(chance.uniform(0, 5))
        luck = chance.random()
        if luck < 0.1:
            return refusal(chance.choice([429, 500]))
        read = len(request.messages[0].text.encode()) + 200
        tokens = Tokens(read, chance.choice([1, request.max_tokens]), cache_write=read)
        bills.append(PRICE.cost(tokens))
        if luck < 0.2:
            return Reply(failure=Failure("server", "timed out"))
        return Reply("no usage") if luck < 0.3 else Reply("yes", tokens=tokens)

    most, account = chance.uniform(0.5, 6), Account()
    cap, one = Ledger({"max_cost": most}, shared=account), request("語" * chance.randrange(1, 9000))
    for _ in range(2):
        results = simulate(
            lambda: drive(ModelClient(Scripted(script, PRICE), ledger=cap), 300, request=one)
        )
        assert any(isinstance(result, RunStopped) for result in results)
    assert 0 < sum(bills) <= most
    assert account.reserved == pytest.approx(0, abs=1e-9)


def test_calls_wait_for_reservations_and_a_small_cap_is_usable():
    cap = Ledger({"max_cost": 0.01})
    with ChatServer(lambda seen: "yes") as server:
        model = Model("m", server.url, price=PRICE)
        replies = call_all(model, [request(answer_tokens=20)] * 50, ledger=cap)
    assert [reply.text for reply in replies] == ["yes"] * 50


def test_the_bound_covers_schemas_images_and_documents():
    def worst(one, **settings):
        backend = resolve(Model("m", "https://gw.example.com/v1", price=Price(1e6, 0), **settings))
        return worst_case(backend, one).dollars

    def attached(kind):
        return Request((Message("user", "", (Attachment(kind, b"1234"),)),))

    assert worst(request(schema=LABEL)) > worst(request()) + len(str(LABEL))
    assert worst(attached("image/png")) > 50_000
    assert worst(attached("application/pdf"), context_tokens=200_000) == 200_000
    with pytest.raises(ConfigurationError, match="context_tokens"):
        worst(attached("application/pdf"))
