import pytest
from typer.testing import CliRunner

import rowpack
from rowpack import Job, Store
from rowpack.cli.commands import app
from standins.model import answering, versioned

pytestmark = pytest.mark.filterwarnings("ignore:The job changed")

ROWS = [{"id": n, "text": f"t {n}", "label": "ab"[n % 2]} for n in range(100)]


def job(prompt, wrong_below):
    def answer(row):
        number = int(row.split()[-1])
        return {"kind": "b" if number < wrong_below else "ab"[number % 2], "size": 1}

    tags = {"kind": ["a", "b"], "size": int}
    return Job(prompt + "\n{text}", versioned(answering(answer, "tags")), tags=tags)


OLD, NEW = job("Old?", 80), job("New?", 20)
MOVES = {"b": {"b": 60, "a": 30}, "a": {"a": 10}}


def check(store):
    sheet = Store(store).review().to_pylist()
    Store(store).correct(
        [r | {"kind": ROWS[r["review_row"] - 1]["label"], "checked": 1} for r in sheet]
    )


@pytest.mark.parametrize("checked_first", [False, True])
def test_a_stores_last_two_jobs_by_their_own_answers(checked_first, tmp_path):
    store = tmp_path / "s"
    OLD.run(ROWS, store)
    with pytest.raises(rowpack.ArgumentError, match="only one job"):
        rowpack.compare(store)
    if checked_first:
        check(store)
    NEW.run(ROWS, store, keep_corrections=False)
    if not checked_first:
        assert "rowpack review" in rowpack.compare(store).withheld["kind"]
        check(store)
    found = rowpack.compare(store)
    assert found.moves == {"kind": MOVES, "size": {1: {1: 100}}}
    assert found.changed["row"].to_pylist() == list(range(21, 80, 2))
    assert found.gains["kind"].value == pytest.approx(0.3) and "is better" in str(found)


def test_two_outputs(tmp_path):
    old, new = tmp_path / "old.csv", tmp_path / "new.xlsx"
    OLD.run(ROWS, output=old)
    NEW.run(ROWS[::-1], output=new)
    with pytest.raises(rowpack.InputError, match="--on"):
        rowpack.compare(old, new)
    found = rowpack.compare(old, new, on="id", truth="label")
    assert (
        found.moves == {"kind": MOVES} and found.gains["kind"].low < 0.3 < found.gains["kind"].high
    )
    assert found.changed.column_names[-2:] == ["kind_before", "kind_after"]
    check(old)
    assert rowpack.compare(old, new, on="id").gains["kind"].value == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("compare a.csv b.csv --on id -o changed.csv", "1 of 2 rows changed"),
        ("score a.csv --truth label --truth-from b.csv --on id", "Accuracy 50.0%"),
        ("agreement b.csv --columns answer,label", "Alpha 1.00"),
    ],
)
def test_the_commands_on_plain_tables(command, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("id,answer\n1,x\n2,x\n3,x\n")
    (tmp_path / "b.csv").write_text("id,answer,label\n2,y,y\n1,x,x\n")
    assert said in CliRunner().invoke(app, command.split(), catch_exceptions=False).output
