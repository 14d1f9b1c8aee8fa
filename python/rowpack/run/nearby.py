"""Noticing that a new store is about to pay for what another one has."""

from contextlib import suppress
from pathlib import Path

from rowpack.errors import RowpackError, shell_word
from rowpack.plan.loading import read_chunks
from rowpack.plan.plan import Plan
from rowpack.run.places import STORE_SUFFIX
from rowpack.store.jobs import recognised
from rowpack.store.sqlite import open_store
from rowpack.tables import Source

_MOST_NEIGHBOURS = 50


def answered_nearby(plan: Plan, source: Source, path: Path) -> list[str]:
    """A note, if a store beside a new one has answers that it is about to pay for."""
    with suppress(OSError):
        nearby = sorted(path.parent.glob(f"*{STORE_SUFFIX}"), key=lambda p: -p.stat().st_mtime)
        for other in nearby[:_MOST_NEIGHBOURS]:
            if _has_answers(plan, source, other):
                return [
                    f"{other} has answers to this job, but this run starts the new store {path}. "
                    "Not to pay for them again, stop, and run this with "
                    f"--store {shell_word(str(other))} (store=)."
                ]
    return []


def _has_answers(plan: Plan, source: Source, path: Path) -> bool:
    with suppress(RowpackError), open_store(path, write=False) as store:
        known = recognised(plan.known, jobs := store.jobs(), True, store.has_replies)
        if store.has_replies(known.fingerprint):
            first = next(read_chunks(source, plan.known_as(known, jobs), plan.columns))
            return any(stored and stored.is_answer for stored in store.find(first.keys))
    return False
