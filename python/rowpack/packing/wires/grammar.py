"""The parts of a reply's grammar, in GBNF. A server that enforces one gets every row answered."""

import re
from collections.abc import Callable, Iterable

from rowpack.exchange import compact
from rowpack.packing.answers import AnswerType, Choices, MultipleChoices, Tags

#: How a wire writes a label: as it is, or escaped.
Spell = Callable[[str], str]

#: Any text up to a closing tag.
IN_TAG = '([^<] | "<" [^/])+'
#: A row's echo, on either wire.
QUOTE = r"[^<|\r\n]{1,120}"
_NUMBERS: dict[object, str] = {
    int: '"-"? [0-9]{1,18}',
    float: '"-"? [0-9]{1,18} ("." [0-9]{1,18})? ([eE] [-+]? [0-9]{1,3})?',
}
_UNSAFE = re.compile(r'["\\\x00-\x1f]')


def reply(rows: Iterable[str], answer: str) -> str:
    """A whole grammar, with a line for each of `rows`. They refer to the rule `answer`."""
    lines = ' "\\n" '.join(rows)
    return f'root ::= "\\n"? {lines} "\\n"?\nanswer ::= {answer}\n'


def literal(text: str) -> str:
    return '"' + _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + '"'


def one_of(texts: Iterable[str]) -> str:
    return f"({' | '.join(map(literal, texts))})"


def element(name: str, content: str) -> str:
    return f"{literal(f'<{name}>')} {content} {literal(f'</{name}>')}"


def tag_value(kind: object, spell: Spell, text: str) -> str:
    """One value of a tag. `text` is the grammar of free text."""
    if kind is bool:
        return one_of(["true", "false"])
    if isinstance(kind, tuple):
        # Never empty: a model that is denied its own wording would write nothing, and not a label.
        return one_of(map(spell, kind))
    # A row may hold no such number or text, and the model must not have to make one up.
    return f"({_NUMBERS.get(kind, text)})?"


def answer(kind: AnswerType, spell: Spell, text: str) -> str:
    """One row's answer. `text` is the grammar of free text."""
    match kind:
        case Choices():
            return one_of(map(spell, kind.labels))
        case MultipleChoices():
            more = f"{{0,{len(kind.labels) - 1}}}"
            if kind.spell([]) == "[]":
                item = one_of(spell(compact(label)) for label in kind.labels)
                return f'"[" ({item} ("," " "? {item}){more})? "]"'
            item = one_of(map(spell, kind.labels))
            empty, separator = literal(kind.spell([])), literal(kind.spell(["", ""]).strip())
            return f'({empty} | {item} ({separator} " "? {item}){more})'
        case Tags():
            return ' "\\n"? '.join(_tag(name, tag, spell) for name, tag in kind.kinds.items())
    return text


def _tag(name: str, kind: object, spell: Spell) -> str:
    if not isinstance(kind, list):
        return element(name, tag_value(kind, spell, IN_TAG))
    item = _tag(name, kind[0], spell)
    # A list of labels holds each at most once, which also stops a model that would go on for ever.
    more = f"{{0,{len(kind[0]) - 1}}}" if isinstance(kind[0], tuple) else "*"
    return f'({element(name, "")} | {item} ("\\n"? {item}){more})'
