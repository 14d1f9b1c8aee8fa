"""A store folder that a release wrote."""

from dataclasses import asdict
from pathlib import Path

import pytest

import rowpack
from release import cases


@pytest.mark.parametrize("is_copied_to_s3", [False, True])
def test_a_released_folder_resumes_with_no_call(cluster, released, request, is_copied_to_s3):
    folder, held = released.folder / "spark", released.held["spark"]
    if is_copied_to_s3:
        bucket = request.getfixturevalue("bucket")
        for file in filter(Path.is_file, folder.rglob("*")):
            bucket.write(file.relative_to(folder).as_posix(), file.read_bytes())
        folder = bucket.address()
    frame = cluster.createDataFrame([(text,) for text in cases.TEXTS], "text string")
    # The executors have neither the model's address nor its key, so a call would fail the task.
    rows = rowpack.spark.run(frame.repartition(3), cases.SPARK_JOB, folder).collect()
    assert sorted(map(list, rows)) == sorted(held["rows"])
    assert asdict(rowpack.spark.usage(folder)) == held["usage"]
