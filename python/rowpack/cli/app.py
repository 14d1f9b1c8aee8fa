"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import pkgutil
import sys
from importlib import import_module

import typer

from rowpack.cli import commands
from rowpack.cli.console import Status, stderr
from rowpack.errors import RowpackError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def rowpack() -> None:
    """Run an LLM prompt over every row of a table, many rows to a request."""


for module in pkgutil.iter_modules(commands.__path__):
    try:
        import_module(f"{commands.__name__}.{module.name}").register(app)
    except ImportError as error:
        stderr.print(f"{module.name} is unavailable: {error}")


def main() -> None:
    try:
        app(prog_name="rowpack")
    except RowpackError as error:
        stderr.print(f"rowpack: {error}")
        sys.exit(Status.BAD_INPUT if isinstance(error, ValueError | TypeError) else Status.STOPPED)
