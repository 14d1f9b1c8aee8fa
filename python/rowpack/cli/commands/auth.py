"""`rowpack auth`: keep providers' keys, and show what is known of each."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rowpack.cli.console import Status, stderr
from rowpack.errors import ConfigurationError

if TYPE_CHECKING:
    from rowpack.providers.registry import Provider

ProviderName = Annotated[str, typer.Argument(metavar="PROVIDER", help="Such as openai.")]

_LONGEST_INPUT = 4096


def register(app: typer.Typer) -> None:
    auth = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage providers' keys.")
    for command in (login, status, logout):
        auth.command()(command)
    app.add_typer(auth, name="auth")


def login(
    name: ProviderName,
    verify: Annotated[bool, typer.Option(help="Try the key before saving it.")] = True,
) -> None:
    """Save a provider's key, typed at a hidden prompt or piped in."""
    import asyncio

    from rowpack.providers import keys
    from rowpack.providers.listing import verify_key
    from rowpack.providers.registry import provider_named

    provider = provider_named(name).located()
    if variable := _variable_in_use(provider):
        raise ConfigurationError(
            f"{variable} is set, and would be used in place of a saved key; unset it first"
        )
    key = keys.check_new_key(_read_key(provider))
    verified = verify and asyncio.run(verify_key(provider, keys.Key("explicit", key, "your input")))
    keys.save_key(provider, key)
    keys.forget_state(provider)
    if verified:
        keys.record_success(provider)
    note = "" if verified else " It has not been verified."
    stderr.print(f"Saved the key for {provider.label} in {keys.store_path()}.{note}")


def status(
    name: Annotated[str | None, typer.Argument(metavar="[PROVIDER]", help="Default: all.")] = None,
) -> None:
    """Show where each key comes from and whether it last worked. Sends nothing.

    For one provider, the exit status is 1 if its key is missing, unusable or was refused.
    """
    from rowpack.providers.registry import PROVIDERS, provider_named

    for provider in PROVIDERS.values() if name is None else [provider_named(name)]:
        level, detail = _describe(provider)
        print(f"{provider.name:<12} {level:<8} {detail}")
        if name is not None and level == "error":
            raise typer.Exit(Status.STOPPED)


def logout(name: ProviderName) -> None:
    """Remove a provider's saved key."""
    import contextlib

    from rowpack.providers import keys
    from rowpack.providers.registry import provider_named

    provider = provider_named(name)
    had_one = keys.forget_key(provider)
    # With its host unset, Azure has no record to find.
    with contextlib.suppress(ConfigurationError):
        keys.forget_state(provider)
    stderr.print(f"{'Removed the' if had_one else 'There was no'} saved key for {provider.label}.")
    if variable := _variable_in_use(provider):
        stderr.print(f"{variable} is still set, and will be used.")


def _variable_in_use(provider: "Provider") -> str | None:
    return next((name for name in provider.key_envs if os.environ.get(name, "").strip()), None)


def _read_key(provider: "Provider") -> str:
    """Never from an argument, which shell history and process lists would show."""
    if sys.stdin.isatty():
        return str(typer.prompt(f"Key for {provider.label}", hide_input=True, err=True))
    return sys.stdin.buffer.read(_LONGEST_INPUT).decode("utf-8-sig", "replace")


def _describe(provider: "Provider") -> tuple[str, str]:
    from rowpack.providers.keys import auth_state

    try:
        state = auth_state(provider)
    except ConfigurationError as error:
        return "error", str(error)
    if state.key_kind in ("missing", "unusable"):
        return state.level, f"{state.key_kind}; {state.key_source}"
    if state.key_kind == "notrequired":
        return state.level, "no key needed"
    if state.rejected and state.last_failure:
        news = f"refused at {state.last_failure.get('at')}"
    else:
        news = f"verified at {state.verified_at}" if state.verified else "not verified yet"
    return state.level, f"key from {state.key_source}, {news}"
