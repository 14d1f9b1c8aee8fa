"""Asking each row several times, in differently shuffled packs, and keeping the majority."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.options import Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import Step
from rowpack.parsing import Misfit
from rowpack.plan.answers import Answers
from rowpack.plan.loading import only, within
from rowpack.plan.plan import Plan
from rowpack.stages.base import Asker, Estimator, Stage
from rowpack.store.records import StoredVerdict

_TIE = "tie"


class _Vote(NamedTuple):
    stored: StoredVerdict
    values: dict[str, Any]
    #: The canonical value of each field that votes.
    ballot: tuple[Hashable, ...]


class _Poll(NamedTuple):
    """What one row's votes come to."""

    #: The winning reply; or its text, if no one reply has every field's winner.
    result: StoredVerdict | str | None
    agreement: float | None = None
    is_tied: bool = False


class Votes(Stage):
    name = "votes"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        job = plan.job
        return {"count": job.votes, "breaks_ties": job.escalate is None} if job.votes > 1 else None

    @cached_property
    def steps(self) -> Sequence[Step]:
        """The votes after the first, and then the tie-break."""
        first, count = self.scope.plan.steps[0], self.setup["count"]
        votes = [
            replace(first, key_suffix=suffix, shuffles=True, title=f"Vote {number} of {count}")
            for number, suffix in enumerate(self._suffixes, 2)
        ]
        return [*votes, replace(first, rows_per_prompt=1, key_suffix=_TIE, title="Breaking ties")]

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        shown = range(self.setup["count"] if self.scope.layout.diagnostics else 0)
        return {"agreement": pa.float64()} | {f"vote_{vote + 1}": pa.string() for vote in shown}

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        await self.before.ask(asker, chunks)
        *votes, tie_break = self.steps
        for step in votes:
            await asker.carry(step, within(chunks, self.most_rows))
        if self.setup["breaks_ties"]:
            await asker.carry(tie_break, only(chunks, self._are_tied))

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        self.before.estimate(estimator, chunks)
        for step in self.steps[:-1]:
            estimator.count(step, within(chunks, self.most_rows))
        if self.setup["breaks_ties"]:
            estimator.note("Each tie adds one call, which is not counted.")

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        votes = self._votes(rows, answers)
        polls = self._polls(
            votes, self.scope.answers(rows, _TIE) if self.setup["breaks_ties"] else None
        )
        results = {
            row: poll.result for row, poll in enumerate(polls) if any(v.stored[row] for v in votes)
        }
        shares = [poll.agreement for poll in polls]
        return (
            answers.taking({row: r for row, r in results.items() if not isinstance(r, str)})
            .giving({row: r for row, r in results.items() if isinstance(r, str)})
            .adding(agreement=shares)
            .adding(**{f"vote_{n}": vote.texts.to_pylist() for n, vote in enumerate(votes, 1)})
            .remarking("The votes differ on {rows}.", sum(0 < (share or 0) < 1 for share in shares))
        )

    @property
    def _suffixes(self) -> list[str]:
        """The first vote is the answer of a run with no votes."""
        return [f"vote {vote}" for vote in range(1, self.setup["count"])]

    def _votes(self, rows: Rows, first: Answers) -> list[Answers]:
        return [first, *(self.scope.answers(rows, suffix) for suffix in self._suffixes)]

    def _are_tied(self, rows: Rows) -> list[bool]:
        votes = self._votes(rows, self.before.answers(rows))
        return [poll.is_tied for poll in self._polls(votes, None)]

    @cached_property
    def _voters(self) -> list[pa.Field]:
        """Free text comes from a winning reply, and votes only if there is nothing else."""
        fields = list(Answers(self.scope.kind).values.schema)
        return [field for field in fields if not self.scope.kind.is_free(field)] or fields

    def _cast(self, answers: Answers) -> list[_Vote | None]:
        canonical = self.scope.kind.canonical
        return [
            _Vote(stored, row, tuple(canonical(field, row[field.name]) for field in self._voters))
            if stored and stored.is_answer
            else None
            for stored, row in zip(answers.stored, answers.values.to_pylist(), strict=True)
        ]

    def _polls(self, votes: Sequence[Answers], deciders: Answers | None) -> list[_Poll]:
        lone = self._cast(deciders) if deciders else None
        polls = []
        for row, cast in enumerate(zip(*map(self._cast, votes), strict=True)):
            if not all(vote.stored[row] for vote in votes):
                poll = _Poll(None)
            elif not (given := list(filter(None, cast))):
                poll = _Poll(votes[0].stored[row])
            elif (poll := self._poll(given, lone[row] if lone else None)).is_tied and deciders:
                poll = poll._replace(result=deciders.stored[row])
            polls.append(poll)
        return polls

    def _poll(self, votes: list[_Vote], decider: _Vote | None) -> _Poll:
        count = self.setup["count"]
        if all(vote.ballot == votes[0].ballot for vote in votes):
            return _Poll(votes[0].stored, len(votes) / count)
        winners, fewest, is_tied = [], count, False
        for field, ballots in enumerate(zip(*(vote.ballot for vote in votes), strict=True)):
            tally = Counter(ballots)
            leaders = [value for value, n in tally.items() if n == max(tally.values())]
            # A lone answer picks among the leaders, or joins them if each has one vote.
            own = decider.ballot[field] if decider else leaders[0]
            decides = len(leaders) > 1 and (own in leaders or tally[leaders[0]] == 1)
            winners.append(own if decides else leaders[0])
            fewest, is_tied = min(fewest, tally[leaders[0]]), is_tied or len(leaders) > 1
        replies = [*votes, decider] if decider else votes
        result = None if is_tied and not decider else self._answer_with(tuple(winners), replies)
        return _Poll(result, fewest / count, result is None)

    def _answer_with(
        self, winners: tuple[Hashable, ...], votes: Sequence[_Vote]
    ) -> StoredVerdict | str | None:
        """None if no answer can have each field's winner."""
        if whole := next((vote for vote in votes if vote.ballot == winners), None):
            return whole.stored
        if len(self._voters) < len(votes[0].values):
            return None  # free text speaks for its own reply's values
        values = {
            field.name: next(v.values[field.name] for v in votes if v.ballot[n] == winners[n])
            for n, field in enumerate(self._voters)
        }
        try:
            return self.scope.kind.written(values)
        except Misfit:
            return None
