"""What a folder, a pattern or a list of files stands for: its tables, or else its documents."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from rowpack.errors import InputError
from rowpack.outputs import Worth, is_unchanged, worth_of
from rowpack.storage import AnyPath, FileName, as_path
from rowpack.tables.documents import DocumentsSource, are_documents, fit_documents, is_document
from rowpack.tables.finding import NoTable, list_files
from rowpack.tables.formats import ReadOptions
from rowpack.tables.many_files import FilesSource, MissingColumn
from rowpack.tables.names import has_all
from rowpack.tables.source import Source

#: It gives None for an empty file.
Opener = Callable[[FileName], Source | None]


def open_several(
    names: Sequence[FileName],
    folder: AnyPath | None,
    open_file: Opener,
    options: ReadOptions,
    wanted: Sequence[str],
    output: str,
) -> Source:
    """What rowpack wrote there, beside the files that it was made from, is not read again."""

    def documents(left_out: list[str]) -> list[FileName]:
        return list_files(names, output, left_out, is_document)

    def any_documents() -> list[FileName]:
        with suppress(NoTable):
            return list(filter(is_document, documents([]))) if fit_documents(wanted) else []
        return []

    left_out: list[str] = []
    try:
        files = list_files(names, output, left_out)
    except NoTable:
        return DocumentsSource(documents(left_out := []), folder, options.encoding, left_out)
    named = set(names)
    worths = {file: Worth.IN_PLACE if file in named else worth_of(as_path(file)) for file in files}
    theirs = [file for file in files if worths[file] is Worth.IN_PLACE]
    if are_documents(theirs, options, wanted):
        return DocumentsSource(theirs, folder, options.encoding, left_out)
    beside = [] if theirs else any_documents()
    if beside and all(_is_made_from(beside, open_file(file), wanted) for file in files):
        return DocumentsSource(documents(left_out := []), folder, options.encoding, left_out)
    kept, notes = _without_exports(worths, open_file, left_out)
    try:
        source = FilesSource(kept, folder, open_file, wanted, left_out)
    except MissingColumn as error:
        if not (found := any_documents()):
            raise
        pattern = os.path.dirname(name := str(found[0])) or os.curdir
        raise InputError(
            f"{error} To read the documents beside it instead, give a pattern such as "
            f"'{pattern}/*{os.path.splitext(name)[1]}'."
        ) from None
    source.notes += notes
    return source


def _without_exports(
    worths: dict[FileName, Worth], open_file: Opener, left_out: list[str]
) -> tuple[list[FileName], list[str]]:
    """The files to read, and notes. Outputs that lie among their like are a table as any other."""

    def columns_of(file: FileName) -> list[str]:
        if (source := open_file(file)) is None:
            return []
        with source:
            return source.names

    most, kept, notes = max(worths.values()), dict(worths), []
    doubted = [file for file, worth in worths.items() if worth < most]
    others = (columns_of(file) for file, worth in worths.items() if worth == most)
    usual = next(filter(None, others), []) if doubted else []
    for file in doubted if usual else ():
        has_more = not has_all(columns_of(file), usual)
        if has_more and is_unchanged(as_path(file)):
            notes.append(f"Left out {file}, which rowpack wrote. To read it, give it by name.")
        elif has_more or worths[file] is Worth.EXTRACT:
            left_out.append(
                f"Left out {file}, which rowpack wrote, and which may repeat the other files' "
                "rows. To read it, give it by name. If not, move it."
            )
        else:
            continue
        del kept[file]
    return list(kept), notes


def _is_made_from(
    documents: Sequence[FileName], table: Source | None, wanted: Sequence[str]
) -> bool:
    """Whether it names one of them, or could not be the input anyway."""
    if table is None:
        return True
    with table:
        if "file" not in table.names:
            return not has_all(wanted, table.names)
        cells = (cell for batch in table.batches(["file"]) for cell in batch.column(0).to_pylist())
        own = {as_path(file).name for file in documents}
        return any(os.path.basename(str(cell)) in own for cell in cells)
