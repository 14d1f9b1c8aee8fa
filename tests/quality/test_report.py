import csv
import json
import sqlite3
from contextlib import closing
from html.parser import HTMLParser

import pyarrow as pa
import pytest

import rowpack
from standins import command
from standins.chat import ChatServer
from standins.labeller import CHOICES, PROMPT, Labeller, label_of, tickets
from standins.model import answering, versioned

pytestmark = pytest.mark.filterwarnings("ignore:.*agreement is low")

MARKUP = """</td><script>alert(1)</script><img src=x onerror="alert('&amp;')">"""
SECTIONS = ["Agreement by position", "Answers", "Failures", "Spend"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def job_of(model, **more):
    return rowpack.Job(
        PROMPT, versioned(model), choices=CHOICES, rows_per_prompt=8, wire="tags", **more
    )


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.csv.rowpack"


def test_a_store_with_only_a_tuning(store, tmp_path):
    tuning = job_of(Labeller(limit=4, loss=0.5)).tune(tickets(64), store=store)
    report = rowpack.report(store)
    assert report.tuning == tuning
    tuning.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == report.html()
    page = Page(report.html())
    assert {"Cost against agreement", "Rows that disagree in tuning", *SECTIONS} <= set(page.texts)
    assert page.after("Rows per request") == "4"
    assert tuning.disagreements[0].text in page.texts


def test_a_store_with_only_a_run(store):
    model = answering(lambda row: "?" if "0 came" in row else label_of(row))
    run = job_of(model).run(tickets(100), store)
    page = Page(rowpack.report(store).html())
    for label in CHOICES:
        assert page.after(label) == str(sum(row["answer"] == label for row in run.table))
    assert (page.after("misfit"), page.after("Rows answered")) == ("10", "90")
    assert page.after("run") == str(run.usage.calls)
    assert "No audit or tuning has measured" in "".join(page.texts)


def test_a_store_with_everything(store):
    job = job_of(Labeller(limit=4, loss=0.5))
    tuning = job.tune(tickets(200), sample=64, store=store)
    run = job.run(tickets(200), store, audit=0.2)
    report = rowpack.report(store.with_suffix(""))
    assert (report.tuning, report.audit) == (tuning, run.audit)
    assert list(report.spend) == ["tune", "run", "audit"]
    assert sum(report.spend.values(), rowpack.Usage()) == rowpack.Store(store).status().usage
    assert {"Rows that disagree in the audit", str(run.audit)} <= set(Page(report.html()).texts)


def test_another_jobs_evidence_is_not_shown(store):
    job_of(Labeller()).tune(tickets(8), store=store)
    job_of(Labeller(), system="Be brief.").run(tickets(8), store)
    assert rowpack.report(store).tuning is None


def test_a_tuning_that_came_to_nothing_does_not_hide_the_run(store):
    job_of(Labeller()).run(tickets(8), store)
    with pytest.raises(rowpack.RunStopped):
        job_of(lambda messages: "?").tune(tickets(8), store=store)
    assert Page(rowpack.report(store).html()).after("Rows answered") == "8"


def test_text_stays_text_and_nothing_is_fetched(store):
    def model(messages):
        is_packed = "<row_1>" in messages[-1]["content"]
        return answering(lambda row: {MARKUP: f"{MARKUP}{is_packed}"}, "json")(messages)

    model.__qualname__ = MARKUP
    schema = {"type": "object", "properties": {MARKUP: {"type": "string"}, "x": {"type": "array"}}}
    job = rowpack.Job("{text}", versioned(model), schema=schema)
    table = [{"text": f"{MARKUP}\x1b{number}"} for number in range(20)]
    tuning = job.tune(table, sample=8, store=store)
    job.run(table, store, audit=1)
    for html in (rowpack.report(store).html(), tuning._repr_html_()):
        page = Page(html)
        assert any(text.startswith(f"{MARKUP}␛") for text in page.texts)
        assert not page.tags & {"script", "img", "link", "iframe", "a"}
        assert not page.attributes & {"src", "href", "onerror"}
        assert not any(sign in html for sign in ("url(", "@import", "://"))


def test_free_text_and_an_empty_table_make_a_page(store):
    job = rowpack.Job("{text}", versioned(answering(str.upper)))
    job.run(tickets(100), store)
    assert Page(rowpack.report(store).html()).after("(all different)") == "100"
    job.run(pa.table({"text": []}), store)
    assert Page(rowpack.report(store).html()).after("Rows answered") == "0"


def test_numbers_that_seldom_repeat_get_no_chart(store):
    def read(row):
        return {"order_number": 7000 + int(row), "stars": int(row) % 5}

    model = rowpack.Model(answering(read, "tags"), version="1")
    job = rowpack.Job("{n}", model, tags={"order_number": int, "stars": int}, wire="tags")
    job.run({"n": list(range(60))}, store)
    texts = Page(rowpack.report(store).html()).texts
    assert "stars" in texts and "7001" not in texts


def test_a_page_replaces_nothing_but_a_page(store, tmp_path):
    job_of(Labeller()).run(tickets(8), store)
    for path, message in [(store, "HTML file"), (tmp_path / "no" / "x.html", "no folder")]:
        with pytest.raises(rowpack.ArgumentError, match=message):
            rowpack.report(store).save(path)
    assert rowpack.Store(store).status().answered == 8


def test_a_missing_or_damaged_store_is_named(store):
    with pytest.raises(rowpack.ArgumentError, match="no store"):
        rowpack.report(store)
    job_of(Labeller()).tune(tickets(8), store=store)
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE reports SET data = '{}'")
    with pytest.raises(rowpack.StoreError, match="damaged"):
        rowpack.report(store)


def test_the_commands_tune_run_and_report(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["text", "label"])
        writer.writeheader()
        writer.writerows(tickets(80))
    with ChatServer(Labeller(limit=4, loss=0.5)) as server:
        job = ["in.csv", "-p", PROMPT, "--choices", "billing,delivery", "-o", "out.csv"]
        job += ["-m", "labeller", "--base-url", server.url, "--price", "1,4"]
        design = ["--truth", "label", "--sample", 40, "--sizes", "4,8", "--report", "tune.html"]
        tuned = command.rowpack("tune", *job, *design, "--json", cwd=tmp_path)
        assert (tuned.returncode, json.loads(tuned.stdout)["rows_per_prompt"]) == (0, 4)
        assert "expect about 78 calls" in tuned.stderr
        assert "--rows-per-prompt 4 " in tuned.stderr and "--store out.csv.rowpack" in tuned.stderr
        assert "Cost against accuracy" in (tmp_path / "tune.html").read_text("utf-8")
        ran = command.rowpack("run", *job, "-k", 4, "--audit", 0.1, cwd=tmp_path)
    assert "(40 from the store)" in ran.stderr and "Audit: 100.0% agreement" in ran.stderr
    assert command.rowpack("report", "out.csv", cwd=tmp_path).returncode == 0
    assert "Audited agreement" in (tmp_path / "out.csv.rowpack.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("day", {"2026-03-02": 70, "2026-03-09": 30}),
        ("day:month", {"2026-03": 100}),
        ("Shop", {"north": 75, "(empty)": 25}),
    ],
)
def test_the_page_opens_with_counts_by_group(by, groups, store):
    rows = [
        row | {"day": f"2026-03-{2 + n // 10:02}", "shop": "north" if n % 4 else None}
        for n, row in enumerate(tickets(100))
    ]
    job = job_of(Labeller())
    job.run(rows[:70], output=store.with_suffix(""))
    opened = rowpack.Store(store)
    opened.correct([row | {"checked": "yes"} for row in opened.review(40).to_pylist()])
    assert "corrected (95%)" in Page(rowpack.report(store).html()).texts
    job.run(rows, output=store.with_suffix(""))
    page = Page(rowpack.report(store, by=by).html())
    start = page.texts.index("all rows")
    shown = page.texts[start - len(groups) : start], page.texts[start + 1 :]
    assert dict(zip(shown[0], map(int, shown[1]), strict=False)) == groups
    assert start < page.texts.index("How far to trust the answers")
    assert "corrected (95%)" not in page.texts and "30 of the 100 rows" in "".join(page.texts)
    assert ("Beneath is the corrected" in "".join(page.texts)) == (by == "day")
    with pytest.raises(rowpack.ArgumentError, match="no date"):
        rowpack.report(store, by="shop:week")
