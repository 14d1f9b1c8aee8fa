import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rowpack
from rowpack import Job, RowpackError
from standins.model import answering, versioned

COLUMNS = {"text": [f"row {n}" for n in range(40)], "spam": [n % 4 == 1 for n in range(40)]}
KINDS = [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame, pl.LazyFrame]
KINDS.append(lambda columns: pa.table(columns).to_pylist())


@pytest.fixture
def asked():
    return []


@pytest.fixture
def job(asked):
    return Job("Shout.\n{text}", versioned(answering(lambda row: asked.append(row) or row.upper())))


@pytest.mark.parametrize("kind", KINDS)
def test_a_trial_gives_the_same_kind_of_table(kind, job):
    table = job.run(kind(COLUMNS), limit=3, where="spam").table
    assert type(table) is type(kind(COLUMNS))
    columns = (
        pa.Table.from_pylist(table)
        if isinstance(table, list)
        else pa.table(table.collect() if kind is pl.LazyFrame else table)
    )
    assert columns["answer"].to_pylist() == ["ROW 1", "ROW 5", "ROW 9"]
    assert columns["text"].to_pylist() == ["row 1", "row 5", "row 9"]


def test_trials_count_towards_the_full_run(job, asked, tmp_path, set_limits):
    set_limits(BATCH_ROWS=7)
    pd.DataFrame(COLUMNS).to_csv(source := tmp_path / "in.csv", index=False)
    output, seen = tmp_path / "out.csv", []
    for options in ({"sample": 5}, {"sample": 5}, {"sample": 12}, {}):
        job.run(source, output=output, **options)
        written = pd.read_csv(output)
        assert list(written["answer"]) == list(written["text"].str.upper())
        seen.append((len(written), len(asked)))
    assert seen == [(5, 5), (5, 5), (12, 12), (40, 40)]
    assert asked[:5] != COLUMNS["text"][:5]


def test_a_trial_never_replaces_its_input(job, tmp_path):
    pd.DataFrame(COLUMNS).to_csv(source := tmp_path / "in.csv", index=False)
    with pytest.raises(RowpackError, match="It is the input"):
        job.run(source, output=source, limit=2)


@pytest.mark.parametrize("where", ["spam", "SPAM=true", "spam = True"])
def test_rows_left_out_stay_with_nulls(where, job, asked, tmp_path):
    run = job.run(pa.table(COLUMNS), tmp_path / "s", where=where)
    assert run.table["answer"].to_pylist()[:3] == [None, "ROW 1", None]
    assert run.table["answer_ok"].null_count == 30 and len(asked) == 10
    assert "30 left out by where" in str(run) and not run.failed
    assert rowpack.Store(tmp_path / "s").answers()["answer"].equals(run.table["answer"])
    assert job.preview(COLUMNS, where=where).asked == 10


def test_a_row_left_out_gets_no_answer_from_an_equal_row(job):
    rows = [{"text": "a", "ok": "yes"}, {"text": "a", "ok": None}, {"text": "", "ok": "no"}]
    strict = Job(job.prompt, job.model, missing="error", dedupe=False)
    for each in (job, strict):
        assert [row["answer"] for row in each.run(rows, where="ok").table] == ["A", None, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "text"}, "holds 'row 0'.*text=VALUE"),
        ({"where": "span"}, "no column 'span'"),
        ({"where": "spam!=true"}, "COLUMN=VALUE"),
        ({"limit": 0}, "limit"),
        ({"limit": 1, "sample": 1}, "not both"),
    ],
)
def test_a_bad_choice_of_rows_sends_nothing(options, message, job, asked):
    with pytest.raises(RowpackError, match=message):
        job.run(COLUMNS, **options)
    assert not asked
