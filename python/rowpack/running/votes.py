"""Asking each row several times, and a stronger model where that leaves doubt.

Each vote, the tie-break and the stronger model are steps of the plan, stored under keys of their
own. Nothing combined is stored: a row's answer is worked out from these whenever it is read.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rowpack.exchange import compact
from rowpack.packing.answers import AnswerType
from rowpack.packing.rows import Chunks, RowError, Rows
from rowpack.packing.step import Find, Step
from rowpack.parsing import Misfit
from rowpack.running.answers import PERSON, Answers, RowCounts, gather
from rowpack.running.columns import Layout
from rowpack.running.plan import Plan, with_model
from rowpack.running.review import as_answer, corrections_in
from rowpack.store.records import AnswerStore, CallSummary, Correction, StoredVerdict
from rowpack.store.spellings import LEFT_OUT, TIE, UNASKED, variants, vote_suffix

#: A field's value as text, so that equal answers are equal however they were written.
_Ballot = dict[str, str]
_NO_CALL = StoredVerdict("", CallSummary(0, 0, "", 1, "stop", None), 0)


class _Poll(NamedTuple):
    """What one row's votes come to."""

    #: The majority's answer, or a failure if no vote has one. None if they tie or are not all in.
    result: StoredVerdict | None
    agreement: float | None
    is_tied: bool

    @property
    def is_doubtful(self) -> bool:
        return self.is_tied or bool(self.result and self.agreement != 1)


@dataclass(frozen=True)
class Voting:
    answer_type: AnswerType
    layout: Layout
    #: The first model's name.
    model: str

    def settle(
        self, keys: Sequence[bytes], find: Find
    ) -> tuple[list[StoredVerdict | None], dict[str, list[Any]]]:
        """Each row's final verdict, and the columns that say how it came about."""
        strong, suffix = self.layout.escalation or ("", "")
        votes, nobody = self._votes(keys, find), [None] * len(keys)
        deciders = find(variants(keys, TIE)) if self.layout.votes > 1 and not strong else None
        polls = self._polls(votes, deciders)
        final, by = [], []
        for poll, second in zip(
            polls, find(variants(keys, suffix)) if strong else nobody, strict=True
        ):
            has_own = bool(poll.result and poll.result.is_answer)
            is_second = bool(second and second.is_answer)
            if strong and poll.is_doubtful and not (second and has_own):
                final.append(second)
            else:
                final.append(second if is_second else poll.result)
            by.append(strong if is_second else self.model if final[-1] and has_own else None)
        extra: dict[str, list[Any]] = {"by": by, "agreement": [poll.agreement for poll in polls]}
        for number, cast in enumerate(votes, 1):
            extra[f"vote_{number}"] = [
                each.verdict if each and each.is_answer else None for each in cast
            ]
        return final, extra

    def tied(self, keys: Sequence[bytes], find: Find) -> list[bool]:
        return [poll.is_tied for poll in self._polls(self._votes(keys, find))]

    def doubtful(self, keys: Sequence[bytes], find: Find) -> list[bool]:
        return [poll.is_doubtful for poll in self._polls(self._votes(keys, find))]

    def not_escalated(self, keys: Sequence[bytes], find: Find) -> list[bool]:
        _, suffix = self.layout.escalation or ("", "")
        return [not (each and each.is_answer) for each in find(variants(keys, suffix))]

    def _votes(self, keys: Sequence[bytes], find: Find) -> list[Sequence[StoredVerdict | None]]:
        return [find(variants(keys, vote_suffix(vote))) for vote in range(self.layout.votes)]

    def _polls(
        self,
        votes: Sequence[Sequence[StoredVerdict | None]],
        deciders: Sequence[StoredVerdict | None] | None = None,
    ) -> list[_Poll]:
        nobody = [None] * len(votes[0])
        stored = zip(*votes, deciders or nobody, strict=True)
        last = self._values(deciders) if deciders else nobody
        return list(map(self._poll, stored, zip(*map(self._values, votes), last, strict=True)))

    def _values(self, stored: Sequence[StoredVerdict | None]) -> list[dict[str, Any] | None]:
        answers = Answers.of([LEFT_OUT] * len(stored), stored)
        table = Layout().values(self.answer_type, answers).to_pylist()
        return [
            row if each and each.is_answer else None
            for each, row in zip(stored, table, strict=True)
        ]

    def _poll(self, stored: Sequence[StoredVerdict | None], values: Sequence[Any]) -> _Poll:
        """The last of each is the tie-break's."""
        *votes, decider = stored
        if None in votes:
            return _Poll(None, None, False)
        cast = [
            (vote, value, _ballot(value))
            for vote, value in zip(stored, values, strict=True)
            if vote and value
        ]
        ballots = [ballot for vote, _, ballot in cast if vote is not decider]
        if not ballots:
            return _Poll(votes[0], None, False)
        if ballots.count(ballots[0]) == len(ballots):
            return _Poll(cast[0][0], len(ballots) / len(votes), False)
        winners, fewest, is_tied = {}, len(votes), False
        for name in ballots[0]:
            (first, count), *others = Counter(ballot[name] for ballot in ballots).most_common(2)
            if others and others[0][1] == count:
                is_tied, first = True, cast[-1][2][name]
            winners[name], fewest = first, min(fewest, count)
        result = None if is_tied and not values[-1] else self._written(winners, cast)
        if result is None:
            return _Poll(decider, fewest / len(votes), True)
        return _Poll(result, fewest / len(votes), False)

    def _written(
        self, winners: _Ballot, cast: Sequence[tuple[StoredVerdict, dict[str, Any], _Ballot]]
    ) -> StoredVerdict | None:
        """An answer with each field's winner. None if those do not go together."""
        if whole := next((vote for vote, _, ballot in cast if ballot == winners), None):
            return whole
        fields = {
            name: next(value[name] for _, value, ballot in cast if ballot[name] == winner)
            for name, winner in winners.items()
        }
        try:
            return _as_written(cast[0][0], self.answer_type.check(self.answer_type.spell(fields)))
        except Misfit:
            return None


def _as_written(like: StoredVerdict, answer: str) -> StoredVerdict:
    """Tags that we write are escaped, as a pack's are, and so the call must count as a pack."""
    return like._replace(verdict=answer, call=like.call._replace(size=max(like.call.size, 2)))


@dataclass(frozen=True)
class FinalAnswers:
    """A run's answers: a person's where there is one, and else what the votes come to."""

    store: AnswerStore
    run: int
    settings: Mapping[str, Any]
    voting: Voting
    corrections: Mapping[str, Correction] = field(default_factory=dict)

    def of(
        self, chunks: Iterable[Rows], counts: RowCounts, absent: RowError
    ) -> Iterator[tuple[Rows, Answers]]:
        """Like `gather`."""
        layout = self.voting.layout
        is_plain = layout.votes == 1 and not layout.escalation and not self.corrections
        own = counts if is_plain else RowCounts()
        for rows, answers in gather(
            self.store, self.run, self.settings, chunks, own, absent, layout.diagnostics
        ):
            if not is_plain:
                answers = self._settled(rows, answers, absent)
                counts.add(answers, self.run)
            yield rows, answers

    def _settled(self, rows: Rows, answers: Answers, absent: RowError) -> Answers:
        final, extra = self.voting.settle(rows.keys, self._find)
        for row, correction in enumerate(corrections_in(rows.table, self.corrections)):
            if correction and rows.keys[row] not in UNASKED:
                with suppress(Misfit):  # the job no longer has such an answer
                    answer = as_answer(self.voting.answer_type, correction.values)
                    final[row], extra["by"][row] = (
                        _as_written(final[row] or _NO_CALL, answer),
                        PERSON,
                    )
        settled = Answers.of(rows.keys, final, absent)
        return replace(settled, spend=answers.spend, are_tags=answers.are_tags, extra=extra)

    def _find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        return [
            each if each and each.stands_in(self.run) else None for each in self.store.find(keys)
        ]


def with_votes(plan: Plan) -> Plan:
    """The plan with a step for each vote, and one for ties or for the stronger model."""
    job, first = plan.job, plan.steps[0]
    if job.votes == 1 and job.escalate is None:
        return plan
    voting = Voting(plan.answer_type, job._layout(), plan.backend.label)
    if job.escalate is not None and (escalation := voting.layout.escalation):
        # A row that the stronger model has answered is not worth another try by the first.
        first = replace(first, pick=_only(voting.not_escalated))
        strong = with_model(job, first, job.escalate)
        last = replace(
            strong, key_suffix=escalation[1], pick=_only(voting.doubtful), title="Escalating"
        )
    else:
        last = replace(
            first, rows_per_prompt=1, key_suffix=TIE, pick=_only(voting.tied), title="Breaking ties"
        )
    votes: list[Step] = [
        replace(
            first,
            key_suffix=vote_suffix(vote),
            shuffles=vote > 0,
            title=f"Vote {vote + 1} of {job.votes}",
        )
        for vote in range(job.votes)
    ]
    return replace(plan, steps=(*(votes if job.votes > 1 else [first]), last))


def _only(
    is_wanted: Callable[[Sequence[bytes], Find], list[bool]],
) -> Callable[[Chunks, Find], Chunks]:
    def pick(chunks: Chunks, find: Find) -> Chunks:
        def read() -> Iterator[Rows]:
            for rows in chunks:
                pairs = zip(rows.keys, is_wanted(rows.keys, find), strict=True)
                yield replace(rows, keys=[key if wanted else LEFT_OUT for key, wanted in pairs])

        return Chunks(chunks.count, read)

    return pick


def _ballot(values: dict[str, Any]) -> _Ballot:
    """Case, spacing and the order of a list make no other answer."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return compact(sorted(map(text, value)))
        return " ".join(value.casefold().split()) if isinstance(value, str) else repr(value)

    return {name: text(value) for name, value in values.items()}
