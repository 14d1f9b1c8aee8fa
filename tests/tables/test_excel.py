import datetime as dt
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
import xlwt
from openpyxl.styles import Font

from rowpack import ArgumentError, InputError, limits
from rowpack.tables import open_table, open_writer


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("in.xlsx")
    return book


def values(name):
    return [list(row) for row in openpyxl.load_workbook(name).active.values]


def test_cells_keep_their_types(convert):
    rows = [
        ["id", "long", "amount", "day", "flag", "mixed", "text"],
        ["007", "12345678901234567890", 3, dt.datetime(2024, 1, 2), True, 5, "NA"],
        ["008", "1", 0.25, dt.datetime(2024, 1, 2, 3, 4), False, "five", "a\nb"],
        [None, None, None, None, None, dt.datetime(2020, 5, 6), " x "],
    ]
    workbook(data=rows)
    for table in ["in.xlsx", open_table("in.xlsx").take(range(3))]:
        convert(table, "out.xlsx")
        assert values("out.xlsx") == rows


def test_text_is_what_the_user_sees(convert, folder):
    book = workbook(data=[["id", "day", "n"], [7, dt.date(2024, 1, 2), 12345678901234]])
    book.active["A2"].number_format = "000"
    book.save("in.xlsx")
    convert("in.xlsx", "out.csv")
    assert (folder / "out.csv").read_text() == "id,day,n\n007,2024-01-02,12345678901234\n"


def test_a_title_a_margin_and_empty_rows(read):
    workbook(data=[["Reviews"], [], [None, "id", "text"], [None, 1, "a"], [" "], [None, 2, "b"]])
    assert read("in.xlsx") == [{"id": 1, "text": "a"}, {"id": 2, "text": "b"}]


def test_choosing_the_sheet(read):
    workbook(blank=[], notes=[["Read me"], ["first"]], data=[["text"], ["a"]])
    with pytest.raises(InputError, match=r"any of the sheets 'notes', 'data' .* --sheet"):
        read("in.xlsx")
    assert "--sheet" in open_table("in.xlsx", wanted=["text"]).notes[0]
    for choice in [{"wanted": ["TEXT"]}, {"sheet": "Data"}, {"sheet": "3"}]:
        assert read("in.xlsx", **choice) == [{"text": "a"}]
    with pytest.raises(InputError, match="Its sheets are 'blank', 'notes', 'data'"):
        read("in.xlsx", sheet="other")


def test_a_formula_that_was_never_calculated_is_not_lost(read):
    book = workbook(data=[["id", "text"], [1, None], [2, "a"], [3, "=A4*2"]])
    book.active["B2"].font = Font(bold=True)
    book.save("in.xlsx")
    assert [row["text"] for row in read("in.xlsx")] == [None, "a", "=A4*2"]


def test_awkward_values_are_written_without_loss(convert, read):
    texts = ["bell\x07", "a\r\nb", "#N/A", "=1+1", "-5", "_x000D_", "_x000D\r", "_x005F_x0041_"]
    convert({"text": texts, "id": [2**60] * 8, "x": [0.1 + 0.2] * 8}, "out.xlsx")
    assert read("out.xlsx") == [{"text": t, "id": str(2**60), "x": 0.1 + 0.2} for t in texts]


def test_what_a_sheet_cannot_hold_is_refused_at_once(convert, set_limits):
    with pytest.raises(ArgumentError, match="Row 2 of the column 'text' is longer"):
        convert({"text": ["a", "x" * 32_768]}, "out.xlsx")
    set_limits(EXCEL_ROWS=3)
    with pytest.raises(ArgumentError, match="at most 2 rows"):
        convert({"text": ["a", "b", "c"]}, "out.xlsx")


def test_a_workbook_is_never_replaced_by_some_of_its_rows(convert):
    workbook(data=[["text"], ["a"], ["b"]], other=[["keep me"]])
    with pytest.raises(ArgumentError, match="It is the input"):
        convert(open_table("in.xlsx", wanted=["text"]).take([0]), "in.xlsx")


def test_damaged_and_oversized_workbooks(read, save, folder, set_limits):
    workbook(data=[["text"], ["a"]])
    with pytest.raises(InputError, match="is damaged"):
        read(save((folder / "in.xlsx").read_bytes()[:-99], "cut.xlsx"))
    with zipfile.ZipFile("in.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(3 * limits.MIB))
    set_limits(MAX_WORKBOOK=2 * limits.MIB)
    with pytest.raises(InputError, match="unpacks to 3 MiB, over the limit of 2 MiB"):
        read("in.xlsx")


@pytest.mark.parametrize("name", ["strict.xlsx", "no-xl-folder.xlsx"])
def test_unusual_workbooks(name, read):
    assert read(Path(__file__).with_name("cases") / name) == [{"text": "fine"}]


def test_old_and_open_document_workbooks(read, convert):
    rows = [{"id": "007", "n": 3, "text": "café"}, {"id": "008", "n": 4, "text": "b"}]
    pd.DataFrame(rows).to_excel("in.ods", index=False, startrow=2, startcol=1)
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for number, row in enumerate([list(rows[0]), *(row.values() for row in rows)]):
        for column, value in enumerate(row):
            sheet.write(number, column, value)
    sheet.write_merge(1, 2, 3, 3, "both")
    book.save("in.xls")
    assert read("in.ods") == rows
    assert read("in.xls") == [row | {"column_4": "both"} for row in rows]
    with pytest.raises(ArgumentError, match=r"End it with .*\.xlsx"):
        convert("in.xls", "out.xls")


def test_a_merged_cell_belongs_to_each_of_its_rows(read):
    rows = [["shop", "text"], [], ["north", "a"], [None, "b"], [None, "c"], [None, "d"]]
    book = workbook(other=[], data=rows)
    book["data"].merge_cells("A1:A2")
    book["data"].merge_cells("A3:A5")
    book.save("in.xlsx")
    assert [row["shop"] for row in read("in.xlsx")] == ["north", "north", "north", None]
    assert "merged" in open_table("in.xlsx").notes[-1]


def test_shared_text_that_looks_like_a_code(read):
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet().write_column("A1", ["text", "_x000D_", "a\rb", "x005F_"])
    assert [row["text"] for row in read("in.xlsx")] == ["_x000D_", "a\rb", "x005F_"]


def test_the_sheet_keeps_its_name_and_gets_readable_widths(convert):
    workbook(Tickets=[["id", "a rather long header", "text"], [1, "a", "word " * 99]])
    convert(open_table("in.xlsx").take([0]), "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert sheet.title == "Tickets"
    assert [sheet.column_dimensions[letter].width for letter in "ABC"] == [10, 22, 60]


def test_two_tables_in_a_workbook(read):
    workbook(may=[["text"], ["a"]], june=[["id", "text"], [1, "b"]])
    with pytest.raises(InputError, match="any of the sheets 'may', 'june'"):
        read("in.xlsx", ["text"])
    workbook(data=[["id", "text"], [1, "a"], [], ["id", "text", "wave"], [2, "b", 2]])
    with pytest.raises(InputError, match="A second table starts on row 4"):
        read("in.xlsx", ["text"])


def test_open_document_files_and_their_merged_cells(read):
    assert read(Path(__file__).with_name("cases") / "plain.ods") == [
        {"text": "one"},
        {"text": "two"},
    ]
    rows = [{"shop": "north", "id": 1, "text": "a"}, {"shop": "north", "id": 2, "text": "b"}]
    pd.DataFrame(rows).set_index(["shop", "id"]).to_excel("in.ods", merge_cells=True)
    assert read("in.ods") == rows


def test_errors_and_formulas_with_no_result_are_faults():
    workbook(data=[["text", "other"], ["a", "#REF!"], ["#N/A", 1], ["=A2", 2]])
    for source in [open_table("in.xlsx"), open_table([Path("in.xlsx")]).take(range(3))]:
        faults = source.faults(pa.Table.from_batches(source.batches()), ["text"])
        assert list(faults) == [1, 2] and "#N/A" in faults[1] and "no result" in faults[2]


@pytest.mark.parametrize(("labels", "drop_downs"), [(3, 1), (20_000, 0)])
def test_a_drop_down_is_offered_if_it_fits(labels, drop_downs):
    table = pa.table({"answer": ["1"]})
    writer = open_writer("out.xlsx", table.schema)
    writer.style.choices = {"answer": list(map(str, range(labels)))}
    writer.write_all([table])
    assert openpyxl.load_workbook("out.xlsx").active.data_validations.count == drop_downs
