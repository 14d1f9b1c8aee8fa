import csv

import openpyxl
import pytest

import rowpack
from rowpack import InputError, Job
from standins.command import rowpack as command
from standins.model import answering, versioned

LABELS = [f"=label_{n}" for n in range(77)]
pytestmark = pytest.mark.filterwarnings("ignore:The job changed")


def truth(text):
    return LABELS[int(text.split()[-1]) % 77]


def sloppy(text):
    number = int(text.split()[-1])
    return "no idea" if number == 7 else LABELS[0] if number % 5 == 0 else truth(text)


def tickets(size):
    return [{"text": f"ticket {n}", "label": truth(f"{n}")} for n in range(size)]


def test_a_run_with_a_truth_is_scored_and_reported(serve, tmp_path):
    rows = [
        *tickets(100),
        {"text": "<b>ticket</b> 105", "label": LABELS[1]},
        {"text": "t 1", "label": None},
    ]
    job = Job("Which?\n{text}", serve(answering(sloppy), temperature=0.5).model, choices=LABELS)
    run = job.run(rows, tmp_path / "s", truth="Label")
    assert run.scores.accuracy == rowpack.score(run.table, "answer", "label").accuracy
    assert (run.scores.rows, len(run.scores.wrong)) == (101, 21)
    assert "Accuracy 79.2%" in str(run)
    page = rowpack.report(tmp_path / "s").html()
    for words in (
        "79.2%",
        "The commonest mistakes",
        "&lt;b&gt;ticket",
        "Which?",
        "temperature",
        "lines",
    ):
        assert words in page
    assert "not recorded" not in page


def test_each_field_has_its_own_truth():
    model = answering(lambda row: {"n": row[-1], "kind": "a"}, "tags")
    job = Job("Which?\n{text}", model, tags={"n": int, "kind": ["a", "b"]})
    rows = [{"text": f"t {n}", "x": str(n), "y": "ab"[n % 2]} for n in range(4)]
    scores = job.run(rows, truth={"n": "x", "kind": "y"}).scores
    assert {name: each.accuracy.value for name, each in scores.items()} == {"n": 1, "kind": 0.5}
    with pytest.raises(rowpack.ArgumentError, match="--truth n=x"):
        job.run(rows, truth="x")


def test_a_review_in_a_workbook_wins_under_a_new_prompt(serve, tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *([row["text"]] for row in tickets(200))])
    url = serve(answering(sloppy)).url

    def run(prompt, *more):
        flags = ["-m", "m", "--base-url", url, "--choices", ",".join(LABELS), "-o", "out.jsonl"]
        return command("run", "in.csv", "-p", prompt, *flags, *more, cwd=tmp_path)

    run(r"Which?\n{text}")
    assert (
        command("review", "out.jsonl", "-n", 40, "-o", "check.xlsx", cwd=tmp_path).returncode == 0
    )
    book = openpyxl.load_workbook(tmp_path / "check.xlsx")
    rule, tick = book.active.data_validations.dataValidation
    assert [
        (cell.value, cell.data_type) for cell in book["Choices"][rule.formula1.split("!")[1]][0]
    ] == [(label, "s") for label in LABELS]
    assert book["Choices"][tick.formula1.split("!")[1]][0][0].value == "yes"
    header, *rows = book.active.iter_rows()
    assert [cell.value for cell in header] == [
        "review_row",
        "review_reason",
        "text",
        "answer",
        "checked",
        "review_id",
    ]
    assert [cell.value for cell in rows[0][:4]] == [8, "doubtful", "ticket 7", None]
    at_random = [row[3].value == truth(row[2].value) for row in rows if row[1].value == "random"]
    for row in rows:
        row[3].value, row[3].data_type, row[4].value = truth(row[2].value), "s", "yes"
    book.save(tmp_path / "check.xlsx")
    assert command("review", "out.jsonl", "-o", "check.xlsx", cwd=tmp_path).returncode == 2
    done = command("correct", "out.jsonl", "check.xlsx", cwd=tmp_path)
    assert "Saved 40 checked rows" in done.stderr

    done = run(r"Pick one.\n{text}", "--keep-corrections")
    assert done.returncode == 0
    assert f"Accuracy {sum(at_random) / 39:.1%}" in done.stderr and "on 39 rows" in done.stderr
    store = rowpack.Store(tmp_path / "out.jsonl")
    checked = [row for row in store.answers().to_pylist() if row["answer_by"] == "person"]
    assert len(checked) == 40 and all(row["answer"] == truth(row["text"]) for row in checked)
    assert (tmp_path / "out.jsonl").read_text().count('"person"') == 40
    assert not {row[0].value for row in rows[1:]} & set(store.review(40)["review_row"].to_pylist())


@pytest.mark.parametrize(
    ("answers", "said", "edit", "value"),
    [
        ({"choices": ["a", "b"], "multiple": True}, "a", {"answer": "b; a"}, ["b", "a"]),
        ({"tags": {"n": int, "s": str}}, "<n>1</n><s>x</s>", {"s": "R&amp;D </s>"}, "R&amp;D </s>"),
        (
            {"schema": {"type": "object", "properties": {"n": {"type": "integer"}}}},
            '{"n":1}',
            {"n": "4"},
            4,
        ),
    ],
)
def test_corrections_of_each_type(answers, said, edit, value, tmp_path):
    job, rows = (
        Job("Which?\n{text}", versioned(lambda messages: said), **answers),
        [{"text": "one", "t": "x"}],
    )
    job.run(rows, tmp_path / "s")
    store = rowpack.Store(tmp_path / "s")
    assert store.correct([row | edit for row in store.review(5).to_pylist()]) == 1
    other = Job("Which?\n{t}", job.model, **answers)
    for each in (job, other):
        run = each.run(rows, tmp_path / "s", keep_corrections=True)
        assert run.table[0][next(iter(edit))] == value


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"answer": "c"}, "not one of"), ({"review_id": "r1"}, "no row|several jobs")],
)
def test_a_bad_review_saves_nothing(edit, message, tmp_path):
    Job("Which?\n{text}", versioned(answering(lambda row: "a")), choices=["a", "b"]).run(
        tickets(3), tmp_path / "s"
    )
    store = rowpack.Store(tmp_path / "s")
    *good, last = store.review(3).to_pylist()
    with pytest.raises(InputError, match=message):
        store.correct([row | {"checked": "yes"} for row in (*good, last | edit)])
    assert "answer_by" not in store.answers().column_names


def test_a_tags_labels_come_from_a_file(tmp_path, monkeypatch):
    from rowpack.cli.job_flags import parse_tags_flag

    (tmp_path / "kinds.txt").write_text("a: the first\nb: the second\n")
    (tmp_path / "job.toml").write_text('prompt = "{text}"\n[tags]\nk = "@kinds.txt"\n')
    labels = {"a": "the first", "b": "the second"}
    assert Job.load(tmp_path / "job.toml").tags == {"k": labels}
    monkeypatch.chdir(tmp_path)
    both = {"k": labels, "m": [labels]}
    assert Job("{text}", tags={"k": "@kinds.txt", "m": ["@kinds.txt"]}).tags == both
    assert parse_tags_flag("k:@kinds.txt,m:[@kinds.txt]") == both


def test_a_summary_counts_the_rows_that_were_cut(tmp_path):
    model = rowpack.Model(answering(lambda row: "a"), version="1", context_tokens=1000)
    job = Job("{text}", model, choices=["a", "b"], too_long="truncate")
    run = job.run({"text": ["short", "long " * 9000]}, tmp_path / "s")
    assert "Cut to fit the model's context: 1 row." in str(run)
    assert rowpack.Store(tmp_path / "s").status().summary["truncated"] == 1
