"""Where a run's store lies. It loads no Arrow, which reparsing a file may not need."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.hints import PathLike
from rowpack.options import Options
from rowpack.storage import (
    AnyPath,
    RemotePath,
    as_path,
    file_name,
    is_address,
    label_of,
    local_path,
)

STORE_SUFFIX = ".rowpack"
_DATASET_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".ipc")


def store_path(options: Options, source: AnyPath | None) -> Path | None:
    """A run that writes a file always keeps a store, since it holds no answers in memory."""
    output = None if options.output is None else as_path(options.output)
    if options.store is not None:
        path = local_path(options.store, "Outside Spark, the store")
    elif output is None:
        return None
    elif isinstance(output, RemotePath):
        path = _for_address(str(output))
    elif _is_stream(output):
        path = Path((source.name if source else "stdin") + STORE_SUFFIX)
    else:
        path = _found_for(output) or _new_for(output)
    if output is not None and path.resolve() == output.resolve():
        raise ArgumentError("The store and the output are the same file. Rename one.")
    return path


def make_folder_for(store: Path) -> None:
    """A dataset's stores have a folder of their own."""
    if any(folder.suffix == STORE_SUFFIX for folder in store.parents):
        with suppress(OSError):  # opening the store says why
            store.parent.mkdir(parents=True, exist_ok=True)


def locate_store(path: PathLike) -> Path:
    """The store that a user means, by its own name or its output's."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"A store is named by its path, not by a {type(path).__name__}.")
    if isinstance(path, str) and is_address(path):
        if isinstance(name := file_name(path), RemotePath):
            return _for_address(path)
        path = name
    given = Path(path).expanduser()
    return _found_for(Path(str(given).removesuffix(STORE_SUFFIX))) or given


def _found_for(output: Path) -> Path | None:
    places = (Path(f"{output}{STORE_SUFFIX}"), _outside_dataset(output))
    return next((place for place in places if place and place.is_file()), None)


def _new_for(output: Path) -> Path:
    """Polars, pandas and pyarrow refuse a folder of Parquet files that holds anything else."""
    with suppress(OSError):
        names = (each.name for each in output.parent.iterdir() if each.is_file())
        is_dataset = all(name.endswith(_DATASET_SUFFIXES) or name[0] in "._" for name in names)
        is_workplace = Path.cwd().is_relative_to(output.parent.resolve())
        if is_dataset and not is_workplace and (outside := _outside_dataset(output)):
            root = next(each for each in outside.parents if each.suffix == STORE_SUFFIX)
            if os.access(root.parent, os.W_OK) and not root.is_file():
                return outside
    return Path(f"{output}{STORE_SUFFIX}")


def _outside_dataset(output: Path) -> Path | None:
    """`lake/year=2026/a.parquet` has its store at `lake.rowpack/year=2026/a.parquet.rowpack`."""
    root = next((each for each in output.parents if "=" not in each.name), Path())
    if output.suffix.lower() not in _DATASET_SUFFIXES or root.name in ("", ".."):
        return None
    return Path(f"{root}{STORE_SUFFIX}", f"{output.relative_to(root)}{STORE_SUFFIX}")


def _for_address(output: str) -> Path:
    """A remote output's store is in the current folder. Equal names in two folders get two."""
    label = label_of(output)
    mark = hashlib.sha256(label.partition("://")[2].encode(errors="replace")).hexdigest()[:8]
    return Path(f"{label.rpartition('/')[2]}.{mark}{STORE_SUFFIX}")


def _is_stream(path: Path) -> bool:
    is_device = path.exists() and not path.is_file()
    return str(path) == "-" or is_device or path.parent in (Path("/dev"), Path("/dev/fd"))
