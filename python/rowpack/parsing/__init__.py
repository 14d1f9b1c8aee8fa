"""Packing rows and parsing replies, one text at a time. `columns` does it over whole columns."""

from rowpack._core import (
    MAX_ROWS,
    Scan,
    ValueReader,
    decode,
    escape,
    find_quotes,
    line_as_tags,
    pack,
    parse_rowpack_tags,
    parse_tags,
    scan_lines,
    scan_results,
    scan_rows,
    split_results,
    split_rows,
    unescape,
    without_thinking,
)
from rowpack.parsing.answers import Labels, Misfit, read_json
from rowpack.parsing.conforming import SchemaReader
from rowpack.parsing.paths import check_fields, split_path
from rowpack.parsing.schema import Schema
from rowpack.parsing.tags import TagSet

__all__ = [
    "MAX_ROWS",
    "Labels",
    "Misfit",
    "Scan",
    "Schema",
    "SchemaReader",
    "TagSet",
    "ValueReader",
    "check_fields",
    "decode",
    "escape",
    "find_quotes",
    "line_as_tags",
    "pack",
    "parse_rowpack_tags",
    "parse_tags",
    "read_json",
    "scan_lines",
    "scan_results",
    "scan_rows",
    "split_path",
    "split_results",
    "split_rows",
    "unescape",
    "without_thinking",
]
