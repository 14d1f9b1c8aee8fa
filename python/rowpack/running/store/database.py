"""Opening a store's file, and putting its faults into words."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rowpack.errors import ArgumentError, StoreError
from rowpack.running.store import schema

_SQLITE_HEADER = b"SQLite format 3\0"
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_NO_ACCESS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)
# Long enough to outlast `rowpack status` looking at the lock.
_LOCK_SECONDS = 0.5


class Database:
    """A store's file; with no path, a private temporary one that vanishes when closed."""

    def __init__(self, path: Path | None, *, write: bool) -> None:
        self.path = path
        #: Set this to have the file removed on closing.
        self.is_unwanted = False
        with ExitStack() as cleanup, self.explained():
            if path is not None:
                self._check_place(path, write)
            if path is not None and write:
                self._lock(cleanup)
            self.db = sqlite3.connect(path or "", isolation_level=None, check_same_thread=False)
            cleanup.callback(self.db.close)
            self._prepare(write)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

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

    def _check_place(self, path: Path, write: bool) -> None:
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

        version, latest = pragma("user_version")[0], len(schema.MIGRATIONS)
        is_blank = not self.db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if pragma("application_id")[0] != schema.APPLICATION_ID and not (is_blank and write):
            raise self._foreign()
        if version > latest:
            raise StoreError(
                f"The store {self.path} is from a newer rowpack (format version {version}; this "
                f"one reads up to {latest}), and is left as it is. Upgrade rowpack to open it."
            )
        if write and (verdict := pragma("quick_check(1)")[0]) != "ok":
            raise self.damaged(verdict.splitlines()[-1])
        if write:
            pragma("journal_mode = WAL" if self.path else "journal_mode = MEMORY")
            # A commit survives kill -9 at once, and a power cut from the next checkpoint on.
            pragma("synchronous = NORMAL")
            pragma(f"journal_size_limit = {16 << 20}")
        pragma("cache_size = -200000")  # 200 MB: the index of about five million rows
        schema.migrate(self.db, version)
        if not write:
            self.db.execute("BEGIN")  # one snapshot, while a run goes on writing
