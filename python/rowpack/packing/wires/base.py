"""What a wire must know, and the layout that all packed requests share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar

from rowpack.exchange import Message, Request, estimate_tokens
from rowpack.packing import echo
from rowpack.packing.answers import AnswerType
from rowpack.packing.copies import CopyCount
from rowpack.packing.refusals import Refusals
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.parsing import Scan, escape

#: What chat formatting adds to a request.
FRAMING_TOKENS = 8
#: What it takes to say that the rows share some text.
_SAYING_TOKENS = 8
_POINTER = "Answer the items in the system message."


class Wire(ABC):
    def __init__(self, answer_type: AnswerType) -> None:
        self.answer_type = answer_type
        self._guide = lru_cache(256)(self.guide)
        self._grammar = cache(self.grammar)

    @abstractmethod
    def request(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Request: ...

    @abstractmethod
    def answer(self, text: str) -> str:
        """The answer in one row's part of a reply. Raises `Misfit`."""

    @abstractmethod
    def overhead(self, prompter: Prompter) -> int:
        """Estimated tokens of a request that do not depend on its rows."""

    @abstractmethod
    def worked(self, examples: Sequence[tuple[str, Any]]) -> str:
        """Some prompts and their answers, as this wire writes them."""

    def guide(self, prompter: Prompter) -> str:
        """The codebook and the worked examples."""
        examples = self.worked(prompter.examples) if prompter.examples else ""
        return paragraphs(self.answer_type.codebook(), examples)

    def row_tokens(self, prompter: Prompter, m: int, tokens: int) -> int:
        """Estimated tokens that `m` rows add to a request, if their prompts hold `tokens`."""
        return tokens

    def reply_tokens(self, m: int) -> int:
        """Estimated tokens of the reply to `m` rows."""
        return self.answer_type.expected_tokens + 1

    def uncounted_tokens(self, m: int) -> int:
        """What counting characters misses in a request or a reply, as tags split finely."""
        return 0

    def schema(self, m: int) -> Mapping[str, Any] | None:
        """The JSON Schema of a whole reply, for providers that can enforce one."""
        return None

    def grammar(self, m: int) -> str | None:
        """The GBNF of a whole reply, for servers that can enforce one."""
        return None


class PackedWire(Wire):
    """Several rows in a request. Shared text comes first, so that providers' caches hit."""

    #: What a pending batch records.
    name: ClassVar[str]
    #: What a row's number and markers take, each way.
    wrapping_tokens = 10
    #: The tag or key that holds a row's echo.
    echo_name = "echo"
    #: What the instruction shows in place of one row's answer.
    sample = ""

    def __init__(
        self, answer_type: AnswerType, echo: bool = False, rows_in_system: bool = False
    ) -> None:
        super().__init__(answer_type)
        self.echo, self._rows_in_system = echo, rows_in_system
        self.copies, self.refusals = CopyCount(), Refusals()
        self._shared = lru_cache(256)(self.shared_text)

    @abstractmethod
    def instruction(self) -> str:
        """How to write the reply. It is the same for every pack."""

    @abstractmethod
    def scan(self, text: str, m: int) -> Scan:
        """Split a reply into a slot for each row."""

    @abstractmethod
    def take_echo(self, slot: str) -> tuple[str | None, str]:
        """A slot's echo, and the slot without it."""

    @abstractmethod
    def reply(self, examples: Sequence[tuple[str, Any]]) -> str:
        """The reply that gives these prompts these answers."""

    def restored(self, answer: str, rows: Rows, row: int) -> str:
        """An answer with any of the payload's spellings that it copied undone. Raises `Misfit`."""
        return answer

    def payload(self, rows: Rows, pack: Sequence[int], between: Sequence[str] = ()) -> str:
        """`between` is the template's own text between a row's fields."""
        if not between or self.echo:
            return self.items(rows, pack)
        prompts = list(map(rows.prompt, pack))
        start = _shared_start(prompts, between)
        backwards = [prompt[len(start) :][::-1] for prompt in prompts]
        end = _shared_start(backwards, [text[::-1] for text in between])[::-1]
        own = [prompt[len(start) : len(prompt) - len(end)] for prompt in prompts]
        said = [
            f"Every item {where} with: {self.inert(text)}"
            for where, text in (("starts", start), ("ends", end))
            if text
        ]
        return "\n".join([*said, self.items(Rows.of(own), range(len(own)))])

    def items(self, rows: Rows, pack: Sequence[int]) -> str:
        return rows.writer.pack(pack)

    def inert(self, text: str) -> str:
        """A user's text, on one line and with nothing in it that could pass for a row's marker."""
        return escape(text).replace("\n", "\\n")

    def how(self) -> str:
        """How the rows come, and how to answer."""
        return (
            "The items come in numbered row tags, with &, < and > escaped. Answer each as if it "
            f"stood alone. {self.instruction()}\nOmit none, renumber none, and write nothing else."
        )

    def worked(self, examples: Sequence[tuple[str, Any]]) -> str:
        rows = Rows.of([prompt for prompt, _ in examples])
        items = self.payload(rows, range(len(examples)))
        return f"Example items:\n{items}\nThe reply to them:\n{self.reply(examples)}"

    def shared_text(self, prompter: Prompter) -> str:
        head, tail = prompter.head.strip("\r\n"), prompter.tail.strip("\r\n")
        task = ""
        if head.strip() or tail.strip():
            lines = ["For each item:", head, "[the item]" if tail.strip() else "", tail]
            task = "\n".join(filter(None, lines))
        return paragraphs(prompter.system, task, self.guide(prompter), self.how())

    def count_sentence(self, m: int) -> str:
        return f"There are {m} items, 1 to {m}."

    def request(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Request:
        m, shared = len(pack), self._shared(prompter)
        quote = echo.request(list(map(rows.prompt, pack)), self.echo_name) if self.echo else ""
        system = paragraphs(shared, f"{self.count_sentence(m)} {quote}".strip())
        user = self.payload(rows, pack, prompter.between)
        if self._rows_in_system:
            system, user = paragraphs(system, user), _POINTER
        most = sum(self.answer_type.most_tokens(rows.tokens[row]) for row in pack)
        most += m * (2 * self.wrapping_tokens + self.echo * echo.MOST_TOKENS)
        messages = Message("system", system, shared=len(shared)), Message("user", user)
        return Request(messages, self.schema(m), most, grammar=self._grammar(m))

    def overhead(self, prompter: Prompter) -> int:
        return estimate_tokens(self._shared(prompter)) + 8 + FRAMING_TOKENS  # 8: the count

    def row_tokens(self, prompter: Prompter, m: int, tokens: int) -> int:
        return tokens + m * self.wrapping_tokens

    def reply_tokens(self, m: int) -> int:
        quote = self.echo * echo.MOST_TOKENS // 4
        return m * (self.answer_type.expected_tokens + self.wrapping_tokens + quote)

    def uncounted_tokens(self, m: int) -> int:
        return m * self.wrapping_tokens // 2


def _shared_start(prompts: Sequence[str], between: Sequence[str]) -> str:
    """The whole fields that all the prompts start with, if saying them once saves tokens."""
    common = os.path.commonprefix(prompts)  # noqa: RUF071 (these are not paths)
    ends = (
        common.rfind(text) + len(text) for text in between if text.strip(" ") and text in common
    )
    start = common[: max(ends, default=0)]
    is_worth_it = estimate_tokens(start) * (len(prompts) - 1) > 2 * _SAYING_TOKENS
    return start if is_worth_it and all(prompt[len(start) :].strip() for prompt in prompts) else ""


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
