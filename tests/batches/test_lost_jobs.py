"""A job whose creation goes unconfirmed is never paid for twice."""

import pytest

from batches.runs import answers, first_batch, only, shout, texts
from rowpack import RunStopped, Store, StoreError
from rowpack.store.database import Database
from standins.batch import Batch
from standins.chat import see
from standins.server import HANG_UP, Response

FAULTS = {"hang-up": HANG_UP, "502": Response(502, "Bad gateway"), "no id": Response(200, {})}


def once(server, fault, *, is_created):
    def around(create):
        server.around_create = lambda create: create()
        if is_created:
            create()
        return fault

    server.around_create = around


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("is_created", [True, False])
def test_an_unsure_create_ends_in_one_job(provider, fault, is_created):
    once(provider.server, FAULTS[fault], is_created=is_created)
    assert answers(provider.run(texts(8))) == [shout(text) for text in texts(8)]
    assert len(provider.server.batches) == 1


def test_a_job_that_is_listed_late_and_on_a_later_page_is_found(provider, set_limits):
    set_limits(LISTING_SECONDS=3)
    server = provider.server
    server.page_size = 1

    def plan(batch):
        batch.unlisted = 1
        server.batches.append(Batch("job99", batch.dialect, [], results=[]))

    server.plan = plan
    once(server, HANG_UP, is_created=True)
    assert provider.run(texts(8)).answered == 8
    assert len(server.batches) == 2


@only("anthropic")
def test_someone_elses_job_of_the_same_size_is_not_taken_for_ours(provider):
    seen = see("anthropic", {"messages": [{"role": "user", "content": "theirs"}]})
    theirs = Batch("msgbatch_theirs", "anthropic", [("a", seen), ("b", seen)], polls=3)
    provider.server.batches.append(theirs)
    once(provider.server, HANG_UP, is_created=False)
    assert answers(provider.run(texts(8))) == [shout(text) for text in texts(8)]
    assert (len(provider.server.batches), theirs.ending) == (2, "completed")


@only("openai")
def test_creates_that_keep_failing_stop_the_run(provider):
    provider.server.around_create = lambda create: FAULTS["502"]
    with pytest.raises(RunStopped, match="502") as stopped:
        provider.run(texts(8))
    assert stopped.value.reason == "unreachable"
    assert provider.server.files == {}


@only("openai")
@pytest.mark.parametrize("pages", [0, 8, 40])
def test_a_disk_that_fills_while_collecting_loses_and_repeats_nothing(
    provider, monkeypatch, set_limits, pages
):
    set_limits(UNINDEXED_ROWS=70)
    job, prepare = provider.job(rows_per_prompt=1), Database._prepare
    provider.server.answer = lambda seen: shout(seen.user) * 30
    provider.server.plan = first_batch(polls=0)
    provider.run(texts(450), job, wait=False)

    def cramped(database, *arguments):
        prepare(database, *arguments)
        used = database.db.execute("PRAGMA page_count").fetchone()[0]
        database.db.execute(f"PRAGMA max_page_count = {used + pages * 2}")

    with monkeypatch.context() as patch:
        patch.setattr(Database, "_prepare", cramped)
        with pytest.raises(StoreError, match="disk is full"), pytest.warns(UserWarning):
            provider.run(texts(450), job)
    run = provider.run(texts(450), job)
    assert answers(run) == [shout(text) * 30 for text in texts(450)]
    assert Store(provider.store).status().usage.calls == len(provider.server.lines) == 450
