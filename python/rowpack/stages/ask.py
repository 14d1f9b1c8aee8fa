"""Asking the job's model each row once: in one request, or in one for each part of the answer."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.options import Options
from rowpack.packing.rows import Chunks, RowError, Rows
from rowpack.packing.step import Step
from rowpack.plan.answers import Answers
from rowpack.plan.loading import within
from rowpack.plan.plan import Plan
from rowpack.stages.base import Asker, Estimator, Stage
from rowpack.store.records import StoredVerdict
from rowpack.store.spellings import part_suffix
from rowpack.usage import counted


class Ask(Stage):
    name = "ask"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any]:
        refusable = plan.answer_type.refusable()
        return {"parts": len(plan.steps)} | ({"refusable": refusable} if refusable else {})

    @cached_property
    def steps(self) -> Sequence[Step]:
        return self.scope.plan.steps

    @property
    def most_rows(self) -> float:
        """A size that has proved worse stays ruled out, even for a run that makes no checks."""
        is_auto = self.steps[0].rows_per_prompt == "auto"
        return self.scope.rulings.limit if is_auto else math.inf

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        for step in self.steps:
            await asker.carry(step, within(chunks, self.most_rows))

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        for step in self.steps:
            estimator.count(step, within(chunks, self.most_rows))

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> None:
        """Whoever asks for rows alone may need them to be, and a store keeps any size's answers."""
        if self.scope.plan.job.rows_per_prompt != 1:
            return
        stored = (each for rows in chunks for each in self.answers(rows).stored if each)
        if packed := sum(each.is_answer and each.call.size > 1 for each in stored):
            note(
                f"The store had {counted(packed, 'answer')} from packs, which were kept. To have "
                "every row asked alone, name another store."
            )

    def answers(self, rows: Rows) -> Answers:
        parts = [self.scope.answers(rows, part_suffix(n)) for n in range(self.setup["parts"])]
        answers = parts[0] if len(parts) == 1 else _joined(rows, parts)
        refusable = self.setup.get("refusable")
        return _with_refusals(answers, refusable) if refusable else answers


def _with_refusals(answers: Answers, refusable: Sequence[str]) -> Answers:
    """A row that lacks a field fails, but keeps its other fields, and is not paid for again."""
    verdicts, partial = list(answers.verdicts), dict(answers.partial)
    for row, text in enumerate(answers.verdicts):
        given = json.loads(text) if isinstance(text, str) else refusable
        if refused := ", ".join(repr(name) for name in refusable if name not in given):
            partial[row] = str(text)
            verdicts[row] = RowError("refusal", f"the model declined to answer {refused}")
    return replace(answers, verdicts=verdicts, partial=partial)


def _joined(rows: Rows, parts: Sequence[Answers]) -> Answers:
    """A row's answer is its parts' JSON objects joined, once it has them all."""
    whole: list[StoredVerdict | None] = []
    partial = {}
    for row, stored in enumerate(zip(*(part.stored for part in parts), strict=True)):
        known = list(filter(None, stored))
        failed = next((each for each in known if not each.is_answer), None)
        members = (each.verdict[1:-1] for each in known if isinstance(each.verdict, str))
        text = f"{{{','.join(filter(None, members))}}}"
        if not failed and len(known) == len(parts):
            whole.append(max(known, key=lambda each: each.call.id)._replace(verdict=text))
            continue
        whole.append(failed)
        if known and not failed:  # a run that stops early still hands over what it has paid for
            partial[row] = text
    return replace(Answers.of(parts[0].kind, parts[0].model, rows, whole), partial=partial)
