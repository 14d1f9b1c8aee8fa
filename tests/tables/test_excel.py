import datetime as dt
import zipfile

import openpyxl
import pytest
from openpyxl.styles import Font

from rowpack import ArgumentError, InputError, limits
from rowpack.tables import open_table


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
    convert("in.xlsx", "out.xlsx")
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
    assert read("in.xlsx") == [{"Read me": "first"}]
    assert "--sheet" in open_table("in.xlsx").notes[0]
    for choice in [{"wanted": ["TEXT"]}, {"sheet": "Data"}, {"sheet": "3"}]:
        assert read("in.xlsx", **choice) == [{"text": "a"}]
    with pytest.raises(InputError, match="Its sheets are 'blank', 'notes', 'data'"):
        read("in.xlsx", sheet="other")


def test_a_formula_that_was_never_calculated_is_not_lost(read):
    book = workbook(data=[["id", "text"], [1, None], [2, "a"], [3, "=A4*2"]])
    book.active["B2"].font = Font(bold=True)
    book.save("in.xlsx")
    assert [row["text"] for row in read("in.xlsx")] == [None, "a", "=A4*2"]
    assert "never been calculated" in open_table("in.xlsx").notes[0]


def test_awkward_values_are_written_without_loss(convert, read):
    texts = ["bell\x07", "a\r\nb", "#N/A", "=1+1", "-5"]
    convert({"text": texts, "id": [2**60] * 5, "x": [0.1 + 0.2] * 5}, "out.xlsx")
    assert read("out.xlsx") == [{"text": t, "id": str(2**60), "x": 0.1 + 0.2} for t in texts]


def test_what_a_sheet_cannot_hold_is_refused_at_once(convert, set_limits):
    with pytest.raises(ArgumentError, match="Row 2 of the column 'text' is longer"):
        convert({"text": ["a", "x" * 32_768]}, "out.xlsx")
    set_limits(EXCEL_ROWS=3)
    with pytest.raises(ArgumentError, match="at most 2 rows"):
        convert({"text": ["a", "b", "c"]}, "out.xlsx")


def test_a_workbook_is_never_replaced_by_one_of_its_sheets(convert):
    workbook(data=[["text"], ["a"]], other=[["keep me"]])
    with pytest.raises(ArgumentError, match="It is the input"):
        convert("in.xlsx", "in.xlsx")


def test_damaged_and_oversized_workbooks(read, save, folder, set_limits):
    workbook(data=[["text"], ["a"]])
    with pytest.raises(InputError, match="is damaged"):
        read(save((folder / "in.xlsx").read_bytes()[:-99], "cut.xlsx"))
    with zipfile.ZipFile("in.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(3 * limits.MIB))
    set_limits(MAX_WORKBOOK=2 * limits.MIB)
    with pytest.raises(InputError, match="unpacks to 3 MiB, over the limit of 2 MiB"):
        read("in.xlsx")
