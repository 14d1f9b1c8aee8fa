"""The three kinds of question, their answers and results, and the errors.

Each error has a `code`. None holds a key, a state or a reply's body.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rowpack.concurrency import Outcome
from rowpack.errors import (
    ArgumentError,
    ConfigurationError,
    ProviderError,
    RowpackError,
)

#: Text, or JSON that is not a bare number or boolean.
Entry = str | Mapping[str, Any] | Sequence[Any] | None


class ValidationError(ArgumentError):
    """A request breaks a rule, and was not sent."""

    code = "validation"


class CallError(ProviderError):
    """A request was sent and gave no answers.

    `code` is `timeout`, `connection`, `http` (with `status`) or `response`.
    """

    def __init__(self, message: str, code: str = "response", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


def check_setting(check: Callable[..., object], value: object, name: str, **rule: Any) -> None:
    """Apply one of `rowpack.checks`, so that a bad setting has the code `configuration`."""
    try:
        check(value, name, **rule)
    except RowpackError as error:
        raise ConfigurationError(str(error), name) from None


@dataclass(frozen=True, slots=True)
class Noul:
    """A yes/no question. `criteria` may say what counts as `"true"` and as `"false"`."""

    type: ClassVar[str] = "noul"
    instructions: Entry = None
    criteria: Mapping[str, Entry] | str | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    """Pick one label. `criteria` is a list of labels, or maps each label to its meaning."""

    type: ClassVar[str] = "choice"
    instructions: Entry = None
    criteria: Mapping[str, Entry] | Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Score:
    """Rate on a scale. `criteria` describes the levels from 0 upwards."""

    type: ClassVar[str] = "score"
    instructions: Entry = None
    criteria: Sequence[Entry] = ()


Questions = Mapping[str, Noul | Choice | Score | Mapping[str, Any]]
#: Questions that have been repaired and checked, as plain JSON.
CheckedQuestions = dict[str, dict[str, Any]]


def outcomes_of(question: Mapping[str, Any]) -> list[str]:
    """The keys of a choice's or a score's probabilities."""
    if question["type"] == "choice":
        return list(question["criteria"])
    return [str(level) for level in range(len(question["criteria"]))]


@dataclass(frozen=True, slots=True)
class NoulAnswer:
    """`noul` is the probability of yes."""

    type: ClassVar[str] = "noul"
    noul: float


@dataclass(frozen=True, slots=True)
class ChoiceAnswer:
    """`choice` is the likeliest label."""

    type: ClassVar[str] = "choice"
    choice: str
    confidence: float
    probabilities: dict[str, float]


@dataclass(frozen=True, slots=True)
class ScoreAnswer:
    """`score` is the expected level, so it may lie between two. The maps' keys are `"0"`, `"1"`…"""

    type: ClassVar[str] = "score"
    score: float
    confidence: float
    probabilities: dict[str, float]
    legend: dict[str, Any]


Answer = NoulAnswer | ChoiceAnswer | ScoreAnswer


@dataclass(frozen=True, slots=True)
class TokenUsage:
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Result:
    """One request's answers, in the order of its questions."""

    model: str
    answers: dict[str, Answer]
    usage: TokenUsage = field(default_factory=TokenUsage)
    elapsed_ms: float = 0.0
    #: The ids of the questions that the model declined, which `answers` lacks.
    refused: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Results:
    """What became of several requests. `results` has one outcome for each, in input order."""

    results: list[Outcome[Result]]
    elapsed_ms: float

    @property
    def ok(self) -> bool:
        return all(outcome.ok for outcome in self.results) and not self.refused

    @property
    def refused(self) -> tuple[str, ...]:
        return tuple(name for result in self._successes() for name in result.refused)

    @property
    def failures(self) -> int:
        """How many requests gave no answers, skipped ones included."""
        return sum(not outcome.ok for outcome in self.results)

    @property
    def skipped(self) -> int:
        return sum(outcome.skipped for outcome in self.results)

    @property
    def answers(self) -> dict[str, Answer]:
        """Every answer that came. An id that repeats keeps its first place and its last value."""
        return {name: a for result in self._successes() for name, a in result.answers.items()}

    @property
    def model(self) -> str:
        return next((result.model for result in self._successes()), "")

    @property
    def usage(self) -> TokenUsage:
        usages = [result.usage for result in self._successes()]
        return TokenUsage(sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages))

    def _successes(self) -> list[Result]:
        return [outcome.value for outcome in self.results if outcome.value is not None]
