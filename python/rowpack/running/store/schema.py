"""The store's tables. A released migration never changes: append a new one."""

import sqlite3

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
-- Providers' batch jobs, until they are collected. running/batch/book.py explains the columns.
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


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Bring a store up from `version`. Each step happens whole or not at all."""
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN IMMEDIATE; {script}; {marks} COMMIT;")
