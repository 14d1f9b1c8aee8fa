"""What a release stored opens whole, and none of it is paid for again."""

import json
import re
from dataclasses import asdict, replace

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


def as_today(name, table):
    """A row that is empty but for its system text is now skipped."""
    if name in ("conversation", "many-systems", "both-systems", "batch-systems"):
        for column in ("answer", "answer_ok"):
            table[column][cases.TEXTS.index("")] = None
    return table


def of_both(first, later):
    pairs = [("b76a756", name) for name in first] + [("16c5712", name) for name in [*first, *later]]
    return pytest.mark.parametrize(("released", "name"), pairs, indirect=["released"])


latest = pytest.mark.parametrize("released", ["16c5712"], indirect=True)


@of_both(cases.FINISHED, cases.LATER_FINISHED)
def test_a_finished_store_opens_whole_and_resumes_with_no_call(name, released, providers):
    store, held = released.folder / name, released.held[name]
    before = store.read_bytes()
    assert is_within(held["contents"], cases.contents(store)) and store.read_bytes() == before
    table = (cases.FINISHED | cases.LATER_FINISHED)[name](store)
    spend = {f"answer_{each}" for each in ("sent", "rec", "tot", "reason", "cached", "t")}
    assert [column for column in table if column != "answer_model"] == list(held["table"])
    expected = as_today(name, held["table"])
    assert all(table[column] == expected[column] for column in expected.keys() - spend)
    assert rowpack.Store(store).calls().num_rows == len(held["contents"]["calls"])
    assert not any(server.calls for server in providers)


@of_both([*cases.PENDING, "unnamed"], cases.LATER_PENDING)
def test_a_batch_that_was_out_is_collected(name, released, providers, monkeypatch):
    chat, held = providers[0], released.held[name]
    monkeypatch.setenv("ROWPACK_HOME", str(released.folder / "home"))
    requests = restore_batch(chat, held)
    store = None if name == "unnamed" else released.folder / name
    pending = cases.PENDING | cases.LATER_PENDING
    assert pending.get(name, pending["batch-openai"])(store) == as_today(name, held["table"])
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
    wires = {trial.get("wire") or "tags" for trial in held["tuning"]["trials"][1:]}
    job = replace(cases.TUNED_JOB, wire="auto" if "lines" in wires else "tags")
    again = job.tune(cases.TABLE, sizes=[2, 4], store=store, progress=False)
    again = json.loads(json.dumps(again.to_dict()))
    assert is_within(held["tuning"]["trials"], again["trials"])
    assert is_within(held["audit"], asdict(cases.audit(store).audit))
    assert not providers[0].calls


@latest
def test_corrections_still_win(released, providers):
    store, held = released.folder / "corrected", released.held["corrected"]
    assert is_within(held["contents"], cases.contents(store))
    assert cases.CORRECTED_JOB.run(cases.TABLE, store).table == held["table"]
    assert "R&D <mended>" in held["table"]["shout"] and not providers[0].calls


@latest
def test_a_functions_digest_is_its_version(released):
    store = released.folder / "function"
    with pytest.raises(rowpack.ArgumentError, match="needs a version") as refusal:
        cases.job(model=cases.shout).run(cases.TABLE, store)
    (version,) = re.findall("version='(.+)'", str(refusal.value))
    run = cases.job(model=rowpack.Model(cases.shout, version=version)).run(cases.TABLE, store)
    assert (run.table, run.usage.calls) == (released.held["function"]["table"], 0)


@latest
def test_an_unchanged_output_is_not_set_aside(released, providers):
    cases.job().run(cases.TABLE | {"more": cases.TEXTS}, output=released.folder / "out.csv")
    assert not list(released.folder.glob("out.*.csv")) and not providers[0].calls


@latest
def test_a_queued_row_keeps_its_system_text_when_it_is_asked_again(released, providers):
    chat, held = providers[0], released.held["batch-systems"]
    restore_batch(chat, held)
    chat.answer = lambda seen: "" if len(chat.batches) == 1 else f"{seen.system} {seen.user}"
    table = cases.LATER_PENDING["batch-systems"](released.folder / "batch-systems")
    assert table["answer"][1] == "At south. Shout:\nR&D &amp; more"
