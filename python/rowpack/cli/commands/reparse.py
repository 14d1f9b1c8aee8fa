"""`rowpack reparse`: columns out of stored replies, with no call to a model."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.answers import parse_tags_flag, read_schema_file
from rowpack.cli.console import Status, stderr
from rowpack.cli.files import ReadFlags, WriteFlags
from rowpack.cli.groups import with_groups
from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    from rowpack.tables import Writer
    from rowpack.tables.reparsing import Request, Tally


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
        str | None, _flag("--column", "The replies' column, or a dotted path into JSON.", "NAME")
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
        str | None, _flag("--fields", "Paths to extract from JSON answers.", "a,b.c")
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

    def request(self, answers: dict[str, Any]) -> "Request":
        from rowpack.tables.reparsing import Request

        if not self.column:
            raise ArgumentError("Say where the replies are, with --column NAME.")
        if (self.m is not None) + (self.m_column is not None) + self.unpacked != 1:
            raise ArgumentError(
                "Say how many rows each reply holds, with one of --m N, --m-column NAME and "
                "--unpacked (for one answer in each)."
            )
        if self.unpacked and self.diagnose:
            raise ArgumentError("--diagnose is for packed replies. Pass --m or --m-column.")
        if self.fields is not None and answers["tags"] is not None:
            raise ArgumentError("--fields is for JSON replies, so it cannot go with --tags.")
        return Request(
            column=self.column,
            m=self.m,
            m_column=self.m_column,
            fields=None if self.fields is None else _split([self.fields]),
            unescape=self.unescape,
            prefix=self.prefix or "",
            diagnose=self.diagnose,
            keep=_split(self.keep or []),
            file_column=self.file_column,
            threads=self.threads,
            **answers,
        )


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
      rowpack reparse results/ -o rows.csv --m 20 --schema answer.json \\
        --column response.body.choices.0.message.content --keep custom_id
      rowpack reparse 'old/*.jsonl.gz' -o audit.csv --column text \\
        --m-column m --diagnose
      rowpack reparse STORE -o more.csv --tags label,reason
    """
    if any(map(_is_store, inputs)):
        _from_store(inputs, output, replies, answers, writing)
    else:
        _from_files(inputs, output, replies.request(answers.arguments()), reading, writing)


def _from_files(
    inputs: list[str], output: str, request: "Request", reading: ReadFlags, writing: WriteFlags
) -> None:
    from rich.progress import Progress

    from rowpack.tables import open_writer
    from rowpack.tables.listing import list_files
    from rowpack.tables.reparsing import Reparsing

    started = time.perf_counter()
    job = Reparsing(list_files(inputs, output), request, reading.options())
    hidden = not stderr.is_terminal or (output == "-" and os.isatty(1))
    bar = Progress(console=stderr, transient=True, disable=hidden, redirect_stdout=False)
    with closing(job.scan), bar:
        task = bar.add_task("Choosing types", total=None)
        writer = open_writer(output, job.settle_schema(), writing.options())
        bar.update(task, description="Reparsing", total=job.scan.size)
        _write(writer, job.tables(), lambda: bar.update(task, completed=job.tally.bytes_read))

    tally = job.tally
    for line in [*job.scan.notes, *writer.notes, *_summary(tally, request)]:
        stderr.print(line)
    stderr.print(f"{_wrote(writer)} in {time.perf_counter() - started:.1f} s.")
    if tally.damaged or tally.faulty or tally.found < tally.rows:
        raise typer.Exit(Status.ROWS_FAILED)


def _from_store(
    inputs: list[str], output: str, replies: ReplyFlags, answers: AnswerFlags, writing: WriteFlags
) -> None:
    from rowpack.running.history import reparse_store
    from rowpack.tables import open_writer
    from rowpack.tables.listing import list_files

    if len(inputs) > 1:
        raise ArgumentError("A store is reparsed on its own. Name no other input.")
    if given := [name for name, value in vars(replies).items() if value]:
        flag = "--" + given[0].replace("_", "-")
        raise ArgumentError(f"{flag} is for files. A store takes --tags, --schema and --coerce.")
    (store,) = list_files(inputs, output)
    with reparse_store(store, **answers.arguments()) as rows:
        writer = open_writer(output, rows.schema, writing.options())
        _write(writer, rows, lambda: None)
    for line in [*writer.notes, f"{_wrote(writer)}."]:
        stderr.print(line)


def _write(writer: "Writer", tables: Iterable[Any], advance: Callable[[], None]) -> None:
    """Write each table while the next is being read and parsed."""
    from concurrent.futures import ThreadPoolExecutor

    with writer, ThreadPoolExecutor(1) as pool:
        pending = pool.submit(lambda: None)
        for table in tables:
            pending.result()
            pending = pool.submit(writer.write, table)
            advance()
        pending.result()


def _summary(tally: "Tally", request: "Request") -> list[str]:
    lines = list(tally.damage)
    if tally.damaged:
        more = tally.damaged - len(lines)
        unlisted = f" ({more:,} of them not listed)" if more else ""
        lines.append(f"Skipped {_count(tally.damaged, 'damaged line')}{unlisted}.")
    is_packed = request.m is not None or request.m_column is not None
    counts = [
        f"Found {tally.found:,} of {_count(tally.rows, 'row' if is_packed else 'answer')} "
        f"in {_count(tally.replies, 'reply', 'replies')}"
    ]
    if tally.without_text:
        counts.append(f"{tally.without_text:,} had no text")
    if tally.faulty:
        fault = "had a problem" if request.diagnose else "did not fit the schema"
        counts.append(f"{tally.faulty:,} {fault}")
    lines.append("; ".join(counts) + ".")
    if is_packed and tally.found < tally.rows and not request.diagnose:
        lines.append("A reply that lacks a row may have shifted the rest: --diagnose says which.")
    return lines


def _wrote(writer: "Writer") -> str:
    return f"Wrote {_count(writer.rows, 'row')} to {writer.path or 'the standard output'}"


def _count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _split(lists: list[str]) -> list[str]:
    return [name.strip() for text in lists for name in text.split(",") if name.strip()]


def _is_store(name: str) -> bool:
    path = os.path.expanduser(name)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def register(app: typer.Typer) -> None:
    app.command()(with_groups(reparse))
