"""How runs and `reparse` read, in plain Python: entities, tags, lines and the guard."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from rowpack.reference.chars import BLANKS, CASELESS, SPACE, SPACES
from rowpack.reference.values import Kind, names_value, tokens

State = Literal["missing", "broken", "misfit", "unclear", "sound"]

# Entities

_ENTITY = re.compile("&(amp|lt|gt|quot|apos|#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,7});")
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


def decode(text: str) -> str:
    """`unescape`, and also `&#39;`, `&#x27;` and a text that is one CDATA section."""
    section = re.fullmatch(r"<!\[CDATA\[(.*)\]\]>", text.strip(BLANKS), re.DOTALL)
    if section and "]]>" not in section[1]:
        return section[1]

    def character(entity: re.Match[str]) -> str:
        if (name := entity[1]) in _NAMED:
            return _NAMED[name]
        point = int(name[2:], 16) if name[1] in "xX" else int(name[1:])
        return chr(point) if 0 < point < 0xD800 or 0xDFFF < point <= 0x10FFFF else entity[0]

    return _ENTITY.sub(character, text)


# Tags


def tag_values(text: str, tag: str) -> Iterator[tuple[str | None, bool]]:
    """What stands before each closer of a tag, or None for a closer that nothing opened; and
    whether an earlier opener may be the real one."""
    name = re.escape(tag.lower()).replace("s", "[s\u017f]").replace("k", "[k\u212a]")
    either = rf"(</{SPACE}*+{name}{SPACE}*+>)|<{SPACE}*+{name}(?:{SPACE}[^<>]*+)?>"
    opener, is_nested = None, False
    for found in re.finditer(either, text, CASELESS):
        between = text[opener.end() : found.start()] if opener else ""
        if found[1]:
            yield between.strip(SPACES) if opener else None, is_nested
            is_nested = False
        elif opener and between.strip(BLANKS):
            is_in_sentence = text[: opener.start()].rstrip(" \t")[-1:] not in ("", "\n", ">")
            is_nested |= not (is_in_sentence and between.rstrip(" \t").endswith("\n"))
        opener = None if found[1] else found


def read_tag(text: str, tag: str) -> tuple[str | None, bool]:
    """A tag's first value, and whether another reading disputes it."""
    values = tag_values(text, tag)
    first, is_nested = next((each for each in values if each[0] is not None), (None, False))
    is_disputed = is_nested or any(each != (first, False) for each in values)
    return None if first is None else decode(first), is_disputed


# Numbered lines

_LINE_BREAK = re.compile("\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029]")
_LINE_START = re.compile(
    r"^[ \t]*+(?:(\|)[ \t]*+|- )?+(\*\*)?+([0-9]++)(\*\*)?+([.):])?+"
    r"((?(2)(?:\*\*)?+|(?(4)(?:\*\*)?+)))(?(1)[ \t]*+\||(?(5)(?![0-9])|(?![^ \t\r\n])))",
    re.MULTILINE,
)
_LAYOUT = re.compile(r"```.*|[-=*_|: ]{2,}")
_HEADING = re.compile(r".*:[ \t]*(\*\*)?")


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
    text = _LINE_BREAK.sub("\n", text)
    starts = list(_LINE_START.finditer(text))
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        room = text[start.end() : following.start() if following else None]
        if following is None:  # What follows a blank line or a closing fence is prose.
            ends = r"\n[ \t\r]*\n" + r"|\n```" * ("```" in text[: start.start()])
            room = re.split(ends, room, maxsplit=1)[0]
        line, _, more = room.partition("\n")
        answer = line.strip(BLANKS)
        if start[1] or (start[2] and not (start[4] or start[6])):
            answer = answer.removesuffix(start[1] or "**").strip(BLANKS)
        yield Line(int(start[3][:4000]), answer, bool(more.strip(BLANKS)))


def line_fields(line: str, names: Sequence[str], preamble: str = "") -> dict[str, str] | None:
    """A line's fields, by their own names or those of a head in the `preamble`, or by position."""

    def named(title: str) -> str | None:
        def letters(text: str) -> str:
            return re.sub("[-_.*`\"' \t]", "", text).lower()

        return next((name for name in names if letters(name) == letters(title)), None)

    def heading(cell: str) -> str | None:
        mentioned = [name for name in names if tokens(name) in tokens(cell)]
        return named(cell) or (mentioned[0] if len(mentioned) == 1 else None)

    if len(fields := line.split("|")) != len(names):
        return None
    rows = (row.strip(BLANKS).removesuffix("|") for row in preamble.split("\n") if "|" in row)
    heads = [[*[None] * len(names), *map(heading, row.split("|"))][-len(names) :] for row in rows]
    head = next(filter(any, reversed(heads)), names)
    if any(own not in (None, name) for own, name in zip(head, names, strict=True)):
        fields = [f"{own}:{it}" if own else it for own, it in zip(head, fields, strict=True)]
    values, are_all_named = {}, True
    for name, field in zip(names, fields, strict=True):
        title, *rest = re.split("[:=]", field, maxsplit=1)
        own, title = named(title.strip(BLANKS)) if rest else None, title.strip(BLANKS)
        is_in_bold = title.startswith("**") and not title.endswith("**")
        values[own or name] = rest[0].removeprefix("**" * is_in_bold) if own else field
        are_all_named &= bool(own)
    fits = len(values) == len(names) and (are_all_named or [*values] == [*names])
    return {name: values[name].strip(BLANKS) for name in names} if fits else None


def has_stray_line(text: str, kinds: Sequence[Kind]) -> bool:
    """Whether a line may be an answer that lacks its number, or has a number that is no row's."""

    def has_value(line: str) -> bool:
        return any(names_value(line, kind) for kind in kinds)

    def may_answer(line: str) -> bool:
        is_free = set(kinds) == {str} and (len(kinds) == 1 or "|" in line)
        return is_free or has_value(line) or says_nothing(line)

    if not (numbered := list(numbered_lines(text))):
        return False
    lines = [line for line in _LINE_BREAK.split(text) if line.strip(BLANKS)]
    places = [at for at, line in enumerate(lines) if _LINE_START.match(line)]
    lines = [line.strip(BLANKS) for line in lines]
    for at, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True)):
        is_head = _HEADING.fullmatch(line) or (_LAYOUT.fullmatch(below) and "|" in below)
        is_answer = places[0] < at < places[-1] or (not is_head and may_answer(line))
        if is_answer and at not in places and not _LAYOUT.fullmatch(line):
            return True
    numbers, opening = [line.number for line in numbered], numbered[0].answer
    if numbers[:2] != sorted(numbers[:2]) and (
        _HEADING.fullmatch(opening) or not has_value(opening)
    ):
        return True  # as in `10 items follow:`
    bare = [str(line.number) for line in numbered if not line.answer]
    is_all_bare = len(bare) == len(numbered) and any(map(may_answer, bare))
    return is_all_bare or (bool(bare) and numbers != sorted(numbers))


# The guard

_FILLERS = ("", "n/a", "none", "null", "-", "...")


def says_nothing(answer: str) -> bool:
    """Whether every value of an answer, be it text, tags or JSON, is empty or means "nothing"."""

    def is_empty(value: Any) -> bool:
        if isinstance(value, dict | list):
            return all(map(is_empty, value.values() if isinstance(value, dict) else value))
        return str(value).strip(BLANKS).lower() in _FILLERS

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
    if {"stray", "conflict", "stray_line"} & {*faults} or is_unfinished:
        return len(states) * any(found)
    if states[-1] == "misfit" or (states[-1] == "sound" and re.fullmatch("x+_+", fitting)):
        return len(states) * any(state in ("unclear", "sound") for state in states)
    seen = "".join(" " if state == "missing" else "x" for state in states)
    if (gap := seen.rstrip().rfind(" ")) < 0:
        return 0
    count = len(states) if states[-1] == "missing" else gap
    return count * any(found[:count])
