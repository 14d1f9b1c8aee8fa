"""Auditing a run: a share of its rows is asked again, one to a request."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from rowpack.errors import RunStopped, StoreError
from rowpack.options import Entry, Options
from rowpack.packing.rows import Chunks
from rowpack.packing.step import Step
from rowpack.plan.loading import only
from rowpack.plan.plan import Plan
from rowpack.quality.audit import Audit
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import (
    MOST_DISAGREEMENTS,
    Disagreement,
    RowScore,
    by_position,
    cut,
    share,
    shown,
)
from rowpack.quality.trials import row_means
from rowpack.stages.base import Asker, Finding, Stage
from rowpack.store.chunks import rows_at
from rowpack.store.spellings import ALONE

_AUDIT = "audit"


class Auditing(Stage):
    name = _AUDIT

    #: The positions of the rows that were drawn, out of how many, and whether those were packed.
    _drawn, _population, _packed = frozenset[int](), 0, False

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        is_on = options.audit not in (0, "auto") and options.entry is Entry.RUN
        return {"share": options.audit} if is_on else None

    @cached_property
    def steps(self) -> Sequence[Step]:
        first = self.scope.plan.steps[0]
        return [
            replace(first, rows_per_prompt=1, billed_to=_AUDIT, key_suffix=ALONE, title="Auditing")
        ]

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        await self.before.ask(asker, chunks)
        self._draw(chunks)
        drawn = only(chunks, lambda rows: [at in self._drawn for at in rows.positions])
        try:
            await asker.carry(self.steps[0], drawn, live=True)  # it is not worth another wave
        except RunStopped as stop:
            # The run has its answers by now, and this must not keep them from the user.
            asker.note(f"The audit stopped early, short of the table's later rows. {stop}")

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> Finding | None:
        if (result := self._compare(chunks)) is None:
            note("The audit has no answers to compare.")
            return None
        with suppress(StoreError):
            self.scope.store.save_report(self.scope.run, _AUDIT, result)
        if result.is_low:
            note(
                f"Warning: the audit's agreement is low: {result.fields[result.weakest]} for "
                f"{result.weakest}. Tuning (job.tune or rowpack tune) tells packing's share of "
                "that from the model's own noise."
            )
        return Finding(result, [str(result)])

    def _draw(self, chunks: Chunks) -> None:
        def answered() -> Iterator[tuple[int, bool]]:
            for rows in chunks:
                answers, alone = self.before.answers(rows), self.scope.answers(rows, ALONE).stored
                for row, stored in enumerate(answers.stored):
                    # A row may have kept a check's lone answer, which would agree with itself.
                    is_own = stored != alone[row] and row not in answers.others
                    if stored and answers.is_answered(row) and is_own:
                        yield rows.positions[row], stored.call.size > 1

        sizes = Counter(is_packed for _, is_packed in answered())
        # Rows that were answered alone would only flatter the packs.
        self._packed, self._population = sizes[True] > 0, sizes[True] or sizes[False]
        count = math.ceil(Fraction(str(self.setup["share"])) * sizes.total())
        draw = random.Random(f"audit {self.scope.plan.job.seed}").random
        draws = ((draw(), position, is_packed) for position, is_packed in answered())
        eligible = (each for each in draws if each[2] == self._packed)
        self._drawn = frozenset(position for _, position, _ in heapq.nsmallest(count, eligible))

    def _compare(self, chunks: Chunks) -> Audit | None:
        comparer = Comparer(self.scope.kind, self.scope.layout)
        scores: dict[str, list[RowScore]] = {name: [] for name in comparer.fields}
        by_slot: list[tuple[int, RowScore]] = []
        disagreements: dict[bytes, Disagreement] = {}
        largest = 1
        for chunk in chunks:
            if not (own := [row for row, at in enumerate(chunk.positions) if at in self._drawn]):
                continue
            rows = self.scope.plan.with_prompts(rows_at(chunk, own))
            answers = self.before.answers(rows)
            again = comparer.values(self.scope.answers(rows, ALONE))
            both = zip(rows.keys, answers.stored, comparer.values(answers), again, strict=True)
            for row, (key, stored, packed, single) in enumerate(both):
                if stored is None or single is None:
                    continue
                call, slot = stored.call, stored.slot
                found = {
                    n: RowScore(key, call.id, comparer.score(n, packed, single)) for n in scores
                }
                for name, score in found.items():
                    scores[name].append(score)
                by_slot.append((slot, row_means(found.values())[0]))
                largest = max(largest, call.size)
                changed = [name for name, score in found.items() if score.value < 1]
                if changed and key not in disagreements and len(disagreements) < MOST_DISAGREEMENTS:
                    texts = (shown(v, changed, named=len(scores) > 1) for v in (single, packed))
                    alone, among, prompt = *texts, cut(rows.prompt(row))
                    disagreements[key] = Disagreement(
                        rows.positions[row] + 1, prompt, alone, among, call.size, slot + 1
                    )
        if not by_slot:
            return None
        return Audit(
            rows=len(by_slot),
            population=self._population,
            packed=self._packed,
            agreement=share([score for _, score in by_slot]),
            fields={name: share(each) for name, each in scores.items()},
            by_position=by_position(by_slot, largest),
            disagreements=list(disagreements.values()),
            unanswered=len(self._drawn) - len(by_slot),
        )
