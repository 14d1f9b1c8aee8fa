"""Providers' limits on a job, and the user's limit on spending."""

from dataclasses import replace

import pytest

from batches.runs import MODELS, dropping, first_batch, is_line, only, shout, texts
from rowpack import Model, Price, RunStopped
from rowpack.providers.batches import batch_api
from rowpack.providers.resolve import resolve
from standins.chat import Text
from standins.model import answering

QUEUE_FULL = [{"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}]


def lower(monkeypatch, provider, **limits):
    api = type(batch_api(resolve(MODELS[provider.name])))
    monkeypatch.setattr(api, "limits", replace(api.limits, **limits))


def test_jobs_are_split_by_count(provider, monkeypatch):
    lower(monkeypatch, provider, requests=4)
    assert provider.run(texts(40), wait=False).pending
    assert list(map(len, provider.waves)) == [4, 4, 2]
    assert provider.run(texts(40)).answered == 40


def test_jobs_are_split_by_size(provider, monkeypatch):
    lower(monkeypatch, provider, bytes=4000)
    provider.run(texts(60), wait=False)
    server = provider.server
    bodies = [call.body for call in server.calls if call.path.endswith("/messages/batches")]
    sizes = [len(body) - len('{"requests":[]}') for body in bodies]
    sizes = sizes or [len(file) for file in server.files.values()]
    assert len(sizes) > 2 and 3000 < max(sizes) <= 4000
    assert provider.run(texts(60)).answered == 60


@only("gemini")
def test_only_so_many_jobs_are_out_at_once(provider, monkeypatch):
    lower(monkeypatch, provider, requests=1, batches=2)
    at_once = []
    provider.server.plan = lambda _: at_once.append(
        sum(not b.ended for b in provider.server.batches)
    )
    assert provider.run(texts(20)).answered == 20
    assert (len(at_once), max(at_once)) == (5, 2)


@only("openai")
@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("per_job", [1000, 4])
def test_a_job_that_overflows_the_queue_goes_in_parts(provider, monkeypatch, wait, per_job):
    lower(monkeypatch, provider, requests=per_job)
    server = provider.server

    def plan(batch):
        running = [b for b in server.batches if not b.ended and b.ending != "failed"]
        if sum(len(b.requests) for b in running) > 6:
            batch.ending, batch.error = "failed", QUEUE_FULL

    server.plan = plan
    runs = (provider.run(texts(80), wait=wait, retries=0) for _ in range(20))
    assert next(run for run in runs if not run.pending).answered == 80
    assert set(provider.paid.values()) == {1}
    assert {size for wave in provider.waves for size in wave} == {4}


@pytest.mark.parametrize("status", [413, 429])
@only("anthropic")
def test_a_create_that_is_too_much_goes_in_parts(provider, status):
    server = provider.server

    def picky(create):
        is_small = len(server.calls[-1].json()["requests"]) <= 3
        return create() if is_small else server.refuse("anthropic", status, "too much")

    server.around_create = picky
    assert provider.run(texts(40), retries=0).answered == 40
    assert set(provider.paid.values()) == {1}


@only("openai")
def test_a_queue_that_takes_nothing_stops_the_run(provider):
    provider.server.plan = lambda batch: vars(batch).update(ending="failed", error=QUEUE_FULL)
    with pytest.raises(RunStopped, match="no room for even one request") as stopped:
        provider.run(texts(16))
    assert stopped.value.partial.failed == 0
    provider.server.plan = None
    assert provider.run(texts(16)).answered == 16


def priced(provider):
    """A job for which each output token costs a dollar in a batch, and a request 100 at most."""
    price = Price(0, 2e6, batch_factor=0.5)
    return provider.job(model=Model(MODELS[provider.name], price=price, max_tokens=100))


@pytest.mark.parametrize("wait", [True, False])
def test_max_cost_holds_across_waves_and_processes(provider, wait):
    provider.server.answer = lambda seen: Text(answering(shout)(seen), reasoning=50)
    with pytest.raises(RunStopped, match="Raise max_cost") as stopped:
        for _ in range(10):
            provider.run(texts(80), priced(provider), max_cost=1000, wait=wait)
    spent = provider.server.output_tokens
    assert 900 < spent <= 1000
    assert stopped.value.partial.usage.cost == pytest.approx(spent)
    assert len(provider.waves) > 1

    assert provider.run(texts(80), priced(provider), max_cost=2000).answered == 80
    assert set(provider.paid.values()) == {1}


@only("openai")
def test_a_lost_line_counts_against_the_cap_at_its_worst(provider):
    provider.server.plan = first_batch(edit=lambda lines: [x for x in lines if not is_line(x, 1)])
    with pytest.raises(RunStopped, match=r"\$100 more may have been billed"):
        provider.run(texts(8), priced(provider), max_cost=210)
    assert provider.waves == [[4, 4]]


@only("openai")
def test_finishing_live_shares_the_cap(provider):
    provider.server.answer = dropping({"row 1"})
    with pytest.raises(RunStopped, match="max_cost"):
        provider.run(texts(8), priced(provider), max_cost=210, finish_live=5)
    assert provider.server.requests == []


@only("openai")
def test_a_cap_that_fits_nothing_sends_nothing(provider):
    with pytest.raises(RunStopped, match="max_cost"):
        provider.run(texts(8), priced(provider), max_cost=99)
    assert provider.server.calls == []
