"""Signing in to a provider, and putting its refusals into words that name the cure."""

from collections.abc import Mapping
from dataclasses import replace

from rowpack.exchange import Failure
from rowpack.providers.dialects import DIALECTS
from rowpack.providers.http import Session
from rowpack.providers.keys import Key
from rowpack.providers.registry import CUSTOM, Provider

_LONGEST_QUOTE = 500


def open_session(
    provider: Provider,
    key: Key,
    *,
    headers: Mapping[str, str] | None = None,
    secrets: tuple[str, ...] = (),
    timeout: float = 60.0,
) -> Session:
    if provider.key_header and key.value:
        signed = {provider.key_header: key.value}
    else:
        signed = DIALECTS[provider.dialect or "openai"].auth_headers(key.value)
    return Session(
        provider.located().base_url,
        signed | dict(headers or {}),
        secrets=[*secrets, *filter(None, [key.value])],
        timeout=timeout,
    )


def explain(failure: Failure, provider: Provider, key: Key, session: Session) -> Failure:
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
    """A server's words, less anything that could steer a terminal."""
    shown = "".join(c if c.isprintable() else " " for c in text[: 4 * _LONGEST_QUOTE])
    line = " ".join(shown.split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def _cure(failure: Failure, provider: Provider, key: Key) -> str | None:
    if failure.kind == "auth":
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
        return f"Check the model's name: `rowpack models {provider.name}` lists them."
    return None
