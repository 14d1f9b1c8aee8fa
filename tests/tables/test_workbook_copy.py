"""A workbook comes back as it went in, and a prompt gets its numbers with their units."""

import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

import rowpack
from rowpack.tables import open_table, open_writer
from rowpack.tables.units import with_unit

SAMPLE = Path(__file__).with_name("cases") / "hidden-links-formats.xlsx"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def parts(name):
    with zipfile.ZipFile(name) as archive:
        return {part: archive.read(part) for part in archive.namelist()}


@pytest.mark.parametrize(
    ("options", "is_copy"), [({}, True), ({"limit": 2}, False), ({"after": "text"}, False)]
)
def test_hidden_columns_formats_and_links(options, is_copy, serve):
    place = {"after": options.pop("after")} if "after" in options else {}
    job = rowpack.Job("{text}{price}", serve().model, **place)
    job.run(SAMPLE, output="out.xlsx", **options)
    sheet = openpyxl.load_workbook("out.xlsx").active
    columns = {cells[0].value: cells[1:] for cells in sheet.columns}
    assert [cell.value[:5] for cell in columns["answer"]] == ["FIRST", "SECON"]
    assert sheet.column_dimensions[columns["salary"][0].column_letter].hidden
    assert [(c.value, c.number_format) for c in columns["price"]] == [(10, '"$"0'), (10, '"¥"0')]
    assert bool(columns["page"][0].hyperlink) == is_copy


def test_formulas_charts_and_other_sheets_stay_even_in_place(serve):
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet("notes").write("A1", "keep me")
        sheet, bold = book.add_worksheet("data"), book.add_format({"bold": True})
        sheet.write("A1", "Title")
        sheet.write_row("B3", ["text", "n"], bold)
        sheet.write_row("B4", ["a <b> & \x07", 1])
        sheet.write("B6", " =1+1")
        sheet.write_formula("C6", "=C4*2", None, 2)
        sheet.write_blank("E4", None, bold)
        sheet.write_blank("J4", None, bold)
        (chart := book.add_chart({"type": "bar"})).add_series({"values": "=data!$C$4:$C$6"})
        sheet.insert_chart("K1", chart)
    before = parts("in.xlsx")
    rowpack.Job("{text}", serve().model).run("in.xlsx", output="in.xlsx")
    after = parts("in.xlsx")
    assert [name for name in before if before[name] != after[name]] == ["xl/worksheets/sheet2.xml"]
    sheet = openpyxl.load_workbook("in.xlsx")["data"]
    assert (sheet["C6"].value, sheet["D3"].value, sheet["D3"].font.b) == ("=C4*2", "answer", True)
    assert (sheet["D6"].value, sheet["D6"].data_type) == ("=1+1", "s")
    frame = pd.read_excel("in.xlsx", "data", header=2, engine="calamine").dropna(subset="text")
    assert (list(frame["n"]), list(frame["answer_ok"])) == ([1, 2], [True, True])
    assert frame["answer"][0].startswith("A <B> &")

    with open_table("in.xlsx", wanted=["text"]) as source:
        table = pa.Table.from_batches(source.batches())
        table = table.set_column(2, "answer", pa.array([0.5, None]))
        open_writer("out.xlsx", table.schema, source=source).write_all([table])
    sheet = openpyxl.load_workbook("out.xlsx")["data"]
    assert [sheet[cell].value for cell in ("D4", "D6", "C6")] == [0.5, None, "=C4*2"]


def test_a_sheet_with_a_prefix_and_no_addresses(serve):
    with zipfile.ZipFile("in.xlsx", "w") as archive:
        for name, content in parts(SAMPLE).items():
            if name.endswith("sheet1.xml"):
                content = re.sub(rb' r="\w+"', b"", re.sub(b"</?", rb"\g<0>x:", content))
                content = content.replace(b"xmlns=", b"xmlns:x=")
            archive.writestr(name, content)
    rowpack.Job("{text}", serve().model).run("in.xlsx", output="out.xlsx")
    assert list(pd.read_excel("out.xlsx")["answer"]) == ["FIRST", "SECOND"]


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet"])
def test_a_prompt_gets_units_and_the_output_keeps_numbers(name):
    with open_table(SAMPLE, wanted=["Price", "rate"], as_shown=True) as source:
        table = pa.Table.from_batches(source.batches())
        assert table["price"].to_pylist() == ["$10", "¥10"]
        assert table["rate"].to_pylist() == ["7.5%", "50.0%"]
        open_writer(name, table.schema, source=source).write_all([table])
        assert source.attach(pa.table({}), 0)["rate"].to_pylist() == [0.075, 0.5]
    frame = pd.read_excel(name) if name.endswith("xlsx") else pd.read_parquet(name)
    assert (list(frame["price"]), list(frame["rate"])) == ([10, 10], [0.075, 0.5])


@pytest.mark.parametrize(
    ("number", "code", "text"),
    [
        (0.07, "0%", "7%"),
        (0.0751, "0.0%", "7.51%"),
        (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "-$1,234.50"),
        (1200, "#,##0.00\\ [$€-407];[Red]-#,##0.00", "1,200.00 €"),
        (3, '0" kg"', "3 kg"),
        (5, '0"%"', "5%"),
        *((5, code, None) for code in ["General", "0.00", "#,##0_)", "0.00E+00", "# ?/?", "@"]),
        *((5, code, None) for code in ['0.0,,"M"', "(000) 000-0000", '[>9]0"k";0']),
    ],
)
def test_units(number, code, text):
    assert with_unit(number, code) == text
