"""The order of the checks: a pilot and its trial, the other rows, and then a look over them all.

When a size fails, the store withdraws its answers. Their rows are then like any that have none.
"""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain, islice
from typing import Any

from rowpack.errors import RunStopped
from rowpack.options import Entry, Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import Step
from rowpack.plan.answers import UNFINISHED, Answers
from rowpack.plan.loading import within
from rowpack.plan.plan import Plan
from rowpack.quality.checking import (
    CHECKED_FROM,
    LARGE_FROM,
    LARGEST,
    MOST_CHECKS,
    ROUND,
    SIZES,
    SMALL,
    USUAL,
    Outcome,
    SizeChecks,
)
from rowpack.stages.base import Asker, Estimator, Finding, Section, Stage
from rowpack.stages.check.evidence import Evidence
from rowpack.stages.check.referee import Packed, Referee, among, comparable, in_drawing_order
from rowpack.store.records import CallSummary
from rowpack.store.rulings import Ruling
from rowpack.store.spellings import UNASKED, read_report
from rowpack.usage import counted

#: A pilot's rows, in turns. Packs double only after a reply, and ten of the largest are wanted.
_USUAL_PILOT, _LARGE_PILOT = (400,), (20, 40, 80, 100, 1000)
#: Once a size has passed, checks go on for this share of the bill, at least so many at a time.
_LATER_SHARE, _LATER_ROUND = 0.02, 10
_CAPS = ("max_cost", "budget")


class Check(Stage):
    name = "check"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        kind, backend = plan.answer_type, plan.backend
        # An engine passes over the share in a job's file.
        is_on = options.audit == "auto" or (options.audit and options.entry in Entry.ENGINES)
        if not is_on or options.entry is Entry.TUNE or plan.steps[0].rows_per_prompt != "auto":
            return None
        compares = options.entry is not Entry.ASK and bool(comparable(kind))
        grows = compares and not (options.batch or kind.has_free_text)
        return {
            "compares": compares,
            "grows": grows and (backend.traits.most_rows or LARGEST) > USUAL,
            "max_cost": options.max_cost,
            "in_batches": options.batch,
        }

    @cached_property
    def steps(self) -> Sequence[Step]:
        return self._referee.steps if self.setup["compares"] else ()

    @property
    def most_rows(self) -> float:
        earned = max(self.scope.rulings.cleared, USUAL) if self.setup["grows"] else USUAL
        return min(earned, self.before.most_rows)

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        if self.scope.is_final or not self.setup["compares"]:
            await self._ask_within(asker, chunks, self.most_rows)
            return
        self._evidence = max(self._stored_evidence(), self._evidence, key=lambda each: each.amount)
        while await self._go_through(asker, chunks):
            pass

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        size, waiting = self._size_to_try(chunks) if self.setup["compares"] else (None, 0)
        self.before.estimate(estimator, self._within(chunks, max(size or 0, self.most_rows)))
        if not (size or (waiting and self.scope.rulings.cleared > 1)):
            return
        pilot, keys = self._pilot(chunks, 0, _USUAL_PILOT[0])
        first = self.scope.plan.steps[0]
        if estimator.usage_if(first, pilot).calls < len(keys):
            later = self._evidence.credit + waiting * self._credit(pilot, size or self.most_rows)
            count = ROUND * bool(size) + (int(later) if later >= _LATER_ROUND else 0)
            estimator.count(self.steps[0], self._pilot(chunks, 0, count)[0])
            if count:
                estimator.note(
                    f"That includes {count:,} rows that are asked alone too, to check the packs. "
                    "If answers differ, it takes more."
                )

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        """An answer from a pack that is still on trial is not handed over."""
        on_trial = [
            row
            for row, stored in enumerate(answers.stored)
            if stored
            and (self._is_unproven(stored.call, USUAL) or stored.call.id in self._evidence.suspects)
        ]
        if not on_trial:
            return answers
        held = answers.taking(dict.fromkeys(on_trial))
        return held.remarking("Held back until their packs pass the checks: {rows}.", len(on_trial))

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> Finding | None:
        if self._evidence.rows <= USUAL and not self._evidence.sizes:
            return None
        line, rulings = self._evidence.line(self.scope.rulings), self.scope.rulings
        uncovered = sum(
            bool(stored.is_answer and stored.call.run not in rulings.runs)
            for rows in (chunks if self._evidence.sizes else ())
            for stored in self.before.answers(rows).stored
            if stored and stored.call.size > min(rulings.cleared, rulings.limit)
        )
        if uncovered:
            line += (
                f" That does not cover {counted(uncovered, 'answer')} from runs with a fixed size "
                "or no checks. To ask those again, name another store."
            )
        return Finding(self._evidence, [line])

    def sections(self, chunks: Chunks) -> Sequence[Section]:
        found = self.conclude(lambda note: None, chunks)
        return [Section("The checks", " ".join(found.lines))] if found else []

    @cached_property
    def _referee(self) -> Referee:
        return Referee(self.scope)

    @cached_property
    def _evidence(self) -> Evidence:
        return self._stored_evidence()

    @cached_property
    def _screened(self) -> set[int]:
        return set()

    def _stored_evidence(self) -> Evidence:
        stored = self.scope.store.report(self.scope.setup.job.fingerprint, self.name)
        return read_report(Evidence, stored) or Evidence()

    def _save(self) -> None:
        self.scope.store.save_report(self.scope.run, self.name, self._evidence)

    def _is_unproven(self, call: CallSummary, above: int) -> bool:
        if call.size <= above:
            return False
        return call.size > (rulings := self.scope.rulings).cleared and call.run in rulings.runs

    def _within(self, chunks: Chunks, size: float) -> Chunks:
        return within(chunks, size, shuffled=self.setup["compares"])

    async def _ask_within(self, asker: Asker, chunks: Chunks, size: float) -> None:
        await self.before.ask(asker, self._within(chunks, size))

    async def _go_through(self, asker: Asker, chunks: Chunks) -> bool:
        """Whether any answers were withdrawn on the way."""
        run, evidence = self.scope.run, self._evidence
        size, waiting = self._size_to_try(chunks)
        if waiting and run not in self.scope.rulings.runs:
            asker.rule(Ruling("checked", run))
        if waiting and run not in evidence.unscreened:
            evidence.unscreened.append(run)
            self._save()
        if size and await self._try(asker, chunks, size, waiting):
            return True
        await self._ask_within(asker, chunks, self.most_rows)
        return bool(size or evidence.unscreened) and await self._look_over(asker, chunks, waiting)

    def _size_to_try(self, chunks: Chunks) -> tuple[int | None, int]:
        """The size that is worth a pilot, if one is, and how many rows have no verdict."""
        waiting = unproven = large = 0
        for rows in chunks:
            answers = self.before.answers(rows)
            own = dict(
                zip(rows.keys, zip(answers.verdicts, answers.stored, strict=True), strict=True)
            )
            for verdict, stored in own.values():
                waiting += verdict is UNFINISHED
                if stored and self._is_unproven(stored.call, 1):
                    unproven, large = unproven + 1, large + (stored.call.size > USUAL)
        rulings, size = self.scope.rulings, None
        at_stake = max(waiting + max(unproven, self._evidence.rows), chunks.speaks_for)
        if large or (waiting >= LARGE_FROM and self.setup["grows"] and self._affords(chunks)):
            size = LARGEST
        elif (waiting or unproven) and at_stake >= CHECKED_FROM:
            size = USUAL
        size = size and int(min(size, rulings.limit))
        return size if size and size > rulings.cleared else None, waiting

    def _affords(self, chunks: Chunks) -> bool:
        """A cap that fell within a large pilot would leave its answers in doubt."""
        if (cap := self.setup["max_cost"]) is None:
            return True
        alone, packed = self._prices(self._pilot(chunks, USUAL, ROUND)[0], USUAL)
        return bool(cap >= 2 * (sum(_LARGE_PILOT) * packed + ROUND * alone))

    def _prices(self, sample: Chunks, size: float) -> tuple[float, float]:
        """Of a row like these, alone and in a pack."""
        plan, count = self.scope.plan, int(size)
        tokens = sum(sum(plan.with_prompts(rows).tokens) for rows in sample) // (sample.count or 1)
        return plan.steps[0].price(1, tokens), plan.steps[0].price(count, count * tokens) / count

    def _credit(self, sample: Chunks, size: float) -> float:
        """The later checks that one packed row pays for."""
        alone, packed = self._prices(sample, size)
        return _LATER_SHARE * min(packed / alone, 1)

    def _pilot(self, chunks: Chunks, above: int, count: int) -> tuple[Chunks, list[bytes]]:
        """Rows that have no answer, or an unproven one. Asking them does not change the choice."""
        plan, pilot, keys = self.scope.plan, list[Rows](), dict[bytes, None]()
        for rows in chunks:
            stored = self.before.answers(rows).stored
            wanted = [
                row
                for row, (key, each) in enumerate(zip(rows.keys, stored, strict=True))
                if key not in UNASKED
                and not (each and each.is_answer and not self._is_unproven(each.call, above or 1))
            ]
            groups = plan.grouped(plan.with_prompts(rows), wanted) if wanted else []
            orders = (sorted({rows.keys[row][::-1] for row in group}) for group in groups)
            fresh = (key[::-1] for key in chain(*sorted(orders, key=len, reverse=True)))
            own = dict.fromkeys(islice((k for k in fresh if k not in keys), count - len(keys)))
            pilot += among([rows], own)
            keys |= own
            if len(keys) == count:
                break
        return Chunks.of(*pilot), list(keys)

    async def _try(self, asker: Asker, chunks: Chunks, size: int, waiting: int) -> bool:
        """Ask a pilot, and judge its largest packs. True if they failed."""
        turns = _LARGE_PILOT if size > USUAL else _USUAL_PILOT
        pilot, keys = self._pilot(chunks, USUAL if size > USUAL else 1, sum(turns))
        for end in accumulate(turns):
            turn, after = among(pilot, set(keys[:end])), max(waiting - end, 0)
            turn = Chunks.of(*(replace(rows, rows_after=after) for rows in turn))
            await self._ask_within(asker, turn, size)
        packed = self._packed(pilot, lambda call: self._is_unproven(call, 1))
        for size in reversed(SIZES):
            if rows := _of_size(packed, size):
                outcome = await self._judge(asker, pilot, rows, size)
                if outcome == "clear":
                    asker.rule(Ruling("clear", self.scope.run, size))
                if outcome:
                    return outcome != "clear"
        return False

    async def _judge(
        self, asker: Asker, chunks: Chunks, rows: Sequence[Packed], size: int
    ) -> Outcome | None:
        """Check rows in rounds, and step down if their size fails. None if they are too few."""
        evidence, checks = self._evidence, self._evidence.of(size)
        left = [row for row in in_drawing_order(rows) if row.place not in checks.drawn]
        while not (outcome := checks.outcome(size)) and left:
            count = ROUND - len(checks.drawn) % ROUND
            drawn, left = left[:count], left[count:]
            try:
                if not await self._check(asker, chunks, drawn, checks, may_stop=False):
                    break
            except RunStopped:
                if self._referee.differing(chunks, rows) > 1:
                    evidence.suspects = sorted({row.call.id for row in rows})
                    self._save()
                raise
            checks.drawn += [row.place for row in drawn]
            self._save()
        if outcome and outcome != "clear":
            self._step_down(asker, SMALL if outcome == "unpackable" else size)
        evidence.suspects = []
        self._save()
        return outcome

    async def _check(
        self,
        asker: Asker,
        chunks: Chunks,
        drawn: Sequence[Packed],
        checks: SizeChecks,
        *,
        may_stop: bool,
    ) -> bool:
        """False if the checks stopped, and the run can do without them."""
        try:
            await self._referee.check(asker, chunks, drawn, checks)
        except RunStopped as stop:
            # An address that serves batches need not take live calls.
            if not (may_stop or (self.setup["in_batches"] and stop.reason not in _CAPS)):
                raise
            asker.note(f"The checks of the packs stopped early. {stop}")
            return False
        return True

    def _step_down(self, asker: Asker, size: int) -> None:
        limit = USUAL if size > USUAL else SMALL if size > SMALL else 1
        asker.rule(Ruling("worse", self.scope.run, limit))
        smaller = f"packs of {limit} at most" if limit > 1 else "requests of their own"
        if self.scope.rulings.cleared > limit:
            asker.note(
                f"Packs that had passed their checks proved worse. Their rows get {smaller}."
            )

    def _packed(self, chunks: Chunks, is_wanted: Callable[[CallSummary], bool]) -> list[Packed]:
        each = (self._referee.packed(self.before.answers(rows), is_wanted) for rows in chunks)
        return list({row.key: row for row in chain(*each)}.values())

    async def _look_over(self, asker: Asker, chunks: Chunks, asked: int) -> bool:
        """Search new packs for odd ones, and go on checking. True if answers were withdrawn."""
        evidence, size = self._evidence, max(s for s in (1, *SIZES) if s <= self.most_rows)
        has_withdrawn, sample, credit, seen = False, list[Packed](), 0.0, set[int]()

        def is_new(call: CallSummary) -> bool:
            return call.run in evidence.unscreened and call.id not in self._screened

        for rows in chunks:
            if not (packed := self._referee.packed(self.before.answers(rows), is_new)):
                continue
            has_withdrawn |= await self._mend(asker, rows, packed)
            seen.update(row.call.id for row in packed)
            count, asked = min(len(packed), asked), max(asked - len(packed), 0)
            evidence.rows += count
            if self.scope.rulings.cleared >= size > 1:
                earned = count * self._credit(among([rows], {r.key for r in packed[:ROUND]}), size)
                credit += earned
                most = math.ceil(earned) + MOST_CHECKS * (not sample)
                some = heapq.nsmallest(most, packed, key=lambda row: row.key[::-1])
                sample += [row for row in some if self._is_drawable(row, size)]
        self._screened.update(seen)
        evidence.credit += credit
        evidence.suspects = []
        if not evidence.is_reopened and evidence.credit >= _LATER_ROUND:
            await self._check_on(asker, chunks, sample[-int(evidence.credit) :], size)
        if evidence.is_reopened and (outcome := await self._judge(asker, chunks, sample, size)):
            has_withdrawn |= outcome != "clear"
            # The smaller size that follows must earn its place too.
            evidence.is_reopened = outcome != "clear" and self.most_rows > 1
            if evidence.is_reopened:
                evidence.sizes[str(self.most_rows)] = SizeChecks()
        if not evidence.is_reopened:
            evidence.unscreened = []
        self._save()
        return has_withdrawn

    async def _check_on(
        self, asker: Asker, chunks: Chunks, drawn: Sequence[Packed], size: int
    ) -> None:
        """A size that has passed is tried afresh if it now changes more answers than it did."""
        evidence, later = self._evidence, SizeChecks()
        evidence.credit -= len(drawn)
        await self._check(asker, chunks, drawn, later, may_stop=True)
        if later.is_unlike(passed := evidence.of(size)):
            evidence.sizes[str(size)], evidence.is_reopened = SizeChecks(), True
            self._save()
        else:
            passed.rows, passed.changed = passed.rows + later.rows, passed.changed + later.changed

    def _is_drawable(self, row: Packed, size: int) -> bool:
        is_odd = (row.call.run, row.call.id) in self.scope.rulings.odd_calls
        return not is_odd and row.place not in self._evidence.of(size).drawn

    async def _mend(self, asker: Asker, rows: Rows, packed: Sequence[Packed]) -> bool:
        """Withdraw a chunk's packs that went wrong, or that were too few to judge."""
        calls, wrong = {row.call.id: row.call for row in packed}.values(), set[int]()
        if oddities := list(self._referee.oddities(rows, packed)):
            self._evidence.suspects = [packed[odd.rows[0]].call.id for _, odd in oddities]
            self._save()
            probes = {packed[row].key for _, odd in oddities for row in odd.rows}
            alone = await self._referee.alone(asker, among([rows], probes))
            for name, odd in oddities:
                own = [packed[row] for row in odd.rows if packed[row].key in alone]
                if sum(row.ballot[name] != alone[row.key][name] for row in own) >= odd.enough:
                    wrong.add(own[0].call.id)
        withdrawn = [call for call in calls if call.id in wrong or self._is_unproven(call, USUAL)]
        for call in withdrawn:
            asker.rule(Ruling("odd", call.run, call.id), call.size)
        self._evidence.suspects = []
        # Any of its rows may be the one that misled the model.
        if misled := {row.key for row in packed if row.call.id in wrong}:
            await self._ask_within(asker, among([rows], misled), 1)
        return bool(withdrawn)


def _of_size(packed: Sequence[Packed], size: int) -> list[Packed]:
    below = max((each for each in SIZES if each < size), default=1)
    return [row for row in packed if below < row.call.size <= size]
