"""CSV as people save it."""

import bz2
import csv
import gzip
import io
import random
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rowpack import ArgumentError, InputError, limits
from rowpack.tables import ReadOptions, as_text, find_column, open_table

CASES = Path(__file__).with_name("cases")
ROWS = [
    {"id": "007", "text": "Café was “great”, naïve staff", "when": "01/02/2024"},
    {"id": "12345678901234567890", "text": 'He said "no";\nthen left', "when": "NA"},
    {"id": "1.50", "text": "Fine", "when": ""},
]


def spelled(**dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(
        [ROWS[0], *(row.values() for row in ROWS)]
    )
    return text.getvalue()


CLEAN = spelled()
SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": spelled(delimiter="\t").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": spelled(delimiter=";"),
    "tabs": spelled(delimiter="\t"),
    "bars": spelled(delimiter="|"),
    "sep line": "sep=^\r\n" + spelled(delimiter="^"),
    "crlf": spelled(lineterminator="\r\n"),
    "all quoted": spelled(quoting=csv.QUOTE_ALL),
    "no last line end": CLEAN.rstrip("\n"),
    "title": "Customer reviews\n" + CLEAN,
    "title and gap": "Reviews, March\n\n" + CLEAN,
    "padded title": "Reviews;;\n;;\n" + spelled(delimiter=";"),
    "empty rows": "\n" + CLEAN.replace("1.50", ",,\n\n  \n1.50") + ",,\n\n",
    "separator at each end": spelled(lineterminator=",\n"),
    "copied from a chat": f"```csv\n{CLEAN}```\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 5),
    "zstd": pa.compress(CLEAN.encode("utf-16"), "zstd", asbytes=True),
    "everything": ("\ufeffsep=;\r\nTitle\r\n\r\n" + spelled(delimiter=";")).encode(),
}


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.txt"])
@pytest.mark.parametrize("way", SAVED)
def test_reads_the_same_however_it_was_saved(way, name, save, read):
    assert read(save(SAVED[way], name)) == ROWS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((word, "cp1252") for word in ["é", "£5", "it’s", "Größe", "São João", "5€", "¿Qué?"]),
        *((text, "cp1252") for text in ["naïve", "José paid £10 at 20°C", "più città è così"]),
        ("Obsługa była miła", "cp1250"),
        ("Hızlı kargo", "cp1254"),
        ("Ačiū už greitą pristatymą. Siuntinys vėlavo bet prekė veikia puikiai.", "cp1257"),
        ("Það er mjög gott veður í dag", "cp1252"),
        ("Доставка была очень быстрой, спасибо большое за помощь", "cp1251"),
        ("配送がとても早くて助かりました。ありがとうございます。", "cp932"),
    ],
)
def test_legacy_encodings(text, encoding, save, read):
    assert read(save(f"id;text\n1;{text}\n".encode(encoding))) == [{"id": "1", "text": text}]


@pytest.mark.parametrize("name", ["polish-1250.csv", "czech-1250.csv", "turkish-1254.csv"])
def test_other_latin_alphabets(name, read):
    assert read(CASES / name) == read(CASES / name, encoding=f"cp{name[-8:-4]}")


@pytest.mark.parametrize("block", [64, 1 << 20])
@pytest.mark.parametrize(
    ("usual", "odd", "encoding"),
    [("très déçu", "café", "cp1252"), ("Привет, как дела у вас?", "Пока", "cp1251")],
)
def test_lines_in_two_encodings_stop_it(usual, odd, encoding, block, save, read, set_limits):
    set_limits(BLOCK_BYTES=block)
    good, bad = f'1,"{usual}"\n'.encode(), f"2,{odd}\n".encode(encoding)
    with pytest.raises(InputError, match=r"Line 32 .* not valid utf-8, though line 2 is"):
        read(save(b"id,text\n" + good * 30 + bad))
    with pytest.raises(InputError, match=r"Line 2 .* not valid utf-8, though line 32 is"):
        read(save(b"id,text\n" + bad * 30 + good))


def test_short_words_in_utf8_outnumber_a_stray_line(save, read):
    with pytest.raises(InputError, match="Line 5 "):
        read(save("text\n张三\n李四\n王五\n".encode() + "赵六\n".encode("gbk")))


@pytest.mark.parametrize(
    ("text", "by_chance", "encoding"),
    [
        ("快递很快，质量也非常好，我们下次还会再来买的。", "ok么", "gbk"),
        ("配送がとても早くて助かりました。ありがとうございます。", "ﾅｶ", "cp932"),
        ("Доставка была очень быстрой и аккуратной", "Ні", "cp1251"),
        ("Obsługa była miła, przesyłka dotarła", "SPÓŁKA", "cp1250"),
    ],
)
def test_a_word_may_be_valid_utf8_by_chance(text, by_chance, encoding, save, read):
    assert by_chance.encode(encoding).decode()
    texts = [text, *[by_chance] * 3]
    name = save("\n".join(["text", *texts]).encode(encoding))
    assert [row["text"] for row in read(name)] == texts


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("end", ["", "4,d\n"])
def test_stray_quotes_do_not_join_numbered_rows(delimiter, end, read, save):
    name = save(f'id,text\n1,"a\n2,b\n3,c is 5"\n{end}'.replace(",", delimiter))
    with pytest.raises(InputError, match=r"Line 2 .* one row of 3 lines.* --no-quotes"):
        read(name)
    assert len(read(name, quotes=False)) == len(read(name, ragged="keep")) + 2


@pytest.mark.parametrize("cell", ["Hello\nWell, it came\nThanks, Bob", "It cost\n2,50 euros"])
def test_a_cell_may_have_a_comma_on_each_line(cell, read, save):
    assert read(save(f'id,text\n1,"{cell}"\n')) == [{"id": "1", "text": cell}]


@pytest.mark.parametrize("rest", ["Total,2\nMean,1", "Source,survey", "NA,It came late.\n3,c"])
def test_rows_after_a_gap_are_no_second_table(rest, read, save):
    assert len(read(save(f"id,text\n1,a\n2,b\n\n{rest}\n"), ["text"])) == 3 + rest.count("\n")


def test_a_second_table_in_a_workbook(read):
    book = openpyxl.Workbook()
    for row in [["id", "text"], [1, "a"], [], ["code", "meaning"], ["x", "c"]]:
        book.active.append(row)
    book.save("in.xlsx")
    with pytest.raises(InputError, match="A second table starts on row 4 "):
        read("in.xlsx", ["text"])
    assert len(read("in.xlsx", ["text"], ragged="keep")) == 3


def test_stray_quotes_do_not_join_rows(read, save):
    with pytest.raises(InputError, match=r"Line 2 .* one row of 3 lines.* --no-quotes"):
        read(CASES / "stray-quote.tsv")
    assert [row["id"] for row in read(CASES / "stray-quote.tsv", quotes=False)] == list("1234")
    assert read(save('id\ttext\n1\t"a\tb\nc"\n')) == [{"id": "1", "text": "a\tb\nc"}]


@pytest.mark.parametrize(
    ("content", "wanted", "line"),
    [
        ((CASES / "two-tables.csv").read_text(), ["text"], 8),
        ((CASES / "two-tables.csv").read_text(), [], 8),
        ("id,text\n1,a\n\nkey,text\n2,b\n", ["text"], 4),
        ("id,text\n" + "1,a\n" * 300 + "text,id\nb,2\n", ["text"], 302),
        ("id,text\n1,a\n2,b\n\ncode,meaning\nx,c\n", ["text"], 5),
        ("id,text\n" + "1,a\n" * 300 + ",\ncode,meaning\nx,c\n", [], 303),
    ],
)
def test_two_tables_in_a_file(content, wanted, line, read, save):
    with pytest.raises(InputError, match=f"A second table starts on line {line} "):
        read(save(content), wanted)


def test_only_our_own_guards_are_taken_off(read, save, convert):
    assert read(save("text\n'-5-3\n")) == [{"text": "'-5-3"}]
    convert("in.csv", "out.csv")
    assert read("out.csv") == [{"text": "'-5-3"}]
    convert({"text": ["-5-3"], "a_ok": [True], "a_err": [""]}, "out.csv")
    assert read(save(Path("out.csv").read_bytes(), "copy.csv"))[0]["text"] == "-5-3"
    assert read(save("text\n'-5-3\n", "out.csv")) == [{"text": "'-5-3"}]


def test_the_first_accent_may_be_far_down(save, read):
    name = save(("text\n" + ("x" * 999 + "\n") * 3000 + "café\n").encode("cp1252"))
    assert read(name)[-1] == {"text": "café"}
    assert "--encoding" in open_table(name).notes[0]


def test_a_wrong_encoding_names_the_line(save, read):
    with pytest.raises(InputError, match=r"Line 3 .* --encoding"):
        read(save(b"text\nplain\ncaf\xe9\n"), encoding="utf-8")


def test_line_ends_in_cells_are_kept_but_do_not_change_the_prompt(save, read):
    (row,) = read(save('id,text\r\n1,"a\r\nb"\r\n'))
    assert row["text"] == "a\r\nb"
    assert as_text(pa.array(["", row["text"]])[1:]).to_pylist() == ["a\nb"]


def test_one_column_may_hold_unquoted_separators(save, read):
    texts = ["Bad, very bad", "Good; cheap", "Slow, late, rude"]
    assert read(save("\n".join(["text", *texts]))) == [{"text": text} for text in texts]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("Reviews\n\nText\ngood\nbad\n", [{"Text": "good"}, {"Text": "bad"}]),
        ("Reviews, March\ntext\ngood\n", [{"text": "good"}]),
        ("Exported,2024-01-02\nid,text,stars\n1,ok,5\n", [{"id": "1", "text": "ok", "stars": "5"}]),
        ("Who,,What\nid,age,text\n1,9,ok\n", [{"id": "1", "age": "9", "text": "ok"}]),
        ("text\ngood\n\nslow,late\n", [{"text": "good"}, {"text": "slow,late"}]),
        # A value that is spelled like the wanted column does not make its row the header.
        ("id,kind\n1,text\n", [{"id": "1", "kind": "text"}]),
    ],
)
def test_the_wanted_columns_settle_the_header(content, rows, save, read):
    assert read(save(content), wanted=["text"]) == rows


def test_a_skipped_title_is_mentioned_and_can_be_overruled(save, read):
    name = save("Reviews\nid,text\n1,good\n")
    assert "Took line 2" in open_table(name).notes[0]
    assert read(name, header_line=3) == []
    assert read(save("1,good\n"), header_line=0) == [{"column_1": "1", "column_2": "good"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,text\n1,"a\nb"\n2,c,d\n', r"Line 4 of in.csv has 3 cells.* --ragged keep"),
        ("id,text\n1,a\n2\n", r"Line 3 of in.csv has 1 cell,.* --ragged skip"),
        ("text,id,text\na,1,b\n", r"Line 1 .* two columns 'text'.* --rename-duplicates"),
        ('id,text\n1,"open\n2,b\n', r"Line 2 .* never closed.* --no-quotes"),
        ('id,text\n1,"Big" deal\n', r"Line 2 .* after a closing quote.* --no-quotes"),
        ("", "in.csv is empty"),
        ("\n,,\n", "in.csv is empty"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged or cut short"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "protected by a password"),
        (random.Random(0).randbytes(5000), "not a table"),
        ("<!DOCTYPE html><p>Sign in", "web page"),
        (b"PAR1" + bytes(99), "damaged or cut short"),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_cause(content, message, save, read):
    with pytest.raises(InputError, match=message):
        read(save(content))


def test_the_flags_that_messages_name_settle_it(save, read):
    ragged = save("id,text\n1,a\n2,b,c\n3\n4,d\n")
    assert [row["text"] for row in read(ragged, ragged="keep")] == ["a", "b,c", "", "d"]
    assert [row["text"] for row in read(ragged, ragged="skip")] == ["a", "d"]
    assert read(save("a,a\n1,2\n"), rename_duplicates=True) == [{"a": "1", "a_2": "2"}]
    assert read(save('a,b\n1,"Big" deal\n'), quotes=False) == [{"a": "1", "b": '"Big" deal'}]


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"encoding": "nope"}, {"ragged": "x"}, {"header_line": -1}]
)
def test_bad_options(options):
    with pytest.raises(ArgumentError):
        ReadOptions(**options)


def test_a_missing_file_and_a_folder():
    with pytest.raises(InputError, match="There is no file gone"):
        open_table("gone.csv")
    with pytest.raises(InputError, match="No table was found"):
        open_table(".")


def test_limits(save, read, set_limits):
    assert len(read(save("id,text\n1," + "x" * 2_000_000))[0]["text"]) == 2_000_000
    set_limits(MAX_CELL=100_000, MAX_LINE=200_000)
    with pytest.raises(InputError, match=r"Line 2 .* cell longer than the limit"):
        read(save("id,text\n1," + "x" * (limits.MAX_CELL + 1)))
    with pytest.raises(InputError, match=r"Line 1 .* longer than the limit of 200,000"):
        read(save(gzip.compress(b"x" * limits.MIB) * 1000))  # 1 GB once unpacked
    with pytest.raises(InputError, match="limit of 16,384 columns"):
        read(save(",".join(f"c{n}" for n in range(20_000))))


def test_finding_a_column():
    assert find_column("review text", ["id", " Review\xa0 TEXT "]) == " Review\xa0 TEXT "
    assert find_column("text", ["Text", "text"]) == "text"
    with pytest.raises(ArgumentError, match="could mean any of the columns 'Text', 'TEXT'"):
        find_column("text", ["Text", "TEXT"])
    with pytest.raises(ArgumentError, match=r"are 'id', 'text'\. Did you mean 'text'"):
        find_column("txt", ["id", "text"])


CELL = st.text("ab,;\t|\"'\r\n é\\\x00\x85=")


@settings(derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck))
@given(cells=st.lists(st.tuples(CELL, CELL), max_size=5), name=st.sampled_from(["o.csv", "o.tsv"]))
def test_what_is_written_is_read_back(cells, name, convert, read):
    rows = [{"id": "first", "a": "", "b": ""}]
    rows += [{"id": str(number), "a": a, "b": b} for number, (a, b) in enumerate(cells)]
    convert(rows, name, guard_formulas=False)
    assert read(name) == rows
    with open(name, newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file, delimiter="," if name == "o.csv" else "\t")) == rows


def rows_by_the_standard_library(text, width):
    """Each row's line and its cells, or its line and None if it cannot be read."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield line, None
            continue
        if "".join(cells).strip():
            fits = len(cells) >= width and not "".join(cells[width:]).strip()
            yield line, cells[:width] if fits else None


@pytest.mark.parametrize("block", [1, 7, 1000])
def test_the_core_reads_rows_as_the_standard_library_does(block, save, set_limits):
    set_limits(BLOCK_BYTES=block)
    rng = random.Random(block)
    pieces = ['"', '"', '""', ",", ",", ",", "\n", "\n", "\r\n", "\r", "a", "é", " ", "\xa0", "\0"]
    options = ReadOptions(delimiter=",", header_line=1, encoding="utf-8")
    for _ in range(300):
        text = "a,b\n1,2\n" + "".join(rng.choices(pieces, k=40))
        found = []
        with open_table(save(text), options) as source:
            for rows, faults in source.rows_and_faults([0, 1]):
                values = zip(*(column.to_pylist() for column in rows.columns[1:]), strict=True)
                found += [(line, cells) for line, *cells in values]
                found += [(line, None) for line, _ in faults]
        assert sorted(found) == list(rows_by_the_standard_library(text, 2))[1:], text


def test_a_null_in_a_file_of_one_column_is_a_row(read, save):
    assert read(save('text\na\n""\n\nb\n')) == [{"text": text} for text in ["a", "", "b"]]
