"""All the commands, as Typer shows and runs them."""

import functools
import inspect
from collections.abc import Callable
from copy import copy
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from rowpack.cli import ask, discover, providers, reparse, run, score, stores
from rowpack.cli.flags import Flag, Panel, call_with, parameters_of

#: `run` and `preview` show these first.
USUAL_FLAGS = (
    *("prompt", "prompt_file", "choices", "tags", "model", "output"),
    *("into", "limit", "max_cost", "batch", "truth", "job_file"),
)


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


def _for_typer(parameter: inspect.Parameter, is_usual: bool) -> inspect.Parameter:
    parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
    declared = getattr(parameter.annotation, "__metadata__", [None])[0]
    if not isinstance(declared, Flag):
        return parameter
    shown: Any = {"help": declared.text, "metavar": declared.metavar or " ", "show_default": False}
    if declared.panel is None:
        own = typer.Argument(**shown)
    else:
        panel = Panel.USUAL if is_usual else declared.panel
        shown |= dict(declared.rules, rich_help_panel=panel.value)
        own = typer.Option(*declared.names, **shown)
    return parameter.replace(annotation=Annotated[get_args(parameter.annotation)[0], own])


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as flags, and rebuild it for the call."""

    @functools.wraps(command)
    def call(**values: Any) -> None:
        call_with(command, values)

    usual = USUAL_FLAGS if command in (run.run, run.preview) else ()
    named = {parameter.name: parameter for parameter in parameters_of(command)}
    flat = [_for_typer(named[name], name in usual) for name in dict.fromkeys([*usual, *named])]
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
_auth.command(cls=_Command)(with_groups(providers.login))
_auth.command("status", cls=_Command)(providers.key_status)
_auth.command(cls=_Command)(providers.logout)
_auth.command(cls=_Command)(with_groups(providers.allow))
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
