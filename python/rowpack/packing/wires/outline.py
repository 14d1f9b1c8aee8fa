"""A small model's wires: few words, and the reply written in advance with blanks to fill.

A CPU reads a token about four times as fast as it writes one, so the fixed text is cheap, and no
row can be skipped or renumbered. The filled reply reads as any other in its wire.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, permutations
from typing import Any

from rowpack.exchange import Ask, Blank, Cue, Outline, compact, estimate_tokens
from rowpack.packing.answers import AnswerType, Choices, MultipleChoices, Structured, Tags, schemas
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires.bare import Bare
from rowpack.packing.wires.base import PackedWire, paragraphs
from rowpack.packing.wires.json_results import JsonResults
from rowpack.packing.wires.lines import Lines
from rowpack.packing.wires.row_tags import RowTags
from rowpack.parsing import escape

# How much of a row the model reads again before it answers, and how much of the question.
_QUOTED_CHARACTERS = 400
_QUESTION_CHARACTERS = 120
#: What one row's turn takes, beyond the quote and the question.
TURN_TOKENS = 15
#: Text that holds no tag.
_FREE_TEXT = r"[^<> \t\r\n] [^<>]*"
_ECHO = Blank(r"[^<>\n]{1,120}")

_NUMBERS: dict[object, str] = {
    int: '"-"? [0-9]{1,18}',
    float: '"-"? [0-9]{1,15} ("." [0-9]{1,15})?',
}
#: The most items of a list of texts or numbers. A small model seldom stops by itself.
_MOST_ITEMS = 5


class OutlinedBare(Bare):
    headroom = 1

    @cached_property
    def instruction(self) -> str:
        wanted = _wanted(self.answer_type)
        return f"Answer with {wanted}" if wanted else super().instruction

    def outline(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Outline:
        if isinstance(self.answer_type, Structured):
            return (Blank(self.answer_type.asked),)
        return _blanks(self.answer_type, is_packed=False)


class _OutlinedPack(PackedWire):
    """The model cannot look a row up by its number, so each is put to it again in turn."""

    @abstractmethod
    def around(self, asks: Sequence[Ask]) -> Outline:
        """The reply, in which each row is asked just before its answer."""

    def shared_text(self, prompter: Prompter) -> str:
        lines = [prompter.head.strip("\r\n"), prompter.tail.strip("\r\n"), self.instruction()]
        return paragraphs(prompter.system, self.guide(prompter), "\n".join(filter(None, lines)))

    def count_sentence(self, m: int) -> str:
        return ""

    def outline(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Outline:
        before, after = _question_lines(prompter)

        def ask(prompt: str) -> Ask:
            quote = escape(prompt[:_QUOTED_CHARACTERS]) + "..." * (len(prompt) > _QUOTED_CHARACTERS)
            return Ask("\n".join(filter(None, [before, quote, after])))

        return self.around([ask(rows.prompt(row)) for row in pack])

    def row_tokens(self, prompter: Prompter, m: int, tokens: int) -> int:
        turn = TURN_TOKENS + estimate_tokens("".join(_question_lines(prompter)))
        quotes = min(tokens, m * _QUOTED_CHARACTERS // 4)
        return super().row_tokens(prompter, m, tokens) + quotes + m * turn


class OutlinedRowTags(_OutlinedPack, RowTags):
    def instruction(self) -> str:
        wanted = _wanted(self.answer_type)
        return f"Answer every row with {wanted}" if wanted else "Answer every row."

    def around(self, asks: Sequence[Ask]) -> Outline:
        answer = _blanks(self.answer_type, is_packed=True)
        if self.echo:
            answer = (f"<{self.echo_name}>", _ECHO, f"</{self.echo_name}>", *answer)
        blocks = [(f"<row_{n}>", ask, *answer, f"</row_{n}>\n") for n, ask in enumerate(asks, 1)]
        return tuple(chain.from_iterable(blocks))


class OutlinedResults(_OutlinedPack, JsonResults):
    def instruction(self) -> str:
        return f"Answer every row in JSON that fits this schema: {compact(self.item)}"

    def schema(self, m: int) -> Mapping[str, Any] | None:
        return schemas.results(self.item, self.echo_name if self.echo else None, m)

    def around(self, asks: Sequence[Ask]) -> Outline:
        whole = dict(self.schema(len(asks)) or {})
        items = whole.pop("properties")["results"]["prefixItems"]
        definitions = {key: whole[key] for key in ("$defs", "definitions") if key in whole}
        parts: list[str | Ask | Blank] = []
        for ask, item in zip(asks, items, strict=True):
            parts += ["," if parts else '{"results":[', ask, Blank(item | definitions)]
        return (*parts, "]}")


class OutlinedLines(Lines):
    """One blank for the whole reply: quicker than asking each row in turn, and less often right."""

    def outline(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Outline:
        text = r"[^| \t\r\n] [^|\r\n]*"
        match kind := self.answer_type:
            case Choices():
                fields = [_any(kind.labels)]
            case MultipleChoices():
                fields = [_json_list(kind.labels)]
            case Tags():
                fields = [_value(tag, str, text) for tag in kind.kinds.values()]
            case _:
                fields = [text]
        answer = ' "|" '.join([r"[^|\r\n]{1,120}"] * self.echo + fields)
        lines = ' "\\n" '.join(f'"{number} " answer' for number in range(1, len(pack) + 1))
        return (Blank(f"{lines}\nanswer ::= {answer}"),)


def one_of(texts: Iterable[str], ending: str = "\n") -> Blank:
    """A blank for any one of `texts`. `ending` may follow one that could run on into another."""
    texts = tuple(dict.fromkeys(texts))
    form = " | ".join(map(_literal, texts))
    if any(short in long for short, long in permutations(texts, 2)):
        # With no way to end, the choice "1" would always run on into "10".
        return Blank(f"({form}) {json.dumps(ending)}?")
    return Blank(form, endings=texts)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _any(texts: Iterable[str]) -> str:
    return f"({' | '.join(map(_literal, texts))})"


def _json_list(labels: Sequence[str]) -> str:
    item = _any(map(_literal, labels))
    return f'"[" ({item} (", " {item}){{0,{max(len(labels) - 1, 1)}}})? "]"'


def _words(tag: object) -> Sequence[str]:
    """What a tag of this type may hold, if there are only so many things."""
    return tag if isinstance(tag, tuple) else ("true", "false") if tag is bool else ()


def _value(tag: object, spell: Callable[[str], str], text: str) -> str:
    """The grammar of one value of a tag. `text` is that of free text."""
    return _any(map(spell, _words(tag))) if _words(tag) else f"({_NUMBERS.get(tag, text)})"


def _wanted(kind: AnswerType) -> str:
    match kind:
        case Choices():
            return f"{kind.listed(' or ')}."
        case MultipleChoices():
            return f"a JSON list of those that apply: {kind.listed()}."
        case Tags():
            return kind.sample() + "".join(f" Repeat <{n}> for each item." for n in kind.lists)
    return ""


def _blanks(kind: AnswerType, *, is_packed: bool) -> Outline:
    """One answer. A lone row's free text needs no outline."""
    spell: Callable[[str], str] = escape if is_packed else str
    if isinstance(kind, Choices):
        # The model wants to answer in a sentence, and guesses when made to start with a label.
        capitals = {label: label[0].upper() + label[1:] for label in kind.labels}
        known = [new for old, new in capitals.items() if new.casefold() == old.casefold()]
        return Cue("The answer is:"), one_of(f" {spell(label)}" for label in kind.labels + known)
    if isinstance(kind, MultipleChoices):
        return (Blank(_json_list(list(map(spell, kind.labels)))),)
    if isinstance(kind, Tags):
        parts: list[str | Blank] = []
        for name, tag in kind.kinds.items():
            if isinstance(tag, list):
                item = f'"<{name}>" {_value(tag[0], spell, _FREE_TEXT)} "</{name}>"'
                most = len(_words(tag[0])) or _MOST_ITEMS
                # The empty text keeps the blank from ending at its first closing tag.
                parts += [Blank(f'"<{name}></{name}>" | ({item}){{1,{most}}}'), ""]
            elif words := _words(tag):
                parts += [f"<{name}>", one_of(map(spell, words)), f"</{name}>"]
            else:
                parts += [f"<{name}>", Blank(_NUMBERS.get(tag, _FREE_TEXT)), f"</{name}>"]
        return tuple(parts)
    return (Blank(_FREE_TEXT),) if is_packed else ()


def _question_lines(prompter: Prompter) -> tuple[str, str]:
    """The last shared lines before and after a row, if short: they tend to ask the question."""
    lines = (text.strip().rpartition("\n")[2].strip() for text in (prompter.head, prompter.tail))
    before, after = (line if len(line) <= _QUESTION_CHARACTERS else "" for line in lines)
    return before, after
