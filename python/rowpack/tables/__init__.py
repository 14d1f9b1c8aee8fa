"""Frames and files, in and out."""

from rowpack.tables.names import find_column
from rowpack.tables.opening import open_table
from rowpack.tables.options import ReadOptions, WriteOptions
from rowpack.tables.source import Source
from rowpack.tables.values import as_text
from rowpack.tables.writing import Writer, open_writer

__all__ = [
    "ReadOptions",
    "Source",
    "WriteOptions",
    "Writer",
    "as_text",
    "find_column",
    "open_table",
    "open_writer",
]
