"""The right answers, for the rows that have them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.quality.comparing import Values, same
from rowpack.running.store.records import Chunk
from rowpack.tables import Source, find_column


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

    def of(self, chunk: Chunk) -> list[Values]:
        """Each row's labels. A blank is no label."""
        end = chunk.start + len(chunk.keys)
        labels = {field: chunk.rows[name].to_pylist() for field, name in self._columns.items()}
        labels |= {field: values[chunk.start : end] for field, values in self._lists.items()}
        return [
            {field: values[row] for field, values in labels.items() if not _is_blank(values[row])}
            for row in range(len(chunk.keys))
        ]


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
