"""Squaring the book with the table: every row with no outcome ends up in exactly one pack."""

import asyncio
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from rowpack.packing.recovery import first_packs
from rowpack.packing.sizing import Sizer
from rowpack.running.batch.book import GONE, Book, Row, Slip
from rowpack.running.session import Session
from rowpack.running.windows import Window

_PER_QUERY = 900


async def plan(session: Session, book: Book) -> None:
    job = session.task.fingerprint
    for batch in book.batches(job):
        if batch.sent_at is None:
            book.close(batch)
    # They may have been cut to another size than is now asked for.
    book.drop_waiting(job, only_fresh=True)
    session.numbers = itertools.count(book.last_number(session.run) + 1)
    with book.database.explained(), closing(_Places()) as places:
        for page in _earlier(book, job):
            places.put((row.key, GONE) for slip in page for row in slip.rows)
            await asyncio.sleep(0)
        sizer = session.task.sizer()
        for window in session.windows():
            session.asking.clear()  # `places` does its work, and stays out of memory
            with book.database.transaction():
                for slip in _cut(session, window, _unpacked(window, places), sizer):
                    book.add(job, slip)
            await asyncio.sleep(0)
        for page in _earlier(book, job):
            with book.database.transaction():
                _follow(book, page, places)
            await asyncio.sleep(0)
    book.prune(job)


def _earlier(book: Book, job: str) -> Iterator[list[Slip]]:
    """The packs that an earlier process left."""
    for batch in book.out(job):
        yield from book.packs_in(batch)
    yield from book.retries(job)


def _unpacked(window: Window, places: "_Places") -> list[list[int]]:
    """A window's groups, less the rows that are in some pack."""
    rows = [row for group in window.groups for row in group]
    packed = places.get([window.keys[row] for row in rows])
    first_seen = (row for row in rows if packed.get(window.keys[row], GONE) == GONE)
    places.put((window.keys[row], window.positions[row]) for row in first_seen)
    return [[row for row in group if window.keys[row] not in packed] for group in window.groups]


def _cut(session: Session, window: Window, groups: list[list[int]], sizer: Sizer) -> Iterator[Slip]:
    packs = first_packs(sizer, replace(window.sheet, groups=groups), session.numbers)
    prompts = window.sheet.prompts.to_pylist() if any(groups) else []
    for pack in packs:
        rows = [Row(window.keys[row], prompts[row], window.positions[row]) for row in pack.rows]
        yield Slip.of(pack, rows, is_fresh=True)


def _follow(book: Book, slips: list[Slip], places: "_Places") -> None:
    """Note where these packs' rows have moved to, and which are no longer wanted."""
    now = places.get([row.key for slip in slips for row in slip.rows])
    for slip in slips:
        positions = [now[row.key] for row in slip.rows]
        if positions != [row.position for row in slip.rows]:
            book.move(slip, positions)


class _Places:
    """Keys' positions, in a temporary database so that memory does not grow with the table."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA cache_size = -64000")
        self._db.execute("CREATE TABLE places (key BLOB PRIMARY KEY, position) WITHOUT ROWID")

    def put(self, places: Iterable[tuple[bytes, int]]) -> None:
        self._db.executemany("REPLACE INTO places VALUES (?, ?)", sorted(places))

    def get(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        found: dict[bytes, int] = {}
        ordered = sorted(keys)
        for start in range(0, len(ordered), _PER_QUERY):
            some = ordered[start : start + _PER_QUERY]
            query = f"SELECT key, position FROM places WHERE key IN ({','.join('?' * len(some))})"
            found.update(self._db.execute(query, some))
        return found

    def close(self) -> None:
        self._db.close()
