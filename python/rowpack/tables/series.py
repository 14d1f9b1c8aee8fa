"""One column of pandas or Polars: as the values to ask about, or as a mask over a table's rows."""

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.tables.frames import is_a
from rowpack.tables.source import Source


def series_as_frame(values: Any, name: str) -> Any | None:
    """None if it is no Series. As objects, its values make the same prompts as in a list."""
    if is_a(values, "pandas", "Series"):
        return sys.modules["pandas"].Series(list(values), values.index, object).to_frame(name)
    if is_a(values, "polars", "Series"):
        polars = sys.modules["polars"]
        return polars.Series(name, values.to_list(), polars.Object).to_frame()
    return None


def as_records(frame: Any, name: str, fields: Mapping[str, str], flag: str) -> Any:
    """One Series of records, null unless `flag` is true. `fields` are by their columns."""
    some = frame[list(fields)]
    some.columns = list(fields.values())
    if is_a(frame, "polars", "DataFrame"):
        polars = sys.modules["polars"]
        answered = polars.when(frame[flag]).then(some.to_struct())
        return frame.select(answered).to_series().alias(name)
    records = some.astype(object).where(some.notna(), None).to_dict("records")
    pairs = zip(records, frame[flag].fillna(False), strict=True)
    values = [record if ok else None for record, ok in pairs]
    return sys.modules["pandas"].Series(values, frame.index, object, name)


def mask_over(source: Source, mask: Any) -> pa.Array:
    """True or false for each of the table's rows, in their order. A null is false."""
    if len(mask) != source.count():
        raise ArgumentError(
            f"where has {len(mask):,} values, and the table has {source.count():,} rows. "
            "Make it from the table that you pass."
        )
    if is_a(mask, "pandas", "Series"):
        mask = _in_order(mask, source.index)
    try:
        given = mask.to_arrow() if is_a(mask, "polars", "Series") else mask
        flags = pa.array(given, from_pandas=True)
        flags = flags.combine_chunks() if isinstance(flags, pa.ChunkedArray) else flags
    except (pa.ArrowException, TypeError, ValueError, LookupError):
        flags = None
    if flags is None or (len(flags) and flags.type not in (pa.bool_(), pa.null())):
        found = "" if flags is None else f", not {flags.type} values"
        raise ArgumentTypeError(
            f'where needs one True or False for each row{found}. Compare, as in table["stars"] < 3.'
        )
    return flags.cast(pa.bool_()).fill_null(False)


def _in_order(mask: Any, index: Any) -> Any:
    """pandas matches by label. For a table with no index, only a plain one says what is meant."""
    own = mask.index
    if own.equals(sys.modules["pandas"].RangeIndex(len(mask)) if index is None else index):
        return mask
    are_alike = index is not None and own.nlevels == index.nlevels
    if are_alike and own.is_unique and index.is_unique and index.isin(own).all():
        return mask.reindex(index)
    raise ArgumentError(
        "The index of where does not match the table's rows one to one. Make it from the table "
        "that you pass; or, if it is in the table's order, pass its .to_numpy()."
    )
