"""`rowpack score`."""

import os
from typing import Annotated

import typer

from rowpack.cli.console import stderr
from rowpack.cli.flags import Panel, flag
from rowpack.cli.run_flags import Input, ReadFlags, table_of
from rowpack.errors import ArgumentError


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

    if wrong is not None:
        if os.path.realpath(wrong) in map(os.path.realpath, list_files(inputs)):
            raise ArgumentError(f"{wrong} is an input. Name another file for the wrong rows.")
    found = scores.score(table_of(inputs), answer, truth, against=against, read=read.options())
    typer.echo(str(found), err=wrong == "-")
    if wrong is not None:
        writer = open_writer(wrong, found.wrong.schema)
        writer.write_all([found.wrong])
        for note in writer.notes:
            stderr.print(note)
