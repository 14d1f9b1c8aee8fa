"""Auditing a run: a share of its rows is asked again, one to a request."""

import heapq
import math
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from fractions import Fraction

from rowpack.errors import RunStopped, StoreError
from rowpack.packing.rows import Rows
from rowpack.packing.sizing import FixedSize
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import (
    MOST_DISAGREEMENTS,
    Disagreement,
    Stretch,
    by_position,
    cut,
    shown,
)
from rowpack.quality.intervals import Estimate, Score, share
from rowpack.quality.trials import row_means
from rowpack.running.live import ask_live
from rowpack.running.session import Session
from rowpack.running.store.records import Chunk, Outcome, variant
from rowpack.running.windows import Window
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


async def audit(session: Session) -> Audit | None:
    """The run has its answers by now, so a stop here does not keep them from the user."""
    auditor = _Auditor(session)
    try:
        await auditor.ask()
    except RunStopped as stop:
        session.note(f"The audit stopped early, short of the table's later rows. {stop}")
    if (result := auditor.result()) is None:
        session.note("The audit has no answers to compare.")
        return None
    with suppress(StoreError):
        session.store.runs.save_report(session.run, "audit", asdict(result))
    if result.is_low:
        field, worst = result._weakest, result.fields[result._weakest]
        session.note(
            f"Warning: the audit's agreement is low: {worst} for {field}. Tuning (job.tune or "
            "rowpack tune) tells packing's share of that from the model's own noise."
        )
    return result


class _Auditor:
    def __init__(self, session: Session) -> None:
        self._session = session
        answered = packed = 0
        for _, outcome in self._answered():
            answered, packed = answered + 1, packed + (outcome.call.size > 1)
        # Rows that were answered alone would only flatter the packs.
        self._packed, self._population = packed > 0, packed or answered
        count = math.ceil(Fraction(str(session.options.audit)) * answered)
        draw = random.Random(f"audit {session.task.spec.seed}").random
        draws = ((draw(), position, outcome.call.size) for position, outcome in self._answered())
        eligible = (each for each in draws if each[2] > 1 or not packed)
        self._drawn = {position for _, position, _ in heapq.nsmallest(count, eligible)}

    async def ask(self) -> None:
        self._session.meter.start("Auditing", len(self._drawn))
        await ask_live(self._session, self._windows(), FixedSize(1))

    def result(self) -> Audit | None:
        session, task = self._session, self._session.task
        comparer = Comparer(task.format, task.layout())
        scores: dict[str, list[Score]] = {name: [] for name in comparer.fields}
        placed: list[tuple[int, Score]] = []
        disagreements: dict[bytes, Disagreement] = {}
        largest = 1
        for chunk, rows in self._chunks():
            keys, prompts = [chunk.keys[row] for row in rows], task.prompts(chunk.rows)
            own = session.store.ledger.find(keys)
            again = comparer.values(session.store.ledger.find([_audit_key(key) for key in keys]))
            for row, key, outcome, packed, single in zip(
                rows, keys, own, comparer.values(own), again, strict=True
            ):
                if outcome is None or single is None:
                    continue
                call, place = outcome.call, outcome.place
                found = {n: Score(key, call.id, comparer.score(n, packed, single)) for n in scores}
                for name, score in found.items():
                    scores[name].append(score)
                placed.append((place, row_means(found.values())[0]))
                largest = max(largest, call.size)
                changed = [name for name, score in found.items() if score.value < 1]
                if changed and key not in disagreements and len(disagreements) < MOST_DISAGREEMENTS:
                    alone, among = (
                        shown(v, changed, named=len(scores) > 1) for v in (single, packed)
                    )
                    text = cut(prompts[row].as_py())
                    disagreements[key] = Disagreement(
                        chunk.start + row + 1, text, alone, among, call.size, place + 1
                    )
        if not placed:
            return None
        return Audit(
            rows=len(placed),
            population=self._population,
            packed=self._packed,
            agreement=share([score for _, score in placed]),
            fields={name: share(each) for name, each in scores.items()},
            by_position=by_position(placed, largest),
            disagreements=list(disagreements.values()),
            unanswered=len(self._drawn) - len(placed),
        )

    def _answered(self) -> Iterator[tuple[int, Outcome]]:
        for chunk in self._session.chunks():
            for position, outcome in enumerate(
                self._session.store.ledger.find(chunk.keys), chunk.start
            ):
                if outcome and type(outcome.verdict) is str:
                    yield position, outcome

    def _chunks(self) -> Iterator[tuple[Chunk, list[int]]]:
        for chunk in self._session.chunks():
            if rows := [row for row in range(len(chunk.keys)) if chunk.start + row in self._drawn]:
                yield chunk, rows

    def _windows(self) -> Iterator[Window]:
        session = self._session
        for chunk, drawn in self._chunks():
            keys = {_audit_key(chunk.keys[row]): row for row in drawn}
            known = zip(keys, session.store.ledger.standing(list(keys), session.run), strict=True)
            fresh = [key for key, outcome in known if not outcome and key not in session.asking]
            session.asking.update(fresh)
            session.meter.advance(len(drawn) - len(fresh))
            if rows := [keys[key] for key in fresh]:
                sheet = Rows(fresh, (), prompts=session.task.prompts(chunk.rows.take(rows)))
                positions = [chunk.start + row for row in rows]
                yield Window(sheet, fresh, positions, [range(len(rows))], "audit")


def _audit_key(key: bytes) -> bytes:
    return variant(key, "audit")
