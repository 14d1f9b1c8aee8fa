"""`rowpack status`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rowpack.cli.console import stderr
from rowpack.cli.files import WriteFlags
from rowpack.cli.flags import flag
from rowpack.cli.groups import with_groups
from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    import pyarrow as pa

StorePath = Annotated[
    Path,
    typer.Argument(metavar="STORE", help="A store, or the output beside it.", show_default=False),
]


def register(app: typer.Typer) -> None:
    app.command()(with_groups(status))


def status(
    store: StorePath,
    write: WriteFlags,
    output: Annotated[
        str | None,
        flag(
            "Export",
            "Write the rows with the answers so far.",
            "FILE",
            "--output",
            "-o",
            "--export",
        ),
    ] = None,
    calls: Annotated[
        str | None, flag("Export", "Write every call: request, reply, tokens and cost.", "FILE")
    ] = None,
) -> None:
    """Show a run's progress, spend and failures, also while it runs. Export its answers so far.

    \b
    Examples:
      rowpack status labelled.csv.rowpack
      rowpack status labelled.csv.rowpack -o so-far.csv --calls calls.parquet
    """
    from rowpack.running.history import Store

    opened = Store(store)
    for target, read in ((output, opened._answers), (calls, opened._calls)):
        if target is not None:
            if Path(target).resolve() == opened.path.resolve():
                raise ArgumentError(f"{target} is the store itself. Name another file.")
            _export(read(), target, write)
    typer.echo(str(opened.status()), err="-" in (output, calls))


def _export(rows: "pa.RecordBatchReader", target: str, write: WriteFlags) -> None:
    from rowpack.tables import open_writer

    with open_writer(target, rows.schema, write.options()) as writer:
        for batch in rows:
            writer.write(batch)
    for note in writer.notes:
        stderr.print(note)
    if target != "-":
        stderr.print(f"Wrote {target}.")
