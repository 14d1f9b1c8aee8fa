import csv
import shutil
from pathlib import Path

import polars as pl
import pytest

import rowpack
from standins.batch import BatchServer
from standins.model import answering, rows_of, versioned, write_reply
from standins.server import point_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXTS = ["He said “Fish &\r\n  <chips>” twice.", "Nothing here.", "Peace at last."]


def job(quote, prompt="Read.\n{text}", kind="quote", **options):
    model = answering(lambda row: {"proof": quote(row)}, "tags")
    return rowpack.Job(prompt, versioned(model), tags={"proof": kind}, **options)


def test_a_quote_is_the_rows_own_words_with_their_place():
    quotes = {"H": 'SAID "fish & <chips>"', "N": "", "P": "at last"}
    quoting = job(lambda row: quotes[row[0]])
    run = quoting.run({"text": TEXTS})
    assert list(run.table) == ["text", "proof", "proof_start", "answer_ok", "answer_err"]
    assert run.table["proof"] == ["said “Fish &\r\n  <chips>”", None, "at last"]
    assert (run.table["proof_start"], run.usage.calls) == ([3, None, 6], 1)
    frame = pl.DataFrame({"text": TEXTS}).select(rowpack.polars.run(quoting).struct.unnest())
    assert frame["proof_start"].to_list() == [3, None, 6]


def test_a_lone_rows_quote_has_no_entities():
    (row,) = job(lambda _: "r&amp;d").run([{"text": "Write R&amp;D."}]).table
    assert (row["proof"], row["proof_start"]) == ("R&amp;D", 6)


@pytest.mark.parametrize("quote", ["never said", "about war", "Title"])
def test_a_quote_that_is_not_the_rows_is_asked_again_and_then_fails(quote):
    run = job(lambda _: quote, "Is it about war? {text} Title: {b}").run(
        [{"text": "No.", "b": "c"}]
    )
    assert (run.table[0]["proof"], run.usage.calls) == (None, 2)
    assert run.table[0]["answer_err"].endswith(f"{quote!r}, which is not in the row's text")


@pytest.mark.parametrize(("stray", "asked_again"), [("invented", 1), ("three", 3)])
def test_a_neighbours_quote_puts_the_whole_pack_in_doubt(stray, asked_again):
    honest = answering(lambda row: {"proof": row}, "tags")

    def model(messages):
        if len(rows := rows_of(messages[-1]["content"])) < 3:
            return honest(messages)
        return write_reply(enumerate(({"proof": q} for q in [stray, *rows[1:]]), 1), "tags")

    run = rowpack.Job("Read.\n{text}", model, tags={"proof": "quote"}).run(
        {"text": ["one", "two", "three"]}
    )
    assert run.table["proof"] == ["one", "two", "three"]
    assert sum(run.asked_again.values()) == asked_again


def test_places_are_in_the_document_through_combine_and_explode():
    text = "One war here.\n\nNothing at all.\n\nA War, a peace."
    options = {"split": 16, "combine": "list", "explode": "why", "fields": {"why": "proof"}}
    quoting = job(
        lambda row: [w for w in ("war", "peace") if w in row.lower()] or "",
        kind="list[quote]",
        **options,
    )
    table = quoting.run({"text": [text]}).table
    assert table["why"] == ["war", "War", "peace"]
    assert table["why_start"] == [text.index(word) for word in table["why"]]


def test_pieces_and_quotes_go_through_a_batch(folder, monkeypatch, set_limits):
    set_limits(FIRST_PAUSE=0.01)
    asked = []

    def quote(row):
        asked.append(row)
        return {"proof": "invented" if len(asked) == 1 else row[-4:].upper()}

    with BatchServer(answering(quote, "tags")) as server:
        point_at(monkeypatch, "openai", server)
        monkeypatch.setenv("OPENAI_API_KEY", "stand-in-key-0123456789")
        options = {"tags": {"proof": "quote"}, "split": 12, "combine": "list"}
        batched = rowpack.Job("Read.\n{text}", "openai/gpt-6-luna", **options)
        run = batched.run({"text": ["Here is one\n\nHere is two"]}, store="store", batch=True)
    assert (run.table["proof"], run.table["proof_start"]) == ([["one", "two"]], [[8, 21]])


def test_the_review_and_the_report_show_a_quote_in_its_context(folder):
    job(lambda _: "WAR").run({"text": ["The <b> war is over.", "A war began."]}, store="store")
    sheet = rowpack.Store("store").review(2)
    assert set(sheet["proof_context"].to_pylist()) == {
        "The <b> [[war]] is over.",
        "A [[war]] began.",
    }
    assert "The &lt;b&gt; <mark>war</mark> is over." in rowpack.report("store").html()


def test_a_folder_of_speeches_from_the_command(serve, command, folder):
    def answer(row):
        found = [s.strip() for s in row.replace("\n", ".").split(".") if " war" in s]
        return {"war": bool(found), "proof": found[0].upper() if found else ""}

    server = serve(answering(answer, "tags"))
    shutil.copytree(Path(__file__).parents[2] / "examples" / "speeches", "speeches")
    arguments = [
        *("run", "speeches", "-p", "War?\n{text}", "--tags", "war:bool,proof:quote"),
        *("--split", 200, "--combine", "war=any,proof=first"),
        *("-m", "m", "--base-url", server.url, "-o", "speeches/war.csv"),
    ]
    assert command(*arguments).status == 0
    written, calls = Path("speeches/war.csv").read_text("utf-8"), len(server.requests)
    rows = list(csv.DictReader(written.splitlines(keepends=True)))
    assert [row["war"] for row in rows] == ["true", "false", "true"]
    for row in rows[::2]:
        assert row["text"][int(row["proof_start"]) :].startswith(row["proof"])
    assert command(*arguments).status == 0 and len(server.requests) == calls
    assert command("status", "speeches/war.csv", "-o", "-").stdout.decode() == written
