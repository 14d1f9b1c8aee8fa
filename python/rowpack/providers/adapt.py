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


def adapted(settings: Settings, request: Request, failure: Failure) -> Settings | None:
    """Settings that avoid what `failure` complains of, or None. Each change is one way."""
    if failure.kind != "bad_request":
        return None
    complaint = f"{failure.param or ''} {failure.message}"
    if _ABOUT_LIMIT.search(complaint):
        stated = _STATED_LIMIT.search(complaint)
        # A limit that the user chose is theirs to correct.
        if stated and settings.max_tokens is None:
            most = int(stated[1])
            is_news = most < (settings.most_output or most + 1)
            return replace(settings, most_output=most) if is_news else None
        if "max_completion_tokens" in complaint and settings.limit_field == "max_tokens":
            return replace(settings, limit_field="max_completion_tokens")
    asked_for_json = request.schema is not None and settings.structured != "off"
    if asked_for_json and _ABOUT_FORMAT.search(complaint):
        return replace(settings, structured="json" if settings.structured == "schema" else "off")
    return None
