"""The folder that the driver and every executor see."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rowpack.errors import ArgumentError, ArgumentTypeError, StoreError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")
_MOUNT = "a folder that the driver and every executor have mounted at the same path"


def folder_path(store: object) -> Path:
    if not isinstance(store, str | os.PathLike):
        raise ArgumentTypeError(f"store is a folder's path, not {type(store).__name__}.")
    if not (name := os.fspath(store)) or _URL.match(name):
        raise ArgumentError(f"On Spark, store is {_MOUNT}; not {name!r}.")
    path = Path(name).expanduser().absolute()
    if path.is_file():
        raise ArgumentError(f"{path} is a file. On Spark, store is {_MOUNT}.")
    return path


def temporary_folder() -> Path:
    path = tempfile.mkdtemp(prefix="rowpack-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def run_folder(folder: Path, run: str) -> Path:
    return folder / "runs" / run


def prepare(folder: Path, run: str) -> None:
    """On the driver: leave the run's mark, and see that locks work there."""
    with explained(folder):
        run_folder(folder, run).mkdir(parents=True)
        with lock(run_folder(folder, run) / "lock"):
            pass


def check_visible(folder: Path, run: str) -> None:
    """On an executor. A folder of its own would lose the answers, and multiply the cap."""
    if not run_folder(folder, run).is_dir():
        raise StoreError(
            f"This executor does not see what the driver wrote in {folder}. store must be {_MOUNT}."
        )


def lock(path: Path, timeout: float = -1) -> "BaseFileLock":
    """The system's own lock, which ends with its holder's process."""
    from filelock import FileLock

    return FileLock(path, timeout=timeout, thread_local=False, fallback_to_soft=False)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreError(
            f"Cannot use the store {folder}: {cause}. It must be writable, with free space and "
            "file locks. Answers saved there are not asked again."
        ) from None
