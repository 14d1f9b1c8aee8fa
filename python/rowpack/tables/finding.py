"""Which files a user's names stand for: files, folders and patterns, local or remote."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from rowpack.errors import InputError
from rowpack.outputs import Worth, is_summary, is_unchanged, without_kept_mark, worth_of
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
#: Hidden files, Spark's `_SUCCESS` and `_temporary`, and Excel's locks.
_HIDDEN = (".", "_", "~$")
#: What lies beside tables: notes, jobs, reports and attachments.
_NEVER_ROWS = (".md", ".toml", ".py", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")


class NoTable(InputError):
    """A folder or a pattern has no file to read."""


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


def list_files(
    inputs: Sequence[FileName],
    output: str = "-",
    left_out: list[str] | None = None,
    is_wanted: Callable[[FileName], bool] | None = None,
) -> list[FileName]:
    """Each file once, in the order given, with `part-2` before `part-10` inside a folder.

    A folder or a pattern never yields `output`, its store, its kept copies or a summary, so that
    the same command can be run again. `left_out` gets a sentence for each other file in a folder
    that may hold rows, but is not read. A folder yields its tables, or else the files that
    `is_wanted`, and that rowpack did not write.
    """
    written = None if output == "-" else real_name(output)
    own = written and without_kept_mark(written)
    what = "document" if is_wanted else "table"
    files: dict[str, FileName] = {}
    for given in inputs:
        found = {}
        with reaching(name := file_name(given)):
            for file, real, is_asked_for in _files_at(name):
                if file == name and real == written:
                    raise InputError(
                        f"{label_of(given)} is both an input and the output. Choose another output."
                    )
                if file != name and (without_kept_mark(real) == own or _is_our_own(file)):
                    continue
                if file != name and (is_wanted or not is_table(file)) and _is_export(file):
                    continue
                if is_asked_for or (is_wanted or is_table)(file):
                    found[real] = file
                elif left_out is not None and not real.lower().endswith(_NEVER_ROWS):
                    left_out.append(
                        f"Left out {file}, which is not named as a {what} is. To read it, or to "
                        "leave it out on purpose, give the files by name or by a pattern."
                    )
        if not found:
            raise NoTable(
                f"No table was found at {label_of(given)}. The formats are {formats.KNOWN}."
            )
        files.update((real, file) for real, file in found.items() if real not in files)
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


def _files_at(name: FileName) -> Iterator[tuple[FileName, str, bool]]:
    """Each file, its real name, and whether it was asked for and did not just lie in a folder."""
    matches: list[FileName] = [name]
    if _is_pattern(name):
        if isinstance(name, RemotePath):
            folder, pattern = _split_pattern(name)
            matches = list(folder.glob(pattern))
        else:
            matches = list(glob.glob(name, recursive=True))
    for match in sorted(matches, key=_natural):
        if _is_folder(match):
            inside = sorted(_files_in(match, ()), key=lambda pair: _natural(pair[0]))
            yield from ((file, real, False) for file, real in inside)
        else:
            yield match, real_name(match), True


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


def _files_in(folder: FileName, above: tuple[str, ...]) -> Iterator[tuple[FileName, str]]:
    """Each file and its real name. `above` ends a circle of links."""
    if isinstance(folder, RemotePath):
        for path in folder.iterdir(recursive=True):
            parts = path.path.removeprefix(folder.path).split("/")
            if path.is_file() and not any(part.startswith(_HIDDEN) for part in parts):
                yield path, str(path)
    elif (real := os.path.realpath(folder)) not in above:
        with os.scandir(Path(folder)) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(_HIDDEN)]
        for entry in visible:
            name = entry.path.removeprefix(os.curdir + os.sep)
            if entry.is_dir():
                yield from _files_in(name, (*above, real))
            elif entry.is_symlink():
                yield name, os.path.realpath(name)
            elif entry.is_file():
                yield name, real + os.sep + entry.name


def is_table(file: FileName) -> bool:
    """Providers name a batch's results `file-abc123` or `x.jsonl.out`."""
    name = os.path.basename(str(file))
    if formats.by_name(name)[0]:
        return True
    if ("." in name and not name.endswith(".out")) or not as_path(file).is_file():
        return False
    with as_path(file).open("rb") as stream:
        head = stream.read(64)
    return formats.by_content(head) is not None or bool(re.match(rb'\W*\{\s*"', head))


def _is_our_own(file: FileName) -> bool:
    name = os.path.basename(str(file))
    if (format := formats.by_name(name)[0]) not in (None, "json"):
        return False
    # A store is known by its name: to open and close one would drop SQLite's locks on it.
    return (".rowpack" in name and not format) or is_summary(file)


def _is_export(file: FileName) -> bool:
    return worth_of(path := as_path(file)) < Worth.IN_PLACE and is_unchanged(path)


def _natural(name: FileName) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
