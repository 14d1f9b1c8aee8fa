"""A store that is busy, read-only, damaged, foreign or too new."""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import rowpack
from rowpack.store import database, migrations
from standins.model import answering, versioned

ROWS = [f"r{row}" for row in range(200)]
SHOUT = answering(str.upper)


@pytest.fixture
def store(tmp_path):
    rowpack.map(ROWS, "{x}", versioned(SHOUT), store=tmp_path / "job.rowpack")
    return tmp_path / "job.rowpack"


def change(store, script):
    with closing(sqlite3.connect(store)) as db:
        db.executescript(script)


def refused(store, words):
    before = store.read_bytes()
    with pytest.raises(rowpack.StoreError, match=words):
        rowpack.map(ROWS, "{x}", versioned(SHOUT), store=store)
    return store.read_bytes() == before


def test_a_newer_store_is_left_alone(store):
    change(store, "PRAGMA user_version = 99")
    assert refused(store, "newer rowpack.*Upgrade")


def test_an_older_store_is_migrated_whole(store, monkeypatch):
    later = [*migrations.MIGRATIONS, ("CREATE TABLE later (x)", lambda db: None)]
    for module in (database, migrations):
        monkeypatch.setattr(module, "MIGRATIONS", later)
    run = rowpack.Job("{x}", versioned(SHOUT)).run({"x": ROWS}, store=store)
    assert (run.answered, run.usage.calls) == (200, 0)
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA user_version").fetchone()[0] == len(database.MIGRATIONS)
        assert db.execute("PRAGMA journal_mode").fetchone()[0] == "wal"


def test_another_file_is_never_written_to(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    change(tmp_path / "other.db", "CREATE TABLE precious (x)")
    assert refused(tmp_path / "data.csv", "not a rowpack store")
    assert refused(tmp_path / "other.db", "not a rowpack store")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:4096] + b"\xff" * (len(data) - 4096)],
    ids=["cut", "overwritten"],
)
def test_a_damaged_store_is_left_alone(store, damage):
    store.write_bytes(damage(store.read_bytes()))
    assert refused(store, "damaged")
    with pytest.raises(rowpack.StoreError, match="damaged"):
        rowpack.Store(store).status()


def test_an_answer_that_was_altered_on_disk_is_not_used(store):
    store.write_bytes(store.read_bytes().replace(b'"R11","R12"', b'"R12","R11"'))
    with pytest.raises(rowpack.StoreError, match="checksum"):
        rowpack.map(ROWS, "{x}", versioned(SHOUT), store=store)


def test_a_second_run_is_refused_while_status_works(tmp_path):
    store, seen = tmp_path / "job.rowpack", []

    def model(messages):
        if "r40" in messages[-1]["content"]:
            with pytest.raises(rowpack.StoreError, match="in use by another run"):
                rowpack.map(ROWS, "{x}", versioned(SHOUT), store=store)
            seen.append(rowpack.Store(store).status())
        return SHOUT(messages)

    answers = rowpack.map(
        ROWS, "{x}", versioned(model), store=store, rows_per_prompt=20, concurrency=1
    )
    assert (seen[0].state, seen[0].answered) == ("running", 40)
    assert answers == [row.upper() for row in ROWS]


READ = """
import os, sys, rowpack
def read(path):
    store = rowpack.Store(path)
    return store.status().answered, store.reparse().num_rows, store.calls().num_rows > 0
read(sys.argv[1])  # loads every module, which the next user may not be allowed to
if os.getuid() == 0:
    os.setuid(65534)
print(*read(sys.argv[2]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("files", [[""], ["", "-wal"], ["", "-wal", "-shm"]], ids=str)
def test_a_store_is_read_where_nothing_can_be_written(files, tmp_path):
    source = tmp_path / "job.rowpack"
    rowpack.map(ROWS[:1], "{x}", versioned(SHOUT), store=source)
    with tempfile.TemporaryDirectory(suffix=" ?#%") as name, closing(sqlite3.connect(source)) as db:
        if "-wal" in files:  # an open reader leaves the replies in the log, as a kill does
            db.execute("SELECT * FROM runs").fetchall()
        rowpack.map(ROWS, "{x}", versioned(SHOUT), store=source)
        folder = Path(name)
        for suffix in files:
            Path(shutil.copy(f"{source}{suffix}", folder)).chmod(0o444)
        folder.chmod(0o555)
        command = [sys.executable, "-c", READ, source, folder / source.name]
        assert subprocess.check_output(command, text=True).split() == ["200", "200", "True"]
        assert len(list(folder.iterdir())) == len(files)
