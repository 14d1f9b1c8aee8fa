"""What a reply's headers say about waiting and about rate limits."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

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
_NAMES = [
    (unit, name.format("remaining"), name.format("limit"), name.format("reset"))
    for unit, name in _FAMILIES
]


class Allowance(NamedTuple):
    """How much of one rate limit is left."""

    #: `requests`, `tokens`, `input` or `output`.
    unit: str
    remaining: float
    limit: float
    #: Seconds until all of it is back.
    reset: float


def allowances(headers: Mapping[str, str]) -> tuple[Allowance, ...]:
    found = []
    for unit, remaining_name, limit_name, reset_name in _NAMES:
        if remaining_name in headers:
            remaining = _number(headers[remaining_name])
            limit = _number(headers.get(limit_name, ""))
            if remaining is not None and limit:
                reset = _wait(headers.get(reset_name, ""))
                found.append(Allowance(unit, remaining, limit, 60.0 if reset is None else reset))
    return tuple(found)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The longest wait that the headers ask for, in seconds."""
    milliseconds = _number(headers.get("retry-after-ms", ""))
    seconds = _wait(headers.get("retry-after", ""))
    return seconds if milliseconds is None else max(milliseconds / 1000, seconds or 0.0)


def duration(text: str) -> float | None:
    """Seconds in the likes of `120ms` and `1m26.4s`."""
    if not _DURATION.fullmatch(text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def _number(text: str) -> float | None:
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
    moment = _number(text)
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
