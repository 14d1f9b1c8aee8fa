"""Whether the answers are right: `rowpack score`, `review` and `correct`."""

import shlex
from typing import Annotated

import typer

from rowpack.cli.console import stderr
from rowpack.cli.file_flags import Input, ReadFlags, WriteFlags, table_of
from rowpack.cli.flags import Panel, flag
from rowpack.cli.stores import StorePath
from rowpack.errors import ArgumentError
from rowpack.storage import as_path, label_of, real_name
from rowpack.usage import counted


def score(
    inputs: Input,
    truth: Annotated[str, flag(Panel.SCORING, "The column of right answers.", "NAME")],
    answer: Annotated[
        str, flag(Panel.SCORING, "The column to score. Default: answer.", "NAME")
    ] = "answer",
    against: Annotated[
        str | None, flag(Panel.SCORING, "Another column of answers, to compare with.", "NAME")
    ] = None,
    wrong: Annotated[str | None, flag(Panel.OUTPUT, "Write the wrong rows.", "FILE")] = None,
    *,
    read: ReadFlags,
) -> None:
    """Score a column of answers against the truth, which may cover only some rows.

    \b
    Example:
      rowpack score labelled.csv --truth label --wrong wrong.csv
    """
    from rowpack.quality import scores
    from rowpack.tables import list_files, open_writer

    if wrong and real_name(wrong) in map(real_name, list_files(inputs)):
        raise ArgumentError(f"{label_of(wrong)} is an input. Name another file for the wrong rows.")
    found = scores.score(table_of(inputs), answer, truth, against=against, read=read.options())
    typer.echo(str(found), err=wrong == "-")
    if wrong is not None:
        writer = open_writer(wrong, found.wrong.schema)
        writer.write_all([found.wrong])
        for note in writer.notes:
            stderr.print(note)


def review(
    store: StorePath,
    output: Annotated[
        str, flag(Panel.OUTPUT, "The file to write, best an .xlsx.", "FILE", "--output", "-o")
    ] = "-",
    n: Annotated[int, flag(Panel.OUTPUT, "The number of rows. Default: 200.", "N", "-n")] = 200,
    *,
    write: WriteFlags,
) -> None:
    """Write rows for a person to check: the least certain, and a random sample.

    \b
    Example:
      rowpack review labelled.csv.rowpack -n 200 -o check.xlsx
    """
    from rowpack.history.store import Store
    from rowpack.tables import open_writer

    if as_path(output).is_file():
        raise ArgumentError(
            f"{label_of(output)} is there already, and may hold a person's work. Name another file."
        )
    opened = Store(store)
    table = opened.review(n)
    writer = open_writer(output, table.schema, write.options())
    writer.style.choices = {
        name: labels for name, labels in opened.labels().items() if name in table.column_names
    }
    writer.write_all([table])
    for note in writer.notes:
        stderr.print(note)
    stderr.print(
        f"Wrote {counted(len(table), 'row')}. Mend the wrong answers, delete the rows that you do "
        f"not check, and run: rowpack correct {shlex.quote(str(opened.path))} FILE"
    )


def correct(
    store: StorePath,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A checked review.", show_default=False)
    ],
    *,
    read: ReadFlags,
) -> None:
    """Take a checked review back. Its answers then win in every run on the store.

    \b
    Example:
      rowpack correct labelled.csv.rowpack check.xlsx
    """
    from rowpack.history.store import Store

    opened = Store(store)
    count = opened.correct(file, read=read.options())
    stderr.print(
        f"Saved {counted(count, 'checked row')}. Run the job again to put them in its output."
    )
    for name, scores in opened.scores().items():
        stderr.print(f"{name}: {scores}")
