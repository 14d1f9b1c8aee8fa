"""How commands talk: data to stdout, everything else to stderr, and an exit status."""

import shlex
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, NoReturn

import typer
from rich.console import Console

from rowpack.errors import ArgumentError, Interrupted, RowpackError

# Markup is off because messages quote users' and models' text.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

if TYPE_CHECKING:
    from rowpack.running.assemble import Run


class ExitStatus(IntEnum):
    OK = 0
    STOPPED = 1
    BAD_INPUT = 2
    ROWS_FAILED = 3
    PENDING = 4


def run_and_report(start: "Callable[[], Run]", output: str) -> NoReturn:
    try:
        run = start()
    except RowpackError as error:
        if not _has_something_to_show(error):
            raise
        stderr.print(str(error.partial))
        stderr.print("Interrupted." if isinstance(error, Interrupted) else f"rowpack: {error}")
        store = shlex.quote(str(error.partial.store))
        stderr.print(
            f"The answers so far are saved in {store}. Run the same command again to resume, "
            f"or export them with: rowpack status {store} -o FILE"
        )
        raise typer.Exit(ExitStatus.STOPPED) from None
    stderr.print(str(run))
    if run.pending:
        stderr.print("The batch is pending. Run the same command again to collect it.")
        raise typer.Exit(ExitStatus.PENDING)
    wrote = "" if output == "-" else f"Wrote {output}. "
    again = " Run the same command again to retry the failed rows." if run.failed else ""
    stderr.print(f"{wrote}The replies are kept in {run.store}.{again}")
    raise typer.Exit(ExitStatus.ROWS_FAILED if run.failed else ExitStatus.OK)


def _has_something_to_show(error: RowpackError) -> bool:
    """Bad usage that was found before any call, or a stop with nothing gained, is just an error."""
    run = error.partial
    if run is None or (isinstance(error, ArgumentError) and not run.usage.calls):
        return False
    return bool(run.answered or run.usage.input_tokens or run.pending)
