"""Which files a user's names stand for: files, folders and patterns, local or remote."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from rowpack.errors import InputError
from rowpack.outputs import without_kept_mark
from rowpack.storage import (
    AnyPath,
    FileName,
    RemotePath,
    as_path,
    cause_of,
    file_name,
    label_of,
    real_name,
)
from rowpack.tables import formats

_WILDCARD = re.compile(r"[*?\[]")


def several_names(source: Any) -> list[FileName]:
    """The names in an input that is a folder, a pattern, or a list of `Path`s."""
    if isinstance(source, str | os.PathLike):
        with reaching(name := file_name(source)):
            return [name] if _is_folder(name) or _is_pattern(name) else []
    is_list = isinstance(source, list | tuple)
    is_paths = is_list and all(isinstance(each, PurePath | RemotePath) for each in source)
    return list(map(file_name, source)) if is_paths else []


def path_of(source: Any) -> AnyPath | None:
    """The file that an input is, or the folder that it lies in, whichever files are there today."""
    if not (names := several_names(source)):
        return None if source == "-" else as_path(source)
    for name in names:
        if isinstance(name, RemotePath):
            return _split_pattern(name)[0]
    starts = [
        re.split(r"[^/\\]*[*?\[]", name)[0] if _is_pattern(name) else name
        for name in map(str, names)
    ]
    return Path(os.path.commonpath(list(map(os.path.abspath, starts))))


def list_files(inputs: Sequence[FileName], output: str = "-") -> list[FileName]:
    """Each file once, in the order given, with `part-2` before `part-10` inside a folder.

    A folder or a pattern never yields `output`, its store or its edited copies, so that the same
    command can be run again.
    """
    written = None if output == "-" else real_name(output)
    files: dict[str, FileName] = {}
    for given in inputs:
        with reaching(name := file_name(given)):
            found = _files_at(name)
        if found == [name] and real_name(name) == written:
            raise InputError(
                f"{label_of(given)} is both an input and the output. Choose another output."
            )
        if written and found != [name]:
            own = (without_kept_mark(written), f"{written}.rowpack")
            found = [file for file in found if without_kept_mark(real_name(file)) not in own]
        if not found:
            raise InputError(
                f"No table was found at {label_of(given)}. The formats are {formats.KNOWN}."
            )
        for file in found:
            files.setdefault(real_name(file), file)
    return list(files.values())


@contextmanager
def reaching(name: FileName) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {label_of(name)}.") from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = cause_of(error, name)
        raise InputError(f"Cannot read {label_of(name)[:200]}: {cause}.") from None


def _files_at(name: FileName) -> list[FileName]:
    if _is_folder(name):
        return _tables_in(name)
    if not _is_pattern(name):
        return [name]
    matches: list[FileName]
    if isinstance(name, RemotePath):
        folder, pattern = _split_pattern(name)
        matches = list(folder.glob(pattern))
    else:
        matches = list(glob.glob(name, recursive=True))
    matches.sort(key=_natural)
    return [file for each in matches for file in (_tables_in(each) if _is_folder(each) else [each])]


def _is_folder(name: FileName) -> bool:
    return name.is_dir() if isinstance(name, RemotePath) else os.path.isdir(name)


def _is_pattern(name: FileName) -> bool:
    if not _WILDCARD.search(name if isinstance(name, str) else name.path):
        return False
    return not (name.exists() if isinstance(name, RemotePath) else os.path.exists(name))


def _split_pattern(name: RemotePath) -> tuple[RemotePath, str]:
    folder = name
    while _WILDCARD.search(folder.path):
        folder = folder.parent
    return folder, name.path.removeprefix(folder.path).lstrip("/")


def _tables_in(folder: FileName) -> list[FileName]:
    """Leaves out hidden files, Spark's `_SUCCESS` and `_temporary`, and Excel's `~$` locks."""
    root = as_path(folder)
    tables = [
        str(path) if isinstance(path, Path) else path
        for path in (root.rglob("*") if isinstance(root, Path) else root.iterdir(recursive=True))
        if formats.by_name(path.name)[0]
        and path.is_file()
        and not any(
            part.startswith((".", "_", "~$"))
            for part in PurePath(str(path)).relative_to(str(root)).parts
        )
    ]
    return sorted(tables, key=_natural)


def _natural(name: FileName) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
