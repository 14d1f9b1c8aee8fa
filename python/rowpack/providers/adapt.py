"""Learning from a refused request what an endpoint does not take."""

import re
from dataclasses import replace

from rowpack.exchange import Failure, Request
from rowpack.providers.dialects import Settings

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


def adapted(settings: Settings, request: Request, failure: Failure) -> Settings | None:
    """Settings that avoid what `failure` complains of, or None. Each change is one way."""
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


def _with_most_output(settings: Settings, most: int) -> Settings | None:
    """A limit that the user chose is theirs to correct; only one of ours is lowered."""
    is_news = 0 < most < (settings.most_output or most + 1)
    return replace(settings, most_output=most) if is_news and not settings.max_tokens else None
