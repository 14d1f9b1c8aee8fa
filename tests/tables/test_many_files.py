from pathlib import Path

import pytest

import rowpack
from rowpack import InputError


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
