"""A question service as a backend.

Its requests have two messages, both JSON: the questions, then the state. A reply's text is the
service's result in System One's form, and has passed every check.
"""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.errors import ConfigurationError
from rowpack.exchange import (
    Backend,
    Failure,
    Message,
    Reply,
    Request,
    Tokens,
    Traits,
    compact,
    estimate_tokens,
)
from rowpack.providers import keys
from rowpack.providers.dialects import common
from rowpack.providers.dialects.common import count, mapping
from rowpack.providers.dialects.failures import allowances, classify
from rowpack.providers.dialects.openai import stated_charge
from rowpack.providers.http import HttpSession, Response, TransportError
from rowpack.providers.keys import Key, require_key
from rowpack.providers.listing import read_question_models
from rowpack.providers.model import USUAL_TIMEOUT, Model, access_to, routing_headers
from rowpack.providers.prices import Price, Tariff, listed_price
from rowpack.providers.registry import CUSTOM, Provider, QuestionRoute
from rowpack.providers.signing import KeyFunctionFailed, open_session
from rowpack.questions.endpoint import is_model_name, wire_model
from rowpack.questions.protocols import PROTOCOLS
from rowpack.questions.replies import (
    call_error,
    decode,
    read_result,
    read_token_usage,
    refuse,
    reworded,
)
from rowpack.questions.types import CallError, CheckedQuestions, TokenUsage, ValidationError
from rowpack.questions.validation import check_size

NO_KEY = "the key (none was sent: name its variable with key_env)"


def service_request(state: object, questions: CheckedQuestions) -> Request:
    return Request((Message("system", compact(questions)), Message("user", compact(state))))


class Service(Backend):
    _session: HttpSession
    _key: Key

    def __init__(
        self,
        provider: Provider,
        model: object,
        *,
        api_key: str | None,
        timeout: float | None,
        usd_per_mtok: float | None,
        max_input_bytes: int,
    ) -> None:
        self._provider = provider
        self._route = provider.questions or QuestionRoute()
        self._protocol = PROTOCOLS[self._route.protocol]
        self._model = _with_key(_named(provider, model), api_key)
        self.name = wire_model(provider, self._model.label)
        self.label = f"{provider.label} {self.name}"
        is_usual = self._model.timeout == USUAL_TIMEOUT
        self._timeout = timeout or (self._route.timeout if is_usual else self._model.timeout)
        self._usd_per_mtok = usd_per_mtok
        self._max_input_bytes = max_input_bytes
        self._has_worked = False

    @property
    def traits(self) -> Traits:
        return Traits(most_rows=1)

    def identity(self) -> dict[str, Any]:
        provider = self._provider
        where = provider.origin + self._route.path if provider.name == CUSTOM else provider.name
        return {"provider": where, "dialect": self._route.protocol, "model": self.name}

    def unkeyed_settings(self) -> dict[str, str]:
        return routing_headers(self._model) | self._provider.resource()

    def access(self) -> tuple[str | Key, ...]:
        return access_to(self._provider, self._model)

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return self._tariff.cost(tokens) if self._tariff else None

    def check_cap(self, max_cost: float) -> None:
        if self._tariff is None:
            raise ConfigurationError(
                f"A cap in dollars needs a price, and none is known for {self.label}; give one "
                "with usd_per_mtok (--usd-per-mtok)",
                "usd_per_mtok",
            )

    @cached_property
    def _tariff(self) -> Tariff | None:
        """The user's, else the listed one, else the service's usual one."""
        route, rate = self._route, self._usd_per_mtok
        terms = replace(route.terms or self._provider.terms, has_free_output=True)
        listed = listed_price(terms, route.priced_as or self.name) if rate is None else None
        if listed and listed.base_price():
            return listed
        rate = route.usd_per_mtok if rate is None else rate
        return None if rate is None else Price(rate, 0)

    def body(self, request: Request) -> dict[str, Any]:
        questions, state = (json.loads(message.text) for message in request.messages)
        return self._protocol.body(self.name, state, questions) | dict(self._route.fields)

    def check_length(self, request: Request) -> None:
        """Raise `ValidationError` for a request that the service would not take."""
        questions = _questions_of(request)
        for name, question in questions.items():
            if question["type"] == "choice":
                self._protocol.check_labels(name, list(question["criteria"]))
        check_size(self.body(request), self._max_input_bytes)
        if self._protocol.most_tokens is None:
            return
        with_one, with_all = self._protocol.most_tokens
        state = estimate_tokens(request.messages[-1].text)
        each = [estimate_tokens(compact(question)) for question in questions.values()]
        if state + max(each) > with_one or state + sum(each) > with_all:
            raise ValidationError(
                f"The request is too long: about {with_one:,} tokens fit for the state with any "
                f"one question, and {with_all:,} with all of them."
            )

    def check(self) -> None:
        self._key = require_key(self._provider.located(), self._model.api_key)

    def auth_state(self) -> keys.AuthState:
        return keys.auth_state(self._on_record, self._model.api_key)

    async def open(self) -> None:
        """Follows `check`, which finds the key."""
        headers, seconds = self._model.headers, self._timeout
        self._session = open_session(self._provider, self._key, headers=headers, timeout=seconds)

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request) -> Reply:
        try:
            self.check_length(request)
        except ValidationError as error:
            return Reply.failed(Failure("context_length", str(error)), unsent=True)
        content = compact(self.body(request)).encode()
        try:
            response = await self._request("POST", self._route.path, content)
        except KeyFunctionFailed as error:
            return Reply.failed(Failure("auth", str(error)), unsent=True)
        except TransportError as error:
            reply = Reply(failure=_transport_failure(error), unsent=not error.sent)
        else:
            reply = self._read(response, _questions_of(request))
        if reply.failure is None:
            self._note_success()
            return reply
        fault = call_error(reply.failure)
        keys.record_failure(self._on_record, fault.code, fault.status, reply.failure.message)
        return replace(reply, finish="other")

    async def list_models(self) -> list[str]:
        try:
            response = await self._request("GET", self._route.models_path)
        except TransportError as error:
            raise call_error(_transport_failure(error)) from None
        if not response.ok:
            raise call_error(self._http_failure(response))
        names = read_question_models(self._route, response.json())
        if names is None:
            raise CallError(f"{self._provider.label} did not answer with a list of models.")
        if self._route.models_verify_key:
            self._note_success()
        return names

    async def _request(self, method: str, path: str, content: bytes | None = None) -> Response:
        headers = {"content-type": "application/json"} if content else None
        url = self._session.origin + path
        return await self._session.request(
            method, url, content=content, headers=headers, follow=False
        )

    def _read(self, response: Response, questions: CheckedQuestions) -> Reply:
        limits = allowances(response.headers)
        if not response.ok:
            return Reply(failure=self._http_failure(response), allowances=limits)
        text = self._session.mask(response.text, is_answer=True)
        answer, failure, usage = "", None, None
        try:
            if not isinstance(body := decode(text), dict):
                refuse("it is not a JSON object")
            usage = self._protocol.usage(body)
            result = self._protocol.result(body, self.name, questions)
            read_result(result, questions)
            answer = text if result is body else json.dumps(result)
        except CallError as error:
            failure = Failure("bad_output", str(error), response.status)
        tokens = _tokens(usage)
        is_stated = self._provider.terms.states_charge and self._usd_per_mtok is None
        stated = stated_charge(mapping(usage)) if is_stated else None
        cost = self.cost(tokens) if stated is None else stated
        return Reply(answer, "stop", tokens, failure, cost, raw=text, allowances=limits)

    def _http_failure(self, response: Response) -> Failure:
        # Only its codes are read: its words may echo the state, which would then pick the kind.
        error = mapping(mapping(response.json()).get("error"))
        codes = {name: error.get(name) for name in ("code", "type", "status", "details")}
        failure = classify(response.status, response.headers, codes)
        return reworded(failure, self._provider.label, self._key_origin)

    @property
    def _key_origin(self) -> str:
        if self._key.kind == "environment":
            return f"the key in {self._key.source}"
        if self._key.kind == "notrequired":
            return NO_KEY
        if not self._provider.key_envs:
            return "api_key"
        return f"the key from {self._key.source} (used in place of {self._provider.key_envs[0]})"

    @property
    def _on_record(self) -> Provider:
        """What becomes of a key given in code says nothing about the key in the variable."""
        if self._key.kind == "explicit":
            return replace(self._provider, key_envs=("api_key",))
        return self._provider

    def _note_success(self) -> None:
        if not self._has_worked or self.auth_state().last_failure:
            keys.record_success(self._on_record)
        self._has_worked = True


def _named(provider: Provider, model: object) -> Model:
    default = provider.questions and provider.questions.default_model
    name = model.name if isinstance(model, Model) else default if model is None else model
    if callable(name):
        raise ConfigurationError(
            f"A function is a chat model, and {provider.label} cannot call it. Leave backend out.",
            "model",
        )
    if not isinstance(name, str) or not is_model_name(name):
        raise ConfigurationError(
            f"{provider.label} needs a model: a name of 1 to 100 characters.", "model"
        )
    return model if isinstance(model, Model) else Model(name)


def _with_key(model: Model, api_key: str | None) -> Model:
    """The model then holds this key to its own rules, such as the one against plain http."""
    if api_key is not None and model.api_key is not None:
        raise ConfigurationError("Give api_key once: here, or in the Model.", "api_key")
    return model if api_key is None else replace(model, api_key=api_key)


def _questions_of(request: Request) -> CheckedQuestions:
    questions: CheckedQuestions = json.loads(request.messages[0].text)
    return questions


def _tokens(usage: object) -> Tokens:
    """What a reply that is refused still cost."""
    counts = TokenUsage()
    with suppress(CallError):
        counts = read_token_usage(usage)
    parts = mapping(mapping(usage).get("input_tokens_details"))
    cached, written = count(parts.get("cached_tokens")), count(parts.get("cache_write_tokens"))
    return common.tokens(counts.input_tokens, counts.output_tokens, cached, written, 0)


def _transport_failure(error: TransportError) -> Failure:
    kind = error.kind
    return Failure("bad_output" if kind == "too_large" else "server", str(error), code=kind)
