"""Putting the rows that failed, or whose votes differ, to a stronger model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from rowpack.options import Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import Step
from rowpack.plan.answers import Answers
from rowpack.plan.loading import only, within
from rowpack.plan.plan import Plan
from rowpack.quality.checking import USUAL
from rowpack.stages.base import Asker, Estimator, Stage
from rowpack.usage import dollars


class Escalate(Stage):
    name = "escalate"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if plan.second_backend is None or plan.second is None:
            return None
        return {"model": plan.second_backend.label, "suffix": f"escalate {plan.second.fingerprint}"}

    @cached_property
    def steps(self) -> Sequence[Step]:
        plan = self.scope.plan
        assert plan.second_backend
        step = plan.put_to(plan.second_backend)
        return [replace(step, key_suffix=self.setup["suffix"], title="Escalating")]

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {"by": pa.string()}

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        await self.before.ask(asker, only(chunks, self._are_open))
        doubted = only(chunks, lambda rows: _doubts(self.before.answers(rows)))
        await asker.carry(self.steps[0], self.in_packs(doubted))

    def in_packs(self, chunks: Chunks) -> Chunks:
        """Where packs must earn their size: no check has seen this model's."""
        return chunks if math.isinf(self.most_rows) else within(chunks, min(self.most_rows, USUAL))

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        self.before.estimate(estimator, only(chunks, self._are_open))
        cost = estimator.usage_if(self.steps[0], chunks).cost
        estimator.note(
            f"Rows in doubt then go to {self.setup['model']}, which is not counted. One row in "
            f"ten would add {dollars(cost and cost / 10)}."
        )

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        second = self.scope.answers(rows, self.setup["suffix"])
        taken = {
            row: stored
            for row, (stored, is_doubted) in enumerate(
                zip(second.stored, _doubts(answers), strict=True)
            )
            # If the stronger model fails a row, the first one's answer stands.
            if second.is_answered(row) or (is_doubted and not (stored and answers.is_answered(row)))
        }
        return answers.taking(taken, by=self.setup["model"])

    def _are_open(self, rows: Rows) -> list[bool]:
        """A row that the stronger model has answered is not worth another try by the first."""
        second = self.scope.answers(rows, self.setup["suffix"])
        return [not second.is_answered(row) for row in range(len(rows.keys))]


def _doubts(answers: Answers) -> list[bool]:
    shares = answers.extra.get("agreement") or [None] * len(answers.keys)
    return [
        share not in (None, 1) or bool(stored and not answers.is_answered(row))
        for row, (stored, share) in enumerate(zip(answers.stored, shares, strict=True))
    ]
