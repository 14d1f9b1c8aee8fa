"""What a student has asked, and what it has guessed. The student itself is never stored.

A course is one job's student at one promise. Each key is in one of its tests, which holds the rows
that were new together.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rowpack.store.database import Database
from rowpack.store.scratch import among
from rowpack.store.spellings import UNASKED

_COLUMNS = "key, test, guesses.copies, label, sureness, draws, passes"
_PRESENT = "guesses JOIN roll USING (key) WHERE course = ?"
_IN_ROLL = "EXISTS (SELECT 1 FROM roll WHERE roll.key = {}.key)"
_IS_NEW = "NOT EXISTS (SELECT 1 FROM guesses WHERE guesses.key = roll.key AND course = '{}')"


class Guess(NamedTuple):
    test: int
    #: The table's rows that had this key.
    copies: int
    #: None for a row that is the model's, however the test goes.
    label: str | None
    sureness: float
    #: How many of its copies are in the test's sample.
    draws: int
    #: Whether it is surer than the test's cut.
    passes: bool

    @property
    def is_given(self) -> bool:
        return bool(self.passes and not self.draws)


class Guesses:
    """All but `find` are about the table whose roll was taken."""

    def __init__(self, database: Database, course: str) -> None:
        """`course` is a fingerprint."""
        self._database, self._course, self._is_new = database, course, _IS_NEW.format(course)

    def find(self, keys: Iterable[bytes]) -> dict[bytes, Guess]:
        query = f"SELECT {_COLUMNS} FROM guesses WHERE course = '{self._course}' AND key"
        with self._database.explained():
            return {key: Guess(*rest) for key, *rest in among(self._database.db, query, set(keys))}

    def take_roll(self, chunks: Iterable[Sequence[bytes]]) -> int:
        """Count a table's distinct keys. A guess whose copies have changed in number is dropped."""
        with self._database.transaction() as db:
            db.execute("DROP TABLE IF EXISTS temp.roll")
            db.execute("CREATE TEMP TABLE roll (key BLOB PRIMARY KEY, copies) WITHOUT ROWID")
            db.execute("PRAGMA temp.cache_size = -64000")
            for keys in chunks:
                db.executemany(
                    "INSERT INTO roll VALUES (?1, ?2) "
                    "ON CONFLICT (key) DO UPDATE SET copies = copies + ?2",
                    sorted(Counter(key for key in keys if key not in UNASKED).items()),
                )
            db.execute(
                "DELETE FROM guesses WHERE course = ? AND label IS NOT NULL "
                "AND copies != (SELECT copies FROM roll WHERE roll.key = guesses.key)",
                (self._course,),
            )
            return int(db.execute("SELECT count(*) FROM roll").fetchone()[0])

    def count(self, *, new: bool) -> tuple[int, int]:
        """The keys that are in no test yet, or else the others; and their rows."""
        query = f"SELECT count(*), total(copies) FROM roll WHERE ({self._is_new}) = ?"
        ((keys, rows),) = self._database.rows(query, new)
        return keys, int(rows)

    def newcomers(self, keys: Iterable[bytes]) -> dict[bytes, int]:
        """Those of these keys that are in no test yet, with their copies."""
        query = f"SELECT key, copies FROM roll WHERE {self._is_new} AND key"
        with self._database.explained():
            return dict(among(self._database.db, query, set(keys)))

    def lessons(self) -> dict[bytes, int]:
        """The keys that have been picked to learn from since the last test, with their waves."""
        query = "SELECT key, wave FROM taught JOIN roll USING (key) WHERE course = ?"
        return dict(self._database.rows(query, self._course))

    def add_lessons(self, waves: Iterable[tuple[bytes, int]]) -> None:
        rows = ((key, self._course, wave) for key, wave in waves)
        with self._database.transaction() as db:
            db.executemany("REPLACE INTO taught VALUES (?, ?, ?)", rows)

    @contextmanager
    def new_test(self) -> Iterator[int]:
        """Ends the lessons. The guesses and the draw that are made inside are saved together."""
        with self._database.transaction():
            query = f"DELETE FROM taught WHERE course = ? AND {_IN_ROLL.format('taught')}"
            self._database.rows(query, self._course)
            query = "SELECT coalesce(max(test), 0) + 1 FROM guesses WHERE course = ?"
            yield self._database.rows(query, self._course)[0][0]

    def add(
        self, test: int, copies: Mapping[bytes, int], guessed: Mapping[bytes, tuple[str, float]]
    ) -> None:
        """Put these keys in a test. Those that are `guessed` have a label and a sureness."""
        rows = (
            (key, self._course, test, count, *guessed.get(key, (None, 0.0)))
            for key, count in sorted(copies.items())
        )
        with self._database.transaction() as db:
            db.executemany("INSERT INTO guesses VALUES (?, ?, ?, ?, ?, ?, 0, 0)", rows)

    def draw(self, test: int, places: Iterable[int]) -> None:
        """Put some of a test's guessed rows in its sample, by their places in the order of keys."""
        query = (
            "SELECT key, copies FROM guesses WHERE course = ? AND test = ? AND label IS NOT NULL "
            "ORDER BY key"
        )
        left, drawn, end = sorted(places, reverse=True), Counter[bytes](), 0
        for key, copies in self._database.stream(query, self._course, test):
            end += copies
            while left and left[-1] < end:
                drawn[key] += 1
                left.pop()
        rows = ((draws, key, self._course) for key, draws in drawn.items())
        with self._database.transaction() as db:
            db.executemany("UPDATE guesses SET draws = ? WHERE key = ? AND course = ?", rows)

    def tests(self) -> dict[int, tuple[int, int, int]]:
        """Each test's rows, those that are guessed, and those in its sample."""
        found = self._database.rows(
            "SELECT test, sum(min(guesses.copies, roll.copies)), "
            f"sum(roll.copies * (label IS NOT NULL)), sum(draws) FROM {_PRESENT} GROUP BY test",
            self._course,
        )
        return {test: (rows, guessed, drawn) for test, rows, guessed, drawn in found}

    def sample(self) -> Iterator[tuple[bytes, Guess]]:
        """Every test's, from the surest guess down."""
        query = f"SELECT {_COLUMNS} FROM {_PRESENT} AND draws ORDER BY sureness DESC, key DESC"
        return ((key, Guess(*rest)) for key, *rest in self._database.rows(query, self._course))

    def mark(self, passes: Callable[[int, float, bytes], bool]) -> int:
        """Say which guesses pass, by their test, sureness and key. Returns how many changed."""
        with self._database.transaction() as db:
            db.create_function("now_passes", 3, passes)
            return db.execute(
                "UPDATE guesses SET passes = NOT passes WHERE course = ? AND label IS NOT NULL "
                f"AND {_IN_ROLL.format('guesses')} AND passes != now_passes(test, sureness, key)",
                (self._course,),
            ).rowcount
