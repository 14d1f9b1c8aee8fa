"""The client: one request or many, from plain or async code."""

import asyncio
import threading
import time
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from rowpack.checks import whole_number
from rowpack.concurrency import Outcome, Signal, afan_out, fan_out
from rowpack.errors import ArgumentTypeError, ConfigurationError, Interrupted
from rowpack.exchange import Backend
from rowpack.providers.keys import AuthState
from rowpack.providers.ledger import Ledger, Spend
from rowpack.providers.model import Model
from rowpack.providers.resolve import ModelLike
from rowpack.questions.backends import BackendSettings, checked_caps, question_backend
from rowpack.questions.endpoint import OWN_MODEL, Endpoint, auth_state, names_its_provider, route
from rowpack.questions.evaluation import Evaluator
from rowpack.questions.loop import BackgroundLoop, on_callers_loop
from rowpack.questions.own_model import Mode, Statements
from rowpack.questions.service import Service
from rowpack.questions.types import Questions, Result, Results, check_setting
from rowpack.questions.validation import MAX_INPUT_BYTES, checked_request, chunk_request


class Client:
    """Asks typed questions about one state at a time. Threads and tasks may share it.

    `backend` is a service: `typesafe` (the default), `openai`, `azure`, `gemini`, `ollama`,
    `openrouter`, `commandcode` or an `Endpoint`. With `ownmodel`, `model` is any chat model. A
    `model` that says where it lives, such as `openai/gpt-6-luna` or `local`, needs no `backend`.
    A `Model` gives any of them another address or key. Building a client sends nothing, and a
    request that fails is not retried. Each method has an async form, such as `aevaluate`.
    """

    chunk_request = staticmethod(chunk_request)

    def __init__(
        self,
        backend: str | Endpoint | None = None,
        *,
        model: ModelLike | None = None,
        api_key: str | None = None,
        timeout: float | None = None,
        max_input_bytes: int = MAX_INPUT_BYTES,
        max_requests: int | None = 20,
        max_input_tokens: int | None = None,
        max_usd: float | None = None,
        max_requests_per_day: int | None = None,
        max_input_tokens_per_day: int | None = None,
        max_usd_per_day: float | None = None,
        usd_per_mtok: float | None = None,
        mode: Mode = "probabilities",
        normalize: bool = False,
        malformed_retries: int = 0,
    ) -> None:
        if backend is None and not names_its_provider(model):
            backend = "typesafe"
        provider, model = route(model, backend)
        caps = checked_caps(
            max_requests=max_requests,
            max_input_tokens=max_input_tokens,
            max_usd=max_usd,
            max_requests_per_day=max_requests_per_day,
            max_input_tokens_per_day=max_input_tokens_per_day,
            max_usd_per_day=max_usd_per_day,
        )
        settings = BackendSettings(api_key, timeout, usd_per_mtok, max_input_bytes)
        check_setting(whole_number, malformed_retries, "malformed_retries", least=0)
        self._ledger = Ledger(caps, is_busy=False)
        statements = Statements(mode, normalize)
        self._evaluator = Evaluator(statements, malformed_retries, max_input_bytes, self._ledger)
        self._model, self._is_service = on_callers_loop(model), provider is not None
        self._new_backend = partial(question_backend, provider, settings=settings)
        self._first = self._checked_backend(None)
        self._connection: _Connection | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Client for {self._first.label}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(
            "A Client cannot be copied, since the copy would spend its budget again. "
            "Make one in each process, and share a daily cap."
        )

    @property
    def spent(self) -> Spend:
        """This client's `requests`, `input_tokens` and `usd` so far."""
        return self._ledger.spent

    def auth_state(self) -> AuthState:
        """Whether there is a key, and what last happened to it."""
        backend = self._first
        return backend.auth_state() if isinstance(backend, Service) else auth_state(OWN_MODEL)

    def evaluate(
        self,
        state: Any,
        questions: Questions | None = None,
        *,
        model: str | None = None,
        cancel: Signal | None = None,
    ) -> Result:
        """Answer up to 32 questions. Takes a state and its questions, or one whole request."""
        request = checked_request(_request(state, questions, model))
        connection = self._connect()
        return connection.loop.run(self._evaluate(connection, request, cancel))

    async def aevaluate(
        self,
        state: Any,
        questions: Questions | None = None,
        *,
        model: str | None = None,
        cancel: Signal | None = None,
    ) -> Result:
        request = checked_request(_request(state, questions, model))
        connection = self._connect()
        return await connection.loop.arun(self._evaluate(connection, request, cancel))

    def evaluate_many(
        self,
        requests: Iterable[Mapping[str, Any]],
        concurrency: int | None = None,
        *,
        cancel: Signal | None = None,
    ) -> Results:
        """Evaluate each request. A failure is an outcome; a cap or `cancel` skips the rest."""
        began, signal = time.perf_counter(), cancel or threading.Event()

        def worker(request: Mapping[str, Any], index: int) -> Result:
            return self.evaluate(request, cancel=signal)

        try:
            outcomes = fan_out(_several(requests), worker, concurrency, _ends_all, cancel=signal)
        except Interrupted as interrupted:
            interrupted.partial = _results(interrupted.partial, began)
            raise
        return _results(outcomes, began)

    async def aevaluate_many(
        self,
        requests: Iterable[Mapping[str, Any]],
        concurrency: int | None = None,
        *,
        cancel: Signal | None = None,
    ) -> Results:
        began, signal = time.perf_counter(), cancel or threading.Event()

        async def worker(request: Mapping[str, Any], index: int) -> Result:
            return await self.aevaluate(request, cancel=signal)

        outcomes = await afan_out(_several(requests), worker, concurrency, _ends_all, cancel=signal)
        return _results(outcomes, began)

    def evaluate_all(
        self,
        state: Any,
        questions: Questions | None = None,
        *,
        model: str | None = None,
        max_questions: int | None = None,
        concurrency: int | None = None,
        cancel: Signal | None = None,
    ) -> Results:
        """Answer any number of questions about one state, in as many requests as they need."""
        chunks = chunk_request(_request(state, questions, model), max_questions)
        return self.evaluate_many(chunks, concurrency, cancel=cancel)

    async def aevaluate_all(
        self,
        state: Any,
        questions: Questions | None = None,
        *,
        model: str | None = None,
        max_questions: int | None = None,
        concurrency: int | None = None,
        cancel: Signal | None = None,
    ) -> Results:
        chunks = chunk_request(_request(state, questions, model), max_questions)
        return await self.aevaluate_many(chunks, concurrency, cancel=cancel)

    def list_models(self) -> list[str]:
        """The service's model ids. This counts against no budget."""
        connection = self._connect()
        return connection.loop.run(self._list_models(connection))

    async def alist_models(self) -> list[str]:
        connection = self._connect()
        return await connection.loop.arun(self._list_models(connection))

    def close(self) -> None:
        """Wait for the requests in flight, and let go of connections and any local model."""
        with self._lock:
            connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _connect(self) -> "_Connection":
        with self._lock:
            if self._connection is None:
                self._connection = _Connection(self, self._first)
            elif self._connection.loop.is_inherited:
                # The parent's backend holds the parent's sockets.
                self._first = self._checked_backend(None)
                self._connection = _Connection(self, self._first)
            return self._connection

    def _checked_backend(self, name: str | None) -> Backend:
        model = self._model if name is None else name
        if name and isinstance(self._model, Model) and (self._model.base_url or self._is_service):
            model = replace(self._model, name=name)
        backend = self._new_backend(model)
        backend.check()
        self._ledger.check(backend)
        return backend

    async def _evaluate(
        self, connection: "_Connection", request: dict[str, Any], cancel: Signal | None
    ) -> Result:
        name = request.get("model")
        if name not in connection.backends:
            is_first = name == self._first.label
            connection.backends[name] = self._first if is_first else self._checked_backend(name)
        backend = connection.backends[name]
        return await self._evaluator.evaluate(
            backend, request, partial(connection.ready, backend), cancel
        )

    async def _list_models(self, connection: "_Connection") -> list[str]:
        service = self._first
        if not isinstance(service, Service):
            raise ConfigurationError(
                "ownmodel has no list of models; `rowpack models` lists chat models", "backend"
            )
        await connection.ready(self._first)
        return await service.list_models()


class _Connection:
    """A client's loop, and the backends that are open on it."""

    def __init__(self, client: Client, first: Backend) -> None:
        self.loop = BackgroundLoop()
        self.close = weakref.finalize(client, self.loop.stop)
        #: By the model that a request names.
        self.backends: dict[str | None, Backend] = {None: first}
        self._open: set[Backend] = set()
        self._opening = asyncio.Lock()

    async def ready(self, backend: Backend) -> None:
        async with self._opening:
            if backend not in self._open:
                await backend.open()
                self.loop.resources.push_async_callback(backend.close)
                self._open.add(backend)


def _request(state: Any, questions: Questions | None, model: str | None) -> Any:
    request = state if questions is None else {"state": state, "questions": questions}
    return (
        {**request, "model": model}
        if model is not None and isinstance(request, Mapping)
        else request
    )


def _several(requests: Iterable[Mapping[str, Any]]) -> Iterable[Mapping[str, Any]]:
    if isinstance(requests, str | Mapping):
        raise ArgumentTypeError("Give a list of requests; evaluate and evaluate_all take one.")
    return requests


def _ends_all(error: BaseException) -> bool:
    return getattr(error, "code", None) in ("budget", "aborted")


def _results(outcomes: list[Outcome[Result]], began: float) -> Results:
    return Results(outcomes, 1000 * (time.perf_counter() - began))
