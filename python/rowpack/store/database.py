"""A store's SQLite file: opening it, and putting its faults into words.

Only SQLite ever opens the file. Closing any other descriptor on it would drop all of this
process's locks, and another process could then delete the log under a live run.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from rowpack.errors import ArgumentError, StoreError
from rowpack.store.migrations import APPLICATION_ID, MIGRATIONS, migrate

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
        self._lock: Any = None
        with ExitStack() as cleanup, self.explained():
            if path is not None:
                self._check_path(path, write)
            if path is not None and write:
                self.lock()
                cleanup.callback(self._tidy)
                with suppress(OSError):  # it holds the user's data, so a new one is private
                    os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
            is_read_only = path is not None and not write and not self._is_writable()
            name = self._read_only_uri(cleanup) if is_read_only else path or ""
            self.db = _connect(name, cleanup, uri=is_read_only)
            self._prepare(write, cleanup)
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
        return self._foreign() if code == sqlite3.SQLITE_NOTADB else self.damaged(str(error))

    def damaged(self, sign: str) -> StoreError:
        return StoreError(
            f"The store {self.path} is damaged ({sign}), and is left as it is. Restore a copy, "
            "salvage it with sqlite3's .recover command, or name another store to start afresh."
        )

    def _check_path(self, path: Path, write: bool) -> None:
        try:
            if path.is_dir():
                raise ArgumentError(f"{path} is a folder. A store is a file: name one.")
            path.stat()
        except FileNotFoundError:
            if not write:
                raise ArgumentError(f"There is no store {path}.") from None
            if not path.parent.is_dir():
                raise ArgumentError(
                    f"There is no folder {path.parent} for the store {path}."
                ) from None
        except OSError as error:
            raise StoreError(f"Cannot open the store {path}: {error.strerror}.") from None

    def _is_writable(self) -> bool:
        try:
            tempfile.TemporaryFile(dir=self.beside("").parent).close()
        except OSError:
            return False
        return os.access(self.beside(""), os.W_OK)

    def _read_only_uri(self, cleanup: ExitStack) -> str:
        """Even to read a store, SQLite makes files beside it, unless told that nothing changes."""
        path, log = self.beside(""), self.beside("-wal")
        if not log.exists():
            return f"{_uri(path)}?immutable=1"
        if not self.beside("-shm").exists():  # the log holds replies, and needs that index
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rowpack-"))
            try:
                path, _ = (Path(shutil.copyfile(p, Path(folder, p.name))) for p in (path, log))
            except OSError as error:
                raise StoreError(
                    f"Cannot read the store {self.path}: {error.strerror}. Copy it and its -wal "
                    "file to a disk that can be written."
                ) from None
        return f"{_uri(path)}?mode=ro"

    def _foreign(self) -> StoreError:
        return StoreError(
            f"{self.path} is not a rowpack store, or is damaged, and is left as it is. "
            "A run's store is named like its output, with .rowpack added."
        )

    def lock(self) -> None:
        """Become the one writer."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.beside("-lock"), timeout=_LOCK_SECONDS, thread_local=False)
        try:
            lock.acquire()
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
        self._lock = lock

    def unlock(self) -> None:
        if lock := self._lock:
            with suppress(OSError):
                self.beside("-lock").unlink()
            self._lock = None
            lock.release()

    def _tidy(self) -> None:
        if self.is_unwanted:
            with suppress(OSError):
                self.beside("").unlink()
        self.unlock()

    def _prepare(self, write: bool, cleanup: ExitStack) -> None:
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
        elif version < latest:  # looking at a store must not keep an older rowpack from it
            self.db.backup(copy := _connect("", cleanup))
            self.db = copy
        pragma("cache_size = -200000")  # 200 MB: the index of about five million rows
        try:
            migrate(self.db, version)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self.damaged("one of its records cannot be read") from None
        if not write:
            self.db.execute("BEGIN")  # one snapshot, while a run goes on writing


def _connect(name: str | Path, cleanup: ExitStack, *, uri: bool = False) -> sqlite3.Connection:
    db = sqlite3.connect(name, uri=uri, isolation_level=None, check_same_thread=False)
    cleanup.callback(db.close)
    return db


def _uri(path: PurePath) -> str:
    """SQLite refuses a URI with a host, so a Windows share's goes at the start of its path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)
