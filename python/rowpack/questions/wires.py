"""How typed questions are put to a chat model, by `ask` and by `Client` alike.

A small model overlooks a question that stands only in a schema, and says no to every row. So it is
asked in words, after the rows. If it has only to pick one answer, it replies in words too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rowpack.exchange import Request, compact, estimate_tokens
from rowpack.packing.answers import AnswerType
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires import Wires, choose_wires, grammar
from rowpack.packing.wires.bare import Bare
from rowpack.packing.wires.base import Wire
from rowpack.packing.wires.json_results import JsonResults
from rowpack.questions.own_model import Form, describe
from rowpack.questions.types import outcomes_of


def chat_wires(
    kind: AnswerType, form: Form, *, echo: bool = False, rows_in_system: bool = False
) -> Wires:
    if not form.in_words:
        return choose_wires(kind, echo=echo, rows_in_system=rows_in_system)
    packed = _PackedQuestions(kind, echo, rows_in_system)
    packed.words = f"For each item, answer:\n{form.listed()}"
    if len(form.questions) == 1 and form.statements.mode == "discrete":
        return Wires(_OnePick(kind, form), packed)
    alone = _Alone(kind)
    alone.words = f"Answer:\n{form.listed()}"
    return Wires(alone, packed)


def as_json(wire: Wire, text: str) -> str:
    """The reply to a lone row, in the form that `read_output` takes."""
    return wire.as_json(text) if isinstance(wire, _OnePick) else text


class _InWords(Wire):
    #: What follows the rows.
    words: str

    def request(self, prompter: Prompter, rows: Rows, pack: Sequence[int]) -> Request:
        request = super().request(prompter, rows, pack)  # type: ignore[safe-super]
        *earlier, last = request.messages
        last = replace(last, text=f"{last.text}\n\n{self.words}")
        return replace(request, messages=(*earlier, last))

    def overhead(self, prompter: Prompter) -> int:
        return super().overhead(prompter) + estimate_tokens(self.words)  # type: ignore[safe-super]


class _PackedQuestions(_InWords, JsonResults):
    pass


class _Alone(_InWords, Bare):
    pass


class _OnePick(_Alone):
    instruction = ""

    def __init__(self, kind: AnswerType, form: Form) -> None:
        super().__init__(kind)
        ((self._name, question),) = form.questions.items()
        self._picks = _picks(question)
        self.words = (
            f"{describe(question)} "
            f"Reply with exactly one of these, and nothing else: {', '.join(self._picks)}."
        )

    def schema(self, m: int) -> None:
        return None

    def grammar(self, m: int) -> str:
        return grammar.reply(["answer"], grammar.one_of(self._picks))

    def answer(self, text: str) -> str:
        return self.answer_type.check(self.as_json(text))

    def as_json(self, text: str) -> str:
        said = (value for word, value in self._picks.items() if word.strip() == text.strip())
        return compact({"answers": {self._name: next(said, None)}})


def _picks(question: Mapping[str, Any]) -> dict[str, Any]:
    """What a model may say, and the answer that each stands for."""
    if question["type"] == "noul":
        return {"yes": True, "no": False}
    keys = outcomes_of(question)
    return {key: key if question["type"] == "choice" else int(key) for key in keys}
