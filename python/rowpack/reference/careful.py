"""How runs and `reparse` read, in plain Python: thinking, values, tags, lines and the guard."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from rowpack.reference import (
    _BLANKS,
    _CASELESS,
    _NUMERIC_STRING,
    _SPACE,
    _SPACES,
    _SWALLOWED_CLOSER,
)

State = Literal["missing", "broken", "misfit", "unclear", "sound"]

# Thinking

_THINKING = [(f"<{name}>", f"</{name}>") for name in ("think", "thinking", "mm:think")]
_THINKING.append(("[THINK]", "[/THINK]"))
_ROW_MARKER = re.compile(rf"<{_SPACE}*+(/?){_SPACE}*+row[_-]?[0-9]([^>]*+)(>?)", _CASELESS)


def without_thinking(text: str, own: str = "") -> str:
    """The reply that follows any thinking. A thinking tag that `own` holds is left alone."""
    blocks = [pair for pair in _THINKING if pair[0] not in own and pair[1] not in own]
    rest = text
    while closers := [end for start, end in blocks if rest.lstrip(_BLANKS).startswith(start)]:
        rest = rest.partition(closers[0])[2].lstrip(_BLANKS)
    if rest != text:
        return rest
    # A chat template may have opened the block, so that only its end shows.
    for opener, closer in sorted(blocks, key=lambda pair: text.find(pair[1])):
        before, found, after = text.partition(closer)
        if found and opener not in before and not _is_inside_answer(before, after):
            return after.lstrip(_BLANKS)
    return text


def _is_inside_answer(before: str, after: str) -> bool:
    line_before = before.rpartition("\n")[2]
    line_after, _, next_line = after.partition("\n")
    marker = _ROW_MARKER.search(after)
    if marker and marker[3] and (marker[1] or _SWALLOWED_CLOSER.search(marker[2])):
        return True
    quotes = (re.sub(r"\\.", "", line).count('"') for line in (line_before, line_after))
    if re.match("[^<]*</", after) or all(count % 2 for count in quotes):
        return True
    number, restart, following = map(_leading_number, (line_before, line_after, next_line))
    return number is not None and restart != 1 and following == number + 1


def _leading_number(line: str) -> int | None:
    digits = re.match("0*([0-9]{1,10})(?![0-9])", line)
    return int(digits[1]) if digits and int(digits[1]) < 2**32 else None


# Values

_ENTITY = re.compile("&(amp|lt|gt|quot|apos|#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,7});")
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_WHITE = _SPACES + "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
_WHITE += "".join(map(chr, range(0x2000, 0x200B)))
_DRESS = _WHITE + "\"'`*“”\u2018\u2019«»「」"
_STOPS = ".。!\uff01,;"
_HEDGES = ["not", "no", "non", "never", "neither", "maybe", "wrong", "incorrect", "except"]
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[^,]*)?")


def decode(text: str) -> str:
    """`unescape`, and also `&#39;`, `&#x27;` and a text that is one CDATA section."""
    section = re.fullmatch(r"<!\[CDATA\[(.*)\]\]>", text.strip(_BLANKS), re.DOTALL)
    if section and "]]>" not in section[1]:
        return section[1]

    def character(entity: re.Match[str]) -> str:
        if (name := entity[1]) in _NAMED:
            return _NAMED[name]
        point = int(name[2:], 16) if name[1] in "xX" else int(name[1:])
        return chr(point) if 0 < point < 0xD800 or 0xDFFF < point <= 0x10FFFF else entity[0]

    return _ENTITY.sub(character, text)


def read_value(text: str, kind: type | Sequence[str]) -> Any:
    """The one `int`, `float`, `bool` or label that `text` plainly is, or None."""
    if not isinstance(kind, type):
        return _label(text, kind)
    plain = _undressed(text)
    if kind is bool:
        words = {"true": True, "yes": True, "false": False, "no": False}
        return words.get(plain.lower()) if plain.isascii() else None
    if _GROUPED.fullmatch(plain) and (kind is int or plain.count(",") > 1 or "." in plain):
        plain = plain.replace(",", "")
    if not (number := _NUMERIC_STRING.fullmatch(text) or _NUMERIC_STRING.fullmatch(plain)):
        return None
    if kind is float:
        return float(number[1]) if math.isfinite(float(number[1])) else None
    exact = Decimal(number[1]) if abs(float(number[1])) < 2**64 else Decimal("0.5")
    return int(exact) if exact == int(exact) and -(2**63) <= exact < 2**63 else None


def _undressed(text: str, more: str = "") -> str:
    return text.rstrip(_DRESS + more + _STOPS).lstrip(_DRESS + more)


def _fold(text: str) -> str:
    return text.strip(_WHITE).upper().lower()


def _bare(text: str) -> str:
    return _fold(_undressed(text.replace("\\_", "_"), "_()[]"))


def _words(bare: str) -> str:
    def joined(gap: re.Match[str]) -> str:
        is_sign = len(gap[0]) > 1 and re.match("-[0-9]", bare[gap.end() - 1 :])
        return gap[0] if is_sign or gap.start() == 0 or gap.end() == len(bare) else " "

    return re.sub(f"[-_{_WHITE}]+", joined, bare)


def _label(text: str, labels: Sequence[str]) -> str | None:
    def dressed(text: str) -> list[str]:
        if not (bare := _bare(text)):
            return []
        return [label for label in labels if _bare(label) == bare] or [
            label
            for label in labels
            if _words(bare) in (_words(_bare(label)), _words(_bare(label).rstrip("?\uff1f:")))
        ]

    found = [text] if text in labels else [each for each in labels if _fold(each) == _fold(text)]
    found = found or dressed(text)
    if not found and (titled := re.fullmatch("([^:\uff1a]*)[:\uff1a](.*)", text, re.DOTALL)):
        title = _words(_bare(titled[1]))
        words = title.split(" ")
        is_plain = (word.isalpha() and word not in _HEDGES and not dressed(word) for word in words)
        if len(words) <= 3 and all(is_plain) and not dressed(title):
            found = dressed(titled[2])
    return found[0] if len(found) == 1 else None


# Tags


def tag_values(text: str, tag: str) -> Iterator[str | None]:
    """What stands before each closer of a tag, or None for a closer that nothing opened."""
    name = re.escape(tag.lower()).replace("s", "[s\u017f]").replace("k", "[k\u212a]")
    either = rf"(</{_SPACE}*+{name}{_SPACE}*+>)|<{_SPACE}*+{name}(?:{_SPACE}[^<>]*+)?>"
    start = None
    for found in re.finditer(either, text, _CASELESS):
        if found[1]:
            yield None if start is None else text[start : found.start()].strip(_SPACES)
        start = None if found[1] else found.end()


def read_tag(text: str, tag: str) -> tuple[str | None, bool]:
    """A tag's first value, and whether another reading disputes it."""
    values = tag_values(text, tag)
    first = next((value for value in values if value is not None), None)
    return None if first is None else decode(first), any(value != first for value in values)


# Numbered lines

_LINE_BREAK = re.compile("\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029]")
_LINE_START = re.compile(
    r"^[ \t]*+(?:- )?+(\*\*)?+([0-9]++)(\*\*)?+([.):])?+((?(1)(?:\*\*)?+|(?(3)(?:\*\*)?+)))"
    r"(?(4)(?![0-9])|(?![^ \t\r\n]))",
    re.MULTILINE,
)


class Line(NamedTuple):
    number: int
    answer: str
    #: Lines with no number follow it.
    runs_on: bool


def pack_lines(rows: Sequence[str]) -> str:
    """Each row on one line, after its number."""
    lines = (_LINE_BREAK.sub(r"\\n", row) for row in rows)
    return "\n".join(f"{number} {line}" for number, line in enumerate(lines, 1))


def numbered_lines(text: str) -> Iterator[Line]:
    """Each line that starts with a number."""
    starts = list(_LINE_START.finditer(text))
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        room = text[start.end() : following.start() if following else None]
        if following is None:  # What follows a blank line or a closing fence is prose.
            ends = r"\n[ \t\r]*\n" + r"|\n```" * ("```" in text[: start.start()])
            room = re.split(ends, room, maxsplit=1)[0]
        line, _, more = room.partition("\n")
        answer = line.strip(_BLANKS)
        if start[1] and not (start[3] or start[5]):
            answer = answer.removesuffix("**").strip(_BLANKS)
        yield Line(int(start[2][:4000]), answer, bool(more.strip(_BLANKS)))


# The guard

_FILLERS = ("", "n/a", "none", "null", "-", "...")


def says_nothing(answer: str) -> bool:
    """Whether every value of an answer, be it text, tags or JSON, is empty or means "nothing"."""

    def is_empty(value: Any) -> bool:
        if isinstance(value, dict | list):
            return all(map(is_empty, value.values() if isinstance(value, dict) else value))
        return str(value).strip(_BLANKS).lower() in _FILLERS

    try:
        is_json = answer.startswith(("{", "["))
        return is_empty(json.loads(answer) if is_json else re.split("<[^<>]*>", answer))
    except ValueError:
        return False


def rows_in_doubt(
    states: Sequence[State], blanks: Sequence[bool], faults: Sequence[str], is_cut: bool
) -> int:
    """How many rows, from the first, may have a neighbour's answer."""
    found = [state not in ("missing", "broken") for state in states]
    # The rows that fit, as a string: "_" for one that says nothing, and "x" for one that does.
    pairs = zip(states, blanks, strict=True)
    fitting = "".join("_" if is_blank else "x" for state, is_blank in pairs if state == "sound")
    is_unfinished = not found[-1] and (not is_cut or "ended" in faults)
    if "stray" in faults or "conflict" in faults or is_unfinished:
        return len(states) * any(found)
    if states[-1] == "misfit" or (states[-1] == "sound" and re.fullmatch("x+_+", fitting)):
        return len(states) * any(state in ("unclear", "sound") for state in states)
    seen = "".join(" " if state == "missing" else "x" for state in states)
    if (gap := seen.rstrip().rfind(" ")) < 0:
        return 0
    count = len(states) if states[-1] == "missing" else gap
    return count * any(found[:count])
