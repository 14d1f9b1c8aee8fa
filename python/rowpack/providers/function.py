"""A Python function as a model."""

import asyncio
import contextvars
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum
from itertools import islice
from logging import Logger
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

from rowpack.errors import ArgumentTypeError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens, Traits, estimate_tokens
from rowpack.providers.dialects import RequestSettings, openai
from rowpack.providers.dialects.common import string
from rowpack.providers.dialects.failures import classify
from rowpack.providers.masking import secrets_in

_MOST_THREADS = 1024
_PLAIN = (str, bytes, int, float, bool, type(None))
#: How far to look through what a function holds: steps from it, values, and items of each.
_DEPTH, _MOST_VALUES, _MOST_ITEMS = 4, 500, 100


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

    def unkeyed_settings(self) -> dict[str, str]:
        """The values that it can reach. Any of them may be a setting, or just a counter."""
        return dict(islice(_reachable("", self._function, _DEPTH), _MOST_VALUES))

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


def _reachable(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """Each value by its name. Text may be a key, so only a model's name is more than a digest."""
    if any(secrets_in("any text", name.rpartition(".")[2])):
        return
    if isinstance(value, bool | float | None) or (type(value) is int and abs(value) < 2**64):
        yield name, repr(value)
    elif isinstance(value, str) and name.lower().endswith(("model", "model_name")):
        yield name, repr(value[:80])
    elif (plain := _plain(value, _DEPTH)) is not None:
        yield name, "#" + hashlib.sha256(ascii(plain).encode()).hexdigest()[:8]
    elif depth:
        for part, held in _parts(name, value):
            with suppress(Exception):  # a proxy may raise at a mere look
                yield from _reachable(part, held, depth - 1)


def _plain(value: Any, depth: int) -> Any:
    """Data as it is in any process. None for anything else."""
    if isinstance(value, Enum | PurePath):
        return str(value)
    if isinstance(value, CodeType):
        return _describe(value, 0)
    if isinstance(value, dict) and depth:
        items = list(islice(value.items(), _MOST_ITEMS))
        return len(value), sorted(ascii(_plain(item, depth)) for item in items)
    if isinstance(value, list | tuple) and depth:
        return len(value), [_plain(item, depth - 1) for item in value[:_MOST_ITEMS]]
    if isinstance(value, set | frozenset) and len(value) <= _MOST_ITEMS:
        return sorted(ascii(_plain(item, 0)) for item in list(value))
    return hex(value) if type(value) is int else value if isinstance(value, _PLAIN) else None


def _parts(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, functools.partial):
        given = ((f"argument {n + 1}", each) for n, each in enumerate(value.args))
        return [(name, value.func), *given, *value.keywords.items()]
    if inspect.ismethod(value):
        return [(name, value.__func__), (name or "self", value.__self__)]
    if inspect.isfunction(value):
        return [(name, value.__code__)] * bool(name) + _variables(value)
    if isinstance(value, ModuleType | Mapping | Logger):  # the mapping may be `os.environ`
        return []
    # A library's private attributes are its pools and caches.
    is_own = "." not in name
    kind = value if isinstance(value, type) else type(value)
    slots = (each for each in vars(kind).values() if inspect.ismemberdescriptor(each))
    attributes = {k: v for k, v in vars(kind).items() if isinstance(v, _PLAIN)}
    if kind is not value:
        attributes |= {each.__name__: held for each in slots for held in _slot(each, value)}
        attributes |= object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
    parts = [
        (f"{name or 'self'}.{attribute}", held)
        for attribute, held in attributes.items()
        if not str(attribute).startswith("__" if is_own else "_") and not inspect.isroutine(held)
    ]
    called = (vars(kind).get("__call__"), attributes.get("__wrapped__"))
    return parts + [(name, each) for each in called if inspect.isfunction(each)]


def _slot(descriptor: Any, owner: Any) -> Iterator[Any]:
    with suppress(AttributeError):
        yield descriptor.__get__(owner)


def _variables(function: Any) -> list[tuple[str, Any]]:
    """A function's defaults, its closure, and the globals that it names, less libraries' code."""
    code, names = function.__code__, _names_in(function.__code__)
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    arguments = code.co_varnames[: code.co_argcount]
    found.update(zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False))
    found.update(function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    for name, module in list(found.items()):
        if isinstance(module, ModuleType):  # as in `config.MODEL`
            own = ((each, vars(module).get(each)) for each in names)
            found.update((f"{name}.{k}", v) for k, v in own if isinstance(v, str | int | float))
    return [
        (name, value)
        for name, value in found.items()
        if not (inspect.isroutine(value) or isinstance(value, type))
        or inspect.ismethod(value)
        or name in code.co_freevars
        or getattr(value, "__module__", None) == function.__module__
    ]


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
