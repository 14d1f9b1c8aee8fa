"""What a student did for a table, and what the test's sample says that each label lost."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from rowpack.errors import printable
from rowpack.packing.answers import AnswerType
from rowpack.quality.evidence import wilson
from rowpack.stages.base import Section
from rowpack.stages.student.labels import values_of
from rowpack.stages.student.promise import RISK
from rowpack.store.guesses import Guess
from rowpack.usage import counted

_MOST_LISTED, _MOST_SHOWN = 8, 200


@dataclass(frozen=True, repr=False)
class StudentSummary:
    """Print it to read it."""

    #: The share of the distinct rows that were left to the model, for training and the test too.
    paid: float
    #: The share of the rows that get the model's answer, at least.
    promised: float
    #: The rows that the student answered.
    rows: int
    #: Of the rows to which the model would give each label, the share that have it. Lowest first.
    by_label: dict[Any, float]
    #: The low end of each one's 95% interval.
    by_label_low: dict[Any, float]
    #: Rows that were added later have a test of their own.
    tests: int

    def lines(self) -> list[str]:
        if not self.rows:
            return ["The student answered no row, so every answer is the model's."]
        recalls = [
            f"{printable(str(label))} {recall:.0%} ({self.by_label_low[label]:.0%})"
            for label, recall in self.by_label.items()
        ]
        which = f", the lowest {_MOST_LISTED}" if len(recalls) > _MOST_LISTED else ""
        listed = ", ".join(recalls[:_MOST_LISTED])
        return [self._promise(), f"Estimated recall by label{which} (and at worst): {listed}."]

    def section(self) -> Section:
        if not self.rows:
            return Section("The student", self.lines()[0])
        caption = (
            f"{self._promise()} Recall is the share of a label's rows, as the model would give "
            "them, that have the label. It is estimated from the test's sample."
        )
        rows = [
            (str(label), f"{recall:.1%}", f"{self.by_label_low[label]:.1%}")
            for label, recall in self.by_label.items()
        ]
        return Section("The student", caption, ("label", "recall", "at worst"), rows[:_MOST_SHOWN])

    def __str__(self) -> str:
        return "\n".join(self.lines())

    __repr__ = __str__

    def _promise(self) -> str:
        each = f" in each of {self.tests} tests" if self.tests > 1 else ""
        return (
            f"The student answered {counted(self.rows, 'row')}, and {self.paid:.0%} were paid for. "
            f"At least {self.promised * 100:g}% of the rows have the model's answer, with "
            f"{1 - RISK:.0%} confidence{each}."
        )


class Census:
    """Counts a table's rows, by the model's label if it has given one and the student's guess."""

    def __init__(self) -> None:
        self._keys = self._unpaid = 0.0
        self._by_model, self._by_student = Counter[str](), Counter[str]()
        #: By test: the student's answers, and the sample's rows that are as sure as those.
        self._given, self._drawn = Counter[int](), defaultdict[int, float](float)
        #: Those of the sample that disagree: the test, the guess, the model's label, and the draws.
        self._disagreements: list[tuple[int, str, str, float]] = []

    def add(self, label: str | None, guess: Guess | None) -> None:
        part = 1 / guess.copies if guess else 1
        self._keys += part
        if label:
            self._by_model[label] += 1
        if not (guess and guess.label and guess.passes):
            return
        if guess.is_given and not label:
            self._by_student[guess.label] += 1
            self._given[guess.test] += 1
            self._unpaid += part
        elif guess.draws and label:
            self._drawn[guess.test] += guess.draws * part
            if label != guess.label:
                self._disagreements.append((guess.test, guess.label, label, guess.draws * part))

    def summary(self, kind: AnswerType, promised: float) -> StudentSummary:
        missed, wrong = defaultdict[str, float](float), defaultdict[str, float](float)
        for test, guessed, label, draws in self._disagreements:
            rows = draws * self._given[test] / self._drawn[test]
            missed[label] += rows
            wrong[guessed] += rows
        given, drawn, recalls = self._given.total(), sum(self._drawn.values()), []
        for label, value in values_of(kind, sorted(self._by_model + self._by_student)).items():
            kept = self._by_model[label] + max(self._by_student[label] - wrong[label], 0)
            most = given * wilson(min(missed[label] / (given or 1), 1), drawn or 1).high
            recalls.append((_recall(kept, missed[label]), _recall(kept, most), value))
        recalls.sort(key=lambda each: each[:2])
        return StudentSummary(
            1 - self._unpaid / (self._keys or 1),
            promised,
            given,
            {value: recall for recall, _, value in recalls},
            {value: low for _, low, value in recalls},
            len(self._given),
        )


def _recall(kept: float, missed: float) -> float:
    return kept / (kept + missed) if missed else 1.0
