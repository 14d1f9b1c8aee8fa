"""Teaching a student: a random start, and then rounds of the rows that it is least sure of.

Each wave is stored before it is asked, and a student is fitted from zero. So a run that is killed
goes on as it would have.
"""

import asyncio
import random
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack._core import Learner
from rowpack.packing.rows import Chunks, Rows
from rowpack.plan.answers import UNFINISHED
from rowpack.quality.checking import LARGE_FROM
from rowpack.stages.base import Asker, Stage
from rowpack.stages.corrections import Checks
from rowpack.stages.student.labels import labels_of, names_of
from rowpack.stages.student.promise import errors_allowed, sample_size, tolerated
from rowpack.store.chunks import rows_at
from rowpack.store.guesses import Guesses
from rowpack.store.spellings import UNASKED

#: The wave that is held out until the last fit, to tell how good the student is.
_GUIDE = 0
_FEWEST, _LARGEST_GUIDE, _MOST_WAVES = 200, 2000, 13
#: A round asks this share of the rows in doubt, and adds at most this share to those taught.
_OF_DOUBTS, _GROWTH = 0.4, 0.5
#: Rounds end once the rows in doubt are this share of those taught, and so would teach little.
_ENOUGH = 0.15
_CHARACTERS_READ = 4000


class Teacher:
    """Teaches a student for the rows that are in no test yet. `model` gives the right answers."""

    def __init__(self, model: Stage, guesses: Guesses, promise: float, chunks: Chunks) -> None:
        self._model, self._guesses, self._chunks = model, guesses, chunks
        self._plan, self._checks = model.scope.plan, Checks(model.scope)
        self._keys, self._rows = guesses.count(new=True)
        self._allowed = errors_allowed(promise, self._rows)
        self._names = names_of(model.scope.kind)
        #: The learner knows a label by its place here.
        self._labels = list(self._names)
        #: The rows that each new key of the pool stands for, and a person's labels.
        self._weights: dict[bytes, float] = {}
        self._corrected: dict[bytes, str] = {}
        #: Keys with so many copies that one wrong guess would spoil the test.
        self._heavy = set[bytes]()
        #: The rows to learn from and to choose among, each key once.
        self._pool = first_rows(chunks, self._plan.columns, self._pooled())
        keys = (key for rows in self._pool for key in rows.keys)
        self._places = {key: place for place, key in enumerate(keys)}

    async def teach(self, asker: Asker, in_rounds: bool) -> None:
        texts = [text for rows in self._pool for text in self._texts(rows)]
        self._learner = await asyncio.to_thread(Learner, texts, list(self._names.values()))
        del texts
        if not self._guesses.lessons():
            self._guesses.add_lessons(self._start(in_rounds).items())
        while True:
            waves = self._guesses.lessons()
            lessons = among(self._pool, self._plan.columns, waves)
            await self._model.ask(asker, replace(lessons, speaks_for=self._keys))
            known, wave = self._known(), max(waves.values(), default=_MOST_WAVES)
            if not in_rounds or wave >= _MOST_WAVES:
                break
            if not (doubts := await asyncio.to_thread(self._next_wave, known, waves)):
                break
            self._guesses.add_lessons((key, wave + 1) for key in doubts)
        await asyncio.to_thread(self._learner.learn, self._examples(known, known))

    async def freeze(self, test: int) -> None:
        """Store a guess for each new row, and only then draw the test's sample."""
        labels, guessed = self._labels, 0
        for rows in self._chunks:
            copies = self._guesses.newcomers(rows.keys)
            verdicts, corrected = self._model.answers(rows).verdicts, self._corrections(rows)
            left = {
                key: row
                for row, key in enumerate(rows.keys)
                if key in copies and verdicts[row] is UNFINISHED and key not in corrected
            }
            texts = self._texts(rows) if left else []
            made = await asyncio.to_thread(self._learner.guess, [texts[r] for r in left.values()])
            kept = {key: (labels[g[0]], g[1]) for key, g in zip(left, made, strict=True) if g}
            self._guesses.add(test, copies, kept)
            guessed += sum(map(copies.__getitem__, kept))
        draw = random.Random(f"student's test {test} {self._plan.job.seed} {guessed}")
        self._guesses.draw(test, draw.sample(range(guessed), sample_size(guessed, self._allowed)))

    def _pooled(self) -> Callable[[Rows], Iterator[bool]]:
        """Picks the new rows and those with an answer: all, or as many as there is room for."""
        size = sum(rows.table.select(self._plan.columns).nbytes for rows in self._chunks)
        room = min(limits.POOL_ROWS, limits.POOL_BYTES * self._chunks.count / max(size, 1))
        new_share = min(room / self._keys, 1)
        old_share = room / max(self._guesses.count(new=False)[0], 1)

        def picks(rows: Rows) -> Iterator[bool]:
            new, corrected = self._guesses.newcomers(rows.keys), self._corrections(rows)
            answers = self._model.answers(rows)
            self._corrected |= corrected
            for row, key in enumerate(rows.keys):
                luck = int.from_bytes(key[-4:]) / 2**32
                if key not in new:
                    yield key in corrected or (luck < old_share and answers.is_answered(row))
                    continue
                if new[key] > max(self._allowed / 10, 10 * self._rows / room, 1):
                    self._heavy.add(key)
                chance = 1 if key in self._heavy or key in corrected else new_share
                if luck < chance:
                    self._weights[key] = new[key] / chance
                yield luck < chance

        return picks

    def _start(self, in_rounds: bool) -> dict[bytes, int]:
        """Random rows, the heavy ones, and those most like each label's name."""
        known, keys = self._known(), list(self._places)
        left = sorted(self._weights.keys() - known.keys())
        random.Random(f"student's start {self._plan.job.seed}").shuffle(left)
        half = sample_size(self._rows, self._allowed) // 2
        guide = min(max(half, _FEWEST), _LARGEST_GUIDE)
        count = max(guide, 4 * len(self._names))
        if count > guide and self._keys >= 10 * LARGE_FROM:
            # Many labels make a long prompt, and large packs are tried only on so many rows.
            count = max(count, LARGE_FROM - guide)
        if not in_rounds:
            count = max(count, int(4 * self._keys ** (2 / 3)) - guide)
        named = {keys[place] for place in self._learner.likeliest(2 if self._names else 0)}
        first = [*left[guide:][: max(count - len(known), 0)], *(named | self._heavy) & {*left}]
        return dict.fromkeys(first, _GUIDE + 1) | dict.fromkeys(left[:guide], _GUIDE)

    def _next_wave(self, known: dict[bytes, int], waves: dict[bytes, int]) -> list[bytes]:
        keys, guide = list(self._places), {key for key in known if waves.get(key) == _GUIDE}
        left = [
            (self._places[key], weight)
            for key, weight in self._weights.items()
            if key not in known and key not in waves
        ]
        if not left:
            return []
        self._learner.learn(taught := self._examples(known, known.keys() - guide))
        guessed = round(sum(weight for _, weight in left))
        drawn = sample_size(guessed, self._allowed)
        errors = (tolerated(guessed, drawn, self._allowed) + 1) * guessed / drawn
        doubts = self._learner.doubts(left, self._examples(known, guide), errors)
        if len(doubts) <= _ENOUGH * len(taught):
            return []
        count = min(_OF_DOUBTS * len(doubts), _GROWTH * len(taught))
        return [keys[place] for place in doubts[: int(count)]]

    def _known(self) -> dict[bytes, int]:
        """The number of each label that the pool has."""
        known = {
            key: label
            for rows in self._pool
            for key, own in zip(rows.keys, labels_of(self._model.answers(rows)), strict=True)
            if (label := self._corrected.get(key, own))
        }
        self._labels = [*self._names, *sorted({*known.values()} - self._names.keys())]
        numbers = {label: number for number, label in enumerate(self._labels)}
        return {key: numbers[label] for key, label in known.items()}

    def _examples(self, known: dict[bytes, int], keys: Iterable[bytes]) -> list[tuple[int, int]]:
        return sorted((self._places[key], known[key]) for key in keys)

    def _corrections(self, rows: Rows) -> dict[bytes, str]:
        found = self._checks.answers(rows) if self._checks else {}
        return {rows.keys[row]: label for row, label in found.items()}

    def _texts(self, rows: Rows) -> Sequence[str]:
        fields = list(self._plan.texts(rows.table)[0].values())
        most = _CHARACTERS_READ // len(fields)
        starts = (pc.utf8_slice_codeunits(field, 0, most) for field in fields)
        joined = pc.binary_join_element_wise(*starts, pa.scalar(" ", pa.large_string()))
        return list(joined.to_pylist())


def first_rows(
    chunks: Chunks, columns: Sequence[str], picks: Callable[[Rows], Iterable[bool]]
) -> Chunks:
    """In memory, these columns of the first row with each key that is picked."""
    seen, kept = set(UNASKED), []
    for rows in chunks:
        own = []
        for row, (key, is_picked) in enumerate(zip(rows.keys, picks(rows), strict=True)):
            if is_picked and key not in seen:
                seen.add(key)
                own.append(row)
        if own:
            kept.append(rows_at(replace(rows, table=rows.table.select(columns)), own))
    return Chunks.of(*kept)


def among(chunks: Chunks, columns: Sequence[str], keys: Container[bytes]) -> Chunks:
    return first_rows(chunks, columns, lambda rows: map(keys.__contains__, rows.keys))
