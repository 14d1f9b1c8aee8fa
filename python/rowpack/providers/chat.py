"""A chat model behind HTTP: signing in, sending, and learning from what the endpoint refuses."""

import math
import re
import time
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote

from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Failure, Reply, Request, Tokens, Traits
from rowpack.providers import keys
from rowpack.providers.adapting import after_cut, after_refusal, is_mostly_thinking
from rowpack.providers.billing import Billing
from rowpack.providers.cures import explain
from rowpack.providers.cuts import overflow, with_cuts_marked
from rowpack.providers.dialects import DIALECTS, RequestSettings, read_reply
from rowpack.providers.dialects.common import (
    asks_to_think,
    output_limit,
    roomy_limit,
    sends_grammar,
    take_limit,
    thinking_room,
)
from rowpack.providers.dialects.failures import allowances
from rowpack.providers.http import HttpSession, Response, TransportError, parse_json
from rowpack.providers.keys import Key, require_key
from rowpack.providers.masking import Masker, masked
from rowpack.providers.model import USUAL_TIMEOUT, Model, access_to, routing_headers, secrets_of
from rowpack.providers.own_servers import served
from rowpack.providers.rate.cache_keys import CacheKeys
from rowpack.providers.registry import (
    CUSTOM,
    THINKS_UNASKED,
    Provider,
    custom_provider,
    split_model_name,
)
from rowpack.providers.signing import KeyFunctionFailed, open_session

# A provider that asks for a longer wait has run out of a daily allowance.
_LONGEST_WAIT = 900.0
# The slowest that Anthropic's SDK expects a model to write.
_SLOWEST_TOKENS_PER_SECOND = 128_000 / 3600
_CACHE_KEY = "prompt_cache_key"
_GPT_VERSION = re.compile(r"gpt-([0-9])(?:\.([0-9]+))?(?![0-9])")
_THINKER = re.compile(r"gpt-[5-9]|o[0-9]")


class ChatBackend(Backend):
    session: HttpSession
    _key: Key

    def __init__(self, model: Model) -> None:
        self.model = model
        self.label = model.label
        self.provider, self.name = _locate(model)
        self.dialect_name = self.provider.dialect or model.dialect
        self.dialect = DIALECTS[self.dialect_name]
        extra, limit_field, limit = take_limit(model.extra)
        room = thinking_room(extra)
        self._billing = Billing(model, self.provider, self.name, may_think=room > 0)
        self._path = self.dialect.chat_path(self.name)
        self._headers = dict(model.headers or {})
        if model.tier:
            extra = self._ask_for_tier(model.tier) | extra
        if self.provider.claude_path and self.dialect_name == "anthropic":
            self._path = self.provider.claude_path.format(model=quote(self.name, safe="@"))
            extra = {**self.provider.claude_fields, **extra}
        self.settings = RequestSettings(
            self.name,
            model.temperature,
            min(filter(None, (model.max_tokens, limit)), default=None),
            extra,
            limit_field or self.provider.limit_field,
            model.structured_output or self.provider.structured,
            room,
            cache_marks=_cache_marks(self.provider, self._billing.listed_name),
            counts_logprobs=self.provider.logprobs == "count",
            grammar_field=self.provider.grammar_field,
        )
        is_thinker = THINKS_UNASKED.search(self._billing.listed_name.lower())
        self._thinks = asks_to_think(extra) or bool(is_thinker and room)
        self._is_unmet = self.provider.may_be_own
        self._served_context: int | None = None
        self._stated_context = model.context_tokens or self.provider.context_tokens
        self._key_works: bool | None = None
        self._users, self._cache_keys = 0, CacheKeys()

    def _ask_for_tier(self, tier: str) -> dict[str, Any]:
        """The fields for the body. Some providers take a header instead."""
        if not self.provider.has_flex or self.dialect_name == "anthropic":
            raise ConfigurationError(f"{self.label} has no flex tier; drop tier (--tier)", "tier")
        if self.provider.timeout_header:
            self._headers.setdefault(
                self.provider.timeout_header, str(math.ceil(self.model.timeout))
            )
        if self.provider.tier_header:
            self._headers.setdefault(self.provider.tier_header, tier)
            return {}
        return {"serviceTier" if self.dialect_name == "gemini" else "service_tier": tier}

    @property
    def base_url(self) -> str:
        return self.provider.located().base_url

    @property
    def traits(self) -> Traits:
        context = self._stated_context or self._served_context
        if context is None and self._billing.listed:
            context = self._billing.listed.context_tokens
        return Traits(
            context_tokens=context, output_tokens=self.settings.max_tokens, thinks=self._thinks
        )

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

    def unkeyed_settings(self) -> dict[str, str]:
        return routing_headers(self.model) | self.provider.resource()

    def access(self) -> tuple[str | Key, ...]:
        return access_to(self.provider, self.model)

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return self._billing.cost(tokens, batch)

    def batch_cost(self, reply: Reply) -> float | None:
        return self._billing.cost(reply.tokens, True, reply.region) if reply.can_be_priced else None

    def most_cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return self._billing.most_cost(tokens, batch)

    def check_cap(self, max_cost: float) -> None:
        self._billing.check_cap(max_cost)

    @property
    def thinking_room(self) -> int:
        return self.settings.thinking_room

    @property
    def why_no_logprobs(self) -> str | None:
        if self.dialect_name != "openai" or not self.provider.logprobs:
            return super().why_no_logprobs
        is_thinking = _THINKER.match(self._billing.listed_name) and self.thinking_room
        if self.provider.logprobs == "unless thinking" and is_thinking:
            return f'{self.label} gives them only with extra={{"reasoning_effort": "none"}}'
        return None

    def body(self, request: Request) -> dict[str, Any]:
        body = self.build(request)
        masker = Masker(secrets_of(self.model))
        return body | {n: masked(body[n], masker) for n in self.model.extra or () if n in body}

    def build(self, request: Request) -> dict[str, Any]:
        """The body to send, with any key that `extra` holds."""
        if not self.provider.fetches_documents and any(
            each.url and not each.media_type.startswith("image/")
            for message in request.messages
            for each in message.attachments
        ):
            raise ConfigurationError(
                f"{self.provider.label} does not fetch a document from a URL; download it, and "
                "give its path"
            )
        return self.dialect.build(request, self.settings)

    def check(self) -> None:
        require_key(self.provider.located(), self.model.api_key)
        only = self.provider.tier_location
        if self.model.tier and only and f"/locations/{only}/" not in self.base_url:
            raise ConfigurationError(
                f"{self.provider.label} has flex only at the location {only}; use that, or drop "
                "tier (--tier)",
                "tier",
            )

    async def open(self) -> None:
        if not self._users:
            self._key = require_key(self.provider.located(), self.model.api_key)
            self.session = open_session(
                self.provider,
                self._key,
                headers=self._headers,
                secrets=secrets_of(self.model),
                timeout=self.model.timeout,
            )
        self._users += 1

    async def meet(self) -> None:
        if self._is_unmet:
            self._is_unmet = False
            field, self._served_context = await served(self.session, self.name)
            self.settings = replace(
                self.settings, grammar_field=field or self.provider.grammar_field
            )

    async def close(self) -> None:
        if self._users:
            self._users -= 1
            if not self._users:
                await self.session.close()

    def explain(self, failure: Failure) -> Failure:
        """The same failure with the key masked and the cure named."""
        return explain(failure, self.provider, self._key, self.session)

    def checked(self, reply: Reply, request: Request, used: RequestSettings) -> Reply:
        """The reply, marked if its counts show that it or its prompt was cut."""
        limit = output_limit(request, used)
        if self.dialect_name == "anthropic":
            limit = limit or roomy_limit(request, used)
        return with_cuts_marked(reply, request, limit, self._stated_context)

    async def send(self, request: Request) -> Reply:
        # A listed context is left to the provider, which counts exactly and refuses for free.
        if failure := overflow(request, self._stated_context):
            return Reply.failed(failure, unsent=True)
        settings, body = self.settings, self.build(request)
        if _CACHE_KEY in body and _CACHE_KEY not in (settings.extra or ()):
            body[_CACHE_KEY] = self._cache_keys.spread(body[_CACHE_KEY], time.monotonic())
        try:
            response = await self.session.request(
                "POST", self._path, json=body, timeout=self._timeout(request)
            )
        except KeyFunctionFailed as error:
            return Reply.failed(Failure("auth", str(error)), unsent=True)
        except TransportError as error:
            # A reply that was too large would be so again, and would be paid for again.
            is_large = error.kind == "too_large"
            failure = Failure("bad_output" if is_large else "server", str(error), code=error.kind)
            return Reply.failed(failure, unsent=not error.sent)
        return self._read(response, request, settings)

    def _timeout(self, request: Request) -> float:
        """Giving up on a long reply means paying for it twice, so the default makes room."""
        if self.model.timeout != USUAL_TIMEOUT:
            return self.model.timeout
        tokens = output_limit(request, self.settings) or roomy_limit(request, self.settings)
        return max(USUAL_TIMEOUT, tokens / _SLOWEST_TOKENS_PER_SECOND)

    def _read(self, response: Response, request: Request, settings: RequestSettings) -> Reply:
        raw = self.session.mask(response.text, is_answer=True)
        parsed = parse_json(raw)
        body = raw if parsed is None else parsed
        reply = read_reply(self.dialect, response.status, response.headers, body)
        cost, reply = self._billing.charge(reply), self.checked(reply, request, settings)
        failure, resend = reply.failure, False
        if failure is None:
            self.note_thinking(reply, settings)
            # Cut by the provider's own default, and with little to lose by asking again.
            resend = (
                reply.finish == "length"
                and self.dialect_name != "anthropic"
                and output_limit(request, settings) is None
                and (output_limit(request, self.settings) or 0) > reply.tokens.output
                and is_mostly_thinking(reply)
            )
            # A server that starts the reply inside the model's thoughts puts all of it there.
            if sends_grammar(request, settings) and not reply.text.strip():
                self.settings, resend = replace(self.settings, grammar_field=()), True
        else:
            resend = self.adapt(settings, request, failure)
            if failure.kind == "rate_limit" and (failure.retry_after or 0) > _LONGEST_WAIT:
                failure = replace(failure, kind="quota")
            failure, raw = self.explain(failure), self.session.mask(raw)
        self._note_key(failure)
        return replace(
            reply,
            failure=failure,
            cost=cost,
            raw=raw,
            allowances=allowances(response.headers),
            resend=resend,
        )

    def adapt(self, used: RequestSettings, request: Request, failure: Failure) -> bool:
        """Take up what a refusal teaches, and say whether the request would now differ."""
        if after_refusal(used, request, failure) is None:
            return False
        before = self.dialect.build(request, used)
        # Requests that were in flight together report the same fault: step down once for them all.
        while self.build(request) == before:
            if (better := after_refusal(self.settings, request, failure)) is None:
                return False
            self.settings = better
        return True

    def note_thinking(self, reply: Reply, used: RequestSettings) -> None:
        """Leave more room next time, if the reply was cut at a limit that the user did not set."""
        if reply.finish == "length":
            self.settings = after_cut(self.settings, used, reply)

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
        return custom_provider(model.base_url, model.dialect, model.key_env), model.label
    provider, name = split_model_name(model.label)
    if model.dialect not in ("openai", provider.dialect, provider.name):
        raise ConfigurationError(
            f"{provider.label} speaks the {provider.dialect} dialect; dialect is for a base_url",
            "dialect",
        )
    return provider.with_key_env(model.key_env) if model.key_env else provider, name


def _cache_marks(provider: Provider, name: str) -> Literal["openai", "anthropic"] | None:
    """An endpoint that does not know the marks refuses them, and they are then left out."""
    if provider.passes_cache_marks and "claude" in name:
        return "anthropic"
    if version := _GPT_VERSION.search(name):
        return "openai" if (int(version[1]), int(version[2] or 0)) >= (5, 6) else None
    # A deployment's name says nothing of its model.
    return "openai" if provider.names_deployments and "gpt-" not in name else None
