"""The flags that make a `Job`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from rowpack.cli.console import stderr
from rowpack.cli.flags import Panel, flag, read_json, split_list
from rowpack.errors import ArgumentError

_TYPES: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": bool}
_TYPES |= dict.fromkeys(["list", "list[str]"], list[str])


@dataclass(frozen=True)
class PromptFlags:
    prompt: Annotated[
        str | None,
        flag(
            Panel.ASKING,
            r"The prompt, with {column} fields. \n starts a line.",
            "TEXT",
            "--prompt",
            "-p",
        ),
    ] = None
    prompt_file: Annotated[
        Path | None, flag(Panel.ASKING, "A file that holds the prompt.", "FILE")
    ] = None
    messages: Annotated[
        str | None, flag(Panel.ASKING, "A JSON list of messages, in place of a prompt.", "FILE")
    ] = None
    system: Annotated[str | None, flag(Panel.ASKING, "Text for the system message.", "TEXT")] = None
    system_file: Annotated[
        Path | None, flag(Panel.ASKING, "A file that holds that text.", "FILE")
    ] = None
    choices: Annotated[
        str | None, flag(Panel.ASKING, "The answers allowed, or @FILE with one to a line.", "A,B")
    ] = None
    multiple: Annotated[bool, flag(Panel.ASKING, "Let an answer be several choices.", None)] = False
    tags: Annotated[
        str | None,
        flag(
            Panel.ASKING,
            "Fields to fill, with types: topic,stars:int,names:list,'ok:yes|no'.",
            "A,B",
        ),
    ] = None
    schema: Annotated[str | None, flag(Panel.ASKING, "A JSON Schema for the answer.", "FILE")] = (
        None
    )
    examples: Annotated[
        str | None, flag(Panel.ASKING, "A table of worked examples, with an answer column.", "FILE")
    ] = None
    too_long: Annotated[
        str, flag(Panel.ASKING, "For rows past the context: fail (default) or truncate.", "MODE")
    ] = "fail"
    wire: Annotated[
        str, flag(Panel.PACKING, "How packs are written: auto (default), tags or lines.", "NAME")
    ] = "auto"
    votes: Annotated[
        int, flag(Panel.ASKING, "Ask each row N times, and keep the majority.", "N")
    ] = 1
    escalate: Annotated[
        str | None,
        flag(Panel.ASKING, "A stronger model, for rows that fail or split the votes.", "NAME"),
    ] = None
    fields: Annotated[
        str | None, flag(Panel.COLUMNS, "The tags or paths to keep; NAME=PATH renames one.", "A,B")
    ] = None
    coerce: Annotated[
        bool,
        flag(Panel.COLUMNS, "Infer the types of untyped fields from the answers.", None),
    ] = False

    def arguments(self) -> dict[str, Any]:
        from rowpack.tables.job_parts import read_choices, read_examples

        choices = self.choices and read_choices(split_list(self.choices), Path(), stderr.print)
        return {name: value for name, value in vars(self).items() if not name.endswith("_file")} | {
            "prompt": _text(self.prompt, self.prompt_file, "--prompt"),
            "messages": self.messages and read_json(self.messages, "--messages"),
            "system": _text(self.system, self.system_file, "--system"),
            "choices": None if choices is None else choices or [],
            "examples": self.examples and read_examples(self.examples),
            "tags": None if self.tags is None else parse_tags_flag(self.tags),
            "schema": None if self.schema is None else read_schema(self.schema),
            "fields": None if self.fields is None else parse_fields_flag(self.fields),
        }


@dataclass(frozen=True)
class PackingFlags:
    """What does not depend on the form of the question."""

    missing: Annotated[
        str,
        flag(Panel.ASKING, "For rows with empty fields: skip (default), send or error.", "MODE"),
    ] = "skip"
    into: Annotated[str, flag(Panel.COLUMNS, "The answer's name. Default: answer.", "NAME")] = (
        "answer"
    )
    before: Annotated[str | None, flag(Panel.COLUMNS, "Put them before this column.", "NAME")] = (
        None
    )
    after: Annotated[str | None, flag(Panel.COLUMNS, "Put them after this column.", "NAME")] = None
    overwrite: Annotated[bool, flag(Panel.COLUMNS, "Replace columns of the same names.", None)] = (
        False
    )
    rows_per_prompt: Annotated[
        str, flag(Panel.PACKING, "A number, inf or auto (default).", "K", "--rows-per-prompt", "-k")
    ] = "auto"
    payload: Annotated[
        str,
        flag(Panel.PACKING, "The message that holds the rows: user (default) or system.", "ROLE"),
    ] = "user"
    recovery: Annotated[
        str,
        flag(
            Panel.PACKING,
            "halve_recursive (default), halve_once, singletons, retry_same or none.",
            "NAME",
        ),
    ] = "halve_recursive"
    renumber_guard: Annotated[bool, flag(Panel.PACKING, "Distrust slipped numbering.", None)] = True
    hoist: Annotated[bool, flag(Panel.PACKING, "Send constant lines once per request.", None)] = (
        True
    )
    dedupe: Annotated[bool, flag(Panel.PACKING, "Ask equal rows once.", None)] = True
    echo: Annotated[bool, flag(Panel.PACKING, "Have each answer quote its row.", None)] = False
    shuffle: Annotated[bool, flag(Panel.PACKING, "Pack rows in a random order.", None)] = False
    seed: Annotated[int, flag(Panel.PACKING, "The seed for shuffling and sampling.", "N")] = 0
    group_by: Annotated[
        str | None, flag(Panel.PACKING, "Columns whose values never share a request.", "A,B")
    ] = None

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "rows_per_prompt": _pack_size(self.rows_per_prompt),
            "group_by": self.group_by and split_list(self.group_by),
        }


def _text(given: str | None, file: Path | None, name: str) -> str | None:
    if given is not None and file is not None:
        raise ArgumentError(f"Give {name} or {name}-file, not both.")
    if file is not None:
        from rowpack.tables.job_parts import read_text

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


def parse_tags_flag(text: str) -> list[str] | dict[str, Any]:
    """`a,b` as a list of names; `a,b:int,c:x|y` as a mapping from name to type or choices."""
    tags: dict[str, Any] = {}
    for item in filter(str.strip, text.split(",")):
        name, typed, kind = (part.strip() for part in item.partition(":"))
        if not name:
            raise ArgumentError(f"--tags has a type with no name: {item!r}.")
        if name in tags:
            raise ArgumentError(f"--tags names {name!r} twice.")
        tags[name] = _tag_type(name, kind) if typed else str
    if not tags:
        raise ArgumentError("--tags needs at least one name, as in --tags topic,stars:int.")
    return tags if ":" in text else list(tags)


def _tag_type(name: str, kind: str) -> Any:
    if kind.lower() in _TYPES:
        return _TYPES[kind.lower()]
    if several := re.fullmatch(r"(?:list)?\[(.*\|.*)\]", kind):
        return [_tag_type(name, several[1])]
    choices = [choice.strip() for choice in kind.split("|")]
    if len(choices) < 2 or not all(choices):
        raise ArgumentError(
            f"The tag {name!r} has the type {kind!r}. A type is str, int, float, bool, list, or "
            f"choices with bars between them, as in '{name}:yes|no', or '{name}:[a|b]' for several."
        )
    return choices


def parse_fields_flag(text: str) -> dict[str, str]:
    """`a.b,x=c` as a mapping from a column's name to its tag or path."""
    pairs = (item.partition("=") for item in split_list(text))
    return {name.strip(): (path or name).strip() for name, _, path in pairs}


def read_schema(given: str) -> dict[str, Any]:
    schema = read_json(given, "--schema")
    if not isinstance(schema, dict):
        raise ArgumentError(
            '--schema must be a JSON Schema, such as {"type": "object", "properties": {...}}.'
        )
    return schema
