"""Sorting providers' errors into kinds, and reading what their headers say of rate limits.

Gateways mix the providers' envelopes, so one reader takes them all.
"""

import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from rowpack.exchange import Allowance, Failure, FailureKind
from rowpack.providers.dialects.common import mapping, mappings, string

_TOO_LONG = (
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "exceeds the maximum number of tokens",
    "prompt too long",
    "maximum prompt length",
    "reduce the length of the messages",
    "longer than the model's context length",
    "request too large",
    "exceeds the available context size",
    "must be less than the context length",
    "`max_new_tokens` must be <=",
)
_QUOTA_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
}
_NO_CREDIT = (
    "credit balance is too low",
    "api usage limits",
    "credits are depleted",
    "used all available credits",
    "monthly spending limit",
)

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,12})?"
_PART = re.compile(rf"({_NUMBER})(ms|s|m|h)")
_DURATION = re.compile(rf"(?:{_NUMBER}(?:ms|s|m|h)){{1,4}}")
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
# A number of seconds beyond this is a Unix time.
_EPOCH_LIKE = 1e9

_FAMILIES = [
    ("requests", "x-ratelimit-{}-requests"),
    ("tokens", "x-ratelimit-{}-tokens"),
    ("requests", "x-ratelimit-{}-req-minute"),
    ("tokens", "x-ratelimit-{}-tokens-minute"),
    ("requests", "anthropic-ratelimit-requests-{}"),
    ("input", "anthropic-ratelimit-input-tokens-{}"),
    ("output", "anthropic-ratelimit-output-tokens-{}"),
    ("tokens", "anthropic-ratelimit-tokens-{}"),
]
_LIMIT_HEADERS = [
    (unit, name.format("remaining"), name.format("limit"), name.format("reset"))
    for unit, name in _FAMILIES
]


def classify(status: int, headers: Mapping[str, str], body: Any) -> Failure:
    """The failure in an error's body. Its message is whole and may echo the key: mask it."""
    error = _envelope(body)
    details = mappings(error.get("details"))
    inner = error.get("code")
    # Inside a 200, the error's own code is the status.
    if status < 300:
        status = inner if type(inner) is int and 400 <= inner < 600 else 500
    labels = [inner, error.get("type"), error.get("status")]
    labels += [mapping(error.get("details")).get("error_code"), *(d.get("reason") for d in details)]
    codes = [string(label) for label in labels if string(label)]
    message = _message(error, body)
    waits = [retry_after(headers), *(duration(string(d.get("retryDelay"))) for d in details)]
    return Failure(
        _kind(status, set(codes), message.lower(), error),
        message or "no reason was given",
        status,
        code=codes[0] if codes else None,
        param=string(error.get("param")) or None,
        retry_after=max((wait for wait in waits if wait is not None), default=None),
        should_retry={"true": True, "false": False}.get(headers.get("x-should-retry", "").lower()),
    )


def failed_generation(body: Any) -> str:
    """What the model wrote, when Groq rejects it as invalid JSON."""
    return string(_envelope(body).get("failed_generation"))


def _envelope(body: Any) -> dict[str, Any]:
    # Gemini's OpenAI-style endpoint wraps its errors in a list.
    outer = mapping(body[0] if isinstance(body, list) and body else body)
    return mapping(outer.get("error")) or outer


def _message(error: dict[str, Any], body: Any) -> str:
    found = error.get("message") or error.get("error") or error.get("detail")
    if found is None and isinstance(body, str):
        return re.sub(r"<[^<>]{0,200}>", " ", string(body)).strip()
    message = string(found) if isinstance(found, str | None) else json.dumps(found)
    # OpenRouter's own message is only "Provider returned error".
    upstream = string(mapping(error.get("metadata")).get("raw"))
    return f"{message}: {upstream}" if upstream else message


def _kind(status: int, codes: set[str], message: str, error: dict[str, Any]) -> FailureKind:
    metadata = mapping(error.get("metadata"))
    # OpenRouter's 402 for too much in flight at once, against the balance.
    if metadata.get("reason") == "in_flight_budget_exhausted":
        return "rate_limit"
    if (
        status == 413
        or codes & {"context_length_exceeded", "exceed_context_size_error"}
        or any(phrase in message for phrase in _TOO_LONG)
    ):
        return "context_length"
    if (
        status == 402
        or codes & _QUOTA_CODES
        or any(code.endswith("_spend_limit_exceeded") for code in codes)
        or any(phrase in message for phrase in _NO_CREDIT)
        or (status == 403 and "limit_source" in metadata)
        or ("FAILED_PRECONDITION" in codes and "billing" in message)
        or (status == 429 and _is_daily(error))
    ):
        return "quota"
    flagged = "flagged" in message or "flagged_input" in metadata
    if codes & {"content_filter", "content_policy_violation"} or (status in (400, 403) and flagged):
        return "refusal"
    if status in (401, 403) or "API_KEY_INVALID" in codes or "incorrect api key" in message:
        return "auth"
    # A redirect gets this far only if it was not safe to follow.
    if status == 404 or status < 400 or "model_not_found" in codes:
        return "not_found"
    if status == 429:
        return "rate_limit"
    if status in (408, 409, 498) or status >= 500:
        return "server"
    return "bad_output" if "json_validate_failed" in codes else "bad_request"


def _is_daily(error: dict[str, Any]) -> bool:
    return any(
        "PerDay" in string(violation.get("quotaId"))
        for detail in mappings(error.get("details"))
        for violation in mappings(detail.get("violations"))
    )


def allowances(headers: Mapping[str, str]) -> tuple[Allowance, ...]:
    found = []
    for unit, remaining_name, limit_name, reset_name in _LIMIT_HEADERS:
        if remaining_name in headers:
            remaining = _header_number(headers[remaining_name])
            limit = _header_number(headers.get(limit_name, ""))
            if remaining is not None and limit:
                reset = _wait(headers.get(reset_name, ""))
                found.append(Allowance(unit, remaining, limit, 60.0 if reset is None else reset))
    return tuple(found)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The longest wait that the headers ask for, in seconds."""
    milliseconds = _header_number(headers.get("retry-after-ms", ""))
    seconds = _wait(headers.get("retry-after", ""))
    return seconds if milliseconds is None else max(milliseconds / 1000, seconds or 0.0)


def duration(text: str) -> float | None:
    """Seconds in the likes of `120ms` and `1m26.4s`."""
    if not _DURATION.fullmatch(text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def _header_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < 1e15 else None


def _wait(text: str) -> float | None:
    """Seconds from now, given as a number, a duration, a Unix time or a date."""
    if not text:
        return None
    if (seconds := duration(text)) is not None:
        return seconds
    moment = _header_number(text)
    if moment is not None and moment < _EPOCH_LIKE:
        return moment
    moment = moment or _timestamp(text)
    return None if moment is None else max(moment - time.time(), 0.0)


def _timestamp(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            continue
    return None
