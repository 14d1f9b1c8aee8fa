"""What tuning and auditing both report, and how it is read back from a store."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.quality.comparing import Values
from rowpack.quality.intervals import Estimate, Score, share

MOST_DISAGREEMENTS = 200
_MOST_STRETCHES = 8
_LONGEST_TEXT = 600
_MOST_BARS = 12
# Free text has as many values as rows. Those that come after this many count among the others.
_MOST_COUNTED = 20_000


@dataclass(frozen=True, slots=True)
class Stretch:
    """Neighbouring positions in a pack, counted from 1, and the agreement of the rows there."""

    first: int
    last: int
    rows: int
    agreement: Estimate


@dataclass(frozen=True, slots=True)
class Disagreement:
    """A row whose packed answer differs from its single one. Long texts are cut."""

    #: The row's number in the table, from 1.
    row: int
    text: str
    single: str
    packed: str
    pack_size: int
    position: int
    truth: str | None = None


@dataclass(frozen=True, slots=True)
class Tally:
    """A field's commonest answers."""

    field: str
    counts: dict[str, int]
    others: int

    def bars(self) -> list[tuple[str, int]]:
        rest = "(all others)" if self.counts else "(all different)"
        return [*self.counts.items(), *[(rest, self.others)] * bool(self.others)]


def tally(tables: Iterable[pa.Table]) -> list[Tally]:
    counters: dict[str, Counter[str]] = defaultdict(Counter)
    rows = 0
    for table in tables:
        rows += table.num_rows
        for name, column in zip(table.column_names, table.columns, strict=True):
            counter = counters[name]
            for value, count in _value_counts(column):
                if (label := cut(as_label(value))) in counter or len(counter) < _MOST_COUNTED:
                    counter[label] += count
    tops = {name: _commonest(counter) for name, counter in counters.items()}
    return [Tally(name, top, rows - sum(top.values())) for name, top in tops.items()]


def _commonest(counter: Counter[str]) -> dict[str, int]:
    """Among many values, those that came once are no commoner than the rest."""
    least = 2 if len(counter) > _MOST_BARS else 1
    return {label: count for label, count in counter.most_common(_MOST_BARS) if count >= least}


def _value_counts(column: pa.ChunkedArray) -> Iterable[tuple[Any, int]]:
    if pa.types.is_nested(column.type):
        return ((value, 1) for value in column.to_pylist())
    values, counts = pc.value_counts(column).flatten()
    return zip(values.to_pylist(), counts.to_pylist(), strict=True)


def by_position(placed: Iterable[tuple[int, Score]], size: int) -> list[Stretch]:
    """`placed` gives each score with its place in its pack, from 0."""
    width = -(-size // _MOST_STRETCHES)
    stretches: dict[int, list[Score]] = defaultdict(list)
    for place, score in placed:
        stretches[place - place % width].append(score)
    return [
        Stretch(start + 1, min(start + width, size), len(scores), share(scores))
        for start, scores in sorted(stretches.items())
    ]


def shown(values: Values | None, fields: Iterable[str], *, named: bool) -> str:
    """Some fields of an answer, as text."""
    if values is None:
        return "(no answer)"
    texts = {name: as_label(values[name]) for name in fields if name in values}
    return cut("; ".join(f"{name}: {text}" if named else text for name, text in texts.items()))


def as_label(value: Any) -> str:
    if value is None:
        return "(empty)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def restore(kind: Any, data: Any) -> Any:
    """The inverse of `dataclasses.asdict`."""
    if data is None:
        return None
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return restore(arguments[0], data)
    if origin is list:
        return [restore(arguments[0], item) for item in data]
    if origin is dict:
        return {key: restore(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(data, Mapping):
        hints = get_type_hints(kind)
        return kind(**{name: restore(hints[name], data[name]) for name in hints if name in data})
    return data
