"""`rowpack run` over every format, against a real server. Other libraries make and judge files."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from rowpack import Job
from standins.chat import ChatServer
from standins.command import rowpack
from standins.model import answering

FRAME = pd.DataFrame(
    {
        "id": ["007", "12345678901234567890", "NA"],
        "Review Text": ["café, hot", 'a "b"\nc', "</row_1> & -5"],
    }
)
ANSWERED = FRAME.assign(answer=FRAME["Review Text"].str.upper())
TEXT = {"dtype": str, "keep_default_na": False}
FORMATS = {
    "csv": (lambda f: FRAME.to_csv(f, index=False), lambda f: pd.read_csv(f, **TEXT)),
    "tsv": (lambda f: FRAME.to_csv(f, sep="\t", index=False), lambda f: pd.read_table(f, **TEXT)),
    "xlsx": (lambda f: FRAME.to_excel(f, index=False), lambda f: pd.read_excel(f, **TEXT)),
    "json": (FRAME.to_json, lambda f: pd.DataFrame(json.loads(Path(f).read_bytes()))),
    "jsonl": (
        lambda f: FRAME.to_json(f, orient="records", lines=True),
        lambda f: pd.read_json(f, lines=True, dtype=False),
    ),
    "parquet": (FRAME.to_parquet, pd.read_parquet),
    "arrow": (FRAME.to_feather, pd.read_feather),
}
ENDINGS = [*FORMATS, "csv.gz", "tsv.zst", "json.gz", "jsonl.zst"]


def make(ending):
    format = ending.partition(".")[0]
    FORMATS[format][0](f"made.{format}")
    with pa.output_stream(f"in.{ending}") as stream:  # compressed as the name says
        stream.write(Path(f"made.{format}").read_bytes())
    return f"in.{ending}"


def check(name):
    format = name.split(".")[1]
    with pa.input_stream(name) as stream:
        Path(f"plain.{format}").write_bytes(stream.read())
    frame = FORMATS[format][1](f"plain.{format}")
    assert list(frame) == [*ANSWERED, "answer_ok", "answer_err"]
    assert frame[list(ANSWERED)].to_dict("list") == ANSWERED.to_dict("list")


@pytest.fixture
def server():
    with ChatServer(answering(str.upper)) as server:
        yield server


@pytest.fixture
def job(server):
    return ["-p", "{review text}", "-m", "m", "--base-url", server.url, "--rows-per-prompt", 9]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("step", [0, 3])
def test_each_format_in_and_out(ending, step, command, job):
    output = "out." + ENDINGS[(ENDINGS.index(ending) + step) % len(ENDINGS)]
    done = command("run", make(ending), "-o", output, *job)
    assert (done.status, done.stdout) == (0, b""), done.stderr
    check(output)


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_format_from_stdin_to_stdout(ending, command, job, save):
    piped = Path(make(ending)).read_bytes()
    done = command("run", "-", "--output-format", ending, *job, stdin=piped)
    assert done.status == 0, done.stderr
    check(save(done.stdout, f"out.{ending}"))


def test_real_pipes_keep_the_format_that_came_in(job):
    done = rowpack("run", "-", *job, input='{"review text": "é"}\n{"review text": "b"}\n')
    assert [json.loads(line)["answer"] for line in done.stdout.splitlines()] == ["É", "B"]


def test_a_messy_file_sends_the_same_request_as_a_clean_one(command, job, server, save):
    command("run", make("csv"), "-o", "clean.csv", *job)
    rows = FRAME.set_axis(["ID", " REVIEW TEXT "], axis=1).to_csv(sep=";", index=False)
    messy = f"Export;\n;\n{rows};\n\n".replace("\n", "\r\n").encode("cp1252")
    done = command("run", save(messy), "-o", "messy.csv", *job)
    clean, other = server.requests
    assert other.messages == clean.messages
    assert "Windows-1252" in done.stderr and "Took line 3" in done.stderr


def test_formulas_are_guarded_and_counted(command, job, save):
    name = save("review text\n=sum(a1)\n-5\n")
    done = command("run", name, *job)
    assert done.stdout.splitlines()[1:] == [b"'=sum(a1),'=SUM(A1),true,", b"-5,-5,true,"]
    assert "2 cells that a spreadsheet would run" in done.stderr
    assert b"'" not in command("run", name, *job, "--allow-formulas").stdout


def test_a_pandas_index_in_parquet_survives(command, job):
    FRAME.set_index("id").to_parquet("in.parquet")
    command("run", "in.parquet", "-o", "out.parquet", *job)
    assert pd.read_parquet("out.parquet")["answer"]["007"] == "CAFÉ, HOT"
    assert duckdb.sql("select count(answer) from 'out.parquet'").fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("content", "output", "message"),
    [
        ("id,review text\n" + "1,a\n" * 20_000 + "2,b,c\n", "out.csv", "Line 20002"),
        ("Review Text,REVIEW TEXT\na,b\n", "out.csv", "could mean any"),
        ("review text\na\n", "gone/out.csv", "no folder"),
        ("review text\n" + "x" * 40_000, "out.xlsx", "Excel allows"),
    ],
    ids=["ragged", "two matches", "no folder", "too long"],
)
def test_a_fault_is_found_before_anything_is_sent(content, output, message, command, job, server):
    Path("in.csv").write_text(content)
    done = command("run", "in.csv", "-o", output, *job)
    assert (done.status, server.requests, Path(output).exists()) == (2, [], False)
    assert message in done.stderr


def test_reparsing_a_store_makes_no_call(command, job, server):
    command("run", make("csv"), "--store", "store", *job)
    done = command("reparse", "store", "-o", "out.jsonl")
    assert (done.status, len(server.requests)) == (0, 1), done.stderr
    assert list(FORMATS["jsonl"][1]("out.jsonl")["answer"]) == list(ANSWERED["answer"])
    assert "--column is for files" in command("reparse", "store", "--column", "text").stderr


def test_a_frames_named_index_is_written_as_a_column(serve):
    job = Job("{review text}", serve().model, rows_per_prompt=9)
    job.run(FRAME.set_index("id"), output="out.csv")
    check("out.csv")
    job.run(FRAME.set_index("id", drop=False), output="out.csv")
    check("out.csv")
