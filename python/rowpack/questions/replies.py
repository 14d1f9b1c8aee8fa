"""Check a reply against the questions asked. Any fault refuses the whole of it."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from rowpack.questions.types import (
    Answer,
    CallError,
    CheckedQuestions,
    ChoiceAnswer,
    NoulAnswer,
    Result,
    ScoreAnswer,
    TokenUsage,
    outcomes_of,
)

_MOST_TOKENS = 2**53
_NUMBER = (int, float)


def decode(text: str) -> Any:
    value = None
    # Refused outside the block, so that the decoder's error, which holds the body, is not chained.
    with suppress(ValueError, RecursionError):
        value = _DECODER.decode(text)
    if value is None:
        refuse("it is not JSON")
    return value


def _unambiguous(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(members)
    if len(found) < len(members):
        refuse("it gives one key two values")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unambiguous)


def read_result(reply: object, questions: CheckedQuestions) -> Result:
    if not isinstance(reply, dict):
        refuse("it is not a JSON object")
    model = reply.get("model")
    if not isinstance(model, str) or not model:
        refuse("it names no model")
    return Result(model, read_answers(reply.get("answers"), questions), read_usage(reply))


def read_usage(reply: Mapping[str, Any]) -> TokenUsage:
    usage = reply.get("usage")
    if usage is None:
        return TokenUsage()
    if not isinstance(usage, dict):
        refuse("usage is not an object")
    return TokenUsage(_count(usage, "input_tokens"), _count(usage, "output_tokens"))


def read_answers(answers: object, questions: CheckedQuestions) -> dict[str, Answer]:
    found = answers_to(questions, answers)
    return {name: _answer(name, found[name], question) for name, question in questions.items()}


def answers_to(questions: CheckedQuestions, answers: object) -> dict[str, Any]:
    """The answers, if their ids are exactly those asked."""
    if not isinstance(answers, dict):
        refuse("it has no answers")
    for name in questions:
        if name not in answers:
            refuse(f"the answer to {name!r} is missing")
    if len(answers) != len(questions):
        refuse("it answers a question that was not asked")
    return answers


def number(value: object, what: str, highest: int = 1) -> float:
    if isinstance(value, bool) or not isinstance(value, _NUMBER) or not 0 <= value <= highest:
        refuse(f"{what} is not a number from 0 to {highest}")
    return float(value)


def distribution(value: object, keys: Collection[str], name: str) -> dict[str, float]:
    if not isinstance(value, dict) or value.keys() != set(keys):
        refuse(f"the probabilities of {name!r} are not for exactly its criteria")
    what = f"a probability of {name!r}"
    return {key: number(value[key], what) for key in keys}


def refuse(why: str) -> NoReturn:
    raise CallError(f"The reply was refused: {why}.", "response")


def _count(usage: Mapping[str, Any], name: str) -> int:
    value = usage.get(name)
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value < _MOST_TOKENS or value != int(value):
        refuse(f"usage.{name} is not a count")
    return int(value)


def _answer(name: str, answer: object, question: Mapping[str, Any]) -> Answer:
    kind = question["type"]
    if not isinstance(answer, dict) or answer.get("type") != kind:
        refuse(f"the answer to {name!r} is not a {kind}")
    if kind == "noul":
        return NoulAnswer(number(answer.get("noul"), f"the probability of {name!r}"))
    keys = outcomes_of(question)
    confidence = number(answer.get("confidence"), f"the confidence of {name!r}")
    probabilities = distribution(answer.get("probabilities"), keys, name)
    if kind == "choice":
        if answer.get("choice") not in keys:
            refuse(f"the choice of {name!r} is not one of its labels")
        return ChoiceAnswer(answer["choice"], confidence, probabilities)
    score = number(answer.get("score"), f"the score of {name!r}", len(keys) - 1)
    if not isinstance(answer.get("legend"), dict):
        refuse(f"the score of {name!r} has no legend")
    return ScoreAnswer(score, confidence, probabilities, answer["legend"])
