"""One row alone, with nothing around it or its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.exchange import Request, estimate_tokens
from rowpack.packing.answers import Choices, Structured, Tags, schemas
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires import grammar
from rowpack.packing.wires.base import FRAMING_TOKENS, Wire, paragraphs
from rowpack.parsing import read_json

#: A lone row that is cut off fails, so its limit leaves room for far more than the guess.
_HEADROOM = 8


class Bare(Wire):
    @cached_property
    def instruction(self) -> str:
        match kind := self.answer_type:
            case Choices() if not kind.codebook():
                return f"Reply with exactly one of these, and nothing else: {kind.listed()}."
            case Tags():
                return f"Reply with just these tags:\n{kind.sample()}\n{kind.rules}"
            case Structured():
                stated = schemas.stated(kind.asked)
                return f"Reply with just one JSON object that fits this JSON Schema:\n{stated}"
        return f"Reply with {kind.wanted}. Write nothing else." if kind.wanted else ""

    def worked(self, examples: Sequence[tuple[str, Any]]) -> str:
        spell = self.answer_type.spell
        return paragraphs(
            *(f"Example:\n{row}\nThe reply:\n{spell(each)}" for row, each in examples)
        )

    def schema(self, m: int) -> Mapping[str, Any] | None:
        return self.answer_type.asked if isinstance(self.answer_type, Structured) else None

    def grammar(self, m: int) -> str | None:
        answer = grammar.answer(self.answer_type, str, "")
        return grammar.reply(["answer"], answer) if answer else None

    def request(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Request:
        system, *turns = prompter.messages(rows.prompt(pack[0]))
        if text := paragraphs(system.text, self._guide(prompter), self.instruction):
            shared = len(text) if system.shared == len(system.text) else system.shared
            turns.insert(0, replace(system, text=text, shared=shared))
        most = _HEADROOM * self.answer_type.most_tokens(rows.tokens[pack[0]])
        return Request(tuple(turns), self.schema(1), most, grammar=self._grammar(1))

    def answer(self, text: str) -> str:
        if isinstance(self.answer_type, Structured):
            return self.answer_type.check(read_json(text))
        if isinstance(self.answer_type, Tags):
            # The row was not escaped, so an `&` here is no entity. See `Answers.escaped`.
            self.answer_type.check(text.replace("&", "&amp;"))
            return text
        return self.answer_type.check(text)

    def overhead(self, prompter: Prompter) -> int:
        return (
            estimate_tokens(
                paragraphs(prompter.constant_text, self._guide(prompter), self.instruction)
            )
            + FRAMING_TOKENS
        )
