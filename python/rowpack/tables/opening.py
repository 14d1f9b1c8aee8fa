"""Opening whatever a user calls a table."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rowpack.outputs import stamp_of
from rowpack.storage import FileName, as_path, file_name
from rowpack.tables.arrow_files import IpcSource, ParquetSource
from rowpack.tables.csv_files import DelimitedSource
from rowpack.tables.documents import DocumentsSource, are_documents
from rowpack.tables.excel_files import ExcelSource
from rowpack.tables.finding import path_of, reaching, several_names
from rowpack.tables.folders import open_several
from rowpack.tables.formats import ReadOptions
from rowpack.tables.frames import RecordsSource, is_a, open_frame, with_index_as_columns
from rowpack.tables.json_files import JsonSource
from rowpack.tables.locating import EmptyFile, Located, locate
from rowpack.tables.source import Source


def open_table(
    source: Any,
    options: ReadOptions | None = None,
    wanted: Iterable[str] = (),
    output: str | os.PathLike[str] | None = None,
    *,
    as_shown: bool = False,
) -> Source:
    """A frame, an Arrow stream, a list of dicts, a dict of lists, files, or "-" for stdin.

    `wanted` are columns that the user has named. They tell the header from a title above it, and
    the sheet of data from a sheet of notes. A folder or a pattern never yields `output`.
    `as_shown` is for a prompt: in `wanted`, a workbook's numbers come with their units, as text.
    """
    if isinstance(source, Source):
        return source
    if isinstance(source, list | tuple) and not source:  # no row to say which columns it has
        return RecordsSource([], labels=wanted)
    options, names = options or ReadOptions(), list(wanted)
    if several := several_names(source):

        def open_part(file: FileName) -> Source | None:
            with suppress(EmptyFile):  # a job often leaves an empty part
                return _open_file(file, options, names, as_shown)
            return None

        target = os.fspath(output or "-")
        return open_several(several, path_of(source), open_part, options, names, target)
    if isinstance(source, str | os.PathLike):
        if are_documents(files := [file_name(source)], options, names):
            with reaching(files[0]):
                as_path(source).stat()
            return DocumentsSource(files, path_of(source), options.encoding, [])
        return _open_file(os.fspath(source), options, names, as_shown)
    table = open_frame(source if output is None else with_index_as_columns(source))
    table.index = source.index if is_a(source, "pandas", "DataFrame") else None
    return table


def _open_file(
    name: FileName, options: ReadOptions, wanted: Sequence[str], as_shown: bool
) -> Source:
    with ExitStack() as cleanup:
        table = open_located(locate(name, options, cleanup, copy=True), options, wanted, as_shown)
        table.cleanup.enter_context(cleanup.pop_all())
    return table


def open_located(
    file: Located, options: ReadOptions, wanted: Sequence[str], as_shown: bool = False
) -> Source:
    source: Source
    if file.text is not None:
        if file.is_json:
            source = JsonSource(file.text, file.format, options, wanted)
        else:
            source = DelimitedSource(file, options, wanted)
        if note := file.text.encoding_note():
            source.note(note)
        source.is_recoded = not file.text.encoding.startswith("utf-8")
    elif file.format == "parquet":
        source = ParquetSource(file.path, file.label)
    else:
        assert isinstance(file.path, Path)
        if file.format == "xlsx":
            source = ExcelSource(file.path, file.label, options, wanted, as_shown)
        else:
            source = IpcSource(file.path, file.label)
    source.path, source.stamp = file.origin, stamp_of(file.origin) if file.origin else None
    source.format = source.format or file.format
    return source
