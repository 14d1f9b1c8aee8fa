"""`rowpack reparse`: columns out of stored replies, with no call to a model."""

import os
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

from rowpack.cli.console import ExitStatus, stderr
from rowpack.cli.file_flags import ReadFlags, WriteFlags
from rowpack.cli.flags import Panel, argument, flag
from rowpack.cli.job_flags import parse_fields_flag, parse_tags_flag, read_schema
from rowpack.errors import ArgumentError
from rowpack.progress import Progress
from rowpack.storage import label_of
from rowpack.usage import counted


@dataclass(frozen=True)
class AnswerFlags:
    """What to take out of a reply. These apply to stores and to files."""

    tags: Annotated[
        str | None, flag(Panel.REPLIES, "Tags to extract, with types if you like.", "a,b:int,c:x|y")
    ] = None
    schema: Annotated[str | None, flag(Panel.REPLIES, "A JSON Schema of one answer.", "FILE")] = (
        None
    )
    coerce: Annotated[
        bool,
        flag(
            Panel.REPLIES, "Choose the types of text columns from their values.", None, "--coerce"
        ),
    ] = False

    def arguments(self) -> dict[str, Any]:
        if self.tags is not None and self.schema is not None:
            raise ArgumentError("Pass --tags for tagged replies or --schema for JSON, not both.")
        return {
            "tags": None if self.tags is None else parse_tags_flag(self.tags),
            "schema": None if self.schema is None else read_schema(self.schema),
            "coerce": self.coerce,
        }


@dataclass(frozen=True)
class ReplyFlags:
    """Where the replies are in a file, and what goes beside them. A store knows all this."""

    column: Annotated[
        str | None,
        flag(
            Panel.REPLIES,
            "The replies' column or path (default: where the provider puts them).",
            "NAME",
        ),
    ] = None
    requests: Annotated[
        list[str] | None,
        flag(Panel.REPLIES, "The batch's input: gives each m, and each row's text.", "FILES"),
    ] = None
    m: Annotated[
        int | None, flag(Panel.REPLIES, "The number of rows in each reply.", "N", "--m", min=1)
    ] = None
    m_column: Annotated[
        str | None, flag(Panel.REPLIES, "The column or path that holds that number.", "NAME")
    ] = None
    unpacked: Annotated[
        bool, flag(Panel.REPLIES, "Each reply is one answer, not a pack.", None, "--unpacked")
    ] = False
    diagnose: Annotated[
        bool,
        flag(
            Panel.REPLIES, "Write what is wrong with each reply, not its rows.", None, "--diagnose"
        ),
    ] = False
    fields: Annotated[
        str | None, flag(Panel.REPLIES, "Paths to take from JSON; NAME=PATH names one.", "a,b.c")
    ] = None
    keep: Annotated[
        list[str] | None, flag(Panel.REPLIES, "Columns or paths to copy to each row.", "a,b")
    ] = None
    file_column: Annotated[
        str | None, flag(Panel.REPLIES, "Add a column that names each row's file.", "NAME")
    ] = None
    prefix: Annotated[
        str | None, flag(Panel.REPLIES, "Put this before the names of answer columns.", "TEXT")
    ] = None
    unescape: Annotated[
        bool,
        flag(
            Panel.REPLIES,
            "Decode &amp; and its kin in packed JSON strings too.",
            None,
            "--unescape",
        ),
    ] = False
    wire: Annotated[
        str | None,
        flag(Panel.REPLIES, "lines: '1. good', an answer to a line.", "WIRE"),
    ] = None
    marker: Annotated[
        str | None, flag(Panel.REPLIES, "What starts each answer, such as 'Question {n}:'.", "TEXT")
    ] = None
    row_key: Annotated[
        str | None, flag(Panel.REPLIES, "The JSON key of an item's number (default: row).", "KEY")
    ] = None
    after: Annotated[
        str | None, flag(Panel.REPLIES, "Read only what follows the last use of this.", "TEXT")
    ] = None
    suspect: Annotated[
        bool,
        flag(Panel.REPLIES, "Keep values that are in doubt, and mark them.", None, "--suspect"),
    ] = False
    exact: Annotated[
        bool, flag(Panel.REPLIES, "Read as LLMR does, and mend nothing.", None, "--exact")
    ] = False
    threads: Annotated[
        int | None, flag(Panel.REPLIES, "Threads that parse (default: every core).", "N", min=1)
    ] = None

    def arguments(self) -> dict[str, Any]:
        from rowpack.parsing.wanted import Reading

        given = dict(vars(self))
        names = ("wire", "marker", "row_key", "suspect", "exact", "after")
        reading = {name: value for name in names if (value := given.pop(name)) is not None}
        keep = [name.strip() for text in self.keep or [] for name in text.split(",")]
        return given | {
            "reading": Reading(**reading),
            "fields": None if self.fields is None else parse_fields_flag(self.fields),
            "keep": list(filter(None, keep)),
            "prefix": self.prefix or "",
        }


def reparse(
    inputs: Annotated[
        list[str], argument("Files, folders, patterns, s3://..., - or a store.", "INPUT...")
    ],
    output: Annotated[
        str, flag(Panel.OUTPUT, "The file to write, or -.", "FILE", "--output", "-o")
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
      rowpack reparse old.csv -o rows.csv --column text --wire lines --suspect
      rowpack reparse 'old/*.jsonl.gz' -o audit.csv --column text \\
        --m-column m --diagnose
      rowpack reparse STORE -o more.csv --tags label,reason
    """
    if len(inputs) == 1 and not any(vars(replies).values()):
        from rowpack.run.places import locate_store  # loads no Arrow

        # An output stands for its store, unless a flag says where replies are in it.
        if _is_store(store := str(locate_store(inputs[0]))):
            inputs = [store]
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
    # A bar would draw over rows that go to the same terminal.
    progress = Progress(False if output == "-" and os.isatty(1) else None)
    with closing(reparser), closing(progress):
        progress.start("Reparsing", 100, "percent")
        summary = reparser.write(writing.options(), lambda share: progress.show(int(100 * share)))
    for line in summary.lines():
        stderr.print(line)
    stderr.print(f"{_wrote(summary.written, output)} in {time.perf_counter() - started:.1f} s.")
    if not summary.ok:
        sys.exit(ExitStatus.ROWS_FAILED)


def _from_store(
    inputs: list[str], output: str, replies: ReplyFlags, answers: AnswerFlags, writing: WriteFlags
) -> None:
    from rowpack.history.store import Store
    from rowpack.plan.answers import RowCounts
    from rowpack.tables import list_files, open_writer

    if len(inputs) > 1:
        raise ArgumentError("A store is reparsed on its own. Name no other input.")
    if given := [name for name, value in vars(replies).items() if value]:
        name = "--" + given[0].replace("_", "-")
        raise ArgumentError(f"{name} is for files. A store takes --tags, --schema and --coerce.")
    (store,), counts = list_files(inputs, output), RowCounts()
    with Store(str(store)).stream_reparsed(**answers.arguments(), counts=counts) as rows:
        writer = open_writer(output, rows.schema, writing.options())
        writer.write_all(rows)
    failures = counts.lines() if counts.failed else []
    for line in [*failures, *writer.notes, f"{_wrote(writer.rows, output)}."]:
        stderr.print(line)
    if counts.failed:
        sys.exit(ExitStatus.ROWS_FAILED)


def _wrote(rows: int, output: str) -> str:
    target = "the standard output" if output == "-" else label_of(output)
    return f"Wrote {counted(rows, 'row')} to {target}"


def _is_store(name: str) -> bool:
    path = os.path.expanduser(name)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    if path.endswith(".rowpack"):  # to open and close a store would drop SQLite's locks on it
        return True
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
