"""Running a coroutine from plain code, a notebook's included."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from rowpack.errors import Interrupted

T = TypeVar("T")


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
