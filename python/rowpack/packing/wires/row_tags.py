"""Each answer in a block of its row's number: `<row_1>good</row_1>`."""

import re
from collections.abc import Sequence
from typing import Any

from rowpack.packing import echo
from rowpack.packing.answers import AnswerType, Choices, FreeText, Tags, free_name
from rowpack.packing.wires import grammar
from rowpack.packing.wires.base import PackedWire
from rowpack.parsing import Misfit, Scan, decode, escape, scan_rows

_ROW_MARKER = re.compile(r"</?row[_-]?[0-9]")


class RowTags(PackedWire):
    name = "tags"

    def __init__(
        self, answer_type: AnswerType, echo: bool = False, rows_in_system: bool = False
    ) -> None:
        super().__init__(answer_type, echo, rows_in_system)
        self._has_tags = isinstance(answer_type, Tags)
        self.sample = answer_type.sample() if isinstance(answer_type, Tags) else "answer"
        if isinstance(answer_type, Tags):
            self.echo_name = free_name("echo", list(answer_type.kinds))

    def instruction(self) -> str:
        match kind := self.answer_type:
            case Choices() if not kind.codebook():
                rules = f"A block holds exactly one of these, alone: {kind.listed()}."
            case Tags():
                rules = kind.rules
            case _:
                rules = f"A block holds {kind.wanted or 'its answer alone'}."
        quote = f"<{self.echo_name}>words</{self.echo_name}>" if self.echo else ""
        return (
            "Reply with one block per item, under the item's own number N:\n"
            f"<row_N>{quote}{self.sample}</row_N>\n{rules}"
        )

    def reply(self, examples: Sequence[tuple[str, Any]]) -> str:
        blocks = []
        for number, (prompt, example) in enumerate(examples, 1):
            answer, name = self.answer_type.spell(example), self.echo_name
            quote = f"<{name}>{escape(echo.sample(prompt))}</{name}>" if self.echo else ""
            text = answer if self._has_tags else escape(answer)
            blocks.append(f"<row_{number}>{quote}{text}</row_{number}>")
        return "\n".join(blocks)

    def grammar(self, m: int) -> str:
        answer = grammar.answer(self.answer_type, escape, grammar.IN_TAG)
        if self.echo:
            answer = f"{grammar.element(self.echo_name, grammar.QUOTE)} {answer}"
        return grammar.reply(
            (grammar.element(f"row_{n}", "answer") for n in range(1, m + 1)), answer
        )

    def scan(self, text: str, m: int) -> Scan:
        return scan_rows(text, m)

    def take_echo(self, slot: str) -> tuple[str | None, str]:
        name = self.echo_name
        opener = re.search(f"<{name}>", slot, re.IGNORECASE)
        closer = re.search(f"</{name}>", slot, re.IGNORECASE)
        if not opener or not closer or closer.start() < opener.end():
            return None, slot
        quote = decode(slot[opener.end() : closer.start()])
        return quote, slot[: opener.start()] + slot[closer.end() :]

    def answer(self, text: str) -> str:
        if self._has_tags:  # their own parser decodes each value
            return self.answer_type.check(text)
        answer = self.answer_type.check(decode(text))
        if type(self.answer_type) is FreeText and _ROW_MARKER.search(answer):
            raise Misfit("the answer holds a row tag, so it may hold another row's text")
        return answer
