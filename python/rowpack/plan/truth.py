"""The right answers that a user has for some rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answers.equality import Equality
from rowpack.packing.rows import Rows
from rowpack.tables import Source, find_column
from rowpack.tables.names import has_all


class Truth:
    """`truth` is a column's name or a value for each row, or a mapping from field to either."""

    def __init__(self, truth: Any, fields: list[str], source: Source, equality: Equality) -> None:
        self._is_missing = equality.is_missing
        #: By field, for the truths that are columns.
        self.columns: dict[str, str] = {}
        self._lists: dict[str, list[Any]] = {}
        for name, given in _by_field(truth, fields).items():
            if not (isinstance(name, str) and has_all([name], fields)):
                known = ", ".join(fields)
                raise ArgumentError(f"truth names {name!r}; the answer's fields are {known}.")
            field = find_column(name, fields)
            if isinstance(given, str):
                self.columns[field] = find_column(given, source.names)
            else:
                self._lists[field] = _listed(given, source.count())

    def of(self, chunk: Rows) -> list[dict[str, Any]]:
        """Each row's labels. A blank is no label."""
        labels = {field: chunk.table[name].to_pylist() for field, name in self.columns.items()}
        labels |= {
            field: [values[at] for at in chunk.positions] for field, values in self._lists.items()
        }
        return [
            {
                field: values[row]
                for field, values in labels.items()
                if not self._is_missing(values[row])
            }
            for row in range(len(chunk.keys))
        ]


def _by_field(truth: Any, fields: list[str]) -> Mapping[str, Any]:
    if isinstance(truth, Mapping):
        if not truth:
            raise ArgumentError("truth is empty. Name the column that holds the right answers.")
        return truth
    if len(fields) == 1:
        return {fields[0]: truth}
    if isinstance(truth, str) and has_all([truth], fields):
        return {truth: truth}
    column = truth if isinstance(truth, str) else "label"
    raise ArgumentError(
        f"The answer has several fields ({', '.join(fields)}). Say which one truth is for, as in "
        f"truth={{{fields[0]!r}: {column!r}}} (--truth {fields[0]}={column})."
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
