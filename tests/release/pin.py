"""Pin a release: with it installed, run `python -m release.pin COMMIT` in `tests/`.

It writes `COMMIT.zip`: the stores, and what they held.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import rowpack
from release import cases


def write_stores(folder, chat):
    held = {}
    for name, run in (cases.FINISHED | cases.LATER_FINISHED).items():
        table = run(folder / name)
        assert all(
            ok is not False for column, oks in table.items() if column.endswith("_ok") for ok in oks
        )
        held[name] = {"table": table, "contents": cases.contents(folder / name)}
    tuning, run = cases.tune(folder / "tuned"), cases.audit(folder / "tuned")
    held["tuned"] = {"tuning": tuning.to_dict(), "audit": asdict(run.audit)}
    run = cases.correct(folder / "corrected")
    held["corrected"] = {"table": run.table, "contents": cases.contents(folder / "corrected")}
    held["function"] = {
        "table": cases.job(model=cases.shout).run(cases.TABLE, folder / "function").table
    }
    cases.job().run(cases.TABLE, output=folder / "out.csv")
    for name, run in (cases.PENDING | cases.LATER_PENDING).items():
        held[name] = write_pending(chat, run, folder / name)
    held["unnamed"] = write_pending(chat, cases.PENDING["batch-openai"], None)
    return held


def write_pending(chat, run, store):
    """Leave a batch out, and note what the provider holds and what a whole run gives."""
    chat.hold = True
    run(store, wait=False)
    batch = chat.batches[-1]
    chat.hold = False
    with tempfile.TemporaryDirectory() as other:
        table = run(Path(other) / "store")
    requests = {id: seen.body for id, seen in batch.requests}
    about = {"id": batch.id, "dialect": batch.dialect, "label": batch.label, "file": batch.file}
    return {"batch": about, "requests": requests, "table": table}


def write_spark_folder(folder, chat, patch):
    patch.setenv("AZURE_OPENAI_ENDPOINT", chat.origin)
    patch.setenv("AZURE_OPENAI_API_KEY", cases.KEY)
    patch.setenv("PYSPARK_PYTHON", sys.executable)
    patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate()
    frame = spark.createDataFrame([(text,) for text in cases.TEXTS], "text string")
    rows = rowpack.spark.run(frame, cases.SPARK_JOB, folder, max_cost=1).collect()
    spark.stop()
    # As a killed task leaves it: replies, and no index of them.
    min(folder.glob("jobs/*/*.parquet")).unlink()
    return {"rows": rows, "usage": asdict(rowpack.spark.usage(folder))}


def main(commit):
    target = Path(__file__).with_name(commit)
    with (
        tempfile.TemporaryDirectory() as name,
        pytest.MonkeyPatch.context() as patch,
        cases.providers(patch) as (chat, _),
    ):
        folder = Path(name)
        patch.setenv("ROWPACK_HOME", str(folder / "home"))
        held = write_stores(folder, chat)
        held["spark"] = write_spark_folder(folder / "spark", chat, patch)
        (folder / "held.json").write_text(json.dumps(held))
        shutil.make_archive(str(target), "zip", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
