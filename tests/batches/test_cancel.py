import pytest

import rowpack
from batches.runs import KEY, MODELS, dropping, first_batch, only, shout, texts
from rowpack import Model, RunStopped, Store
from standins.model import answering
from standins.server import HANG_UP


@only("openai", "groq", "anthropic", "mistral")
@pytest.mark.parametrize("batch", [True, False], ids=["then in a batch", "then live"])
def test_what_was_paid_for_is_kept(provider, batch):
    provider.server.plan = first_batch(runs=2, polls=3)
    provider.run(texts(20), wait=False)
    store = Store(provider.store)
    assert store.cancel() == 1

    status = store.status()
    assert (status.state, status.answered, status.failures) == ("stopped", 8, {})
    assert store.answers()["answer"].to_pylist() == [*map(shout, texts(8))] + [None] * 12
    assert status.usage.cost > 0
    provider.assert_counted(status.usage)
    assert store.cancel() == 0
    assert provider.run(texts(20), batch=batch).answered == 20
    assert set(provider.paid.values()) == {1}


@only("gemini")
def test_gemini_gives_nothing_back(provider):
    provider.server.hold = True
    provider.run(texts(8), wait=False)
    assert Store(provider.store).cancel() == 1
    assert provider.server.batches[0].ending == "cancelled"
    provider.server.hold = False
    assert provider.run(texts(8), retries=0).answered == 8


@only("openai")
def test_answers_are_judged_by_the_jobs_own_format(provider):
    provider.server.answer = answering(lambda text: {"n": text[-1].replace("2", "two")}, "tags")
    provider.run(texts(4), provider.job(tags={"n": int}), wait=False)
    store = Store(provider.store)
    store.cancel()  # too late: the batch has ended
    assert store.answers()["n"].to_pylist() == [0, 1, None, 3]
    assert len(provider.server.batches) == 1


@only("openai")
def test_rows_that_failed_before_the_cancel_are_tried_again(provider):
    provider.server.answer = dropping({"row 1"})
    job = provider.job(recovery="none")
    provider.run(texts(4), job, wait=False)
    with_more = provider.run(texts(8), job, wait=False)
    assert (with_more.pending, with_more.failed) == (True, 1)
    Store(provider.store).cancel()
    assert provider.run(texts(8), job).answered == 8


@only("anthropic")
def test_a_batch_that_is_slow_to_stop_is_collected_later(provider, set_limits):
    set_limits(CANCEL_SECONDS=0)
    provider.server.plan = first_batch(runs=1, polls=6)
    provider.run(texts(8), wait=False)
    store = Store(provider.store)
    assert store.cancel() == 1
    assert "canceling" in str(store.status())
    assert store.cancel(wait=True) == 1
    assert store.status().answered == 4
    assert sum(call.path.endswith("/cancel") for call in provider.server.calls) == 1


@only("anthropic")
def test_the_workspace_is_kept_with_a_batch(provider):
    model = Model(MODELS["anthropic"], headers={"Anthropic-Workspace-Id": "w1"})
    provider.server.hold = True
    provider.run(texts(8), provider.job(model=model), wait=False)
    assert Store(provider.store).cancel() == 1
    assert {call.headers["anthropic-workspace-id"] for call in provider.server.calls} == {"w1"}


@only("openai")
def test_a_key_that_only_the_model_held_is_given_again(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    model = Model(MODELS["openai"], api_key=KEY, headers={"x-team": "the-team"})
    provider.server.hold = True
    provider.run(texts(8), provider.job(model=model), wait=False)
    assert not {KEY, "the-team"} & {
        w for w in (KEY, "the-team") if w.encode() in provider.store.read_bytes()
    }

    store = Store(provider.store)
    with pytest.raises(rowpack.ConfigurationError, match="no key"):
        store.cancel()
    with pytest.raises(rowpack.ArgumentError, match="job's own model"):
        store.cancel(model=Model("groq/other", api_key=KEY))
    assert store.status().state == "pending"
    assert store.cancel(model=model) == 1


@only("openai")
def test_a_batch_that_the_provider_does_not_know_is_given_up_only_on_request(provider):
    provider.run(texts(8), wait=False)
    provider.server.batches.clear()
    with pytest.raises(RunStopped, match="--forget"), pytest.warns(UserWarning):
        provider.run(texts(8))
    with pytest.raises(rowpack.ProviderError, match="does not know batch"):
        Store(provider.store).cancel()
    assert provider.server.batches == []
    Store(provider.store).cancel(forget=True)
    assert provider.run(texts(8)).answered == 8


@only("anthropic")
def test_a_batch_that_may_be_someone_elses_is_never_cancelled(provider, set_limits):
    set_limits(CANCEL_SECONDS=0)
    provider.server.hold = True
    provider.server.around_create = lambda create: create() and HANG_UP
    provider.run(texts(8), wait=False)
    store = Store(provider.store)
    assert store.cancel() == 0
    assert provider.server.batches[0].ending == "completed"
    assert "not yet confirmed" in str(store.status())
    assert store.status().state == "pending"
