import subprocess
import sys
from collections import Counter

import duckdb
import polars as pl
import pytest

import rowpack
from rowpack import Job, Price
from standins.model import answering, rows_of

SIZE = 5000


@pytest.fixture
def frame():
    return pl.DataFrame({"n": range(SIZE)}).with_columns(text=pl.format("row {}", pl.col("n")))


@pytest.fixture
def server(serve):
    return serve(answering(lambda row: "" if row == "row 7" else row.upper()), price=Price(1, 1))


@pytest.fixture
def job(server):
    return Job("Shout.\n{text}", server.model, rows_per_prompt=100)


def most_asked(server):
    asked = Counter(row for seen in server.requests for row in rows_of(seen.user))
    del asked["row 7"]
    return len(asked), max(asked.values())


def assert_right(rows):
    assert len(rows) == SIZE
    assert all(answer == (None if text == "row 7" else text.upper()) for text, answer in rows)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_polars_pays_once_however_often_it_calls(engine, frame, job, server):
    query = frame.lazy().with_columns(rowpack.polars.run(job).struct.unnest())
    assert query.collect_schema()["answer_ok"] == pl.Boolean and not server.requests
    result = query.collect(engine=engine)
    assert_right(result.select("text", "answer").rows())
    assert result["answer_err"][7].startswith("misfit") and most_asked(server) == (SIZE - 1, 1)
    calls = len(server.requests)
    assert query.collect(engine=engine).equals(result) and len(server.requests) == calls < 80


@pytest.mark.parametrize("where", [pl.col("n") % 100 == 1, "flag", "flag=TRUE"])
def test_polars_where(where, frame, job, server):
    frame = frame.with_columns(flag=pl.col("n") % 100 == 1)
    answers = frame.select(rowpack.polars.run(job, where=where)).unnest("answer")
    assert answers["answer"][:3].to_list() == [None, "ROW 1", None]
    assert most_asked(server) == (50, 1)


def test_duckdb_pays_once_when_it_filters_on_the_result(frame, job, server):
    with duckdb.connect(config={"threads": 4}) as connection:
        rowpack.duckdb.register(connection, "shout", job)
        query = connection.sql(
            "SELECT text, shout(text).answer FROM frame WHERE shout(text).answer_ok IS NOT NULL"
        )
        assert not server.requests
        assert_right(query.fetchall())
        assert connection.sql("SELECT shout(NULL::TEXT).answer_ok").fetchall() == [(None,)]
    assert most_asked(server) == (SIZE - 1, 1)


def test_duckdb_where_and_its_arguments(frame, job, server):
    with duckdb.connect() as connection:
        rowpack.duckdb.register(connection, "shout", job, where=True)
        assert connection.sql("SELECT count(shout(text, n < 5).answer) FROM frame").fetchall() == [
            (5,)
        ]
        with pytest.raises(duckdb.Error, match="takes 2 arguments: text, where"):
            connection.sql("SELECT shout(text) FROM frame").fetchall()
    assert most_asked(server) == (5, 1)


def test_one_cap_holds_across_the_engines_pieces(frame, job, server, tmp_path):
    with duckdb.connect() as connection:
        rowpack.duckdb.register(connection, "shout", job, max_cost=0.03, store=tmp_path / "s")
        rows = connection.sql("SELECT shout(text).answer_err FROM frame").fetchall()
    reasons = Counter(error and error.partition(":")[0] for (error,) in rows)
    assert reasons[None] and reasons["max_cost"]
    assert 0 < rowpack.Store(tmp_path / "s").status().usage.cost <= 0.03


def test_a_store_serves_both_engines_and_a_run(frame, job, server, tmp_path):
    store, frame = tmp_path / "s", frame[10:400]
    both = {name: rowpack.polars.run(job, store=store) for name in "ab"}
    frame.lazy().with_columns(**both).collect()
    with duckdb.connect() as connection:
        rowpack.duckdb.register(connection, "shout", job, store=store)
        connection.sql("SELECT shout(text) FROM frame").fetchall()
        assert job.run(frame, store).usage.calls == 0
    assert most_asked(server) == (390, 1)


@pytest.mark.parametrize("m", [None, 2, "m"])
def test_reparsing_gives_what_reparse_does(m):
    pair = "<row_1><n>4</n></row_1><row_2><n>x</n></row_2>"
    replies = pl.DataFrame({"reply": [None, "prose", pair, "", pair, None] * 3000, "m": 2})
    flat = rowpack.reparse(replies["reply"], m=m and 2, tags={"n": int}).to_pylist()
    expected = [[] for _ in range(len(replies))]
    for row in flat:
        expected[row.pop("reply")].append(row)
    assert (
        replies.select(rowpack.polars.reparse("reply", m=m, tags={"n": int}))["reply"].to_list()
        == expected
    )
    with duckdb.connect() as connection:
        rowpack.duckdb.register_reparse(
            connection, "rows_of", m=None if m == "m" else m, tags={"n": int}
        )
        arguments = "reply, m" if m == "m" else "reply"
        found = connection.sql(f"SELECT rows_of({arguments}) FROM replies").fetchall()
    assert [rows for (rows,) in found] == expected


def test_what_an_engine_cannot_do_is_refused(job):
    with pytest.raises(rowpack.ArgumentError, match="dedupe=True"):
        rowpack.polars.run(Job("{text}", job.model, dedupe=False))
    with pytest.raises(rowpack.RowpackError, match="batch"):
        rowpack.polars.run(job, batch=True)


def test_a_job_files_cap_holds_and_its_choice_of_rows_is_not_passed_over(frame, server, tmp_path):
    def load(setting):
        model = f'{{name = "m", base_url = "{server.url}", price = {{input = 1, output = 1}}}}'
        (tmp_path / "job.toml").write_text(f'prompt = "{{text}}"\nmodel = {model}\n{setting}')
        return Job.load(tmp_path / "job.toml")

    answers = frame.head(3).select(rowpack.polars.run(load("max_cost = 0"))).unnest("answer")
    assert answers["answer_err"].str.starts_with("max_cost").all() and not server.requests
    for setting in ('where = "flag"', "limit = 5", "batch = true"):
        with pytest.raises(rowpack.ArgumentError, match="can follow"):
            rowpack.polars.run(load(setting))


@pytest.mark.parametrize("where", ["n!=1", "n==1", "n>=1"])
def test_polars_refuses_a_where_that_it_would_misread(job, where):
    with pytest.raises(rowpack.ArgumentError, match="COLUMN=VALUE"):
        rowpack.polars.run(job, where=where)


def test_duckdb_sends_nothing_as_it_plans_and_still_filters_first(frame, job, server):
    with duckdb.connect() as connection:
        rowpack.duckdb.register(connection, "shout", job)
        connection.sql("EXPLAIN SELECT shout('row 1')").fetchall()
        assert not server.requests
        inner = "SELECT n, unnest(shout(text)) FROM frame"
        assert len(connection.sql(f"SELECT answer FROM ({inner}) WHERE n > 4989").fetchall()) == 10
    assert most_asked(server) == (10, 1)


def test_a_field_never_takes_the_name_of_a_column_that_the_prompt_reads(job):
    asked = rowpack.polars.run(Job("{text}", job.model, tags=["text"]))
    query = pl.LazyFrame({"text": ["a"]}).with_columns(asked.struct.unnest())
    assert query.collect_schema().names()[:2] == ["text", "text_1"]


def test_a_where_that_is_not_boolean_is_named(frame, job):
    with pytest.raises(rowpack.InputError, match="the column 'n' holds '2'"):
        frame.head(3).select(rowpack.polars.run(job, where=pl.col("n")))


def test_a_function_that_is_collected_while_a_pool_is_locked_does_not_hang():
    script = """
import gc
from concurrent.futures import thread
import rowpack
from rowpack.engines.functions import JobFunction

function = JobFunction(rowpack.Job("{x}", lambda messages: "a"), None, {})
with thread._global_shutdown_lock:
    del function
    gc.collect()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
