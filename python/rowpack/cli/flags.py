"""Declaring flags and groups of them, and reading the lists and JSON that they name."""

import csv
import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import StrEnum
from typing import Any

import typer


class Panel(StrEnum):
    """The headings that flags stand under in `--help`."""

    ASKING = "What to ask"
    COLUMNS = "New columns"
    MODEL = "Model"
    RUNNING = "Running"
    PACKING = "Packing"
    TUNING = "Tuning"
    SCORING = "Scoring"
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


def read_json(given: str, what: str) -> Any:
    """JSON that is given outright, or the path of a file that holds it."""
    from rowpack.tables import job_parts

    return job_parts.read_json(given, what)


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
