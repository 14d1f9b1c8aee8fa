"""Which of a person's checks count, and for which question."""

import csv
import json
import sqlite3
from contextlib import closing

import openpyxl
import pytest
from typer.testing import CliRunner

import rowpack
from rowpack import ArgumentError, InputError, Job, Store
from rowpack.cli.commands import app
from rowpack.stages.corrections import row_ids
from rowpack.store.sqlite import open_store
from rowpack.tables import open_table
from standins.model import answering, versioned

pytestmark = pytest.mark.filterwarnings("ignore:The job changed")

ROWS = [{"id": n, "text": f"ticket {n}"} for n in range(30)]
NO = versioned(answering(lambda row: "no"))


def asking(question, **options):
    return Job(question + "\n{text}", NO, **{"choices": ["yes", "no"]} | options)


def check(store, n=200, coder=None, **edit):
    sheet = Store(store).review(n).to_pylist()
    return Store(store).correct([row | {"checked": "yes"} | edit for row in sheet], coder)


def answers(job, store, name="answer", **options):
    return {row[name] for row in job.run(ROWS, store, **options).table}


@pytest.fixture
def store(tmp_path):
    asking("Price?").run(ROWS, tmp_path / "s")
    return tmp_path / "s"


@pytest.mark.parametrize(("keeps", "said"), [(True, "yes"), (False, "no")])
def test_a_changed_prompt_is_asked_about_once(keeps, said, store):
    check(store, answer="yes")
    calls = Store(store).status().usage.calls
    for options in ({}, {"offline": True}):
        with pytest.raises(ArgumentError, match=r"'Price\?.*--keep-corrections"):
            asking("Abusive?").run(ROWS, store, **options)
    assert Store(store).status().usage.calls == calls
    assert answers(asking("Abusive?"), store, keep_corrections=keeps) == {said}
    assert answers(asking("Abusive?"), store) == {said}
    assert answers(asking("Price?"), store) == {"yes"}
    assert answers(asking("Abusive?"), store, keep_corrections=not keeps) != {said}


def test_another_column_or_type_is_another_question_and_another_model_is_not(store):
    check(store, answer="yes")
    assert answers(asking("Abusive?", into="abusive"), store, "abusive") == {"no"}
    assert answers(asking("Into French", choices=None), store) == {"no"}
    model = rowpack.Model(answering(lambda row: "no"), version="2")
    other = Job("Price?\n{text}", model, choices=["yes", "no"])
    assert answers(other, store) == {"yes"}


def test_a_sheet_belongs_to_the_job_that_it_was_drawn_from(store):
    sheet = Store(store).review().to_pylist()
    asking("Abusive?").run(ROWS, store)
    Store(store).correct([row | {"answer": "yes"} for row in sheet])
    assert set(Store(store).answers()["answer"].to_pylist()) == {"no"}
    assert answers(asking("Price?"), store) == {"yes"}


def test_only_changed_or_ticked_rows_count(store):
    first, second, *rest = sheet = Store(store).review(10).to_pylist()
    with pytest.warns(UserWarning, match="nothing was saved"):
        assert Store(store).correct(sheet) == 0
    assert Store(store).correct([first | {"answer": "yes"}, second | {"checked": True}, *rest]) == 2
    run = asking("Price?").run(ROWS, store)
    assert run.scores is None and "8 rows of 10 still to check" in str(run)
    assert sum(row["answer_by"] == "person" for row in run.table) == 2
    Store(store).correct([row | {"checked": "x"} for row in rest])
    assert Store(store).scores()["answer"].accuracy.value == pytest.approx(0.9)


def test_an_unopened_sheet_changes_nothing_after_another_was_taken_back(store):
    sheet = Store(store).review()
    check(store, answer="yes")
    with pytest.warns(UserWarning, match="nothing was saved"):
        assert Store(store).correct(sheet, "ben") == 0


def test_a_sheet_of_the_first_release_has_only_the_rows_ids(store):
    first, second = (
        {name: value for name, value in row.items() if name != "checked"}
        | {"review_id": row["review_id"].partition("-")[0]}
        for row in Store(store).review(2).to_pylist()
    )
    assert Store(store).correct([first, second | {"answer": "yes"}]) == 1


SCHEMA = {"type": "object", "properties": {"v": {"type": "integer"}}, "required": ["v"]}


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ({"into": "v"}, "x"),
        ({"into": "v", "choices": [1, 2]}, "1"),
        ({"tags": {"v": int}}, "<v>1</v>"),
        ({"schema": SCHEMA}, '{"v":1}'),
    ],
)
def test_a_cleared_value_is_null(kind, said, tmp_path):
    job = Job("{text}", versioned(lambda messages: said), rows_per_prompt=1, **kind)
    job.run(ROWS[:2], tmp_path / "s")
    first, second = Store(tmp_path / "s").review().to_pylist()
    Store(tmp_path / "s").correct([first | {"v": None}, second | {"checked": "yes"}])
    assert [row["v"] for row in job.run(ROWS[:2], tmp_path / "s").table] == [None, second["v"]]
    assert Store(tmp_path / "s").scores()["v"].accuracy.value == 0.5


def test_a_text_is_listed_once_and_weighs_as_its_rows(tmp_path):
    rows = [{"text": "same"}] * 800 + [{"text": f"t {n}"} for n in range(200)]
    asking("Price?").run(rows, tmp_path / "s")
    sheet = Store(tmp_path / "s").review(50).to_pylist()
    assert [row["review_copies"] for row in sheet if row["text"] == "same"] == [800]
    ticked = [row | {"checked": "yes"} for row in sheet]
    Store(tmp_path / "s").correct([sheet[0] | {"answer": "yes"}, *ticked])
    accuracy = Store(tmp_path / "s").scores()["answer"].accuracy
    assert 0.18 < accuracy.low <= 0.2 <= accuracy.high + 1e-9 < 0.21


def test_a_draw_speaks_only_for_the_rows_that_were_there(store):
    sheet = [row | {"checked": "yes"} for row in Store(store).review(10).to_pylist()]
    grown = [*ROWS, *({"id": n, "text": f"new {n}"} for n in range(90))]
    asking("Price?").run(grown, store)
    Store(store).correct(sheet)
    assert "90 of the 120 rows were not there" in str(asking("Price?").run(grown, store))
    check(store, 20)
    assert Store(store).scores()["answer"].rows == 30


def test_a_review_of_a_busy_store_is_scored(store):
    with open_store(store, write=True):
        sheet = Store(store).review(10).to_pylist()
    Store(store).correct([row | {"checked": "yes"} for row in sheet])
    assert Store(store).scores()["answer"].rows == 10


def test_coders_are_kept_apart_and_a_disputed_row_is_no_truth(store):
    blind = Store(store).review(20, blind=True).to_pylist()
    assert {row["answer"] for row in blind} == {None}
    codes = {"ana": ["yes"] * 10 + ["no"] * 10, "ben": ["yes"] * 8 + ["no"] * 12}
    for coder, own in codes.items():
        Store(store).correct([r | {"answer": a} for r, a in zip(blind, own, strict=True)], coder)
    found = Store(store).agreement()
    assert found.among_coders["answer"] == rowpack.agreement(codes, list(codes))
    everyone = codes | {"model": ["no"] * 20}
    assert found.with_model["answer"] == rowpack.agreement(everyone, list(everyone))
    disputed = found.to_settle.to_pylist()
    assert [(row["text"], row["answer by ana"], row["answer by ben"]) for row in disputed] == [
        (row["text"], "yes", "no") for row in blind[8:10]
    ]
    run = asking("Price?").run(ROWS, store)
    assert run.scores.rows == sum(row["answer_by"] == "person" for row in run.table) == 18
    assert "2 rows on which the coders differ" in str(run)

    Store(store).correct([row | {"answer": "yes"} for row in disputed])
    settled = Store(store).agreement()
    assert (settled.among_coders, len(settled.to_settle)) == (found.among_coders, 0)
    assert Store(store).scores()["answer"].accuracy.value == pytest.approx(0.5)


def test_an_unnamed_check_is_not_replaced_in_silence(store):
    (row,) = Store(store).review(1).to_pylist()
    Store(store).correct([row | {"answer": "yes"}])
    with pytest.warns(UserWarning, match="replaces an earlier check of 1 row"):
        Store(store).correct([row | {"checked": "yes"}])


def test_a_check_lapses_with_its_attachment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"file": "a.png"}, {"file": "b.png"}]
    for row in rows:
        (tmp_path / row["file"]).write_bytes(b"\x89PNG" + row["file"].encode())

    def said(question):
        messages = [{"role": "user", "content": [question, {"type": "file", "path": "{file}"}]}]
        job = Job(messages=messages, model=versioned(lambda _: "no"), choices=["yes", "no"])
        return [row["answer"] for row in job.run(rows, "s", keep_corrections=True).table]

    said("Cat?")
    check("s", answer="yes")
    (tmp_path / "b.png").write_bytes(b"\x89PNG dog")
    assert said("Cat?") == said("A cat?") == ["yes", "no"]


def test_forgetting_a_row_erases_its_checks_and_draws(store):
    check(store)
    (gone,) = row_ids(Store(store).answers()[7:8], ["text"])
    Store(store).forget([ROWS[7]])
    with open_store(store, write=False) as opened:
        (draw,) = opened.reviews.draws()
    with closing(sqlite3.connect(store)) as db:
        checked = {row for (row,) in db.execute("SELECT row FROM checks")}
    assert checked == draw.population.keys() and len(checked) == 29 and gone not in checked


@pytest.mark.parametrize("name", ["check.xlsx", "check.csv"])
def test_a_sheet_keeps_ids_fits_long_texts_and_names_its_own_rows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"id": 7, "text": "long " * 9000}, {"id": 8, "text": "short"}]
    asking("Price?").run(rows, output="out.csv")
    CliRunner().invoke(
        app, ["review", "out.csv", "--keep", "id", "-o", name], catch_exceptions=False
    )

    def edit(row, value):
        if name.endswith("xlsx"):
            book = openpyxl.load_workbook(name)
            assert [cell.value for cell in book.active["C"]] == ["id", 7, 8]
            book.active.cell(row, 5, value)
            return book.save(name)
        lines = list(csv.reader((tmp_path / name).read_text("utf-8").splitlines()))
        lines[row - 1][4] = value
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            return csv.writer(file).writerows(lines)

    edit(3, "maybe")
    with pytest.raises(InputError, match="In row 3 "):
        Store("out.csv").correct(name)
    edit(3, "no")
    edit(2, "Yes")
    assert Store("out.csv").correct(name) == 1
    assert Store("out.csv").answers()["answer"].to_pylist() == ["yes", "no"]


EVERY_TYPE = {
    "words": "=1+1 and\n  R&D ",
    "number": 0.1 + 0.2,
    "whole": 3,
    "flag": False,
    "none": None,
    "region": "NA",
    "items": ["a, b", "c"],
    "inner": {"x": 1.0, "y": ["z"]},
}


@pytest.mark.filterwarnings("ignore:No row is changed")
@pytest.mark.parametrize("name", ["check.xlsx", "check.csv", "check.jsonl"])
def test_a_file_respells_no_answer(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    strings = {"type": "array", "items": {"type": "string"}}
    types = {"words": "string", "number": "number", "whole": "integer", "flag": "boolean"}
    fields = {name: {"type": kind} for name, kind in types.items()} | {
        "none": {"type": ["string", "null"]},
        "region": {"enum": ["NA", "EU"]},
        "items": strings,
        "inner": {"type": "object", "properties": {"x": {"type": "number"}, "y": strings}},
    }
    model = versioned(lambda messages: json.dumps(EVERY_TYPE))
    job = Job("{text}", model, schema={"type": "object", "properties": fields})
    before = job.run(ROWS[:1], "s").table[0]
    CliRunner().invoke(app, ["review", "s", "-o", name], catch_exceptions=False)
    assert Store("s").correct(name) == 0
    with open_table(name) as sheet:
        Store("s").correct([row | {"checked": "yes"} for row in sheet.table().to_pylist()])
    assert job.run(ROWS[:1], "s").table[0] == before | {"answer_by": "person"}


def test_an_empty_cell_of_a_blind_sheet_erases_nothing_that_was_not_coded(tmp_path):
    said = {"kind": "a", "size": 1, "why": "words"}
    tags = {"kind": ["a", "b"], "size": int, "why": str}
    job, store = (
        Job("{text}", versioned(answering(lambda _: said, "tags")), tags=tags),
        tmp_path / "s",
    )
    job.run(ROWS[:3], store)
    sheet = [row | {"checked": "yes"} for row in Store(store).review(2, blind=True).to_pylist()]

    def answered():
        table = job.run(ROWS[:3], store).table
        return [[table[row["review_row"] - 1][name] for name in said] for row in sheet]

    Store(store).correct([sheet[0] | {"kind": "b"}, sheet[1]], "ana")
    assert answered() == [["b", 1, "words"], [None, 1, "words"]]
    Store(store).correct([row | {"kind": "b", "size": 2} for row in sheet], "ben")
    assert len(Store(store).review(blind=True)) == 1
    (disputed,) = Store(store).agreement().to_settle.to_pylist()
    Store(store).correct([disputed | {"checked": "yes"}])
    assert answered() == [["b", 2, "words"], [None, 2, "words"]]
