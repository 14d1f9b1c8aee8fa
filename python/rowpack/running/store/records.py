"""What a store holds, as Python values."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.exchange import Reply, Request
from rowpack.packing.rows import Verdict

KEY_BYTES = 16
#: The key of a row that is not asked, because its fields are empty.
SKIPPED = bytes(KEY_BYTES)
_FINE = (None, None, None, None)


def variant(key: bytes, name: str) -> bytes:
    """The key for asking the same question again, apart from its first answer."""
    return hashlib.sha256(key + name.encode()).digest()[:KEY_BYTES]


def split_keys(joined: bytes) -> list[bytes]:
    return [joined[at : at + KEY_BYTES] for at in range(0, len(joined), KEY_BYTES)]


class Exchange(NamedTuple):
    """A call as it is recorded."""

    #: `run`, `audit` or `tune`.
    purpose: str
    pack: str
    #: The table's row whose diagnostics show this call's spend.
    row: int
    keys: list[bytes]
    #: None for a row that the call left undecided.
    verdicts: Sequence[Verdict | None]
    request: Request
    reply: Reply
    batch: bool = False


class Call(NamedTuple):
    """What a row's diagnostics say of the call that decided it."""

    id: int
    run: int
    pack: str
    size: int
    finish: str
    response_id: str | None
    failure: str | None
    status: int | None
    code: str | None
    param: str | None

    @classmethod
    def of(cls, id: int, run: int, pack: str, size: int, reply: Reply) -> "Call":
        failure = reply.failure
        about = (failure.kind, failure.status, failure.code, failure.param) if failure else _FINE
        return cls(id, run, pack, size, reply.finish, reply.id, *about)


class Outcome(NamedTuple):
    verdict: Verdict
    call: Call
    #: The row's place in its pack, from 0.
    place: int

    def stands_in(self, run: int) -> bool:
        """An answer holds for every run. A failure is tried again by the next."""
        return type(self.verdict) is str or self.call.run == run


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive rows of a table, from row `start`, and their keys."""

    start: int
    rows: pa.Table
    keys: list[bytes]


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: int
    #: The fingerprint of `settings`.
    job: str
    settings: dict[str, Any]
    #: The fields of the run's `Layout`.
    layout: dict[str, Any]
    #: The model's name, as messages show it.
    model: str
    #: `running`, `pending`, `stopped` or `finished`.
    state: str
    started: float
