"""Opening each input in the way that suits it, and checking that it has what is asked of it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from rowpack import _core
from rowpack.errors import ArgumentError, InputError
from rowpack.reparsing.hints import suggest_column
from rowpack.reparsing.inputs import CsvInput, Input, JsonInput, ParquetInput, Paths, find_path
from rowpack.storage import FileName
from rowpack.tables.formats import ReadOptions
from rowpack.tables.json_records import json_line
from rowpack.tables.locating import EmptyFile, Located, locate


def open_inputs(
    names: Sequence[FileName],
    paths: Paths,
    options: ReadOptions,
    cleanup: ExitStack,
    notes: list[str],
) -> list[Input]:
    inputs = []
    for name in names:
        try:
            inputs.append(_open(name, paths, options, cleanup))
        except EmptyFile as error:
            if len(names) == 1:
                raise
            notes.append(str(error))  # a job often leaves an empty part
    return inputs


def _open(name: FileName, paths: Paths, options: ReadOptions, cleanup: ExitStack) -> Input:
    located = partial(locate, name, options, cleanup)
    # A folder may hold thousands, so the core takes the first look at a local file.
    is_plain = isinstance(name, str) and name != "-" and not (options.format or options.encoding)
    if is_plain and (found := _core.FirstRow.of_file(str(name))):
        first, size, is_line = found
        rows = JsonInput(name, size, paths, located)
        rows.take(first, is_line)
        if not (rows.is_row(first) and all(paths.find(path, rows.names) for path in paths.all)):
            rows.look_closer()
        return rows
    file = located()
    if file.is_json:
        rows = JsonInput(name, file.path.stat().st_size, paths, lambda: file)
        rows.look_closer()
        return rows
    if not paths.text and file.format in ("parquet", "arrow", "arrows"):
        from rowpack.reparsing.arrow import LinesInTable, first_row

        first = _core.FirstRow(json_line(first_row(file, options)))
        if first.is_reply or first.is_request:
            return LinesInTable(name, file, paths, options, first)
    if not paths.text:
        return UnreadTable(name, file, paths)
    if file.text:
        return CsvInput(name, file, paths, options)
    if file.format == "parquet" and (flat := ParquetInput(name, file, paths)).is_readable:
        return flat
    from rowpack.reparsing.arrow import TableInput

    return TableInput(name, file, paths, options)


class UnreadTable(Input):
    """A table, where no column was named."""

    def __init__(self, name: FileName, file: Located, paths: Paths) -> None:
        super().__init__(name, file.label, 0, paths)
        self.file = file


def only_json(files: list[Input], options: ReadOptions, left_out: list[str]) -> list[Input]:
    """The files whose lines may be recognised."""
    tables = [file for file in files if isinstance(file, UnreadTable)]
    if tables and len(tables) == len(files):
        from rowpack.reparsing.arrow import first_row

        raise ArgumentError(suggest_column(first_row(tables[0].file, options)))
    left_out += [
        f"Left out {file.label}, which is not JSON. To read a table, pass --column."
        for file in tables
    ]
    return [file for file in files if not isinstance(file, UnreadTable)]


def check_paths(files: list[Input], paths: Paths, needs_ids: bool) -> None:
    """Providers' lines differ, so without --column a path need only be in one of their files."""
    layouts = {tuple(file.names): file.label for file in reversed(files)}
    for path in paths.all if files else []:
        find_path(path, list({name: None for names in layouts for name in names}))
    for names, label in layouts.items() if paths.text else []:
        try:
            for path in paths.all if names else []:
                find_path(path, names)
        except ArgumentError as error:
            raise InputError(f"{label}: {error}") from None
        if needs_ids and names and not paths.id(names):
            raise InputError(f"{label} has no column custom_id, key or id, to match requests by.")
