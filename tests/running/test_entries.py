"""Each guard holds in every way into a run, or that entry refuses the job before it sends."""

import json
from types import SimpleNamespace

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from pyspark import TaskContext

import rowpack
from rowpack import Job, Model, Price
from rowpack.engines.spark import driver
from rowpack.questions import Noul
from standins.batch import BatchServer
from standins.obliging import obliging
from standins.questions import chat_answering

TEXTS = [f"row {number:02}" for number in range(40)]
TABLE = {"text": TEXTS, "consent": [number % 2 == 0 for number in range(40)]}
QUESTIONS = {"late": Noul("Is it late?")}


def by_run(job, **options):
    job.run(TABLE, **options)


def by_preview(job, **options):
    job.preview(TABLE, **options)


def by_tune(job, **options):
    job.tune(TABLE, sizes=[2], sample=8, progress=False, **options)


def by_ask(job, **options):
    rowpack.ask(TABLE, "{text}", QUESTIONS, job.model, **{**job.run_defaults, **options})


def by_polars(job, **options):
    pl.DataFrame(TABLE).select(rowpack.polars.run(job, **options))


def by_duckdb(job, **options):
    with duckdb.connect() as connection:
        rowpack.duckdb.register(connection, "job", job, **options)
        connection.from_arrow(pa.table(TABLE)).select("job(text)").fetchall()


def by_spark(job, store=False, **options):
    """The real driver and task, with one task run here in place of a cluster."""
    task = SimpleNamespace(stageId=int, partitionId=int, attemptNumber=int)
    frame = type("Frame", (), {"columns": ["text"], "schema": ()})()
    batches = pa.table({"text": TEXTS}).to_batches()

    def map_batches(rows, answer, fields):
        list(answer(iter(batches)))
        return frame

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TaskContext, "get", lambda: task)
        patch.setattr(driver, "map_batches", map_batches)
        patch.setattr(driver, "_folder_for_cap", lambda frame: driver._temporary_folder())
        for name in ("check_frame", "_fields", "_input", "_tally"):
            patch.setattr(driver, name, lambda *arguments: None)
        rowpack.spark.run(frame, job, store, **options)


SENDING = [by_run, by_tune, by_ask, by_polars, by_duckdb, by_spark]
every_entry = pytest.mark.parametrize("entry", [by_preview, *SENDING])
sending_entries = pytest.mark.parametrize("entry", SENDING)


def answer(seen):
    is_question = "document" in json.dumps(seen.messages)
    return chat_answering({"late": {"type": "noul"}})(seen) if is_question else obliging(seen)


@pytest.fixture
def server(set_limits):
    set_limits(FIRST_PAUSE=0.001)
    with BatchServer(answer) as server:
        yield server


def job_at(server, **settings):
    model = Model("m", server.url, **{"price": Price(1000, 1000), "max_tokens": 600} | settings)
    return Job("Is it late?\n{text}", model, choices=["yes", "no"], rows_per_prompt=2)


def stopping(entry, job, **options):
    try:
        entry(job, **options)
    except rowpack.RowpackError as error:
        return error
    return None


@every_entry
def test_rows_that_a_job_file_excludes_are_never_sent(entry, server, tmp_path):
    (tmp_path / "job.toml").write_text(
        'prompt = "Is it late?\\n{text}"\nchoices = ["yes", "no"]\nwhere = "consent"\n'
        f'[model]\nname = "m"\nbase_url = "{server.url}"\n'
    )
    refusal = stopping(entry, Job.load(tmp_path / "job.toml"))
    sent = json.dumps([seen.body for seen in server.requests])
    assert not any(text in sent for text in TEXTS[1::2])
    assert bool(refusal) == (entry in (by_polars, by_duckdb, by_spark))
    assert bool(server.requests) == (entry in (by_run, by_tune, by_ask))


@pytest.mark.parametrize("entry", [by_run, by_tune, by_ask, by_polars, by_duckdb])
def test_a_pending_batch_is_not_paid_for_again(entry, server, tmp_path):
    server.hold, job = True, job_at(server)
    (by_ask if entry is by_ask else by_run)(job, store=tmp_path / "s", batch=True, wait=False)
    assert "would pay twice" in str(stopping(entry, job, store=tmp_path / "s"))
    assert not server.requests


@sending_entries
def test_max_cost_is_hard(entry, server):
    stopping(entry, job_at(server, price=Price(1000, 1)), max_cost=3.0)
    assert 0 < server.input_tokens / 1000 + server.output_tokens / 1e6 <= 3.0


@sending_entries
@pytest.mark.parametrize(
    ("cap", "limit", "used"),
    [
        ("REQUESTS", 2, lambda server: len(server.requests)),
        ("INPUT_TOKENS", 3000, lambda server: server.input_tokens),
        ("USD", 3.0, lambda server: server.input_tokens / 1000 + server.output_tokens / 1e6),
    ],
)
def test_a_daily_cap_is_hard_across_runs(entry, cap, limit, used, server, monkeypatch):
    monkeypatch.setenv(f"ROWPACK_MAX_{cap}_PER_DAY", str(limit))
    for _ in range(4):
        stopping(entry, job_at(server, price=Price(1000, 1)))
    assert used(server) <= limit and bool(server.requests) == (entry is not by_spark)


def test_a_row_beyond_a_daily_cap_has_a_reason_of_its_own(server, monkeypatch):
    monkeypatch.setenv("ROWPACK_MAX_REQUESTS_PER_DAY", "1")
    job = Job("{text}", job_at(server).model, rows_per_prompt=1, shuffle=False)
    answers = pl.DataFrame(TABLE).select(a=rowpack.polars.run(job))["a"]
    assert answers[-1]["answer_err"].startswith("daily_cap: The cap max_requests_per_day")


@every_entry
def test_a_function_on_a_store_needs_a_version(entry, tmp_path):
    calls = []
    job = Job("{text}", lambda messages: calls.append(messages))
    assert "needs a version" in str(stopping(entry, job, store=tmp_path / "s"))
    assert not calls


@sending_entries
@pytest.mark.parametrize("reuse", [True, False])
def test_a_change_of_route_is_asked_about_once(entry, reuse, server, tmp_path):
    store, moved = tmp_path / "s", job_at(server, headers={"x-route": "b"})
    entry(job_at(server, headers={"x-route": "a"}), store=store)
    calls = len(server.requests)
    assert "header x-route changed" in str(stopping(entry, moved, store=store))
    assert len(server.requests) == calls
    entry(moved, store=store, reuse=reuse)
    entry(moved, store=store)
    assert len(server.requests) == calls * (1 if reuse else 2)


def test_spark_stops_without_a_store(server):
    assert "store=False" in str(stopping(by_spark, job_at(server), store=None))


@pytest.mark.parametrize("in_duckdb", [False, True])
def test_an_engine_applies_corrections_and_shows_its_rows(in_duckdb, server, tmp_path):
    job, store = job_at(server), tmp_path / "s"
    by_polars(job, store=store)
    assert (rowpack.Store(store).status().answered, len(rowpack.Store(store).reparse())) == (40, 40)
    (row,) = rowpack.Store(store).review(1).to_pylist()
    mended = "no" if row["answer"] == "yes" else "yes"
    rowpack.Store(store).correct([row | {"answer": mended}])
    if in_duckdb:
        with duckdb.connect() as connection:
            rowpack.duckdb.register(connection, "job", job, store=store)
            ((got,),) = connection.execute("SELECT job(?)", [row["text"]]).fetchall()
    else:
        got = (
            pl.DataFrame({"text": [row["text"]]})
            .select(rowpack.polars.run(job, store=store))
            .item()
        )
    assert (got["answer"], got["answer_by"]) == (mended, "person")


def test_ask_takes_a_wire_and_a_truth(server, tmp_path):
    arguments = {"wire": "tags", "truth": {"late": "consent"}, "output": tmp_path / "out.csv"}
    run = rowpack.ask(TABLE, "{text}", QUESTIONS, job_at(server).model, **arguments)
    assert run.scores["late"].accuracy.value == 0.5
