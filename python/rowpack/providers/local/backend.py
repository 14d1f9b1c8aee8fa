"""The local model as a backend: the OpenAI dialect, spoken to our own llama.cpp server."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Failure, Message, Reply, Request, Tokens, Traits
from rowpack.providers.dialects import RequestSettings, openai
from rowpack.providers.dialects.common import attached_text, take_limit, with_extra
from rowpack.providers.http import TransportError
from rowpack.providers.local import cache, engine, source
from rowpack.providers.local.server import LlamaServer, Rejected
from rowpack.providers.local.source import Watcher
from rowpack.providers.model import Model

T = TypeVar("T")

# The default model needs 75 MB for each thousand tokens of context, and others up to 200.
_CONTEXT_TOKENS = 4096
# The default model loses accuracy in larger packs. A weaker one can lose half of its answers in
# packs of this size, so any other is asked a row at a time.
_MOST_ROWS = 20
_ANY_OBJECT = {"type": "object"}
_EXTRA = ("xllamacpp", "gguf", "huggingface_hub", "safetensors", "ml_dtypes", "numpy")


class LocalBackend(Backend):
    _server: LlamaServer

    def __init__(self, model: Model) -> None:
        self.label = model.label
        self._model = model
        self._source = source.locate(model.label)
        self._context_tokens = model.context_tokens or _CONTEXT_TOKENS
        self._extra, _, limit = take_limit(model.extra)
        self._max_tokens = min(filter(None, (model.max_tokens, limit)), default=None)
        self._engine: engine.Engine | None = None
        self._users = 0

    @property
    def traits(self) -> Traits:
        most_rows = _MOST_ROWS if self._source == source.Repository(source.DEFAULT) else 1
        return Traits(self._context_tokens, self._max_tokens, most_rows, small=True, concurrency=1)

    def identity(self) -> dict[str, Any]:
        return {
            "provider": "local",
            "model": source.version_of(self._source),
            "temperature": self._model.temperature or 0.0,
            "max_tokens": self._max_tokens,
            "extra": self._extra,
        }

    def access(self) -> str:
        return "this machine"

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float:
        return 0.0

    @property
    def why_no_logprobs(self) -> None:
        return None

    def body(self, request: Request) -> dict[str, Any]:
        limit = self._max_tokens or request.answer_tokens
        settings = RequestSettings(
            self.label, self._model.temperature or 0.0, limit, structured="off"
        )
        body = openai.build(replace(request, messages=_joined(request.messages)), settings)
        if request.schema is not None and self._model.structured_output != "off":
            # llama.cpp takes a schema as it is, where OpenAI's strict mode would loosen it.
            is_any_json = self._model.structured_output == "json"
            body["json_schema"] = _ANY_OBJECT if is_any_json else request.schema
        elif request.grammar:
            body["grammar"] = request.grammar
        return with_extra(body, self._extra)

    def check(self) -> None:
        if missing := [name for name in _EXTRA if find_spec(name) is None]:
            raise ConfigurationError(
                f"The local model needs rowpack's `local` extra ({missing[0]} is missing). In "
                "rowpack's folder, run: pip install \".[local]\". Or name a provider's model.",
                "model",
            )
        if isinstance(self._source, Path) and not self._source.exists():
            raise ConfigurationError(
                f"There is no model at {self._source}. After local/, name a folder, a .gguf file, "
                "or a Hugging Face repository as OWNER/NAME. An absolute path keeps its own "
                "slash: local//models/small.gguf.",
                "model",
            )
        engine.threads()

    async def open(self) -> None:
        self.check()
        await self._connect()
        self._users += 1

    async def close(self) -> None:
        self._users = max(0, self._users - 1)
        if not self._users:
            await self._disconnect()

    async def _connect(self) -> None:
        """Have a live engine, loading it again if it has died."""
        if self._engine and self._engine.is_alive:
            return
        await self._disconnect()
        found = await _in_background(self._load, undo=engine.release)
        if self._engine:
            # Another task was here first.
            await asyncio.to_thread(engine.release, found)
            return
        self._engine = found
        self._server = LlamaServer(found.origin, found.key, self._model.timeout)

    async def _disconnect(self) -> None:
        held, self._engine = self._engine, None
        if held:
            await self._server.close()
            await asyncio.to_thread(engine.release, held)

    def _load(self, watcher: Watcher) -> engine.Engine:
        file = cache.model_file(self._source, self.label, watcher)
        watcher.check()
        return engine.acquire(file, self._context_tokens)

    async def send(self, request: Request) -> Reply:
        if any(attached_text(a) is None for m in request.messages for a in m.attachments):
            return _failed(Failure("bad_request", "the local model reads only text", 400))
        try:
            await self._connect()
            reply = await self._ask(request)
        except Rejected as rejected:
            return _failed(rejected.failure)
        except ConfigurationError as error:
            return _failed(Failure("not_found", str(error)))
        except TransportError as error:
            return _failed(Failure("server", f"llama.cpp: {error}", code=error.kind))
        return replace(reply, cost=0.0, raw=reply.text)

    async def _ask(self, request: Request) -> Reply:
        body = self.body(request)
        for message in body["messages"]:
            message["content"] = await self._server.as_text(message["content"])
        try:
            return await self._server.chat(body)
        except Rejected as rejected:
            if "json_schema" not in body or "schema" not in rejected.failure.message.lower():
                raise
        # llama.cpp has no grammar for some schemas. The answer is validated all the same.
        return await self._server.chat(body | {"json_schema": _ANY_OBJECT})


def _joined(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Attached text joins its message."""

    def whole(message: Message) -> str:
        return "\n\n".join(filter(None, [message.text, *map(attached_text, message.attachments)]))

    return tuple(Message(message.role, whole(message)) for message in messages)


def _failed(failure: Failure) -> Reply:
    return Reply(finish="other", failure=failure, cost=0.0)


async def _in_background(work: Callable[[Watcher], T], undo: Callable[[T], None]) -> T:
    """Run slow work in a daemon thread. An executor's would hold up the exit after Ctrl-C."""
    watcher = Watcher()
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work(watcher))
        except BaseException as error:
            result.set_exception(error)

    def discard(done: Future[T]) -> None:
        if done.exception() is None:
            undo(done.result())

    threading.Thread(target=run, name="rowpack-local-model", daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        watcher.abandoned.set()
        result.add_done_callback(discard)
        raise
