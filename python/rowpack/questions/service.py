"""A System One service as a backend.

Its requests have two messages, both JSON: the questions, then the state. A reply's text is the
service's whole body, and has passed every check.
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
from rowpack.providers.dialects.common import mapping
from rowpack.providers.dialects.failures import allowances, classify
from rowpack.providers.dialects.openai import stated_charge
from rowpack.providers.http import HttpSession, Response, TransportError
from rowpack.providers.keys import Key, require_key
from rowpack.providers.listing import read_question_models
from rowpack.providers.prices import listed_price
from rowpack.providers.registry import CUSTOM, Provider, QuestionRoute
from rowpack.providers.signing import open_session
from rowpack.questions.endpoint import is_model_name, wire_model
from rowpack.questions.replies import call_error, decode, read_result, read_token_usage, reworded
from rowpack.questions.types import CallError, CheckedQuestions, TokenUsage, ValidationError
from rowpack.questions.validation import check_size

USD_PER_MTOK = 0.042
TIMEOUT_SECONDS = 15.0
_MOST_TOKENS = 64_000
_MOST_LABELS = 255
_MOST_TOKENS_PER_QUESTION = 32_000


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
        timeout: float,
        usd_per_mtok: float | None,
        max_input_bytes: int,
    ) -> None:
        self._provider = provider
        self._route = provider.questions or QuestionRoute()
        model = self._route.default_model if model is None else model
        if not isinstance(model, str) or not is_model_name(model):
            raise ConfigurationError(
                f"{provider.label} needs a model: a name of 1 to 100 characters.", "model"
            )
        self.name = wire_model(provider, model)
        self.label = f"{provider.label} {self.name}"
        self._api_key = api_key
        self._timeout = timeout
        self._usd_per_mtok = usd_per_mtok
        self._max_input_bytes = max_input_bytes
        self._has_worked = False

    @property
    def traits(self) -> Traits:
        return Traits(most_rows=1)

    def identity(self) -> dict[str, Any]:
        provider = self._provider
        where = provider.origin + self._route.path if provider.name == CUSTOM else provider.name
        return {"provider": where, "dialect": "systemone", "model": self.name}

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float:
        return tokens.input * self._input_price / 1e6

    @cached_property
    def _input_price(self) -> float:
        """The user's, else the listed one, else TypeSafe's."""
        if self._usd_per_mtok is not None:
            return self._usd_per_mtok
        listed = listed_price(self._provider.terms, self.name)
        price = listed.input_price() if listed else None
        return USD_PER_MTOK if price is None else price

    def body(self, request: Request) -> dict[str, Any]:
        questions, state = (json.loads(message.text) for message in request.messages)
        return {"state": state, "model": self.name, "questions": questions}

    def check_length(self, request: Request) -> None:
        """Raise `ValidationError` for a request that is too large to send."""
        self._check_size(self.body(request), request)

    def _check_size(self, body: dict[str, Any], request: Request) -> None:
        for name, question in body["questions"].items():
            if question["type"] == "choice" and len(question["criteria"]) > _MOST_LABELS:
                raise ValidationError(
                    f"The question {name!r} has more than the {_MOST_LABELS} labels that a "
                    "question service takes. Split it, or ask a chat model."
                )
        check_size(body, self._max_input_bytes)
        state = estimate_tokens(request.messages[-1].text)
        each = [estimate_tokens(compact(question)) for question in body["questions"].values()]
        if state + max(each) > _MOST_TOKENS_PER_QUESTION or state + sum(each) > _MOST_TOKENS:
            raise ValidationError(
                f"The request is too long: about {_MOST_TOKENS_PER_QUESTION:,} tokens fit for the "
                f"state with any one question, and {_MOST_TOKENS:,} with all of them."
            )

    def check(self) -> None:
        self._key = require_key(self._provider, self._api_key)

    def auth_state(self) -> keys.AuthState:
        return keys.auth_state(self._on_record, self._api_key)

    async def open(self) -> None:
        """Follows `check`, which finds the key."""
        self._session = open_session(self._provider, self._key, timeout=self._timeout)

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request) -> Reply:
        body = self.body(request)
        try:
            self._check_size(body, request)
        except ValidationError as error:
            return Reply.failed(Failure("context_length", str(error)), unsent=True)
        try:
            response = await self._request("POST", self._route.path, compact(body).encode())
        except TransportError as error:
            reply = Reply(failure=_transport_failure(error), unsent=not error.sent)
        else:
            reply = self._read(response, body["questions"])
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
        body, failure, usage = None, None, TokenUsage()
        try:
            body = decode(text)
            usage = read_result(body, questions).usage
        except CallError as error:
            failure = Failure("bad_output", str(error), response.status)
            with suppress(CallError):
                usage = read_token_usage(body) if isinstance(body, dict) else usage
        tokens = Tokens(usage.input_tokens, usage.output_tokens)
        answer = "" if failure else text
        is_stated = self._provider.terms.states_charge and self._usd_per_mtok is None
        stated = stated_charge(mapping(mapping(body).get("usage"))) if is_stated else None
        cost = self.cost(tokens) if stated is None else stated
        return Reply(answer, "stop", tokens, failure, cost, raw=text, allowances=limits)

    def _http_failure(self, response: Response) -> Failure:
        # The body is left unread: it may echo the state, whose words would then pick the kind.
        failure = classify(response.status, response.headers, None)
        return reworded(failure, self._provider.label, self._key_origin)

    @property
    def _key_origin(self) -> str:
        variable = self._provider.key_envs[0]
        if self._key.kind == "environment":
            return f"the key in {variable}"
        return f"the key from {self._key.source} (used in place of {variable})"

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


def _transport_failure(error: TransportError) -> Failure:
    kind = error.kind
    return Failure("bad_output" if kind == "too_large" else "server", str(error), code=kind)
