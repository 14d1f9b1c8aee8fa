"""The store's record of unfinished batch work: packs that wait, and batches that are out.

A pack carries its own keys and prompts, so its reply finds the right rows whatever has become of
the table. It leaves the book in the same transaction that records its reply.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from rowpack.packing.rows import Pack, Rows
from rowpack.providers.batches.api import Submission
from rowpack.running.store.database import Database
from rowpack.running.store.records import KEY_BYTES, split_keys
from rowpack.running.windows import Window

#: The position of a row that has left the table, or has its answer from elsewhere.
GONE = -1
#: Packs that are read, or changed in one transaction, at a time.
STEP = 200
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Row(NamedTuple):
    key: bytes
    prompt: str
    #: Its place in the table, or `GONE`.
    position: int


@dataclass(slots=True)
class Slip:
    """A pack as the book keeps it."""

    name: str
    depth: int
    depth_limit: int
    rows: list[Row]
    #: Whether its rows have yet to be in any wave.
    is_fresh: bool = False
    #: Waves in which it got no reply.
    tries: int = 0
    #: Once it is in a batch: its line from 1, its request, and the most that this can cost.
    line: int = 0
    request: str = ""
    worst: float | None = None
    id: int = 0

    @classmethod
    def of(cls, pack: Pack, rows: list[Row], *, is_fresh: bool = False) -> "Slip":
        return cls(pack.id, pack.depth, pack.depth_limit, rows, is_fresh)

    @property
    def pack(self) -> Pack:
        """Its rows are known by their places in `rows`."""
        return Pack(self.name, tuple(range(len(self.rows))), self.depth, self.depth_limit)


def window_of(slips: Iterable[Slip]) -> Window:
    """These packs' rows, each pack a group."""
    rows: list[Row] = []
    groups = []
    for slip in slips:
        groups.append(range(len(rows), len(rows) + len(slip.rows)))
        rows += slip.rows
    sheet = Rows.of([row.prompt for row in rows])
    return Window(sheet, [row.key for row in rows], [max(row.position, 0) for row in rows], groups)


@dataclass(slots=True)
class Batch:
    """A provider's job, from before it is created until its last line is recorded."""

    id: int
    run: int
    job: str
    label: str
    #: What `cancel` needs to reach the provider and to read the replies. It holds no key.
    about: dict[str, Any]
    #: The bytes of other batches that were out when it was sent.
    ahead: int
    bytes: int = 0
    requests: int = 0
    #: Set just before it is created. Without it, the provider has nothing.
    sent_at: float | None = None
    file: str | None = None
    #: The provider's id, once it is known.
    remote: str | None = None
    #: Its state and its finished requests, at the last look.
    word: str = "sent"
    done: int = 0
    #: When it was first seen to have succeeded, with no results to be had.
    stalled_at: float | None = None
    is_cancelled: bool = False

    @property
    def order(self) -> Submission:
        return Submission(self.label, self.requests, self.sent_at or 0.0, self.file)

    @property
    def name(self) -> str:
        return self.remote or self.label


@dataclass(slots=True)
class Lessons:
    """What a run's earlier waves taught, kept for the process that sends the next."""

    #: The bytes that the provider's queue takes at once, if it has refused any.
    room: int | None = None
    #: The backend's settings that a refusal has changed.
    settings: dict[str, Any] = field(default_factory=dict)
    #: The most that requests whose replies were lost may have cost.
    unsure: float = 0.0


class Count(NamedTuple):
    packs: int
    rows: int
    fresh_packs: int


_BATCH_FIELDS = [each.name for each in fields(Batch)]
_SLIPS = (
    "SELECT name, depth, depth_limit, keys, prompts, positions, is_fresh, tries, line, request, "
    "worst, id FROM packs"
)
_WAITING = "batch IS NULL AND job = ?"


class Book:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._rows = database.rows

    def add(self, job: str, slip: Slip) -> int | None:
        """Have a pack wait for the next wave, less any rows that are gone. Returns its new id."""
        rows = [row for row in slip.rows if row.position != GONE]
        if not rows:
            return None
        keys, prompts, positions = zip(*rows, strict=True)
        added = self._rows(
            "INSERT INTO packs (job, name, depth, depth_limit, is_fresh, tries, wanted, keys, "
            "positions, prompts) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(job, slip.name, slip.depth, slip.depth_limit, slip.is_fresh, slip.tries),
            *(len(rows), b"".join(keys), _encode(positions), _encode(prompts)),
        )
        return int(added[0][0])

    def remove(self, slip: Slip) -> None:
        self._rows("DELETE FROM packs WHERE id = ?", slip.id)

    def move(self, slip: Slip, positions: Sequence[int]) -> None:
        """Say where a pack's rows now are in the table."""
        wanted = sum(position != GONE for position in positions)
        update = "UPDATE packs SET positions = ?, wanted = ? WHERE id = ?"
        self._rows(update, _encode(positions), wanted, slip.id)

    def assign(self, slip: Slip, batch: Batch) -> None:
        update = "UPDATE packs SET batch = ?, line = ?, request = ?, worst = ? WHERE id = ?"
        self._rows(update, batch.id, slip.line, slip.request, slip.worst, slip.id)

    def waiting(self, job: str) -> Iterator[list[Slip]]:
        return self._pages(_WAITING, job, "id")

    def retries(self, job: str) -> Iterator[list[Slip]]:
        """The waiting packs whose rows have been in a wave."""
        return self._pages(f"{_WAITING} AND NOT is_fresh", job, "id")

    def prune(self, job: str) -> None:
        """Take the rows that are gone out of the waiting packs."""
        for page in self._pages(f"{_WAITING} AND wanted * {KEY_BYTES} < length(keys)", job, "id"):
            with self.database.transaction():
                for slip in page:
                    self.add(job, slip)
                    self.remove(slip)

    def packs_in(self, batch: Batch) -> Iterator[list[Slip]]:
        return self._pages("batch = ?", batch.id, "line")

    def at_line(self, batch: Batch, line: int) -> Slip | None:
        found = self._rows(f"{_SLIPS} WHERE batch = ? AND line = ?", batch.id, line)
        return self._slip(found[0]) if found else None

    def lines_in(self, batch: Batch) -> list[int]:
        return [line for (line,) in self._rows("SELECT line FROM packs WHERE batch = ?", batch.id)]

    def count_waiting(self, job: str) -> Count:
        return self._count(_WAITING, job)

    def count_in(self, batch: Batch) -> Count:
        return self._count("batch = ?", batch.id)

    def drop_waiting(self, job: str | None = None, *, only_fresh: bool = False) -> None:
        """Nothing is lost by this: rows with no outcome are packed anew by the next run."""
        test = "batch IS NULL AND job = coalesce(?, job) AND is_fresh >= ?"
        self._rows(f"DELETE FROM packs WHERE {test}", job, only_fresh)

    def last_number(self, run: int) -> int:
        """The highest number that a pack's name starts with."""
        called = self._rows("SELECT max(CAST(pack AS INTEGER)) FROM calls WHERE run = ?", run)
        booked = self._rows("SELECT max(CAST(name AS INTEGER)) FROM packs")
        return int(max(called[0][0] or 0, booked[0][0] or 0))

    def reserved(self, job: str) -> float | None:
        """The most that a job's batches can cost, or None if some were sent with no bound."""
        worst, unbounded = self._rows(
            "SELECT total(worst), total(worst IS NULL) FROM packs "
            "WHERE batch IN (SELECT id FROM batches WHERE job = ?)",
            job,
        )[0]
        return None if unbounded else float(worst)

    def batches(self, job: str | None = None) -> list[Batch]:
        query = f"SELECT {', '.join(_BATCH_FIELDS)} FROM batches WHERE job = coalesce(?, job)"
        try:
            return [
                Batch(id, run, its_job, label, json.loads(about), *rest)
                for id, run, its_job, label, about, *rest in self._rows(f"{query} ORDER BY id", job)
            ]
        except ValueError:
            raise self.database.damaged("a batch's record cannot be read") from None

    def out(self, job: str | None = None) -> list[Batch]:
        """The batches that a provider has, or may have."""
        return [batch for batch in self.batches(job) if batch.sent_at is not None]

    def open(self, run: int, job: str, label: str, about: dict[str, Any], ahead: int) -> Batch:
        id = self._rows("SELECT coalesce(max(id), 0) + 1 FROM batches")[0][0]
        batch = Batch(id, run, job, label, about, ahead)
        self.save(batch)
        return batch

    def save(self, batch: Batch) -> None:
        values = {name: getattr(batch, name) for name in _BATCH_FIELDS}
        values["about"] = json.dumps(batch.about, default=str)
        marks = ", ".join("?" * len(values))
        self._rows(f"REPLACE INTO batches ({', '.join(values)}) VALUES ({marks})", *values.values())

    def close(self, batch: Batch) -> None:
        """Forget a batch. Any packs that are still in it wait for the next wave."""
        with self.database.transaction():
            self._rows("UPDATE packs SET batch = NULL WHERE batch = ?", batch.id)
            self._rows("DELETE FROM batches WHERE id = ?", batch.id)

    def lessons(self, run: int) -> Lessons:
        found = self._rows("SELECT room, settings, unsure FROM lessons WHERE run = ?", run)
        return Lessons(found[0][0], json.loads(found[0][1]), found[0][2]) if found else Lessons()

    def keep(self, run: int, lessons: Lessons) -> None:
        row = (run, lessons.room, json.dumps(lessons.settings), lessons.unsure)
        self._rows("REPLACE INTO lessons VALUES (?, ?, ?, ?)", *row)

    def _count(self, test: str, value: object) -> Count:
        query = f"SELECT count(*), total(wanted), total(is_fresh) FROM packs WHERE {test}"
        return Count(*map(int, self._rows(query, value)[0]))

    def _pages(self, test: str, value: object, order: str) -> Iterator[list[Slip]]:
        """A few packs at a time. The caller may change the book between pages."""
        query, last = f"{_SLIPS} WHERE {test} AND {order} > ? ORDER BY {order} LIMIT {STEP}", 0
        while page := [self._slip(row) for row in self._rows(query, value, last)]:
            last = getattr(page[-1], order)
            yield page

    def _slip(self, row: Sequence[Any]) -> Slip:
        name, depth, limit, keys, prompts, positions, *rest = row
        try:
            parts = zip(split_keys(keys), json.loads(prompts), json.loads(positions), strict=True)
            return Slip(name, depth, limit, [Row(*part) for part in parts], *rest)
        except (ValueError, TypeError):
            raise self.database.damaged(f"pack {name} cannot be read") from None
