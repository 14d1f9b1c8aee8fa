"""How the tasks of a run take turns and share a cap, through files that are each written once.

There is no lock. A task writes what it wants, and then lists what others have written. Of two that
do so at once, at least one sees the other, and whoever sees a clash steps back. That needs only
that a listing shows every file already written, as on S3, GCS, Azure and HDFS.

    runs/RUN/started               the driver's mark
    runs/RUN/alive/ATTEMPT/N       a sign of life, every few seconds
    runs/RUN/spent/ATTEMPT_N_...   what an attempt has spent, and may still spend
    turns/NAME/RUN-ATTEMPT-UNIQUE  who asks a chunk's rows; with `.ended`, who did

The files are empty. Their names say it all, so one listing reads them, and none is ever half there.
"""

import itertools
import math
import random
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rowpack import limits
from rowpack.errors import StoreError
from rowpack.providers.accounts import Account, Overdrawn
from rowpack.storage import AnyPath, cause_of, entries, write_once

#: Where a store must be.
SHARED = "an address such as s3://bucket/folder, or a folder that is mounted on every machine"
_ENDED = ".ended"
_TURN = re.compile(r"(?P<run>\w+)-(?P<attempt>\w+)-\w+")
# An attempt takes more of the cap than it needs, so that few requests wait for the storage. Only
# this share of what is left, since others need some too, and a killed attempt's part is lost.
_SHARE_TAKEN_AHEAD = 1 / 16
_TIMES_NEEDED = 3


def new_name() -> str:
    """For a run, an attempt or a file."""
    return secrets.token_hex(6)


@contextmanager
def explained(folder: AnyPath) -> Iterator[None]:
    try:
        yield
    except (OSError, NotImplementedError) as error:
        cure = " It must be writable, with free space." * isinstance(folder, Path)
        raise StoreError(
            f"Cannot use the store {folder}: {cause_of(error, folder)}.{cure} Answers saved there "
            "are not asked again."
        ) from None


def start_run(folder: AnyPath, run: str) -> None:
    with explained(folder):
        write_once(folder / "runs" / run / "started")


class Repeater:
    """Calls a function every few seconds, in a thread. One that fails is just called again."""

    def __init__(self, function: Callable[[], None], seconds: float) -> None:
        def repeat() -> None:
            while not self._closed.wait(seconds):
                with suppress(OSError):
                    function()

        self._closed = threading.Event()
        self._thread = threading.Thread(target=repeat, name="rowpack", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


class TaskAttempt:
    """One attempt at a task, which others can tell from a killed one until it is closed."""

    def __init__(self, folder: AnyPath, run: str) -> None:
        self.folder, self.run, self.name = folder, run, new_name()
        self._beats = itertools.count()
        with explained(folder):
            # A folder of its own would lose the answers, and multiply the cap.
            if not (folder / "runs" / run / "started").exists():
                raise StoreError(
                    f"This executor does not see what the driver wrote in {folder}. store must be "
                    f"{SHARED}."
                )
            self._beat()
        self._heart = Repeater(self._beat, limits.HEARTBEAT_SECONDS)

    def close(self) -> None:
        self._heart.close()

    def sees_alive(self, run: str, attempt: str) -> bool:
        """Both times are the storage's own, so the machines' clocks do not matter."""
        beats = entries(self._beats_of(run, attempt))
        if not (last := max(beats, key=lambda beat: beat.name, default=None)):
            return False
        if time.monotonic() - self._beaten_at > limits.SILENCE_SECONDS:
            self._beat()  # raises if the storage no longer takes them
        return self._last_beat.stat().st_mtime - last.stat().st_mtime < limits.SILENCE_SECONDS

    @contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Waits while another living attempt, of any run, has a turn of that name."""
        folder = self.folder / "turns" / name
        with explained(self.folder):
            while True:
                write_once(folder / (own := f"{self.run}-{self.name}-{new_name()}"))
                if not self._is_taken(folder):
                    break
                write_once(folder / f"{own}{_ENDED}")
                time.sleep(_pause())
                while self._is_taken(folder):
                    time.sleep(_pause())
        try:
            yield
        finally:
            with suppress(OSError):  # others then wait until this attempt falls silent
                write_once(folder / f"{own}{_ENDED}")

    def _is_taken(self, folder: AnyPath) -> bool:
        names = {file.name for file in entries(folder)}
        takers = (_TURN.fullmatch(name) for name in names if f"{name}{_ENDED}" not in names)
        return any(
            taker["attempt"] != self.name and self.sees_alive(taker["run"], taker["attempt"])
            for taker in takers
            if taker
        )

    def _beat(self) -> None:
        write_once(beat := self._beats_of(self.run, self.name) / f"{next(self._beats):09}")
        self._last_beat, self._beaten_at = beat, time.monotonic()

    def _beats_of(self, run: str, attempt: str) -> AnyPath:
        return self.folder / "runs" / run / "alive" / attempt


class _Sums(NamedTuple):
    """Another attempt's dollars."""

    spent: float
    unsure: float
    reserved: float


class FolderAccount(Account):
    """One attempt's view of a cap that a run's attempts share. Use it from one thread.

    An attempt spends only what it has first claimed, so a killed one's claim stays counted.
    `spent` and `unsure` are for the whole run, as last seen.
    """

    def __init__(self, attempt: TaskAttempt) -> None:
        super().__init__()
        self._attempt, self._folder = attempt, attempt.folder / "runs" / attempt.run / "spent"
        self._own, self._others = Account(), dict[str, _Sums]()
        #: The most that `_own` may come to, and whether others think that it may still grow.
        self._claim, self._is_claiming = 0.0, False
        self._killed: list[str] = []
        self._posts = itertools.count()
        self._next_look = 0.0

    def reserve(self, dollars: float, max_cost: float) -> bool:
        if dollars and (needed := self._own.total + dollars) > self._claim:
            if time.monotonic() < self._next_look:
                return False
            with explained(self._attempt.folder):
                sized_for = self.total
                if not self._claim_up_to(needed, max_cost):
                    # With news of the others' spending, the cap may make the request smaller.
                    if not self._may_wait() and self.total == sized_for:
                        raise Overdrawn
                    self._next_look = time.monotonic() + _pause()
                    return False
        return self._own.reserve(dollars, math.inf)

    def settle(self, reserved: float, cost: float | None) -> None:
        self._own.settle(reserved, cost)
        self._add_up()

    def flush(self) -> None:
        """Give back the unspent part of the claim."""
        if self._is_claiming and not self._own.open:
            self._claim = self._own.reserved = 0.0
            with suppress(OSError):  # it then stays claimed, which is safe
                self._post(0.0)

    def _claim_up_to(self, needed: float, max_cost: float) -> bool:
        if (left := max_cost - self._look() - needed) < 0:
            return False
        claim = needed + min(_TIMES_NEEDED * needed, _SHARE_TAKEN_AHEAD * left)
        self._post(claim)
        if self._look() + claim > max_cost:
            self._post(self._claim)
            return False
        self._claim = claim
        return True

    def _may_wait(self) -> bool:
        """Whether any claim may yet shrink. Whoever waits holds none, so two never both wait."""
        if self._own.open:
            return True
        self.flush()
        claiming = [name for name, each in self._others.items() if each.reserved]
        if any(self._attempt.sees_alive(self._attempt.run, name) for name in claiming):
            return True
        self._killed = claiming
        self._add_up()
        return False

    def _post(self, claim: float) -> None:
        own = self._own
        sums = (own.spent, own.unsure, max(claim - own.spent - own.unsure, 0.0))
        self._is_claiming = True
        write_once(
            self._folder / "_".join(map(str, (self._attempt.name, next(self._posts), *sums)))
        )
        self._is_claiming = claim > 0

    def _look(self) -> float:
        """The most that the other attempts have spent or may spend."""
        posts = []
        for file in entries(self._folder):
            with suppress(ValueError):
                attempt, number, spent, unsure, reserved = file.name.split("_")
                posts.append((int(number), attempt, float(spent), float(unsure), float(reserved)))
        own = self._attempt.name
        self._others = {name: _Sums(*sums) for _, name, *sums in sorted(posts) if name != own}
        self._add_up()
        return math.fsum(map(sum, self._others.values()))

    def _add_up(self) -> None:
        accounts: list[Account | _Sums] = [self._own, *self._others.values()]
        self.spent = math.fsum(each.spent for each in accounts)
        lost = [self._others[name].reserved for name in self._killed]
        self.unsure = math.fsum([*(each.unsure for each in accounts), *lost])


def _pause() -> float:
    """Uneven, so that two who have clashed do not clash again."""
    return limits.LOOK_SECONDS * random.uniform(0.5, 1.5)
