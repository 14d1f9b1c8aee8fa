"""How a chat model is asked typed questions, and how its statements become answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rowpack.errors import ConfigurationError
from rowpack.exchange import compact, estimate_tokens
from rowpack.questions.replies import answers_to, decode, distribution, number, refuse
from rowpack.questions.types import (
    Answer,
    CheckedQuestions,
    ChoiceAnswer,
    NoulAnswer,
    ScoreAnswer,
    ValidationError,
    outcomes_of,
)

Mode = Literal["probabilities", "discrete"]

_SUM_TOLERANCE = 1e-6
_TOKENS_PER_NUMBER = 10
# The words around a question that say how to answer it.
_FRAME_TOKENS = 16


@dataclass(frozen=True, slots=True)
class Statements:
    """What a chat model states: a probability for every outcome, or only the outcome."""

    mode: Mode = "probabilities"
    normalize: bool = False

    def __post_init__(self) -> None:
        if self.mode not in ("probabilities", "discrete"):
            raise ConfigurationError("mode must be 'probabilities' or 'discrete'.", "mode")


@dataclass(frozen=True, slots=True)
class Form:
    """The JSON that a chat model fills in for some questions, and the way to read it."""

    questions: CheckedQuestions
    statements: Statements
    #: Whether the questions are `listed` after the rows, and left out of the schema.
    in_words: bool = False

    def __post_init__(self) -> None:
        for name, question in self.questions.items():
            if question["type"] == "choice" and len(question["criteria"]) < 2:
                raise ValidationError(
                    f"Invalid request: questions.{name}.criteria needs two labels or more "
                    "for a chat model."
                )

    def reply_schema(self) -> dict[str, Any]:
        answers = _closed_object({name: self._schema(q) for name, q in self.questions.items()})
        return _closed_object({"answers": answers})

    def listed(self) -> str:
        asked = self.questions.items()
        return "\n".join(f"{compact(name)}: {self._asked(question)[0]}" for name, question in asked)

    def question_tokens(self) -> int:
        asked = self.questions.values()
        return sum(estimate_tokens(describe(question)) + _FRAME_TOKENS for question in asked)

    def answer_tokens(self) -> int:
        """A generous guess at the reply's length."""
        keys = list(self.questions)
        for question in self.questions.values():
            if question["type"] != "noul":
                keys += outcomes_of(question)
        return sum(len(key.encode()) // 2 + _TOKENS_PER_NUMBER for key in keys)

    def read(self, values: object) -> dict[str, Answer]:
        found = answers_to(self.questions, values)
        return {name: self._answer(name, found[name], q) for name, q in self.questions.items()}

    def _schema(self, question: Mapping[str, Any]) -> dict[str, Any]:
        words, shape = self._asked(question)
        return shape if self.in_words else {"description": words, **shape}

    def _asked(self, question: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """A question in words, and the schema of its answer."""
        kind, discrete = question["type"], self.statements.mode == "discrete"
        probability = {"type": "number", "minimum": 0, "maximum": 1}
        shape: dict[str, Any]
        if kind == "noul":
            shape = {"type": "boolean"} if discrete else probability
            task = "true for yes, false for no" if discrete else "the probability of yes"
        elif not discrete:
            shape = _closed_object(dict.fromkeys(outcomes_of(question), probability))
            task = f"each {'label' if kind == 'choice' else 'level'}'s probability, summing to 1"
        elif kind == "choice":
            shape, task = {"type": "string", "enum": outcomes_of(question)}, "the best label"
        else:
            levels = list(range(len(question["criteria"])))
            shape, task = {"type": "integer", "enum": levels}, "the number of the best level"
        return f"{describe(question)} Give {task}.".strip(), shape

    def _answer(self, name: str, value: object, question: Mapping[str, Any]) -> Answer:
        kind, discrete = question["type"], self.statements.mode == "discrete"
        if kind == "noul":
            if not discrete:
                return NoulAnswer(number(value, f"the probability of {name!r}"))
            if not isinstance(value, bool):
                refuse(f"the answer to {name!r} is not true or false")
            return NoulAnswer(float(value))

        keys = outcomes_of(question)
        stated = (
            _certainty(name, value, kind, keys) if discrete else distribution(value, keys, name)
        )
        total = sum(stated.values())
        n = len(keys)
        p = [stated[key] / total for key in keys]
        top = p.index(max(p))
        if self.statements.normalize and abs(total - 1) > _SUM_TOLERANCE:
            stated = dict(zip(keys, p, strict=True))
        if kind == "choice":
            return ChoiceAnswer(keys[top], _clamp((p[top] - 1 / n) / (1 - 1 / n)), stated)
        score = sum(level * weight for level, weight in enumerate(p))
        spread = sum(abs(level - top) * weight for level, weight in enumerate(p))
        uniform_spread = sum(abs(level - (n - 1) / 2) for level in range(n)) / n
        legend = dict(zip(keys, question["criteria"], strict=True))
        return ScoreAnswer(
            _clamp(score, n - 1), _clamp(1 - spread / uniform_spread), stated, legend
        )


def read_output(text: str, form: Form) -> dict[str, Answer]:
    """The answers in a reply that is `{"answers": ...}` and nothing else, fenced or not."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        text = text[3:-3]
        text = text[4:] if text[:4].lower() == "json" else text
    output = decode(text)
    if not isinstance(output, dict) or list(output) != ["answers"]:
        refuse('it is not an object with the one key "answers"')
    return form.read(output["answers"])


def _closed_object(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def _certainty(name: str, value: object, kind: str, keys: list[str]) -> dict[str, float]:
    if kind == "choice":
        chosen = value
    else:
        whole = type(value) in (int, float)
        chosen = next((key for key in keys if whole and int(key) == value), None)
    if chosen not in keys:
        refuse(f"the answer to {name!r} is not one of its criteria")
    return {key: float(key == chosen) for key in keys}


def _clamp(value: float, highest: int = 1) -> float:
    """Undo the noise of floating point, which may also stray out of range."""
    return min(max(round(value, 12), 0.0), float(highest))


def describe(question: Mapping[str, Any]) -> str:
    """A question's instructions and criteria on one line."""
    criteria = question.get("criteria") or {}
    if question["type"] == "score":
        meanings = [f"Level {level}: {entry_text(entry)}." for level, entry in enumerate(criteria)]
    else:
        names = {"true": "Yes", "false": "No"} if question["type"] == "noul" else {}
        meanings = [
            f"{names.get(key) or compact(key)} means: {entry_text(entry)}."
            for key, entry in criteria.items()
            if entry is not None
        ]
    instructions = question.get("instructions")
    return " ".join(meanings if instructions is None else [entry_text(instructions), *meanings])


def entry_text(entry: object) -> str:
    return entry if isinstance(entry, str) else compact(entry)
