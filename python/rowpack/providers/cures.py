"""A provider's failure in words for the user: short, with no key, and with its cure."""

import re
from dataclasses import replace

from rowpack.errors import printable
from rowpack.exchange import Failure
from rowpack.providers.http import HttpSession
from rowpack.providers.keys import Key
from rowpack.providers.registry import Provider

_LONGEST_QUOTE = 500
_NOT_FOR_CHAT = re.compile(r"only supported in v1/responses|not a chat model", re.IGNORECASE)
_REFUSED = re.compile("support|deprecated|not permitted|not allowed|removed|only")


def explain(failure: Failure, provider: Provider, key: Key, session: HttpSession) -> Failure:
    """The same failure with the key masked, the message on one short line, and its cure."""
    message = _line(session.mask(failure.message))
    if failure.status is not None:
        message = f"{provider.label} answered {failure.status}: {message}"
    if cure := _cure(failure, provider, key):
        message = f"{message.rstrip('.')}. {cure}"
    return replace(
        failure,
        message=message,
        code=failure.code and _line(session.mask(failure.code)),
        param=failure.param and _line(session.mask(failure.param)),
    )


def _line(text: str) -> str:
    line = " ".join(printable(text[: 4 * _LONGEST_QUOTE]).split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def _cure(failure: Failure, provider: Provider, key: Key) -> str | None:
    if failure.kind == "auth":
        if key.function:
            return "Check the token that the api_key function returns, and what it may use."
        if key.source.endswith("_TOKEN"):
            return (
                f"Check the token in {key.source}. If it has expired, run again with a new one, or "
                "pass api_key a function that renews it."
            )
        if key.value is None:
            return "No key was sent: name its variable with key_env (--key-env)."
        if key.kind == "stored":
            return f"Store a new key with `rowpack auth login {provider.name}`."
        return f"Check the key in {key.source}, and that it may use this model."
    if failure.kind == "quota":
        return "Add credit, raise the limit or wait for it to reset, then run again."
    if failure.kind in ("not_found", "bad_request") and _NOT_FOR_CHAT.search(failure.message):
        return "This model has no Chat Completions, which rowpack uses. Choose another."
    if failure.kind == "not_found":
        if (failure.status or 404) in range(300, 400):
            return "That is a redirect, which rowpack did not follow: set base_url to its target."
        usual = f"Check the model's name: `rowpack models {provider.name}` lists them."
        return provider.model_cure or usual
    if failure.kind == "bad_request":
        return _cure_for_setting(f"{failure.param} {failure.message}".lower(), provider)
    return None


def _cure_for_setting(complaint: str, provider: Provider) -> str | None:
    if "anthropic-workspace-id" in complaint:
        return "Name the workspace with --header anthropic-workspace-id:ID, or Model(headers=...)."
    if "temperature" in complaint and _REFUSED.search(complaint):
        cure = "Leave temperature unset for this model"
        if provider.dialect == "openai":
            off = 'extra={"reasoning_effort": "none"}'
            return f"{cure}, or turn its reasoning off, if it allows that: {off}."
        return f"{cure}."
    if re.search("reasoning.effort", complaint) and "none" in complaint:
        return 'This model cannot turn its reasoning off. Use "low", and leave temperature unset.'
    if "max_completion_tokens" in complaint and "not permitted" in complaint:
        return 'Give the limit under its older name, as in extra={"max_tokens": 4000}.'
    return None
