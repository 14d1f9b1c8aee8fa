"""The digests of a store's outputs, by which an unchanged one is known on any machine."""

from contextlib import suppress
from pathlib import Path

from rowpack.errors import StoreError
from rowpack.outputs import digest_of
from rowpack.storage import AnyPath
from rowpack.store.sqlite import SqliteStore


def keep_if_edited(
    store: SqliteStore, run: int, old: AnyPath, new: Path, is_input: bool
) -> list[str]:
    """Note what `new` holds, and return the digests of what was written before."""
    written = written_digests(store, old)
    with suppress(StoreError):  # the next run then keeps one file too many
        store.runs.save_report(run, _kind(old), {"sha256": digest_of(new)})
    return written


def written_digests(store: SqliteStore, path: AnyPath) -> list[str]:
    """What each of the store's jobs last wrote under that name."""
    reports = (store.runs.report(job, _kind(path)) for job in {r.job for r in store.runs.all()})
    return [report["sha256"] for report in reports if report]


def _kind(path: AnyPath) -> str:
    return f"output {path.name!a}"
