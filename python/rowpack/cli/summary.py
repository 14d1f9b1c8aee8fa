"""How a command that runs a job ends: its summary, what to do next, and its exit status."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import typer

from rowpack.cli.console import Status, stderr
from rowpack.errors import ArgumentError, Interrupted, RowpackError

if TYPE_CHECKING:
    from rowpack.running.assemble import Run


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
        raise typer.Exit(Status.STOPPED) from None
    stderr.print(str(run))
    if run.pending:
        stderr.print("The batch is pending. Run the same command again to collect it.")
        raise typer.Exit(Status.PENDING)
    wrote = "" if output == "-" else f"Wrote {output}. "
    again = " Run the same command again to retry the failed rows." if run.failed else ""
    stderr.print(f"{wrote}The replies are kept in {run.store}.{again}")
    raise typer.Exit(Status.ROWS_FAILED if run.failed else Status.OK)


def _has_something_to_show(error: RowpackError) -> bool:
    """Bad usage that was found before any call, or a stop with nothing gained, is just an error."""
    run = error.partial
    if run is None or (isinstance(error, ArgumentError) and not run.usage.calls):
        return False
    return bool(run.answered or run.usage.input_tokens or run.pending)
