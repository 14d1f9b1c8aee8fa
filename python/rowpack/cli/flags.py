"""Declaring flags and groups of them, and reading the lists and JSON that they name.

Nothing here imports Typer, which is slow to start: see `direct.py`.
"""

import csv
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class Panel(StrEnum):
    """The headings that flags stand under in `--help`."""

    USUAL = "What most runs need"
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


class FlagGroup(NamedTuple):
    """Flags that a command takes as one mapping, which holds just those that were typed."""

    parameters: list[inspect.Parameter]


class Flag(NamedTuple):
    """With no `panel`, it is an argument."""

    panel: Panel | None
    text: str
    metavar: str | None
    names: tuple[str, ...] = ()
    rules: tuple[tuple[str, Any], ...] = ()


def flag(panel: Panel, text: str, metavar: str | None, *names: str, **rules: Any) -> Flag:
    """An option. With no `names`, it is named after its field, and a switch gets a --no- form."""
    return Flag(panel, text, metavar, names, tuple(rules.items()))


def argument(text: str, metavar: str) -> Flag:
    return Flag(None, text, metavar)


def read_json(given: str, what: str) -> Any:
    """JSON that is given outright, or the path of a file that holds it."""
    from rowpack.tables import job_parts

    return job_parts.read_json(given, what)


def split_list(text: str) -> list[str]:
    """Items with commas between them. One that holds a comma goes in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def parameters_of(command: Callable[..., object]) -> list[inspect.Parameter]:
    """A command's parameters, with each dataclass among them replaced by its fields."""
    flat = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        if group := _group(parameter):
            flat += group.parameters
        elif isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            flat += parameters_of(parameter.annotation)
        else:
            flat.append(parameter)
    return flat


def call_with(command: Callable[..., None], values: dict[str, Any]) -> None:
    """`values` has one for each of `parameters_of(command)`."""
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        elif flags := _group(parameter):
            given = {each.name: values.pop(each.name) for each in flags.parameters}
            values[name] = {name: value for name, value in given.items() if value is not None}
    command(**values)


def _group(parameter: inspect.Parameter) -> FlagGroup | None:
    declared = getattr(parameter.annotation, "__metadata__", [None])[0]
    return declared if isinstance(declared, FlagGroup) else None
