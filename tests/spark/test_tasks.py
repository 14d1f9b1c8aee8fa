"""What tasks do to each other through the folder. Each is called here as Spark would call it."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark import TaskContext

import rowpack
from release import cases
from rowpack.engines.spark.task import SparkRun
from rowpack.options import Entry, Options
from rowpack.storage import as_path
from rowpack.store import chunk_files
from rowpack.store.sharing import new_name, start_run
from standins import gcs
from standins.chat import ChatServer, Error
from standins.fickle import Fickle, tickets
from standins.model import answering, rows_of
from standins.server import Response

TEXTS = [f"row <{number}> & co" for number in range(120)]
PRICE = rowpack.Price(1000, 1000)
running = threading.local()
on_any_storage = pytest.mark.parametrize("store", ["folder", "S3", "GCS"], indirect=True)


@pytest.fixture(autouse=True)
def task_context(monkeypatch):
    monkeypatch.setattr(TaskContext, "get", lambda: running.task)


@pytest.fixture
def server():
    with ChatServer(answering(str.upper)) as server:
        yield server


@pytest.fixture
def store(request, tmp_path, monkeypatch):
    kind = getattr(request, "param", "")
    if kind == "GCS":
        return gcs.Bucket(monkeypatch).address()
    return request.getfixturevalue("bucket").address() if kind == "S3" else str(tmp_path)


@pytest.fixture
def plan_for(server, store):
    def plan_for(max_cost=None, diagnostics=False, **settings):
        model = rowpack.Model("m", base_url=server.url, price=PRICE, max_tokens=200)
        job = rowpack.Job("Shout:\n{text}", model, **{"rows_per_prompt": 10, **settings})
        given = {"store": store, "max_cost": max_cost, "diagnostics": diagnostics, "retries": 0}
        options = Options.of(Entry.SPARK, given, {})
        plan = SparkRun(job, ["text"], options, new_name(), store)
        start_run(as_path(store), plan.run)
        return plan

    return plan_for


def run_task(plan, texts, stage=0, partition=0, attempt=0, hashes=None):
    """The rows that a task gives back, each a tuple of text, answer, ok, err and any more."""
    running.task = SimpleNamespace(
        stageId=lambda: stage, partitionId=lambda: partition, attemptNumber=lambda: attempt
    )
    columns = {"_0": pa.array(texts, pa.string())} | ({"hash": hashes} if hashes else {})
    batches = plan.answer(iter(pa.table(columns).to_batches(max_chunksize=40)))
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def right(texts):
    return [(text, text.upper(), True, None) for text in texts]


def times_asked(server):
    return Counter(row for seen in server.requests for row in rows_of(seen.user))


def billed(server):
    return (server.input_tokens + server.output_tokens) / 1000


def shuffled(texts):
    return random.Random(1).sample(texts, len(texts))


@on_any_storage
@pytest.mark.parametrize(
    "again",
    [{"attempt": 1}, {"attempt": 0}, {"attempt": 1, "partition": 1}, {"stage": 1, "partition": 5}],
    ids=["retried", "stage resubmitted", "retried with another's rows", "second action"],
)
def test_rows_in_another_order_are_not_paid_for_again(server, plan_for, again):
    plan = plan_for()
    assert run_task(plan, TEXTS[:70]) == right(TEXTS[:70])
    assert run_task(plan, shuffled(TEXTS), **again) == right(shuffled(TEXTS))
    assert times_asked(server) == Counter(TEXTS)


def test_a_batch_that_comes_again_reads_only_its_own_file(server, plan_for, monkeypatch):
    plan, read = plan_for(), []
    run_task(plan, TEXTS + TEXTS[:20] + TEXTS[100:])

    def read_index(chunk, real=chunk_files.StoredChunk.read_index):
        read.append(chunk)
        return real(chunk)

    monkeypatch.setattr(chunk_files.StoredChunk, "read_index", read_index)
    run_task(plan, [f"other {text}" for text in TEXTS], partition=1)
    assert not read
    run_task(plan, TEXTS + TEXTS[:20] + TEXTS[100:], stage=1)
    assert len(read) == 4
    read.clear()
    run_task(plan, [f"new {text}" for text in TEXTS], stage=2)
    assert len(read) == len(set(read)) == 7  # new batches search the rest, but fetch each once
    assert set(times_asked(server).values()) == {1}


@on_any_storage
def test_twin_tasks_pay_once(server, plan_for):
    server.latency, plan = 0.05, plan_for()
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda partition: run_task(plan, TEXTS, partition=partition), (0, 1))
        assert list(results) == [right(TEXTS)] * 2
    assert times_asked(server) == Counter(TEXTS)


@pytest.mark.parametrize("harm", ["lost", "cut", "flipped"])
def test_the_lines_stand_in_for_a_damaged_index(server, plan_for, tmp_path, harm):
    plan = plan_for()
    run_task(plan, TEXTS)
    for path in tmp_path.glob("jobs/*/*.parquet"):
        data = path.read_bytes()
        path.unlink()
        if harm != "lost":
            flipped = data.replace(b"& CO", b"& XX")
            assert flipped != data
            path.write_bytes(data[:-20] if harm == "cut" else flipped)
    assert run_task(plan, TEXTS, stage=1) == right(TEXTS)
    assert times_asked(server) == Counter(TEXTS)
    assert rowpack.spark.usage(tmp_path).calls == 12


def test_a_line_cut_by_a_kill_costs_only_its_own_rows(server, plan_for, tmp_path):
    plan = plan_for()
    run_task(plan, TEXTS[:40])
    next(tmp_path.glob("jobs/*/*.parquet")).unlink()
    lines = next(tmp_path.glob("jobs/*/*.jsonl"))
    lines.write_bytes(lines.read_bytes()[:-30])
    assert run_task(plan, TEXTS[:40], attempt=1) == right(TEXTS[:40])
    assert Counter(times_asked(server).values()) == {1: 30, 2: 10}


@on_any_storage
def test_a_failure_stands_for_its_run_and_the_next_run_asks_again(server, plan_for):
    good, plan = server.answer, plan_for(rows_per_prompt=1)
    server.answer = lambda seen: Error(400, "not this one") if "bad" in seen.user else good(seen)
    first = run_task(plan, ["bad"])
    assert first[0][:3] == ("bad", None, False) and "not this one" in first[0][3]
    assert run_task(plan, ["bad"], stage=1) == first
    assert len(server.requests) == 1
    server.answer = good
    assert run_task(plan_for(), ["bad"]) == right(["bad"])


def test_another_job_gets_none_of_the_answers(server, plan_for):
    run_task(plan_for(), TEXTS[:10])
    server.answer = answering(str.title)
    assert run_task(plan_for(system="Be calm."), TEXTS[:10])[0][1] == "Row <0> & Co"


def test_what_stops_a_run_fails_the_task(server, plan_for):
    server.answer = lambda seen: Error(401, "who are you")
    with pytest.raises(rowpack.RunStopped, match="who are you"):
        run_task(plan_for(), TEXTS)


def test_empty_rows(server, plan_for):
    rows = run_task(plan_for(), [None, " ", "a"])
    assert rows == [(None, None, None, None), (" ", None, None, None), *right(["a"])]
    assert run_task(plan_for(), [None]) == [(None, None, None, None)]
    with pytest.raises(rowpack.InputError, match="A row has nothing in text"):
        run_task(plan_for(missing="error"), ["a", ""])


def test_without_dedupe_each_row_keeps_an_answer_of_its_own(server, plan_for):
    numbers = iter(range(1000))
    server.answer = answering(lambda row: str(next(numbers)))
    plan, ids = plan_for(dedupe=False), list(range(100))
    first = dict(zip(ids, run_task(plan, ["same"] * 100, hashes=ids), strict=True))
    assert len(set(first.values())) == 100
    again = run_task(plan, ["same"] * 100, stage=1, hashes=shuffled(ids))
    assert again == [first[each] for each in shuffled(ids)]
    assert len(set(run_task(plan, ["same"] * 100, stage=2))) == 100


def test_diagnostics_add_up_to_the_bill(server, plan_for):
    rows = run_task(plan_for(diagnostics=True), TEXTS)
    assert sum(row[5] or 0 for row in rows) == server.input_tokens
    assert sum(row[6] or 0 for row in rows) == server.output_tokens


def test_the_lines_keep_every_reply(plan_for, tmp_path):
    run_task(plan_for(), TEXTS)
    texts = [path.read_text("utf-8") for path in tmp_path.glob("jobs/*/*.jsonl")]
    lines = [json.loads(line) for text in texts for line in text.splitlines()]
    table = rowpack.reparse([each["reply"] for each in lines], m=[each["size"] for each in lines])
    assert sorted(table["text"].to_pylist()) == sorted(map(str.upper, TEXTS))


def test_an_executor_that_lacks_the_folder_sends_nothing(server, plan_for, tmp_path):
    with pytest.raises(rowpack.StoreError, match="does not see what the driver wrote"):
        run_task(replace(plan_for(), folder=str(tmp_path / "elsewhere")), TEXTS)
    assert not server.requests


def test_a_folder_that_fails_stops_the_spending(server, plan_for, tmp_path, set_limits):
    set_limits(SAVE_SECONDS=0.01)
    good, server.latency = server.answer, 0.1
    plan = plan_for(rows_per_prompt=1)

    def answer(seen):
        with suppress(OSError):  # no folder can be made where a file is
            (tmp_path / "jobs").touch(exist_ok=False)
        return good(seen)

    server.answer = answer
    with pytest.raises(rowpack.StoreError, match="Cannot use the store"):
        run_task(replace(plan, options=replace(plan.options, concurrency=1)), TEXTS)
    assert len(server.requests) < 20


def test_a_save_that_seemed_to_fail_loses_nothing_and_counts_once(
    server, plan_for, tmp_path, set_limits, monkeypatch
):
    set_limits(SAVE_SECONDS=0.01)
    server.latency, failures, plan = 0.1, [OSError("timed out")], plan_for()

    def write_once(path, data, real=chunk_files.write_once):
        real(path, data)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(chunk_files, "write_once", write_once)
    plan = replace(plan, options=replace(plan.options, concurrency=1))
    assert run_task(plan, TEXTS[:40]) == right(TEXTS[:40])
    next(tmp_path.glob("jobs/*/*.parquet")).unlink()
    assert not failures and rowpack.spark.usage(tmp_path).calls == len(server.requests) == 4


def test_no_file_is_changed_moved_or_locked(server, plan_for, tmp_path, set_limits, monkeypatch):
    set_limits(SAVE_SECONDS=0.01, HEARTBEAT_SECONDS=0.01)
    good, seen_before, plan = server.answer, {}, plan_for(max_cost=100.0)

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def answer(seen):
        time.sleep(0.03)
        seen_before.update({path: data for path, data in files().items() if data} | seen_before)
        return good(seen)

    server.answer = answer
    # The day's counts are kept on each machine, outside the store.
    monkeypatch.setattr("rowpack.providers.ledger.add_to_day", lambda counts: None)
    for name in ("os.rename", "os.replace", "fcntl.flock", "fcntl.lockf"):
        monkeypatch.setattr(name, None)
    plan = replace(plan, options=replace(plan.options, concurrency=1))
    assert run_task(plan, TEXTS) == right(TEXTS)
    assert len(seen_before) > 3 and seen_before.items() <= files().items()


@on_any_storage
def test_one_cap_holds_for_all_tasks_and_attempts(server, plan_for):
    server.latency, plan = 0.02, plan_for(max_cost=3.0)
    parts = [TEXTS[:100], TEXTS[100:110], TEXTS[110:]]
    with ThreadPoolExecutor(3) as pool:
        rows = pool.map(lambda index: run_task(plan, parts[index], partition=index), range(3))
        rows = [row for part in rows for row in part]
    answered = [row for row in rows if row[2]]
    assert [row[0] for row in rows] == TEXTS
    assert answered == right([row[0] for row in answered])
    assert {row[3].partition(":")[0] for row in rows if not row[2]} == {"max_cost"}
    # A request's worst case is under $1.50, and only the last may be left unspent.
    assert 1.5 < billed(server) <= 3.0
    assert set(answered) <= set(run_task(plan, TEXTS, attempt=1))
    assert billed(server) <= 3.0
    assert run_task(plan_for(max_cost=10.0), TEXTS) == right(TEXTS)
    assert times_asked(server) == Counter(TEXTS)


def test_a_task_that_gets_no_answer_stops(server, plan_for):
    with pytest.raises(rowpack.RunStopped, match="No reply holds an answer"):
        run_task(plan_for(choices=["yes", "no"]), [f"row {number}" for number in range(1000)])
    assert len(server.requests) <= 150  # its pieces of 40 rows are each too small to judge by


def test_a_row_that_breaks_the_server_fails_alone(server, plan_for):
    good = server.answer
    server.answer = lambda seen: Error(500) if "47" in seen.user else good(seen)
    rows = run_task(plan_for(), TEXTS)
    assert [number for number, row in enumerate(rows) if not row[2]] == [47]


def test_totals_say_when_a_reply_came_with_no_usage(server, plan_for, tmp_path):
    server.answer = lambda seen: Response(200, {"choices": [{"message": {"content": "A"}}]})
    run_task(plan_for(), ["a"])
    assert "no usage" in str(rowpack.spark.usage(tmp_path))


def test_one_task_s_checks_serve_the_others_and_later_actions(server, plan_for):
    server.answer = model = Fickle(limit=10, loss=0.3)
    plan, texts = plan_for(rows_per_prompt="auto", choices=model.choices), tickets(700)
    texts = [row["text"] for row in texts]
    run_task(plan, texts[:600])
    before = len(model.sizes)
    other = run_task(plan, texts[600:], partition=1)
    assert set(model.sizes[before:]) == {4}
    # The first task had handed over some rows before there were enough to check.
    rows = run_task(plan, texts[:600], stage=1) + other
    assert [answer for _, answer, *_ in rows] == list(map(model.right, texts))
    before = len(model.sizes)
    assert sorted(run_task(plan, shuffled(texts), stage=2)) == sorted(rows)
    assert len(model.sizes) == before


def test_a_task_finds_a_release_s_answers(released):
    folder = str(released.folder / "spark")
    options = Options.of(Entry.SPARK, {"store": folder}, {})
    plan = SparkRun(cases.SPARK_JOB, ["text"], options, new_name(), folder)
    start_run(as_path(folder), plan.run)
    assert sorted(map(list, run_task(plan, cases.TEXTS))) == sorted(released.held["spark"]["rows"])
