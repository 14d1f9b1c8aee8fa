"""The commands that open a store: `rowpack status`, `cancel` and `report`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rowpack.cli.console import ExitStatus, harmless, stderr
from rowpack.cli.file_flags import ReadFlags, WriteFlags
from rowpack.cli.flags import Panel, argument, flag
from rowpack.errors import ArgumentError
from rowpack.storage import label_of, real_name
from rowpack.usage import counted

if TYPE_CHECKING:
    import pyarrow as pa

StorePath = Annotated[
    str,
    typer.Argument(metavar="STORE", help="A store, or the output beside it.", show_default=False),
]


def status(
    store: StorePath,
    write: WriteFlags,
    output: Annotated[
        str | None,
        flag(
            Panel.OUTPUT,
            "Write the rows with the answers so far.",
            "FILE",
            "--output",
            "-o",
            "--export",
        ),
    ] = None,
    as_json: Annotated[bool, flag(Panel.OUTPUT, "Print it as JSON.", None, "--json")] = False,
    calls: Annotated[
        str | None, flag(Panel.OUTPUT, "Write every call: request, reply, tokens and cost.", "FILE")
    ] = None,
) -> None:
    """Show a run's progress, spend and failures, also while it runs. Export its answers so far.

    \b
    Examples:
      rowpack status labelled.csv.rowpack
      rowpack status labelled.csv.rowpack -o so-far.csv --calls calls.parquet
    """
    from rowpack.history.store import Store

    if output and calls and real_name(output) == real_name(calls):
        raise ArgumentError(f"--output and --calls both name {calls}. Give each a file of its own.")
    opened = Store(store)
    for target, read in ((output, opened.stream_answers), (calls, opened.stream_calls)):
        if target is not None:
            if real_name(target) == real_name(opened.path):
                raise ArgumentError(f"{target} is the store itself. Name another file.")
            export(read(), target, write)
    status = opened.status()
    text = json.dumps(status.summary, indent=2) if as_json else harmless(str(status))
    typer.echo(text, err="-" in (output, calls))


def export(rows: "pa.RecordBatchReader", target: str, write: WriteFlags) -> None:
    from rowpack.tables import open_writer

    writer = open_writer(target, rows.schema, write.options())
    writer.write_all(rows)
    for note in writer.notes:
        stderr.print(note)
    if target != "-":
        stderr.print(f"Wrote {label_of(target)}.")


def cancel(
    store: StorePath,
    key_env: Annotated[
        str | None, flag(Panel.MODEL, "The variable that holds the key. Default: the run's.", "VAR")
    ] = None,
    wait: Annotated[
        bool,
        flag(Panel.RUNNING, "Wait until the provider has stopped, however long.", None, "--wait"),
    ] = False,
    forget: Annotated[
        bool,
        flag(
            Panel.RUNNING,
            "Give up batches whose results cannot be had. Their rows cost anew.",
            None,
            "--forget",
        ),
    ] = False,
) -> None:
    """Cancel a store's pending batches, and save the answers that they have finished.

    \b
    Example:
      rowpack cancel labelled.csv.rowpack
    """
    from rowpack.history.store import Store

    opened = Store(store)
    if count := opened.cancel(key_env=key_env, wait=wait, forget=forget):
        stderr.print(f"Cancelled {counted(count, 'batch job')}.")
    status = opened.status()
    if not count and status.state != "pending":
        stderr.print("No batch is pending, so there is nothing to cancel.")
    stderr.print(str(status))
    raise typer.Exit(ExitStatus.PENDING if status.state == "pending" else ExitStatus.OK)


def report(
    store: StorePath,
    output: Annotated[
        str | None,
        flag(
            Panel.OUTPUT,
            "The file to write, or - for stdout. Default: STORE.html.",
            "FILE",
            "--output",
            "-o",
        ),
    ] = None,
    by: Annotated[
        str | None,
        flag(Panel.OUTPUT, "Count by this column. For dates, NAME:week or NAME:month.", "NAME"),
    ] = None,
) -> None:
    """Write one HTML page: what a job's rows are about, how far to trust that, and the method.

    The page needs no network. It quotes some rows, so share it as you would the data.

    \b
    Example:
      rowpack report labelled.csv.rowpack --by date -o report.html
    """
    from rowpack.history import report as reports
    from rowpack.quality.report import page_path
    from rowpack.run.places import locate_store

    if output == "-":
        sys.stdout.buffer.write(reports.report(store, by).html().encode())
        return
    given = output and page_path(output)
    page, target = reports.report(store, by), given or f"{locate_store(store)}.html"
    page.save(target, stderr.print)
    stderr.print(f"Wrote {target}.")


def forget(
    store: StorePath,
    file: Annotated[str, argument("A table of the rows to erase.", "FILE")],
    *,
    read: ReadFlags,
) -> None:
    """Erase some rows' text and answers from a store, and shrink it.

    The table has the prompt's columns, or others that the store has, such as an id. Outputs that
    were written before still hold the rows.

    \b
    Example:
      rowpack forget labelled.csv.rowpack withdrawn.csv
    """
    from rowpack.history.store import Store

    if found := Store(store).forget(file, read=read.options()):
        stderr.print(f"Erased all that the store had for {counted(found, 'row')}.")
        return
    stderr.print("The store has none of these rows. Spell them as in the table that was run.")
    raise typer.Exit(ExitStatus.ROWS_FAILED)
