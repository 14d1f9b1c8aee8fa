"""Frames and files, in and out."""

from rowpack.tables.csv_files import DelimitedSource
from rowpack.tables.finding import list_files
from rowpack.tables.formats import ReadOptions, WriteOptions
from rowpack.tables.json_files import JsonReader, NotARow, json_line, parse_line
from rowpack.tables.names import find_column, listed, quoted
from rowpack.tables.opening import EmptyFile, Located, locate, open_located, open_table
from rowpack.tables.source import Source, bounded, size_of
from rowpack.tables.values import (
    JSON,
    as_text,
    exact_text,
    is_json,
    is_string,
    json_text,
    one_number,
    one_text,
    plain,
)
from rowpack.tables.writing import Writer, is_device, open_writer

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
    "one_number",
    "one_text",
    "open_located",
    "open_table",
    "open_writer",
    "parse_line",
    "plain",
    "quoted",
    "size_of",
]
