"""The live transport: keeps a model's client busy with packs from a few chunks at a time."""

import asyncio
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from rowpack.errors import RunStopped, StoreError
from rowpack.exchange import Backend, Reply, Request
from rowpack.packing.breaker import PROBES, Breaker
from rowpack.packing.recovery import PackQueue
from rowpack.packing.rows import Chunks, Decision, Pack
from rowpack.packing.sizing import Sizer, sizer_for
from rowpack.packing.step import Step
from rowpack.providers.client import ModelClient, NotSent
from rowpack.providers.spending import SpendLimit
from rowpack.running.arguments import Options
from rowpack.running.transport import Recorder, Transport

# One slow call keeps its whole chunk in memory, so only so many are open at once.
_MOST_OPEN_CHUNKS = 8


class Live(Transport):
    """Keeps each model's client, and what each step has learnt of pack sizes, until closed."""

    def __init__(
        self, recorder: Recorder, options: Options, spend_limits: Sequence[SpendLimit]
    ) -> None:
        self.recorder = recorder
        self._options, self._spend_limits = options, spend_limits
        self._clients: dict[Backend, ModelClient] = {}
        self._sizer = cache(sizer_for)

    async def carry(self, step: Step, chunks: Chunks) -> bool:
        if step.backend not in self._clients:
            options = self._options
            self._clients[step.backend] = ModelClient(
                step.backend,
                concurrency=options.concurrency,
                rpm=options.rpm,
                tpm=options.tpm,
                retries=options.retries,
                spend_limits=self._spend_limits,
            )
        self.recorder.progress.start(step.title, chunks.count)
        client = self._clients[step.backend]
        await _Calls(step, chunks, self._sizer(step), client, self.recorder).run()
        return True

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()


class _RejectedCall(NamedTuple):
    queue: PackQueue
    pack: Pack
    request: Request
    reply: Reply


class _Calls:
    """One step's calls."""

    def __init__(
        self, step: Step, chunks: Chunks, sizer: Sizer, client: ModelClient, recorder: Recorder
    ) -> None:
        self._step, self._sizer, self._client, self._recorder = step, sizer, client, recorder
        self._chunks = iter(chunks)
        self._queues: list[PackQueue] = []
        #: The keys in those queues, which an equal row further on waits for.
        self._asking: set[bytes] = set()
        self._has_answers = False
        self._flying: set[asyncio.Task[None]] = set()
        self._landed = asyncio.Event()
        self._breaker = Breaker(first_doubt=1)
        #: Calls that wait until it is known whether their rows or the job are at fault.
        self._held: list[_RejectedCall] = []
        self._probes = 0
        #: What ends the run, to be raised once the requests in flight are in.
        self._stopped: BaseException | None = None

    async def run(self) -> None:
        while True:
            try:
                self._launch()
            except Exception as error:
                self._stop(error)
            if not self._flying:
                break
            try:
                await self._landed.wait()
            except asyncio.CancelledError as cancelled:
                self._interrupt(cancelled)
            self._landed.clear()
        for held in self._held:
            self._record(*held, Decision.none(held.pack))
        if self._stopped:
            raise self._stopped

    def _stop(self, error: BaseException) -> None:
        self._stopped = self._stopped or error
        self._client.stop()

    def _interrupt(self, cancelled: asyncio.CancelledError) -> None:
        """The first time, wait for what is paid for. The second time, drop it."""
        if isinstance(self._stopped, asyncio.CancelledError) or not self._client.attempts:
            for task in self._flying:
                task.cancel()
        else:
            words = "Stopping: saving the replies in flight. Ctrl-C again drops them."
            self._recorder.progress.say(words)
        self._stop(cancelled)
        self._stopped = cancelled

    def _launch(self) -> None:
        if self._held and not self._flying and not self._stopped:
            self._probe()
        while not (self._stopped or self._held) and len(self._flying) < self._client.window:
            if (found := self._next_pack()) is None:
                return
            self._send(*found)

    def _next_pack(self) -> tuple[PackQueue, Pack] | None:
        for queue in self._queues:
            if pack := queue.next_pack():
                return queue, pack
        self._queues = [queue for queue in self._queues if not queue.done]
        while len(self._queues) < _MOST_OPEN_CHUNKS and (rows := next(self._chunks, None)):
            rows = rows.without(self._asking) if self._asking else rows
            wanted = rows.wanted
            self._asking.update(map(rows.keys.__getitem__, wanted))
            self._has_answers |= rows.has_answers
            self._recorder.progress.advance(len(rows.keys) - len(wanted))
            queue = PackQueue(self._step, rows, self._sizer, self._recorder.pack_numbers)
            if pack := queue.next_pack():
                self._queues.append(queue)
                return queue, pack
        return None

    def _send(self, queue: PackQueue, pack: Pack, is_probe: bool = False) -> None:
        task = asyncio.create_task(self._ask(queue, pack, is_probe))
        self._flying.add(task)
        task.add_done_callback(self._land)

    def _land(self, task: asyncio.Task[None]) -> None:
        self._flying.discard(task)
        self._landed.set()
        if task.cancelled():
            self._stop(asyncio.CancelledError())
        elif (error := task.exception()) and not isinstance(error, NotSent):
            self._stop(error)
        elif fatal := self._client.fatal:
            self._stop(RunStopped(fatal.message, fatal.kind))

    async def _ask(self, queue: PackQueue, pack: Pack, is_probe: bool) -> None:
        request = self._step.request(queue.rows, pack.rows)
        reply = await self._client.call(request)
        failure, is_telling = reply.failure, pack.rows[0] not in queue.rows.failed_before
        self._breaker.see(failure, is_telling=is_telling, is_probe=is_probe)
        if failure and self._client.stopped:
            self._record(queue, pack, request, reply, Decision.none(pack))
        elif failure and self._breaker.doubts(failure):
            self._held.append(_RejectedCall(queue, pack, request, reply))
        else:
            self._record(queue, pack, request, reply, queue.settle(pack, reply))
            if self._held and not self._breaker.doubts(self._held[-1].reply.failure):
                self._release()
            if failure:
                self._breaker.check_reachable(failure)

    def _record(
        self, queue: PackQueue, pack: Pack, request: Request, reply: Reply, decision: Decision
    ) -> None:
        pairs = zip(pack.rows, decision.verdicts, strict=True)
        self._asking.difference_update([queue.rows.keys[r] for r, v in pairs if v is not None])
        try:
            self._recorder.record(self._step, queue.rows, pack, request, reply, decision)
        except StoreError as error:
            self._stop(error)

    def _probe(self) -> None:
        """Ask one more row alone. If a few such fail too, the job is at fault."""
        found = self._lone_row()
        if found is None and (self._breaker.has_succeeded or self._has_answers):
            self._release()
            return
        self._breaker.check_probes(PROBES if found else 0)
        assert found
        self._probes += 1
        self._send(*found, is_probe=True)

    def _lone_row(self) -> tuple[PackQueue, Pack] | None:
        packed = [held for held in self._held if len(held.pack.rows) > 1]
        turn = self._probes % max(len(packed), 1)
        for held in packed[turn:] + packed[:turn]:
            if pack := held.queue.probe_from(held.pack):
                return held.queue, pack
        return self._next_pack()

    def _release(self) -> None:
        released, self._held, self._probes = self._held, [], 0
        self._breaker.forget_probes()
        for held in released:
            self._record(*held, held.queue.settle(held.pack, held.reply))
