"""Finding quotes in a text, whatever their case, their spacing and the shape of their marks."""

import unicodedata
from collections.abc import Sequence

_MARKS = "\"'`´ʼ‘’‚‛“”„‟′″«»‹›「」『』＂＇"
_UNSEEN = "\xad\u200b\u2060\ufeff"
#: Python takes these for spaces, and Unicode does not.
_SEPARATORS = "\x1c\x1d\x1e\x1f"


def find_quotes(text: str, quotes: Sequence[str]) -> list[tuple[int, int] | None]:
    """Where each quote first stands. Marks around a whole quote need not be in the text."""
    parts = list(map(_folded, text))
    folded, origins = "".join(parts), [number for number, part in enumerate(parts) for _ in part]

    def find(quote: str) -> tuple[int, int] | None:
        start = folded.find(quote) if quote.strip('"') else -1
        return None if start < 0 else (origins[start], origins[start + len(quote) - 1] + 1)

    plain = ("".join(map(_folded, quote)) for quote in quotes)
    return [find(q) or (find(q[1:-1]) if q[:1] == q[-1:] == '"' else None) for q in plain]


def _folded(character: str) -> str:
    if (character.isspace() and character not in _SEPARATORS) or character in _UNSEEN:
        return ""
    if character in _MARKS:
        return '"'
    return "".join(part.lower().upper() for part in unicodedata.normalize("NFD", character))
