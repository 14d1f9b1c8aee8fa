"""`rowpack models`: the models that a provider offers, named as `--model` takes them."""

from typing import TYPE_CHECKING, Annotated

import typer

from rowpack.cli.console import Status, stderr
from rowpack.errors import ArgumentError, ConfigurationError, ProviderError

if TYPE_CHECKING:
    from rowpack.providers.registry import Provider


def register(app: typer.Typer) -> None:
    app.command()(models)


def models(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[PROVIDER]", help="Default: every provider that has a key."),
    ] = None,
    base_url: Annotated[str | None, typer.Option(help="List your own endpoint's models.")] = None,
    dialect: Annotated[str, typer.Option(help="openai, anthropic or gemini.")] = "openai",
    key_env: Annotated[str | None, typer.Option(help="The variable that holds the key.")] = None,
    allow_http: Annotated[bool, typer.Option("--allow-http", help="Send a key over http.")] = False,
    questions: Annotated[bool, typer.Option("--questions", help="Typed-question models.")] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Add token limits and prices, as TSV.")
    ] = False,
) -> None:
    """List a provider's models, one to a line."""
    from rowpack.providers.model import Model
    from rowpack.providers.registry import check_key_env, custom_provider, provider_named

    if base_url is not None:
        if name is not None or questions:
            raise ArgumentError("--base-url goes with neither a provider nor --questions")
        Model("any", base_url, dialect, key_env, allow_http=allow_http)
        providers = [custom_provider(base_url, dialect, key_env)]
    elif name is not None:
        provider = provider_named(name)
        if questions and provider.questions is None:
            raise ArgumentError(f"{provider.label} has no typed-question models")
        providers = [provider.with_key_env(check_key_env(key_env)) if key_env else provider]
    elif key_env is not None:
        raise ArgumentError("--key-env needs a provider or --base-url")
    else:
        providers = _providers_with_keys(questions)
    if details:
        print("model\tcontext_tokens\toutput_tokens\tinput_price\toutput_price")
    failed = False
    for provider in providers:
        try:
            _show(provider, questions, details)
        except (ProviderError, ConfigurationError) as error:
            if len(providers) == 1:
                raise
            stderr.print(f"rowpack: {error}")
            failed = True
    if failed:
        raise typer.Exit(Status.STOPPED)


def _providers_with_keys(questions: bool) -> list["Provider"]:
    from rowpack.providers.keys import find_key
    from rowpack.providers.registry import PROVIDERS

    found = []
    for provider in PROVIDERS.values():
        try:
            has_key = find_key(provider.located()).kind not in ("missing", "notrequired")
        except ConfigurationError:
            continue
        if has_key and (provider.questions or not questions):
            found.append(provider)
    if not found:
        raise ConfigurationError(
            "no provider has a key: run `rowpack auth login PROVIDER`, name a provider "
            f"({', '.join(PROVIDERS)}), or give --base-url"
        )
    return found


def _show(provider: "Provider", questions: bool, details: bool) -> None:
    import asyncio

    from rowpack.providers.listing import list_models
    from rowpack.providers.prices import listed_price
    from rowpack.providers.registry import CUSTOM

    prefix = "" if provider.name == CUSTOM else f"{provider.name}/"
    for model in asyncio.run(list_models(provider, questions=questions)):
        cells = [prefix + "".join(c if c.isprintable() else "?" for c in model.id)]
        if details:
            listed = listed_price(provider.prices_id, model.id) if provider.prices_id else None
            price = listed.base_price() if listed else None
            context = model.context_tokens or (listed.context_tokens if listed else None)
            rates = (f"{price.input:g}", f"{price.output:g}") if price else (None, None)
            cells += [str(each or "unknown") for each in (context, model.output_tokens, *rates)]
        print("\t".join(cells))
