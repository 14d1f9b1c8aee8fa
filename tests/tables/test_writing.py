import csv
import datetime as dt
import errno
import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowpack import ArgumentError, OutputError, limits
from rowpack.tables import open_table, open_writer
from rowpack.tables.source import size_of

NAMES = [f"out.{end}" for end in ["csv", "csv.gz", "json", "jsonl.zst", "xlsx", "parquet", "arrow"]]
TABLE = pa.table({"text": ["a", "b"]})
TYPED = pa.table(
    {
        "id": pa.array([2**62, None]),
        "price": pa.array([Decimal("1.50"), None]),
        "ratio": pa.array([0.1, None], pa.float32()),
        "when": pa.array([dt.datetime(2024, 1, 2, 3, 4), None], pa.timestamp("ms", "UTC")),
        "kind": pa.array(["x", None]).dictionary_encode(),
        "tags": pa.array([["a", "b"], None]),
        "meta": pa.array([{"day": dt.date(2024, 1, 2)}, None]),
    }
)

FORMULAS = ["=1+1", "=SUM(A1:A9)", "+cmd|' /C calc'!A0", "-2+3+cmd|' /C calc'!A0", "@SUM(1,2)"]
FORMULAS += ["\t=1+1", " =A1", '=HYPERLINK("x","y")', "+1+1", "-2+3", "+A1", "-SUM(A1)"]
FORMULAS += ['+WEBSERVICE ("x")', "-[1]Sheet1!A1", "+a1", "-[b.xlsx]data!total", "-1+[1]s!b2"]
ORDINARY = ["-5", "+5", "-5.5%", "-1e5", "@name", "@name thanks!", "- item", "-", "=", "a=b"]
ORDINARY += ["+44 20 7946 0000", "+1-555-010-0100", "-- signed", "- item(s)", "+1 for this"]
ORDINARY += ["@al1", "- see image (attached)", "'tis", "'-5", "-wow!"]


def test_typed_formats_keep_every_type(convert):
    convert(TYPED, "out.parquet")
    convert("out.parquet", "out.arrow")
    assert pa.ipc.open_file("out.arrow").read_all().equals(pq.read_table("out.parquet"))
    assert pq.read_table("out.parquet").to_pylist() == TYPED.to_pylist()


def test_text_formats_spell_every_type(convert, read, folder):
    convert(TYPED, "out.csv")
    assert list(read("out.csv")[0].values()) == [
        *("4611686018427387904", "1.50", "0.1", "2024-01-02 03:04:00Z", "x"),
        *('["a", "b"]', '{"day": "2024-01-02"}'),
    ]
    convert(TYPED, "out.json")
    first, second = json.loads((folder / "out.json").read_text())
    assert list(first.values()) == [
        *(2**62, 1.5, 0.1, "2024-01-02 03:04:00Z", "x", ["a", "b"], {"day": "2024-01-02"})
    ]
    assert second == dict.fromkeys(first)


def test_dictionaries_that_differ_between_batches(convert, read):
    parts = [pa.array(part).dictionary_encode() for part in (["a", "b"], ["c", "a"])]
    convert(pa.table({"kind": pa.chunked_array(parts)}), "out.arrow")
    assert [row["kind"] for row in read("out.arrow")] == ["a", "b", "c", "a"]


@pytest.mark.parametrize("name", ["out.arrow", "out.parquet", "out.csv", "out.jsonl"])
def test_slices_of_string_views_are_not_written_with_the_whole_column(
    name, convert, read, folder, set_limits
):
    texts = [f"{number:0200}" for number in range(300)]
    frame = pl.DataFrame({"a": texts, "b": [[{"c": text}] for text in texts], "kind": "x"})
    frame.with_columns(pl.col("kind").cast(pl.Categorical)).write_ipc("in.arrow")
    set_limits(BATCH_BYTES=5000)
    assert len(list(open_table("in.arrow").batches())) < 40
    convert("in.arrow", name)
    assert (folder / name).stat().st_size < 2 * (folder / "in.arrow").stat().st_size
    assert [row["a"] for row in read(name)] == texts


def test_a_csv_comes_out_byte_for_byte(convert, save, folder):
    content = ',id,when,text\n0,007,1/2/24,"a, ""b"""\n1,1e5,NA, café \n'
    convert(save(content), "out.csv")
    assert (folder / "out.csv").read_bytes() == content.encode()
    convert({"a": ["é"], "b": [-1]}, "out.csv", bom=True, delimiter=";")
    assert (folder / "out.csv").read_bytes() == "a;b\né;-1\n".encode("utf-8-sig")


@pytest.mark.parametrize("name", [name for name in NAMES if "jsonl" not in name])
def test_a_table_with_no_rows(name, convert, read):
    convert(TABLE[:0], name)
    assert read(name) == []


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet", "in.arrow"])
def test_long_rows_are_read_in_small_batches(name, convert):
    convert({"text": ["x" * 100_000] * 300}, name)
    with open_table(name) as source:
        sizes = list(map(size_of, source.batches()))
    assert sum(sizes) > 30e6 and max(sizes) <= 2 * limits.BATCH_BYTES


@pytest.mark.parametrize("guard", [True, False])
def test_formulas_in_csv(guard, convert):
    writer = convert({"=A1": FORMULAS + ORDINARY}, "out.csv", guard_formulas=guard)
    with open("out.csv", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'" * guard + text for text in ["=A1", *FORMULAS]] + ORDINARY
    assert writer.guarded == guard * (len(FORMULAS) + 1)


def test_formulas_in_a_workbook_are_text_cells(convert):
    writer = convert({"text": FORMULAS + ORDINARY}, "out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (text, "s") for text in FORMULAS + ORDINARY
    ]
    assert writer.guarded == len(FORMULAS)
    convert({"text": ["=1+1"]}, "out.xlsx", guard_formulas=False)
    assert openpyxl.load_workbook("out.xlsx").active["A2"].data_type == "f"


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_formulas_are_left_alone_where_no_spreadsheet_reads(name, convert, read):
    assert convert({"text": ["=1+1"]}, name).notes == []
    assert read(name) == [{"text": "=1+1"}]


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupted_write_leaves_the_earlier_output(name, save, folder):
    save("earlier", name)
    with pytest.raises(KeyboardInterrupt), open_writer(name, TABLE.schema) as writer:
        writer.write(TABLE)
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(name, "earlier")]


@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_leaves_the_earlier_output(name, save, convert, folder, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    save("earlier", name)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OutputError, match=r"No space left.* Free some space.* unchanged"):
        convert(TABLE, name)
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(name, "earlier")]


def test_a_killed_writer_leaves_no_output_and_its_remains_are_cleared(convert, folder):
    script = """if True:
        import os, pyarrow as pa
        from rowpack.tables import open_writer
        with open_writer("out.csv", pa.schema({"a": pa.null()})):
            os._exit(9)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert [file.suffix for file in folder.iterdir()] == [".rowpack-partial"]
    convert(TABLE, "out.csv")
    assert os.listdir() == ["out.csv"]


def test_two_writers_do_not_disturb_each_other(convert, read):
    with open_writer("out.csv", TABLE.schema) as slow:
        convert({"text": ["quick"]}, "out.csv")
        slow.write(TABLE)
    assert read("out.csv") == TABLE.to_pylist()


def test_the_input_is_replaced_only_if_nothing_in_it_is_lost(save, convert, read):
    convert(save("id,text\n1,a\n"), "in.csv")
    assert read("in.csv") == [{"id": "1", "text": "a"}]
    with pytest.raises(ArgumentError, match="It is the input"):
        convert(save("A title\nid,text\n1,a\n"), "in.csv")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.xyz", "--output-format"),
        ("gone/out.csv", "There is no folder gone"),
        ("taken.csv", "It is a folder"),
        ("out.parquet.gz", "Only CSV, TSV and JSON can be compressed"),
    ],
)
def test_an_unusable_target_is_refused_before_any_row(name, message, folder):
    (folder / "taken.csv").mkdir()
    with pytest.raises(ArgumentError, match=message):
        open_writer(name, TABLE.schema)


def test_a_guarded_csv_reads_as_it_was_before(convert, read):
    convert({"=A1": FORMULAS + ORDINARY}, "out.csv")
    assert [row["=A1"] for row in read("out.csv")] == FORMULAS + ORDINARY


def test_awkward_parquet_files(convert, read, folder):
    cases = Path(__file__).with_name("cases")
    convert(cases / "int96.parquet", "out.csv")
    assert [r["valid_to"] for r in read("out.csv")] == [
        "9999-12-31 00:00:00",
        "0001-01-01 00:00:00",
    ]
    convert(cases / "required-field.parquet", "out.parquet")
    assert pq.read_table("out.parquet") == pq.read_table(cases / "required-field.parquet")
    convert(cases / "far-date.parquet", "out.csv")
    far = str(np.datetime64(16 * 10**17, "us").astype("M8[s]")).replace("T", " ")
    assert json.loads(read("out.csv")[0]["s"]) == {"at": far}


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx"])
def test_times_that_python_cannot_hold(name, convert, read):
    days = pa.array([2**31 - 1, 3_000_000, 0], pa.date32())
    spans = pa.array([2**62, 0, None], pa.duration("s"))
    convert(
        {"day": days, "days": pa.ListArray.from_arrays([0, 1, 2, 3], days), "span": spans}, name
    )
    first, second, third = read(name)
    assert [first["day"], second["day"]] == [
        str(np.datetime64(d, "D")) for d in (2**31 - 1, 3_000_000)
    ]
    assert first["day"] in str(first["days"]) and "1970-01-01" in str(third["days"])
    assert first["span"] == f"{2**62} s"


@pytest.mark.parametrize("most_bytes", [2000, 5000, 200_000])
def test_a_workbook_on_a_full_disk_gives_just_a_message(most_bytes, save):
    rows = 1 if most_bytes < 9999 else 5000
    save("text\n" + "".join(f"{os.urandom(40).hex()}\n" for _ in range(rows)))
    script = f"""
import resource, rowpack
from rowpack.tables import open_table, open_writer
source = open_table("in.csv")
resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes} - 999, -1))
try:
    open_writer("out.xlsx", source.schema()).write_all(source.batches())
except rowpack.OutputError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Free some space" in done.stdout and done.stderr == ""
