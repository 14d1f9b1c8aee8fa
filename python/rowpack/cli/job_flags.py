"""The flags that make a `Job`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rowpack.cli.answers import parse_fields_flag, parse_tags_flag, read_schema_file, split_list
from rowpack.cli.flags import flag, read_json, read_text
from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    from rowpack.job import Job
    from rowpack.providers.model import Model


def _asking(text: str, metavar: str | None, *names: str) -> Any:
    return flag("What to ask", text, metavar, *names)


def _columns(text: str, metavar: str | None, *names: str) -> Any:
    return flag("New columns", text, metavar, *names)


def _packing(text: str, metavar: str | None, *names: str) -> Any:
    return flag("Packing", text, metavar, *names)


@dataclass(frozen=True)
class QuestionFlags:
    prompt: Annotated[
        str | None,
        _asking(r"The prompt, with {column} fields. \n starts a line.", "TEXT", "--prompt", "-p"),
    ] = None
    prompt_file: Annotated[Path | None, _asking("A file that holds the prompt.", "FILE")] = None
    messages: Annotated[
        str | None, _asking("A JSON list of messages, in place of a prompt.", "FILE")
    ] = None
    system: Annotated[str | None, _asking("Text for the system message.", "TEXT")] = None
    system_file: Annotated[Path | None, _asking("A file that holds that text.", "FILE")] = None
    choices: Annotated[str | None, _asking("The answers allowed.", "A,B")] = None
    tags: Annotated[
        str | None, _asking("Fields to fill, with types: topic,stars:int,'ok:yes|no'.", "A,B")
    ] = None
    schema: Annotated[str | None, _asking("A JSON Schema for the answer.", "FILE")] = None
    fields: Annotated[
        str | None, _columns("The tags or paths to keep; NAME=PATH renames one.", "A,B")
    ] = None
    coerce: Annotated[
        bool, _columns("Infer the types of untyped fields from the answers.", None, "--coerce")
    ] = False

    def arguments(self) -> dict[str, Any]:
        prompt = _text(self.prompt, self.prompt_file, "--prompt")
        if prompt is None and self.messages is None:
            raise ArgumentError(
                "Say what to ask, as in -p 'Is this spam? {text}', or --prompt-file."
            )
        return {
            "prompt": prompt,
            "messages": self.messages and read_json(self.messages, "--messages"),
            "system": _text(self.system, self.system_file, "--system"),
            "choices": None if self.choices is None else split_list(self.choices),
            "tags": None if self.tags is None else parse_tags_flag(self.tags),
            "schema": None if self.schema is None else read_schema_file(self.schema),
            "fields": None if self.fields is None else parse_fields_flag(self.fields),
            "coerce": self.coerce,
        }


@dataclass(frozen=True)
class PackingFlags:
    """What does not depend on the form of the question."""

    missing: Annotated[
        str, _asking("For rows with empty fields: skip (default), send or error.", "MODE")
    ] = "skip"
    into: Annotated[str, _columns("The answer's name. Default: answer.", "NAME")] = "answer"
    before: Annotated[str | None, _columns("Put them before this column.", "NAME")] = None
    after: Annotated[str | None, _columns("Put them after this column.", "NAME")] = None
    overwrite: Annotated[
        bool, _columns("Replace columns of the same names.", None, "--overwrite")
    ] = False
    rows_per_prompt: Annotated[
        str, _packing("A number, inf or auto (default).", "K", "--rows-per-prompt", "-k")
    ] = "auto"
    payload: Annotated[
        str, _packing("The message that holds the rows: user (default) or system.", "ROLE")
    ] = "user"
    recovery: Annotated[
        str,
        _packing("halve_recursive (default), halve_once, singletons, retry_same or none.", "NAME"),
    ] = "halve_recursive"
    renumber_guard: Annotated[bool, _packing("Distrust slipped numbering.", None)] = True
    hoist: Annotated[bool, _packing("Send constant lines once per request.", None)] = True
    dedupe: Annotated[bool, _packing("Ask equal rows once.", None)] = True
    echo: Annotated[bool, _packing("Have each answer quote its row.", None, "--echo")] = False
    shuffle: Annotated[bool, _packing("Pack rows in a random order.", None, "--shuffle")] = False
    seed: Annotated[int, _packing("The seed for shuffling and sampling.", "N")] = 0
    group_by: Annotated[
        str | None, _packing("Columns whose values never share a request.", "A,B")
    ] = None

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "rows_per_prompt": _pack_size(self.rows_per_prompt),
            "group_by": self.group_by and split_list(self.group_by),
        }


def build_job(question: QuestionFlags, packing: PackingFlags, model: "Model") -> "Job":
    from rowpack.job import Job

    return Job(model=model, **question.arguments(), **packing.arguments())


def _text(given: str | None, file: Path | None, name: str) -> str | None:
    if given is not None and file is not None:
        raise ArgumentError(f"Give {name} or {name}-file, not both.")
    if file is not None:
        return read_text(file, f"{name}-file")
    return given and with_line_breaks(given)


def with_line_breaks(given: str) -> str:
    if "\n" in given:
        return given
    # Most shells leave \n as it is typed. \\n keeps it so.
    return re.sub(r"\\(\\?)n", lambda match: r"\n" if match[1] else "\n", given)


def _pack_size(text: str) -> float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
