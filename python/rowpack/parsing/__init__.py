"""Packing rows and parsing replies, one text at a time. `columns` does it over whole columns."""

from rowpack._core import (
    MAX_ROWS,
    Scan,
    escape,
    extract_json,
    pack,
    parse_rowpack_tags,
    parse_tags,
    scan_results,
    scan_rows,
    split_results,
    split_rows,
    unescape,
)
from rowpack.parsing.paths import split_path
from rowpack.parsing.schema import Schema
from rowpack.parsing.tags import TagSet

__all__ = [
    "MAX_ROWS",
    "Scan",
    "Schema",
    "TagSet",
    "escape",
    "extract_json",
    "pack",
    "parse_rowpack_tags",
    "parse_tags",
    "scan_results",
    "scan_rows",
    "split_path",
    "split_results",
    "split_rows",
    "unescape",
]
