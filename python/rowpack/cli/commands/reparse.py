"""`rowpack reparse`: columns out of stored replies, with no call to a model."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from rowpack.cli.answers import parse_fields_flag, parse_tags_flag, read_schema_file
from rowpack.cli.console import Status, stderr
from rowpack.cli.files import ReadFlags, WriteFlags
from rowpack.cli.groups import with_groups
from rowpack.errors import ArgumentError


def _flag(name: str, text: str, metavar: str | None = None, **rules: Any) -> Any:
    return typer.Option(name, help=text, metavar=metavar, show_default=False, **rules)


@dataclass(frozen=True)
class AnswerFlags:
    """What to take out of a reply. These apply to stores and to files."""

    tags: Annotated[
        str | None, _flag("--tags", "Tags to extract, with types if you like.", "a,b:int,c:x|y")
    ] = None
    schema: Annotated[str | None, _flag("--schema", "A JSON Schema of one answer.", "FILE")] = None
    coerce: Annotated[
        bool, _flag("--coerce", "Choose the types of text columns from their values.")
    ] = False

    def arguments(self) -> dict[str, Any]:
        if self.tags is not None and self.schema is not None:
            raise ArgumentError("Pass --tags for tagged replies or --schema for JSON, not both.")
        return {
            "tags": None if self.tags is None else parse_tags_flag(self.tags),
            "schema": None if self.schema is None else read_schema_file(self.schema),
            "coerce": self.coerce,
        }


@dataclass(frozen=True)
class ReplyFlags:
    """Where the replies are in a file, and what goes beside them. A store knows all this."""

    column: Annotated[
        str | None,
        _flag(
            "--column",
            "The replies' column or path (default: where the provider puts them).",
            "NAME",
        ),
    ] = None
    requests: Annotated[
        list[str] | None,
        _flag("--requests", "The batch's input: gives each m, and each row's text.", "FILES"),
    ] = None
    m: Annotated[int | None, _flag("--m", "The number of rows in each reply.", "N", min=1)] = None
    m_column: Annotated[
        str | None, _flag("--m-column", "The column or path that holds that number.", "NAME")
    ] = None
    unpacked: Annotated[bool, _flag("--unpacked", "Each reply is one answer, not a pack.")] = False
    diagnose: Annotated[
        bool, _flag("--diagnose", "Write what is wrong with each reply, not its rows.")
    ] = False
    fields: Annotated[
        str | None, _flag("--fields", "Paths to take from JSON; NAME=PATH names one.", "a,b.c")
    ] = None
    keep: Annotated[
        list[str] | None, _flag("--keep", "Columns or paths to copy to each row.", "a,b")
    ] = None
    file_column: Annotated[
        str | None, _flag("--file-column", "Add a column that names each row's file.", "NAME")
    ] = None
    prefix: Annotated[
        str | None, _flag("--prefix", "Put this before the names of answer columns.", "TEXT")
    ] = None
    unescape: Annotated[
        bool, _flag("--unescape", "Decode &amp; and its kin in packed JSON strings too.")
    ] = False
    threads: Annotated[
        int | None, _flag("--threads", "Threads that parse (default: every core).", "N", min=1)
    ] = None

    def arguments(self) -> dict[str, Any]:
        keep = [name.strip() for text in self.keep or [] for name in text.split(",")]
        return vars(self) | {
            "fields": None if self.fields is None else parse_fields_flag(self.fields),
            "keep": list(filter(None, keep)),
            "prefix": self.prefix or "",
        }


def reparse(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Files, folders, patterns, - or a rowpack store."),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The file to write, or -.")
    ] = "-",
    *,
    replies: ReplyFlags,
    answers: AnswerFlags,
    reading: ReadFlags,
    writing: WriteFlags,
) -> None:
    """Turn stored replies into columns, with no call to a model.

    \b
    Examples:
      rowpack reparse replies.parquet -o rows.parquet --column text \\
        --m 20 --tags label,stars:int
      rowpack reparse results/ -o rows.csv --requests sent/ --schema answer.json
      rowpack reparse results/ -o answers.csv --unpacked
      rowpack reparse 'old/*.jsonl.gz' -o audit.csv --column text \\
        --m-column m --diagnose
      rowpack reparse STORE -o more.csv --tags label,reason
    """
    if any(map(_is_store, inputs)):
        _from_store(inputs, output, replies, answers, writing)
    else:
        _from_files(inputs, output, replies.arguments() | answers.arguments(), reading, writing)


def _from_files(
    inputs: list[str],
    output: str,
    settings: dict[str, Any],
    reading: ReadFlags,
    writing: WriteFlags,
) -> None:
    from rowpack.reparsing import FileReparser, ReparseSettings

    started = time.perf_counter()
    reparser = FileReparser(inputs, output, ReparseSettings(**settings), reading.options())
    with closing(reparser), _progress_bar(output) as show:
        summary = reparser.write(writing.options(), show)
    for line in summary.lines():
        stderr.print(line)
    stderr.print(f"{_wrote(summary.written, output)} in {time.perf_counter() - started:.1f} s.")
    if not summary.ok:
        raise typer.Exit(Status.ROWS_FAILED)


@contextmanager
def _progress_bar(output: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to tell how much is done, from 0 to 1."""
    if not stderr.is_terminal or (output == "-" and os.isatty(1)):
        yield lambda share: None
        return
    from rich.progress import Progress

    with Progress(console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reparsing", total=None)
        yield lambda share: bar.update(task, completed=share, total=1)


def _from_store(
    inputs: list[str], output: str, replies: ReplyFlags, answers: AnswerFlags, writing: WriteFlags
) -> None:
    from rowpack.running.history import reparse_store
    from rowpack.tables import list_files, open_writer

    if len(inputs) > 1:
        raise ArgumentError("A store is reparsed on its own. Name no other input.")
    if given := [name for name, value in vars(replies).items() if value]:
        flag = "--" + given[0].replace("_", "-")
        raise ArgumentError(f"{flag} is for files. A store takes --tags, --schema and --coerce.")
    (store,) = list_files(inputs, output)
    with reparse_store(store, **answers.arguments()) as rows:
        writer = open_writer(output, rows.schema, writing.options())
        writer.write_all(rows)
    for line in [*writer.notes, f"{_wrote(writer.rows, output)}."]:
        stderr.print(line)


def _wrote(rows: int, output: str) -> str:
    target = "the standard output" if output == "-" else output
    return f"Wrote {rows:,} row{'s' * (rows != 1)} to {target}"


def _is_store(name: str) -> bool:
    path = os.path.expanduser(name)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def register(app: typer.Typer) -> None:
    app.command()(with_groups(reparse))
