import json
import logging
from pathlib import Path

import pytest

from standins.chat import Error
from standins.model import answering


@pytest.fixture
def run(command, serve, save):
    save("id,text\n1,good\n2,bad\n3,\n")

    def run(*more, server=serve(answering(str.lower))):  # noqa: B008
        model = ["-m", "m", "--base-url", server.url, "--price", "1000,1000"]
        return command("run", "in.csv", "-p", "{text}", "-o", "out.csv", *model, *more)

    return run


def summary():
    return json.loads(Path("summary.json").read_text())


def kept():
    return [path.read_text() for path in sorted(Path().glob("out.edited*"), reverse=True)]


def test_only_an_edited_output_is_kept(run, save):
    run()
    run("-p", r"Another prompt.\n{text}", "--into", "other")
    run()
    assert kept() == []
    for edit in ("first", "second"):
        save(edit, "out.csv")
        assert "was changed after rowpack wrote it, so it is kept as" in run().stderr
    assert kept() == ["first", "second"] and "good,good" in Path("out.csv").read_text()


def test_an_output_that_the_store_does_not_know_is_kept(run, save):
    save("mine", "out.csv")
    run()
    run("--store", "another")
    assert kept() == ["mine"]


def test_an_export_keeps_an_edited_output_too(run, command, save):
    run()
    save("mine", "out.csv")
    command("status", "out.csv", "-o", "out.csv")
    assert kept() == ["mine"]


def test_a_summary_and_the_status_agree(run, command, serve):
    faults = [Error(500)]
    server = serve(lambda seen: faults.pop() if faults else answering(str.lower)(seen))
    done = run("--choices", "good,fine", "--summary", "summary.json", server=server)
    written, status = summary(), json.loads(command("status", "out.csv", "--json").stdout)
    expected = {"state": "finished", "rows": 3, "answered": 1, "failed": 1, "skipped": 1}
    expected |= {"failures": {"misfit": 1}, "retries": 1, "stopped": None}
    assert done.status == 3 and written.items() >= expected.items()
    assert written["asked_again"] == {"misfit": 1}
    assert written["usage"]["cost"] == pytest.approx(
        (server.input_tokens + server.output_tokens) / 1000
    )
    assert all(status[key] == written[key] for key in written.keys() - {"notes"})


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--max-cost", 0], "max_cost"), ([], "auth"), (["-p", "{other}"], "bad_input")],
)
def test_why_a_run_stopped(flags, reason, run, command, serve):
    run("--summary", "summary.json", *flags, server=serve(lambda _: Error(401)))
    assert (summary()["state"], summary()["stopped"]["reason"]) == ("stopped", reason)
    if reason != "bad_input":
        status = json.loads(command("status", "out.csv", "--json").stdout)
        assert status["stopped"] == summary()["stopped"]


@pytest.mark.parametrize("name", ["in.csv", "out.csv", "out.csv.rowpack", "no/summary.json"])
def test_a_summary_replaces_nothing_else(name, run):
    assert run("--summary", name).status == 2
    assert [path.name for path in Path().iterdir()] == ["in.csv"]
    assert Path("in.csv").read_text().startswith("id,")


def test_the_log_and_the_bar(run, set_limits, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rowpack"), "handlers", [])
    set_limits(LOG_SECONDS=0)
    said = run("--verbose", "--choices", "good,fine", "-k", 1).stderr
    logging.getLogger("rowpack").setLevel(logging.NOTSET)
    assert " INFO Pack " in said and "1 answered, 0 failed, 0 to ask again" in said
    assert any("rows, $" in line and line.endswith("1 failed") for line in said.splitlines())


def test_a_files_name_cannot_command_the_terminal(command):
    said = command("run", "\x1b]0;x\x07\x9b.csv", "-p", "{text}").stderr
    assert "\ufffd]0;x\ufffd\ufffd.csv" in said


@pytest.mark.parametrize("words", ["", "run", "reparse", "auth", "auth login"])
def test_help_shows_no_type_beside_a_switch(words, command):
    shown = command(*words.split(), "--help").stdout
    assert b"--help" in shown and b"<bool>" not in shown
