"""Finding quotes in a text, whatever their case, their spacing and the shape of their marks."""

import re
import unicodedata
from collections.abc import Sequence

_MARKS = "\"'`´ʼ‘’‚‛“”„‟′″«»‹›「」『』＂＇"
_UNSEEN = "\xad\u200b\u2060\ufeff"
#: Python takes these for spaces, and Unicode does not.
_SEPARATORS = "\x1c\x1d\x1e\x1f"
_PUNCTUATION = '".,;:!?-–—…。、，'
#: The scripts that set their words apart.
_SPACED = re.compile("[0-zÀ-\u0dff\u10a0-\u10ff\u1e00-\u1fff]")
#: Where no quote starts or ends: inside a number, a negation or a word. See `_outline`.
_INSIDE = re.compile(
    "(?<=0)[.,–]0|(?<=0[.,–])0|(?<=n)['’]t|(?<={L})[-\u2010\u2011]{L}|(?<={L}[-\u2010\u2011]){L}"
    "|(?<=[-−–.])(?<!{L}.)(?<!--|−−|––|[.][.])0|(?<={L})(?:(?<!w)|(?<={L}w)){L}|(?<=.)[mM]"
    "".format(L="[0antwm]"),
    re.DOTALL,
)


def find_quotes(text: str, quotes: Sequence[str]) -> list[tuple[int, int] | None]:
    """Where each quote first stands. Marks around a whole quote need not be in the text."""
    parts = list(map(_folded, text))
    folded, origins = "".join(parts), [number for number, part in enumerate(parts) for _ in part]

    outline = "".join(map(_outline, text))

    def find(quote: str) -> tuple[int, int] | None:
        found = re.finditer(re.escape(quote), folded) if quote.strip(_PUNCTUATION) else ()
        places = ((origins[each.start()], origins[each.end() - 1] + 1) for each in found)
        return next((p for p in places if not any(_INSIDE.match(outline, at) for at in p)), None)

    plain = ("".join(map(_folded, quote)) for quote in quotes)
    return [find(q) or (find(q[1:-1]) if q[:1] == q[-1:] == '"' else None) for q in plain]


def _outline(character: str) -> str:
    """0 is a digit, m or M a mark, w the "and" of Arabic or Hebrew, and a, n or t a letter."""
    is_mark = unicodedata.category(character)[0] == "M" and character < "\ufe00"
    if not (_SPACED.match(character) and (is_mark or character.isalnum())):
        return "M" if is_mark else character
    kinds = dict.fromkeys("0123456789", "0") | dict(zip("nNtT\u0648\u05d5", "nnttww", strict=True))
    return "m" if is_mark else kinds.get(character, "a")


def _folded(character: str) -> str:
    if (character.isspace() and character not in _SEPARATORS) or character in _UNSEEN:
        return ""
    if character in _MARKS:
        return '"'
    return "".join(part.lower().upper() for part in unicodedata.normalize("NFD", character))
