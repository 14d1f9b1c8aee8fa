"""Each answer in a block of its row's number: `<row_1>good</row_1>`."""

import re

from rowpack.packing.answer_types import AnswerType, Choices, FreeText, Misfit, Tags, free_name
from rowpack.packing.wires.base import PackedWire
from rowpack.parsing import Scan, scan_rows, unescape

_APART = "Never merge items."
_ROW_MARKER = re.compile(r"</?row[_-]?[0-9]")


class RowTags(PackedWire):
    name = "tags"

    def __init__(
        self, answer_type: AnswerType, echo: bool = False, rows_in_system: bool = False
    ) -> None:
        super().__init__(answer_type, echo, rows_in_system)
        self._has_tags = isinstance(answer_type, Tags)
        if isinstance(answer_type, Tags):
            self.echo_name = free_name("echo", list(answer_type.kinds))

    def instruction(self) -> str:
        sample = "answer"
        match kind := self.answer_type:
            case Choices():
                rules = f"A block holds exactly one of these, alone: {kind.listed()}. {_APART}"
            case Tags():
                sample = kind.sample()
                rules = f"The tags sit directly inside their block, never outside it. {kind.RULES}"
            case _:
                rules = f"A block holds its answer alone. {_APART} An empty answer has a block too."
        echo = f"<{self.echo_name}>words</{self.echo_name}>" if self.echo else ""
        return (
            "Reply with one block per item, under the item's own number N:\n"
            f"<row_N>{echo}{sample}</row_N>\n{rules}"
        )

    def scan(self, text: str, m: int) -> Scan:
        return scan_rows(text, m)

    def take_echo(self, slot: str) -> tuple[str | None, str]:
        name = self.echo_name
        opener = re.search(f"<{name}>", slot, re.IGNORECASE)
        closer = re.search(f"</{name}>", slot, re.IGNORECASE)
        if not opener or not closer or closer.start() < opener.end():
            return None, slot
        echo = unescape(slot[opener.end() : closer.start()])
        return echo, slot[: opener.start()] + slot[closer.end() :]

    def answer(self, text: str) -> str:
        if self._has_tags:  # their own parser decodes each value
            return self.answer_type.check(text)
        answer = self.answer_type.check(unescape(text))
        if type(self.answer_type) is FreeText and _ROW_MARKER.search(answer):
            raise Misfit("the answer holds a row tag, so it may hold another row's text")
        return answer
