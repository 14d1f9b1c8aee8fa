"""Asking the rows that the model was least sure of again: alone, or of the stronger model."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.errors import ArgumentError
from rowpack.options import Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import Step
from rowpack.plan.answers import Answers
from rowpack.plan.loading import only
from rowpack.plan.plan import Plan
from rowpack.stages.base import Asker, Estimator, Stage
from rowpack.stages.confidence import chances
from rowpack.stages.escalate import Escalate

_RECHECK = "recheck"


class Recheck(Stage):
    """With a stronger model it only adds to `Escalate`'s rows, which that stage then settles."""

    name = _RECHECK

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        job = plan.job
        if job.recheck and job.escalate is None and plan.steps[0].rows_per_prompt == 1:
            raise ArgumentError(
                "recheck would ask rows alone that were asked alone already. Give escalate "
                "(--escalate), a stronger model to ask."
            )
        return {"share": job.recheck} if job.recheck else None

    @cached_property
    def steps(self) -> Sequence[Step]:
        if self._escalation:
            return ()
        first = self.scope.plan.steps[0]
        return [replace(first, rows_per_prompt=1, key_suffix=_RECHECK, title="Rechecking")]

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        await self.before.ask(asker, chunks)
        chosen = self._least_sure(chunks)
        await asker.carry(self._step, self._those(chunks, chosen.__contains__))

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        self.before.estimate(estimator, chunks)
        if not any(any(self._first(rows).stored) for rows in chunks):
            share = self.setup["share"] * 2**16
            some = self._those(chunks, lambda key: int.from_bytes(key[-2:]) < share)
        else:
            some = self._those(chunks, self._least_sure(chunks).__contains__)
        estimator.count(self._step, some)

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        if self._escalation:
            return answers
        second = self.scope.answers(rows, _RECHECK)
        taken = {row: each for row, each in enumerate(second.stored) if second.is_answered(row)}
        return answers.taking(taken).remarking(
            "Rechecked alone, as the least sure: {rows}.", len(taken)
        )

    @cached_property
    def _escalation(self) -> Escalate | None:
        return self.before if isinstance(self.before, Escalate) else None

    @property
    def _step(self) -> Step:
        return (self._escalation or self).steps[0]

    def _first(self, rows: Rows) -> Answers:
        return (self._escalation or self).before.answers(rows)

    def _those(self, chunks: Chunks, is_chosen: Callable[[bytes], bool]) -> Chunks:
        chosen = only(chunks, lambda rows: list(map(is_chosen, rows.keys)))
        return self._escalation.in_packs(chosen) if self._escalation else chosen

    def _least_sure(self, chunks: Chunks) -> set[bytes]:
        """Rows that have a second answer use up the share, however the table is cut."""

        def candidates() -> Iterator[tuple[bool, float, bytes, bool]]:
            for rows in chunks:
                first, second = self._first(rows), self.scope.answers(rows, self._step.key_suffix)
                for row, found in enumerate(chances(first)):
                    if found and (stored := first.stored[row]):
                        can_gain = bool(self._escalation) or stored.call.size > 1
                        yield not second.stored[row], min(found.values()), rows.keys[row], can_gain

        count = round(self.setup["share"] * sum(1 for _ in candidates()))
        return {key for _, _, key, can_gain in heapq.nsmallest(count, candidates()) if can_gain}
