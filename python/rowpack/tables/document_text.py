"""The text of one document: plain text, a web page, a Word file or a PDF."""

import io
import threading
import zipfile
from collections.abc import Callable
from contextlib import closing
from typing import IO

from rowpack import limits
from rowpack.errors import InputError
from rowpack.storage import FileName, as_path, cause_of, label_of
from rowpack.tables.text import decoded, encoding_of

SUFFIXES = (".txt", ".md", ".html", ".htm", ".docx", ".pdf")

#: Markup that may lie inside a word. html-text would put a space on each side of it.
_INLINE = ("a", "abbr", "b", "em", "font", "i", "mark", "s", "small", "strong", "sub", "u")
#: How an encrypted Word file starts, and one in the format before 2007.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
#: PDFium must never run in two threads at once.
_PDFIUM = threading.Lock()


class Unreadable(Exception):
    """Why a document has no text, as the end of a sentence that starts with its name."""


def text_in(name: FileName, encoding: str | None, note: Callable[[str], None]) -> str:
    """With LF for its line ends. `note` is told of what may be wrong with it, or missing."""
    path = as_path(name)
    suffix = f".{path.name.rpartition('.')[2].lower()}"
    if suffix not in SUFFIXES:
        raise Unreadable("is not a .txt, .md, .html, .docx or .pdf file. Save it as one")
    try:
        with path.open("rb") as file:
            if suffix == ".pdf":
                text = _from_pdf(file, note)
            elif suffix == ".docx":
                text = _from_word(file)
            else:
                text = _decoded(file, encoding, note)
                text = _from_html(text) if suffix.startswith(".htm") else text
    except ModuleNotFoundError:
        raise InputError(
            f"Reading {label_of(name)} needs the extra documents. In rowpack's folder, run: "
            'pip install ".[documents]"'
        ) from None
    except OSError as error:
        raise Unreadable(f"cannot be read: {cause_of(error, name)}") from None
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # a damaged file can make a parser raise anything
        raise Unreadable(f"is damaged ({str(error)[:200]}). Open it, and save it again") from None
    if len(text) > limits.MAX_CELL:
        raise _too_long()
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _too_long() -> Unreadable:
    return Unreadable(f"is too large: the limit is {limits.MAX_CELL:,} characters. Divide it")


def _decoded(file: IO[bytes], given: str | None, note: Callable[[str], None]) -> str:
    if len(data := file.read(limits.MAX_LINE + 1)) > limits.MAX_LINE:
        raise _too_long()
    encoding = given or encoding_of(io.BytesIO(data))
    try:
        text = decoded(data, encoding)
    except ValueError as error:
        raise Unreadable(f"cannot be read: {error}, or pass --encoding") from None
    if "\0" in text or text.startswith(("%PDF-", "{\\rtf")):
        raise Unreadable("is not plain text. Save it as UTF-8")
    if not given and not encoding.startswith("utf"):
        note(f"read as {encoding}. If letters look wrong, pass --encoding")
    return text


def _from_html(page: str) -> str:
    import html_text
    from lxml import etree, html

    # By default, lxml drops whatever follows a very long text or some hundred unclosed tags.
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = etree.fromstring(page.strip().encode() or b"<html/>", parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise ValueError(fatal[0].message)
    if tree is None:
        return ""
    etree.strip_tags(tree, *_INLINE)
    return str(html_text.extract_text(tree))


def _from_word(file: IO[bytes]) -> str:
    """By way of HTML, which keeps line breaks, tables and footnotes."""
    import mammoth

    if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
        raise Unreadable("is encrypted, or in Word's old format. Save a .docx with no password")
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    if sum(part.file_size for part in parts if "/media/" not in part.filename) > limits.MAX_LINE:
        raise _too_long()
    page = mammoth.convert_to_html(
        file, convert_image=lambda _: [], include_embedded_style_map=False
    )
    text = _from_html(page.value)
    if not text and any("/media/" in part.filename for part in parts):
        raise Unreadable("holds only pictures. If it is a scan, run OCR on it first")
    return text


def _from_pdf(file: IO[bytes], note: Callable[[str], None]) -> str:
    import pypdfium2 as pdfium

    pages, pictures, size = [], 0, 0
    with _PDFIUM:
        try:
            document = pdfium.PdfDocument(file)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise Unreadable("is encrypted. Save a copy with no password") from None
            raise
        with closing(document):
            for page in document:
                with closing(page):
                    # PDFium gives a hyphen at a line's end as U+0002, and joins the lines.
                    text = page.get_textpage().get_text_bounded().replace("\x02", "-").strip()
                    pictures += not text and any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
                pages += [text] if text else []
                if (size := size + len(text)) > limits.MAX_CELL:
                    raise _too_long()
    if pictures > len(pages) or not pages:
        raise Unreadable("has no text on most of its pages. If it is a scan, run OCR on it first")
    if pictures:
        note("read without the pages that are only pictures. If those are scans, run OCR")
    # A blank line would end a paragraph, and a split would then cut a sentence in two.
    return "".join(page + ("\n\n" if page[-1] in ".!?。" else "\n") for page in pages).rstrip()
