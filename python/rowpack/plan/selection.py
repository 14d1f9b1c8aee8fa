"""Which rows a run asks: `where`, and then `limit` or `sample`."""

import random
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, InputError
from rowpack.tables import Source, as_text, find_column, quoted
from rowpack.tables.names import has_all
from rowpack.tables.series import mask_over

_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0", "")


@dataclass(frozen=True)
class Condition:
    column: str
    #: None if the column is itself true or false.
    value: str | None

    @classmethod
    def parse(cls, where: str) -> "Condition":
        name, has_value, value = where.partition("=")
        if has_value and (name.rstrip().endswith(("!", "<", ">")) or value.startswith("=")):
            raise ArgumentError(f"where is a boolean column, or COLUMN=VALUE; not {where!r}.")
        return cls(name.strip(), value.strip() if has_value else None)

    @classmethod
    def of(cls, where: str, names: list[str]) -> "Condition":
        """A column's own name may hold `=`."""
        given = cls(where, None) if has_all([where], names) else cls.parse(where)
        return cls(find_column(given.column, names), given.value)

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def holds(self, table: pa.Table | pa.RecordBatch, start: int = 0) -> pa.Array:
        """Values are compared as text, so that a CSV file and a frame agree."""
        texts = _folded(as_text(table[self.column]).fill_null(""))
        if self.value is not None:
            return pc.equal(texts, _folded(pa.scalar(self.value, texts.type)))
        others = texts.filter(pc.invert(pc.is_in(texts, pa.array(_TRUE + _FALSE, texts.type))))
        if len(others):
            raise InputError(
                f"where needs true or false, but the column {self.column!r} holds "
                f"{quoted(others[0].as_py())}. To pick one value, use {self.column}=VALUE."
            )
        return pc.is_in(texts, pa.array(_TRUE, texts.type))


@dataclass(frozen=True, eq=False)
class Mask:
    """A condition that the user has worked out for each row."""

    flags: pa.Array

    @property
    def columns(self) -> list[str]:
        return []

    def holds(self, table: pa.Table | pa.RecordBatch, start: int) -> pa.Array:
        """`table` has the rows from number `start` on."""
        return self.flags.slice(start, table.num_rows)

    def over(self, source: Source) -> "Mask":
        """If the rows have been cut into pieces, each piece has its row's flag."""
        if (name := source.roles.get("piece")) is None:
            return self
        are_first = [pc.equal(batch[name], 1) for batch in source.batches([name])]
        rows = pc.cumulative_sum(pa.chunked_array(are_first, pa.bool_()).cast(pa.int64()), start=-1)
        return Mask(self.flags.take(rows.combine_chunks()))


Selection = Condition | Mask


def selection_of(where: Any, source: Source) -> Selection:
    if isinstance(where, str):
        return Condition.of(where, source.names)
    return Mask(mask_over(source, where))


def trial_rows(source: Source, where: Selection | None, count: int, seed: int | None) -> Source:
    """`count` of the rows that pass `where`, in their order: the first, or with a seed, any."""
    passing: range | list[int] = range(source.count())
    if where:
        passing, start = [], 0
        for batch in source.batches(where.columns):
            rows = pc.indices_nonzero(where.holds(batch, start))
            passing += [start + row for row in rows.to_pylist()]
            start += batch.num_rows
    if seed is None or count >= len(passing):
        return source.take(passing[:count])
    # Drawn one at a time, so that a larger sample holds a smaller one, which is paid for already.
    draw, chosen = random.Random(seed), set[int]()
    while len(chosen) < count:
        chosen.add(draw.randrange(len(passing)))
    return source.take([passing[index] for index in sorted(chosen)])


def _folded(texts: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(texts))
