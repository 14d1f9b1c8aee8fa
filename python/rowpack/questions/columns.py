"""The columns that answers make."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from rowpack.questions.errors import ValidationError
from rowpack.questions.types import Admitted, Answer, ChoiceAnswer, NoulAnswer, outcomes_of

_TYPES = {"noul": "boolean", "choice": "string", "score": "number"}


def column_names(questions: Admitted, probabilities: bool) -> list[str]:
    """Two for each question, and with `probabilities` one more for each label or level."""
    most = None if probabilities else 2
    return [column for each in questions.items() for column in _names(*each)[:most]]


def record_schema(questions: Admitted) -> dict[str, Any]:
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


def record(columns: list[str], answers: Mapping[str, Answer]) -> dict[str, Any]:
    """`columns` are all those on offer, and `answers` are in the order of their questions."""
    return dict(zip(columns, chain.from_iterable(map(_values, answers.values())), strict=True))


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
