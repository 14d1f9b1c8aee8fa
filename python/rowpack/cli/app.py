"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import io
import os
import signal
import stat
import sys
from collections.abc import Callable
from copy import copy
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from rowpack.cli import ask, providers, reparse, run, score, stores
from rowpack.cli.console import ExitStatus, stderr
from rowpack.cli.flags import with_groups
from rowpack.errors import RowpackError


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


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    *(run.run, run.preview, run.tune, ask.ask, score.score, score.review, score.correct),
    *(stores.status, stores.cancel, stores.report, reparse.reparse, providers.models),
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


def main() -> None:
    # A scheduler's polite stop saves the replies in flight, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not nohup
        signal.signal(signal.SIGHUP, _hang_up)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _invoke()
    except RowpackError as error:
        is_usage = isinstance(error, ValueError | TypeError)
        _fail(str(error), ExitStatus.BAD_INPUT if is_usage else ExitStatus.STOPPED)
    except MemoryError:
        _fail("Out of memory. Saved answers are kept: free some, and run this again.")
    except OSError as error:
        _fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    except Exception as error:
        if os.environ.get("ROWPACK_DEBUG"):
            raise
        _fail(
            f"Unexpected {type(error).__name__}: {error}. This is a fault in rowpack; saved "
            "answers are kept. Set ROWPACK_DEBUG=1 to see where it happened."
        )


def _hang_up(*_: object) -> NoReturn:
    """The terminal is gone. Its shell sends the signal again, which must not drop the replies."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if stat.S_ISCHR(os.fstat(2).st_mode):  # writing to it would now fail
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    raise KeyboardInterrupt


def _app_for(first_word: list[str]) -> typer.Typer:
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


def _invoke() -> None:
    try:
        _app_for(sys.argv[1:2])(prog_name="rowpack")
    except SystemExit as exit:
        if exit.code != 128 + signal.SIGINT:  # Typer's status for Ctrl-C
            raise
        _fail("Interrupted.")


def _fail(message: str, code: ExitStatus = ExitStatus.STOPPED) -> NoReturn:
    stderr.print(f"rowpack: {message}")
    sys.exit(code)
