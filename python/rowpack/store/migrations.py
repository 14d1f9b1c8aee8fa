"""A store's tables, and all of their history. Every other module sees only today's form.

A released migration never changes: append a new one.
"""

import json
import re
import sqlite3
from collections.abc import Callable, Container, Iterator
from typing import Any

from rowpack.packing.template import Pattern
from rowpack.providers.masking import without_secrets
from rowpack.store.spellings import FIELD_MARK, fingerprint, served_by
from rowpack.store.subjects import Subject, subjects_of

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

_SECOND = """
-- Each way in which a job has been asked, and the fingerprint that its rows' keys are made from.
CREATE TABLE jobs (id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, settings TEXT NOT NULL);
-- Reviews; store/reviews.py explains them. Subjects in one `pool` share their checks.
CREATE TABLE subjects (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, type TEXT NOT NULL, prompt TEXT NOT NULL,
    pool TEXT NOT NULL
);
CREATE TABLE checks (
    subject TEXT NOT NULL, row TEXT NOT NULL, coder TEXT NOT NULL, columns TEXT NOT NULL,
    value TEXT NOT NULL, PRIMARY KEY (subject, row, coder)
);
CREATE TABLE draws (
    run INTEGER NOT NULL, columns TEXT NOT NULL, rate REAL NOT NULL, population BLOB NOT NULL,
    PRIMARY KEY (run, rate)
);
CREATE TABLE files (key BLOB PRIMARY KEY, hash TEXT NOT NULL) WITHOUT ROWID;
-- What was written under each file name, so that an unchanged output is known on any machine.
CREATE TABLE outputs (name TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (name, digest));
-- As JSON: each stage's set-up by its name, how the run ended, and its wires and version.
ALTER TABLE runs ADD stages TEXT NOT NULL DEFAULT '{}';
ALTER TABLE runs ADD ending TEXT;
ALTER TABLE runs ADD method TEXT;
-- Runs are in the order of their turns, and then of their ids. A batch run takes several.
ALTER TABLE runs ADD turn INTEGER NOT NULL DEFAULT 0;
-- The key suffixes under which a run may have stored a row's answers.
ALTER TABLE runs ADD suffixes TEXT NOT NULL DEFAULT '[]';
-- `chunks` now also keeps the rows of earlier runs that no later one had. `faults` is a JSON list
-- of [row, reason, detail], for rows that fail unasked.
ALTER TABLE chunks ADD faults TEXT NOT NULL DEFAULT '[]';
-- What the checks have ruled of a job's packs: see `Ruling`.
CREATE TABLE rulings (
    job TEXT NOT NULL, kind TEXT NOT NULL, run INTEGER NOT NULL, number INTEGER NOT NULL
);
-- A student's rows to learn from, and its guesses. store/guesses.py explains the columns.
CREATE TABLE taught (
    key BLOB NOT NULL, course TEXT NOT NULL, wave INTEGER NOT NULL, PRIMARY KEY (key, course)
) WITHOUT ROWID;
CREATE TABLE guesses (
    key BLOB NOT NULL, course TEXT NOT NULL, test INTEGER NOT NULL, copies INTEGER NOT NULL,
    label TEXT, sureness REAL NOT NULL, draws INTEGER NOT NULL, passes INTEGER NOT NULL,
    PRIMARY KEY (key, course)
) WITHOUT ROWID;
-- The model as the provider named it.
ALTER TABLE calls ADD served TEXT;
-- As JSON, for each slot, each typed field's probability.
ALTER TABLE calls ADD sureness TEXT;
-- The system text of a pack's rows, where it has fields.
ALTER TABLE packs ADD system TEXT;
-- By model, whether it has followed the cheapest wire.
ALTER TABLE lessons ADD follows TEXT NOT NULL DEFAULT '{}';
-- The key suffix of the step that a job's packs belong to. The queue holds one step's.
CREATE TABLE steps_in_hand (job TEXT PRIMARY KEY, suffix TEXT NOT NULL);
"""
_BRACED = re.compile(r'\{([^{}"\r\n]+)\}')
_REQUESTS_READ = 5


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Bring a store up from `version`. Each step happens whole or not at all."""
    for number, (script, move_data) in enumerate(MIGRATIONS[version:], start=version + 1):
        marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN IMMEDIATE; {script}; {marks}")
        with db:  # commits, or rolls back
            move_data(db)


def _to_second(db: sqlite3.Connection) -> None:
    db.create_function("served_by", 1, served_by)
    db.execute("UPDATE calls SET served = served_by(raw) WHERE raw IS NOT NULL AND failure IS NULL")
    _fill_runs(db)
    _fill_checks(db)
    _fill_from_reports(db)
    _fill_batches(db)


def _fill_runs(db: sqlite3.Connection) -> None:
    used = {run for (run,) in db.execute("SELECT run FROM calls UNION SELECT run FROM batches")}
    jobs: dict[tuple[str, str], None] = {}
    runs = db.execute("SELECT id, job, settings, layout FROM runs ORDER BY id").fetchall()
    for run, job, settings, layout in runs:
        settings, layout = (
            completed(json.loads(settings), _in_requests(db, job)),
            json.loads(layout),
        )
        if run in used:
            ways = [settings, *_with_single_braces(settings)]
            jobs.update(((job, json.dumps(each)), None) for each in ways)
        votes, escalation = layout.pop("votes", 1), layout.pop("escalation", None)
        layout.pop("has_corrections", None)
        layout = {"marks_cut": False, "truth": None, "keeps_others": False} | layout
        parts = settings.get("parts", 1)
        stages: dict[str, Any] = {"ask": {"parts": parts}}
        suffixes = ["audit", "tie", *(f"part {part}" for part in range(1, parts))]
        suffixes += [f"vote {vote}" for vote in range(1, votes)]
        if votes > 1:
            stages["votes"] = {"count": votes, "breaks_ties": not escalation}
        if escalation:
            stages["escalate"] = {"model": escalation[0], "suffix": escalation[1]}
            suffixes.append(escalation[1])
        stages |= {"scores": {}} | ({} if "questions" in settings else {"corrections": {}})
        db.execute(
            "UPDATE runs SET settings = ?, layout = ?, stages = ?, suffixes = ? WHERE id = ?",
            (*map(json.dumps, (settings, layout, stages, suffixes)), run),
        )
    db.executemany("INSERT INTO jobs (fingerprint, settings) VALUES (?, ?)", jobs)


def completed(settings: dict[str, Any], literal: Container[str] = ()) -> dict[str, Any]:
    """A job's settings as a release stored them, with what they now say besides.

    They spell a field and a literal brace alike. `literal` holds the braces known to be no field.
    """
    if "fields" in settings:
        return settings
    braced = dict.fromkeys(name for text in _templates(settings) for name in _BRACED.findall(text))
    likely = [name for name in braced if f"{{{name}}}" not in literal]
    guesses = [likely or list(braced), *([n for n in braced if n != other] for other in braced)]
    fields = next((g for g in guesses if _shape(settings, g) == settings.get("shape")), guesses[0])
    # A function's variables were kept beside the headers, and were null if they changed in a run.
    unkeyed = {} if "function" in settings["model"] else settings.get("unkeyed", {})
    known = {"fields": fields, "unkeyed": {k: v for k, v in unkeyed.items() if v is not None}}
    return {"shape": _shape(settings, fields)} | without_secrets(settings) | known


def _templates(settings: dict[str, Any]) -> list[str]:
    if "messages" in settings:
        return [text for _, *texts in settings["messages"] for text in texts]
    return [settings["prompt"]]


def _shape(settings: dict[str, Any], fields: list[str]) -> str:
    numbers = {name: f"{{{FIELD_MARK}{n}{FIELD_MARK}}}" for n, name in enumerate(fields)}

    def numbered(text: str) -> str:
        return _BRACED.sub(lambda found: numbers.get(found[1], found[0]), text)

    if "messages" in settings:
        turns = [[role, *map(numbered, texts)] for role, *texts in settings["messages"]]
        return fingerprint({"messages": turns})
    return fingerprint({"prompt": numbered(settings["prompt"]), "system": settings["system"]})


def _in_requests(db: sqlite3.Connection, job: str) -> set[str]:
    """The braces that all of a job's first requests hold. A field would have been filled."""
    found = []
    for (request,) in db.execute(
        "SELECT request FROM calls WHERE request IS NOT NULL "
        "AND run IN (SELECT id FROM runs WHERE job = ?) LIMIT ?",
        (job, _REQUESTS_READ),
    ).fetchall():
        text = ""
        for message in json.loads(request)["messages"]:
            start = db.execute("SELECT text FROM texts WHERE id = ?", (message.get("start"),))
            text += "".join(shared for (shared,) in start) + message["content"]
        found.append({braced[0] for braced in _BRACED.finditer(text)})
    return set.intersection(*found) if found else set()


def _with_single_braces(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """System text with no field kept its doubled braces. The same argument now gives one."""
    if (system := settings.get("system")) and (single := str(Pattern.parse(system))) != system:
        changed = settings | {"system": single}
        yield changed | {"shape": _shape(changed, settings["fields"])}


def _fill_checks(db: sqlite3.Connection) -> None:
    """Corrections held for every job. They stay with those that have been run with them.

    Nothing recorded what their samples were drawn from, so they give no draws.
    """
    saved = dict(db.execute("SELECT run, data FROM reports WHERE kind = 'corrections'"))
    pools: dict[tuple[str, str], str] = {}
    earlier: dict[str, Any] = {}
    ways: list[list[Subject]] = []
    query = "SELECT id, purpose, settings, layout FROM runs ORDER BY id"
    for run, purpose, settings, layout in db.execute(query).fetchall() if saved else ():
        if purpose == "run" and "questions" not in (settings := json.loads(settings)):
            into = json.loads(layout)["into"]
            ways = [subjects_of(each, into) for each in (settings, *_with_single_braces(settings))]
        now = json.loads(saved[run]) if run in saved else earlier
        for subject in (each for way in ways for each in way) if now else ():
            pool = pools.setdefault((subject.name, subject.type), subject.id)
            db.execute("REPLACE INTO subjects VALUES (?, ?, ?, ?, ?)", (*subject, pool))
        for id, (columns, answer, _) in now.items():
            for subject in ways[0] if earlier.get(id) != now[id] else ():
                value = answer.get(subject.name, answer) if isinstance(answer, dict) else answer
                row = (subject.id, id, json.dumps(columns), json.dumps(value))
                db.execute("REPLACE INTO checks VALUES (?, ?, '', ?, ?)", row)
        earlier = now


def _fill_from_reports(db: sqlite3.Connection) -> None:
    """Only tunings and audits stay in `reports`."""
    query = "SELECT run, job, kind, data FROM reports JOIN runs ON run = id ORDER BY run"
    for run, job, kind, text in db.execute(query).fetchall():
        data = json.loads(text)
        if kind.startswith("output "):
            name = kind.removeprefix("output ")
            db.execute("REPLACE INTO outputs VALUES (?, ?)", (name, data["sha256"]))
        elif kind == "part":
            suffix = data.get("suffix", f"part {data['part']}" if data.get("part") else "")
            db.execute("REPLACE INTO steps_in_hand VALUES (?, ?)", (job, suffix))
        elif kind == "tune":
            kept = {name.removeprefix("_"): value for name, value in data.items()}
            update = "UPDATE reports SET data = ? WHERE run = ? AND kind = 'tune'"
            db.execute(update, (json.dumps(kept), run))
        elif kind in ("ending", "method"):
            kept = {name: value for name, value in data.items() if name not in ("run", "served")}
            db.execute(f"UPDATE runs SET {kind} = ? WHERE id = ?", (json.dumps(kept), run))
    db.execute("DELETE FROM reports WHERE kind NOT IN ('tune', 'audit')")


def _fill_batches(db: sqlite3.Connection) -> None:
    for batch, about in db.execute("SELECT id, about FROM batches").fetchall():
        about = {"wire": None} | json.loads(about)  # the wire then followed from the answer's type
        db.execute("UPDATE batches SET about = ? WHERE id = ?", (json.dumps(about), batch))
    for job, settings in dict(db.execute("SELECT job, settings FROM runs")).items():
        turns = (settings := json.loads(settings)).get("messages", ())
        if turns and all(role != "assistant" and len(texts) == 1 for role, *texts in turns):
            _split_prompts(db, job, settings)


def _split_prompts(db: sqlite3.Connection, job: str, settings: dict[str, Any]) -> None:
    """A row whose system text had fields was asked alone, and queued as its fields in JSON."""
    braced = re.compile(f"\\{{({'|'.join(map(re.escape, settings['fields']))})\\}}")

    def pattern(role: str) -> Pattern:
        texts = (text for whose, text in settings["messages"] if whose == role)
        pieces = braced.split("\n\n".join(texts))
        return Pattern(tuple(pieces[::2]), tuple(pieces[1::2]))

    system, user = pattern("system"), pattern("user")
    if not user.fields:
        return
    own = user.hoist()[1] if settings["hoist"] else user
    for pack, prompts in db.execute(
        "SELECT id, prompts FROM packs WHERE job = ?", (job,)
    ).fetchall():
        (values,) = map(json.loads, json.loads(prompts))
        row = (json.dumps([own.fill(values)]), system.fill(values), pack)
        db.execute("UPDATE packs SET prompts = ?, system = ? WHERE id = ?", row)


#: Each format's tables, and what moves the last format's data into them.
MIGRATIONS: list[tuple[str, Callable[[sqlite3.Connection], None]]] = [
    (_FIRST, lambda db: None),
    (_SECOND, _to_second),
]
