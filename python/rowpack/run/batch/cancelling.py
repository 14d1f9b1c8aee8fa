"""Cancelling a store's batches, from the store alone. What they have finished is saved."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rowpack import limits
from rowpack.checks import check_switch
from rowpack.errors import ArgumentError, ArgumentTypeError, ProviderError, RunStopped, StoreError
from rowpack.exchange import Reply
from rowpack.packing.answers import stored_answer_type
from rowpack.packing.reading import judge
from rowpack.packing.sureness import sureness
from rowpack.packing.wires import Wires
from rowpack.providers.allowing import require_allowed
from rowpack.providers.batches import batch_api
from rowpack.providers.batches.api import BatchApi, BatchFault, BatchStatus, Phase
from rowpack.providers.chat import ChatBackend
from rowpack.providers.model import Model
from rowpack.run.batch.collecting import NoResults, collect, find_lost, look, pauses
from rowpack.store.batches import Batch, BatchQueue, QueuedPack, model_of, rows_of, wires_of
from rowpack.store.database import Database
from rowpack.store.records import Call
from rowpack.store.sqlite import SqliteStore, open_store

_SECONDS_BETWEEN_CHECKS = 0.25

_HANDOVER_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Cancellation:
    #: The job's own model, for a key or headers that no environment variable holds.
    model: Model | None = None
    key_env: str | None = None
    wait: bool = False
    #: Give up the batches that cannot be collected now.
    forget: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model | None):
            raise ArgumentTypeError("model is the job's own rowpack.Model, or is left out.")
        check_switch(self.wait, "wait")
        check_switch(self.forget, "forget")


async def cancel(path: Path, how: Cancellation) -> int:
    """The number of batches that are cancelled."""
    if not await _take_over(path):
        return 0
    with open_store(path, write=True) as store:
        queue = BatchQueue(store)
        out = queue.out()
        async with _opened(out, how) as apis:
            await _Canceller(store, apis, how).run(out)
        return len(out) - sum(not batch.is_cancelled for batch in queue.out())


async def _take_over(path: Path) -> bool:
    """Whether there is anything to cancel. If so, a run that waits for it is made to stop."""
    with open_store(path, write=False) as store:
        database = store.database
        if not (BatchQueue(store).batches() or store.runs.all(state="pending")):
            return False
    file, deadline = cancel_file(database), time.monotonic() + _HANDOVER_SECONDS
    try:
        while database.is_in_use() and time.monotonic() < deadline:
            file.touch()
            await asyncio.sleep(0.1)
    except OSError as error:
        raise StoreError(f"Cannot write beside the store {path}: {error.strerror}.") from None
    finally:
        remove_cancel_file(file)
    return True


@asynccontextmanager
async def _opened(out: list[Batch], how: Cancellation) -> AsyncIterator[dict[int, BatchApi]]:
    async with AsyncExitStack() as cleanup:
        apis: dict[int, BatchApi] = {}
        models = {batch.id: _model(batch, how) for batch in out}
        if how.model and out and how.model not in models.values():
            raise ArgumentError(
                f"The store's batches were not sent to {how.model!r}. Give the job's own model."
            )
        for id, model in models.items():
            backend = ChatBackend(model)
            await backend.open()
            cleanup.push_async_callback(backend.close)
            apis[id] = batch_api(backend)
        yield apis


def _model(batch: Batch, how: Cancellation) -> Model:
    stored, given = model_of(batch, how.key_env), how.model
    is_same = given and (given.name, given.base_url) == (stored.name, stored.base_url)
    if given and is_same:
        return given
    if not how.key_env:  # a store may come from anyone
        require_allowed(stored.base_url, stored.key_env)
    return stored


class _Canceller:
    def __init__(self, store: SqliteStore, apis: dict[int, BatchApi], how: Cancellation) -> None:
        self._store, self._apis, self._how = store, apis, how
        self._queue = BatchQueue(store)
        self._fault: Exception | None = None

    async def run(self, out: list[Batch]) -> None:
        deadline, waits = time.monotonic() + limits.CANCEL_SECONDS, pauses()
        while out := [batch for batch in out if await self._is_winding_down(batch)]:
            if not self._how.wait and time.monotonic() >= deadline:
                break
            await asyncio.sleep(next(waits))
        self._end_runs()
        if self._fault:
            raise ProviderError(str(self._fault))

    async def _is_winding_down(self, batch: Batch) -> bool:
        """A fault with one batch must not leave the others running."""
        try:
            return await self._step(self._apis[batch.id], batch)
        except (BatchFault, RunStopped) as fault:
            if self._how.forget and not (isinstance(fault, BatchFault) and fault.is_passing):
                self._queue.close(batch)
            else:
                self._fault = self._fault or fault
            return False

    async def _step(self, api: BatchApi, batch: Batch) -> bool:
        queue = self._queue
        if batch.remote is None and not await find_lost(api, queue, batch):
            return False
        if batch.remote is None:  # it may be someone else's
            return self._leave(batch)
        status = await look(api, queue, batch)
        if status.phase is Phase.RUNNING and not batch.is_cancelled:
            status = await self._ask_to_cancel(api, batch)
        batch.is_cancelled = True
        queue.save(batch)
        if status.phase is Phase.RUNNING:
            return True
        # With no stored answer type, only the job itself can judge the replies.
        if status.phase is Phase.ENDED and batch.about["format"] is not None:
            wires = wires_of(batch, stored_answer_type(batch.about["format"]))
            with suppress(NoResults):
                await collect(
                    api, self._store, batch, status, lambda *line: self._save(batch, wires, *line)
                )
                queue.close(batch)
                return False
        return self._leave(batch) and status.phase is Phase.WRAPPING_UP

    async def _ask_to_cancel(self, api: BatchApi, batch: Batch) -> BatchStatus:
        try:
            await api.cancel(batch.name)
        except BatchFault:
            # It may have ended, or have been cancelled by other means, since the last look.
            status = await look(api, self._queue, batch)
            if status.phase is Phase.RUNNING and not status.word.startswith("cancel"):
                raise
            return status
        return await look(api, self._queue, batch)

    def _leave(self, batch: Batch) -> bool:
        """Whether a batch that cannot be collected now stays in the queue."""
        if self._how.forget:
            self._queue.close(batch)
        return not self._how.forget

    def _save(self, batch: Batch, wires: Wires, pack: QueuedPack, reply: Reply | None) -> None:
        """Only answers are verdicts here. Every other row is left for a later run to ask."""
        if reply is None or (reply.failure and not (reply.has_tokens)):
            return
        rows, guard = rows_of([pack]), batch.about["renumber_guard"]
        read = judge(wires, rows, pack.as_pack, reply, renumber_guard=guard).verdicts
        verdicts = [each if type(each) is str else None for each in read]
        row, request = rows.positions[0], self._queue.request(pack)
        call = Call(batch.run, "run", pack.name, row, rows.keys, verdicts, request, reply)
        self._store.record(call._replace(in_batch=True, sureness=sureness(wires, reply, verdicts)))

    def _end_runs(self) -> None:
        """A run goes on being pending only if a batch of it could not be cancelled."""
        going = {batch.run for batch in self._queue.out() if not batch.is_cancelled}
        self._queue.drop_waiting()
        for run in self._store.runs.all(state="pending"):
            if run.id not in going:
                self._store.runs.end(run.id, "stopped")


def cancel_file(database: Database) -> Path:
    """A file by which `cancel` asks a waiting run to let go of the store."""
    return database.beside("-cancel")


def remove_cancel_file(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


async def pause(seconds: float, file: Path) -> None:
    """Wait, unless `rowpack cancel` wants the store."""
    deadline = time.monotonic() + seconds
    while not file.exists():
        if (left := deadline - time.monotonic()) <= 0:
            return
        await asyncio.sleep(min(left, _SECONDS_BETWEEN_CHECKS))
    raise RunStopped("The run was cancelled with `rowpack cancel`.", "cancelled")
