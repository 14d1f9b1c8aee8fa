"""What a whole run costs, by the provider's own count."""

import pytest

from providers.calling import DIALECTS
from providers.jobs import PRICE, PROMPT, answers, asked, expected, good, job, table
from rowpack import ConfigurationError, Job, RunStopped
from rowpack.exchange import Tokens
from standins.chat import ChatServer, Text
from standins.server import point_at


def bill(server):
    return PRICE.cost(Tokens(server.input_tokens, server.output_tokens))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_cost_is_the_bill_wasted_calls_included(dialect):
    def answer(seen):
        return Text("Sorry?" if len(asked(seen)) > 5 else good(seen), reasoning=7)

    with ChatServer(answer) as server:
        usage = job(server, dialect, price=PRICE).run(table(30)).usage
    assert usage.calls == len(server.requests) > 3
    assert (usage.input_tokens, usage.output_tokens) == (server.input_tokens, server.output_tokens)
    assert usage.cost == pytest.approx(bill(server))


def test_an_unknown_price_is_shown_as_unknown_and_cannot_be_capped():
    with ChatServer(good) as server:
        with pytest.raises(ConfigurationError, match="price"):
            job(server).run(table(5), max_cost=100)
        preview = job(server).preview(table(5))
        assert server.calls == []
        run = job(server).run(table(5))
    assert run.usage.cost is preview.packed.cost is None
    for shown in (str(run), str(preview)):
        assert ("unknown" in shown, "$0" in shown) == (True, False)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_preview_is_the_first_request_and_close_to_the_bill(dialect):
    with ChatServer(good) as server:
        model = job(server, dialect, price=PRICE).model
        task = Job(PROMPT, model=model, choices=["odd", "even"], rows_per_prompt=10)
        preview = task.preview(table(95))
        assert server.calls == []
        task.run(table(95), concurrency=1)
    assert preview.request == server.requests[0].body
    assert (preview.packed.calls, preview.unpacked.calls) == (10, 95)
    assert bill(server) / 2 < preview.packed.cost < 2 * bill(server)


def test_a_preview_needs_no_key(monkeypatch):
    with ChatServer(good) as server:
        point_at(monkeypatch, "openai", server)
        assert Job(PROMPT, model="openai/gpt-4.1-mini").preview(table(50)).packed.cost > 0
    assert server.calls == []


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("max_cost", [0, 0.02, 0.6])
@pytest.mark.parametrize("thinking", [0, 10**6])
def test_max_cost_is_never_exceeded(dialect, max_cost, thinking):
    with ChatServer(lambda seen: Text(good(seen), reasoning=thinking or 900), 0.005) as server:
        with pytest.raises(RunStopped, match="max_cost") as stop:
            job(server, dialect, price=PRICE).run(table(3000), max_cost=max_cost, concurrency=64)
        assert all(seen.max_tokens for seen in server.requests)
    assert max_cost / 4 <= bill(server) <= max_cost
    assert stop.value.partial.usage.cost == pytest.approx(bill(server))


def test_a_cap_a_little_above_the_bill_is_enough():
    with ChatServer(good) as server:
        cost = job(server, price=PRICE).run(table(1000)).usage.cost
        run = job(server, price=PRICE).run(table(1000), max_cost=1.2 * cost)
    assert answers(run) == expected(1000)


def test_a_run_stopped_by_its_cap_goes_on_from_its_store(tmp_path):
    options = {"store": tmp_path / "run.rowpack"}
    with ChatServer(good) as server:
        with pytest.raises(RunStopped) as stop:
            job(server, price=PRICE).run(table(500), max_cost=0.04, **options)
        run = job(server, price=PRICE).run(table(500), max_cost=10, **options)
    assert 0 < stop.value.partial.answered < 500
    assert (answers(run), len(server.requests)) == (expected(500), 50)
