"""One real cluster for all the tests here: a driver, and two executor processes."""

import os
import sys
import time
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

TESTS = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="package")
def secret():
    """A key that only the executors' environment holds, as STANDIN_KEY."""
    return "sk-only-on-the-executors-5f1c9a"


@pytest.fixture(scope="package")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("spark-logs")


@pytest.fixture(scope="package")
def spark(secret, logs):
    # Executors inherit the environment of the JVM that starts them.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STANDIN_KEY", secret)
        patch.setenv("ROWPACK_HOME", str(logs / "home"))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
        patch.setenv("SPARK_HOME", str(spark_home(logs)))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        settings = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": quick_start,
            "spark.executor.extraJavaOptions": quick_start,
            "spark.sql.shuffle.partitions": "3",
            "spark.sql.warehouse.dir": str(logs / "warehouse"),
            "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.compress": "false",
            "spark.eventLog.dir": logs.as_uri(),
            "spark.task.maxFailures": "2",
        }
        builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        session = builder.getOrCreate()
    wait_for_executors(session)
    yield session
    session.stop()


@pytest.fixture
def cluster(spark):
    """The session, once both executors are up. One may have been killed by the last test."""
    wait_for_executors(spark)
    return spark


def spark_home(logs):
    """A local cluster keeps its executors' logs in Spark's home, so it gets one of its own."""
    home = logs / "spark"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name, target_is_directory=True)
    (home / "RELEASE").touch()
    return home


def wait_for_executors(session):
    tracker = session.sparkContext._jsc.sc().statusTracker()
    deadline = time.monotonic() + 300
    while len(tracker.getExecutorInfos()) < 3:  # the driver is listed too
        assert time.monotonic() < deadline, "the executors did not start"
        time.sleep(0.1)
