"""`rowpack report`."""

import sys
from typing import Annotated

import typer

from rowpack.cli.commands.status import StorePath
from rowpack.cli.console import stderr
from rowpack.cli.flags import flag


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    store: StorePath,
    output: Annotated[
        str | None,
        flag(
            "Page",
            "The file to write, or - for stdout. Default: STORE.html.",
            "FILE",
            "--output",
            "-o",
        ),
    ] = None,
) -> None:
    """Write one HTML page about a store's latest job: its tuning, run and audit.

    The page needs no network. It quotes the rows that disagree, so share it as you would the data.

    \b
    Example:
      rowpack report labelled.csv.rowpack -o report.html
    """
    from rowpack.quality import report as reports
    from rowpack.quality.report import page_path
    from rowpack.running.history import locate_store

    if output == "-":
        sys.stdout.buffer.write(reports.report(store).html().encode())
        return
    given = output and page_path(output)
    page, target = reports.report(store), given or f"{locate_store(store)}.html"
    page.save(target)
    stderr.print(f"Wrote {target}.")
