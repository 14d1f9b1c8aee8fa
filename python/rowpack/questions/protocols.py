"""The forms in which services take typed questions. Each is translated to and from System One's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from rowpack.providers.dialects.common import mapping, mappings
from rowpack.questions.own_model import describe, entry_text
from rowpack.questions.replies import REFUSAL, answers_to, refuse
from rowpack.questions.types import CheckedQuestions, ValidationError, outcomes_of

_MOST_LABELS = 255
#: For a service that demands instructions, where a question has only criteria.
_TASKS = {
    "noul": "Is the answer yes?",
    "choice": "Which label fits best?",
    "score": "Which level fits best?",
}


class SystemOne:
    #: The most tokens for the state with any one question, and with all of them.
    most_tokens: tuple[int, int] | None = (32_000, 64_000)
    fewest_labels = 1

    def check_labels(self, name: str, labels: list[str]) -> None:
        if len(labels) > _MOST_LABELS:
            raise ValidationError(
                f"The question {name!r} has more than the {_MOST_LABELS} labels that a "
                "question service takes. Split it, or ask a chat model."
            )
        if len(labels) < self.fewest_labels:
            raise ValidationError(f"The question {name!r} needs two labels or more.")

    def body(self, model: str, state: Any, questions: CheckedQuestions) -> dict[str, Any]:
        return {"state": state, "model": model, "questions": questions}

    def usage(self, reply: dict[str, Any]) -> Any:
        return reply.get("usage")

    def result(self, reply: dict[str, Any], model: str, questions: CheckedQuestions) -> Any:
        """The reply as System One would give it, still unchecked."""
        return reply


class Ollama(SystemOne):
    """System One, with instructions on every question and only text in its criteria."""

    def body(self, model: str, state: Any, questions: CheckedQuestions) -> dict[str, Any]:
        return super().body(model, state, {name: _as_text(q) for name, q in questions.items()})


class _Decisions(SystemOne, ABC):
    """Questions go by their numbers, since ours may have ids that these services refuse."""

    most_tokens = None
    fewest_labels = 2

    def body(self, model: str, state: Any, questions: CheckedQuestions) -> dict[str, Any]:
        numbered = {f"q{n}": _as_text(question) for n, question in enumerate(questions.values())}
        return {"model": model, "input": entry_text(state), "questions": self._asked(numbered)}

    def result(self, reply: dict[str, Any], model: str, questions: CheckedQuestions) -> Any:
        names = {f"q{n}": name for n, name in enumerate(questions)}
        numbered = {number: questions[name] for number, name in names.items()}
        found = answers_to(numbered, self._answers(reply, list(numbered)))
        answers = {name: mapping(found[number]) for number, name in names.items()}
        for name, question in questions.items():
            if question["type"] == "score":
                legend = dict(zip(outcomes_of(question), question["criteria"], strict=True))
                answers[name] = answers[name] | {"legend": legend}
        return {"model": reply.get("model", model), "answers": answers, "usage": self.usage(reply)}

    @abstractmethod
    def _asked(self, questions: CheckedQuestions) -> Any: ...

    @abstractmethod
    def _answers(self, reply: dict[str, Any], numbers: list[str]) -> Any:
        """By their questions' numbers."""


class OpenAI(_Decisions):
    def _asked(self, questions: CheckedQuestions) -> Any:
        return [{"name": name, **self._question(q)} for name, q in questions.items()]

    def _question(self, question: dict[str, Any]) -> dict[str, Any]:
        if question["type"] == "noul":
            return {"type": "predicate", "instructions": describe(question)}
        asked = {"type": question["type"], "instructions": question["instructions"]}
        if question["type"] == "score":
            levels = enumerate(question["criteria"])
            return asked | {"levels": [{"label": str(n), "description": d} for n, d in levels]}
        choices = [
            {"value": label} | ({} if meaning is None else {"description": meaning})
            for label, meaning in question["criteria"].items()
        ]
        return asked | {"choices": choices}

    def _answers(self, reply: dict[str, Any], numbers: list[str]) -> Any:
        answers = mappings(reply.get("answers"))
        if len(answers) != len(numbers) or any(
            answer.get("name") not in (None, number)
            for answer, number in zip(answers, numbers, strict=True)
        ):
            refuse("its answers are not one for each question, in order")
        return dict(zip(numbers, map(self._answer, answers), strict=True))

    def _answer(self, answer: dict[str, Any]) -> dict[str, Any]:
        if answer.get("type") == "predicate":
            return {"type": "noul", "noul": answer.get("probability")}
        listed = mappings(answer.get("probabilities"))
        stated = {entry_text(each.get("value")): each.get("probability") for each in listed}
        if len(stated) < len(listed):
            refuse("it gives one outcome two probabilities")
        return answer | {"probabilities": stated}


class Google(_Decisions):
    def check_labels(self, name: str, labels: list[str]) -> None:
        super().check_labels(name, labels)
        if any(label != label.strip() or min(label) < " " for label in labels):
            raise ValidationError(
                f"A label of {name!r} has a control character, or a space at one end, which "
                "Google refuses. Remove it."
            )

    def usage(self, reply: dict[str, Any]) -> Any:
        usage = mapping(reply.get("usage"))
        return {f"{way}_tokens": usage.get(f"total_{way}_tokens") for way in ("input", "output")}

    def _asked(self, questions: CheckedQuestions) -> Any:
        for question in questions.values():
            criteria = question.get("criteria", {})
            if question["type"] == "choice":
                question["criteria"] = {label: text or label for label, text in criteria.items()}
            elif question["type"] == "noul" and criteria:
                question["criteria"] = {f"{k}_description": v for k, v in criteria.items()}
        return questions

    def _answers(self, reply: dict[str, Any], numbers: list[str]) -> Any:
        if mapping(reply.get("prompt_feedback")).get("block_reason"):
            return {number: {"type": REFUSAL} for number in numbers}
        return reply.get("answers")


PROTOCOLS = {"systemone": SystemOne(), "ollama": Ollama(), "openai": OpenAI(), "google": Google()}


def _as_text(question: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with instructions, in which any entry that is JSON has become text."""
    kind, criteria = question["type"], question.get("criteria") or {}
    plain = {"type": kind, "instructions": entry_text(question.get("instructions") or _TASKS[kind])}
    if kind == "score":
        return plain | {"criteria": list(map(entry_text, criteria))}
    meanings = {
        key: None if entry is None else entry_text(entry)
        for key, entry in criteria.items()
        if entry is not None or kind == "choice"
    }
    return plain | ({"criteria": meanings} if meanings else {})
