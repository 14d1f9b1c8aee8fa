"""A tuning under way: singly twice, then each wire in ever larger packs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rowpack.errors import RunStopped
from rowpack.packing.rows import Chunks, RowError, Rows, is_outage
from rowpack.plan.answers import Answers
from rowpack.plan.loading import stands
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import MOST_DISAGREEMENTS, Disagreement, cut, shown, tally
from rowpack.quality.report import Tuning
from rowpack.quality.trials import Assessor, Reference, SlotAnswer, Trial, pick
from rowpack.run.runner import Runner
from rowpack.run.savings import estimated_usage
from rowpack.store.records import StoredVerdict
from rowpack.store.spellings import tuning_keys
from rowpack.tuning.sampling import SampledRow
from rowpack.tuning.schedule import Asking, Schedule, estimate
from rowpack.usage import Usage, counted, dollars


class _SampleAsker:
    """One of a tuning's steps, and its packs. Each slot of each pack has a key of its own."""

    def __init__(
        self,
        runner: Runner,
        sample: Sequence[SampledRow],
        asking: Asking,
        name: str = "",
    ) -> None:
        self._runner, self._plan, self._store = runner, runner.plan, runner.file
        self.step, packs = asking
        self.size, self.wire = asking.size, asking.wire
        if not name:
            name = f"{self.step.recovery} {bool(self.step.renumber_guard)}"
            name += " lines" * (self.wire == "lines")
        self.indices = [index for pack in packs for index in pack]
        self.keys = [
            key
            for number, pack in enumerate(packs)
            for key in tuning_keys(name, number, [sample[index].key for index in pack])
        ]
        slots = [sample[index] for index in self.indices]
        rows = Rows.of([row.prompt for row in slots], self.keys, [row.position for row in slots])
        groups = [range(start, start + self.size) for start in range(0, len(slots), self.size)]
        self._rows = replace(rows, groups=groups, systems=[row.system for row in slots])
        self.chunks = Chunks.of(self._rows)

    def stored(self) -> Answers:
        found, run = self._runner.stages.scope.find(self.keys), self._runner.run
        standing = [each if each and stands(self.step, each, run) else None for each in found]
        return Answers.of(self._plan.answer_type, "", self._rows, standing)

    def estimate(self) -> Usage:
        """What is left to pay, with no retries or thinking."""
        (rows,) = self._runner.unanswered(self.step, self.chunks)
        return estimate(self.step, rows.groups or (), rows.tokens)

    def answers(self, comparer: Comparer) -> list[SlotAnswer]:
        found = self.stored()
        slots = enumerate(zip(self.indices, found.stored, comparer.values(found), strict=True))
        return [
            SlotAnswer(row, *divmod(slot, self.size), values, self._was_recovered(stored))
            for slot, (row, stored, values) in slots
            if stored and not is_outage(stored.verdict)
        ]

    def spent(self) -> Usage:
        return self._store.runs.tuning_usage(set(self.keys))

    def _was_recovered(self, stored: StoredVerdict) -> bool:
        return stored.call.size != self.size or "." in stored.call.pack


class Experiment:
    """A tuning's steps: singly twice, then each wire in ever larger packs until one does badly."""

    def __init__(
        self,
        runner: Runner,
        comparer: Comparer,
        tolerance: float,
        schedule: Schedule,
        notes: list[str],
        seeks_largest: bool,
    ) -> None:
        self._runner, self._plan, self._store = runner, runner.plan, runner.file
        self._comparer, self._tolerance = comparer, tolerance
        self._usage = Usage()
        self._sample = sample = schedule.sample
        self._may_skip = schedule.may_skip
        self._notes, self._seeks_largest = notes, seeks_largest
        self._first = _SampleAsker(runner, sample, schedule.first, "first")
        # Second answers that are paid for already count too.
        every = _SampleAsker(runner, sample, schedule.first, "second").stored().stored
        twice = [[row] for row, s in enumerate(every) if s or row < len(schedule.second.packs)]
        second = schedule.second._replace(packs=twice)
        self._second = _SampleAsker(runner, sample, second, "second")
        self._packed = [_SampleAsker(runner, sample, each) for each in schedule.packed]
        self._references: dict[int, Reference] = {}
        self._trials: list[Trial] = []
        #: For each trial of packs, who asked and what came back.
        self._judged: list[tuple[_SampleAsker, list[SlotAnswer]]] = []
        self._share_answers([row.key for row in sample], self._first.keys)
        self._estimates = [each.estimate() for each in (self._first, self._second, *self._packed)]

    def forecast(self) -> str:
        sizes = ", ".join(map(str, sorted({each.size for each in self._packed})))
        wires = " and ".join(dict.fromkeys(each.wire for each in self._packed))
        plan = f"Tuning on {len(self._sample):,} rows: singly, then in packs of {sizes} as {wires}."
        total = sum(self._estimates, Usage())
        if not total.calls:
            return f"{plan} Every answer is in the store."
        length = counted(self._plan.answer_type.expected_tokens, "token")
        return f"{plan}\nWith every size, and answers of {length}, expect about {total}."

    def check_budget(self, cap: float | None) -> None:
        """Refuse to spend a cap that would be gone before the first pack was judged."""
        backend = self._plan.backend
        first = sum(self._estimates[:3], Usage())
        # The answers' length is a guess, so only the input counts against the user.
        least = estimated_usage(backend, first.calls, first.input_tokens, 0, batch=False).cost
        if cap is not None and least and least > cap:
            whole = sum(self._estimates, Usage()).cost
            raise RunStopped(
                f"max_cost is ${cap:g}, but judging the first size takes over {dollars(least)}, "
                f"and all sizes about {dollars(whole)}. Nothing was sent. Raise max_cost, or "
                f"lower sample from {len(self._sample):,}.",
                "max_cost",
            )

    async def run(self) -> None:
        try:
            await self._ask(self._first)
        finally:
            self._share_answers(self._first.keys, [row.key for row in self._sample])
        if all(answer.values is None for answer in self._first.answers(self._comparer)):
            raise self._no_answers(self._first)
        await self._ask(self._second)
        assessor = self._assessor()
        for each in self._packed:
            if not self._is_open(each):
                continue
            await self._ask(each)
            answers = each.answers(self._comparer)
            if (trial := assessor.trial(each.size, each.wire, answers, each.spent())) is None:
                raise self._no_answers(each)
            self._trials.append(trial)
            self._judged.append((each, answers))

    async def _ask(self, asking: _SampleAsker) -> None:
        try:
            await self._runner.carry(asking.step, asking.chunks)
        finally:
            self._usage = self._runner.recorder.usage

    def _is_open(self, packs: _SampleAsker) -> bool:
        """A wire ends at a size that does badly, and starts where a cheaper one last did well."""
        own = [trial for trial in self._trials if trial.wire == packs.wire]
        is_beaten = any(trial.passes and trial.size > packs.size for trial in self._trials)
        return not (any(trial.ends_search for trial in own) or (is_beaten and self._may_skip))

    def result(self, table_rows: int, *, finished: bool) -> Tuning:
        asked = (self._first, self._second, *(each for each, _ in self._judged))
        verdicts = (s.verdict for each in asked for s in each.stored().stored if s)
        spend = self._store.runs.usage_by_account(self._plan.fingerprint)
        result = Tuning(
            model=self._plan.backend.label,
            table_rows=table_rows,
            sample=len(self._sample),
            tolerance=self._tolerance,
            trials=self._trials,
            disagreements=self._disagreements(),
            failures=dict(Counter(v.reason for v in verdicts if isinstance(v, RowError))),
            usage=self._usage,
            finished=finished,
            notes=self._notes,
            total=spend.get("tune", self._usage),
            seeks_largest=self._seeks_largest,
            tallies=tally([self._comparer.table(self._first.stored())]),
        )
        if self._trials and not self._store.fault:
            self._store.save_report(self._runner.run, "tune", result)
        return result

    def _share_answers(self, answered: list[bytes], others: list[bytes]) -> None:
        """Let single answers stand for keys that have no answer, so that none is bought twice."""
        found = zip(others, self._store.find(others), self._store.find(answered), strict=True)
        self._store.alias(
            (key, single)
            for key, own, single in found
            if single and single.is_answer and single.call.size == 1
            if not (own and own.is_answer)
        )

    def _no_answers(self, asked: _SampleAsker) -> RunStopped:
        verdicts = (each.verdict for each in asked.stored().stored if each)
        reason = next((f" ({v})" for v in verdicts if type(v) is not str), "")
        how = "alone" if asked.size == 1 else f"in a pack of {asked.size}"
        return RunStopped(
            f"No row asked {how} got an answer to compare{reason}. Check the prompt and the model.",
            "no_answers",
        )

    def _assessor(self) -> Assessor:
        first = {answer.row: answer.values for answer in self._first.answers(self._comparer)}
        second = self._second.answers(self._comparer)
        again = {answer.row: answer.values for answer in second}
        asked_twice = set(self._second.indices)
        for row, once in first.items():
            if once is not None and (again.get(row) is not None or row not in asked_twice):
                self._references[row] = Reference(once, again.get(row), self._sample[row].labels)
        if all(each.second is None for each in self._references.values()):
            raise self._no_answers(self._second)
        if left_out := len(self._sample) - len(self._references):
            self._notes.append(
                f"Left out: {counted(left_out, 'row')} that failed when asked alone."
            )
        assessor = Assessor(self._comparer, self._references, self._tolerance)
        recovered = fmean(answer.recovered for answer in second)
        self._trials.append(assessor.baseline(recovered, self._second.spent(), len(second)))
        return assessor

    def _disagreements(self) -> list[Disagreement]:
        """Rows that were steady alone and changed in a pack: each once, the pick's first."""
        if not self._trials:
            return []
        picked, comparer = pick(self._trials, self._seeks_largest), self._comparer
        found: dict[int, Disagreement] = {}
        named = len(comparer.fields) > 1
        judged = zip(self._trials[1:], self._judged, strict=True)
        for trial, (_, answers) in sorted(judged, key=lambda pair: pair[0] is not picked):
            for index, _, slot, values, _ in answers:
                if index in found or index not in self._references:
                    continue
                (first, second, labels), row = self._references[index], self._sample[index]
                changed = [
                    name
                    for name in comparer.fields
                    if comparer.score(name, values, first)
                    < comparer.score(name, second or first, first)
                ]
                if changed and len(found) < MOST_DISAGREEMENTS:
                    single, packed, truth = (
                        shown(each, changed, named=named) for each in (first, values, labels)
                    )
                    found[index] = Disagreement(
                        row.position + 1,
                        cut(row.prompt),
                        single,
                        packed,
                        trial.size,
                        slot + 1,
                        truth or None,
                    )
        return list(found.values())
