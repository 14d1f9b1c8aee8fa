"""OpenAI's Chat Completions, which most other providers speak too."""

import hashlib
from collections.abc import Mapping
from typing import Any

from rowpack.exchange import Attachment, Failure, Message, Reply, Request, Tokens
from rowpack.providers.dialects import common
from rowpack.providers.dialects.common import (
    Listed,
    RequestSettings,
    count,
    mapping,
    mappings,
    string,
)
from rowpack.providers.dialects.endings import read_ending
from rowpack.providers.dialects.failures import classify
from rowpack.providers.dialects.schemas import Rules, fit_schema

_STRICT = Rules(
    frozenset({"description", "pattern", "format", "minimum", "maximum", "minItems", "maxItems"}),
    closed=True,
    optional_as_null=True,
    most_properties=5000,
    most_enum_values=1000,
    most_characters=120_000,
    most_depth=10,
)
_CACHE_MARKS = {
    "openai": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "anthropic": {"cache_control": {"type": "ephemeral"}},
}
_TICKS_PER_DOLLAR = 1e10
_LEAST_LOGPROB = -9999
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3"}


def chat_path(model: str) -> str:
    return "/chat/completions"


def auth_headers(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def build(request: Request, settings: RequestSettings) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": settings.model,
        "messages": [{"role": each.role, "content": _content(each)} for each in request.messages],
    }
    if settings.cache_marks:
        _mark_for_cache(body, request, settings.cache_marks)
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    if limit := common.output_limit(request, settings):
        body[settings.limit_field] = limit
    if request.schema is not None and (wanted := _format(request.schema, request, settings)):
        body["response_format"] = wanted
    if request.wants_logprobs:
        # llama.cpp would list 20 other tokens at each place.
        usual = {"logprobs": True, "top_logprobs": 1}
        body |= {"logprobs": 1} if settings.counts_logprobs else usual
    if common.sends_grammar(request, settings):
        outer, *inner = settings.grammar_field
        body[outer] = {inner[0]: request.grammar} if inner else request.grammar
    return common.with_extra(body, settings.extra)


def _mark_for_cache(body: dict[str, Any], request: Request, style: str) -> None:
    """Have the shared text cached, and not the rows: writing to the cache costs extra."""
    if style == "openai":
        body["prompt_cache_options"] = {"mode": "explicit"}
    index, length = common.shared_prefix(request.messages)
    shared = "".join(each.text[: each.shared] for each in request.messages[: index + 1])
    if len(shared) < common.SHORTEST_CACHED_CHARACTERS:
        return
    message = request.messages[index]
    marked = {"type": "text", "text": message.text[:length], **_CACHE_MARKS[style]}
    rest = [{"type": "text", "text": message.text[length:]}] if message.text[length:] else []
    body["messages"][index]["content"] = [marked, *rest, *map(_part, message.attachments)]
    if style == "openai":
        digest = hashlib.sha256(shared.encode("utf-8", "surrogatepass"))
        body["prompt_cache_key"] = digest.hexdigest()[:32]


def _content(message: Message) -> str | list[dict[str, Any]]:
    if not message.attachments:
        return message.text
    text = [{"type": "text", "text": message.text}] if message.text else []
    return [*text, *map(_part, message.attachments)]


def _part(attachment: Attachment) -> dict[str, Any]:
    kind = attachment.media_type
    if (text := common.attached_text(attachment)) is not None:
        return {"type": "text", "text": text}
    if kind in _AUDIO and attachment.data is not None:
        audio = {"data": common.encoded(attachment), "format": _AUDIO[kind]}
        return {"type": "input_audio", "input_audio": audio}
    url = attachment.url or f"data:{kind};base64,{common.encoded(attachment)}"
    if kind.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": attachment.name or "file.pdf", "file_data": url}}


def _format(
    schema: Mapping[str, Any], request: Request, settings: RequestSettings
) -> dict[str, Any] | None:
    # Both modes force an object, so any other root is left to the messages.
    if settings.structured == "off" or schema.get("type") != "object":
        return None
    if settings.structured == "schema":
        strict = fit_schema(schema, _STRICT)
        named = {"name": "rows", "strict": strict is not None, "schema": strict or dict(schema)}
        return {"type": "json_schema", "json_schema": named}
    # JSON mode is refused unless the messages mention JSON.
    if any("json" in message.text.lower() for message in request.messages):
        return {"type": "json_object"}
    return None


def read(body: dict[str, Any]) -> Reply:
    usage = mapping(body.get("usage"))
    choice = next(iter(mappings(body.get("choices"))), {})
    message = mapping(choice.get("message"))
    finish, failure = read_ending(choice.get("finish_reason"))
    if choice.get("error"):
        failure = classify(200, {}, choice)
    elif not choice:
        failure = Failure("server", "the reply has no choices", 200)
    elif message.get("refusal"):
        finish, failure = "refusal", None
    return Reply(
        "" if failure else _text(message.get("content")),
        finish,
        _tokens(usage),
        failure,
        stated_charge(usage),
        string(body.get("id")) or None,
        tier=common.tier_named(body.get("service_tier")),
        logprobs=_logprobs(mapping(choice.get("logprobs"))),
    )


def _logprobs(given: dict[str, Any]) -> tuple[tuple[str, float], ...]:
    """None at all, if any token lacks its own."""
    pairs = [(each.get("token"), each.get("logprob")) for each in mappings(given.get("content"))]
    tokens, logs = given.get("tokens"), given.get("token_logprobs")
    if isinstance(tokens, list) and isinstance(logs, list) and len(tokens) == len(logs):
        pairs = list(zip(tokens, logs, strict=True))
    valid = [
        (string(token), float(max(min(log, 0), _LEAST_LOGPROB)))
        for token, log in pairs
        if isinstance(token, str) and isinstance(log, int | float) and log < 1
    ]
    return tuple(valid) if len(valid) == len(pairs) else ()


def stated_charge(usage: dict[str, Any]) -> float | None:
    """The dollars that xAI or OpenRouter says that a reply cost."""
    if ticks := count(usage.get("cost_in_usd_ticks")):
        return ticks / _TICKS_PER_DOLLAR
    parts = [usage.get("cost")]
    # With the user's own provider key, `cost` is only OpenRouter's fee.
    if usage.get("is_byok") is True:
        parts.append(mapping(usage.get("cost_details")).get("upstream_inference_cost"))
    known = [float(p) for p in parts if isinstance(p, int | float) and 0 <= p < 1e6]
    return sum(known) if len(known) == len(parts) else None


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(
            string(p.get("text")) for p in mappings(content) if p.get("type") == "text"
        )
    return string(content)


def _tokens(usage: dict[str, Any]) -> Tokens:
    read = count(usage.get("prompt_tokens"))
    details = mapping(usage.get("prompt_tokens_details"))
    cached = (
        details.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cached_tokens")
    )
    return common.tokens(
        read,
        # xAI and Gemini leave reasoning out of completion_tokens.
        max(count(usage.get("completion_tokens")), count(usage.get("total_tokens")) - read),
        count(cached),
        count(details.get("cache_write_tokens")),
        count(mapping(usage.get("completion_tokens_details")).get("reasoning_tokens")),
        count(details.get("audio_tokens")),
    )


def read_models(body: Any) -> tuple[list[Listed], dict[str, str] | None]:
    sizes = ("context_length", "max_context_length", "context_window", "max_model_len")
    models = [
        Listed(
            string(entry.get("id")),
            max(count(entry.get(name)) for name in sizes) or None,
            retirement=common.retirement(entry.get("shutdown_date")),
        )
        for entry in mappings(body if isinstance(body, list) else mapping(body).get("data"))
    ]
    return models, None
