"""What the dialects share: their settings, output limits, and wary reading of JSON."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rowpack.exchange import THINKING_ROOM, Attachment, Request, Tokens
from rowpack.providers.registry import StructuredOutput

_HARD_THINKING_ROOM = 32768
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
_MOST_TOKENS = 10**12


@dataclass(frozen=True, slots=True)
class RequestSettings:
    model: str
    temperature: float | None = None
    max_tokens: int | None = None
    extra: Mapping[str, Any] | None = None
    limit_field: str = "max_tokens"
    structured: StructuredOutput = "schema"
    #: Output tokens to leave for thinking, in a dialect that demands a limit.
    thinking_room: int = THINKING_ROOM
    #: The most that the model can write, once a refusal has told us.
    most_output: int | None = None


@dataclass(frozen=True, slots=True)
class Listed:
    """A model in a provider's list."""

    id: str
    context_tokens: int | None = None
    output_tokens: int | None = None


def output_limit(request: Request, settings: RequestSettings) -> int | None:
    """The tightest limit that was set, or None."""
    if request.max_tokens is None:
        return settings.max_tokens
    return min(n for n in (request.max_tokens, settings.max_tokens, settings.most_output) if n)


def take_limit(extra: Mapping[str, Any] | None) -> tuple[dict[str, Any], str | None, int | None]:
    """`extra` less any output limit, which must not override a cost cap's; its field; its value."""
    rest = dict(extra or {})
    found = [(name, count(rest.pop(name))) for name in _LIMIT_FIELDS if name in rest]
    if config := dict(mapping(rest.get("generationConfig"))):
        names = ("maxOutputTokens", "max_output_tokens")
        found += [(_LIMIT_FIELDS[1], count(config.pop(name))) for name in names if name in config]
        rest["generationConfig"] = config
    name, limit = next(((name, limit) for name, limit in found if limit), (None, None))
    return rest, name, limit


def thinking_room(extra: Mapping[str, Any] | None) -> int:
    """The thinking that a user's own settings allow for, in any dialect's spelling."""
    extra = extra or {}
    thinking, reasoning = mapping(extra.get("thinking")), mapping(extra.get("reasoning"))
    config = mapping(mapping(extra.get("generationConfig")).get("thinkingConfig"))
    effort = (
        extra.get("reasoning_effort")
        or reasoning.get("effort")
        or mapping(extra.get("output_config")).get("effort")
        or config.get("thinkingLevel")
    )
    if thinking.get("type") == "disabled" or config.get("thinkingBudget") == 0 or effort == "none":
        return 0
    budget = thinking.get("budget_tokens") or config.get("thinkingBudget")
    hard = str(effort).lower() in ("high", "xhigh", "max")
    default = _HARD_THINKING_ROOM if hard else THINKING_ROOM
    return count(budget or reasoning.get("max_tokens")) or default


def with_extra(body: dict[str, Any], extra: Mapping[str, Any] | None) -> dict[str, Any]:
    """Lay the user's fields over ours. A null removes a field."""
    for name, value in (extra or {}).items():
        if value is None:
            body.pop(name, None)
        elif name in ("generationConfig", "output_config"):
            body[name] = with_extra(body.get(name, {}), value)
        else:
            body[name] = value
    return body


def encoded(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data or b"").decode("ascii")


def attached_text(attachment: Attachment) -> str | None:
    """The content of a text file, which providers take as text and not as a document."""
    kind = attachment.media_type
    if attachment.data is None or not (kind.startswith("text/") or kind.endswith(("json", "xml"))):
        return None
    return attachment.data.decode("utf-8-sig", "replace")


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    """Text that is safe to store: JSON can spell half of a surrogate pair, and UTF-8 cannot."""
    if not isinstance(value, str):
        return ""
    if value.isascii():
        return value
    return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def count(value: Any) -> int:
    return int(value) if type(value) in (int, float) and 0 < value < _MOST_TOKENS else 0


def tokens(input: int, output: int, cached: int, cache_write: int, reasoning: int) -> Tokens:
    """Counts whose parts fit inside their wholes, which providers' own do not always."""
    cached = min(cached, input)
    return Tokens(input, output, cached, min(cache_write, input - cached), min(reasoning, output))
