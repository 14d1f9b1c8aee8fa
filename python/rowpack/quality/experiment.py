"""A tuning under way: singly twice, then in ever larger packs."""

from collections import Counter
from dataclasses import asdict
from statistics import fmean

from rowpack.errors import RunStopped
from rowpack.packing.rows import RowError
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import MOST_DISAGREEMENTS, Disagreement, cut, shown, tally
from rowpack.quality.rounds import Round
from rowpack.quality.sampling import Row
from rowpack.quality.trials import Answer, Judge, Reference, Trial, pick
from rowpack.quality.tuning import Tuning
from rowpack.running.savings import estimated_usage
from rowpack.running.session import Session
from rowpack.usage import Usage, counted, dollars


class Experiment:
    def __init__(
        self,
        session: Session,
        comparer: Comparer,
        tolerance: float,
        sample: list[Row],
        plans: list[list[list[int]]],
        notes: list[str],
    ) -> None:
        self._session, self._comparer, self._tolerance = session, comparer, tolerance
        self._sample, self._notes = sample, notes
        alone, spec = [[index] for index in range(len(sample))], session.task.spec
        self._first = Round(session, sample, alone, "first")
        self._second = Round(session, sample, alone, "second")
        policy = f"{spec.recovery} {bool(spec.renumber_guard)}"
        self._packed = [Round(session, sample, packs, policy) for packs in plans]
        self._references: dict[int, Reference] = {}
        self._trials: list[Trial] = []
        self._answers: dict[int, list[Answer]] = {}
        self._lend([row.key for row in sample], self._first.keys)
        self._estimates = [each.estimate() for each in (self._first, self._second, *self._packed)]

    def forecast(self) -> str:
        sizes = ", ".join(str(each.size) for each in self._packed)
        plan = f"Tuning on {len(self._sample):,} rows: singly twice, then in packs of {sizes}."
        total = sum(self._estimates, Usage())
        if not total.calls:
            return f"{plan} Every answer is in the store."
        length = counted(self._session.task.format.expected_tokens, "token")
        return f"{plan}\nWith every size, and answers of {length}, expect about {total}."

    def check_budget(self) -> None:
        """Refuse to spend a cap that would be gone before the first pack was judged."""
        cap, backend = self._session.options.max_cost, self._session.task.backend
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
            await self._first.ask("Asking singly")
        finally:
            self._lend(self._first.keys, [row.key for row in self._sample])
        self._check_answered(self._first)
        await self._second.ask("Asking singly again")
        judge = self._judge()
        for each in self._packed:
            await each.ask(f"Asking in packs of {each.size}")
            answers = self._answers[each.size] = each.answers(self._comparer)
            if (trial := judge.trial(each.size, answers, each.spent())) is None:
                raise self._unanswered(each)
            self._trials.append(trial)
            if trial.ends_search:
                return

    def result(self, table_rows: int, *, finished: bool) -> Tuning:
        session = self._session
        session.meter.close()
        judged = [each for each in self._packed if each.size in self._answers]
        outcomes = (o for each in (self._first, self._second, *judged) for o in each.outcomes())
        verdicts = (outcome.verdict for outcome in outcomes if outcome)
        spend = session.store.runs.usage_by_purpose(session.task.fingerprint)
        result = Tuning(
            model=session.task.backend.label,
            table_rows=table_rows,
            sample=len(self._sample),
            tolerance=self._tolerance,
            trials=self._trials,
            disagreements=self._disagreements(),
            failures=dict(Counter(v.reason for v in verdicts if isinstance(v, RowError))),
            usage=session.usage,
            finished=finished,
            notes=self._notes,
            _total=spend.get("tune", session.usage),
            _tallies=tally([self._comparer.table(self._first.outcomes())]),
        )
        if self._trials and not session.store.ledger.fault:
            session.store.runs.save_report(session.run, "tune", asdict(result))
        return result

    def _lend(self, lenders: list[bytes], borrowers: list[bytes]) -> None:
        """Let single answers stand for keys that have no answer, so that none is bought twice."""
        ledger = self._session.store.ledger
        found = zip(borrowers, ledger.find(borrowers), ledger.find(lenders), strict=True)
        ledger.lend(
            (key, lent)
            for key, own, lent in found
            if lent and type(lent.verdict) is str and lent.call.size == 1
            if not (own and type(own.verdict) is str)
        )

    def _check_answered(self, singles: Round) -> None:
        if not any(answer.values is not None for answer in singles.answers(self._comparer)):
            raise self._unanswered(singles)

    def _unanswered(self, asked: Round) -> RunStopped:
        verdicts = (each.verdict for each in asked.outcomes() if each)
        reason = next((f" ({v})" for v in verdicts if type(v) is not str), "")
        how = "alone" if asked.size == 1 else f"in a pack of {asked.size}"
        return RunStopped(
            f"No row asked {how} got an answer to compare{reason}. Check the prompt and the model.",
            "no_answers",
        )

    def _judge(self) -> Judge:
        first = {answer.row: answer.values for answer in self._first.answers(self._comparer)}
        second = self._second.answers(self._comparer)
        for row, _, _, again, _ in second:
            if again is not None and (once := first.get(row)) is not None:
                self._references[row] = Reference(once, again, self._sample[row].labels)
        if not self._references:
            raise self._unanswered(self._second)
        if left_out := len(self._sample) - len(self._references):
            self._notes.append(
                f"Left out: {counted(left_out, 'row')} that failed when asked alone."
            )
        judge = Judge(self._comparer, self._references, self._tolerance)
        recovered = fmean(answer.recovered for answer in second)
        self._trials.append(judge.baseline(recovered, self._second.spent(), len(second)))
        return judge

    def _disagreements(self) -> list[Disagreement]:
        """Rows that were steady alone and changed in a pack: each once, the pick's first."""
        if not self._trials:
            return []
        picked, comparer = pick(self._trials).size, self._comparer
        found: dict[int, Disagreement] = {}
        named = len(comparer.fields) > 1
        for size in sorted((t.size for t in self._trials[1:]), key=lambda size: size != picked):
            for index, _, place, values, _ in self._answers[size]:
                if index in found or index not in self._references:
                    continue
                (first, second, labels), row = self._references[index], self._sample[index]
                changed = [
                    name
                    for name in comparer.fields
                    if comparer.score(name, values, first) < comparer.score(name, second, first)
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
                        size,
                        place + 1,
                        truth or None,
                    )
        return list(found.values())
