"""Values at a few paths, out of a block of sound JSON lines, with no Python object per line.

This is only a short cut. A block with anything unusual in it is read a line at a time instead.
"""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rowpack.tables.paths import ValuePath

_NOT_AN_OBJECT = re.compile(rb"\n[^{]")
_LEAVES = {str: pa.string(), int: pa.int64(), bool: pa.bool_(), type(None): pa.null()}

#: Stands for any step into a list, whose items all have one type.
_ITEM = 0


def schema_for(paths: Sequence[ValuePath], example: dict[str, Any]) -> pa.Schema | None:
    """A schema of just these paths, typed as in `example`; or None if Arrow cannot follow them."""
    tree: dict[Any, Any] = {}
    for path in paths:
        leaf = _LEAVES.get(type(path.follow(example.get(path.column))))
        if leaf is None or any(s == "*" or (isinstance(s, int) and s < 0) for s in path.steps):
            return None
        *inner, last = [path.column, *(_ITEM if isinstance(s, int) else s for s in path.steps)]
        node = tree
        for step in inner:
            if not isinstance(node := node.setdefault(step, {}), dict):
                return None
        if not isinstance(held := node.setdefault(last, leaf), pa.DataType) or held != leaf:
            return None
    return pa.schema(_type_of(tree))


def _type_of(node: Any) -> pa.DataType:
    if not isinstance(node, dict):
        return node
    if _ITEM in node:
        return pa.list_(_type_of(node[_ITEM]))
    return pa.struct([(key, _type_of(member)) for key, member in node.items()])


def read_block(
    block: bytes, lines: int, schema: pa.Schema, paths: Sequence[ValuePath]
) -> list[pa.Array] | None:
    """An array for each path, if every line is one object that fits the schema."""
    # Arrow reads values, not lines, and does not check the text that it skips.
    if not block.startswith(b"{") or _NOT_AN_OBJECT.search(block):
        return None
    try:
        if not block.isascii():
            block.decode()
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
        return [_follow(table, path) for path in paths] if table.num_rows == lines else None
    except (pa.ArrowException, UnicodeError):
        return None


def _follow(table: pa.Table, path: ValuePath) -> pa.Array:
    values = table[path.column].chunk(0)
    for step in path.steps:
        is_position = isinstance(step, int)
        values = pc.list_element(values, step) if is_position else pc.struct_field(values, [step])
    return values
