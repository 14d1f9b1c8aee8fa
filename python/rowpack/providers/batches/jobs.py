"""What is known of a batch job, in no provider's words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from rowpack.exchange import Failure, Reply

#: The failure code of a request that never ran, and so was not billed.
NOT_RUN = "not_run"


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that one job may hold, and the most jobs at once."""

    requests: int
    bytes: int
    jobs: int = 100


@dataclass(frozen=True, slots=True)
class Order:
    """What is saved before a job is created, so that the job can be found again."""

    #: Unique, and the start of each of its requests' ids.
    label: str
    requests: int
    #: Seconds since the epoch, by our clock.
    sent_at: float
    #: The uploaded file, where the provider takes one.
    file: str | None = None


class Phase(Enum):
    RUNNING = auto()
    #: The provider says that it has succeeded, but does not yet say where the results are.
    WRAPPING_UP = auto()
    ENDED = auto()


class Search(Enum):
    """How the search for a lost job can end, other than with its id."""

    ABSENT = auto()
    #: A running job may be ours; only its results will tell.
    UNSURE = auto()


@dataclass(frozen=True, slots=True)
class Status:
    id: str
    #: The provider's own word for the state, to show.
    word: str
    phase: Phase
    succeeded: int = 0
    failed: int = 0
    #: Why requests without a result line have none. None if each should have one.
    failure: Failure | None = None
    #: The lines, from 1, for which the provider rejected the whole file.
    rejected: Mapping[int, Failure] = field(default_factory=dict)
    #: Where the results are.
    files: tuple[str, ...] = ()
    inline: tuple[dict[str, Any], ...] = ()


def line_id(label: str, line: int) -> str:
    """A request's id. It holds the label, since Anthropic has nowhere else to put one."""
    return f"{label}-{line}"


def line_number(label: str, id: str) -> int | None:
    """The inverse of `line_id`; None for an id that is not this job's."""
    digits = id.removeprefix(f"{label}-")
    if digits.isascii() and digits.isdigit() and len(digits) < 10:
        return int(digits) if line_id(label, int(digits)) == id else None
    return None


def not_run(why: str) -> Failure:
    return Failure("server", f"the batch {why} before this request ran", code=NOT_RUN)


def failed(failure: Failure) -> Reply:
    return Reply(finish="other", failure=failure)
