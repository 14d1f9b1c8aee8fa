"""`rowpack models` and `rowpack auth`: what providers offer, and their keys."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rowpack.cli.console import ExitStatus, stderr
from rowpack.cli.flags import Panel, flag
from rowpack.cli.model_flags import Headers, read_headers
from rowpack.errors import ArgumentError, ConfigurationError, ProviderError

if TYPE_CHECKING:
    from rowpack.providers.registry import Provider

ProviderName = Annotated[str, typer.Argument(metavar="PROVIDER", help="Such as openai.")]

_LONGEST_INPUT = 4096


def models(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[PROVIDER]", help="Default: every provider that has a key."),
    ] = None,
    base_url: Annotated[
        str | None, flag(Panel.MODEL, "List your own endpoint's models.", "URL")
    ] = None,
    dialect: Annotated[
        str, flag(Panel.MODEL, "openai (default), anthropic, gemini or mistral.", "NAME")
    ] = "openai",
    key_env: Annotated[
        str | None, flag(Panel.MODEL, "The variable that holds the key.", "VAR")
    ] = None,
    allow_http: Annotated[
        bool, flag(Panel.MODEL, "Send a key over http.", None, "--allow-http")
    ] = False,
    headers: Headers = None,
    questions: Annotated[
        bool, flag(Panel.MODEL, "Typed-question models.", None, "--questions")
    ] = False,
    details: Annotated[
        bool, flag(Panel.MODEL, "Add token limits and prices, as TSV.", None, "--details")
    ] = False,
) -> None:
    """List a provider's models, one to a line."""
    from rowpack.providers.model import Model
    from rowpack.providers.registry import check_key_env, custom_provider, provider_named

    sent = read_headers(headers)
    if base_url is not None:
        if name is not None or questions:
            raise ArgumentError("--base-url goes with neither a provider nor --questions")
        Model("any", base_url, dialect, key_env, allow_http=allow_http, headers=sent)
        providers = [custom_provider(base_url, dialect, key_env)]
    elif name is not None:
        provider = provider_named(name)
        if questions and provider.questions is None:
            raise ArgumentError(f"{provider.label} has no typed-question models")
        providers = [provider.with_key_env(check_key_env(key_env)) if key_env else provider]
    elif key_env is not None or sent:
        raise ArgumentError(f"{'--header' if sent else '--key-env'} needs a provider or --base-url")
    else:
        providers = _providers_with_keys(questions)
    if details:
        print("model\tcontext_tokens\toutput_tokens\tinput_price\toutput_price")
    failed = False
    for provider in providers:
        try:
            _show(provider, questions, details, sent)
        except (ProviderError, ConfigurationError) as error:
            if len(providers) == 1:
                raise
            stderr.print(f"rowpack: {error}")
            failed = True
    if failed:
        raise typer.Exit(ExitStatus.STOPPED)


def _providers_with_keys(questions: bool) -> list["Provider"]:
    from rowpack.providers.keys import find_key
    from rowpack.providers.registry import PROVIDERS

    found = []
    for provider in PROVIDERS.values():
        try:
            has_key = find_key(provider.located()).kind not in ("missing", "notrequired")
        except ConfigurationError:
            continue
        if has_key and provider.lists_models and (provider.questions or not questions):
            found.append(provider)
    if not found:
        raise ConfigurationError(
            "no provider has a key: run `rowpack auth login PROVIDER`, name a provider "
            f"({', '.join(PROVIDERS)}), or give --base-url"
        )
    return found


def _show(
    provider: "Provider", questions: bool, details: bool, headers: dict[str, str] | None
) -> None:
    import asyncio

    from rowpack.providers.listing import list_models
    from rowpack.providers.prices import listed_price
    from rowpack.providers.registry import CUSTOM

    prefix = "" if provider.name == CUSTOM else f"{provider.name}/"
    for model in asyncio.run(list_models(provider, questions=questions, headers=headers)):
        cells = [prefix + "".join(c if c.isprintable() else "?" for c in model.id)]
        if details:
            listed = listed_price(provider.terms, model.id)
            price = listed.base_price() if listed else None
            context = model.context_tokens or (listed.context_tokens if listed else None)
            rates = (f"{price.input:g}", f"{price.output:g}") if price else (None, None)
            cells += [str(each or "unknown") for each in (context, model.output_tokens, *rates)]
        print("\t".join(cells))
        if model.retirement:
            stderr.print(f"{cells[0]} {model.retirement}.")


def login(
    name: ProviderName,
    verify: Annotated[bool, flag(Panel.MODEL, "Try the key before saving it.", None)] = True,
    headers: Headers = None,
) -> None:
    """Save a provider's key, typed at a hidden prompt or piped in."""
    import asyncio

    from rowpack.providers import keys
    from rowpack.providers.listing import verify_key
    from rowpack.providers.registry import provider_named

    provider = provider_named(name)
    if not provider.uses_store:
        raise ConfigurationError(
            f"{provider.label}'s keys are not saved; set {provider.key_envs[0]}, or pass api_key"
        )
    provider, sent = provider.located(), read_headers(headers)
    if variable := _variable_in_use(provider):
        raise ConfigurationError(
            f"{variable} is set, and would be used in place of a saved key; unset it first"
        )
    key = keys.check_new_key(_read_key(provider))
    verified = verify and asyncio.run(
        verify_key(provider, keys.Key("explicit", key, "your input"), sent)
    )
    keys.save_key(provider, key)
    keys.forget_state(provider)
    if verified:
        keys.record_success(provider)
    note = "" if verified else " It has not been verified."
    stderr.print(f"Saved the key for {provider.label} in {keys.login_file()}.{note}")


def key_status(
    name: Annotated[str | None, typer.Argument(metavar="[PROVIDER]", help="Default: all.")] = None,
) -> None:
    """Show where each key comes from and whether it last worked. Sends nothing.

    For one provider, the exit status is 1 if its key is missing, unusable or was refused.
    """
    from rowpack.providers.allowing import allowed
    from rowpack.providers.registry import PROVIDERS, provider_named

    for provider in PROVIDERS.values() if name is None else [provider_named(name)]:
        level, detail = _describe(provider)
        print(f"{provider.name:<12} {level:<8} {detail}")
        if name is not None and level == "error":
            raise typer.Exit(ExitStatus.STOPPED)
    for pair in allowed() if name is None else ():
        print(f"{'files':<12} {'allowed':<8} {pair}")


def allow(
    host: Annotated[str, typer.Argument(metavar="HOST", help="Such as llm.example.com.")],
    variable: Annotated[str, typer.Argument(metavar="VARIABLE", help="Such as LLM_KEY.")],
    revoke: Annotated[bool, flag(Panel.MODEL, "Take it back.", None, "--revoke")] = False,
) -> None:
    """Let job and endpoint files send a variable's key to a host."""
    from rowpack.providers.allowing import set_allowed

    set_allowed(host, variable, not revoke)
    stderr.print(f"Files may {'no longer' if revoke else 'now'} send {variable} to {host}.")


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
