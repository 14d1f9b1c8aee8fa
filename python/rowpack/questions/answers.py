"""Typed questions as an answer type, and the wire that asks a service.

What is kept for a row is one JSON object with a member for each column, and its schema goes into
the store with the job. So a store can be read and exported with no knowledge of questions.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.exchange import compact
from rowpack.packing.answers import Structured
from rowpack.packing.wires import Wires, choose_wires
from rowpack.packing.wires.bare import Bare
from rowpack.parsing import Misfit
from rowpack.questions.own_model import Form, read_output
from rowpack.questions.replies import decode, read_result
from rowpack.questions.types import (
    Answer,
    CallError,
    CheckedQuestions,
    ChoiceAnswer,
    NoulAnswer,
    ValidationError,
    outcomes_of,
)
from rowpack.questions.validation import MAX_INPUT_BYTES

# What the questions of one request may take. These are constants, not the model's own limits,
# since a job that is cut into other parts must be paid for again.
_SERVICE_BYTES = MAX_INPUT_BYTES // 2
_CHAT_TOKENS = 6000
_SMALL_CHAT_TOKENS = 800
_TYPES = {"noul": "boolean", "choice": "string", "score": "number"}


class QuestionAnswers(Structured):
    """`most` questions go in one request, or fewer if they are long."""

    #: How much `_size` one request holds.
    _room: int

    def __init__(self, questions: CheckedQuestions, most: int) -> None:
        super().__init__(record_schema(questions))
        self.questions = questions
        self._most = most

    def identity(self) -> dict[str, Any]:
        # As text, since the order of questions and of labels matters.
        return {"questions": list(map(compact, self._groups))} | super().identity()

    def parts(self) -> Sequence["QuestionAnswers"]:
        return list(map(self._with, self._groups))

    def check(self, text: str) -> str:
        try:
            return compact(record(self.questions, self._answers(text)))
        except CallError as error:
            raise Misfit(str(error)) from None

    @cached_property
    def _groups(self) -> list[CheckedQuestions]:
        return list(self._cut())

    def _cut(self) -> Iterator[CheckedQuestions]:
        group: CheckedQuestions = {}
        taken = 0
        for name, question in self.questions.items():
            size = self._size({name: question})
            if group and (len(group) == self._most or taken + size > self._room):
                yield group
                group, taken = {}, 0
            group[name], taken = question, taken + size
        yield group

    @abstractmethod
    def _with(self, questions: CheckedQuestions) -> "QuestionAnswers": ...

    @abstractmethod
    def _size(self, questions: CheckedQuestions) -> int: ...

    @abstractmethod
    def _answers(self, text: str) -> dict[str, Answer]: ...


class ServiceAnswers(QuestionAnswers):
    why_unpackable = "a question service takes one state at a time"
    _room = _SERVICE_BYTES

    def refusable(self) -> Sequence[str]:
        return list(self.questions)

    def _with(self, questions: CheckedQuestions) -> QuestionAnswers:
        return ServiceAnswers(questions, self._most)

    def _size(self, questions: CheckedQuestions) -> int:
        return len(compact(questions).encode())

    def _answers(self, text: str) -> dict[str, Answer]:
        return read_result(decode(text), self.questions).answers


class ChatAnswers(QuestionAnswers):
    def __init__(self, form: Form, most: int) -> None:
        super().__init__(form.questions, most)
        self.form, self.asked = form, form.reply_schema()
        self._room = _SMALL_CHAT_TOKENS if form.in_words else _CHAT_TOKENS
        self.expected_tokens = form.answer_tokens() // 2

    def identity(self) -> dict[str, Any]:
        statements = self.form.statements
        return super().identity() | {"mode": statements.mode, "normalize": statements.normalize}

    def most_tokens(self, row_tokens: int) -> int:
        return 2 * self.form.answer_tokens()

    def _with(self, questions: CheckedQuestions) -> QuestionAnswers:
        return ChatAnswers(replace(self.form, questions=questions), self._most)

    def _size(self, questions: CheckedQuestions) -> int:
        form = Form(questions, self.form.statements)
        return form.question_tokens() + form.answer_tokens()

    def _answers(self, text: str) -> dict[str, Answer]:
        return read_output(text, self.form)


def service_wires(answers: ServiceAnswers) -> Wires:
    return choose_wires(answers)._replace(alone=_ToService(answers))


class _ToService(Bare):
    """The two messages that a `Service` takes: the questions, then the state."""

    @cached_property
    def instruction(self) -> str:
        assert isinstance(self.answer_type, ServiceAnswers)
        return compact(self.answer_type.questions)

    def schema(self, m: int) -> None:
        return None

    def answer(self, text: str) -> str:
        return self.answer_type.check(text)


def column_names(questions: CheckedQuestions, probabilities: bool) -> list[str]:
    """Two for each question, and with `probabilities` one more for each label or level."""
    most = None if probabilities else 2
    return [column for each in questions.items() for column in _names(*each)[:most]]


def record_schema(questions: CheckedQuestions) -> dict[str, Any]:
    """The schema of a row's stored answer, which has a member for every column on offer."""
    members: dict[str, Any] = {}
    for name, question in questions.items():
        for column in _names(name, question):
            if column in members:
                raise ValidationError(
                    f"Two questions would both make the column {column!r}. Rename one."
                )
            members[column] = {"type": _TYPES[question["type"]] if column == name else "number"}
    return {"type": "object", "properties": members}


def record(questions: CheckedQuestions, answers: Mapping[str, Answer]) -> dict[str, Any]:
    """A question that was refused has no members."""
    return {
        column: value
        for name, answer in answers.items()
        for column, value in zip(_names(name, questions[name]), _values(answer), strict=True)
    }


def _names(name: str, question: Mapping[str, Any]) -> list[str]:
    if question["type"] == "noul":
        return [name, f"{name}_probability"]
    return [name, f"{name}_confidence", *(f"{name}_p_{key}" for key in outcomes_of(question))]


def _values(answer: Answer) -> Iterator[bool | str | float]:
    if isinstance(answer, NoulAnswer):
        yield from (answer.noul >= 0.5, answer.noul)
    else:
        yield answer.choice if isinstance(answer, ChoiceAnswer) else answer.score
        yield from (answer.confidence, *answer.probabilities.values())
