"""Finding quotes in a text, whatever their case, their spacing and the shape of their marks."""

import re
import unicodedata
from collections.abc import Sequence

_MARKS = "\"'`´ʼ‘’‚‛“”„‟′″«»‹›「」『』＂＇"
_UNSEEN = "\xad\u200b\u2060\ufeff"
#: Python takes these for spaces, and Unicode does not.
_SEPARATORS = "\x1c\x1d\x1e\x1f"
_LETTER = "[0-9A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u052f\u1e00-\u1fff]"
#: Inside a word, a number or a negation, where no quote starts or ends.
_INSIDE = re.compile(
    f"(?<={_LETTER}){_LETTER}|(?<=[0-9])[.,][0-9]|(?<=[0-9][.,])[0-9]|(?<=[nN])['’][tT]"
)


def find_quotes(text: str, quotes: Sequence[str]) -> list[tuple[int, int] | None]:
    """Where each quote first stands. Marks around a whole quote need not be in the text."""
    parts = list(map(_folded, text))
    folded, origins = "".join(parts), [number for number, part in enumerate(parts) for _ in part]

    def find(quote: str) -> tuple[int, int] | None:
        found = re.finditer(re.escape(quote), folded) if quote.strip('"') else ()
        places = ((origins[each.start()], origins[each.end() - 1] + 1) for each in found)
        return next((p for p in places if not any(_INSIDE.match(text, at) for at in p)), None)

    plain = ("".join(map(_folded, quote)) for quote in quotes)
    return [find(q) or (find(q[1:-1]) if q[:1] == q[-1:] == '"' else None) for q in plain]


def _folded(character: str) -> str:
    if (character.isspace() and character not in _SEPARATORS) or character in _UNSEEN:
        return ""
    if character in _MARKS:
        return '"'
    return "".join(part.lower().upper() for part in unicodedata.normalize("NFD", character))
