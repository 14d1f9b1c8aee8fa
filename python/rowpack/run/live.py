"""The live transport: keeps a model's client busy with packs from a few chunks at a time."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from rowpack.errors import RunStopped, StoreError
from rowpack.exchange import Backend, Reply, Request
from rowpack.options import Options
from rowpack.packing.breaker import Breaker, symptom_of
from rowpack.packing.recovery import PackQueue, count_answers, row_errors
from rowpack.packing.rows import Chunks, Decision, Pack, Rows
from rowpack.packing.sizing import Sizer, sizer_for
from rowpack.packing.step import Step
from rowpack.providers.client import ModelClient, NotSent
from rowpack.providers.ledger import Ledger
from rowpack.run.recorder import Recorder, Transport, written

# One slow call keeps its whole chunk in memory, so only so many are open at once.
_MOST_OPEN_CHUNKS = 8
# Rows that the server has failed on time after time are not worth a long wait at each halving.
_RETRIES_OF_SUSPECTS = 1


class Live(Transport):
    """Keeps each model's client, and what each step has learnt from its replies, until closed."""

    def __init__(self, recorder: Recorder, options: Options, ledger: Ledger) -> None:
        self._recorder = recorder
        self._options, self._ledger = options, ledger
        self._clients: dict[Backend, ModelClient] = {}
        self._sizer = cache(self._new_sizer)
        self._breaker = cache(lambda step: Breaker(in_waves=False))

    async def carry(self, step: Step, chunks: Chunks) -> None:
        if step.backend not in self._clients:
            options = self._options
            self._clients[step.backend] = ModelClient(
                step.backend,
                concurrency=options.concurrency,
                rpm=options.rpm,
                tpm=options.tpm,
                retries=options.retries,
                ledger=self._ledger,
            )
        self._recorder.progress.start(step.title, chunks.count)
        client = self._clients[step.backend]
        sizer, breaker = partial(self._sizer, step), self._breaker(step)
        repeats = self._options.retries > 0
        await _Calls(step, chunks, sizer, breaker, client, self._recorder, repeats).run()

    def _new_sizer(self, step: Step) -> Sizer:
        sizer = sizer_for(step)
        if self._options.rpm:
            sizer.pack_whatever_it_costs()
        return sizer

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()


class _FailedCall(NamedTuple):
    queue: PackQueue
    pack: Pack
    request: Request
    reply: Reply
    #: How many calls had been sent by the time that it failed.
    sent: int


class _Calls:
    """One step's calls."""

    def __init__(
        self,
        step: Step,
        chunks: Chunks,
        sizer: Callable[[], Sizer],
        breaker: Breaker,
        client: ModelClient,
        recorder: Recorder,
        may_repeat: bool,
    ) -> None:
        self._step, self._get_sizer, self._client, self._recorder = step, sizer, client, recorder
        self._breaker, self._may_repeat = breaker, may_repeat
        breaker.unanswered += chunks.count
        self._chunks = iter(chunks)
        self._queues: list[PackQueue] = []
        #: The keys in those queues, which an equal row further on waits for.
        self._asking: set[bytes] = set()
        self._flying: set[asyncio.Task[None]] = set()
        self._landed = asyncio.Event()
        #: The calls sent so far, and the number of the last to be sent that got a reply.
        self._sent = self._last_replied = 0
        #: Calls that wait until it is known whether their rows or the job are at fault.
        self._held: list[_FailedCall] = []
        self._is_probing = False
        #: What ends the run, to be raised once the requests in flight are in.
        self._stopped: BaseException | None = None

    async def run(self) -> None:
        if not (rows := self._next_chunk()):
            return
        await self._client.meet()
        self._sizer = self._get_sizer()  # only now is the server's context window known
        self._queue(rows)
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
            self._record(*held[:-1], Decision.none(held.pack))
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
            with suppress(OSError):  # the terminal may be gone
                self._recorder.progress.say(words)
        self._stop(cancelled)
        self._stopped = cancelled

    def _launch(self) -> None:
        if self._is_probing and self._flying:
            return
        self._is_probing = False
        while not self._stopped:
            if not self._breaker.doubt:
                self._release([held for held in self._held if held.sent < self._last_replied])
            while (
                len(self._flying) < min(self._client.window, self._sizer.most_in_flight)
                and self._breaker.has_room(len(self._flying))
                and not self._stopped
                and (found := self._next_pack())
            ):
                self._send(*found)
            if self._flying or self._stopped or not (self._held or self._breaker.doubt):
                return
            if self._breaker.doubt:
                self._probe()
            else:
                self._release(self._held)
            if self._is_probing:
                return

    def _next_pack(self) -> tuple[PackQueue, Pack] | None:
        for queue in self._queues:
            if pack := queue.next_pack():
                return queue, pack
        while rows := self._next_chunk():
            if pack := (opened := self._queue(rows)).next_pack():
                return opened, pack
        return None

    def _next_chunk(self) -> Rows | None:
        """The next chunk that has rows to ask, if there is room for it."""
        self._queues = [queue for queue in self._queues if not queue.done]
        while len(self._queues) < _MOST_OPEN_CHUNKS and (rows := next(self._chunks, None)):
            rows = rows.without(self._asking) if self._asking else rows
            wanted = rows.wanted
            self._asking.update(map(rows.keys.__getitem__, wanted))
            self._breaker.has_answers |= rows.has_answers
            self._breaker.rows_after = rows.rows_after
            self._recorder.progress.advance(len(rows.keys) - len(wanted))
            self._breaker.unanswered -= len(rows.keys) - len(wanted)
            if rows.has_answers:
                self._breaker.answered += len(set(rows.keys)) - len(wanted)
            if wanted:
                return rows
        return None

    def _queue(self, rows: Rows) -> PackQueue:
        self._queues.append(PackQueue(self._step, rows, self._sizer, self._recorder.pack_numbers))
        return self._queues[-1]

    def _send(self, queue: PackQueue, pack: Pack) -> None:
        self._sent += 1
        task = asyncio.create_task(self._ask(queue, pack, self._sent))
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

    async def _ask(self, queue: PackQueue, pack: Pack, number: int) -> None:
        step, breaker = self._sizer.step, self._breaker
        request, unsent = written(step, queue.rows, pack.rows)
        if unsent:
            self._record(queue, pack, request, unsent, queue.settle(pack, unsent, step=step))
            return
        is_probe, is_outage = self._is_probing, self._is_probing and breaker.is_outage
        is_suspect = breaker.doubt == "server" if is_probe else pack.rows[0] in queue.suspects
        try:
            reply = await self._client.call(
                request,
                retries=_RETRIES_OF_SUSPECTS if is_suspect and not is_outage else None,
                is_outage=is_outage and breaker.has_many_rows_left,
            )
        except RunStopped as cap:
            self._stop(cap)  # it says what is spent, so no smaller request may slip in after it
            raise
        if self._client.was_rate_limited:
            self._sizer.pack_whatever_it_costs()
        failure, symptom = reply.failure, symptom_of(reply.failure)
        if failure and symptom != "unusable":
            is_telling = self._is_telling(queue, pack, number, symptom)
            breaker.see_failure(failure, is_telling=is_telling, is_probe=is_probe)
        is_doubted = symptom == "server" or (symptom == "rejected" and breaker.doubt)
        if failure and self._client.stopped:
            decision = Decision.none(pack)
        elif is_probe:
            decision = queue.settle_probe(pack, reply, step)
        elif is_doubted:
            self._held.append(_FailedCall(queue, pack, request, reply, self._sent))
            return
        else:
            decision = queue.settle(pack, reply, step=step)
        self._record(queue, pack, request, reply, decision)
        if symptom != "unusable":
            return
        self._last_replied = max(self._last_replied, number)
        if answers := count_answers(decision):
            breaker.see_answers(answers)
        else:
            why = row_errors(step, queue.rows, pack, reply)[0].detail
            is_telling = self._is_telling(queue, pack, number, symptom)
            breaker.see_unusable(reply, why, is_telling=is_telling, is_probe=is_probe)

    def _is_telling(self, queue: PackQueue, pack: Pack, number: int, symptom: str | None) -> bool:
        """Whether a call that brought nothing says anything about the job."""
        row, breaker = pack.rows[0], self._breaker
        if symptom == "server" and (row in queue.suspects or number < self._last_replied):
            return False
        if symptom == "unusable" and self._step.seeks_failures and len(pack.rows) > 1:
            return False  # sizes that fail are what a tuning looks for
        if row not in queue.rows.failed_before:
            return True
        return breaker.has_most_rows_left and (symptom == "server" or not breaker.answered)

    def _record(
        self, queue: PackQueue, pack: Pack, request: Request, reply: Reply, decision: Decision
    ) -> None:
        pairs = zip(pack.rows, decision.verdicts, strict=True)
        self._asking.difference_update([queue.rows.keys[r] for r, v in pairs if v is not None])
        try:
            self._recorder.record(self._sizer.step, queue.rows, pack, request, reply, decision)
        except StoreError as error:
            self._stop(error)

    def _probe(self) -> None:
        """Ask a few rows alone. If those have failed too, the job is at fault."""
        breaker = self._breaker
        breaker.check()
        wanted = breaker.probes_wanted
        # Bad rows come in stretches, so the next chunk is tried too.
        if sum(not queue.done for queue in self._queues) <= 1 and (rows := self._next_chunk()):
            self._queue(rows)
        for place, queue in enumerate(self._queues):
            held = (held.pack.rows for held in self._held if held.queue is queue)
            avoided = {rows[0] for rows in held if len(rows) == 1}
            if breaker.answered and breaker.doubt != "server":
                avoided |= queue.rows.failed_before
            for pack in queue.probes(wanted // (len(self._queues) - place), avoided):
                self._is_probing, wanted = True, wanted - 1
                self._send(queue, pack)
        if self._is_probing:
            return
        breaker.check_unprobed()
        breaker.let_go()
        self._release(self._held, is_server_up=False)

    def _release(self, released: list[_FailedCall], is_server_up: bool = True) -> None:
        """A pack that a working server failed on gets one more try, and is then split."""
        self._held = self._held[len(released) :]  # they are in the order in which they failed
        for queue, pack, request, reply, _ in released:
            is_suspect = is_server_up and symptom_of(reply.failure) == "server"
            if is_suspect and self._may_repeat and pack.rows[0] not in queue.suspects:
                decision = queue.repeat(pack)
            else:
                decision = queue.settle(pack, reply, is_suspect, self._sizer.step)
            if is_suspect:
                queue.suspects.update(pack.rows)
            self._record(queue, pack, request, reply, decision)
