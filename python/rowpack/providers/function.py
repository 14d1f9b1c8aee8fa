"""A Python function as a model."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rowpack.errors import ArgumentTypeError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens, Traits, estimate_tokens
from rowpack.providers.cuts import overflow
from rowpack.providers.dialects import RequestSettings, openai
from rowpack.providers.dialects.common import string
from rowpack.providers.dialects.failures import classify
from rowpack.providers.model import Model
from rowpack.providers.prices import Price

_MOST_THREADS = 1024


class FunctionBackend(Backend):
    """Calls `function(messages)` for the reply's text: in a thread, unless it is async."""

    def __init__(self, model: Model) -> None:
        assert callable(model.name)
        _check_signature(model.name)
        self._model, self._function, self.label = model, model.name, model.label
        self._is_async = inspect.iscoroutinefunction(model.name)
        self._threads: ThreadPoolExecutor | None = None

    @property
    def traits(self) -> Traits:
        return Traits(self._model.context_tokens, is_function=True)

    def identity(self) -> dict[str, Any]:
        return {"function": self.label, "code": self._model.version}

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        """A function reports no tokens, so they are estimated."""
        price = self._model.price
        return price.cost(tokens, batch=False) if isinstance(price, Price) else None

    def body(self, request: Request) -> dict[str, Any]:
        return {
            "messages": openai.build(request, RequestSettings("", structured="off"))["messages"]
        }

    async def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False)
            self._threads = None

    async def send(self, request: Request) -> Reply:
        if failure := overflow(request, self._model.context_tokens):
            return Reply.failed(failure, unsent=True)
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
