"""What the dialects share: their settings, output limits, and wary reading of JSON."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rowpack.exchange import THINKING_ROOM, Attachment, Message, Request, Tokens
from rowpack.providers.registry import StructuredOutput

_HARD_THINKING_ROOM = 32768
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
_THINKING_FIELDS = {"reasoning_effort", "reasoning", "thinking", "thinkingConfig"}
_MOST_TOKENS = 10**12
# No model caches fewer than 512 tokens, so a shorter prefix is not worth splitting a message for.
SHORTEST_CACHED_CHARACTERS = 512

STANDARD = "standard"
# The other names of the standard tier, and the tiers that never cost more.
_AS_STANDARD = (
    *("default", "standard_only", "on_demand", "batch"),
    *("scale", "offpeak", "provisioned_throughput"),
)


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
    #: Where the provider stops when it is sent no limit, once a cut reply has told us.
    default_limit: int | None = None
    #: How to mark the text worth caching in OpenAI's dialect: in whose style, if at all.
    cache_marks: Literal["openai", "anthropic"] | None = None
    #: Whether `logprobs` is a number, where it is usually a flag.
    counts_logprobs: bool = False
    #: Where in the body a reply's GBNF goes, if the server takes one.
    grammar_field: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Listed:
    """A model in a provider's list."""

    id: str
    context_tokens: int | None = None
    output_tokens: int | None = None
    #: What the provider says of its end, such as `retires on 2027-01-14`.
    retirement: str | None = None


def output_limit(request: Request, settings: RequestSettings) -> int | None:
    """The tightest limit that was set, or None."""
    if request.max_tokens is not None:
        return min(n for n in (request.max_tokens, settings.max_tokens, settings.most_output) if n)
    if settings.max_tokens or not settings.default_limit:
        return settings.max_tokens
    roomy = roomy_limit(request, settings)
    return roomy if roomy > settings.default_limit else None


def sends_grammar(request: Request, settings: RequestSettings) -> bool:
    is_wanted = request.grammar and request.schema is None and settings.structured != "off"
    return bool(is_wanted and settings.grammar_field)


def roomy_limit(request: Request, settings: RequestSettings) -> int:
    roomy = request.answer_tokens + settings.thinking_room
    return min(roomy, settings.most_output or roomy)


def shared_prefix(messages: Sequence[Message]) -> tuple[int, int]:
    """The message in which the text that every request repeats ends, and its share of that."""
    end, total = (-1, 0), 0
    for index, message in enumerate(messages):
        text, shared = message.text, message.shared
        total += shared
        whole = shared >= len(text)
        # A block of white space alone is refused.
        if text[:shared].strip() and (
            whole or (total >= SHORTEST_CACHED_CHARACTERS and text[shared:].strip())
        ):
            end = (index, shared)
        if not whole or message.attachments:
            break
    return end


def tier_named(value: Any) -> str | None:
    """A service tier in any provider's spelling. None if the choice is left to the provider."""
    name = string(value).lower().removeprefix("on_demand_")
    if name in ("", "auto") or name.endswith("unspecified"):
        return None
    return STANDARD if name in _AS_STANDARD else {"fast": "priority"}.get(name, name)


def retirement(date: Any, stage: Any = None) -> str | None:
    if stage == "retired":
        return "is retired"
    if day := re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", string(date)):
        return f"retires on {day[0]}"
    return "is deprecated" if stage == "deprecated" else None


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


def asks_to_think(extra: Mapping[str, Any]) -> bool:
    """Whether a user's own settings speak of thinking, and leave room for it."""
    named = {*extra, *mapping(extra.get("generationConfig"))}
    return bool(named & _THINKING_FIELDS and thinking_room(extra))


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


def tokens(
    input: int, output: int, cached: int, cache_write: int, reasoning: int, audio: int = 0
) -> Tokens:
    """Counts whose parts fit inside their wholes, which providers' own do not always."""
    cached = min(cached, input)
    written = min(cache_write, input - cached)
    return Tokens(input, output, cached, written, min(reasoning, output), min(audio, input))
