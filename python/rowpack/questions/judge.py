"""Whoever answers questions, a service or a chat model, held to a budget."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

from rowpack.checks import amount, whole_number
from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens
from rowpack.providers.chat import ChatBackend
from rowpack.providers.keys import find_key
from rowpack.providers.registry import Provider
from rowpack.providers.resolve import resolve
from rowpack.questions.admission import MAX_INPUT_BYTES
from rowpack.questions.budget import Bill, Budget
from rowpack.questions.errors import check_setting
from rowpack.questions.failures import reworded
from rowpack.questions.service import TIMEOUT_SECONDS, USD_PER_MTOK, Service


@dataclass(frozen=True, slots=True)
class Settings:
    """None leaves a setting to the service or the chat model."""

    api_key: str | None = field(default=None, repr=False)
    timeout: float | None = None
    usd_per_mtok: float | None = None
    max_input_bytes: int = MAX_INPUT_BYTES

    def __post_init__(self) -> None:
        if not isinstance(self.api_key, str | None):
            raise ConfigurationError("api_key must be text", "api_key")
        if self.timeout is not None:
            check_setting(amount, self.timeout, "timeout")
        if self.usd_per_mtok is not None:
            check_setting(amount, self.usd_per_mtok, "usd_per_mtok", zero=True)
        check_setting(whole_number, self.max_input_bytes, "max_input_bytes")


class Judge:
    """`provider` is a service, or None when `model` is a chat model."""

    def __init__(
        self, provider: Provider | None, model: Any, settings: Settings, budget: Budget
    ) -> None:
        self.backend = _service(provider, model, settings) if provider else _chat(model, settings)
        self.budget = budget
        self._settings = settings

    def cost(self, tokens: Tokens) -> float | None:
        rate = self._settings.usd_per_mtok
        return self.backend.cost(tokens) if rate is None else tokens.input * rate / 1e6

    def check(self) -> None:
        """Raise `ConfigurationError` if no request could work, or none could be counted."""
        self.backend.check()
        if (cap := self.budget.dollar_cap) and self.cost(Tokens(1, 1)) is None:
            raise ConfigurationError(
                f"{cap} needs a price, and none is known for {self.backend.label}; give one with "
                "usd_per_mtok, or with Model(..., price=Price(input, output))",
                "price",
            )

    async def send(self, request: Request, bill: Bill) -> Reply:
        """Make one call and put it on the bill. A failure's message is safe to show."""
        is_service = isinstance(self.backend, Service)
        reply = await (self.backend.send(request) if is_service else self._ask_chat(request))
        if reply.cost is None or self._settings.usd_per_mtok is not None:
            reply = replace(reply, cost=self.cost(reply.tokens))
        if not (is_service and reply.failure):
            bill.tokens += reply.tokens
            bill.usd += reply.cost or 0.0
        return reply

    async def _ask_chat(self, request: Request) -> Reply:
        chat, seconds = self.backend, self._settings.timeout
        try:
            async with asyncio.timeout(seconds):
                reply = await chat.send(request)
        except TimeoutError:
            message = f"{chat.label} did not answer within {seconds} s"
            return Reply.failed(Failure("server", message, code="timeout"))
        if reply.failure is None:
            return reply
        return replace(reply, failure=reworded(reply.failure, chat.label, key_place(chat)))


def size_of(request: Request) -> int:
    return sum(len(message.text.encode()) for message in request.messages)


def _service(provider: Provider, model: object, settings: Settings) -> Backend:
    return Service(
        provider,
        model,
        api_key=settings.api_key,
        timeout=settings.timeout or TIMEOUT_SECONDS,
        usd_per_mtok=USD_PER_MTOK if settings.usd_per_mtok is None else settings.usd_per_mtok,
        max_input_bytes=settings.max_input_bytes,
    )


def _chat(model: Any, settings: Settings) -> Backend:
    if model is None:
        raise ConfigurationError(
            "ownmodel needs a chat model, as in model='openai/gpt-4.1-mini' or 'local'", "model"
        )
    if settings.api_key is not None:
        raise ConfigurationError(
            "a chat model takes its key from rowpack.Model(..., api_key=...)", "api_key"
        )
    return resolve(model)


def key_place(chat: Backend) -> str:
    if isinstance(chat, ChatBackend):
        key = find_key(chat.provider, chat.model.api_key)
        if key.value:
            return f"the key in {key.source}"
    return "the key (none was sent: name its variable with key_env)"
