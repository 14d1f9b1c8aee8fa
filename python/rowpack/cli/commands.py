"""All the commands, as Typer shows and runs them."""

import functools
import inspect
from collections.abc import Callable
from copy import copy
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from rowpack.cli import ask, discover, providers, reparse, run, score, stores
from rowpack.cli.flags import Flag, call_with, parameters_of


def _unlabelled(parameters: list[Any]) -> list[Any]:
    """Typer shows `<bool>` beside its own switches, as if they took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = " "
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _unlabelled(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _unlabelled(super().get_params(ctx))


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
    declared = getattr(parameter.annotation, "__metadata__", [None])[0]
    if not isinstance(declared, Flag):
        return parameter
    shown: Any = {"help": declared.text, "metavar": declared.metavar or " ", "show_default": False}
    if declared.panel is None:
        own = typer.Argument(**shown)
    else:
        shown |= dict(declared.rules, rich_help_panel=declared.panel.value)
        own = typer.Option(*declared.names, **shown)
    return parameter.replace(annotation=Annotated[get_args(parameter.annotation)[0], own])


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as flags, and rebuild it for the call."""

    @functools.wraps(command)
    def call(**values: Any) -> None:
        call_with(command, values)

    flat = list(map(_for_typer, parameters_of(command)))
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    *(run.run, run.preview, run.tune, ask.ask, discover.discover),
    *(score.score, score.review, score.correct, score.agreement, score.compare),
    *(
        stores.status,
        stores.cancel,
        stores.forget,
        stores.report,
        reparse.reparse,
        providers.models,
    ),
]
for command in _COMMANDS:
    app.command(cls=_Command)(with_groups(command))
_auth = typer.Typer(cls=_Group, no_args_is_help=True, help="Manage providers' keys.")
_auth.command(cls=_Command)(providers.login)
_auth.command("status", cls=_Command)(providers.key_status)
_auth.command(cls=_Command)(providers.logout)
_auth.command(cls=_Command)(providers.allow)
app.add_typer(_auth, name="auth")


def _show_version(wanted: bool) -> None:
    if wanted:
        from rowpack import __version__

        typer.echo(f"rowpack {__version__}")
        raise typer.Exit


@app.callback()
def rowpack(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Run an LLM prompt over every row of a table, many rows to a request.

    \b
    Example, with a small local model and no key:
      rowpack run reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative -o labelled.csv
    """


def app_for(first_word: list[str]) -> typer.Typer:
    """Just the command that is named, since Typer builds a validator for every flag of each."""
    named = [
        command
        for command in app.registered_commands
        if command.callback and [command.callback.__name__] == first_word
    ]
    if not named:
        return app
    alone = copy(app)
    alone.registered_commands, alone.registered_groups = named, []
    return alone
