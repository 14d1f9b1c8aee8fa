"""A store's SQLite file: its tables, opening it, and putting its faults into words.

A released migration never changes: append a new one.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rowpack.errors import ArgumentError, StoreError

#: SQLite's `application_id`: "rwpk".
APPLICATION_ID = 0x7277706B

_FIRST = """
-- One row each time a job is run or tuned. A batch run keeps its row until it is collected.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, job TEXT NOT NULL, purpose TEXT NOT NULL,
    settings TEXT NOT NULL, layout TEXT NOT NULL, model TEXT NOT NULL, state TEXT NOT NULL,
    started REAL NOT NULL
);
-- The rows of each job's latest run, in order. `keys` has 16 bytes for each row.
CREATE TABLE chunks (
    run INTEGER NOT NULL, start INTEGER NOT NULL, block BLOB NOT NULL, keys BLOB NOT NULL,
    PRIMARY KEY (run, start)
);
-- The chunks' columns as Arrow IPC streams, shared between runs by their digest.
CREATE TABLE blocks (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
-- Text that many requests repeat.
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
-- One row for each call, written as its reply arrives. `verdicts` is a JSON array in the order of
-- `keys`: an answer, [reason, detail] for a failed row, or null for one that is asked again.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL, pack TEXT NOT NULL, size INTEGER NOT NULL,
    finish TEXT NOT NULL, response_id TEXT, failure TEXT, status INTEGER, code TEXT, param TEXT,
    keys BLOB NOT NULL, verdicts TEXT NOT NULL, checksum INTEGER NOT NULL,
    purpose TEXT NOT NULL, batch INTEGER NOT NULL, row INTEGER NOT NULL, time REAL NOT NULL,
    seconds REAL NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL, cost REAL,
    error TEXT, request TEXT, reply TEXT, raw TEXT
);
-- Where each key's latest verdict is. It is filled in bulk, and covers the calls up to `indexed`.
CREATE TABLE outcomes (
    key BLOB PRIMARY KEY, call INTEGER NOT NULL, place INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE indexed (call INTEGER NOT NULL);
INSERT INTO indexed VALUES (0);
-- The results of tuning and of audits, as JSON.
CREATE TABLE reports (
    run INTEGER NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, kind)
);
-- Providers' batch jobs, until they are collected. store/batches.py explains the columns.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL, job TEXT NOT NULL, label TEXT NOT NULL,
    about TEXT NOT NULL, ahead INTEGER NOT NULL, bytes INTEGER NOT NULL, requests INTEGER NOT NULL,
    sent_at REAL, file TEXT, remote TEXT, word TEXT NOT NULL, done INTEGER NOT NULL,
    stalled_at REAL, is_cancelled INTEGER NOT NULL
);
-- A batch run's packs, until their replies are in `calls`. One with no `batch` waits for a wave.
CREATE TABLE packs (
    id INTEGER PRIMARY KEY, job TEXT NOT NULL, batch INTEGER, line INTEGER, worst REAL,
    name TEXT NOT NULL, depth INTEGER NOT NULL, depth_limit INTEGER NOT NULL,
    is_fresh INTEGER NOT NULL, tries INTEGER NOT NULL, wanted INTEGER NOT NULL,
    keys BLOB NOT NULL, positions TEXT NOT NULL, prompts TEXT NOT NULL, request TEXT
);
CREATE INDEX packs_out ON packs (batch, line) WHERE batch IS NOT NULL;
CREATE INDEX packs_waiting ON packs (job) WHERE batch IS NULL;
-- What a batch run's waves have shown of the provider.
CREATE TABLE lessons (
    run INTEGER PRIMARY KEY, room INTEGER, settings TEXT NOT NULL, unsure REAL NOT NULL
);
"""

MIGRATIONS = [_FIRST]

_SQLITE_HEADER = b"SQLite format 3\0"
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_NO_ACCESS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)
# Long enough to outlast `rowpack status` looking at the lock.
_LOCK_SECONDS = 0.5


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Bring a store up from `version`. Each step happens whole or not at all."""
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN IMMEDIATE; {script}; {marks} COMMIT;")


class Database:
    """A store's file; with no path, a private temporary one that vanishes when closed."""

    def __init__(self, path: Path | None, *, write: bool) -> None:
        self.path = path
        #: Set this to have the file removed on closing.
        self.is_unwanted = False
        with ExitStack() as cleanup, self.explained():
            if path is not None:
                self._check_path(path, write)
            if path is not None and write:
                self._lock(cleanup)
            is_read_only = path is not None and not write and not self._is_writable()
            name = self._read_only_uri(cleanup) if is_read_only else path or ""
            self.db = sqlite3.connect(
                name, uri=is_read_only, isolation_level=None, check_same_thread=False
            )
            cleanup.callback(self.db.close)
            self._prepare(write)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def checkpoint(self) -> None:
        """Make what is committed outlive a power cut too."""
        self.rows("PRAGMA wal_checkpoint")

    def beside(self, suffix: str) -> Path:
        assert self.path is not None
        path = self.path.resolve()
        return path.with_name(path.name + suffix)

    def is_in_use(self) -> bool:
        """Whether a run has the store open now."""
        from filelock import FileLock, Timeout

        try:
            if (lock := self.beside("-lock")).exists():
                with FileLock(lock, timeout=0):
                    pass
        except Timeout:
            return True
        except OSError:
            pass
        return False

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        with self.explained():
            return self.db.execute(sql, parameters).fetchall()

    def insert(self, sql: str, *parameters: Any) -> int:
        """Add a row, and return its id. SQLite has had RETURNING only since 3.35."""
        with self.explained():
            return self.db.execute(sql, parameters).lastrowid or 0

    def stream(self, sql: str, *parameters: Any) -> Iterator[Any]:
        with self.explained():
            cursor = self.db.execute(sql, parameters)
            while rows := cursor.fetchmany(256):
                yield from rows

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing. One may stand inside another."""
        with self.explained():
            is_outermost = not self.db.in_transaction
            self.db.execute("SAVEPOINT step")
            try:
                yield self.db
                self.db.execute("RELEASE step")
            except BaseException:
                with suppress(sqlite3.Error):
                    self.db.execute("ROLLBACK" if is_outermost else "ROLLBACK TO step")
                raise

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self.explain(error) from None

    def explain(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        name = f"the store {self.path}" if self.path else "the temporary folder"
        if code in _NO_ROOM:
            return StoreError(
                f"Cannot write to {name}: the disk is full or failing ({error}). "
                "Free some space and run the same job again; saved answers are not asked again."
            )
        if code in _NO_ACCESS:
            return StoreError(
                f"Cannot use {name}: {error}. Check its permissions, or name another."
            )
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return StoreError(f"Another program has locked {name}. Close it there, and try again.")
        return self.damaged(str(error))

    def damaged(self, sign: str) -> StoreError:
        return StoreError(
            f"The store {self.path} is damaged ({sign}), and is left as it is. Restore a copy, "
            "salvage it with sqlite3's .recover command, or name another store to start afresh."
        )

    def _check_path(self, path: Path, write: bool) -> None:
        try:
            if path.is_dir():
                raise ArgumentError(f"{path} is a folder. A store is a file: name one.")
            with path.open("rb") as file:
                head = file.read(len(_SQLITE_HEADER))
        except FileNotFoundError:
            if not write:
                raise ArgumentError(f"There is no store {path}.") from None
            if not path.parent.is_dir():
                raise ArgumentError(f"There is no folder {path.parent} for the store.") from None
        except OSError as error:
            raise StoreError(f"Cannot open the store {path}: {error.strerror}.") from None
        else:
            if head and head != _SQLITE_HEADER:
                raise self._foreign()

    def _is_writable(self) -> bool:
        return all(os.access(each, os.W_OK) for each in (self.beside(""), self.beside("").parent))

    def _read_only_uri(self, cleanup: ExitStack) -> str:
        """Even to read a store, SQLite makes files beside it, unless told that nothing changes."""
        path, log = self.beside(""), self.beside("-wal")
        if not log.exists():
            return f"{path.as_uri()}?immutable=1"
        if not self.beside("-shm").exists():  # the log holds replies, and needs that index
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rowpack-"))
            try:
                path, _ = (Path(shutil.copyfile(p, Path(folder, p.name))) for p in (path, log))
            except OSError as error:
                raise StoreError(
                    f"Cannot read the store {self.path}: {error.strerror}. Copy it and its -wal "
                    "file to a disk that can be written."
                ) from None
        return f"{path.as_uri()}?mode=ro"

    def _foreign(self) -> StoreError:
        return StoreError(
            f"{self.path} is not a rowpack store, or is damaged, and is left as it is. "
            "A run's store is named like its output, with .rowpack added."
        )

    def _lock(self, cleanup: ExitStack) -> None:
        from filelock import FileLock, Timeout

        lock = FileLock(self.beside("-lock"), timeout=_LOCK_SECONDS, thread_local=False)
        try:
            cleanup.enter_context(lock)
            while not self.beside("-lock").exists():  # its last holder has just removed it
                lock.release()
                lock.acquire()
        except Timeout:
            raise StoreError(
                f"The store {self.path} is in use by another run. Wait for it, or name another "
                "store. `rowpack status` shows its progress."
            ) from None
        except OSError as error:
            raise StoreError(
                f"Cannot keep a store at {self.path}: {error.strerror}. Name another place."
            ) from None
        cleanup.callback(self._tidy)

    def _tidy(self) -> None:
        for suffix in ("", "-lock") if self.is_unwanted else ("-lock",):
            with suppress(OSError):
                self.beside(suffix).unlink()

    def _prepare(self, write: bool) -> None:
        def pragma(text: str) -> Any:
            return self.db.execute(f"PRAGMA {text}").fetchone()

        version, latest = pragma("user_version")[0], len(MIGRATIONS)
        is_blank = not self.db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if pragma("application_id")[0] != APPLICATION_ID and not (is_blank and write):
            raise self._foreign()
        if version > latest:
            raise StoreError(
                f"The store {self.path} is from a newer rowpack (format version {version}; this "
                f"one reads up to {latest}), and is left as it is. Upgrade rowpack to open it."
            )
        if write and (finding := pragma("quick_check(1)")[0]) != "ok":
            raise self.damaged(finding.splitlines()[-1])
        if write:
            pragma("journal_mode = WAL" if self.path else "journal_mode = MEMORY")
            # A commit survives kill -9 at once, and a power cut from the next checkpoint on.
            pragma("synchronous = NORMAL")
            pragma(f"journal_size_limit = {16 << 20}")
        pragma("cache_size = -200000")  # 200 MB: the index of about five million rows
        migrate(self.db, version)
        if not write:
            self.db.execute("BEGIN")  # one snapshot, while a run goes on writing
