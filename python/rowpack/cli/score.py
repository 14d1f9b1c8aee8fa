"""Whether the answers are right: `rowpack score`, `review`, `correct`, `agreement`, `compare`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.console import stderr
from rowpack.cli.file_flags import Input, ReadFlags, WriteFlags, table_of
from rowpack.cli.flags import Panel, argument, flag, split_list
from rowpack.cli.stores import StorePath, export
from rowpack.errors import ArgumentError, shell_word
from rowpack.storage import as_path, label_of, real_name
from rowpack.usage import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from rowpack.history.store import Store

On = Annotated[
    str | None, flag(Panel.SCORING, "The column that matches two tables' rows.", "NAME", "--on")
]
Keep = Annotated[str, flag(Panel.OUTPUT, "More columns to show, such as an id.", "A,B")]


def score(
    inputs: Input,
    truth: Annotated[str, flag(Panel.SCORING, "The column of right answers.", "NAME")],
    answer: Annotated[
        str, flag(Panel.SCORING, "The column to score. Default: answer.", "NAME")
    ] = "answer",
    against: Annotated[
        str | None, flag(Panel.SCORING, "Another column of answers, to compare with.", "NAME")
    ] = None,
    truth_from: Annotated[
        str | None, flag(Panel.SCORING, "Another file, which has the truth. Needs --on.", "FILE")
    ] = None,
    on: On = None,
    wrong: Annotated[str | None, flag(Panel.OUTPUT, "Write the wrong rows.", "FILE")] = None,
    *,
    read: ReadFlags,
) -> None:
    """Score a column of answers against the truth, which may cover only some rows.

    \b
    Examples:
      rowpack score labelled.csv --truth label --wrong wrong.csv
      rowpack score labelled.csv --truth label --truth-from gold.xlsx --on id
    """
    from rowpack.quality import scores

    _refuse_an_input(wrong, [*inputs, *filter(None, [truth_from])])
    others: dict[str, Any] = {"against": against, "truth_from": truth_from, "on": on}
    found = scores.score(table_of(inputs), answer, truth, read=read.options(), **others)
    typer.echo(str(found), err=wrong == "-")
    if wrong is not None:
        export(found.wrong.to_reader(), wrong, WriteFlags())


def review(
    store: StorePath,
    output: Annotated[
        str, flag(Panel.OUTPUT, "The file to write, best an .xlsx.", "FILE", "--output", "-o")
    ] = "-",
    n: Annotated[int, flag(Panel.OUTPUT, "The number of rows. Default: 200.", "N", "-n")] = 200,
    keep: Keep = "",
    blind: Annotated[
        bool, flag(Panel.OUTPUT, "Hide the model's answers.", None, "--blind")
    ] = False,
    *,
    write: WriteFlags,
) -> None:
    """Write rows for a person to check: the least certain, and a random sample.

    \b
    Example:
      rowpack review labelled.csv.rowpack -n 200 --keep id -o check.xlsx
    """
    from rowpack.history.store import Store

    _refuse_a_persons_work(output)
    opened = Store(store)
    table = opened.review(n, split_list(keep), blind)
    task = (
        "Fill in the answers" if blind else "Mend the wrong answers, tick `checked` on the others"
    )
    _write_sheet(opened, table, output, write, task)


def correct(
    store: StorePath,
    file: Annotated[str, argument("A checked review.", "FILE")],
    coder: Annotated[
        str | None, flag(Panel.SCORING, "Who checked it, if several people do.", "NAME")
    ] = None,
    *,
    read: ReadFlags,
) -> None:
    """Take a review back. Its changed and ticked rows then win over the model's answers.

    \b
    Example:
      rowpack correct labelled.csv.rowpack check.xlsx --coder ana
    """
    from rowpack.history.store import Store

    opened = Store(store)
    if count := opened.correct(file, coder, read=read.options(), notify=stderr.print):
        stderr.print(
            f"Saved {counted(count, 'checked row')}. Run the job again to put them in its output."
        )
        for line in opened.score_lines():
            typer.echo(line, err=True)


def agreement(
    store: Annotated[str, argument("A store or its output; with --columns, any table.", "STORE")],
    columns: Annotated[
        str, flag(Panel.SCORING, "A table's columns, one for each coder.", "A,B")
    ] = "",
    level: Annotated[
        str, flag(Panel.SCORING, "nominal; or for numbers, ordinal or interval.", "LEVEL")
    ] = "nominal",
    output: Annotated[
        str | None, flag(Panel.OUTPUT, "Write the rows to settle.", "FILE", "--output", "-o")
    ] = None,
    keep: Keep = "",
    *,
    read: ReadFlags,
    write: WriteFlags,
) -> None:
    """Show how far coders agree, among themselves and with the model: Krippendorff's alpha.

    \b
    Examples:
      rowpack agreement labelled.csv.rowpack -o settle.xlsx
      rowpack agreement codes.csv --columns ana,ben
    """
    from rowpack.history.coders import shown_alpha
    from rowpack.history.store import Store
    from rowpack.quality import alpha

    given: Any = level
    if columns:
        if output:
            raise ArgumentError("Only a store has rows to settle. Leave out --columns or --output.")
        found = alpha.agreement(store, split_list(columns), given, read=read.options())
        typer.echo(f"Alpha {shown_alpha(found)}.")
        return
    _refuse_a_persons_work(output or "-")
    opened = Store(store)
    coders = opened.agreement(given, split_list(keep))
    typer.echo(str(coders), err=output == "-")
    if output and len(coders.to_settle):
        _write_sheet(
            opened, coders.to_settle, output, write, "Fill in the answers that are to stand"
        )
    elif rows := coders.to_settle["review_row"].to_pylist():
        listed = ", ".join(map(str, rows[:20])) + ", ..." * (len(rows) > 20)
        typer.echo(f"They are rows {listed}. For a sheet of them, add -o settle.xlsx.")


def compare(
    before: Annotated[
        str, argument("The earlier output; or a store, for its last two jobs.", "BEFORE")
    ],
    after: Annotated[str | None, argument("The later output.", "[AFTER]")] = None,
    on: On = None,
    columns: Annotated[
        str, flag(Panel.SCORING, "The columns of answers. Default: the run's.", "A,B")
    ] = "",
    truth: Annotated[
        str | None, flag(Panel.SCORING, "A column of right answers. Default: a review.", "NAME")
    ] = None,
    output: Annotated[
        str | None, flag(Panel.OUTPUT, "Write the rows that changed.", "FILE", "--output", "-o")
    ] = None,
    *,
    read: ReadFlags,
    write: WriteFlags,
) -> None:
    """Show what a new prompt or model changed, and whether it is better on the checked rows.

    \b
    Examples:
      rowpack compare labelled.csv.rowpack -o changed.csv
      rowpack compare old.xlsx new.xlsx --on id
    """
    from rowpack.history import comparing

    _refuse_an_input(output, [before, *filter(None, [after])])
    found = comparing.compare(
        before, after, on, columns=split_list(columns), truth=truth, read=read.options()
    )
    typer.echo(str(found), err=output == "-")
    if output is not None:
        export(found.changed.to_reader(), output, write)


def _refuse_an_input(output: str | None, inputs: list[str]) -> None:
    from rowpack.tables import list_files

    if output and real_name(output) in map(real_name, list_files(inputs)):
        raise ArgumentError(f"{label_of(output)} is an input. Name another file to write.")


def _refuse_a_persons_work(output: str) -> None:
    if as_path(output).is_file():
        raise ArgumentError(
            f"{label_of(output)} is there already, and may hold a person's work. Name another file."
        )


def _write_sheet(
    store: "Store", table: "pa.Table", output: str, write: WriteFlags, task: str
) -> None:
    from rowpack.tables import open_writer

    writer = open_writer(output, table.schema, write.options())
    writer.style.choices, writer.style.wraps = store.drop_downs(), True
    writer.write_all([table])
    for note in writer.notes:
        stderr.print(note)
    file = "FILE" if output == "-" else shell_word(output)
    stderr.print(
        f"Wrote {counted(len(table), 'row')}. {task}, and run: "
        f"rowpack correct {shell_word(str(store.path))} {file}"
    )
