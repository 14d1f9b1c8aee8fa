"""Running a coroutine from plain code, and calling a function on many items, a few at a time."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from rowpack.errors import ArgumentTypeError, Interrupted, RowpackError

T = TypeVar("T")

Item = TypeVar("Item")
Value = TypeVar("Value")

DEFAULT_CONCURRENCY = 4


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on a loop in its own thread. Ctrl-C cancels it, and waits for it to tidy up.

    The thread keeps KeyboardInterrupt away from the work itself, where it could land between
    paying for a reply and saving it.
    """
    result: Future[T] = Future()
    loop = asyncio.new_event_loop()
    task = loop.create_task(_into(result, work), context=contextvars.copy_context())
    ended: Future[None] = Future()
    thread = threading.Thread(target=_serve, args=(loop, task, ended), name="rowpack", daemon=True)
    thread.start()
    while not ended.done():
        try:
            wait([ended], timeout=0.2)  # Windows delivers Ctrl-C only between waits
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(task.cancel)
    if isinstance(cancelled := result.exception(), asyncio.CancelledError):
        error = Interrupted("Interrupted.")
        error.partial = getattr(cancelled, "partial", None)
        raise error from None
    return result.result()


async def _into(result: Future[T], work: Coroutine[Any, Any, T]) -> None:
    try:
        result.set_result(await work)
    except BaseException as error:
        result.set_exception(error)


def _serve(loop: asyncio.AbstractEventLoop, task: asyncio.Task[None], ended: Future[None]) -> None:
    try:
        while not task.done():
            # An async model that raises KeyboardInterrupt or SystemExit breaks out of the loop.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_until_complete(task)
        loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.close()
        ended.set_result(None)


class Aborted(RowpackError):
    """Work that never started, or was given up, because of a cancellation or a stop."""

    code = "aborted"


class Signal(Protocol):
    """A `threading.Event`, an `asyncio.Event`, or anything like them."""

    def is_set(self) -> bool: ...

    def set(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Outcome(Generic[Value]):
    """What became of one item: a `value` if `ok`, else an `error`. `skipped` ones never began."""

    ok: bool
    index: int
    value: Value | None = None
    error: BaseException | None = None
    skipped: bool = False


def fan_out(
    items: Iterable[Item],
    worker: Callable[[Item, int], Value],
    concurrency: int | None = None,
    stop_on: Callable[[BaseException], bool] | None = None,
    *,
    cancel: Signal | None = None,
) -> list[Outcome[Value]]:
    """Call `worker(item, index)` on threads, at most `concurrency` at once (by default 4).

    A worker's error is its item's outcome, and is never raised. Once `stop_on(error)` is true or
    `cancel` is set, nothing new starts; work under way finishes and keeps its outcome.
    Ctrl-C sets `cancel`, waits likewise, and raises `Interrupted` with the outcomes in `.partial`.
    """
    if inspect.iscoroutinefunction(worker):
        raise ArgumentTypeError("The worker is an async function: use `await afan_out(...)`.")
    queue: _Queue[Item, Value] = _Queue(items, worker, concurrency, stop_on, cancel)

    def lane() -> None:
        while (index := queue.take()) is not None:
            try:
                queue.succeed(index, worker(queue.items[index], index))
            except BaseException as error:
                queue.fail(index, error)

    with ThreadPoolExecutor(max(queue.lanes, 1), "rowpack-fan-out") as pool:
        try:
            lanes = [pool.submit(lane) for _ in range(queue.lanes)]
            # Windows delivers Ctrl-C only between waits.
            while wait(lanes, timeout=0.2).not_done:
                pass
        except KeyboardInterrupt:
            queue.cancel.set()
            pool.shutdown()
            interrupted = Interrupted("Interrupted. The work under way was finished.")
            interrupted.partial = queue.outcomes()
            raise interrupted from None
    return queue.outcomes()


async def afan_out(
    items: Iterable[Item],
    worker: Callable[[Item, int], Awaitable[Value]],
    concurrency: int | None = None,
    stop_on: Callable[[BaseException], bool] | None = None,
    *,
    cancel: Signal | None = None,
) -> list[Outcome[Value]]:
    """`fan_out` for an async worker.

    Cancelling the awaiting task sets `cancel`, and takes effect once the work under way has
    finished. Cancelling it again cancels that work too.
    """
    queue: _Queue[Item, Value] = _Queue(items, worker, concurrency, stop_on, cancel)

    async def lane() -> None:
        while (index := queue.take()) is not None:
            try:
                queue.succeed(index, await worker(queue.items[index], index))
            except (Exception, asyncio.CancelledError) as error:
                queue.fail(index, error)

    lanes = asyncio.gather(*(lane() for _ in range(queue.lanes)))
    try:
        await asyncio.shield(lanes)
    except asyncio.CancelledError:
        queue.cancel.set()
        await lanes
        raise
    return queue.outcomes()


class _Queue(Generic[Item, Value]):
    """Hands out indexes in order until told to stop, and collects what became of each."""

    def __init__(
        self,
        items: Iterable[Item],
        worker: Any,
        concurrency: int | None,
        stop_on: Callable[[BaseException], bool] | None,
        cancel: Signal | None,
    ) -> None:
        if not isinstance(items, Iterable):
            raise ArgumentTypeError("items must be a list or another iterable.")
        if not callable(worker):
            raise ArgumentTypeError("worker must be a function of an item and its index.")
        if not isinstance(concurrency, int | None):
            raise ArgumentTypeError("concurrency must be a whole number.")
        if stop_on is not None and not callable(stop_on):
            raise ArgumentTypeError("stop_on must be a function of an error.")
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise ArgumentTypeError("cancel must be a threading.Event or an asyncio.Event.")
        if concurrency is None or concurrency < 1:
            concurrency = DEFAULT_CONCURRENCY
        self.items = list(items)
        self.lanes = min(concurrency, len(self.items))
        self.cancel: Signal = threading.Event() if cancel is None else cancel
        self._stop_on = stop_on
        self._stopped = False
        self._waiting = iter(range(len(self.items)))
        self._done: dict[int, Outcome[Value]] = {}
        self._lock = threading.Lock()

    def take(self) -> int | None:
        with self._lock:
            return None if self._stopped or self.cancel.is_set() else next(self._waiting, None)

    def succeed(self, index: int, value: Value) -> None:
        self._done[index] = Outcome(True, index, value)

    def fail(self, index: int, error: BaseException) -> None:
        self._done[index] = Outcome(False, index, error=error)
        with self._lock:
            try:
                if self._stop_on is not None and self._stop_on(error):
                    self._stopped = True
            except Exception as fault:
                # Raising would lose the finished work, and going on might be what it forbids.
                error.add_note(f"stop_on raised {fault!r}, so nothing more was started.")
                self._stopped = True

    def outcomes(self) -> list[Outcome[Value]]:
        why = "cancelled" if self.cancel.is_set() else "stopped after a failure"
        return [
            self._done.get(index)
            or Outcome(False, index, error=Aborted(f"Not started: {why}."), skipped=True)
            for index in range(len(self.items))
        ]
