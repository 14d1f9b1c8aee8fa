"""Runs on real Spark, with two executor processes."""

import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from pyspark import cloudpickle
from pyspark.sql import functions as sf

import rowpack
from standins import s3
from standins.chat import ChatServer
from standins.model import answering, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet:FutureWarning")


def reviews(spark, rows, partitions):
    return spark.range(rows, numPartitions=partitions).selectExpr(
        "id", "concat('review <', id, '> & more') AS text"
    )


def job_for(server, **settings):
    price = rowpack.Price(1000, 1000)
    model = rowpack.Model("m", server.url, key_env="STANDIN_KEY", price=price, max_tokens=200)
    return rowpack.Job("Shout:\n{text}", model, **{"rows_per_prompt": 10, **settings})


def assert_answered(rows, count):
    assert sorted((row.id, row.answer, row.answer_ok, row.answer_err) for row in rows) == [
        (number, f"REVIEW <{number}> & MORE", True, None) for number in range(count)
    ]


def times_asked(server):
    return Counter(row for seen in server.requests for row in rows_of(seen.user))


def test_raising_max_tokens_and_renaming_a_column_cost_nothing(cluster, tmp_path):
    with ChatServer(answering(str.upper)) as server:
        job, frame = job_for(server), reviews(cluster, 60, 2)
        rowpack.spark.run(frame, job, tmp_path).collect()
        roomy = replace(job, model=replace(job.model, max_tokens=900))
        rows = rowpack.spark.run(frame.withColumnRenamed("text", "Text"), roomy, tmp_path).collect()
    assert_answered(rows, 60)
    assert set(times_asked(server).values()) == {1}


def test_a_functions_answers_go_by_its_version(cluster, tmp_path):
    def answers(word, version):
        model = rowpack.Model(lambda messages: word, version=version)
        job = rowpack.Job("{text}", model, rows_per_prompt=1)
        return {
            row.answer for row in rowpack.spark.run(reviews(cluster, 2, 1), job, tmp_path).collect()
        }

    assert [answers(*each) for each in ("a1", "b1", "b2")] == [{"a"}, {"a"}, {"b"}]


def test_own_columns_pass_through_and_new_ones_are_typed(cluster):
    frame = cluster.range(150, numPartitions=1).selectExpr(
        "'007' AS `zip.code`",
        "concat('review ', id) AS ` Text`",
        "id AS twin",
        "-id AS twin",
        "cast(id / 8 AS decimal(30, 3)) AS `a``b`",
        "timestamp'2024-03-10 02:30:00.123456Z' AS at",
        "map('k', array(id, null)) AS nested",
        "cast('NaN' AS float) > 0 AS flag",
        "null AS nothing",
    )
    frame = frame.withMetadata("at", {"comment": "kept"})
    schema = {
        "type": "object",
        "properties": {
            "length": {"type": "integer"},
            "words": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["length", "words"],
    }
    model = answering(lambda row: {"length": len(row), "words": row.split()}, "json")
    job = rowpack.Job("Count:\n{text}", model, schema=schema, after="zip.code")
    answered = rowpack.spark.run(frame, job, False)
    assert answered.dtypes[1:5] == [
        ("length", "bigint"),
        ("words", "array<string>"),
        ("answer_ok", "boolean"),
        ("answer_err", "string"),
    ]
    assert answered.schema.fields[:1] + answered.schema.fields[5:] == frame.schema.fields
    assert list(map(tuple, answered.collect())) == [
        (row[0], len(row[1]), row[1].split(), True, None, *row[1:]) for row in frame.collect()
    ]


def test_a_key_is_read_on_the_executors_and_shown_nowhere(
    cluster, secret, logs, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("STANDIN_KEY", "sk-the-drivers-own-0d7e22")
    shipped, dumps = [], cloudpickle.dumps

    def spy(*arguments, **options):
        shipped.append(dumps(*arguments, **options))
        return shipped[-1]

    monkeypatch.setattr(cloudpickle, "dumps", spy)
    with ChatServer(answering(str.upper)) as server:
        answered = rowpack.spark.run(reviews(cluster, 30, 2), job_for(server), tmp_path)
        assert_answered(answered.collect(), 30)
    assert {seen.key for seen in server.requests} == {secret}
    assert any(b"SparkRun" in each and b"STANDIN_KEY" in each for each in shipped)
    answered.explain(extended=True)
    files = [path for path in (*logs.rglob("*"), *tmp_path.rglob("*")) if path.is_file()]
    assert {"stderr", ".jsonl"} <= {path.suffix or path.name for path in files}
    for data in [*shipped, capsys.readouterr().out.encode(), *(f.read_bytes() for f in files)]:
        assert secret.encode() not in data and b"sk-the-drivers" not in data


def test_with_a_store_no_action_or_partitioning_pays_again(cluster, tmp_path):
    frame = reviews(cluster, 300, 2)
    with ChatServer(answering(str.upper)) as server:
        answered = rowpack.spark.run(frame, job_for(server), tmp_path / "new" / "store")
        assert not server.requests
        # Sorting reads its input twice: once for a sample.
        assert_answered(answered.orderBy("answer").collect(), 300)
        dealt = frame.repartition(3, "text").sortWithinPartitions(sf.desc("id"))
        again = rowpack.spark.run(dealt, job_for(server), tmp_path / "new" / "store")
        assert_answered(again.collect(), 300)
    assert set(times_asked(server).values()) == {1}
    usage = rowpack.spark.usage(answered)
    assert (usage.calls, usage.input_tokens) == (len(server.requests), server.input_tokens)
    assert rowpack.spark.usage(again).calls == 0
    assert rowpack.spark.usage(tmp_path / "new" / "store") == usage


def test_without_dedupe_a_store_tells_rows_apart_by_their_other_columns(cluster, tmp_path):
    frame = cluster.range(40, numPartitions=2).selectExpr("id", "'same' AS text", "map(1, 2) AS m")
    numbers = iter(range(1000))
    with ChatServer(answering(lambda row: str(next(numbers)))) as server:
        job = job_for(server, dedupe=False)
        first = rowpack.spark.run(frame, job, tmp_path).collect()
        assert rowpack.spark.run(frame.coalesce(1), job, tmp_path).collect() == first
    assert len({row.answer for row in first}) == times_asked(server)["same"] == 40


def test_the_cap_and_the_usage_span_tasks_and_actions_with_no_store(cluster):
    with ChatServer(answering(str.upper)) as server:
        answered = rowpack.spark.run(reviews(cluster, 90, 3), job_for(server), False, max_cost=5.0)
        assert_answered(answered.collect(), 90)
        second = answered.collect()
    assert len(second) == 90
    assert {row.answer_err.partition(":")[0] for row in second if not row.answer_ok} == {"max_cost"}
    usage = rowpack.spark.usage(answered)
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (
        len(server.requests),
        server.input_tokens,
        server.output_tokens,
    )
    assert usage.cost == pytest.approx((server.input_tokens + server.output_tokens) / 1000)
    assert 3.5 < usage.cost <= 5.0


def test_a_job_files_cap_and_store_hold_unless_overridden(cluster, tmp_path):
    with ChatServer(answering(str.upper)) as server:
        model = f'{{name = "m", base_url = "{server.url}", price = {{input = 1, output = 1}}}}'
        settings = f'model = {model}\nrows_per_prompt = 10\nmax_cost = 0\nstore = "answers"'
        (tmp_path / "job.toml").write_text(f'prompt = "Shout:\\n{{text}}"\n{settings}')
        job, frame = rowpack.Job.load(tmp_path / "job.toml"), reviews(cluster, 20, 1)
        assert not any(row.answer_ok for row in rowpack.spark.run(frame, job).collect())
        assert not server.requests
        assert_answered(rowpack.spark.run(frame, job, max_cost=1).collect(), 20)
    assert rowpack.spark.usage(tmp_path / "answers").calls == 2


def test_rate_limits_hold_for_the_cluster_as_a_whole(cluster):
    with ChatServer(answering(str.upper), latency=0.02) as server:
        frame, job = reviews(cluster, 200, 20), job_for(server)
        answered = rowpack.spark.run(frame, job, False, rpm=240, concurrency=3)
        started = time.monotonic()
        assert_answered(answered.collect(), 200)
    # Ten requests for each of two tasks, two to the second. A slow machine only adds to it.
    assert time.monotonic() - started > 9 / 2 - 0.1
    assert server.most_at_once <= 3


def test_on_s3_no_action_or_partitioning_pays_again_and_the_cap_holds(cluster, bucket):
    frame, store = reviews(cluster, 300, 2), bucket.address("my store")
    with ChatServer(answering(str.upper)) as server:
        capped = rowpack.spark.run(frame, job_for(server), store, max_cost=5.0)
        rows = capped.collect()
        assert {row.answer_err.partition(":")[0] for row in rows if not row.answer_ok} == {
            "max_cost"
        }
        assert 3.5 < (server.input_tokens + server.output_tokens) / 1000 <= 5.0
        assert rowpack.spark.usage(capped).calls == len(server.requests)
        again = rowpack.spark.run(frame.repartition(3, "text"), job_for(server), store)
        assert_answered(again.orderBy("answer").collect(), 300)
    assert set(times_asked(server).values()) == {1}
    assert rowpack.spark.usage(store).input_tokens == server.input_tokens
    assert all(name.startswith("my store/") for name in bucket.names())
    assert not any(s3.SECRET.encode() in bucket.read(name) for name in bucket.names())


def test_votes_are_counted_and_paid_for_once(cluster, tmp_path):
    with ChatServer(answering(lambda row: "yes")) as server:
        job = job_for(server, choices=["yes", "no"], votes=3, wire="tags")
        answered = rowpack.spark.run(reviews(cluster, 40, 2), job, tmp_path)
        rows = answered.orderBy("id").collect()
    assert [(row.answer, row.answer_agreement) for row in rows] == [("yes", 1.0)] * 40
    assert set(times_asked(server).values()) == {3}


def test_a_killed_executor_on_s3_loses_only_its_request_in_flight(cluster, bucket):
    shout = answering(str.upper)
    waiting, killed = threading.Semaphore(0), threading.Event()

    def answer(seen):
        # Each task is held in its second batch, with twelve replies received.
        if any(f"<{number}>" in rows_of(seen.user)[0] for number in (120, 320)):
            waiting.release()
            assert killed.wait(300)
        return shout(seen)

    driver = cluster.sparkContext._jvm.java.lang.ProcessHandle.current()
    children = driver.children().toArray()
    executors = [each for each in children if "java" in each.info().command().orElse("")]
    assert len(executors) == 2
    with ChatServer(answer) as server, ThreadPoolExecutor(1) as pool:
        frame, job = reviews(cluster, 400, 2), job_for(server)
        answered = rowpack.spark.run(frame, job, bucket.address(), concurrency=2, max_cost=100.0)
        collecting = pool.submit(answered.collect)
        try:
            assert waiting.acquire(timeout=300) and waiting.acquire(timeout=300)
            deadline = time.monotonic() + 300
            while rowpack.spark.usage(answered).calls < 24:  # saved, though no more replies come
                assert time.monotonic() < deadline
            # Its Python workers too, as when a machine is lost. Left alone, one ends its batch.
            for process in [executors[0], *executors[0].descendants().toArray()]:
                with suppress(ProcessLookupError):
                    os.kill(process.pid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        finally:
            killed.set()
        assert_answered(collecting.result(), 400)
    attempts = {name.split("-")[5] for name in bucket.names() if name.endswith(".jsonl")}
    assert len(attempts) == 3
    # Only the one request that was in flight is sent again, and goes uncounted.
    assert len(server.requests) == 41
    assert rowpack.spark.usage(answered).calls == 40
