"""The core's own reading and writing of files, against the in-memory parser and pyarrow."""

import datetime
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowpack
from reparse.test_batch_folders import answers, chat, jsonl, output_line, request_line
from rowpack.cli.direct import read_flags
from rowpack.cli.reparse import reparse as reparse_command
from rowpack.parsing.conforming import SchemaReader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NESTED = {
    "properties": {
        "x": {"type": "number"},
        "in": {
            "type": "array",
            "items": {
                "properties": {
                    "a": {"type": "string"},
                    "b": {"type": "array", "items": {"type": "boolean"}},
                }
            },
        },
    }
}


def table_of(rows):
    rng = random.Random(rows)
    texts = [answers(*(f"é{rng.randrange(n + 1)}" for _ in range(3))) for n in range(rows)]
    return pa.table(
        {
            "text": [None if rng.random() < 0.1 else text for text in texts],
            "n": pa.array(range(rows), pa.int32()),
            "x": [rng.choice([None, 0.1, 1e300, 2.0]) for _ in texts],
            "flag": [rng.choice([None, True, False]) for _ in texts],
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd", "data_page_version": "2.0", "data_page_size": 500},
        {"compression": "snappy", "use_dictionary": False, "row_group_size": 700},
        {"compression": "none", "dictionary_pagesize_limit": 900, "write_batch_size": 50},
        {"compression": "gzip"},
    ],
)
def test_parquet_however_it_was_written(options, reparse, set_limits):
    set_limits(WORKER_BYTES=3000)
    pq.write_table(table := table_of(2000), "in.parquet", **options)
    reparse("in.parquet --column text --m 3 --keep n,x,flag --threads 5")
    expected = rowpack.reparse(table["text"], m=3)
    output = pq.read_table("out.parquet")
    assert output.select(expected.column_names).equals(expected)
    assert output.select([0, 1, 2]).equals(table.drop_columns("text").take(expected["reply"]))


def test_a_damaged_parquet_file_is_named(command):
    pq.write_table(table_of(2000), "in.parquet")
    with open("in.parquet", "r+b") as file:
        file.seek(40)
        file.write(bytes(2000))
    done = command("reparse", "in.parquet", "--column", "text", "--m", 3)
    assert done.status == 2 and done.stderr.startswith("rowpack: in.parquet is damaged")


def test_a_kept_type_that_only_arrow_knows(reparse):
    days = [datetime.date(2030, 1, 2), None]
    pq.write_table(pa.table({"text": [answers(1, 2)] * 2, "day": days}), "in.parquet")
    assert reparse("in.parquet --column text --m 2 --keep day")[0]["day"] == sorted(
        days * 2, key=lambda day: day is None
    )


def test_the_same_bytes_from_any_number_of_threads(save, reparse, set_limits):
    set_limits(WORKER_BYTES=2000)
    texts = table_of(900)["text"].to_pylist()
    save(jsonl(*(output_line(f"r{n}", chat(text)) for n, text in enumerate(texts))), "in.jsonl")
    outputs = set()
    for threads in (1, 3, 40):
        reparse(f"in.jsonl --m 3 --threads {threads}")
        outputs.add(Path("out.parquet").read_bytes())
    assert len(outputs) == 1


def test_row_groups_have_true_statistics(save, reparse):
    words = ["b", "é" * 40, "a" * 70, "z" + "é" * 50]
    save(jsonl(*({"text": answers(words[n % 4])} for n in range(14))), "in.jsonl")
    reparse("in.jsonl --column text --m 50000 --suspect")
    file = pq.ParquetFile("out.parquet")
    assert file.num_row_groups == 2 and file.metadata.num_rows == 700_000
    for group in range(2):
        for index, column in enumerate(file.read_row_group(group).columns):
            values = column.drop_null().unique().to_pylist()
            stated = file.metadata.row_group(group).column(index).statistics
            assert stated.null_count == column.null_count
            assert stated.min <= min(values) and max(values) <= stated.max
            assert isinstance(stated.min, str) or [stated.min, stated.max] == [
                min(values),
                max(values),
            ]
    assert duckdb.sql(f"from 'out.parquet' where text = '{words[1]}'").shape[0] == 4


def test_nested_answers_in_every_format(save, command):
    items = [{"x": 1.0, "in": [{"a": 'é"', "b": [True, None]}, None, {"b": []}]}, {"in": []}, {}]
    items.append({"x": -0.5})
    texts = [json.dumps([{"row": row, **item} for row, item in enumerate(items, 1)]), "No."]
    save(jsonl(*({"text": text} for text in texts)), "in.jsonl")
    expected = rowpack.reparse(texts, m=4, schema=NESTED)
    assert pa.types.is_list(expected["in"].type.value_type["b"].type)
    for name in ("out.parquet", "out.json", "out.csv"):
        flags = "--column", "text", "--m", 4, "--schema", json.dumps(NESTED)
        assert command("reparse", "in.jsonl", *flags, "-o", name).status == 3
    assert pq.read_table("out.parquet").equals(expected)
    for other in (pl.read_parquet("out.parquet"), duckdb.read_parquet("out.parquet")):
        assert pa.table(other).to_pylist() == expected.to_pylist()
    assert json.loads(Path("out.json").read_text()) == expected.to_pylist()
    first = pl.read_csv("out.csv", infer_schema=False).row(0, named=True)
    assert (first["x"], json.loads(first["in"])) == ("1", expected["in"][0].as_py())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: "\ufeff" + "".join(json.dumps(row, indent=1) for row in rows),
        lambda rows: json.dumps({"data": rows}),
    ],
)
def test_json_documents(spell, pack, save, reparse, small_batches):
    labels = [f'{n} }}"{{\\' for n in range(40)]
    save(pack(spell([{"text": answers(label)} for label in labels]).encode()), "in.json")
    assert reparse("in.json --column text --m 1")[0]["text"] == labels


@pytest.mark.parametrize(("end", "words"), [("", "before the array is closed"), (",7]", "object")])
def test_a_damaged_document_stops(end, words, save, command):
    save('[{"text": "a"},\n{"text": "b"}' + end, "in.json")
    done = command("reparse", "in.json", "--column", "text", "--unpacked", "-o", "out.csv")
    assert done.status == 2 and "Line 2 of in.json" in done.stderr and words in done.stderr
    assert not Path("out.csv").exists()


def test_skipped_lines_are_numbered_in_their_own_files(save, reparse, small_batches):
    line = json.dumps({"text": "a"}) + "\n"
    for number, good in enumerate([1, 2, 50, 1]):
        save(line * good + "\n{\n" + line, f"in/{number}.jsonl")
    _, done = reparse("in --column text --unpacked")
    found = [line.split()[1:4:2] for line in done.stderr.splitlines()[:4]]
    assert found == [[str(n), f"in/{file}.jsonl"] for file, n in enumerate([3, 4, 52, 3])]


def test_python_is_asked_only_about_answers_that_may_not_fit(save, reparse, monkeypatch):
    number = {"anyOf": [{"type": "integer", "maximum": 5}, {"type": "null"}]}
    schema = {"properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"], "$defs": {"n": number}}
    plain = ['{"n": 1}', 'So: {"n": null}']
    texts = [*plain, '{"n": 6}', '{"n": "2"}', "{}", '{"n": 1, "n": 2}', '{"n": 1, "o": 1}', "No."]
    expected = rowpack.validate_column(texts, schema).to_pydict()
    asked, read = [], SchemaReader.read
    monkeypatch.setattr(SchemaReader, "read", lambda *call: asked.append(call[1]) or read(*call))
    save(jsonl(*({"text": text} for text in texts)), "in.jsonl")
    save(json.dumps(schema), "schema.json")
    columns, _ = reparse("in.jsonl --column text --unpacked --schema schema.json")
    assert {name: columns[name] for name in expected} == expected
    assert asked and not any(json.loads(text) in ({"n": 1}, {"n": None}) for text in asked)


def test_a_models_validators_run_on_every_block(save, small_batches):
    import pydantic

    class Answer(pydantic.BaseModel):
        n: int

        @pydantic.field_validator("n")
        @classmethod
        def doubled(cls, n):
            return 2 * n

    texts = [json.dumps([{"row": 1}, {"row": 2, "n": n}]) for n in range(30)]
    save(jsonl(*({"text": text} for text in texts)), "in.jsonl")
    table = rowpack.reparse_files("in.jsonl", column="text", m=2, schema=Answer).read_all()
    assert table.equals(rowpack.reparse(texts, m=2, schema=Answer)) and table["n"][3].as_py() == 2


def test_a_stream_may_be_left_unfinished(save):
    save(gzip.compress(jsonl(*[{"text": "a" * 999}] * 40_000).encode()), "in.jsonl.gz")
    code = "r = rowpack.reparse_files('in.jsonl.gz', column='text', m=1); r.read_next_batch()"
    subprocess.run([sys.executable, "-c", f"import rowpack; {code}"], check=True, timeout=120)


@pytest.mark.parametrize(
    "flags",
    [
        "in.jsonl --requests sent.jsonl --keep custom_id --file-column file -o out.parquet",
        'in.jsonl --unpacked --schema {"properties":{"a":{"type":"number"}}} -o out.csv',
        "in.csv --column text --m-column n --tags label --coerce -o out.jsonl",
        "in.parquet --column text --diagnose --keep x -o out.parquet",
    ],
)
def test_local_files_load_nothing_heavy(flags, save, convert):
    save(jsonl(output_line("a", chat(answers("a")))), "in.jsonl")
    save(jsonl(request_line("a", rowpack.pack(["x"]))), "sent.jsonl")
    convert(table_of(3), "in.csv"), convert(table_of(3), "in.parquet")
    start = [sys.executable, "-X", "importtime", "-m", "rowpack", "reparse"]
    lines = subprocess.run([*start, *flags.split()], capture_output=True, text=True).stderr
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in lines.splitlines()}
    assert "Wrote" in lines and "rowpack" in loaded
    assert not loaded & {"pyarrow", "typer", "pydantic", "rich", "numpy", "httpx", "sqlite3"}


@pytest.mark.parametrize(
    "line",
    [
        "a - b --m 3 --keep x --keep y,z -o - --unpacked --prefix --m --header-line 2 --no-quotes",
        "--tags a --tags b --bom in.csv",
    ],
)
def test_a_line_is_read_as_typer_reads_it(line):
    import typer.main

    from rowpack.cli.commands import app

    theirs = typer.main.get_command(app).commands["reparse"].make_context("", line.split()).params
    theirs = {
        name: list(it) or None if type(it) in (tuple, list) else it for name, it in theirs.items()
    }
    assert read_flags(reparse_command, line.split()) == theirs
    for mistake in ("--help", "--m 0", "--m x", "--nothing", "--m"):
        assert read_flags(reparse_command, f"{line} {mistake}".split()) is None
