"""`rowpack cancel`."""

from typing import Annotated

import typer

from rowpack.cli.commands.status import StorePath
from rowpack.cli.console import Status, stderr


def register(app: typer.Typer) -> None:
    app.command()(cancel)


def cancel(
    store: StorePath,
    key_env: Annotated[
        str | None,
        typer.Option(metavar="VAR", help="The variable that holds the key. Default: the run's."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until the provider has stopped, however long.")
    ] = False,
    forget: Annotated[
        bool,
        typer.Option(
            "--forget", help="Give up batches whose results cannot be had. Their rows cost anew."
        ),
    ] = False,
) -> None:
    """Cancel a store's pending batches, and save the answers that they have finished.

    \b
    Example:
      rowpack cancel labelled.csv.rowpack
    """
    from rowpack.running.history import Store
    from rowpack.usage import counted

    opened = Store(store)
    if count := opened.cancel(key_env=key_env, wait=wait, forget=forget):
        stderr.print(f"Cancelled {counted(count, 'batch job')}.")
    status = opened.status()
    if not count and status.state != "pending":
        stderr.print("No batch is pending, so there is nothing to cancel.")
    stderr.print(str(status))
    raise typer.Exit(Status.PENDING if status.state == "pending" else Status.OK)
