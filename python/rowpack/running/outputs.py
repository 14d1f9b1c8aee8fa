"""Keeping an output that someone has changed, before a run writes over it."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from rowpack.errors import StoreError
from rowpack.files import edited_names
from rowpack.storage import AnyPath
from rowpack.store.sqlite import SqliteStore


def keep_if_edited(
    store: SqliteStore, run: int, old: AnyPath, new: Path, is_input: bool
) -> list[str]:
    """Note what `new` holds, and move `old` aside if that would be lost. Returns what to say."""
    written, digest = _written(store, old), _digest(new)
    notes = []
    # A table that gets its answers in place, for the first time, loses nothing.
    if old.exists() and old.stat().st_size and (written or not is_input):
        notes = _move_aside(old, {*written, digest}, bool(written))
    with suppress(StoreError):  # the next run then keeps one file too many
        store.runs.save_report(run, _kind(old), {"sha256": digest})
    return notes


def keep_before_export(store: SqliteStore, old: AnyPath, new: Path) -> list[str]:
    """The same for an export, which cannot write to the store."""
    written = _written(store, old)
    return _move_aside(old, {*written, _digest(new)}, True) if written and old.exists() else []


def _move_aside(path: AnyPath, expected: set[str], was_written: bool) -> list[str]:
    if _digest(path) in expected:
        return []
    beside = (path.parent / name for name in edited_names(path.name))
    kept: Any = next(each for each in beside if not each.exists())
    path.rename(kept)
    why = "was changed after rowpack wrote it" if was_written else "may hold work of yours"
    return [f"{path.name} {why}, so it is kept as {kept}."]


def _written(store: SqliteStore, path: AnyPath) -> set[str]:
    """What each of the store's jobs last wrote under that name."""
    reports = (store.runs.report(job, _kind(path)) for job in {r.job for r in store.runs.all()})
    return {report["sha256"] for report in reports if report}


def _kind(path: AnyPath) -> str:
    return f"output {path.name!a}"


def _digest(path: AnyPath) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()
