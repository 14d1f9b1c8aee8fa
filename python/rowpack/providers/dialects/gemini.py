"""Gemini's generateContent."""

from typing import Any
from urllib.parse import quote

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
    frozenset({"title", "description", "format", "minimum", "maximum", "minItems", "maxItems"}),
    enum_types=(str, int, float),
)


def chat_path(model: str) -> str:
    return f"/models/{quote(model.removeprefix('models/'), safe='/')}:generateContent"


def auth_headers(key: str | None) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def build(request: Request, settings: RequestSettings) -> dict[str, Any]:
    body: dict[str, Any] = {}
    if system := [p for each in request.messages if each.role == "system" for p in _parts(each)]:
        body["systemInstruction"] = {"parts": system}
    body["contents"] = [
        {"role": "model" if each.role == "assistant" else "user", "parts": _parts(each)}
        for each in request.messages
        if each.role != "system"
    ]
    config: dict[str, Any] = {}
    if settings.temperature is not None:
        config["temperature"] = settings.temperature
    if limit := common.output_limit(request, settings):
        config["maxOutputTokens"] = limit
    if request.schema is not None and settings.structured != "off":
        config["responseMimeType"] = "application/json"
        if settings.structured == "schema" and (schema := fit_schema(request.schema, _RULES)):
            config["responseJsonSchema"] = schema
    if config:
        body["generationConfig"] = config
    return common.with_extra(body, settings.extra)


def _parts(message: Message) -> list[dict[str, Any]]:
    text = [{"text": message.text}] if message.text else []
    return [*text, *map(_attached, message.attachments)]


def _attached(attachment: Attachment) -> dict[str, Any]:
    if (text := common.attached_text(attachment)) is not None:
        return {"text": text}
    if attachment.url:
        return {"fileData": {"mimeType": attachment.media_type, "fileUri": attachment.url}}
    return {"inlineData": {"mimeType": attachment.media_type, "data": common.encoded(attachment)}}


def read(body: dict[str, Any]) -> Reply:
    usage = mapping(body.get("usageMetadata"))
    thoughts = count(usage.get("thoughtsTokenCount"))
    parts = mappings(usage.get("promptTokensDetails"))
    tokens = common.tokens(
        count(usage.get("promptTokenCount")),
        count(usage.get("candidatesTokenCount")) + thoughts,
        count(usage.get("cachedContentTokenCount")),
        0,
        thoughts,
        sum(count(each.get("tokenCount")) for each in parts if each.get("modality") == "AUDIO"),
    )
    candidate = next(iter(mappings(body.get("candidates"))), {})
    reason = string(candidate.get("finishReason"))
    blocked = mapping(body.get("promptFeedback")).get("blockReason")
    finish, failure = read_ending(reason)
    if "PUP_LIMITED_DISABLED" in (reason, blocked):
        failure = Failure("auth", "the account is blocked", 200, "PUP_LIMITED_DISABLED")
    elif not (candidate or blocked or usage):
        failure = Failure("server", "the reply has no candidates", 200)
    parts = [] if failure else mappings(mapping(candidate.get("content")).get("parts"))
    return Reply(
        "".join(string(part.get("text")) for part in parts if not part.get("thought")),
        "refusal" if blocked else finish,
        tokens,
        failure,
        id=string(body.get("responseId")) or None,
        tier=common.tier_named(usage.get("serviceTier") or usage.get("trafficType")),
    )


def read_models(body: Any) -> tuple[list[Listed], dict[str, str] | None]:
    page = mapping(body)
    models = [
        Listed(
            string(entry.get("name")).removeprefix("models/"),
            count(entry.get("inputTokenLimit")) or None,
            count(entry.get("outputTokenLimit")) or None,
        )
        for entry in mappings(page.get("models"))
        if isinstance(methods := entry.get("supportedGenerationMethods"), list)
        and "generateContent" in methods
    ]
    token = string(page.get("nextPageToken"))
    return models, {"pageToken": token} if token else None
