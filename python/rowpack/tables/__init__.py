"""Frames and files, in and out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowpack.tables.csv_files import DelimitedSource
    from rowpack.tables.finding import list_files
    from rowpack.tables.formats import ReadOptions, WriteOptions
    from rowpack.tables.locating import Located
    from rowpack.tables.names import find_column, listed, quoted
    from rowpack.tables.opening import open_located, open_table
    from rowpack.tables.source import Source, bounded
    from rowpack.tables.values import as_text, exact_text, is_string, json_text, plain
    from rowpack.tables.writing import Writer, open_writer

__all__ = [
    "DelimitedSource",
    "Located",
    "ReadOptions",
    "Source",
    "WriteOptions",
    "Writer",
    "as_text",
    "bounded",
    "exact_text",
    "find_column",
    "is_string",
    "json_text",
    "list_files",
    "listed",
    "open_located",
    "open_table",
    "open_writer",
    "plain",
    "quoted",
]

# pyarrow takes longer to load than some commands take to run, so those that need it come last.
_WITHOUT_ARROW = ("formats", "names", "finding", "locating")
_WITH_ARROW = ("values", "source", "csv_files", "opening", "writing")


def _load(name: str) -> Any:
    for module in (*_WITHOUT_ARROW, *_WITH_ARROW) if name in __all__ else ():
        if name in (found := vars(import_module(f"{__name__}.{module}"))):
            return globals().setdefault(name, found[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or a misspelt name would pass as Any
    __getattr__ = _load
