"""What costs more than a model's plain rates: thinking, audio and a region."""

import pytest

from providers.calling import KEY, call, request
from providers.jobs import PROMPT, good, table
from rowpack import Job, Model, Price
from rowpack.exchange import Attachment, Message, Request, Tokens
from rowpack.providers.resolve import resolve
from rowpack.providers.worst_case import worst_case
from standins.batch import BatchServer
from standins.chat import Text, reply_body
from standins.server import Response, point_at

CLAUDE = "anthropic/claude-haiku-5-5"


@pytest.mark.parametrize(
    ("name", "extra", "thinks"),
    [
        ("openai/gpt-6-luna", None, True),
        ("openai/gpt-6-luna", {"reasoning_effort": "none"}, False),
        ("openai/gpt-5.4", None, False),
        ("openai/gpt-5.4", {"reasoning_effort": "low"}, True),
        ("openai/gpt-4.1-mini", None, False),
        (CLAUDE, None, True),
        (CLAUDE, {"thinking": {"type": "disabled"}}, False),
        ("gemini/gemini-3.5-flash", None, True),
        ("gemini/gemini-2.5-flash-lite", None, False),
    ],
)
def test_a_preview_gives_no_single_figure_for_a_model_that_thinks(name, extra, thinks):
    shown = str(Job(PROMPT, Model(name, extra=extra)).preview(table(100)))
    assert shown.startswith("More than $" if thinks else "About $")
    assert ("50 tokens a row would add $" in shown) is thinks


def test_a_summary_says_what_share_thinking_took(serve):
    server = serve(lambda seen: Text(good(seen), reasoning=100), price=Price(1, 5))
    run = Job(PROMPT, server.model).run(table(1))
    share = 500 / (server.input_tokens + 5 * server.output_tokens)
    assert 0.5 < share < 0.99 and f"Thinking was {share:.0%} of the cost." in str(run)


@pytest.mark.parametrize(
    ("name", "field", "counts"),
    [
        ("openai/gpt-audio", "usage", {"prompt_tokens_details": {"audio_tokens": 1000}}),
        (
            "gemini/gemini-2.0-flash",
            "usageMetadata",
            {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 1000}]},
        ),
    ],
)
def test_audio_has_its_own_rate(name, field, counts, serve, monkeypatch):
    from genai_prices import Usage, calc_price

    def answer(seen):
        body = reply_body(seen, Text("yes"))
        body[field] |= counts
        return Response(200, body)

    provider, _, listed = name.partition("/")
    point_at(monkeypatch, provider, serve(answer))
    reply = call(model := Model(name, api_key=KEY, max_tokens=9), request("word " * 1000))
    used = {"input_tokens": reply.tokens.input, "output_tokens": reply.tokens.output}
    right = calc_price(Usage(**used, input_audio_tokens=1000), listed).total_price
    assert reply.cost == pytest.approx(float(right))
    assert right > 2 * calc_price(Usage(**used), listed).total_price

    heard = Request((Message("user", "?", (Attachment("audio/wav", b"RIFF"),)),))
    backend = resolve(model)
    most = backend.traits.context_tokens
    assert worst_case(backend, heard).dollars >= backend.cost(Tokens(most, audio=most))


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(("region", "factor"), [("us", 1.1), ("global", 1)])
def test_anthropics_us_region_costs_a_tenth_more(region, factor, batch, monkeypatch, set_limits):
    def served_there(seen, text):
        body = reply_body(seen, text)
        body["usage"]["inference_geo"] = region
        return body

    set_limits(FIRST_PAUSE=0.001)
    for module in ("chat", "batch"):
        monkeypatch.setattr(f"standins.{module}.reply_body", served_there)
    model = Model(CLAUDE, api_key=KEY)
    with BatchServer(good) as server:
        point_at(monkeypatch, "anthropic", server)
        run = Job(PROMPT, model).run(table(1), batch=batch)
    tokens, backend = Tokens(server.input_tokens, server.output_tokens), resolve(model)
    assert run.usage.cost == pytest.approx(factor * backend.cost(tokens, batch=batch))
    assert backend.most_cost(tokens, batch=batch) >= run.usage.cost * (1 - 1e-9)
