"""Typed questions as answer formats of the runner.

What is kept for a row is one JSON object with a member for each column, and its schema goes into
the store with the job. So a store can be read and exported with no knowledge of questions.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from typing import Any

from rowpack.exchange import Ask, Outline
from rowpack.packing.formats import base
from rowpack.packing.formats.base import Constraint, Misfit
from rowpack.packing.formats.structured import Structured
from rowpack.parsing import extract_json
from rowpack.questions.admission import MAX_INPUT_BYTES, compact
from rowpack.questions.columns import column_names, record, record_schema
from rowpack.questions.errors import CallError
from rowpack.questions.own_model import Form, Style, read_output
from rowpack.questions.replies import decode, read_result
from rowpack.questions.types import Admitted, Answer

# What the questions of one request may take. These are constants, not the model's own limits,
# since a job that is cut into other parts must be paid for again.
_SERVICE_BYTES = MAX_INPUT_BYTES // 2
_CHAT_TOKENS = 6000
_SMALL_CHAT_TOKENS = 800


class QuestionFormat(Structured):
    """`most` questions go in one request, or fewer if they are long."""

    #: How much `_size` one request holds.
    _room: int

    def __init__(self, questions: Admitted, most: int) -> None:
        super().__init__(record_schema(questions))
        self.questions = questions
        self._most = most
        self._columns = column_names(questions, probabilities=True)

    def identity(self) -> dict[str, Any]:
        # As text, since the order of questions and of labels matters.
        return {"questions": list(map(compact, self._groups))} | super().identity()

    def parts(self) -> Sequence["QuestionFormat"]:
        return list(map(self._with, self._groups))

    def read(self, text: str, packed: bool) -> str:
        try:
            return compact(record(self._columns, self._answers(text, packed)))
        except CallError as error:
            raise Misfit(str(error)) from None

    @cached_property
    def _groups(self) -> list[Admitted]:
        return list(self._cut())

    def _cut(self) -> Iterator[Admitted]:
        group: Admitted = {}
        taken = 0
        for name, question in self.questions.items():
            size = self._size({name: question})
            if group and (len(group) == self._most or taken + size > self._room):
                yield group
                group, taken = {}, 0
            group[name], taken = question, taken + size
        yield group

    @abstractmethod
    def _with(self, questions: Admitted) -> "QuestionFormat": ...

    @abstractmethod
    def _size(self, questions: Admitted) -> int: ...

    @abstractmethod
    def _answers(self, text: str, packed: bool) -> dict[str, Answer]: ...


class ServiceFormat(QuestionFormat):
    """Writes the two messages that a `Service` takes."""

    obstacle = "a question service takes one state at a time"
    _room = _SERVICE_BYTES

    def single_instruction(self, style: base.Style) -> str:
        return compact(self.questions)

    def constraint(self, m: int, style: base.Style) -> Constraint:
        return Constraint()

    def _with(self, questions: Admitted) -> QuestionFormat:
        return ServiceFormat(questions, self._most)

    def _size(self, questions: Admitted) -> int:
        return len(compact(questions).encode())

    def _answers(self, text: str, packed: bool) -> dict[str, Answer]:
        return read_result(decode(text), self.questions).answers


class ChatFormat(QuestionFormat):
    def __init__(self, questions: Admitted, most: int, style: Style, small: bool) -> None:
        super().__init__(questions, most)
        self._form = Form(questions, style, small)
        self._stated = Structured(self._form.reply_schema())
        self._room = _SMALL_CHAT_TOKENS if small else _CHAT_TOKENS
        self.echo_name = self._stated.echo_name
        self.expected_tokens = self._form.answer_tokens() // 2
        if small:  # It reads the questions anew for each row, and that takes room too.
            self.expected_tokens += self._form.question_tokens()

    def identity(self) -> dict[str, Any]:
        return super().identity() | asdict(self._form.style)

    def pack_instruction(self, style: base.Style) -> str:
        return "" if style.small else self._stated.pack_instruction(style)

    def single_instruction(self, style: base.Style) -> str:
        return "" if style.small else self._stated.single_instruction(style)

    def constraint(self, m: int, style: base.Style) -> Constraint:
        return Constraint() if style.small else self._stated.constraint(m, style)

    def bare_outline(self) -> Outline:
        return ("{", *self._form.outline(), "}")

    def pack_outline(self, asks: Sequence[Ask], style: base.Style) -> Outline:
        answers = self._form.outline()
        rows = [
            (f'{"," if row > 1 else ""}{{"row":{row},', ask, *answers, "}")
            for row, ask in enumerate(asks, 1)
        ]
        return ('{"results":[', *chain.from_iterable(rows), "]}")

    def most_tokens(self, row_tokens: int) -> int:
        return 2 * self._form.answer_tokens()

    def _with(self, questions: Admitted) -> QuestionFormat:
        return ChatFormat(questions, self._most, self._form.style, self._form.small)

    def _size(self, questions: Admitted) -> int:
        form = Form(questions, self._form.style)
        return form.question_tokens() + form.answer_tokens()

    def _answers(self, text: str, packed: bool) -> dict[str, Answer]:
        return read_output(text if packed else extract_json(text) or text, self._form)
