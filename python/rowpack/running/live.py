"""Asking live: keeps the client busy with packs from a few windows' recovery machines."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rowpack.errors import RunStopped
from rowpack.exchange import Failure, Reply, Request
from rowpack.packing.recovery import PackQueue
from rowpack.packing.rows import Pack
from rowpack.packing.sizing import Sizer
from rowpack.providers.client import NotSent
from rowpack.running import breaker
from rowpack.running.session import Session
from rowpack.running.windows import Window

# One slow call keeps its whole window in memory, so only so many are open at once.
_MOST_OPEN_WINDOWS = 8


async def ask_live(session: Session, windows: Iterable[Window], sizer: Sizer) -> None:
    """Get a verdict for every row, or raise what stopped the run once nothing is in flight."""
    await _Live(session, windows, sizer).run()
    if session.stopped:
        raise session.stopped


@dataclass(frozen=True, slots=True)
class _Order:
    window: Window
    machine: PackQueue
    pack: Pack


class _Live:
    def __init__(self, session: Session, windows: Iterable[Window], sizer: Sizer) -> None:
        self._session = session
        self._windows = iter(windows)
        self._sizer = sizer
        self._open: list[tuple[Window, PackQueue]] = []
        self._flying: set[asyncio.Task[None]] = set()
        self._landed = asyncio.Event()
        self._breaker = breaker.Breaker()
        #: Rejected calls that wait until it is known whether the rows or the job are at fault.
        self._held: list[tuple[_Order, Request, Reply]] = []
        self._probes = 0

    async def run(self) -> None:
        while True:
            try:
                self._launch()
            except Exception as error:
                self._session.stop(error)
            if not self._flying:
                break
            try:
                await self._landed.wait()
            except asyncio.CancelledError as cancelled:
                self._interrupt(cancelled)
            self._landed.clear()
        for order, request, reply in self._held:
            self._record_undecided(order, request, reply)

    def _interrupt(self, cancelled: asyncio.CancelledError) -> None:
        """The first time, wait for what is paid for. The second time, drop it."""
        session = self._session
        if isinstance(session.stopped, asyncio.CancelledError) or not session.client.attempts:
            for task in self._flying:
                task.cancel()
        else:
            session.meter.say("Stopping: saving the replies in flight. Ctrl-C again drops them.")
        session.stop(cancelled)
        session.stopped = cancelled

    def _launch(self) -> None:
        session = self._session
        if self._held and not self._flying and not session.stopped:
            self._probe()
        while not (session.stopped or self._held) and len(self._flying) < session.client.window:
            if (order := self._next_order()) is None:
                return
            self._send(order)

    def _next_order(self) -> _Order | None:
        for window, machine in self._open:
            if pack := machine.next_pack():
                return _Order(window, machine, pack)
        self._open = [(window, machine) for window, machine in self._open if not machine.done]
        while len(self._open) < _MOST_OPEN_WINDOWS and (fresh := next(self._windows, None)):
            task, numbers = self._session.task, self._session.numbers
            machine = PackQueue(
                task.step, replace(fresh.sheet, groups=fresh.groups), self._sizer, numbers
            )
            self._open.append((fresh, machine))
            if pack := machine.next_pack():
                return _Order(fresh, machine, pack)
        return None

    def _send(self, order: _Order) -> None:
        task = asyncio.create_task(self._ask(order))
        self._flying.add(task)
        task.add_done_callback(self._land)

    def _land(self, task: asyncio.Task[None]) -> None:
        self._flying.discard(task)
        self._landed.set()
        if task.cancelled():
            self._session.stop(asyncio.CancelledError())
        elif (error := task.exception()) and not isinstance(error, NotSent):
            self._session.stop(error)
        elif fatal := self._session.client.fatal:
            self._session.stop(RunStopped(fatal.message, fatal.kind))

    async def _ask(self, order: _Order) -> None:
        session = self._session
        request = session.task.step.request(order.window.sheet, order.pack.rows)
        reply = await session.client.call(request)
        failure = reply.failure
        self._breaker.see(reply, order.pack.rows[0] not in order.window.failed_before)
        if failure and session.client.stopped:
            self._record_undecided(order, request, reply)
        elif failure and self._breaker.suspects(failure):
            self._held.append((order, request, reply))
        else:
            self._settle(order, request, reply)
            if self._held and not self._breaker.suspects(self._held_failure):
                self._release()
            if failure and self._breaker.is_unreachable:
                session.stop(breaker.unreachable(failure))

    def _settle(self, order: _Order, request: Request, reply: Reply) -> None:
        verdicts = order.machine.settle(order.pack, reply).verdicts
        self._session.record(order.window, order.pack, request, reply, verdicts)

    def _record_undecided(self, order: _Order, request: Request, reply: Reply) -> None:
        self._session.record(
            order.window, order.pack, request, reply, [None] * len(order.pack.rows)
        )

    @property
    def _held_failure(self) -> Failure:
        failure = self._held[-1][2].failure
        assert failure is not None
        return failure

    def _probe(self) -> None:
        """Ask one more row alone. If a few such fail too, the job is at fault."""
        order = self._lone_row()
        if order is None and (self._breaker.has_succeeded or self._session.has_answers):
            self._release()
        elif order is None or self._probes == breaker.PROBES:
            self._session.stop(breaker.rejected(self._held_failure))
        else:
            self._probes += 1
            self._send(order)

    def _lone_row(self) -> _Order | None:
        packs = [order for order, _, _ in self._held if len(order.pack.rows) > 1]
        turn = self._probes % max(len(packs), 1)
        for order in packs[turn:] + packs[:turn]:
            if pack := order.machine.probe_from(order.pack):
                return _Order(order.window, order.machine, pack)
        return self._next_order()

    def _release(self) -> None:
        held, self._held, self._probes = self._held, [], 0
        for order, request, reply in held:
            self._settle(order, request, reply)
