"""Files of stored replies, and their requests, to tables."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.hints import PathLike, TagTypes
from rowpack.parsing.paths import FieldPaths
from rowpack.parsing.schema import JsonSchema
from rowpack.parsing.wanted import Reading
from rowpack.reparsing.files import FileReparser
from rowpack.reparsing.settings import ReparseSettings
from rowpack.reparsing.summary import ReparseSummary
from rowpack.tables.formats import ReadOptions, WriteOptions

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["FileReparser", "ReparseSettings", "reparse_files"]

Paths: TypeAlias = PathLike | Iterable[PathLike]


@overload
def reparse_files(paths: Paths, output: PathLike, **options: Any) -> ReparseSummary: ...
@overload
def reparse_files(paths: Paths, output: None = None, **options: Any) -> "pa.RecordBatchReader": ...
def reparse_files(  # type: ignore[misc]
    paths: Paths,
    output: PathLike | None = None,
    *,
    column: str | None = None,
    requests: Paths | None = None,
    keep: str | Sequence[str] | None = None,
    unpacked: bool = False,
    m: int | None = None,
    m_column: str | None = None,
    tags: TagTypes | None = None,
    schema: JsonSchema | None = None,
    fields: FieldPaths | None = None,
    coerce: bool = False,
    prefix: str = "",
    unescape: bool = False,
    wire: str | None = None,
    marker: str | None = None,
    row_key: str = "row",
    after: str | None = None,
    suspect: bool = False,
    exact: bool = False,
    diagnose: bool = False,
    file_column: str | None = None,
    threads: int | None = None,
    read: ReadOptions | None = None,
    write: WriteOptions | None = None,
) -> "pa.RecordBatchReader | ReparseSummary":
    """Turn files of stored replies into a table, in bounded memory, as `rowpack reparse` does.

    `paths` are files, folders or patterns. With `output`, the table is written there and a summary
    is returned; without, the result is a `pyarrow.RecordBatchReader`. Either way, a warning tells
    of rows that are missing or suspect, and of lines that were skipped.

    column: the replies' column or path. By default, each line is recognised as a provider's.
    requests: the batch's input files. They give each pack's `m`, and each row's text as `input`.
    m, m_column, unpacked: the rows in each reply; where that number is; or one answer in each.
        With none of these and no requests, each reply's highest number serves.
    keep, file_column: columns or paths to copy to each row; a column that names its file.
    diagnose: one line for each reply, saying what was wrong with it.

    The other arguments are those of `reparse`.
    """
    settings = ReparseSettings(
        column=column,
        requests=None if requests is None else _names(requests, "requests"),
        keep=[] if keep is None else _names(keep, "keep"),
        unpacked=unpacked,
        m=m,
        m_column=m_column,
        tags=tags,
        schema=schema,
        fields=fields,
        coerce=coerce,
        prefix=prefix,
        unescape=unescape,
        reading=Reading(wire, marker, row_key, suspect, exact, after),
        diagnose=diagnose,
        file_column=file_column,
        threads=threads,
    )
    if not isinstance(output, str | os.PathLike | None):
        raise ArgumentTypeError(f"output must be a path, not {type(output).__name__}.")
    if not isinstance(read, ReadOptions | None) or not isinstance(write, WriteOptions | None):
        raise ArgumentTypeError("read takes a ReadOptions, and write a WriteOptions.")
    target = "-" if output is None else os.fspath(output)
    reparser = FileReparser(_names(paths, "paths"), target, settings, read or ReadOptions())
    if output is None:
        return reparser.reader(_warn)
    with closing(reparser):
        summary = reparser.write(write or WriteOptions(), lambda share: None)
    _warn(summary)
    return summary


def _names(given: Any, argument: str) -> list[str]:
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    names = [given] if is_one else list(given)
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise ArgumentTypeError(f"{argument} takes a name or a list of names.")
    if not names and argument != "keep":
        raise ArgumentError(f"{argument} is empty. Name a file, a folder or a pattern.")
    return list(map(os.fspath, names))


def _warn(summary: ReparseSummary) -> None:
    if not summary.ok:
        warnings.warn(str(summary), stacklevel=3)
