import io
import sys
import zipfile

import openpyxl
import pytest

import rowpack
from rowpack.tables import document_text, open_table
from standins.model import answering, versioned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
JOB = rowpack.Job("Shout.\n{text}", versioned(answering(lambda row: str(len(row)))))


def pdf(*pages, trailer=""):
    """A page is a text, or None for a picture. A reader rebuilds the missing index."""
    picture = "q 9 0 0 9 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        drawn = picture if text is None else f"BT /F 9 Tf 9 99 Td ({text}) Tj ET"
        page = (
            f"/Parent 2 0 R/MediaBox[0 0 300 300]/Resources{font}/Contents {len(objects) + 2} 0 R"
        )
        objects += [f"<</Type/Page{page}>>", f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream"]
    body = "".join(f"{n} 0 obj\n{each}\nendobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def docx(body):
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        document = f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", document)
    return data.getvalue()


LOCKED = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
WORD = (
    "<w:p><w:r><w:rPr><w:b/></w:rPr><w:t>O</w:t></w:r><w:r><w:t>ne</w:t><w:br/><w:t>two</w:t></w:r>"
    "<w:del><w:r><w:delText>gone</w:delText></w:r></w:del></w:p>"
    "<w:tbl><w:tr><w:tc><w:p><w:ins><w:r><w:t>a &lt; b</w:t></w:r></w:ins></w:p>"
    "</w:tc></w:tr></w:tbl>"
)
FRENCH = "Le café était fermé, et nous étions très déçus.\nÀ bientôt."


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.txt", 'Friends, Romans,\n"countrymen.\n', 'Friends, Romans,\n"countrymen.\n'),
        ("a.TXT", FRENCH.replace("\n", "\r\n").encode("utf-8-sig"), FRENCH),
        ("a.txt", FRENCH.encode("utf-16"), FRENCH),
        ("a.txt", FRENCH.encode("cp1252"), FRENCH),
        ("a.txt", "", ""),
        ("a.md", "# One\n\ntwo", "# One\n\ntwo"),
        ("a.html", "<style>p{}</style><p><b>O</b>ne &amp;<script>x</script><p>é", "One &\n\né"),
        ("a.html", "<div>" * 400 + "deep", "deep"),
        ("a.docx", docx(WORD), "One\ntwo\n\na < b"),
        ("a.pdf", pdf("One", "two.", "Three"), "One\ntwo.\n\nThree"),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_a_document_is_a_row_alone_or_in_a_folder(save, name, content, text):
    file = save(content, f"in/{name}")
    for given in (file, "in", "in/*"):
        with open_table(given, wanted=["text"]) as source:
            assert source.table().to_pylist() == [{"file": file, "text": text}]


@pytest.mark.parametrize(
    "content", ["id\ttext\n1\ta\n2\tb\n", "text\na\nb\n", '{"text":"a"}\n' * 2]
)
def test_a_table_that_is_named_txt_stays_a_table(save, content):
    assert JOB.run(save(content, "in.txt")).rows == JOB.run("*.txt").rows == 2


def test_a_table_that_lacks_the_column_is_not_taken_for_a_document(save):
    with pytest.raises(rowpack.ArgumentError, match="comment"):
        JOB.run(save("id\tcomment\n1\ta\n", "in.txt"))


@pytest.mark.parametrize("name", ["gone.txt", "gone.pdf"])
def test_a_document_that_is_not_there_is_refused(folder, name):
    with pytest.raises(rowpack.InputError, match=f"There is no file {name}"):
        JOB.run(name)


def test_a_folder_with_a_table_is_that_table(save):
    save("text\na\n", "in/rows.csv"), save("Notes", "in/README.md")
    assert JOB.run("in").table["text"].to_pylist() == ["a"]


def test_a_file_with_no_text_fails_its_own_row(save):
    files = {
        "1.pdf": (pdf(None, None, "7"), "run OCR"),
        "2.pdf": (pdf("Secret", trailer=LOCKED), "is encrypted"),
        "3.pdf": (b"%PDF-1.4 cut", "is damaged"),
        "4.docx": (b"\xd0\xcf\x11\xe0" + bytes(99), "is encrypted"),
        "5.docx": (docx(WORD)[:-30], "is damaged"),
        "6.txt": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "text"),
        "10.pdf": (pdf(None, "Fine"), None),
    }
    for name, (content, _) in files.items():
        save(content, f"in/{name}")
    save("old", "in/minutes.doc")
    run = JOB.run("in", store="store")
    for row, (name, (_, why)) in zip(run.table.to_pylist(), files.items(), strict=True):
        assert (row["file"], row["answer_ok"]) == (f"in/{name}", why is None)
        assert why is None or (name in row["answer_err"] and why in row["answer_err"])
    assert "in/10.pdf: read without the pages" in str(run.notes)
    assert run.lacks_files and "Left out in/minutes.doc" in str(run.notes)
    assert rowpack.Store("store").answers().to_pylist() == run.table.to_pylist()


def test_a_trial_reads_only_its_own_files(save, monkeypatch):
    for number in range(5):
        save(f"<p>{number}", f"in/{number}.html")
    pages = []
    monkeypatch.setattr(document_text, "_from_html", lambda page: pages.append(page) or page)
    assert JOB.run("in", limit=2).answered == 2
    assert pages == ["<p>0", "<p>1"]


def test_a_missing_extra_is_named(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(rowpack.InputError, match=r"install \S+\[documents\]"):
        JOB.run(save(pdf("One"), "a.pdf"))


def test_a_workbook_leaves_a_long_text_out(save, command):
    save("word " * 7000, "in/long.txt"), save("short", "in/short.txt")
    assert "Left out 1 text too long" in str(JOB.run("in", output="out.xlsx").notes)
    command("status", "out.xlsx", "-o", "again.xlsx")
    for name in ("out.xlsx", "again.xlsx"):
        rows = list(openpyxl.load_workbook(name).active.values)
        assert [(row[1], row[3]) for row in rows[1:]] == [(None, True), ("short", True)]
