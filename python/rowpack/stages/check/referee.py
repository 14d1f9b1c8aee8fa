"""Asking packed rows again, alone and in small packs, and comparing the answers."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from rowpack.packing.answers import AnswerType
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import CHECKS, Step
from rowpack.packing.sureness import typed_fields
from rowpack.plan.answers import Answers
from rowpack.plan.loading import only
from rowpack.quality.checking import ROUND, SMALL, Ballot, Oddity, SizeChecks, odd_packs
from rowpack.stages.base import Asker, Scope
from rowpack.store.chunks import rows_at
from rowpack.store.records import CallSummary
from rowpack.store.spellings import ALONE


class Packed(NamedTuple):
    """A row's answer from a pack."""

    key: bytes
    call: CallSummary
    slot: int
    ballot: Ballot

    @property
    def place(self) -> str:
        return f"{self.call.run} {self.call.id} {self.slot}"


def comparable(kind: AnswerType) -> list[pa.Field]:
    """The fields in which two right answers are equal."""
    return [field for field in typed_fields(kind) if "double" not in str(field.type)]


def among(chunks: Iterable[Rows], keys: Container[bytes]) -> Chunks:
    """The rows with these keys, in memory."""
    found = ((rows, [n for n, key in enumerate(rows.keys) if key in keys]) for rows in chunks)
    return Chunks.of(*(rows_at(rows, own) for rows, own in found if own))


def in_drawing_order(rows: Iterable[Packed]) -> list[Packed]:
    """A few of each pack in turn, the largest first, since a pack's answers go wrong together."""
    packs = defaultdict[CallSummary, list[Packed]](list)
    for row in sorted(rows, key=lambda row: row.key[::-1]):
        packs[row.call].append(row)
    ranked = [
        (rank // 4, -row.call.size, rank, row.key, row)
        for pack in packs.values()
        for rank, row in enumerate(pack)
    ]
    return [each[-1] for each in sorted(ranked, key=lambda each: each[:-1])]


class Referee:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @cached_property
    def fields(self) -> list[pa.Field]:
        return comparable(self._scope.kind)

    @cached_property
    def steps(self) -> tuple[Step, Step, Step]:
        """Alone, in small packs, and alone again."""
        step = replace(self._scope.plan.steps[0], billed_to=CHECKS, title="Checking")
        return (
            replace(step, rows_per_prompt=1, key_suffix=ALONE),
            replace(step, rows_per_prompt=SMALL, key_suffix="check small", shuffles=True),
            replace(step, rows_per_prompt=1, key_suffix="check again"),
        )

    def packed(self, answers: Answers, is_wanted: Callable[[CallSummary], bool]) -> list[Packed]:
        """Equal rows count once."""
        found = {
            key: Packed(key, stored.call, stored.slot, ballot)
            for key, stored, ballot in zip(
                answers.keys, answers.stored, self._ballots(answers), strict=True
            )
            if ballot and stored and stored.call.size > 1 and is_wanted(stored.call)
        }
        return list(found.values())

    async def alone(self, asker: Asker, chunks: Chunks) -> dict[bytes, Ballot]:
        return await self._ask(asker, self.steps[0], chunks)

    async def check(
        self, asker: Asker, chunks: Chunks, drawn: Sequence[Packed], checks: SizeChecks
    ) -> None:
        """Add the drawn rows to a size's checks, asking no more than it takes."""
        chunks = among(chunks, {row.key for row in drawn})
        alone = small = await self.alone(asker, chunks)
        drawn = [row for row in drawn if row.key in alone]
        if sum(row.ballot != alone[row.key] for row in drawn) > len(drawn) / ROUND:
            small = {row.key: row.ballot for row in drawn if row.call.size <= SMALL}
            others = only(chunks, lambda rows: [key not in small for key in rows.keys])
            small |= await self._ask(asker, self.steps[1], others)
        differing = {key for key in alone.keys() & small.keys() if alone[key] != small[key]}
        again = alone | await self._ask(asker, self.steps[2], among(chunks, differing))
        for key, call, _, ballot in drawn:
            if key in small:
                checks.add(call.size, ballot, alone[key], small[key], again[key])

    def differing(self, chunks: Chunks, rows: Sequence[Packed]) -> int:
        """How many of these rows have had another answer alone so far."""
        alone = self._found(self.steps[0], among(chunks, {row.key for row in rows}))
        return sum(alone.get(row.key, row.ballot) != row.ballot for row in rows)

    def oddities(self, rows: Rows, packed: Sequence[Packed]) -> Iterator[tuple[str, Oddity]]:
        """A pack is held against those whose rows were shuffled with its own."""
        plan = self._scope.plan
        is_grouped = plan.group_columns or plan.template.system_fields
        companies = plan.companies(plan.with_prompts(rows)) if is_grouped else None
        company = dict(zip(rows.keys, companies or (), strict=False))
        groups = defaultdict[Hashable, dict[Hashable, list[int]]](lambda: defaultdict(list))
        for number, row in enumerate(packed):
            groups[row.call.run, company.get(row.key)][row.call.id].append(number)
        for field in self.fields:
            values = [row.ballot[field.name] for row in packed]
            for packs in groups.values():
                yield from ((field.name, odd) for odd in odd_packs(packs.values(), values))

    async def _ask(self, asker: Asker, step: Step, chunks: Chunks) -> dict[bytes, Ballot]:
        if chunks.count:
            await asker.carry(step, chunks, live=True)  # so few calls are not worth another wave
        return self._found(step, chunks)

    def _found(self, step: Step, chunks: Chunks) -> dict[bytes, Ballot]:
        found: dict[bytes, Ballot] = {}
        for rows in chunks:
            ballots = self._ballots(self._scope.answers(rows, step.key_suffix))
            found |= {key: each for key, each in zip(rows.keys, ballots, strict=True) if each}
        return found

    def _ballots(self, answers: Answers) -> list[Ballot | None]:
        """Each distinct answer is read once."""
        places = {text: row for row, text in enumerate(answers.verdicts) if type(text) is str}
        values = answers.values.take(pa.array(places.values(), pa.int64())).to_pylist()
        canonical = self._scope.kind.canonical
        ballots: dict[object, Ballot] = {
            text: {field.name: canonical(field, row[field.name]) for field in self.fields}
            for text, row in zip(places, values, strict=True)
        }
        return list(map(ballots.get, answers.verdicts))
