"""What the formats that answer in `<row_N>` blocks have in common."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain, permutations

from rowpack.exchange import Ask, Blank, Outline
from rowpack.packing.formats.base import AnswerFormat, Constraint, Style
from rowpack.parsing import Scan, scan_rows, unescape

#: Text that holds no tag.
FREE_TEXT = Blank(r"[^<> \t\r\n] [^<>]*")
_ECHO = Blank(r"[^<>\n]{1,120}")


class BlockFormat(AnswerFormat):
    @abstractmethod
    def sample(self) -> str:
        """What a block holds, as the instruction shows it."""

    @abstractmethod
    def rules(self) -> str:
        """What may and may not stand in a block."""

    @abstractmethod
    def brief_rules(self) -> str:
        """The whole instruction for a small model, whose outline does the rest."""

    @abstractmethod
    def answer_outline(self, packed: bool) -> Outline:
        """One answer of a small model."""

    def pack_instruction(self, style: Style) -> str:
        if style.small:
            return self.brief_rules()
        echo = f"<{self.echo_name}>words</{self.echo_name}>" if style.echo else ""
        return (
            "Reply with one block per item, under the item's own number N:\n"
            f"<row_N>{echo}{self.sample()}</row_N>\n{self.rules()}"
        )

    def constraint(self, m: int, style: Style) -> Constraint:
        return Constraint()

    def bare_outline(self) -> Outline:
        return self.answer_outline(packed=False)

    def pack_outline(self, asks: Sequence[Ask], style: Style) -> Outline:
        answer = self.answer_outline(packed=True)
        if style.echo:
            answer = (f"<{self.echo_name}>", _ECHO, f"</{self.echo_name}>", *answer)
        rows = enumerate(asks, 1)
        blocks = [(f"<row_{n}>", ask, *answer, f"</row_{n}>\n") for n, ask in rows]
        return tuple(chain.from_iterable(blocks))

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


def one_of(texts: Iterable[str]) -> Blank:
    """A blank for any one of `texts`."""
    texts = tuple(dict.fromkeys(texts))
    form = " | ".join(json.dumps(text, ensure_ascii=False) for text in texts)
    if any(short in long for short, long in permutations(texts, 2)):
        # With no natural way to end, the choice "1" would run on into "10".
        return Blank(f'({form}) "\\n"?')
    return Blank(form, endings=texts)
