"""What answers typed questions: a service, or a chat model of the caller's own."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rowpack.checks import amount, whole_number
from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens, Traits
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects.common import RequestSettings
from rowpack.providers.keys import find_key
from rowpack.providers.registry import EXAMPLE_MODEL, Provider
from rowpack.providers.resolve import resolve
from rowpack.questions.replies import reworded
from rowpack.questions.service import NO_KEY, Service
from rowpack.questions.types import check_setting
from rowpack.questions.validation import MAX_INPUT_BYTES


@dataclass(frozen=True, slots=True)
class BackendSettings:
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


def checked_caps(**limits: float | None) -> Mapping[str, float | None]:
    """By their names. No cap is None or infinity."""
    given = {name: limit for name, limit in limits.items() if limit not in (None, math.inf)}
    for name, limit in given.items():
        check_setting(amount, limit, name, zero=True)
    return given


def question_backend(provider: Provider | None, model: Any, settings: BackendSettings) -> Backend:
    """`provider` is a service, or None when `model` is a chat model."""
    if provider:
        return Service(
            provider,
            model,
            api_key=settings.api_key,
            timeout=settings.timeout,
            usd_per_mtok=settings.usd_per_mtok,
            max_input_bytes=settings.max_input_bytes,
        )
    if model is None:
        raise ConfigurationError(
            f"ownmodel needs a chat model, as in model={EXAMPLE_MODEL!r} or 'local'", "model"
        )
    if settings.api_key is not None:
        raise ConfigurationError(
            "a chat model takes its key from rowpack.Model(..., api_key=...)", "api_key"
        )
    return OwnModel(resolve(model), settings)


class OwnModel(Backend):
    """A chat model with the price and timeout of typed questions. Its failures quote no state."""

    def __init__(self, chat: Backend, settings: BackendSettings) -> None:
        self.chat, self.label, self._settings = chat, chat.label, settings

    @property
    def traits(self) -> Traits:
        return self.chat.traits

    @property
    def thinking_room(self) -> int:
        return self.chat.thinking_room

    def check_cap(self, max_cost: float) -> None:
        self.chat.check_cap(max_cost)

    def unkeyed_settings(self) -> dict[str, str]:
        return self.chat.unkeyed_settings()

    def access(self) -> Any:
        return self.chat.access()

    def identity(self) -> dict[str, Any]:
        return self.chat.identity()

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        rate = self._settings.usd_per_mtok
        return self.chat.cost(tokens) if rate is None else tokens.input * rate / 1e6

    def most_cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return max(self.cost(tokens) or 0.0, self.chat.most_cost(tokens) or 0.0)

    def body(self, request: Request) -> dict[str, Any]:
        return self.chat.body(request)

    def check(self) -> None:
        self.chat.check()

    async def open(self) -> None:
        await self.chat.open()

    async def meet(self) -> None:
        await self.chat.meet()

    async def close(self) -> None:
        await self.chat.close()

    async def send(self, request: Request) -> Reply:
        seconds = self._settings.timeout
        try:
            async with asyncio.timeout(seconds):
                reply = await self.chat.send(request)
        except TimeoutError:
            message = f"{self.label} did not answer within {seconds} s"
            reply = Reply.failed(Failure("server", message, code="timeout"))
        if (reply.cost is None and reply.can_be_priced) or self._settings.usd_per_mtok is not None:
            reply = replace(reply, cost=self.cost(reply.tokens))
        failure = reply.failure and reworded(reply.failure, self.label, _key_origin(self.chat))
        return replace(reply, failure=failure)


@dataclass(frozen=True, slots=True, repr=False, kw_only=True)
class _Reworded(Failure):
    original: Failure


class OwnModelInBatches(ChatBackend):
    """The same for a batch, which needs a `ChatBackend` and has no timeout or price of its own."""

    def explain(self, failure: Failure) -> Failure:
        message = reworded(failure, self.label, _key_origin(self)).message
        return _Reworded(**asdict(replace(failure, message=message)), original=failure)

    def adapt(self, used: RequestSettings, request: Request, failure: Failure) -> bool:
        original = failure.original if isinstance(failure, _Reworded) else failure
        return super().adapt(used, request, original)


def _key_origin(chat: Backend) -> str:
    if isinstance(chat, ChatBackend):
        key = find_key(chat.provider, chat.model.api_key)
        if key.value or key.function:
            return f"the key in {key.source}"
    return NO_KEY
