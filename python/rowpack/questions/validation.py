"""Repair a request, check it against the protocol's rules, and split one that asks too much."""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypeGuard

from rowpack.exchange import compact
from rowpack.questions.types import CheckedQuestions, Choice, Noul, Score, ValidationError

MAX_QUESTIONS = 32
MAX_LEVELS = 10
MAX_DEPTH = 64
MAX_INPUT_BYTES = 65_536

_OTHER_NAMES_FOR_CRITERIA = ("options", "levels", "choices")
_PROBLEMS_SHOWN = 3


def is_name(value: object, longest: int = 100) -> TypeGuard[str]:
    """Whether this is text of 1 to `longest` UTF-16 units, which is how the protocol counts."""
    return (
        isinstance(value, str)
        and 0 < len(value) <= longest
        and len(value.encode("utf-16-le", "surrogatepass")) <= 2 * longest
    )


def checked_request(request: object) -> dict[str, Any]:
    """A repaired copy of the request as plain JSON, or a `ValidationError`."""
    if not isinstance(request, Mapping):
        raise ValidationError("Invalid request: give a mapping with `state` and `questions`.")
    request = {**request, "questions": _repair_all(request.get("questions"))}
    _raise_first(_request_problems(request))
    return _plain_json(request)


def checked_questions(questions: object) -> CheckedQuestions:
    """`checked_request` for questions alone, of which there may be any number."""
    questions = _repair_all(questions)
    _raise_first(_questions_problems(questions, most=None))
    return _plain_json(questions)


def checked_state(state: object) -> Any:
    """`checked_request` for a state alone."""
    _raise_first(_entry_problems("state", state, depth=1))
    return _plain_json({"state": state})["state"]


def check_size(request: Mapping[str, Any], max_input_bytes: int) -> None:
    size = len(compact(request).encode("utf-8", "replace"))
    if size > max_input_bytes:
        raise ValidationError(
            f"The request is {size:,} bytes, over max_input_bytes ({max_input_bytes:,}). "
            "Shorten the state or the questions."
        )


def chunk_request(
    request: Mapping[str, Any], max_questions: int | None = None
) -> list[Mapping[str, Any]]:
    """Split a request into ones of at most `max_questions` (by default 32). Checks nothing."""
    size = max_questions if max_questions is not None and max_questions >= 1 else MAX_QUESTIONS
    questions = request.get("questions") if isinstance(request, Mapping) else None
    if not isinstance(questions, Mapping) or len(questions) <= size:
        return [request]
    pairs = list(questions.items())
    return [
        {**request, "questions": dict(pairs[start : start + size])}
        for start in range(0, len(pairs), size)
    ]


def _repair_all(questions: object) -> Any:
    if not isinstance(questions, Mapping):
        return questions
    return {name: _repair(question) for name, question in questions.items()}


def _repair(question: Any) -> Any:
    if isinstance(question, Noul | Choice | Score):
        given = {"instructions": question.instructions, "criteria": question.criteria}
        question = {"type": question.type} | {k: v for k, v in given.items() if v is not None}
    elif hasattr(question, "model_dump") and not isinstance(question, type):
        question = question.model_dump()  # A question from TypeSafe's SDK.
    if not isinstance(question, Mapping):
        return question
    repaired = dict(question)
    for name in _OTHER_NAMES_FOR_CRITERIA:
        if name in repaired:
            repaired.setdefault("criteria", repaired.pop(name))
    kind, criteria = repaired.get("type"), repaired.get("criteria")
    if kind == "noul" and isinstance(criteria, str):
        repaired["criteria"] = {"true": criteria}
    elif (
        kind == "choice" and _is_list(criteria) and all(isinstance(c, str) and c for c in criteria)
    ):
        repaired["criteria"] = dict.fromkeys(criteria)
    return repaired


def _raise_first(problems: Iterator[str]) -> None:
    shown = list(islice(problems, _PROBLEMS_SHOWN))
    if shown:
        raise ValidationError(f"Invalid request: {'; '.join(shown)}.")


def _plain_json(value: Any) -> dict[str, Any]:
    try:
        copy: dict[str, Any] = json.loads(compact(value).encode())
    except ValueError:
        raise ValidationError(
            "Invalid request: it holds a lone surrogate, or a number too long to write."
        ) from None
    return copy


def _request_problems(request: Mapping[str, Any]) -> Iterator[str]:
    if set(request) - {"state", "model", "questions"}:
        yield "the request may hold only state, model and questions"
    if request.get("state") is None:
        yield "state is required"
    else:
        yield from _entry_problems("state", request["state"], depth=1)
    if request.get("model") is not None and not is_name(request["model"]):
        yield "model must be text of 1 to 100 characters"
    yield from _questions_problems(request["questions"], MAX_QUESTIONS)


def _questions_problems(questions: object, most: int | None) -> Iterator[str]:
    if not isinstance(questions, Mapping) or not questions:
        yield "questions must map at least one id to its question"
        return
    if most is not None and len(questions) > most:
        yield f"questions has more than {most} entries (evaluate_all sends them in parts)"
    for position, (name, question) in enumerate(questions.items()):
        if is_name(name):
            path = f"questions.{name if name.isprintable() else ascii(name)}"
            yield from _question_problems(path, question)
        else:
            yield f"questions[{position}] needs an id of 1 to 100 characters"


def _question_problems(path: str, question: object) -> Iterator[str]:
    if not isinstance(question, Mapping):
        yield f"{path} must be a Noul, a Choice, a Score, or an object with a type"
        return
    if set(question) - {"type", "instructions", "criteria"}:
        yield f"{path} may hold only type, instructions and criteria"
    yield from _entry_problems(f"{path}.instructions", question.get("instructions"), depth=3)
    criteria = question.get("criteria")
    match question.get("type"):
        case "noul":
            criteria = {} if criteria is None else criteria
            if not isinstance(criteria, Mapping) or set(criteria) - {"true", "false"}:
                yield f'{path}.criteria may hold only "true" and "false"'
                return
            entries = list(criteria.values())
            if all(entry is None for entry in [question.get("instructions"), *entries]):
                yield f"{path} needs instructions or criteria"
        case "choice":
            if not isinstance(criteria, Mapping) or not criteria:
                yield f"{path}.criteria must have at least one label, and each must be text"
                return
            entries = list(criteria.values())
            if not all(is_name(label, 200) for label in criteria):
                yield f"{path}.criteria needs labels of 1 to 200 characters"
        case "score":
            if not _is_list(criteria) or not 2 <= len(criteria) <= MAX_LEVELS:
                yield f"{path}.criteria must be a list of 2 to {MAX_LEVELS} levels"
                return
            entries = list(criteria)
            if any(entry is None for entry in entries):
                yield f"{path}.criteria must describe every level"
        case _:
            yield f"{path}.type must be noul (yes or no), choice or score"
            return
    for position, entry in enumerate(entries):
        yield from _entry_problems(f"{path}.criteria[{position}]", entry, depth=4)


def _entry_problems(path: str, entry: object, depth: int) -> Iterator[str]:
    # The path stops at the entry, since the keys inside one are the user's content.
    if isinstance(entry, int | float):
        yield f"{path} must be text, an object or a list, not a bare number or boolean"
    elif not _is_json(entry, depth):
        yield f"{path} must be plain JSON: text keys, finite numbers, at most {MAX_DEPTH} deep"


def _is_json(value: object, depth: int) -> bool:
    """`depth` is the number of containers around the value."""
    if isinstance(value, Mapping):
        return depth < MAX_DEPTH and all(
            isinstance(key, str) and _is_json(item, depth + 1) for key, item in value.items()
        )
    if _is_list(value):
        return depth < MAX_DEPTH and all(_is_json(item, depth + 1) for item in value)
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int | None)


def _is_list(value: object) -> TypeGuard[list[Any] | tuple[Any, ...]]:
    return isinstance(value, list | tuple)
