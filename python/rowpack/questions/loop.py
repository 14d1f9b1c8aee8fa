"""An event loop on its own thread, where a client's connections live whoever calls it."""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


class BackgroundLoop:
    def __init__(self) -> None:
        #: What to let go of when the loop ends.
        self.resources = AsyncExitStack()
        self._process = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="rowpack-questions", daemon=True)
        self._thread.start()

    @property
    def is_inherited(self) -> bool:
        """A forked process has this object, but not its thread."""
        return self._process != os.getpid()

    def run(self, work: Coroutine[Any, Any, Value]) -> Value:
        future = self._submit(work, None)
        try:
            return future.result()
        finally:
            future.cancel()

    async def arun(self, work: Coroutine[Any, Any, Value]) -> Value:
        return await asyncio.wrap_future(self._submit(work, asyncio.get_running_loop()))

    def stop(self) -> None:
        """Let the work under way finish, then let go of the resources."""
        if self.is_inherited:
            return
        self._loop.call_soon_threadsafe(self._loop.stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _submit(
        self, work: Coroutine[Any, Any, Value], caller: asyncio.AbstractEventLoop | None
    ) -> Future[Value]:
        token = _callers_loop.set(caller)
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop)
        finally:
            _callers_loop.reset(token)

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.run_until_complete(self._wind_down())
        self._loop.close()

    async def _wind_down(self) -> None:
        if running := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(running)
        await self.resources.aclose()


def on_callers_loop(model: Any) -> Any:
    """Keep a user's async function on the loop that awaits it, where its own objects belong."""
    if not inspect.iscoroutinefunction(model):
        return model
    function: Callable[..., Coroutine[Any, Any, Any]] = model

    @functools.wraps(function)
    async def call(messages: Any) -> Any:
        if (loop := _callers_loop.get()) is None:
            return await function(messages)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(function(messages), loop))

    return call
