"""Declaring flags and groups of them, and reading the lists, text and JSON that they name."""

import csv
import functools
import inspect
import io
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import typer

from rowpack.errors import ArgumentError


class Panel(StrEnum):
    """The headings that flags stand under in `--help`."""

    ASKING = "What to ask"
    COLUMNS = "New columns"
    MODEL = "Model"
    RUNNING = "Running"
    PACKING = "Packing"
    TUNING = "Tuning"
    BUDGET = "Budget"
    REPLIES = "Replies"
    FILES = "Files"
    OUTPUT = "Output"


def flag(panel: Panel, text: str, metavar: str | None, *names: str, **rules: Any) -> Any:
    """An option. With no `names`, it is named after its field, and a switch gets a --no- form."""
    return typer.Option(
        *names,
        help=text,
        metavar=metavar or " ",
        show_default=False,
        rich_help_panel=panel.value,
        **rules,
    )


def read_text(path: Path, what: str) -> str:
    """A small text file, such as a prompt, with LF for its line ends."""
    from rowpack.tables.text import encoding_of

    try:
        data = path.expanduser().read_bytes()  # once, since it may be a pipe
        text = data.decode(encoding_of(io.BytesIO(data)))
    except OSError as error:
        raise ArgumentError(f"Cannot read {what} {path}: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ArgumentError(f"Cannot read {what} {path}: it is not plain text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")


def read_json(given: str, what: str) -> Any:
    """JSON that is given outright, or the path of a file that holds it."""
    text = given if given.lstrip().startswith(("{", "[")) else read_text(Path(given), what)

    def unambiguous(members: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in members).items():
            if count > 1:
                raise ValueError(f"it has {key!r} twice in one object")
        return dict(members)

    try:
        return json.loads(text, object_pairs_hook=unambiguous)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{what} is not valid JSON: {error}.") from None


def split_list(text: str) -> list[str]:
    """Items with commas between them. One that holds a comma goes in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as flags, and rebuild it for the call."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat.extend(inspect.signature(parameter.annotation, eval_str=True).parameters.values())
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        built = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **built)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    call.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
