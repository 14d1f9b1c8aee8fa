"""String views, as Polars makes them. A slice of them holds on to the whole column's text."""

import pyarrow as pa


def flat_schema(schema: pa.Schema) -> pa.Schema:
    """The schema with plain strings in place of views, which Parquet cannot always take."""
    return pa.schema([field.with_type(_flat(field.type)) for field in schema], schema.metadata)


def compact(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch as `schema`, with only its own text, so that the rest is not written with it."""
    columns = list(map(_compact, batch.columns, schema.types))
    return pa.record_batch(columns, schema=schema) if columns else batch


def _compact(column: pa.Array, kind: pa.DataType) -> pa.Array:
    flat = _flat(column.type)
    if flat == column.type or pa.types.is_dictionary(flat):
        return column.cast(kind)
    # Concatenating drops the list items that lie outside a slice.
    return pa.concat_arrays([column]).cast(flat).cast(kind)


def own_size(column: pa.Array) -> int:
    """The bytes of a column's own values. Arrow would count all that it shares with others."""
    kind = column.type
    if not len(column):
        return 0
    if _is_view(kind):
        views = memoryview(column.buffers()[1]).cast("B")[16 * column.offset :][: 16 * len(column)]
        return len(views) + sum(views.cast("I")[::4])  # each view starts with its length
    if pa.types.is_dictionary(kind):
        decoded = own_size(column.dictionary) * len(column) // max(len(column.dictionary), 1)
        return int(column.indices.nbytes) + decoded
    if _flat(kind) == kind:
        return int(column.nbytes)
    return sum(map(own_size, column.flatten() if pa.types.is_struct(kind) else [column.flatten()]))


def _flat(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _flat(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_flat(field.type)) for field in kind])
    if pa.types.is_large_list(kind) or pa.types.is_list(kind):
        same_list = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return same_list(kind.value_field.with_type(_flat(kind.value_type)))
    if _is_view(kind):
        return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    return kind


def _is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))
