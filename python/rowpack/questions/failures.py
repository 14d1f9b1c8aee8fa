"""Failures in rowpack's own words. A server's words may quote the state, so none are kept."""

import re
from dataclasses import replace

from rowpack.exchange import Failure
from rowpack.questions.types import CallError

_TRANSPORT_CODES = ("timeout", "connection", "too_large")
_HINTS = {
    "auth": "Check {key}.",
    "quota": "Check the account's balance and quota.",
    "rate_limit": "The quota or rate limit is used up.",
    "not_found": "Check the model's name and the address.",
    "context_length": "The state is too long for the model.",
    "refusal": "The model or its content filter refused.",
    "bad_request": "Check the format of the questions.",
    "bad_output": "The model's output could not be read.",
    "server": "Try again later.",
}


def reworded(failure: Failure, who: str, key: str) -> Failure:
    """`key` says where the key came from, as in "the key in TYPESAFE_API_KEY"."""
    status = failure.status
    if status is None and failure.code in _TRANSPORT_CODES:
        return failure  # Already ours.
    hint = _HINTS[failure.kind].format(key=key)
    if status is None:
        # Of what a function did in place of answering, only the type's name is kept.
        did = re.match(rf"{re.escape(who)} (raised|returned) \w+", failure.message)
        message = f"{did[0]}." if did else f"{who} gave no reply. {hint}"
        return replace(failure, message=message, code=None, param=None)
    if status == 403 and failure.kind == "auth":
        hint = f"Check that {key} has access to this model."
    elif 300 <= status < 400:
        hint = "That is a redirect, which is never followed: use its target as the host."
    elif status == 429 and (wait := failure.retry_after) is not None and wait == int(wait):
        hint += f" Retry after {wait:.0f} s."
    return replace(failure, message=f"{who} answered HTTP {status}. {hint}", code=None, param=None)


def call_error(failure: Failure) -> CallError:
    """The error for a failure that has been reworded."""
    message = failure.message.rstrip(".")
    if failure.status is not None and failure.status >= 300:
        return CallError(f"{message}. The request was not retried.", "http", failure.status)
    if failure.code == "timeout":
        return CallError(f"{message}. The request may still be billed.", "timeout")
    return CallError(f"{message}.", "connection" if failure.kind == "server" else "response")
