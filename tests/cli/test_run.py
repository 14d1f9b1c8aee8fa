import json
import re

import pyarrow.parquet as pq
import pytest

from standins.chat import Error
from standins.command import rowpack
from standins.model import answering


@pytest.fixture
def run(tmp_path):
    """Run a command in a folder that holds in.csv, against a server if one is given."""
    (tmp_path / "in.csv").write_text("id,text\n007,good\n008,bad\n009,\n")

    def command(*arguments, server=None, **options):
        model = ["-m", "m", "--base-url", server.url] if server else []
        return rowpack(*arguments, *model, cwd=tmp_path, **options)

    return command


def test_a_run_then_a_rerun_then_its_store(run, serve, tmp_path):
    server = serve(answering(lambda row: {"loud": row.upper(), "n": len(row)}, "tags"))
    arguments = ["run", "in.csv", "-p", r"Shout.\n{text}", "--tags", "loud", "-o", "out.csv"]
    arguments += ["-k", "9", "--wire", "tags"]
    done = run(*arguments, server=server)
    assert (done.returncode, done.stdout) == (0, "")
    assert "3 rows: 2 answered, 0 failed, 1 skipped" in done.stderr
    assert (
        f"1 call, {server.input_tokens} input tokens, {server.output_tokens} output" in done.stderr
    )
    written = (tmp_path / "out.csv").read_text()
    assert (
        written
        == "id,text,loud,answer_ok,answer_err\n007,good,GOOD,true,\n008,bad,BAD,true,\n009,,,,\n"
    )

    assert "2 from the store" in run(*arguments, server=server).stderr
    status = run("status", "out.csv.rowpack", "-o", "so-far.csv", "--calls", "calls.parquet")
    assert "finished" in status.stdout and "2 answered" in status.stdout
    assert (tmp_path / "so-far.csv").read_text() == written
    assert pq.read_table(tmp_path / "calls.parquet")["size"].to_pylist() == [2]
    run("reparse", "out.csv.rowpack", "--tags", "n:int", "-o", "more.parquet")
    more = pq.read_table(tmp_path / "more.parquet").select(["id", "n"]).to_pydict()
    assert more == {"id": ["007", "008", "009"], "n": [4, 3, None]}
    assert len(server.requests) == 1


def test_a_pipe_in_and_out(run, serve, tmp_path):
    done = run("run", "-", "-p", "{a}", server=serve(), input='{"a": "x"}\n')
    assert json.loads(done.stdout) == {
        "a": "x",
        "answer": "X",
        "answer_ok": True,
        "answer_err": None,
    }
    assert (tmp_path / "stdin.rowpack").exists()


def test_failed_rows_give_status_3_and_their_reasons(run, serve):
    done = run("run", "in.csv", "-p", "{text}", "--choices", "good, fine", server=serve())
    assert done.returncode == 3
    assert "1 misfit: the answer 'BAD' is not one of the choices" in done.stderr
    assert "007,good,good,true," in done.stdout


def test_a_stop_gives_status_1_and_no_output(run, serve, tmp_path):
    done = run("run", "in.csv", "-p", "{text}", "-o", "out.csv", server=serve(lambda _: Error(401)))
    assert done.returncode == 1
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nope.csv", "-p", "{text}"], "no file nope.csv"),
        (["in.csv"], "--prompt-file"),
        (["in.csv", "-p", "{txt}"], "'id', 'text'"),
        (["in.csv", "-p", "{text}", "-k", "0"], "rows_per_prompt"),
        (["in.csv", "-p", "{text}", "-o", "no/out.csv"], "no/out.csv"),
        (["in.csv", "-p", "{text}", "-o", "a.csv", "--store", "a.csv"], "same file"),
        (["in.csv", "-p", "{text}", "--extra", "{oops"], "not valid JSON"),
        (["in.csv", "-p", "{text}", "--price", "cheap"], "0.4,1.6"),
    ],
)
def test_bad_usage_gives_status_2_and_leaves_nothing(arguments, words, run, serve, tmp_path):
    server = serve()
    done = run("run", *arguments, server=server)
    assert (done.returncode, server.requests) == (2, [])
    assert words in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_preview_needs_no_key_and_writes_nothing(run, tmp_path):
    (tmp_path / "ask.txt").write_bytes("Café?\r\n{text}\r\n".encode("utf-16"))
    done = run(
        "preview",
        "in.csv",
        "--prompt-file",
        "ask.txt",
        "-m",
        "openai/gpt-6-luna",
        "-o",
        "o.csv",
        "-k",
        "9",
        "--wire",
        "tags",
    )
    assert done.returncode == 0
    assert "Café?" in done.stdout and "<row_2>\nbad\n</row_2>" in done.stdout
    assert "$0.000" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ask.txt", "in.csv"]


def test_a_batch_is_previewed_at_its_share_of_your_own_price(run, serve):
    def cost(*more):
        arguments = ["preview", "in.csv", "-p", "{text}", "--price", "9000,9000", "--batch", *more]
        return float(re.search(r"\$([\d.]+)", run(*arguments, server=serve()).stdout)[1])

    assert cost("--batch-factor", "0.5") == pytest.approx(cost() / 2, abs=0.01)


def test_a_missing_key_is_bad_usage_even_with_stored_answers(run, serve, tmp_path, monkeypatch):
    server = serve()
    arguments = [
        "run",
        "in.csv",
        "-p",
        "{text}",
        "-o",
        "out.csv",
        "--key-env",
        "OUR_KEY",
        "-k",
        "9",
    ]
    monkeypatch.setenv("OUR_KEY", "a-key-for-the-stand-in")
    assert run(*arguments, server=server).returncode == 0
    monkeypatch.delenv("OUR_KEY")
    (tmp_path / "in.csv").write_text("text\ngood\nnew\n")
    done = run(*arguments, server=server)
    assert (done.returncode, len(server.requests)) == (2, 1)
    assert "OUR_KEY" in done.stderr
