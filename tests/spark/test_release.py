"""A store folder that a release wrote."""

from dataclasses import asdict

import rowpack
from release import cases


def test_a_released_folder_resumes_with_no_call(cluster, released):
    folder, held = released.folder / "spark", released.held["spark"]
    frame = cluster.createDataFrame([(text,) for text in cases.TEXTS], "text string")
    # The executors have neither the model's address nor its key, so a call would fail the task.
    rows = rowpack.spark.run(frame.repartition(3), cases.SPARK_JOB, folder).collect()
    assert sorted(map(list, rows)) == sorted(held["rows"])
    assert asdict(rowpack.spark.usage(folder)) == held["usage"]
