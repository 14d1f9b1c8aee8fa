import bz2
import subprocess
import sys
import unicodedata
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import rowpack
from rowpack import InputError
from rowpack.tables import open_table, open_writer


def test_a_folder_a_pattern_and_a_list_are_one_table(read, save):
    save("Text;id\nc;x\n", "in/part-10.csv")
    save('{"id": 1, "text": "a", "n": 5}\n', "in/part-1.jsonl")
    save("", "in/part-2.csv")
    save("id,text\n", "in/part-3.csv")
    save("", "in/_SUCCESS")
    rows = [{"id": "1", "text": "a", "n": 5}, {"id": "x", "text": "c", "n": None}]
    assert read("in") == read("in/part-*") == rows
    assert read([Path("in/part-1.jsonl"), Path("in/part-10.csv")]) == rows


def test_a_file_that_lacks_the_prompts_column_is_named(read, save):
    save("text\na\n", "in/a.csv")
    save("body\nb\n", "in/b.csv")
    with pytest.raises(InputError, match=r"b\.csv lacks a column of 'text'"):
        read("in", ["text"])
    with pytest.raises(InputError, match="No table was found"):
        read("in/*.parquet")


@pytest.mark.parametrize("table", ["in", "in/*"])
def test_a_run_never_reads_its_own_files(table, save, serve):
    server = serve()
    job = rowpack.Job("{text}", server.model)
    save("text\na\n", "in/1.csv")
    job.run(table, output="in/out.csv")
    save("text\nb\n", "in/2.csv")
    save("text,answer\na,mine\n", "in/out.csv")
    with pytest.warns(UserWarning, match="out.edited.csv"):
        job.run(table, output="in/out.csv")
    assert job.run(table, output="in/out.csv").rows == len(server.requests) == 2


def test_folders_names_are_columns(read, serve):
    table = pa.table(
        {"text": ["a", "b", "c"], "year": [2025, 2026, 2026], "to": ["x/y", "07", None]}
    )
    pq.write_to_dataset(table, "lake", partition_cols=["year", "to"])
    assert read("lake", ["year"]) == table.to_pylist()
    assert read(ds.dataset("lake", partitioning="hive")) == table.to_pylist()
    with warnings.catch_warnings(action="error"):
        run = rowpack.Job("{text}", serve().model).run("lake", where="year=2026")
    assert run.table["answer"].to_pylist() == [None, "B", "C"]
    assert str(run).startswith("Read 3 files as one table")


def test_no_file_is_left_out_in_silence(read, save):
    save("text\na\n", "in/1.csv")
    save('{"text": "b"}\n', "in/2.jsonl.out")
    save(bz2.compress(b"text\nc\n"), "in/3.csv.bz2")
    save("text\nd\n", "far/4.csv")
    Path("in/4").symlink_to("../far")
    Path("in/circle").symlink_to(".")
    save('{"text": "e"}\n', "in/file-abc123")
    for name in ["more.txt", "README.md", "x.csv.rowpack", "x.csv.rowpack-wal"]:
        save("text\nf\n", f"in/{name}")
    assert [row["text"] for row in read("in")] == list("abcde")
    (left_out,) = open_table("in").left_out
    assert "more.txt" in left_out and left_out in open_table("in").notes


def test_a_summary_and_a_review_sheet_are_no_input(command, save, serve):
    save("text\na\n", "in/1.csv")
    flags = ["-p", "{text}", "-m", "m", "--base-url", serve().url, "--summary", "in/run.json"]
    for name in ("in/check.xlsx", "in/check.csv", "-"):
        assert command("run", "in", "-o", "out.csv", *flags).status == 0
        assert Path("out.csv").read_text().count("\n") == 2
        assert command("review", "out.csv", "-o", name).status == 0


@pytest.mark.parametrize("table", ["in", "in/*"])
@pytest.mark.parametrize(("name", "content"), [("a.csv", "text\na\n"), ("a.md", "a")])
def test_what_rowpack_wrote_beside_its_input_is_no_input(
    table, name, content, command, save, serve
):
    save(content, f"in/{name}")
    run = ["run", table, "-p", "{text}", "-m", "m", "--base-url", serve().url, "-o"]
    assert command(*run, "in/first.csv").status == 0
    command("status", "in/first.csv", "-o", "in/so-far.csv", "--calls", "in/calls.jsonl")
    command("report", "in/first.csv", "-o", "in/report.html")
    assert command(*run, "in/out.csv").status == 0
    assert Path("in/out.csv").read_text() == Path("in/first.csv").read_text()


def test_a_folder_of_outputs_is_read_whole(read, save, convert):
    for text in "abc":
        save("", "out/README.md")
        convert({"file": ["x.md"], "text": [text]}, f"out/{text}.csv")
    assert len(read("out", ["text"])) == 3
    save("text\nedited\n", "out/b.csv")
    assert len(read("out", ["text"])) == 3
    with open_writer("out/export.csv", (part := pa.table({"text": ["a"]})).schema) as writer:
        writer.write(part)
    assert len(read("out", ["text"])) == 3
    assert "export.csv" in open_table("out").left_out[0]
    assert len(read(list(Path("out").glob("*.csv")))) == 4


def test_documents_beside_a_table_about_them(read, save):
    save("Words.", "in/a.txt"), save("file,age\na,1\n", "in/meta.csv")
    with pytest.raises(InputError, match=r"meta\.csv lacks .* documents .* 'in/\*\.txt'"):
        read("in", ["text"])
    assert read("in/*.txt", ["text"]) == [{"file": "in/a.txt", "text": "Words."}]


def test_wide_files_are_matched_in_one_pass(read, save, monkeypatch):
    names = [f"c{number}" for number in range(300)]
    for name, header in [("in/1.csv", names), ("in/2.csv", map(str.upper, names))]:
        save(",".join(header) + "\n" + ",".join("1" * 300), name)
    folded, normalize = [], unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda *a: folded.append(a) or normalize(*a))
    assert read("in") == [dict.fromkeys(names, "1")] * 2
    assert len(folded) < 10 * len(names)


def test_finding_and_locating_load_no_arrow():
    names = "list_files, Located, json_records, target, csv_head, job_parts"
    code = f"import sys; from rowpack.tables import {names}; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
