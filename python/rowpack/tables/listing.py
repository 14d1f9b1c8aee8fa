"""The files that a list of names, folders and patterns stands for."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from rowpack.errors import InputError
from rowpack.tables import formats


def list_files(inputs: Sequence[str], output: str = "-") -> list[str]:
    """Each file once, in the order given, with `part-2` before `part-10` inside a folder.

    A folder or a pattern never yields `output`, so that the same command can be run again.
    """
    written = None if output == "-" else os.path.realpath(os.path.expanduser(output))
    files: dict[str, str] = {}
    for given in inputs:
        name = os.path.expanduser(given)
        if os.path.isdir(name):
            found = _tables_in(name)
        elif not os.path.exists(name) and re.search(r"[*?\[]", name):
            matches = sorted(glob.glob(name, recursive=True), key=_natural)
            found = [f for m in matches for f in (_tables_in(m) if os.path.isdir(m) else [m])]
        elif os.path.realpath(name) == written:
            raise InputError(f"{given} is both an input and the output. Choose another output.")
        else:
            found = [name]
        found = [file for file in found if os.path.realpath(file) != written]
        if not found:
            raise InputError(f"No table was found at {given}. The formats are {formats.KNOWN}.")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _tables_in(folder: str) -> list[str]:
    """Leaves out hidden files, Spark's `_SUCCESS` and `_temporary`, and Excel's `~$` locks."""
    tables = [
        str(path)
        for path in Path(folder).rglob("*")
        if formats.by_name(path)[0]
        and path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    ]
    return sorted(tables, key=_natural)


def _natural(name: str) -> list[str | int]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
