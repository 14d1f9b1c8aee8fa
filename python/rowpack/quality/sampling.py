"""A seeded sample of a table's rows, with their right answers, in bounded memory.

Every row draws a number, and the lowest are taken. So a larger sample holds the smaller one, whose
answers are in the store already, and another model or prompt is tried on the same rows.
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.rows import Rows
from rowpack.quality.comparing import Values, same
from rowpack.running.loading import read_chunks
from rowpack.running.plan import Plan
from rowpack.store.spellings import UNASKED
from rowpack.tables import Source, find_column


class SampledRow(NamedTuple):
    draw: float
    position: int
    key: bytes
    prompt: str
    owner: str
    labels: Values


class Truth:
    """`truth` is a column's name or a value for each row, or a mapping from field to either."""

    def __init__(self, truth: Any, fields: Sequence[str], source: Source) -> None:
        self._columns: dict[str, str] = {}
        self._lists: dict[str, list[Any]] = {}
        for field, given in _by_field(truth, fields).items():
            if field not in fields:
                known = ", ".join(fields)
                raise ArgumentError(f"truth names {field!r}; the answer's fields are {known}.")
            if isinstance(given, str):
                self._columns[field] = find_column(given, source.names)
            else:
                self._lists[field] = _listed(given, source.count())
        self.columns = list(self._columns.values())

    def of(self, chunk: Rows) -> list[Values]:
        """Each row's labels. A blank is no label."""
        labels = {field: chunk.table[name].to_pylist() for field, name in self._columns.items()}
        labels |= {
            field: [values[at] for at in chunk.positions] for field, values in self._lists.items()
        }
        return [
            {field: values[row] for field, values in labels.items() if not _is_blank(values[row])}
            for row in range(len(chunk.keys))
        ]


@dataclass(frozen=True)
class Sampler:
    plan: Plan
    source: Source
    truth: Truth | None
    seed: int

    def take(self, count: int, largest_pack: int) -> list[SampledRow]:
        """Distinct rows; with truth, only those that have a label."""
        lowest = _Lowest(count)
        for row in self._rows({None: lowest}):
            lowest.add(row)
        rows = lowest.rows()
        return self._with_same_owner(rows, largest_pack) if rows and rows[0].owner else rows

    def _with_same_owner(self, drawn: list[SampledRow], each: int) -> list[SampledRow]:
        """Under `group_by`, rows drawn one by one could share no pack. Each brings its owner's."""
        hits = Counter(row.owner for row in drawn)
        by_owner: dict[str | None, _Lowest] = {
            owner: _Lowest(min(count * each, len(drawn))) for owner, count in hits.items()
        }
        for row in self._rows(by_owner):
            by_owner[row.owner].add(row)
        left = {owner: lowest.rows() for owner, lowest in by_owner.items()}
        rows: list[SampledRow] = []
        for row in drawn:
            rows += left[row.owner][:each]
            del left[row.owner][:each]
        return rows[: len(drawn)]

    def _rows(self, wanted: "dict[str | None, _Lowest]") -> Iterator[SampledRow]:
        """The rows that could enter their owner's sample, or the one under None."""
        plan, truth = self.plan, self.truth
        draw = random.Random(f"sample {self.seed}").random
        columns = list(dict.fromkeys([*plan.columns, *(truth.columns if truth else ())]))
        for chunk in read_chunks(self.source, plan, columns):
            prompts, owners = plan.prompts(chunk.table), plan.owners(chunk.table)
            labels = truth.of(chunk) if truth else None
            for row, key in enumerate(chunk.keys):
                number, owner = draw(), owners[row] if owners else ""
                lowest = wanted.get(owner) or wanted.get(None)
                is_usable = key not in UNASKED and (labels is None or labels[row])
                if lowest and is_usable and lowest.wants(number, key):
                    own = labels[row] if labels else {}
                    yield SampledRow(
                        number, chunk.positions[row], key, prompts[row].as_py(), owner, own
                    )


class _Lowest:
    """The distinct rows with the lowest draws."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._heap: list[tuple[float, SampledRow]] = []
        self._keys: set[bytes] = set()

    def wants(self, draw: float, key: bytes) -> bool:
        has_room = len(self._heap) < self._count or draw < -self._heap[0][0]
        return has_room and key not in self._keys

    def add(self, row: SampledRow) -> None:
        heapq.heappush(self._heap, (-row.draw, row))
        self._keys.add(row.key)
        if len(self._heap) > self._count:
            self._keys.remove(heapq.heappop(self._heap)[1].key)

    def rows(self) -> list[SampledRow]:
        return sorted(row for _, row in self._heap)


def check_labels(labels: Sequence[Values], settings: Mapping[str, Any], into: str) -> list[str]:
    """Notes on labels that no answer can match. If that is all of a field's, it is an error."""
    kinds = settings.get("tags") or {into: settings.get("choices")}
    notes = []
    for field, choices in kinds.items():
        given = [each[field] for each in labels if field in each]
        if not isinstance(choices, list) or not given:
            continue
        strays = [label for label in given if not any(same(label, each) for each in choices)]
        if not strays:
            continue
        fault = f"such as {strays[0]!r:.60}, are not among the choices"
        if len(strays) == len(given):
            listed = ", ".join(map(str, choices))
            raise ArgumentError(f"The labels in truth, {fault} ({listed:.200}). Spell them alike.")
        notes.append(f"{len(strays):,} of the labels, {fault}, so no answer can match them.")
    return notes


def _by_field(truth: Any, fields: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(truth, Mapping):
        if not truth:
            raise ArgumentError("truth is empty. Name the column that holds the right answers.")
        return truth
    if len(fields) == 1:
        return {fields[0]: truth}
    if isinstance(truth, str) and truth in fields:
        return {truth: truth}
    raise ArgumentError(
        f"The answer has several fields ({', '.join(fields)}). Say which one truth is for, as in "
        f"truth={{{fields[0]!r}: 'label'}} (--truth {fields[0]}=label)."
    )


def _listed(given: Any, rows: int) -> list[Any]:
    if isinstance(given, bytes | set | frozenset) or not isinstance(given, Iterable):
        raise ArgumentTypeError(
            f"truth is a column's name, or a label for each row; not {type(given).__name__}."
        )
    if isinstance(given, pa.Array | pa.ChunkedArray):
        values = list(given.to_pylist())
    else:
        values = list(given.tolist() if hasattr(given, "tolist") else given)
    if len(values) != rows:
        raise ArgumentError(f"truth has {len(values):,} labels, and the table {rows:,} rows.")
    return values


def _is_blank(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    if isinstance(label, float):
        return math.isnan(label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")  # pandas'
