"""A provider's failure in words for the user: short, with no key, and with its cure."""

import re
from dataclasses import replace

from rowpack.errors import printable
from rowpack.exchange import Failure
from rowpack.providers.http import HttpSession
from rowpack.providers.keys import Key
from rowpack.providers.registry import CUSTOM, Provider

_LONGEST_QUOTE = 500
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
    if failure.kind == "not_found":
        if (failure.status or 404) in range(300, 400):
            return "That is a redirect, which rowpack did not follow: set base_url to its target."
        if provider.name == CUSTOM:
            return "Check the model's name, the dialect, and that base_url ends with the version."
        if not provider.lists_models:
            return "Check the model's name, and that your account has it in this region."
        return f"Check the model's name: `rowpack models {provider.name}` lists them."
    if failure.kind == "bad_request":
        return _cure_for_setting(f"{failure.param} {failure.message}".lower(), provider)
    return None


def _cure_for_setting(complaint: str, provider: Provider) -> str | None:
    if "anthropic-workspace-id" in complaint:
        return "Name the workspace with --header anthropic-workspace-id:ID, or Model(headers=...)."
    if "temperature" in complaint and _REFUSED.search(complaint):
        cure = "Leave temperature unset for this model"
        if provider.dialect == "openai":
            return f'{cure}, or turn its reasoning off: extra={{"reasoning_effort": "none"}}.'
        return f"{cure}."
    return None
