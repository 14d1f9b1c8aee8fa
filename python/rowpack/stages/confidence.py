"""Columns that say how sure the model was of each answer."""

import json
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError
from rowpack.options import Options
from rowpack.packing.rows import Rows
from rowpack.packing.sureness import typed_fields
from rowpack.plan.answers import Answers
from rowpack.plan.plan import Plan
from rowpack.stages.base import Stage


class Confidence(Stage):
    name = "confidence"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if not (plan.job.confidence or plan.job.recheck):
            return None
        option = "confidence" if plan.job.confidence else "recheck"
        if not typed_fields(plan.answer_type):
            raise ArgumentError(
                f"{option} needs choices, or a field with a type: prose has no one right wording."
            )
        if why := plan.backend.why_no_logprobs:
            raise ArgumentError(
                f"{option} needs log probabilities, and {why}. Use another model, or votes=3 "
                "(--votes 3), which gives each row's agreement."
            )
        return {"is_shown": plan.job.confidence}

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        names = ["confidence", *(f"{name}_confidence" for name in self._fields)]
        return dict.fromkeys(names if self.setup["is_shown"] else (), pa.float64())

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        found = chances(answers)
        unknown = sum(not each and answers.is_answered(row) for row, each in enumerate(found))
        return answers.adding(
            confidence=[min(each.values(), default=None) for each in found],
            **{f"{name}_confidence": [each.get(name) for each in found] for name in self._fields},
        ).remarking(
            "No confidence for {rows}: the answer was stored with no log probabilities.", unknown
        )

    @cached_property
    def _fields(self) -> list[str]:
        kind = self.scope.kind
        return [field.name for field in typed_fields(kind)] if kind.has_fields else []


def chances(answers: Answers) -> list[Mapping[str, float]]:
    """By field, for each row whose answer is one reply's."""
    parsed = cache(json.loads)
    return [
        parsed(stored.call.sureness)[stored.slot]
        if stored and stored.call.sureness and row not in answers.written
        else {}
        for row, stored in enumerate(answers.stored)
    ]
