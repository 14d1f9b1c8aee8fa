"""A Python function as a model."""

import asyncio
import contextvars
import functools
import hashlib
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import CodeType
from typing import Any

from rowpack.errors import ArgumentTypeError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens, Traits, estimate_tokens
from rowpack.providers.dialects import RequestSettings, openai
from rowpack.providers.dialects.common import string
from rowpack.providers.dialects.failures import classify

_MOST_THREADS = 1024
_PLAIN = (str, bytes, int, float, bool, type(None))


class FunctionBackend(Backend):
    """Calls `function(messages)` for the reply's text: in a thread, unless it is async."""

    def __init__(self, function: Callable[..., Any]) -> None:
        _check_signature(function)
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._threads: ThreadPoolExecutor | None = None
        self.label = _name(function)

    @property
    def traits(self) -> Traits:
        return Traits()

    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256(repr(_describe(self._function, 3)).encode()).hexdigest()
        return {"function": self.label, "code": digest}

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return None

    def body(self, request: Request) -> dict[str, Any]:
        return {
            "messages": openai.build(request, RequestSettings("", structured="off"))["messages"]
        }

    async def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False)
            self._threads = None

    async def send(self, request: Request) -> Reply:
        try:
            text = await self._call(self.body(request)["messages"])
        except Exception as error:
            return Reply.failed(self._failure(error))
        if not isinstance(text, str | None):
            message = (
                f"{self.label} returned {type(text).__name__}; it must return the reply's text"
            )
            return Reply.failed(Failure("bad_request", message))
        text = string(text)
        read = sum(estimate_tokens(message.text) for message in request.messages)
        return Reply(text, tokens=Tokens(read, estimate_tokens(text)), raw=text)

    async def _call(self, messages: list[dict[str, Any]]) -> Any:
        if self._is_async:
            return await self._function(messages)
        # The loop's own pool has too few threads for calls that mostly wait.
        self._threads = self._threads or ThreadPoolExecutor(_MOST_THREADS, "rowpack")
        context = contextvars.copy_context()
        loop = asyncio.get_running_loop()
        result = await loop.run_in_executor(self._threads, context.run, self._run, messages)
        return await result if inspect.isawaitable(result) else result

    def _run(self, messages: list[dict[str, Any]]) -> Any:
        try:
            return self._function(messages)
        except StopIteration as error:
            # A future cannot carry StopIteration: whoever awaits it would wait for ever.
            raise RuntimeError("StopIteration") from error

    def _failure(self, error: Exception) -> Failure:
        """An SDK's error is sorted by its status and a network's is retried; others are final."""
        message = string(f"{self.label} raised {type(error).__name__}: {error}")[:500]
        status = getattr(error, "status_code", None)
        if isinstance(status, int) and 400 <= status < 600:
            body = {"message": message, "code": getattr(error, "code", None)}
            return classify(status, {}, body)
        names = " ".join(kind.__name__ for kind in type(error).__mro__)
        return Failure(
            "server" if "Timeout" in names or "Connect" in names else "bad_request", message
        )


def _check_signature(function: Callable[..., Any]) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    try:
        signature.bind([])
    except TypeError:
        raise ArgumentTypeError(
            "a function used as a model must take one argument, the list of messages"
        ) from None


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _describe(value: Any, depth: int) -> Any:
    """What of a function stays the same from one process to the next.

    That is its code and the immutable values bound into it. Lists, dicts and objects are left
    out: they are usually counters and clients, and would give a resumed run a new identity.
    """
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, tuple):
        return [_describe(item, depth) for item in value]
    if isinstance(value, frozenset):
        return sorted(repr(_describe(item, depth)) for item in value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _describe(value.co_consts, depth)]
    if not depth or not callable(value):
        return None
    if isinstance(value, functools.partial):
        return _describe((value.func, value.args, *sorted(value.keywords.items())), depth)
    function = getattr(value, "__func__", value)
    if not inspect.isfunction(function):
        function = getattr(value, "__wrapped__", type(value).__call__)
    if not inspect.isfunction(function):
        return _name(value)
    defaults = (function.__defaults__, *sorted((function.__kwdefaults__ or {}).items()))
    return _describe((function.__code__, defaults, _captured(function)), depth - 1)


def _captured(function: Any) -> tuple[Any, ...]:
    """The text and functions that a closure holds. Its numbers may be counters."""
    values = []
    for cell in function.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:
            continue
        if isinstance(value, str) or inspect.isfunction(value):
            values.append(value)
    return tuple(values)
