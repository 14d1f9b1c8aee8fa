"""Frames and files, in and out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowpack.tables.csv_files import DelimitedSource
    from rowpack.tables.finding import list_files
    from rowpack.tables.formats import ReadOptions, WriteOptions
    from rowpack.tables.json_records import JsonReader, NotARow, json_line, parse_line
    from rowpack.tables.locating import EmptyFile, Located, locate
    from rowpack.tables.names import find_column, listed, quoted
    from rowpack.tables.opening import open_located, open_table
    from rowpack.tables.source import Source, bounded, size_of
    from rowpack.tables.target import is_device
    from rowpack.tables.values import (
        JSON,
        as_text,
        exact_text,
        is_json,
        is_string,
        json_text,
        one_text,
        plain,
    )
    from rowpack.tables.writing import Writer, open_writer

__all__ = [
    "JSON",
    "DelimitedSource",
    "EmptyFile",
    "JsonReader",
    "Located",
    "NotARow",
    "ReadOptions",
    "Source",
    "WriteOptions",
    "Writer",
    "as_text",
    "bounded",
    "exact_text",
    "find_column",
    "is_device",
    "is_json",
    "is_string",
    "json_line",
    "json_text",
    "list_files",
    "listed",
    "locate",
    "one_text",
    "open_located",
    "open_table",
    "open_writer",
    "parse_line",
    "plain",
    "quoted",
    "size_of",
]

# pyarrow takes longer to load than some commands take to run, so those that need it come last.
_WITHOUT_ARROW = ("formats", "names", "finding", "locating", "json_records", "target")
_WITH_ARROW = ("values", "source", "csv_files", "opening", "writing")


def _load(name: str) -> Any:
    for module in (*_WITHOUT_ARROW, *_WITH_ARROW) if name in __all__ else ():
        if name in (found := vars(import_module(f"{__name__}.{module}"))):
            return globals().setdefault(name, found[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or a misspelt name would pass as Any
    __getattr__ = _load
