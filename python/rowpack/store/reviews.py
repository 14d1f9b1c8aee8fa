"""The record of reviews: what was drawn from which rows, and who checked what.

A row is known here by an id, which is a hash of its text. Equal rows share one.
"""

import json
import math
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median_low
from typing import Any, NamedTuple

from rowpack.store.database import Database
from rowpack.store.scratch import among
from rowpack.store.subjects import Subject

#: How much of an id stands for the row's text. The rest stands for its attachments.
TEXT_ID = 21
#: A sample still speaks for a text that has grown this many times as much as its own texts have.
_LEEWAY = 2


class Correction(NamedTuple):
    """One person's answer for one field of a row."""

    subject: str
    row: str
    #: Empty if no name was given.
    coder: str
    #: Those that the row's id was made from.
    columns: tuple[str, ...]
    value: Any


class Draw(NamedTuple):
    """A random sample: the texts whose `lot` is below its rate.

    A text keeps its lot for good. So a later draw carries an earlier one on, and a text's chance of
    being in any draw is its best chance in one (priority sampling; Duffield, Lund and Thorup).
    """

    run: int
    columns: tuple[str, ...]
    rate: float
    #: What it was drawn from: each text's id, and how many rows had it.
    population: Mapping[str, int]

    def chance(self, id: str) -> float:
        return min(self.rate * self.population.get(id, 0), 1.0)

    def holds(self, id: str) -> bool:
        return id in self.population and lot(id, self.population[id]) < self.rate

    def reach(self, copies: Mapping[str, int]) -> dict[str, int]:
        """Of each text's `copies` today, how many it can speak for.

        A text that has since outgrown the others had too small a chance for its weight. A sample
        most likely lacks it, and then shows no sign of that.
        """
        known = {id: rows for id, rows in self.population.items() if id in copies}
        growths = [copies[id] / known[id] for id in known if self.holds(id) and self.chance(id) < 1]
        most = _LEEWAY * median_low(growths or [0])
        return {
            id: min(math.ceil(most * rows), copies[id]) if self.chance(id) < 1 else copies[id]
            for id, rows in known.items()
        }


def lot(id: str, rows: int) -> float:
    """As good as a random number from 0 to 1, divided by the rows that have the text."""
    return int(id[1:14], 16) / 16**13 / rows


class ReviewLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def checks(self) -> list[Correction]:
        """Oldest first."""
        rows = self._database.rows("SELECT * FROM checks ORDER BY rowid")
        try:
            return [
                Correction(subject, row, coder, tuple(json.loads(columns)), json.loads(value))
                for subject, row, coder, columns, value in rows
            ]
        except (ValueError, TypeError):
            raise self._database.damaged("its corrections cannot be read") from None

    def add_checks(self, subjects: Iterable[Subject], checks: Iterable[Correction]) -> None:
        rows = ((*each[:3], json.dumps(each.columns), json.dumps(each.value)) for each in checks)
        with self._database.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO subjects VALUES (?1, ?2, ?3, ?4, ?1)", subjects)
            db.executemany("REPLACE INTO checks VALUES (?, ?, ?, ?, ?)", rows)

    def pools(self) -> dict[Subject, str]:
        """Each subject's pool. Those that share one share their checks. The last used is last."""
        rows = self._database.rows("SELECT * FROM subjects ORDER BY rowid")
        return {Subject(*subject): pool for *subject, pool in rows}

    def set_pool(self, subject: Subject, pool: str) -> None:
        self._database.rows("REPLACE INTO subjects VALUES (?, ?, ?, ?, ?)", *subject, pool)

    def draws(self) -> list[Draw]:
        """Oldest first."""
        rows = self._database.rows("SELECT * FROM draws ORDER BY rowid")
        try:
            return [
                Draw(run, tuple(json.loads(columns)), rate, json.loads(zlib.decompress(population)))
                for run, columns, rate, population in rows
            ]
        except (ValueError, TypeError, zlib.error):
            raise self._database.damaged("its reviews cannot be read") from None

    def add_draw(self, draw: Draw) -> None:
        population = zlib.compress(json.dumps(draw.population).encode(), 1)
        row = (draw.run, json.dumps(draw.columns), draw.rate, population)
        self._database.rows("REPLACE INTO draws VALUES (?, ?, ?, ?)", *row)

    def files(self, keys: Sequence[bytes]) -> dict[bytes, str]:
        """By a row's key, a hash of its attachments that no prompt or model changes."""
        with self._database.explained():
            return dict(among(self._database.db, "SELECT * FROM files WHERE key", set(keys)))

    def add_files(self, hashes: Mapping[bytes, str]) -> None:
        with self._database.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", hashes.items())

    def columns(self) -> set[tuple[str, ...]]:
        """All the ways in which ids have been made."""
        rows = self._database.rows("SELECT columns FROM checks UNION SELECT columns FROM draws")
        return {tuple(json.loads(columns)) for (columns,) in rows}

    def erase(self, ids: Collection[str], keys: Iterable[bytes]) -> None:
        with self._database.transaction() as db:
            gone = [each[:3] for each in self.checks() if each.row[:TEXT_ID] in ids]
            db.executemany("DELETE FROM checks WHERE (subject, row, coder) = (?, ?, ?)", gone)
            db.executemany("DELETE FROM files WHERE key = ?", ((key,) for key in keys))
            for draw in self.draws():
                kept = {id: n for id, n in draw.population.items() if id[:TEXT_ID] not in ids}
                self.add_draw(draw._replace(population=kept))
