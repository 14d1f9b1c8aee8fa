"""Auditing a run: a share of its rows is asked again, one to a request."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from fractions import Fraction

from rowpack.errors import StoreError
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import Find
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import (
    MOST_DISAGREEMENTS,
    Disagreement,
    Estimate,
    RowScore,
    Stretch,
    by_position,
    cut,
    share,
    shown,
)
from rowpack.quality.trials import row_means
from rowpack.running.plan import Plan
from rowpack.running.transport import Notes
from rowpack.store.spellings import AUDIT, variants
from rowpack.store.sqlite import SqliteStore
from rowpack.usage import counted

_LOW, _SURELY_LOW = 0.90, 0.95


@dataclass(frozen=True, repr=False)
class Audit:
    """How a run's answers agree with the same rows asked alone. Print it for a sentence."""

    #: The rows that were compared, drawn at random from `population` rows.
    rows: int
    population: int
    #: Whether those were answered in packs. If none was, the audit shows the model's own noise.
    packed: bool
    #: Averaged over the fields.
    agreement: Estimate
    fields: dict[str, Estimate]
    by_position: list[Stretch]
    #: Up to 200 of them.
    disagreements: list[Disagreement]
    #: Rows that were drawn, but got no answer alone.
    unanswered: int

    @property
    def is_low(self) -> bool:
        """Whether some field agrees under 90% of the time, or surely under 95%."""
        return any(each.value < _LOW or each.high < _SURELY_LOW for each in self.fields.values())

    @property
    def _weakest(self) -> str:
        return min(self.fields, key=lambda name: self.fields[name].value)

    def __str__(self) -> str:
        value, low, high = asdict(self.agreement).values()
        kind = "packed" if self.packed else "unpacked"
        text = (
            f"Audit: {value:.1%} agreement (95% interval {low:.1%} to {high:.1%}) when "
            f"{self.rows:,} of {counted(self.population, f'{kind} row')} were asked again singly."
        )
        if self.is_low:
            text += f" It is low for {self._weakest}." if len(self.fields) > 1 else " That is low."
        if self.unanswered:
            text += f" Left out: {self.unanswered:,} more with no single answer."
        fields = self.fields.items() if len(self.fields) > 1 else ()
        return "\n".join([text, *(f"  {name}: {estimate}" for name, estimate in fields)])

    __repr__ = __str__


class Auditor:
    """A run's last step, and what its answers show."""

    def __init__(self, plan: Plan, fraction: float) -> None:
        self._plan, self._fraction = plan, fraction
        self.step = replace(
            plan.steps[0],
            rows_per_prompt=1,
            purpose="audit",
            key_suffix=AUDIT,
            pick=self._draw,
            title="Auditing",
        )
        self._drawn = Chunks.of()
        self._population, self._packed = 0, False

    def read(self, store: SqliteStore, run: int, notes: Notes) -> Audit | None:
        if (result := self._compare(store)) is None:
            notes.add("The audit has no answers to compare.")
            return None
        with suppress(StoreError):
            store.runs.save_report(run, "audit", result)
        if result.is_low:
            field, worst = result._weakest, result.fields[result._weakest]
            notes.add(
                f"Warning: the audit's agreement is low: {worst} for {field}. Tuning (job.tune or "
                "rowpack tune) tells packing's share of that from the model's own noise."
            )
        return result

    def _draw(self, chunks: Chunks, find: Find) -> Chunks:
        def answered() -> Iterator[tuple[int, bool]]:
            for rows in chunks:
                for position, stored in zip(rows.positions, find(rows.keys), strict=True):
                    if stored and stored.is_answer:
                        yield position, stored.call.size > 1

        sizes = Counter(is_packed for _, is_packed in answered())
        # Rows that were answered alone would only flatter the packs.
        self._packed, self._population = sizes[True] > 0, sizes[True] or sizes[False]
        count = math.ceil(Fraction(str(self._fraction)) * sizes.total())
        draw = random.Random(f"audit {self._plan.job.seed}").random
        draws = ((draw(), position, is_packed) for position, is_packed in answered())
        eligible = (each for each in draws if each[2] == self._packed)
        drawn = {position for _, position, _ in heapq.nsmallest(count, eligible)}

        def read() -> Iterator[Rows]:
            for rows in chunks:
                if own := [row for row, position in enumerate(rows.positions) if position in drawn]:
                    keys, positions = [rows.keys[r] for r in own], [rows.positions[r] for r in own]
                    prompts = self._plan.prompts(rows.table.take(own))
                    yield Rows(keys, positions, prompts=prompts, groups=[range(len(own))])

        self._drawn = Chunks(len(drawn), read)
        return self._drawn

    def _compare(self, store: SqliteStore) -> Audit | None:
        comparer = Comparer(self._plan.answer_type, self._plan.job._layout())
        scores: dict[str, list[RowScore]] = {name: [] for name in comparer.fields}
        by_slot: list[tuple[int, RowScore]] = []
        disagreements: dict[bytes, Disagreement] = {}
        largest = 1
        for rows in self._drawn:
            own = store.find(rows.keys)
            again = comparer.values(store.find(variants(rows.keys, AUDIT)))
            both = zip(rows.keys, own, comparer.values(own), again, strict=True)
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
            unanswered=self._drawn.count - len(by_slot),
        )
