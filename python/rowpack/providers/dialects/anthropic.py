"""Anthropic's Messages."""

from typing import Any

from rowpack.exchange import Attachment, Failure, Message, Reply, Request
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
from rowpack.providers.dialects.schemas import Rules, fit_schema

_RULES = Rules(
    frozenset({"description", "format", "minItems"}),
    closed=True,
    recursion=False,
    mixed_enums=False,
    most_min_items=1,
    most_optional=24,
    most_unions=16,
)
_SPEEDS = {"standard": common.STANDARD, "fast": "fast"}


def chat_path(model: str) -> str:
    return "/messages"


def auth_headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def build(request: Request, settings: RequestSettings) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": settings.model,
        "max_tokens": common.output_limit(request, settings)
        or common.roomy_limit(request, settings),
    }
    # The provider reads, and so caches, the system text first.
    ordered = sorted(request.messages, key=lambda message: message.role != "system")
    cached, length = common.shared_prefix(ordered)
    turns = []
    for index, message in enumerate(ordered):
        blocks = _blocks(message, length if index == cached else 0)
        if message.role != "system":
            turns.append({"role": message.role, "content": blocks})
        elif blocks:
            body.setdefault("system", []).extend(blocks)
    body["messages"] = turns
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    wants_schema = request.schema is not None and settings.structured == "schema"
    if wants_schema and (schema := fit_schema(request.schema or {}, _RULES)):
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return common.with_extra(body, settings.extra)


def _blocks(message: Message, cached: int) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = []
    if cached:
        mark = {"type": "ephemeral"}
        blocks.append({"type": "text", "text": message.text[:cached], "cache_control": mark})
    if message.text[cached:].strip():
        blocks.append({"type": "text", "text": message.text[cached:]})
    return [*blocks, *map(_attached, message.attachments)]


def _attached(attachment: Attachment) -> dict[str, Any]:
    kind = attachment.media_type
    if (text := common.attached_text(attachment)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif attachment.url:
        source = {"type": "url", "url": attachment.url}
    else:
        source = {"type": "base64", "media_type": kind, "data": common.encoded(attachment)}
    return {
        "type": "image" if kind.startswith("image/") and text is None else "document",
        "source": source,
    }


def read(body: dict[str, Any]) -> Reply:
    usage = mapping(body.get("usage"))
    cached = count(usage.get("cache_read_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens"))
    tokens = common.tokens(
        count(usage.get("input_tokens")) + cached + written,
        count(usage.get("output_tokens")),
        cached,
        written,
        count(mapping(usage.get("output_tokens_details")).get("thinking_tokens")),
    )
    reason = string(body.get("stop_reason"))
    finish, failure = read_ending(reason)
    if not (reason or isinstance(body.get("content"), list)):
        failure = Failure("server", "the reply has no content", 200)
    blocks = [] if failure else mappings(body.get("content"))
    return Reply(
        "".join(string(block.get("text")) for block in blocks if block.get("type") == "text"),
        finish,
        tokens,
        failure,
        id=string(body.get("id")) or None,
        tier=_SPEEDS.get(string(usage.get("speed"))),
        region=string(usage.get("inference_geo")) or None,
    )


def read_models(body: Any) -> tuple[list[Listed], dict[str, str] | None]:
    page = mapping(body)
    models = [
        Listed(
            string(entry.get("id")),
            count(entry.get("max_input_tokens")) or None,
            count(entry.get("max_tokens")) or None,
            common.retirement(entry.get("retires_at"), entry.get("lifecycle")),
        )
        for entry in mappings(page.get("data"))
    ]
    last = string(page.get("last_id"))
    return models, {"limit": "1000", "after_id": last} if page.get("has_more") and last else None
