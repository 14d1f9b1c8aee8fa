"""The one rule for every file that a user names as an output: nothing of theirs is written over.

An earlier file is replaced only if rowpack wrote it and nobody has changed it since. Any other is
renamed. What rowpack wrote is recorded in the user's data folder, one small file for each name. A
record that is lost costs only a needless copy.
"""

import hashlib
import io
import itertools
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path, PurePath
from typing import Any, cast

from rowpack import limits
from rowpack.files import AtomicFile, PendingFile, data_home, read_settings, write_settings
from rowpack.storage import AnyPath, FileName, RemotePath, Upload

#: A larger extract is known by its size and times alone, which spares a second pass over it.
_HASHED_BYTES = 4 * limits.MIB
_KEPT_MARK = re.compile(r"\.(edited|finished|original)(-\d+)?(?=(\.\w+){0,2}$)")


class Worth(IntEnum):
    """What a file holds. None replaces a file of more worth. The numbers are recorded."""

    #: A trial, an export, a summary, a report or a review sheet.
    EXTRACT = 0
    #: A whole table with its answers.
    FINISHED = 1
    #: The same, written over the input, and so the only copy of that.
    IN_PLACE = 2


class OutputFile(PendingFile):
    """A local or remote output. Write to `stream`, or to the local file at `path`, and `commit`.

    Faults are `OSError`s.
    """

    def __init__(self, target: AnyPath, worth: Worth = Worth.EXTRACT) -> None:
        self._file = Upload(target) if isinstance(target, RemotePath) else AtomicFile(target)
        self.worth = worth
        self.target, self.path, self.stream = self._file.target, self._file.path, self._file.stream
        #: Digests of runs' outputs of this name, from a store, which outlives the record.
        self.known_digests: Collection[str] = ()
        #: For a run in place: whether the new file lacks something of the input.
        self.alters_input = False
        #: Whether some cells were given a leading `'`, to be taken off when they are read.
        self.has_guards = False
        #: Set by `commit`: what to tell the user, and the SHA-256 of all but a large extract.
        self.notes: list[str] = []
        self.digest: str | None = None

    def commit(self) -> None:
        self.stream.flush()
        if self.worth > Worth.EXTRACT or self.path.stat().st_size <= _HASHED_BYTES:
            self.digest = digest_of(self.path)
        if reason := self._why_keep():
            self._commit_keeping(*reason)
        else:
            self._file.commit()
        with suppress(OSError):
            record = {"worth": self.worth, "guards": self.has_guards, "sha256": self.digest}
            write_settings(_record_path(self.target), record | {"stamp": stamp_of(self.target)})

    def discard(self) -> None:
        self._file.discard()

    def _why_keep(self) -> tuple[str, str] | None:
        """The mark for the earlier file's new name, and the reason."""
        old = self.target
        if not old.is_file() or not (size := old.stat().st_size):
            return None
        if self.alters_input:
            return "original", "is not written back exactly as it was"
        record = record_of(old)
        if not record and is_summary(old):  # or each run with a fresh home would keep one more
            return None
        is_ours = not record.get("sha256") and is_unchanged(old)
        if not is_ours:
            digest = digest_of(old)
            if size == self.path.stat().st_size and digest == (self.digest or digest_of(self.path)):
                self.worth = max(self.worth, record.get("worth", 0))
                return None
            is_ours = digest == record.get("sha256") or digest in self.known_digests
        if is_ours:
            worth = record.get("worth", Worth.FINISHED)
            return ("finished", "holds a whole run") if worth > self.worth else None
        if record or self.known_digests:
            return "edited", "was changed after rowpack wrote it"
        return None if self.worth == Worth.IN_PLACE else ("edited", "may hold work of yours")

    def _commit_keeping(self, mark: str, reason: str) -> None:
        old: Any = self.target
        names = (_marked(old.name, mark, number) for number in itertools.count(1))
        kept = next(each for name in names if not (each := old.parent / name).exists())
        old.rename(kept)
        try:
            self._file.commit()
        except BaseException:
            if not old.exists():
                kept.rename(old)
            raise
        self.notes.append(f"{old.name} {reason}, so it is kept as {kept}.")


def record_of(path: AnyPath) -> dict[str, Any]:
    """What rowpack last wrote under a name. Empty if nothing."""
    return read_settings(_record_path(path))


def is_unchanged(path: AnyPath) -> bool:
    """Whether rowpack wrote a file, and nothing has touched it since."""
    return record_of(path).get("stamp") == stamp_of(path)


def worth_of(path: AnyPath) -> Worth:
    """That of what rowpack last wrote under a name. Any other file may be the only copy too."""
    return Worth(record_of(path).get("worth", Worth.IN_PLACE))


def has_guards(path: AnyPath | None, header: Sequence[str]) -> bool:
    """Whether a CSV file's leading `'`s are rowpack's. A copy is known by the columns it added."""
    names = set(header)
    is_run = any(name.endswith("_ok") and f"{name[:-3]}_err" in names for name in names)
    looks_ours = is_run or is_review_sheet(names)
    if path and (record := record_of(path)):
        return bool(record.get("guards")) and (looks_ours or is_unchanged(path))
    return looks_ours


def is_review_sheet(names: Collection[str]) -> bool:
    return "review_id" in names and "review_reason" in names


def is_summary(path: FileName | Path) -> bool:
    """Whether a file is what `--summary` writes. This may be asked of thousands."""
    if isinstance(path, RemotePath) or not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        if b'"state"' in file.read(256) and os.path.getsize(path) < limits.MIB:
            return {"state", "usage", "stopped"} <= read_settings(Path(path)).keys()
    return False


def without_kept_mark(name: str) -> str:
    """The name of the output that a kept file made way for."""
    return _KEPT_MARK.sub("", name)


def digest_of(path: AnyPath) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def stamp_of(path: AnyPath) -> list[float]:
    """Changes whenever the file does."""
    about = path.stat()
    return [about.st_size, about.st_mtime, getattr(about, "st_ctime", 0)]


def _record_path(path: AnyPath) -> Path:
    return data_home() / "written" / hashlib.sha256(os.fsencode(str(path.resolve()))).hexdigest()


def _marked(name: str, mark: str, number: int) -> str:
    """`out.edited.csv`, then `out.edited-2.csv`."""
    path = PurePath(name)
    is_compressed = path.suffix in (".gz", ".zst", ".bz2")
    ending = "".join(path.suffixes[-2:]) if is_compressed else path.suffix
    return f"{name.removesuffix(ending)}.{mark}{f'-{number}' * (number > 1)}{ending}"
