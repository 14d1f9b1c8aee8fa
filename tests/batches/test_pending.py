"""Submitting now and collecting later, whatever happens in between."""

import asyncio
from contextlib import suppress

import polars as pl
import pytest

import rowpack
from batches.runs import KEY, MODELS, answers, dropping, first_batch, only, shout, texts
from rowpack import RunStopped, Store
from rowpack.run.batch import transport
from standins.server import HANG_UP

ENTRIES = {
    "run": lambda table, model, **how: rowpack.Job("{x}", model).run(table, **how),
    "arun": lambda table, model, **how: asyncio.run(rowpack.Job("{x}", model).arun(table, **how)),
    "mutate": lambda table, model, **how: rowpack.mutate(table, "{x}", model, **how),
    "amutate": lambda table, model, **how: asyncio.run(rowpack.amutate(table, "{x}", model, **how)),
    "map": lambda table, model, **how: rowpack.map(table["x"], "{x}", model, **how),
    "amap": lambda table, model, **how: asyncio.run(rowpack.amap(table["x"], "{x}", model, **how)),
}


def stores_in(home):
    return list(home.rglob("*.rowpack*"))


@pytest.mark.parametrize("entry", ENTRIES)
@only("gemini")
def test_every_entry_point_is_pending_then_collects(provider, entry, private_home):
    def call():
        return ENTRIES[entry]({"x": texts(6)}, MODELS["gemini"], batch=True, wait=False)

    provider.server.hold = True
    for run in (call(), call()):
        assert (run.pending, run.answered, run.failed, run.store.exists()) == (True, 0, 0, True)
    provider.server.hold = False
    done = call()
    table = getattr(done, "table", done)
    assert (table if isinstance(table, list) else table["answer"]) == [*map(shout, texts(6))]
    assert len(provider.server.batches) == 1
    assert getattr(done, "store", None) is None
    assert stores_in(private_home) == []


def test_each_call_takes_one_wave_further_and_usage_adds_up(provider):
    provider.server.answer = dropping({"row 1"})
    runs = [provider.run(texts(8), wait=False) for _ in range(3)]
    assert [(run.pending, run.answered) for run in runs] == [(True, 0), (True, 7), (False, 8)]
    assert runs[1].table[1]["answer_err"].startswith("pending")
    provider.assert_counted(runs[2].usage)
    assert "Against one row per call" not in str(runs[2])  # it saw only the last wave
    assert len(set(Store(provider.store).calls()["pack"].to_pylist())) == 3


def test_status_names_the_batch(provider):
    provider.run(texts(8), wait=False)
    status = Store(provider.store).status()
    assert (status.state, status.rows, status.answered) == ("pending", 8, 0)
    assert provider.server.batches[0].id in str(status)
    assert "0 of 2 requests done" in str(status)
    assert KEY.encode() not in provider.store.read_bytes()


@only("openai", "anthropic")
def test_the_table_may_change_before_collecting(provider):
    provider.server.answer = dropping({"row 1", "row 5"})
    provider.run(texts(8), wait=False)
    changed = ["new", *reversed(texts(6, 2)), "row 0 edited", "row 7"]
    run = provider.run(changed, provider.job(rows_per_prompt=3), diagnostics=True)
    assert answers(run) == [shout(text) for text in changed]
    # Row 1 was lost too, but is no longer in the table.
    assert [row for row, times in provider.paid.items() if times > 1] == ["row 5"]
    spent = [row["answer_sent"] or 0 for row in run.table]
    assert sum(spent) == run.usage.input_tokens == provider.server.input_tokens


@only("openai")
def test_a_batch_for_other_rows_or_settings_is_left_for_its_own_call(provider):
    provider.server.plan = first_batch(polls=10**6)
    provider.run(texts(4), wait=False)
    with pytest.warns(UserWarning, match="other rows or other settings"):
        assert provider.run(texts(4, 10)).answered == 4
    with pytest.warns(UserWarning) as notes:
        assert provider.run(texts(4, 20), provider.job(system="Be loud.")).answered == 4
    assert "rowpack cancel" in str(notes[-1].message)
    provider.server.batches[0].polls = 0
    collected = provider.run(texts(4))
    assert collected.answered == 4 and not collected.notes  # it is the same job, and asks nothing
    assert set(provider.paid.values()) == {1}


@only("openai")
def test_several_tables_can_be_pending_with_no_store(provider, private_home):
    tables = [texts(8), texts(8, 100), texts(8, 200)]
    assert all(provider.run(rows, store=None, wait=False).pending for rows in tables)
    for rows in tables:
        assert answers(provider.run(rows, store=None, wait=False)) == [*map(shout, rows)]
    assert (len(provider.server.batches), stores_in(private_home)) == (3, [])


@only("openai")
def test_an_edited_table_finds_its_batch_with_no_store(provider):
    provider.run(texts(8), store=None, wait=False)
    assert provider.run([*texts(7), "new"], store=None).answered == 8
    assert provider.run(texts(8), store=None).answered == 8
    assert set(provider.paid.values()) == {1}


@only("openai")
def test_a_live_run_does_not_pay_again_for_rows_that_are_out(provider):
    provider.run(texts(8), wait=False)
    with pytest.raises(rowpack.ArgumentError, match="pay twice"):
        provider.run(texts(8), batch=False)
    assert Store(provider.store).status().state == "pending"
    assert provider.run(texts(8)).answered == 8
    assert provider.run(texts(8), batch=False).answered == 8
    assert provider.server.requests == []


@only("openai")
def test_rows_that_are_out_with_no_store_are_not_paid_for_by_another_run(provider, tmp_path):
    assert provider.run(texts(2), batch=False).answered == 2
    provider.run(texts(8), store=None, wait=False)
    for rows, how in [
        (texts(8), {"store": None, "batch": False}),
        (texts(2), {"store": None, "batch": False}),
        (texts(8), {"store": tmp_path / "other"}),
    ]:
        with pytest.raises(rowpack.ArgumentError, match=r"pay twice.*rowpack cancel"):
            provider.run(rows, **how)
    with pytest.raises(Exception, match="pay twice"):
        pl.DataFrame({"text": texts(8)}).select(rowpack.polars.run(provider.job()))
    assert (len(provider.server.requests), len(provider.server.batches)) == (1, 1)
    assert provider.run(texts(2), batch=False).usage.calls == 0  # its own store has these
    assert provider.run(texts(4, 100), store=None, batch=False).answered == 4
    assert provider.run(texts(8), store=None).answered == 8
    assert provider.run(texts(8), store=None, batch=False).answered == 8


@only("openai")
def test_polls_come_at_once_then_ever_more_slowly(provider, monkeypatch, set_limits):
    rests = []

    async def rest(seconds, sign):
        rests.append(seconds)

    set_limits(FIRST_PAUSE=1)
    monkeypatch.setattr(transport, "pause", rest)
    provider.server.plan = first_batch(polls=15)
    provider.run(texts(4))
    pauses = [seconds for seconds in rests if seconds]
    assert rests[0] == 0 and len(pauses) == 15
    assert pauses == sorted(pauses) and (pauses[0], pauses[-1]) == (1, 60)


@only("openai")
def test_waiting_shows_progress(provider, set_limits, capsys):
    set_limits(LOG_SECONDS=0)
    provider.server.plan = first_batch(polls=2)
    provider.run(texts(8), progress=True)
    shown = capsys.readouterr().err
    assert "Sent batch batch_2: 2 requests" in shown
    assert "0/8 rows in_progress" in shown


@only("openai")
def test_an_outage_while_waiting_is_ridden_out(provider):
    server, silences = provider.server, iter(range(20))

    def flaky(call, id):
        is_down = next(silences, None) is not None
        return HANG_UP if is_down else server.openai.show(id, server.poll)

    server.route("GET", r".*/batches/(\w+)", flaky)
    assert provider.run(texts(8)).answered == 8
    assert len(server.batches) == 1


@only("openai")
def test_a_provider_that_is_down_leaves_the_batch_pending(provider):
    provider.run(texts(8), wait=False)
    provider.server.route("GET", r".*/batches/\w+", lambda _: HANG_UP)
    with pytest.raises(RunStopped) as stopped, pytest.warns(UserWarning, match="still has batch"):
        provider.run(texts(8))
    assert stopped.value.reason == "unreachable"
    assert Store(provider.store).status().state == "pending"


@only("openai")
def test_results_that_are_no_results_are_not_paid_for_again(provider, set_limits):
    set_limits(STALL_SECONDS=0)
    provider.server.plan = first_batch(edit=lambda lines: [b"<html>Sign in to the proxy</html>"])
    with pytest.raises(RunStopped, match="gives no results"), pytest.warns(UserWarning):
        provider.run(texts(8))
    provider.server.batches[0].edit = None
    provider.server.files.clear()
    assert provider.run(texts(8)).answered == 8
    assert len(provider.server.batches) == 1


@only("anthropic")
def test_cancelling_the_task_leaves_the_batch_running(provider):
    async def give_up():
        table = [{"text": text} for text in texts(8)]
        task = asyncio.create_task(provider.job().arun(table, provider.store, batch=True))
        while not any(call.method == "GET" for call in provider.server.calls):
            await asyncio.sleep(0.005)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    provider.server.hold = True
    with pytest.warns(UserWarning, match="same job again to collect"):
        asyncio.run(give_up())
    provider.server.hold = False
    assert provider.run(texts(8)).answered == 8
    assert len(provider.server.batches) == 1
