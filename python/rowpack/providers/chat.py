"""A chat model behind HTTP: signing in, sending, and learning from what the endpoint refuses."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens, Traits
from rowpack.providers import keys
from rowpack.providers.dialects import DIALECTS, RequestSettings, read_reply
from rowpack.providers.dialects.common import take_limit, thinking_room
from rowpack.providers.dialects.failures import allowances
from rowpack.providers.http import HttpSession, Response, TransportError, parse_json
from rowpack.providers.keys import Key, require_key
from rowpack.providers.model import Model, secret_headers
from rowpack.providers.prices import ListedPrice, Price, Tariff, listed_price
from rowpack.providers.registry import CUSTOM, Provider, custom_provider, split_model_name

_MOST_THINKING_ROOM = 65536
# Some prices change with the hour, and a request is billed when it ends.
_LIVE_SECONDS = 1800.0
_BATCH_SECONDS = 86400.0
# A provider that asks for a longer wait has run out of a daily allowance.
_LONGEST_WAIT = 900.0
# These add charges that no count of the request's own tokens can bound.
_UNBOUNDED_EXTRAS = ("tools", "web_search_options", "plugins", "models", "cachedContent")

_LONGEST_QUOTE = 500

_ABOUT_FORMAT = re.compile(
    r"response.?format|schema|output.?(config|format)|mime.?type|json.?(mode|object)"
    r"|structured.?output|grammar",
    re.IGNORECASE,
)
_ABOUT_LIMIT = re.compile(r"max_?(completion_?|output_?)?tokens", re.IGNORECASE)
_STATED_LIMIT = re.compile(
    r"(?:\d > |at most |less than or equal to `?|range of max_tokens is \[1, )(\d{3,7})\b"
)
_STATED_CONTEXT = re.compile(r"maximum context length is (\d{3,8})\b")


class ChatBackend(Backend):
    session: HttpSession
    _key: Key

    def __init__(self, model: Model) -> None:
        self.model = model
        self.label = model.name
        self.provider, self.name = _locate(model)
        self.dialect_name = self.provider.dialect or model.dialect
        self.dialect = DIALECTS[self.dialect_name]
        extra, limit_field, limit = take_limit(model.extra)
        self.settings = RequestSettings(
            self.name,
            model.temperature,
            min(filter(None, (model.max_tokens, limit)), default=None),
            extra,
            limit_field or self.provider.limit_field,
            model.structured_output or self.provider.structured,
            thinking_room(extra),
        )
        self._path = self.dialect.chat_path(self.name)
        self._key_works: bool | None = None
        self._users = 0

    @property
    def base_url(self) -> str:
        return self.provider.located().base_url

    @cached_property
    def traits(self) -> Traits:
        context = self.model.context_tokens or self.provider.context_tokens
        if context is None and self._listed:
            context = self._listed.context_tokens
        return Traits(context_tokens=context, output_tokens=self.settings.max_tokens)

    def identity(self) -> dict[str, Any]:
        is_custom = self.provider.name == CUSTOM
        return {
            "provider": self.provider.base_url if is_custom else self.provider.name,
            "dialect": self.dialect_name,
            "model": self.name,
            "temperature": self.model.temperature,
            "max_tokens": self.model.max_tokens,
            "extra": dict(self.model.extra or {}),
        }

    @cached_property
    def _listed(self) -> ListedPrice | None:
        provider, name = self.provider, self.name
        if isinstance(self.model.price, str):
            provider, name = split_model_name(self.model.price, "price")
        if provider.prices_id is None:
            return None
        tier = (self.model.extra or {}).get("service_tier")
        tier = tier if isinstance(tier, str) else None
        return listed_price(provider.prices_id, name.removeprefix("models/"), tier)

    @cached_property
    def tariff(self) -> Tariff | None:
        return self.model.price if isinstance(self.model.price, Price) else self._listed

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return self.tariff.cost(tokens, batch=batch) if self.tariff else None

    def most_cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        if self.tariff is None:
            return None
        moments = (0.0, _BATCH_SECONDS if batch else _LIVE_SECONDS)
        return max(self.tariff.cost(tokens, batch=batch, ahead=each) or 0.0 for each in moments)

    @property
    def thinking_room(self) -> int:
        return self.settings.thinking_room

    def unbounded_charge(self) -> str | None:
        return next((name for name in _UNBOUNDED_EXTRAS if name in (self.model.extra or {})), None)

    def body(self, request: Request) -> dict[str, Any]:
        return self.dialect.build(request, self.settings)

    def check(self) -> None:
        require_key(self.provider.located(), self.model.api_key)

    async def open(self) -> None:
        if not self._users:
            self._key = require_key(self.provider.located(), self.model.api_key)
            self.session = open_session(
                self.provider,
                self._key,
                headers=self.model.headers,
                secrets=tuple(secret_headers(self.model)),
                timeout=self.model.timeout,
            )
        self._users += 1

    async def close(self) -> None:
        if self._users:
            self._users -= 1
            if not self._users:
                await self.session.close()

    def explain(self, failure: Failure) -> Failure:
        """The same failure with the key masked and the cure named."""
        return explain(failure, self.provider, self._key, self.session)

    async def send(self, request: Request) -> Reply:
        settings = self.settings
        body = self.dialect.build(request, settings)
        try:
            response = await self.session.request("POST", self._path, json=body)
        except TransportError as error:
            # A reply that was too large would be so again, and would be paid for again.
            is_large = error.kind == "too_large"
            failure = Failure("bad_output" if is_large else "server", str(error), code=error.kind)
            return Reply.failed(failure, unsent=not error.sent)
        return self._read(response, request, settings)

    def _read(self, response: Response, request: Request, settings: RequestSettings) -> Reply:
        raw = self.session.mask(response.text, is_answer=True)
        parsed = parse_json(raw)
        body = raw if parsed is None else parsed
        reply = read_reply(self.dialect, response.status, response.headers, body)
        failure, resend = reply.failure, False
        if failure is None:
            self.note_thinking(reply, settings)
        else:
            resend = self.adapt(settings, request, failure)
            if failure.kind == "rate_limit" and (failure.retry_after or 0) > _LONGEST_WAIT:
                failure = replace(failure, kind="quota")
            failure, raw = self.explain(failure), self.session.mask(raw)
        self._note_key(failure)
        # Only OpenRouter's `usage.cost` is known to be dollars; a price that the user gave wins.
        is_charge = self.provider.prices_id == "openrouter" and self.model.price is None
        return Reply(
            reply.text,
            reply.finish,
            reply.tokens,
            failure,
            reply.cost if is_charge else None,
            reply.id,
            raw=raw,
            allowances=allowances(response.headers),
            resend=resend,
            lacks_counts=reply.lacks_counts,
        )

    def adapt(self, used: RequestSettings, request: Request, failure: Failure) -> bool:
        """Take up what a refusal teaches, and say whether the request would now differ."""
        if adapted(used, request, failure) is None:
            return False
        before = self.dialect.build(request, used)
        # Requests that were in flight together report the same fault: step down once for them all.
        while self.body(request) == before:
            if (better := adapted(self.settings, request, failure)) is None:
                return False
            self.settings = better
        return True

    def note_thinking(self, reply: Reply, used: RequestSettings) -> None:
        """Leave more room next time, if thinking used up a limit that rowpack chose."""
        thought = reply.thinking_tokens
        if reply.finish == "length" and thought > used.thinking_room:
            room = max(min(2 * thought, _MOST_THINKING_ROOM), self.settings.thinking_room)
            self.settings = replace(self.settings, thinking_room=room)

    def _note_key(self, failure: Failure | None) -> None:
        """Keep `rowpack auth status` true, writing only when the news changes."""
        works = failure is None
        if works is self._key_works or self._key.kind not in ("environment", "stored"):
            return
        if failure is None:
            keys.record_success(self.provider)
        elif failure.kind == "auth":
            keys.record_failure(self.provider, "auth", failure.status, "the key was refused")
        else:
            return
        self._key_works = works


def _locate(model: Model) -> tuple[Provider, str]:
    """A model's provider, and the name to send it."""
    if model.base_url is not None:
        return custom_provider(model.base_url, model.dialect, model.key_env), model.name
    provider, name = split_model_name(model.name)
    if model.dialect not in ("openai", provider.dialect):
        raise ConfigurationError(
            f"{provider.label} speaks the {provider.dialect} dialect; dialect is for a base_url",
            "dialect",
        )
    return provider.with_key_env(model.key_env) if model.key_env else provider, name


def open_session(
    provider: Provider,
    key: Key,
    *,
    headers: Mapping[str, str] | None = None,
    secrets: tuple[str, ...] = (),
    timeout: float = 60.0,
) -> HttpSession:
    if provider.key_header and key.value:
        signed = {provider.key_header: key.value}
    else:
        signed = DIALECTS[provider.dialect or "openai"].auth_headers(key.value)
    return HttpSession(
        provider.located().base_url,
        signed | dict(headers or {}),
        secrets=[*secrets, *filter(None, [key.value])],
        timeout=timeout,
    )


def explain(failure: Failure, provider: Provider, key: Key, session: HttpSession) -> Failure:
    """The same failure with the key masked, the message on one short line, and its cure."""
    message = _line(session.mask(failure.message))
    if failure.status is not None:
        message = f"{provider.label} answered {failure.status}: {message}"
    if cure := _cure(failure, provider, key):
        message = f"{message.rstrip('.')}. {cure}"
    return replace(
        failure,
        message=message,
        code=failure.code and _line(session.mask(failure.code)),
        param=failure.param and _line(session.mask(failure.param)),
    )


def _line(text: str) -> str:
    """A server's words, less anything that could steer a terminal."""
    shown = "".join(c if c.isprintable() else " " for c in text[: 4 * _LONGEST_QUOTE])
    line = " ".join(shown.split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def _cure(failure: Failure, provider: Provider, key: Key) -> str | None:
    if failure.kind == "auth":
        if key.value is None:
            return "No key was sent: name its variable with key_env (--key-env)."
        if key.kind == "stored":
            return f"Store a new key with `rowpack auth login {provider.name}`."
        return f"Check the key in {key.source}, and that it may use this model."
    if failure.kind == "quota":
        return "Add credit, raise the limit or wait for it to reset, then run again."
    if failure.kind == "not_found":
        if (failure.status or 404) in range(300, 400):
            return "That is a redirect, which rowpack did not follow: set base_url to its target."
        if provider.name == CUSTOM:
            return "Check the model's name, the dialect, and that base_url ends with the version."
        return f"Check the model's name: `rowpack models {provider.name}` lists them."
    return None


def adapted(
    settings: RequestSettings, request: Request, failure: Failure
) -> RequestSettings | None:
    """RequestSettings that avoid what `failure` complains of, or None. Each change is one way."""
    complaint = f"{failure.param or ''} {failure.message}"
    # vLLM counts the output limit against the context, so a cost cap's limit can overflow it.
    if failure.kind == "context_length" and (stated := _STATED_CONTEXT.search(complaint)):
        share = int(stated[1]) // 3
        return _with_most_output(settings, share) if share < (request.max_tokens or 0) else None
    if failure.kind != "bad_request":
        return None
    if _ABOUT_LIMIT.search(complaint):
        if stated := _STATED_LIMIT.search(complaint):
            return _with_most_output(settings, int(stated[1]))
        if "max_completion_tokens" in complaint and settings.limit_field == "max_tokens":
            return replace(settings, limit_field="max_completion_tokens")
    asked_for_json = request.schema is not None and settings.structured != "off"
    if asked_for_json and _ABOUT_FORMAT.search(complaint):
        return replace(settings, structured="json" if settings.structured == "schema" else "off")
    return None


def _with_most_output(settings: RequestSettings, most: int) -> RequestSettings | None:
    """A limit that the user chose is theirs to correct; only one of ours is lowered."""
    is_news = 0 < most < (settings.most_output or most + 1)
    return replace(settings, most_output=most) if is_news and not settings.max_tokens else None
