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
from rowpack.packing import schemas
from rowpack.packing.answer_types import AnswerType, Choices, Structured, Tags
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires.bare import Bare
from rowpack.packing.wires.base import PackedWire, paragraphs
from rowpack.packing.wires.json_results import JsonResults
from rowpack.packing.wires.row_tags import RowTags
from rowpack.parsing import escape

# How much of a row the model reads again before it answers, and how much of the question.
_QUOTED_CHARACTERS = 400
_QUESTION_CHARACTERS = 120
#: What one row's turn takes, beyond the quote and the question.
TURN_TOKENS = 15
#: Text that holds no tag.
_TEXT = Blank(r"[^<> \t\r\n] [^<>]*")
_ECHO = Blank(r"[^<>\n]{1,120}")
_TAG_BLANKS: dict[object, Blank] = {
    str: _TEXT,
    int: Blank('"-"? [0-9]{1,18}'),
    float: Blank('"-"? [0-9]{1,15} ("." [0-9]{1,15})?'),
}


class OutlinedBare(Bare):
    headroom = 1

    @cached_property
    def instruction(self) -> str:
        match kind := self.answer_type:
            case Choices():
                return f"Answer with {kind.listed(' or ')}."
            case Tags():
                return f"Answer with {kind.sample()}"
        return super().instruction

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
        return paragraphs(prompter.system, "\n".join(filter(None, lines)))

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
        match kind := self.answer_type:
            case Choices():
                return f"Answer every row with {kind.listed(' or ')}."
            case Tags():
                return f"Answer every row with {kind.sample()}"
        return "Answer every row."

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


def one_of(texts: Iterable[str], ending: str = "\n") -> Blank:
    """A blank for any one of `texts`. `ending` may follow one that could run on into another."""
    texts = tuple(dict.fromkeys(texts))
    form = " | ".join(json.dumps(text, ensure_ascii=False) for text in texts)
    if any(short in long for short, long in permutations(texts, 2)):
        # With no way to end, the choice "1" would always run on into "10".
        return Blank(f"({form}) {json.dumps(ending)}?")
    return Blank(form, endings=texts)


def _blanks(kind: AnswerType, *, is_packed: bool) -> Outline:
    """One answer. A lone row's free text needs no outline."""
    spell: Callable[[str], str] = escape if is_packed else str
    if isinstance(kind, Choices):
        # The model wants to answer in a sentence, and guesses when made to start with a label.
        capitals = {label: label[0].upper() + label[1:] for label in kind.labels}
        known = [new for old, new in capitals.items() if new.casefold() == old.casefold()]
        return Cue("The answer is:"), one_of(f" {spell(label)}" for label in kind.labels + known)
    if isinstance(kind, Tags):
        parts: list[str | Blank] = []
        for name, tag in kind.kinds.items():
            words = tag if isinstance(tag, tuple) else ("true", "false")
            parts += [f"<{name}>", _TAG_BLANKS.get(tag) or one_of(map(spell, words)), f"</{name}>"]
        return tuple(parts)
    return (_TEXT,) if is_packed else ()


def _question_lines(prompter: Prompter) -> tuple[str, str]:
    """The last shared lines before and after a row, if short: they tend to ask the question."""
    lines = (text.strip().rpartition("\n")[2].strip() for text in (prompter.head, prompter.tail))
    before, after = (line if len(line) <= _QUESTION_CHARACTERS else "" for line in lines)
    return before, after
