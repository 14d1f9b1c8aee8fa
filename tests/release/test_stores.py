"""What a release stored opens whole, and none of it is paid for again."""

import json
import pickle
from dataclasses import asdict

import pytest

import rowpack
from release import cases
from standins.batch import Batch
from standins.chat import see


@pytest.fixture
def providers(monkeypatch):
    with cases.providers(monkeypatch) as servers:
        yield servers


def restore_batch(chat, held):
    dialect = held["batch"]["dialect"]
    requests = [(id, see(dialect, body)) for id, body in held["requests"].items()]
    chat.batches.append(Batch(requests=requests, **held["batch"]))
    return requests


def is_within(old, new):
    """Whether `new` holds all that `old` did. It may have more keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(is_within(v, new.get(k)) for k, v in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("name", cases.FINISHED)
def test_a_finished_store_opens_whole_and_resumes_with_no_call(name, released, providers):
    store, held = released.folder / name, released.held[name]
    assert cases.contents(store) == held["contents"]
    table = cases.FINISHED[name](store)
    spend = {f"answer_{each}" for each in ("sent", "rec", "tot", "reason", "cached", "t")}
    assert list(table) == list(held["table"])
    assert all(table[column] == held["table"][column] for column in table.keys() - spend)
    assert rowpack.Store(store).calls().num_rows == len(held["contents"]["calls"])
    assert not any(server.calls for server in providers)


@pytest.mark.parametrize("name", [*cases.PENDING, "unnamed"])
def test_a_batch_that_was_out_is_collected(name, released, providers, monkeypatch):
    chat, held = providers[0], released.held[name]
    monkeypatch.setenv("ROWPACK_HOME", str(released.folder / "home"))
    requests = restore_batch(chat, held)
    store = None if name == "unnamed" else released.folder / name
    assert cases.PENDING.get(name, cases.PENDING["batch-openai"])(store) == held["table"]
    # Of typed questions in two parts, the first part was out.
    assert len(chat.lines) == len(requests) * (2 if name == "batch-ask" else 1)
    assert not chat.requests


@pytest.mark.parametrize("name", ["batch-openai", "batch-anthropic"])
def test_a_batch_that_was_out_is_cancelled_from_the_store_alone(name, released, providers):
    chat, held = providers[0], released.held[name]
    requests = restore_batch(chat, held)
    chat.hold, chat.batches[0].runs = True, len(requests)
    store = rowpack.Store(released.folder / name)
    assert store.status().state == "pending"
    store.cancel(wait=True)
    chat.hold = False
    assert cases.PENDING[name](store.path) == held["table"]
    assert len(chat.batches) == 1


def test_a_tuning_and_an_audit_are_shown_and_repeated_with_no_call(released, providers):
    store, held = released.folder / "tuned", released.held["tuned"]
    report = rowpack.report(store)
    assert is_within(held["tuning"], report.tuning.to_dict())
    assert is_within(held["audit"], asdict(report.audit))
    assert "Did packing change the answers?" in report.html()
    again = json.loads(json.dumps(cases.tune(store).to_dict()))
    assert is_within(held["tuning"]["trials"], again["trials"])
    assert is_within(held["audit"], asdict(cases.audit(store).audit))
    assert not providers[0].calls


def test_a_pickled_job_is_the_same_job(released, providers):
    job = pickle.loads((released.folder / "job.pickle").read_bytes())
    assert job == cases.PICKLED_JOB
    run = job.run(cases.TABLE, released.folder / "tags-openai")
    assert run.table == released.held["tags-openai"]["table"]
    assert not providers[0].calls
