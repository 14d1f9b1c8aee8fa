"""Which encoding a text file has. The core's detector knows the legacy ones."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from rowpack import _core, limits

_ASCII = bytes(range(128))
#: What the bytes of another encoding hardly ever spell by chance, as those of one word may.
_PUNCTUATION = r"[\u2013-\u20ac\U0001f300-\U0001faff]"
_ACCENT = r"[a-z][À-ſ]|[À-ſ][a-z]|[A-Z][À-Þ]|£\d|\d°"
#: Nor do they spell different letters of this many bytes in one line.
_SURE_BYTES = 20
_BALTIC = ("ąčęėįšųūž", "āčēģīķļņšūž")
#: The Baltic letters whose bytes are also Icelandic or Faroese letters.
_ALSO_NORDIC = set("ęįšųžķ")


def guess_encoding(blocks: Iterator[bytes]) -> str:
    """From blocks of whole lines. A file that is partly UTF-8 is taken for that.

    Reading then stops at its first other line, where any other guess would garble the good ones.
    """
    lines = next(blocks, b"")
    if (form := json.detect_encoding(lines)) != "utf-8":  # by a byte-order mark or zero bytes
        return form
    while lines.isascii() and 0 < len(lines) <= limits.MAX_LINE:
        lines = next(blocks, b"")
    guess = _core.guess_encoding(lines)
    if guess == "utf-8" or _is_mostly_utf8(lines):
        return "utf-8"
    is_wide = len("é".encode().decode(guess, "replace")) == 1  # there, such bytes are a word
    sign = re.compile(_PUNCTUATION if is_wide else f"{_PUNCTUATION}|{_ACCENT}")
    if any(_has_utf8(block, sign) for block in chain([lines], blocks)):
        return "utf-8"
    return "windows-1257" if guess == "Windows-1252" and _is_baltic(lines) else guess


def _is_mostly_utf8(lines: bytes) -> bool:
    """Lines that differ only in ASCII count once, since one short word may be valid by chance."""
    kinds = {line.translate(None, _ASCII) for line in lines.splitlines()} - {b""}
    valid = {line.encode().translate(None, _ASCII) for line in _utf8_lines(lines)}
    return 2 * len(valid) > len(kinds)


def _has_utf8(lines: bytes, sign: re.Pattern[str]) -> bool:
    return any(
        sign.search(line) or len("".join(set(line)).encode().translate(None, _ASCII)) >= _SURE_BYTES
        for line in _utf8_lines(lines)
    )


def _utf8_lines(lines: bytes) -> list[str]:
    """Those that are valid, and not plain ASCII."""
    texts = lines.decode(errors="replace").replace("\r", "\n").split("\n")
    return [text for text in texts if not text.isascii() and "\ufffd" not in text]


def _is_baltic(lines: bytes) -> bool:
    """The detector needs more than a few sentences for these. `ð` with `è` is in no language."""
    text = lines.translate(None, _ASCII).decode("cp1257", "replace").lower()
    letters = set(filter(str.isalpha, set(text)))
    is_odd = bool(letters & set("šž")) and not letters <= _ALSO_NORDIC
    return is_odd and any(letters <= set(alphabet) for alphabet in _BALTIC)
