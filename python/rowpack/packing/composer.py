"""Writing the request for a pack."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rowpack.exchange import Ask, Message, Request, estimate_tokens
from rowpack.packing import echo
from rowpack.packing.formats.base import AnswerFormat, Style
from rowpack.packing.packs import Sheet
from rowpack.packing.template import ConversationRows, TextRows
from rowpack.parsing import escape

#: What a row's pair of tags, or its JSON wrapping, takes. Tokenizers split them finely.
WRAPPING_TOKENS = 10
# The part of that which counting characters misses.
_FINE_SPLIT_TOKENS = 5
#: What chat formatting adds to a request.
_FRAMING_TOKENS = 8
# A bare row that is cut off fails, so its limit leaves room for an answer far above the guess.
_BARE_HEADROOM = 8
# How much of a row a small model reads again before it answers.
_QUOTED_CHARACTERS = 400
_QUESTION_CHARACTERS = 120
# What a small model's turn for one row takes, beyond the quote and the question.
_TURN_TOKENS = 15

_ITEMS = (
    "The items arrive in numbered row tags, with &, < and > escaped. They are independent: "
    "answer each as if it stood alone."
)
_DISCIPLINE = (
    "Do not omit, add, renumber or re-sort items. Put no prose or code fence around the answers."
)
_POINTER = "Answer the items in the system message."


class Composer:
    """Turns rows into a request. Shared text comes first, so that providers' caches hit."""

    def __init__(
        self,
        rows: TextRows | ConversationRows,
        answer_format: AnswerFormat,
        style: Style,
        payload_in_system: bool,
    ) -> None:
        self.rows = rows
        self._format = answer_format
        self._style = style
        self._payload_in_system = payload_in_system
        self._constraint = lru_cache(maxsize=256)(lambda m: answer_format.constraint(m, style))
        self._single_instruction = answer_format.single_instruction(style)
        self._shared = self._shared_text(rows) if isinstance(rows, TextRows) else ""
        self._question = _question_lines(rows) if isinstance(rows, TextRows) else ("", "")
        #: Estimated tokens of a request beyond its rows' own.
        self.pack_overhead = estimate_tokens(self._shared) + 8 + _FRAMING_TOKENS
        constant = _paragraphs(rows.constant_text, self._single_instruction)
        self.single_overhead = estimate_tokens(constant) + _FRAMING_TOKENS

    def request(self, sheet: Sheet, rows: Sequence[int]) -> Request:
        m = len(rows)
        constraint = self._constraint(m)
        answer_tokens = sum(self._format.most_tokens(sheet.tokens[row]) for row in rows)
        if m == 1:
            messages = self._bare(sheet.text(rows[0]))
            answer_tokens *= 1 if self._style.small else _BARE_HEADROOM
        else:
            messages = self._packed(sheet, rows)
            answer_tokens += m * (2 * WRAPPING_TOKENS + self._style.echo * echo.MOST_TOKENS)
        if not self._style.small:
            return Request(messages, constraint.schema, answer_tokens=answer_tokens)
        if m == 1:
            outline = self._format.bare_outline()
        else:
            asks = [self._ask(sheet.text(row)) for row in rows]
            outline = self._format.pack_outline(asks, self._style)
        return Request(messages, constraint.schema, answer_tokens=answer_tokens, outline=outline)

    def input_tokens(self, m: int, row_tokens: int) -> int:
        """An estimate for a request of `m` rows that hold `row_tokens` in all."""
        if m == 1:
            return self.single_overhead + row_tokens
        if self._style.small:
            turn = _TURN_TOKENS + estimate_tokens("".join(self._question))
            row_tokens += min(row_tokens, m * _QUOTED_CHARACTERS // 4) + m * turn
        return self.pack_overhead + row_tokens + m * WRAPPING_TOKENS

    def output_tokens(self, m: int) -> int:
        """An estimate for the reply to `m` rows."""
        if m == 1:
            return self._format.expected_tokens + 1
        echoes = self._style.echo * echo.MOST_TOKENS // 4
        return m * (self._format.expected_tokens + WRAPPING_TOKENS + echoes)

    def sent_tokens(self, request: Request, m: int) -> int:
        """An estimate for a request that is already written, on the scale of the two above."""
        texts = sum(estimate_tokens(message.text) for message in request.messages)
        if request.outline:
            asks = [part.text for part in request.outline if isinstance(part, Ask)]
            texts += sum(estimate_tokens(text) + _TURN_TOKENS for text in asks)
        return texts + _FRAMING_TOKENS + (m > 1) * m * _FINE_SPLIT_TOKENS

    def replied_tokens(self, text: str, m: int) -> int:
        """The same for its reply."""
        return estimate_tokens(text) + 1 + (m > 1) * m * _FINE_SPLIT_TOKENS

    def _bare(self, prompt: str) -> tuple[Message, ...]:
        system, *turns = self.rows.messages(prompt)
        text = _paragraphs(system.text, self._single_instruction)
        if not text:
            return tuple(turns)
        shared = len(text) if system.shared == len(system.text) else system.shared
        return (replace(system, text=text, shared=shared), *turns)

    def _packed(self, sheet: Sheet, rows: Sequence[int]) -> tuple[Message, ...]:
        m = len(rows)
        payload = sheet.payload(rows)
        piece = ""
        if self._style.echo:
            piece = echo.request([sheet.text(row) for row in rows], self._format.echo_name)
        if self._style.small:
            system = _paragraphs(self._shared, piece)
        else:
            system = _paragraphs(self._shared, f"There are {m} items, 1 to {m}. {piece}".rstrip())
        if self._payload_in_system:
            system, payload = _paragraphs(system, payload), _POINTER
        return Message("system", system, shared=len(self._shared)), Message("user", payload)

    def _ask(self, prompt: str) -> Ask:
        """A small model cannot look a row up by its number, so each is put to it in turn."""
        cut = "..." if len(prompt) > _QUOTED_CHARACTERS else ""
        before, after = self._question
        lines = filter(None, [before, escape(prompt[:_QUOTED_CHARACTERS]) + cut, after])
        return Ask("\n".join(lines))

    def _shared_text(self, rows: TextRows) -> str:
        head, tail = rows.head.strip("\r\n"), rows.tail.strip("\r\n")
        instruction = self._format.pack_instruction(self._style)
        if self._style.small:
            return _paragraphs(rows.system, "\n".join(filter(None, [head, tail, instruction])))
        task = ""
        if head.strip() or tail.strip():
            lines = ["For each item:", head, "[the item]" if tail.strip() else "", tail]
            task = "\n".join(filter(None, lines))
        return _paragraphs(rows.system, task, f"{_ITEMS} {instruction}\n{_DISCIPLINE}")


def _question_lines(rows: TextRows) -> tuple[str, str]:
    """The last hoisted lines before and after a row, if short: they tend to ask the question."""
    before = rows.head.strip().rpartition("\n")[2].strip()
    after = rows.tail.strip().rpartition("\n")[2].strip()
    return (
        before if len(before) <= _QUESTION_CHARACTERS else "",
        after if len(after) <= _QUESTION_CHARACTERS else "",
    )


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
