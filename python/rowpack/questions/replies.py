"""What comes back: a reply, checked against the questions asked, or a failure.

Any fault refuses the whole reply. A server's words may quote the state, so a failure keeps none.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from rowpack.exchange import Failure
from rowpack.providers.dialects.common import mapping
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

#: The type of the answer to a question that the model declined.
REFUSAL = "refusal"
_MOST_TOKENS = 2**53
_NUMBER = (int, float)
_LEAST_TOTAL = 0.5

_TRANSPORT_CODES = ("timeout", "connection", "too_large")
_HINTS = {
    "auth": "Check {key}.",
    "quota": "Check the account's balance and quota.",
    "rate_limit": "The quota or rate limit is used up.",
    "not_found": "Check the model's name and the address.",
    "context_length": "The state is too long for the model.",
    "refusal": "The model or its content filter refused.",
    "bad_request": "Check the format of the questions.",
    "bad_output": "The model's output could not be read.",
    "server": "Try again later.",
}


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
    found = answers_to(questions, reply.get("answers"))
    refused = tuple(name for name in questions if mapping(found[name]).get("type") == REFUSAL)
    answers = {n: _answer(n, found[n], q) for n, q in questions.items() if n not in refused}
    return Result(model, answers, read_token_usage(reply.get("usage")), refused=refused)


def read_token_usage(usage: object) -> TokenUsage:
    if usage is None:
        return TokenUsage()
    if not isinstance(usage, dict):
        refuse("usage is not an object")
    return TokenUsage(_count(usage, "input_tokens"), _count(usage, "output_tokens"))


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
    stated = {key: number(value[key], what) for key in keys}
    # Scaling these up would turn "none of them" into a confident answer.
    if sum(stated.values()) < _LEAST_TOTAL:
        refuse(f"the probabilities of {name!r} sum to far less than 1")
    return stated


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


def reworded(failure: Failure, who: str, key: str) -> Failure:
    """`key` says where the key came from, as in "the key in TYPESAFE_API_KEY"."""
    status = failure.status
    if status is None and failure.code in _TRANSPORT_CODES:
        return failure  # Already ours.
    hint = _HINTS[failure.kind].format(key=key)
    if status is None:
        # Of what a function did in place of answering, only the type's name is kept.
        did = re.match(rf"{re.escape(who)} (raised|returned) \w+", failure.message)
        message = f"{did[0]}." if did else f"{who} gave no reply. {hint}"
        return replace(failure, message=message, code=None, param=None)
    if status == 403 and failure.kind == "auth":
        hint = f"Check that {key} has access to this model."
    elif 300 <= status < 400:
        hint = "That is a redirect, which is never followed: use its target as the host."
    elif status == 429 and (wait := failure.retry_after) is not None and wait == int(wait):
        hint += f" Retry after {wait:.0f} s."
    return replace(failure, message=f"{who} answered HTTP {status}. {hint}", code=None, param=None)


def call_error(failure: Failure) -> CallError:
    """The error for a failure that has been reworded."""
    message = failure.message.rstrip(".")
    if failure.status is not None and failure.status >= 300:
        return CallError(f"{message}. The request was not retried.", "http", failure.status)
    if failure.code == "timeout":
        return CallError(f"{message}. The request may still be billed.", "timeout")
    return CallError(f"{message}.", "connection" if failure.kind == "server" else "response")
