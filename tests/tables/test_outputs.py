"""One rule for every file that is written: what is not ours and unchanged is kept."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from rowpack import outputs
from rowpack.files import AtomicFile
from rowpack.outputs import OutputFile, Worth
from standins.command import rowpack
from standins.model import answering


@pytest.fixture
def run(command, serve, save):
    save("text,truth\na,A\nb,x\nc,C\n")

    def run(*more, table="in.csv", output="out.csv", server=serve()):  # noqa: B008
        model = ["-m", "m", "--base-url", server.url]
        return command("run", table, "-p", "{text}", "-o", output, *model, *more)

    return run


def kept():
    names = (path.name for path in Path().iterdir())
    return {n: Path(n).read_bytes() for n in names if outputs.without_kept_mark(n) != n}


def write(content, worth=Worth.EXTRACT, known=()):
    with OutputFile(Path("out.csv"), worth) as file:
        file.known_digests = known
        file.stream.write(content)


@pytest.mark.parametrize(
    "line",
    [
        "reparse out.csv.rowpack -o mine.csv",
        "reparse out.csv --column answer --unpacked --tags a -o mine.csv",
        "status out.csv -o mine.csv",
        "status out.csv --calls mine.csv",
        "score out.csv --truth truth --wrong mine.csv",
        "--summary mine.csv",
    ],
)
def test_each_command_keeps_a_persons_file_and_replaces_its_own(line, run, command, save):
    run()
    save("my work", "mine.csv")
    start = run if line.startswith("--") else command
    assert "mine.edited.csv" in start(*line.split()).stderr
    start(*line.split())
    assert kept() == {"mine.edited.csv": b"my work"}


def test_a_trial_keeps_a_finished_output_but_not_another_trial(run):
    run("--limit", 1)
    run("--sample", 2)
    run()
    finished = Path("out.csv").read_bytes()
    assert kept() == {}
    assert "holds a whole run" in run("--limit", 1).stderr
    assert kept() == {"out.finished.csv": finished}


def test_a_table_that_got_its_answers_in_place_is_still_the_users(run, command):
    run(output="in.csv")
    only_copy = Path("in.csv").read_bytes()
    assert kept() == {}
    command("status", "in.csv", "--calls", "in.csv")
    assert kept() == {"in.finished.csv": only_copy}


def test_a_run_in_place_keeps_an_original_that_was_not_utf8(run, save):
    save(original := "text\ncafé\n".encode("cp1252"))
    run(output="in.csv")
    assert kept() == {"in.original.csv": original}


def test_a_run_in_place_keeps_what_was_saved_meanwhile(run, serve, save):
    def answer(seen):
        save("text\nnew work\n")
        return answering(str.upper)(seen)

    run(output="in.csv", server=serve(answer))
    assert kept() == {"in.original.csv": b"text\nnew work\n"}


def test_a_store_knows_its_output_without_the_record(run, private_home):
    run()
    shutil.rmtree(private_home / "written")
    run("--into", "other")
    assert kept() == {}


def test_known_digests(save):
    save("released", "out.csv")
    write(b"new", Worth.FINISHED, [hashlib.sha256(b"released").hexdigest()])
    assert kept() == {}


def test_a_large_extract_is_never_read_again(monkeypatch):
    monkeypatch.setattr(outputs, "_HASHED_BYTES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "digest_of", None)
        write(b"one")
        write(b"two")
    Path("out.csv").write_bytes(b"TWO")
    os.utime("out.csv", (0, 0))
    write(b"three")
    assert kept() == {"out.edited.csv": b"TWO"}


def test_a_failed_write_leaves_the_earlier_file_in_place(save, monkeypatch):
    save("mine", "out.csv")
    monkeypatch.setattr(AtomicFile, "commit", lambda _: os.listdir("gone"))
    with pytest.raises(FileNotFoundError):
        write(b"new")
    assert os.listdir() == ["out.csv"] and Path("out.csv").read_text() == "mine"


def test_a_run_that_the_lock_refuses_leaves_the_summary_alone(run, serve):
    seen = []

    def answer(request):
        before = Path("run.json").read_bytes()
        flags = ["-p", "{text}", "-m", "m", "--base-url", server.url, "--summary", "run.json"]
        second = rowpack("run", "in.csv", "-o", "out.csv", *flags)
        seen.append((second.returncode, Path("run.json").read_bytes() == before))
        return answering(str.upper)(request)

    server = serve(answer)
    assert run("--summary", "run.json", "--limit", 1, server=server).status == 0
    assert seen == [(1, True)]
    assert json.loads(Path("run.json").read_text())["state"] == "finished"
