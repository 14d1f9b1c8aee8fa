import bz2
import subprocess
import sys
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import rowpack
from rowpack import InputError
from rowpack.tables import open_table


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
    with pytest.warns(UserWarning, match="Read 3 files"):
        run = rowpack.Job("{text}", serve().model).run("lake", where="year=2026")
    assert run.table["answer"].to_pylist() == [None, "B", "C"]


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


def test_wide_files_are_matched_in_one_pass(read, save, monkeypatch):
    names = [f"c{number}" for number in range(300)]
    for name, header in [("in/1.csv", names), ("in/2.csv", map(str.upper, names))]:
        save(",".join(header) + "\n" + ",".join("1" * 300), name)
    folded, normalize = [], unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda *a: folded.append(a) or normalize(*a))
    assert read("in") == [dict.fromkeys(names, "1")] * 2
    assert len(folded) < 10 * len(names)


def test_finding_and_locating_load_no_arrow():
    names = "list_files, locate, JsonReader, is_device, csv_head, job_parts"
    code = f"import sys; from rowpack.tables import {names}; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
