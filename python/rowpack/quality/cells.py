"""Reading columns of answers and truths as labels that can be counted."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import InputError
from rowpack.packing.answers import free_name
from rowpack.packing.answers.equality import MISSING, Equality, labels_among
from rowpack.tables import DelimitedSource, Source, as_text, find_column, quoted

#: One cell's labels, by their keys, in order. None for an empty cell.
Cell = tuple[str, ...] | None
#: Where having no value is itself the answer, or the truth.
EMPTY = ("",)
NO_ANSWER = "(no answer)"


class Spellings:
    """Reads cells as labels, and remembers how each was first written."""

    def __init__(self, equality: Equality) -> None:
        self._equality = equality
        self.names: dict[str, Any] = {"": "(empty)"}
        self._keys: dict[Hashable, str] = {}
        self.has_lists = False

    @classmethod
    def of(cls, source: Source, columns: Sequence[pa.ChunkedArray], answer: str) -> "Spellings":
        """For a table whose labels nobody has listed. `answer` names the first of `columns`."""
        distinct = [pc.unique(as_text(each)).drop_null().to_pylist() for each in columns]
        labels = labels_among(distinct)
        if MISSING in distinct[0] and _means_it(source, columns[0], answer):
            labels.add(MISSING)
        return cls(Equality(labels))

    def cells(self, column: pa.Array | pa.ChunkedArray) -> list[Cell]:
        """Give the answers first: whether they are lists decides how a truth's text is read."""
        is_plain = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        values = (column if is_plain else as_text(column)).to_pylist()
        distinct = dict.fromkeys(values)
        self.has_lists |= any(type(self._equality.canonical(each)) is tuple for each in distinct)
        for value in sorted(distinct, key=lambda value: not str(value).startswith("[")):
            distinct[value] = self._cell(value)
        return [distinct[value] for value in values]

    def name(self, cell: Cell) -> Any:
        if cell is None:
            return NO_ANSWER
        if not self.has_lists:
            return self.names[cell[0]]
        return ", ".join(str(self.names[key]) for key in cell) or "none"

    def _cell(self, value: Any) -> Cell:
        if self._equality.is_missing(value):
            return None
        is_listed = self.has_lists and self._key(value) not in self.names
        keyed = {
            self._key(each): each
            for each in (self._equality.items(str(value)) if is_listed else [value])
        }
        for key, item in keyed.items():
            self.names.setdefault(key, item)
        return tuple(sorted(keyed))

    def _key(self, value: Any) -> str:
        canonical = self._equality.canonical(value)
        return self._keys.setdefault(canonical, str(canonical))


def _means_it(source: Source, answers: pa.ChunkedArray, name: str) -> bool:
    """Whether an answer of NA is a label. In CSV it is R's missing value, unless marked ok."""
    if not isinstance(source, DelimitedSource):
        return True
    if (marks := f"{find_column(name, source.names)}_ok") not in source.names:
        return False
    (ok,) = read_columns(source, [marks])
    is_ok = pc.equal(pc.utf8_lower(as_text(ok)), "true")
    return bool(pc.any(pc.and_(is_ok, pc.equal(as_text(answers), MISSING))).as_py())


def read_columns(source: Source, names: Sequence[str]) -> list[pa.ChunkedArray]:
    found = [find_column(name, source.names) for name in names]
    distinct = list(dict.fromkeys(found))
    table = pa.Table.from_batches(source.batches(distinct), source.schema(distinct))
    is_view = pa.types.is_string_view  # which Arrow cannot take rows from
    return [as_text(table[name]) if is_view(table[name].type) else table[name] for name in found]


def matched(table: Source, other: Source, on: str, column: str) -> pa.Array:
    """For each row of `table`, the row of `other` with the same value in `on`, if there is one.

    Rows of `other` that share that value must agree in `column`.
    """
    (wanted,), (keys, values) = read_columns(table, [on]), read_columns(other, [on, column])
    rows: dict[str, int] = {}
    texts = as_text(values).to_pylist()
    for row, key in enumerate(_keys(keys)):
        if key and texts[rows.setdefault(key, row)] != texts[row]:
            raise InputError(
                f"Two rows with the {on} {quoted(key)} differ in {column!r}. Match the rows by a "
                "column that tells them apart (--on)."
            )
    found = pa.array([rows.get(key) for key in _keys(wanted)], pa.int64())
    if found.null_count == len(found):
        raise InputError(f"The two tables have no value of {on!r} in common.")
    return found


def _keys(column: pa.ChunkedArray) -> list[str]:
    keys: list[str] = pc.utf8_trim_whitespace(as_text(column)).fill_null("").to_pylist()
    return keys


def numbered(table: pa.Table, positions: Iterable[int]) -> pa.Table:
    """The table after a column of its rows' numbers."""
    numbers = pa.array((position + 1 for position in positions), pa.int64())
    return table.add_column(0, free_name("row", table.column_names), numbers)
