"""Tables whose cells each have a type of their own, as in JSON and Excel.

A column's type is known only when its last cell has been seen. So the rows are parsed once and
kept on disk, and each column takes the narrowest Arrow type that changes none of its values.
"""

import datetime as dt
import pickle
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from rowpack import limits
from rowpack.errors import InputError
from rowpack.files import Spool
from rowpack.tables.scalars import escape_surrogates, to_json
from rowpack.tables.source import FileStyle, Source
from rowpack.tables.values import JSON, strings

_SINGLE_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    float: pa.float64(),
    dt.date: pa.date32(),
    dt.datetime: pa.timestamp("us"),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("us"),
}


@dataclass
class _Profile:
    """What one column has held so far."""

    kinds: set[type] = field(default_factory=set)
    widest_int: int = 0
    whole_floats: bool = False
    values: int = 0

    def add(self, values: Sequence[Any]) -> None:
        kinds = set(map(type, values)) - {type(None)}
        self.kinds |= kinds
        self.values += len(values) - values.count(None)
        if int in kinds:
            widest = max(abs(value) for value in values if type(value) is int)
            self.widest_int = max(self.widest_int, widest)
        if float in kinds and not self.whole_floats:
            self.whole_floats = any(type(v) is float and v.is_integer() for v in values)

    @property
    def type(self) -> pa.DataType:
        if self.kinds == {int}:
            return pa.int64() if self.widest_int < 2**63 else JSON
        if self.kinds == {int, float}:
            return pa.float64() if self.widest_int <= 2**53 else JSON
        if self.kinds == {dt.date, dt.datetime}:
            return _SINGLE_TYPES[dt.datetime]
        if len(self.kinds) > 1:
            return JSON
        return _SINGLE_TYPES.get(next(iter(self.kinds), str), JSON)

    def record_style(self, name: str, style: FileStyle) -> None:
        if self.kinds == {int, float} and not self.whole_floats:
            style.whole.add(name)
        if self.kinds & {dt.date, dt.datetime} and self.type == JSON:
            style.dated.add(name)


def _typed_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """The values as an array of the type that their `_Profile` chose."""
    if kind == JSON:
        texts = [None if value is None else escape_surrogates(to_json(value)) for value in values]
        return JSON.wrap_array(pa.array(texts, pa.string()))
    if kind == pa.string():
        return strings(values, kind)
    if pa.types.is_timestamp(kind):
        values = [dt.datetime.combine(v, dt.time()) if type(v) is dt.date else v for v in values]
    return pa.array(values, kind)


class UntypedSource(Source):
    """Subclasses call `_load`, and then `_publish` with the names of the columns."""

    def __init__(self, label: str) -> None:
        super().__init__([])
        self._label = label
        self._spool = Spool()
        self.cleanup.callback(self._spool.close)
        self._chunks: list[tuple[int, dict[Hashable, tuple[int, int]]]] = []
        self._profiles: dict[Any, _Profile] = {}
        self._present = Counter[Hashable]()
        self._keys: list[Hashable] = []

    def _load(self, records: Iterable[tuple[dict[Any, Any], int]]) -> None:
        """Take in every record, each with its rough size in bytes."""
        chunk: list[dict[Any, Any]] = []
        keys: set[Any] = set()
        size = 0
        try:
            for record, record_size in records:
                chunk.append(record)
                keys.update(record)
                size += record_size
                if (
                    size >= limits.BATCH_BYTES
                    or len(chunk) >= limits.BATCH_ROWS
                    or len(chunk) * len(keys) >= limits.BATCH_CELLS
                ):
                    self._store(chunk)
                    chunk, keys, size = [], set(), 0
            self._store(chunk)
        except BaseException:
            self.close()
            raise
        self.rows = sum(rows for rows, _ in self._chunks)

    def _store(self, chunk: list[dict[Any, Any]]) -> None:
        present = Counter(chain.from_iterable(chunk))
        self._present.update(present)
        if len(self._present) > limits.MAX_COLUMNS:
            raise InputError(
                f"{self._label} has more than the limit of {limits.MAX_COLUMNS:,} columns."
            )
        tickets = {}
        for key in present:
            values = [record.get(key) for record in chunk]
            self._profiles.setdefault(key, _Profile()).add(values)
            tickets[key] = self._spool.put(pickle.dumps(values))
        self._chunks.append((len(chunk), tickets))

    def _publish(self, keys: Sequence[Hashable], names: list[str]) -> None:
        self._keys, self.names = list(keys), names
        for key, name in zip(keys, names, strict=True):
            self._profiles.setdefault(key, _Profile()).record_style(name, self.style)

    def _schema(self, columns: list[int]) -> pa.Schema:
        return pa.schema([(self.names[i], self._profiles[self._keys[i]].type) for i in columns])

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        schema, start = self._schema(columns), 0
        for chunk, (rows, _) in enumerate(self._chunks):
            yield pa.record_batch([self._column(i, chunk, start) for i in columns], schema=schema)
            start += rows

    def _column(self, index: int, chunk: int, start: int) -> pa.Array:
        """A column's values in a chunk, whose first row is number `start`."""
        (rows, tickets), key = self._chunks[chunk], self._keys[index]
        if not (ticket := tickets.get(key)):
            return pa.nulls(rows, self._profiles[key].type)
        # Only this object has ever written to the nameless spool.
        return _typed_array(pickle.loads(self._spool.get(ticket)), self._profiles[key].type)
