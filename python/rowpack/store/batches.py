"""The store's queue of unfinished batch work: packs that wait, and batches that are out.

A pack carries its own keys and prompts, so its reply finds the right rows whatever has become of
the table. It leaves the queue in the same transaction that records its reply.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

from rowpack.exchange import Failure, Reply, Request, compact
from rowpack.packing.answers import AnswerType, stored_answer_type
from rowpack.packing.rows import Pack, Rows
from rowpack.packing.step import Step
from rowpack.packing.wires import Wires, choose_wires
from rowpack.providers.batches.api import Submission
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects.common import RequestSettings
from rowpack.providers.ledger import Ledger
from rowpack.providers.model import Model
from rowpack.providers.prices import Price
from rowpack.store.spellings import (
    KEY_BYTES,
    PRICE,
    in_order,
    read_request,
    spell_request,
    spelled,
    split_keys,
)
from rowpack.store.sqlite import SqliteStore

#: The position of a row that has left the table, or has its answer from elsewhere.
GONE = -1
#: Packs that are read, or changed in one transaction, at a time.
PAGE_PACKS = 200


class QueuedRow(NamedTuple):
    key: bytes
    prompt: str
    #: Its position in the table, or `GONE`.
    position: int


@dataclass(slots=True)
class QueuedPack:
    """A pack as the queue keeps it."""

    name: str
    depth: int
    depth_limit: int
    rows: list[QueuedRow]
    #: Whether its rows have yet to be in any wave.
    is_fresh: bool = False
    #: Waves in which it got no reply.
    tries: int = 0
    #: Its rows' system text, where that has fields.
    system: str | None = None
    #: Once it is in a batch: its line from 1, its request, and the most that this can cost.
    line: int = 0
    request: str = ""
    worst: float | None = None
    id: int = 0

    @classmethod
    def of(cls, pack: Pack, rows: list[QueuedRow], system: str | None) -> "QueuedPack":
        return cls(pack.id, pack.depth, pack.depth_limit, rows, system=system)

    @property
    def as_pack(self) -> Pack:
        """Its rows are known by their positions in `rows`."""
        return Pack(self.name, tuple(range(len(self.rows))), self.depth, self.depth_limit)


def rows_of(packs: Iterable[QueuedPack]) -> Rows:
    """These packs' rows, each pack a group."""
    rows: list[QueuedRow] = []
    groups, systems = [], list[str | None]()
    for pack in packs:
        groups.append(range(len(rows), len(rows) + len(pack.rows)))
        rows += pack.rows
        systems += [pack.system] * len(pack.rows)
    keys, positions = [row.key for row in rows], [max(row.position, 0) for row in rows]
    prompts = [row.prompt for row in rows]
    return replace(Rows.of(prompts, keys, positions), groups=groups, systems=systems)


@dataclass(slots=True)
class Batch:
    """A provider's batch, from before it is created until its last line is recorded."""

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
    def submission(self) -> Submission:
        return Submission(self.label, self.requests, self.sent_at or 0.0, self.file)

    @property
    def name(self) -> str:
        return self.remote or self.label


@dataclass(slots=True)
class Learned:
    """What a run's earlier waves showed of the provider, for the process that sends the next."""

    #: The bytes that the provider's queue takes at once, if it has refused any.
    room: int | None = None
    #: The backend's settings that a refusal has changed.
    settings: dict[str, Any] = field(default_factory=dict)
    #: The most that requests whose replies were lost may have cost.
    unsure: float = 0.0
    #: By model, whether it has followed the cheapest wire.
    follows: dict[str, bool] = field(default_factory=dict)


class QueueSize(NamedTuple):
    packs: int
    rows: int
    fresh_packs: int


_BATCH_COLUMNS = (
    "id, run, job, label, about, ahead, bytes, requests, sent_at, file, remote, word, done, "
    "stalled_at, is_cancelled"
)
_PACKS = (
    "SELECT name, depth, depth_limit, keys, prompts, positions, is_fresh, tries, system, line, "
    "request, worst, id FROM packs"
)
_WAITING = "batch IS NULL AND job = ?"


class BatchQueue:
    def __init__(self, store: SqliteStore) -> None:
        self.store, self.database, self._rows = store, store.database, store.database.rows

    def add(self, job: str, pack: QueuedPack) -> int | None:
        """Have a pack wait for the next wave, less any rows that are gone. Returns its new id."""
        rows = [row for row in pack.rows if row.position != GONE]
        if not rows:
            return None
        keys, prompts, positions = zip(*rows, strict=True)
        return self.database.insert(
            "INSERT INTO packs (job, name, depth, depth_limit, is_fresh, tries, wanted, keys, "
            "positions, prompts, system) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(job, pack.name, pack.depth, pack.depth_limit, pack.is_fresh, pack.tries),
            *(len(rows), b"".join(keys), compact(positions), compact(prompts), pack.system),
        )

    def remove(self, pack: QueuedPack) -> None:
        self._rows("DELETE FROM packs WHERE id = ?", pack.id)

    def move(self, pack: QueuedPack, positions: Sequence[int]) -> None:
        """Say where a pack's rows now are in the table."""
        wanted = sum(position != GONE for position in positions)
        update = "UPDATE packs SET positions = ?, wanted = ? WHERE id = ?"
        self._rows(update, compact(positions), wanted, pack.id)

    def assign(self, pack: QueuedPack, batch: Batch, request: Request, worst: float | None) -> None:
        """Make a pack the batch's last line."""
        messages = spell_request(request, self.store.intern)
        stored = f"[{request.answer_tokens},{request.max_tokens or 0},{messages}]"
        update = "UPDATE packs SET batch = ?, line = ?, request = ?, worst = ? WHERE id = ?"
        self._rows(update, batch.id, batch.requests, stored, worst, pack.id)

    def request(self, pack: QueuedPack) -> Request:
        """What a pack was sent as."""
        answer_tokens, limit, messages = json.loads(pack.request)
        request = read_request(messages, self.store.text)
        return replace(request, answer_tokens=answer_tokens, max_tokens=limit or None)

    def waiting(self, job: str) -> Iterator[list[QueuedPack]]:
        return self._pages(_WAITING, job, "id")

    def retries(self, job: str) -> Iterator[list[QueuedPack]]:
        """The waiting packs whose rows have been in a wave."""
        return self._pages(f"{_WAITING} AND NOT is_fresh", job, "id")

    def prune(self, job: str) -> None:
        """Take the rows that are gone out of the waiting packs."""
        for page in self._pages(f"{_WAITING} AND wanted * {KEY_BYTES} < length(keys)", job, "id"):
            with self.database.transaction():
                for pack in page:
                    self.add(job, pack)
                    self.remove(pack)

    def packs_in(self, batch: Batch) -> Iterator[list[QueuedPack]]:
        return self._pages("batch = ?", batch.id, "line")

    def at_line(self, batch: Batch, line: int) -> QueuedPack | None:
        found = self._rows(f"{_PACKS} WHERE batch = ? AND line = ?", batch.id, line)
        return self._pack(found[0]) if found else None

    def lines_in(self, batch: Batch) -> list[int]:
        return [line for (line,) in self._rows("SELECT line FROM packs WHERE batch = ?", batch.id)]

    def count_waiting(self, job: str) -> QueueSize:
        return self._count(_WAITING, job)

    def count_in(self, batch: Batch) -> QueueSize:
        return self._count("batch = ?", batch.id)

    def drop_waiting(self, job: str | None = None, *, only_fresh: bool = False) -> None:
        """Nothing is lost by this: rows with no outcome are packed anew by the next run."""
        test = "batch IS NULL AND job = coalesce(?, job) AND is_fresh >= ?"
        self._rows(f"DELETE FROM packs WHERE {test}", job, only_fresh)

    def last_number(self, run: int) -> int:
        """The highest number that a pack's name starts with."""
        called = self._rows("SELECT max(CAST(pack AS INTEGER)) FROM calls WHERE run = ?", run)
        queued = self._rows("SELECT max(CAST(name AS INTEGER)) FROM packs")
        return int(max(called[0][0] or 0, queued[0][0] or 0))

    def resume_cap(self, cap: Ledger, run: int, job: str) -> None:
        """Give a cap the run's figures: its calls at their cost, and what is out at its worst."""
        worst, unbounded = self._rows(
            "SELECT total(worst), total(worst IS NULL) FROM packs "
            "WHERE batch IN (SELECT id FROM batches WHERE job = ?)",
            job,
        )[0]
        spent, most_thinking = self._rows(
            "SELECT total(cost), max(iif(reply = '', output_tokens, reasoning_tokens)) "
            "FILTER (WHERE failure IS NULL) FROM calls WHERE run = ?",
            run,
        )[0]
        cap.resume(spent, self.learned(run).unsure, math.inf if unbounded else worst, most_thinking)

    def failures(self, run: int) -> Iterator[tuple[Failure | None, int]]:
        """How each of a run's calls failed, if it did, and the size of its pack."""
        query = "SELECT failure, error, status, code, size FROM calls WHERE run = ? ORDER BY id"
        for kind, message, status, code, size in self.database.stream(query, run):
            yield (Failure(kind, message, status, code) if kind else None), size

    def reply_if_none_answered(self, job: str) -> Reply | None:
        """The latest reply of a job whose runs have had replies, and not one answer."""
        query = (
            "SELECT verdicts, reply FROM calls WHERE failure IS NULL "
            "AND run IN (SELECT id FROM runs WHERE job = ?) ORDER BY id"
        )
        latest = None
        for verdicts, text in self.database.stream(query, job):
            if any(type(verdict) is str for verdict in json.loads(verdicts)):
                return None
            latest = Reply(text or "")
        return latest

    def step_in_hand(self, job: str) -> str:
        """The key suffix of the step that a job's packs belong to. The queue holds one step's."""
        found = self._rows("SELECT suffix FROM steps_in_hand WHERE job = ?", job)
        return str(found[0][0]) if found else ""

    def take_step_in_hand(self, run: int, job: str, suffix: str) -> None:
        if suffix != self.step_in_hand(job):
            self._rows("REPLACE INTO steps_in_hand VALUES (?, ?)", job, suffix)
            # What was learnt of one model's settings need not hold for the next.
            self.save_learned(run, replace(self.learned(run), settings={}))

    def batches(self, job: str | None = None) -> list[Batch]:
        query = f"SELECT {_BATCH_COLUMNS} FROM batches WHERE job = coalesce(?, job)"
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
        values = [
            json.dumps(each, default=str) if isinstance(each, dict) else each
            for each in astuple(batch)
        ]
        marks = ", ".join("?" * len(values))
        self._rows(f"REPLACE INTO batches ({_BATCH_COLUMNS}) VALUES ({marks})", *values)

    def close(self, batch: Batch) -> None:
        """Forget a batch. Any packs that are still in it wait for the next wave."""
        with self.database.transaction():
            self._rows("UPDATE packs SET batch = NULL WHERE batch = ?", batch.id)
            self._rows("DELETE FROM batches WHERE id = ?", batch.id)

    def learned(self, run: int) -> Learned:
        query = "SELECT room, settings, unsure, follows FROM lessons WHERE run = ?"
        for room, settings, unsure, follows in self._rows(query, run):
            return Learned(room, json.loads(settings), unsure, json.loads(follows))
        return Learned()

    def save_learned(self, run: int, learned: Learned) -> None:
        row = (run, learned.room, json.dumps(learned.settings), learned.unsure)
        self._rows("REPLACE INTO lessons VALUES (?, ?, ?, ?, ?)", *row, json.dumps(learned.follows))

    def _count(self, test: str, value: object) -> QueueSize:
        query = f"SELECT count(*), total(wanted), total(is_fresh) FROM packs WHERE {test}"
        return QueueSize(*map(int, self._rows(query, value)[0]))

    def _pages(self, test: str, value: object, order: str) -> Iterator[list[QueuedPack]]:
        """A few packs at a time. The caller may change the queue between pages."""
        query, last = (
            f"{_PACKS} WHERE {test} AND {order} > ? ORDER BY {order} LIMIT {PAGE_PACKS}",
            0,
        )
        while page := [self._pack(row) for row in self._rows(query, value, last)]:
            last = getattr(page[-1], order)
            yield page

    def _pack(self, row: Sequence[Any]) -> QueuedPack:
        name, depth, limit, keys, prompts, positions, *rest = row
        try:
            parts = zip(split_keys(keys), json.loads(prompts), json.loads(positions), strict=True)
            return QueuedPack(name, depth, limit, [QueuedRow(*part) for part in parts], *rest)
        except (ValueError, TypeError):
            raise self.database.damaged(f"pack {name} cannot be read") from None


def describe_batch(step: Step, backend: ChatBackend) -> dict[str, Any]:
    """A batch's `about`. No key may ever be in it, so only the headers that name an account are."""
    model, identity = backend.model, step.answer_type.identity()
    is_restorable = type(stored_answer_type(identity)) is type(step.answer_type)
    return {
        "address": {
            "name": model.label,
            "base_url": model.base_url,
            "dialect": model.dialect,
            "key_env": model.key_env,
            "allow_http": model.allow_http,
            "timeout": model.timeout,
            "headers": {
                n: v
                for n, v in (model.headers or {}).items()
                if n in backend.provider.account_headers
            },
        },
        "price": spelled(model.price, PRICE) if isinstance(model.price, Price) else model.price,
        "settings": spell_settings(backend.settings),
        "format": identity if is_restorable else None,
        "renumber_guard": bool(step.renumber_guard),
        "echo": bool(step.wires.packed.echo),
        "wire": step.wires.packed.name,
    }


def model_of(batch: Batch, key_env: str | None) -> Model:
    price = batch.about["price"]
    price = Price(*in_order(price, PRICE)) if isinstance(price, dict) else price
    address = batch.about["address"] | ({"key_env": key_env} if key_env else {})
    return Model(**address, price=price)  # released arguments, so their names cannot change


def wires_of(batch: Batch, answer_type: AnswerType) -> Wires:
    """The wires that a batch was sent in."""
    return choose_wires(answer_type, echo=batch.about["echo"], name=batch.about["wire"])


def spell_settings(settings: RequestSettings) -> dict[str, Any]:
    """The settings that a refusal can change."""
    return {
        "limit_field": settings.limit_field,
        "structured": settings.structured,
        "thinking_room": settings.thinking_room,
        "most_output": settings.most_output,
        "default_limit": settings.default_limit,
        "cache_marks": settings.cache_marks,
    }


def with_settings(settings: RequestSettings, stored: Mapping[str, Any]) -> RequestSettings:
    whole = {**spell_settings(settings), **stored}
    return replace(
        settings,
        limit_field=whole["limit_field"],
        structured=whole["structured"],
        thinking_room=whole["thinking_room"],
        most_output=whole["most_output"],
        default_limit=whole["default_limit"],
        cache_marks=whole["cache_marks"],
    )
