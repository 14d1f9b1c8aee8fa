"""The order of a student's work: learn, guess, be tested, and leave the other rows to the model."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError
from rowpack.options import Entry, Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.plan.answers import UNFINISHED, Answers
from rowpack.plan.loading import only
from rowpack.plan.plan import Plan
from rowpack.stages.base import Asker, Estimator, Finding, Section, Stage
from rowpack.stages.student.labels import is_one_label, labels_of
from rowpack.stages.student.promise import NO_GUESS_PASSES, Rank, cut, errors_allowed, tolerated
from rowpack.stages.student.summary import Census, StudentSummary
from rowpack.stages.student.teaching import Teacher, among
from rowpack.store.guesses import Guess, Guesses
from rowpack.store.spellings import UNASKED, fingerprint
from rowpack.store.sqlite import SqliteStore

#: The stages that change which answer "the model would give".
_DECIDING = ("votes", "recheck", "escalate")


class Student(Stage):
    name = "student"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if plan.job.student is None or options.entry is Entry.TUNE:
            return None
        if why := _why_not(plan, options):
            raise ArgumentError(why)
        # A wave of batches can take a day, so those get one to learn from.
        return {"promise": plan.job.student, "in_rounds": not options.batch}

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {"by": pa.string()}

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        if self.scope.is_final:
            await self.before.ask(asker, only(chunks, self._are_left))
            return
        chunks = replace(chunks, speaks_for=self._guesses.take_roll(rows.keys for rows in chunks))
        if self._guesses.count(new=True)[0]:
            await self._learn(asker, chunks)
        sample = among(chunks, self.scope.plan.columns, dict(self._guesses.sample()))
        if any(UNFINISHED in self.before.answers(rows).verdicts for rows in sample):
            await self.before.ask(asker, sample)
        self._judge(sample)
        await self.before.ask(asker, only(chunks, self._are_left))
        while self._judge(sample):  # a check of the packs has changed the sample's answers
            await self.before.ask(asker, only(chunks, self._are_left))

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        self.before.estimate(estimator, only(chunks, self._are_left))
        estimator.note(
            "That is the most that it can cost, if the student answers no further row. What a "
            "student saves cannot be known before a run."
        )
        if not all(all(self._are_left(rows)) for rows in chunks):
            estimator.note(
                "Rows that it has answered are not counted. If others have left the table since, "
                "its test may hand some back to the model."
            )

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        found = self._guesses.find(rows.keys)
        labels = {
            row: guess.label
            for row, guess in enumerate(map(found.get, rows.keys))
            if guess and guess.label and guess.is_given and not answers.is_answered(row)
        }
        return answers.taking(dict.fromkeys(labels)).giving(labels, by=self.name)

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> Finding | None:
        summary = self._summary(chunks)
        if self.scope.is_final and summary.rows:
            line = "No promise holds for these rows alone: it is for the table last tested."
            return Finding(summary, [f"The student gave {summary.rows:,} answers. {line}"])
        return Finding(summary, summary.lines())

    def sections(self, chunks: Chunks) -> Sequence[Section]:
        return [self._summary(chunks).section()]

    @cached_property
    def _guesses(self) -> Guesses:
        store, setup = self.scope.store, self.scope.setup
        assert isinstance(store, SqliteStore)
        course = {name: setup.stages[name] for name in _DECIDING if name in setup.stages}
        course |= {"job": setup.job.fingerprint, "promise": self.setup["promise"]}
        return Guesses(store.database, fingerprint(course))

    async def _learn(self, asker: Asker, chunks: Chunks) -> None:
        teacher = Teacher(self.before, self._guesses, self.setup["promise"], chunks)
        await teacher.teach(asker, self.setup["in_rounds"])
        with self._guesses.new_test() as test:
            await teacher.freeze(test)

    def _judge(self, sample: Chunks) -> bool:
        """Mark the guesses that pass, and say whether any mark changed.

        If rows have left the table, the rest of a sample is still a fair sample of the rest.
        """
        labels: dict[bytes, str | None] = {}
        for rows in sample:
            labels.update(zip(rows.keys, labels_of(self.before.answers(rows)), strict=True))
        disagreements = defaultdict[int, list[tuple[bytes, Guess]]](list)
        for key, guess in self._guesses.sample():
            if labels[key] != guess.label:  # so is a row that failed
                disagreements[guess.test].append((key, guess))
        cuts = defaultdict[int, Rank](lambda: NO_GUESS_PASSES)
        for test, (count, guessed, drawn) in self._guesses.tests().items():
            most = tolerated(guessed, drawn, errors_allowed(self.setup["promise"], count))
            cuts[test] = cut(disagreements[test], most)
        return self._guesses.mark(lambda test, sureness, key: (sureness, key) > cuts[test]) > 0

    def _are_left(self, rows: Rows) -> list[bool]:
        found = self._guesses.find(rows.keys)
        return [not (guess and guess.is_given) for guess in map(found.get, rows.keys)]

    def _summary(self, chunks: Chunks) -> StudentSummary:
        census = Census()
        for rows in chunks:
            found = self._guesses.find(rows.keys)
            for key, label in zip(rows.keys, labels_of(self.before.answers(rows)), strict=True):
                if key not in UNASKED:
                    census.add(label, found.get(key))
        return census.summary(self.scope.kind, self.setup["promise"])


def _why_not(plan: Plan, options: Options) -> str | None:
    if options.entry in Entry.ENGINES:
        return (
            "A student must see the whole table to keep its promise, and an engine hands over a "
            "piece at a time. Collect the table and use job.run, or leave out student."
        )
    if not is_one_label(plan.answer_type):
        return (
            "A student learns one choice or one yes-or-no answer, and this job asks for free text, "
            "a number, a list or several fields. Give it choices, or leave out student."
        )
    if plan.template.files:
        return "A student reads only text, and these rows have attachments. Leave out student."
    if plan.job.combine:
        return (
            "A student's promise would hold for pieces, and not for the texts that combine makes."
        )
    if plan.job.recheck:
        return (
            "With recheck, the model's answer to a row depends on the other rows asked, so a "
            "student could promise nothing. Drop student or recheck."
        )
    if plan.group_columns:
        return "A student would answer one group's rows from another's. Drop student or group_by."
    return None
