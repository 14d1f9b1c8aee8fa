"""What an endpoint's refusals and cut replies teach about how to write its requests."""

import re
from dataclasses import replace

from rowpack.exchange import Failure, Reply, Request, estimate_tokens
from rowpack.parsing import without_thinking
from rowpack.providers.dialects.common import RequestSettings, output_limit, sends_grammar

_MOST_THINKING_ROOM = 65536
# No provider's own default for the output limit is known to be lower.
_LEAST_DEFAULT_LIMIT = 1000

_ABOUT_FORMAT = re.compile(
    r"response.?format|schema|output.?(config|format)|mime.?type|json.?(mode|object)"
    r"|structured.?output|grammar",
    re.IGNORECASE,
)
_ABOUT_GRAMMAR = re.compile(r"grammar|ebnf|structured.?output|constraint", re.IGNORECASE)
_ABOUT_CACHE = re.compile(r"prompt_cache|cache_control")
_ABOUT_LIMIT = re.compile(r"max_?(completion_?|output_?)?tokens", re.IGNORECASE)
_STATED_LIMIT = re.compile(
    r"(?:\d > |at most |less than or equal to `?|range of max_tokens is \[1, )(\d{3,7})\b"
)
_STATED_CONTEXT = re.compile(
    r"(?:maximum context length is |max_model_len=(?:max_total_tokens=)?)(\d{3,8})\b"
)
_STATED_ALLOWANCE = re.compile(r"Limit:? (\d{3,9}), Requested:? (\d{3,9})\b")


def after_refusal(
    settings: RequestSettings, request: Request, failure: Failure
) -> RequestSettings | None:
    """Settings that avoid what `failure` complains of, or None. Each change is one way."""
    if failure.meaning != "rejected":
        return None
    complaint = f"{failure.param or ''} {failure.message}"
    if sent := output_limit(request, settings):
        # vLLM counts the output limit against the context, and Groq against a minute's tokens.
        if stated := _STATED_CONTEXT.search(complaint):
            return _with_most_output(settings, int(stated[1]) // 3, sent)
        if stated := _STATED_ALLOWANCE.search(complaint):
            allowed, asked = int(stated[1]), int(stated[2])
            fits_half = asked - sent <= allowed // 2
            return _with_most_output(settings, allowed // (2 if fits_half else 4), sent)
    if failure.kind != "bad_request":
        return None
    if settings.cache_marks and _ABOUT_CACHE.search(complaint):
        return replace(settings, cache_marks=None)
    if sends_grammar(request, settings) and _ABOUT_GRAMMAR.search(complaint):
        return replace(settings, grammar_field=())
    if _ABOUT_LIMIT.search(complaint):
        if stated := _STATED_LIMIT.search(complaint):
            return _with_most_output(settings, int(stated[1]))
        if "max_completion_tokens" in complaint and settings.limit_field == "max_tokens":
            return replace(settings, limit_field="max_completion_tokens")
    asked_for_json = request.schema is not None and settings.structured != "off"
    if asked_for_json and _ABOUT_FORMAT.search(complaint):
        return replace(settings, structured="json" if settings.structured == "schema" else "off")
    return None


def _with_most_output(
    settings: RequestSettings, most: int, sent: int | None = None
) -> RequestSettings | None:
    """A limit that the user chose is theirs to correct; only one of ours is lowered."""
    is_news = 0 < most < (sent or settings.most_output or most + 1)
    return replace(settings, most_output=most) if is_news and not settings.max_tokens else None


def after_cut(settings: RequestSettings, used: RequestSettings, reply: Reply) -> RequestSettings:
    """Settings with more room than `used`, under which `reply` was cut."""
    reply = replace(reply, text=without_thinking(reply.text))
    if reply.thinking_tokens > used.thinking_room:
        room = max(min(2 * reply.thinking_tokens, _MOST_THINKING_ROOM), settings.thinking_room)
        settings = replace(settings, thinking_room=room)
    if not settings.default_limit and reply.tokens.output >= _LEAST_DEFAULT_LIMIT:
        settings = replace(settings, default_limit=reply.tokens.output)
    return settings


def is_mostly_thinking(reply: Reply) -> bool:
    """By its text, since not every provider counts thinking apart."""
    return 2 * estimate_tokens(without_thinking(reply.text)) < reply.tokens.output
