"""An index that lies in a temporary file, so that memory does not grow with a table."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_PER_QUERY = 900


class KeyMap:
    """A mapping from rows' keys."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA cache_size = -64000")
        self._db.execute("CREATE TABLE map (key BLOB PRIMARY KEY, value) WITHOUT ROWID")

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Any]:
        """The values of those keys that have one."""
        return dict(among(self._db, "SELECT key, value FROM map WHERE key", keys))

    def put(self, pairs: Iterable[tuple[bytes, int | str]]) -> None:
        self._db.executemany("REPLACE INTO map VALUES (?, ?)", sorted(pairs))

    def count(self, keys: Sequence[bytes]) -> list[int]:
        """How often each key came before, here or in an earlier call."""
        seen, counts = Counter(self.get(set(keys))), []
        for key in keys:
            counts.append(seen[key])
            seen[key] += 1
        self.put(seen.items())
        return counts

    def close(self) -> None:
        self._db.close()


def among(db: sqlite3.Connection, query: str, values: Iterable[Any]) -> Iterator[Any]:
    """The rows of `query IN (values)`. In sorted order, neighbours share an index's pages."""
    ordered = sorted(values)
    for start in range(0, len(ordered), _PER_QUERY):
        some = ordered[start : start + _PER_QUERY]
        yield from db.execute(f"{query} IN ({','.join('?' * len(some))})", some).fetchall()
