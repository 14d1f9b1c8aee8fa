"""How runs and `reparse` read a number, a boolean or a label, in plain Python."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from rowpack.reference.chars import NUMERIC_STRING, SPACES

#: `str`, `int`, `float`, `bool`, or labels.
Kind = type | Sequence[str]

_WHITE = SPACES + "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
_WHITE += "".join(map(chr, range(0x2000, 0x200B)))
_DRESS = _WHITE + "\"'`*“”\u2018\u2019«»「」"
_STOPS = ".。!,;"
_NARROW = {point: point - 0xFEE0 for point in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_NARROW |= {zero + n: 48 + n for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50) for n in range(10)}
_TITLES = re.compile(
    "answer|final answer|the answer is|label|category|class|classification|choice|result|output|"
    "response|prediction|verdict|rating|score|sentiment|intent|topic|"
    "antwort|réponse|respuesta|resposta|risposta|ответ|答案|回答"
)
_HEDGES = re.compile(
    "not|no|non|never|neither|false|wrong|incorrect|except|excluded|unlikely|maybe|perhaps|or"
)
_SECOND_THOUGHTS = re.compile("actually|wait|sorry|oops|correction|rather")
_NEGATION = re.compile("not|never|cannot|.*n't")
_PADDING = {"really", "quite", "exactly", "so", "at", "all", "sure", "true"}
_MAGNITUDE = re.compile(
    "(hundred|thousand|[mb]illion|trillion|dozen|lakh|crore|half|percent|k|m|mm|mn|mio|b|bn|mrd)s?"
)
_SIGN = "%‰百千万萬亿億"
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[^,]*)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.000")
_WORD = "[a-zA-Z0-9]"
_MARK = re.compile(rf"[,.;:!](?!{_WORD})|(?<!{_WORD})\(|(?<= )-(?= )|[\n)\]}}\u2013—。、]")
_MOST_MARKS = 8


def read_value(text: str, kind: Kind, name: str = "", is_item: bool = False) -> Any:
    """The one value that `text` gives to the field `name`, or to an item of its list; or None."""
    if not isinstance(kind, type):
        same = [text] if text in kind else [each for each in kind if _fold(each) == _fold(text)]
        if len(same) == 1:
            return same[0]
    text = _normal(text)
    value, head = _stated(text, kind, is_item)
    title, colon, rest = text.partition(":")
    title = _words(_bare(title))
    if (
        value is None
        and colon
        and title
        and (_TITLES.fullmatch(title) or title == _words(_bare(name)))
    ):
        value, head = _stated(rest, kind, is_item)
    return None if kind is int and _MAYBE_THOUSANDS.fullmatch(_undressed(head)) else value


def names_value(text: str, kind: Kind, besides: Any = None) -> bool:
    """Whether a value of this type stands anywhere in `text`."""
    said = tokens(_normal(text))
    if kind is bool:
        return any(f" {word} " in said for word, flag in _BOOLEANS.items() if flag != besides)
    if isinstance(kind, type):
        return kind is not str and bool(re.search("[0-9]", said))
    rivals = (tokens(_bare(label).rstrip("?:")) for label in kind if label != besides)
    return any(rival.strip() and rival in said for rival in rivals)


def _stated(text: str, kind: Kind, is_item: bool) -> tuple[Any, str]:
    """The value that is all of `text` or leads it, and how it is written."""
    marks = [mark.start() for mark in _MARK.finditer(text)][:_MOST_MARKS]
    for end in [len(text), *reversed(marks)]:
        head, rest = text[:end], text[end:]
        if (value := _whole(head, kind)) is not None:
            is_disputed = (
                _disputes(_bare(head), rest, kind in (int, float))
                or names_value(rest, kind, value)
                or (is_item and re.search("[,;|/&+、،؛\n]", rest))
            )
            return (None, "") if is_disputed else (value, head)
    return None, ""


def _disputes(value: str, remark: str, is_number: bool) -> bool:
    """Whether a remark takes back, denies or scales the value before it."""

    def words(text: str) -> list[str]:
        found = (word.strip("'").lower() for word in re.findall("[a-zA-Z0-9']+", text))
        return list(filter(None, found))

    def denies_value(clause: list[str]) -> bool:
        at = max((at for at, word in enumerate(clause) if _NEGATION.fullmatch(word)), default=-1)
        denied = clause[at + 1 :]
        return at >= 0 and ((at < 4 and {*denied} <= _PADDING) or [] != denied == words(value))

    clauses = re.split(r" - |[,.;:!?()[\]\n\u2013—。、]", remark.replace("\u2019", "'"))
    clauses = [clause for clause in clauses if re.search(f"{_WORD}|[{_SIGN}]", clause)] or [""]
    first = words(clauses[0]) or [""]
    is_scaled = any(map(_MAGNITUDE.fullmatch, first)) or {*_SIGN} & {*clauses[0]}
    is_denied = _HEDGES.fullmatch(first[0]) or any(map(denies_value, map(words, clauses)))
    return bool(
        first[0][:1].isdigit()
        or _SECOND_THOUGHTS.fullmatch(first[0])
        or (is_number and is_scaled)
        or (is_denied and not _HEDGES.fullmatch(value))
    )


def _whole(text: str, kind: Kind) -> Any:
    if not isinstance(kind, type):
        return _label(text, kind)
    plain = _undressed(text)
    if kind is bool:
        return _BOOLEANS.get(plain.lower()) if plain.isascii() else None
    if _GROUPED.fullmatch(plain) and (kind is int or plain.count(",") > 1 or "." in plain):
        plain = plain.replace(",", "")
    if not (number := NUMERIC_STRING.fullmatch(plain)):
        return None
    if kind is float:
        return float(number[1]) if math.isfinite(float(number[1])) else None
    exact = Decimal(number[1]) if abs(float(number[1])) < 2**64 else Decimal("0.5")
    return int(exact) if exact == int(exact) and -(2**63) <= exact < 2**63 else None


def _label(text: str, labels: Sequence[str]) -> str | None:
    bare = _bare(text)
    found = [label for label in labels if _bare(label) == bare] or [
        label
        for label in labels
        if _words(bare) in (_words(_bare(label)), _words(_bare(label).rstrip("?:")))
    ]
    return found[0] if bare and len(found) == 1 else None


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_NARROW))


def _undressed(text: str, more: str = "") -> str:
    return text.rstrip(_DRESS + more + _STOPS).lstrip(_DRESS + more)


def _fold(text: str) -> str:
    return text.strip(_WHITE).upper().lower()


def _bare(text: str) -> str:
    return _fold(_undressed(_normal(text).replace("\\_", "_"), "_()[]"))


def _words(bare: str) -> str:
    def joined(gap: re.Match[str]) -> str:
        is_sign = len(gap[0]) > 1 and re.match("-[0-9]", bare[gap.end() - 1 :])
        return gap[0] if is_sign or gap.start() == 0 or gap.end() == len(bare) else " "

    return re.sub(f"[-_{_WHITE}]+", joined, bare)


def tokens(text: str) -> str:
    return " ".join(["", *re.findall(rf"{_WORD}+|[^-_\\{_WHITE}]", _fold(text)), ""])
