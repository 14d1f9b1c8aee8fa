"""What is settled on the driver, before any task starts."""

import threading

import pytest

import rowpack
from rowpack import ArgumentError, ArgumentTypeError, ConfigurationError, Job, Model
from rowpack.engines.spark.driver import share_out
from rowpack.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet:FutureWarning")

URL = "http://127.0.0.1:9/v1"
MODEL = Model("m", URL, price=rowpack.Price(1, 1))
KEY = "sk-must-not-travel-91b3"
JOB = Job("{text}", MODEL)


@pytest.fixture
def frame(spark):
    return spark.range(8, numPartitions=4).selectExpr(
        "id", "'a' AS text", "'b' AS Label", "parse_json('1') AS loose"
    )


def holding(thing):
    return lambda messages: str(thing)


@pytest.mark.parametrize(
    ("job", "options", "error", "words"),
    [
        ("{text}", {}, ArgumentTypeError, "must be a rowpack.Job"),
        (Job("{txet}", MODEL), {}, ArgumentError, "Did you mean 'text'"),
        (Job("{text}", MODEL, into="id"), {}, ArgumentError, "already has a column"),
        (Job("{text}", MODEL, into="label"), {}, ArgumentError, "could not tell"),
        (Job("{text}", MODEL, tags=["a"], coerce=True), {}, ArgumentError, "beforehand"),
        (Job("{loose}", MODEL), {}, ArgumentTypeError, "to_json"),
        (Job("{text}", Model("m", URL, api_key=KEY)), {}, ConfigurationError, "key_env"),
        (Job("{text}", Model("m", URL, headers={"X-Key": KEY})), {}, ConfigurationError, "headers"),
        (Job("{text}", holding(threading.Lock())), {}, ArgumentTypeError, "inside itself"),
        (Job("{text}", Model("m", URL)), {"max_cost": 1}, ConfigurationError, "needs a price"),
        (JOB, {"batch": True}, ArgumentTypeError, "no option 'batch'"),
        (JOB, {"rpm": -1}, ArgumentError, "rpm"),
        (JOB, {"tasks": 0}, ArgumentError, "tasks"),
        (JOB, {"store": f"dropbox://me:{KEY}@folder/store"}, ArgumentError, "starts s3://"),
        (JOB, {"store": "dbfs:/store"}, ArgumentError, "mounted"),
        (JOB, {"store": __file__}, ArgumentError, "is a file"),
        (JOB, {"store": f"{__file__}/below"}, rowpack.StoreError, "must be writable"),
    ],
)
def test_what_cannot_work_is_refused(frame, job, options, error, words):
    with pytest.raises(error, match=words) as caught:
        rowpack.spark.run(frame, job, **options)
    assert KEY not in str(caught.value)


def test_a_bucket_that_refuses_the_key_is_refused(frame, bucket):
    with pytest.raises(rowpack.StoreError, match="Cannot use the store s3://tests/") as caught:
        rowpack.spark.run(frame, JOB, bucket.address(secret=KEY))
    assert KEY not in str(caught.value)


def test_other_tables_are_refused():
    with pytest.raises(ArgumentTypeError, match=r"not a list\. For other tables, use job\.run"):
        rowpack.spark.run([{"text": "a"}], JOB)


def test_a_cap_on_a_real_cluster_needs_a_store(spark, frame, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "master", "yarn")
    with pytest.raises(ArgumentError, match="max_cost needs store"):
        rowpack.spark.run(frame, JOB, False, max_cost=1)


def test_usage_needs_the_frame_that_run_gave(frame, tmp_path):
    answered = rowpack.spark.run(frame, JOB, False)
    assert rowpack.spark.usage(answered) == rowpack.Usage()
    with pytest.raises(ArgumentError, match="the very frame"):
        rowpack.spark.usage(answered.select("answer"))
    with pytest.raises(ArgumentError, match="not the store folder"):
        rowpack.spark.usage(tmp_path)


def test_notes_are_warnings_on_the_driver(frame):
    with pytest.warns(UserWarning, match="Rows go one to a request"):
        rowpack.spark.run(frame, Job("{text}", MODEL, tags=["row_1"]), False)


def test_a_column_can_be_overwritten(frame):
    answered = rowpack.spark.run(frame, Job("{text}", MODEL, into="text", overwrite=True), False)
    assert answered.columns == ["id", "Label", "loose", "text", "text_ok", "text_err"]


@pytest.mark.parametrize(
    ("partitions", "concurrency", "tasks", "expected"),
    [(6, None, None, 2), (1, None, None, 1), (6, 1, None, 1), (6, 7, 3, 3), (6, None, 50, 6)],
)
def test_limits_are_shared_among_the_tasks_that_can_run(
    cluster, partitions, concurrency, tasks, expected
):
    limits = Options(rpm=600, tpm=9000, concurrency=concurrency)
    rows, share = share_out(cluster.range(12, numPartitions=partitions), limits, tasks)
    assert rows.rdd.getNumPartitions() == expected
    assert (share.rpm, share.tpm) == (600 / expected, 9000 / expected)
    assert share.concurrency == (concurrency and concurrency // expected)


def test_planning_runs_no_part_of_the_query(spark, frame):
    failing = frame.selectExpr("string(raise_error(text)) AS text").repartition(4, "text")
    assert rowpack.spark.run(failing, JOB, False, rpm=60).columns[:2] == ["text", "answer"]
