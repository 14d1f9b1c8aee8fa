"""Reading a sound command line without Typer, whose start takes as long as reparsing 100 MB."""

from collections.abc import Callable
from typing import Any, get_args

from rowpack.cli.flags import parameters_of


def read_flags(command: Callable[..., None], words: list[str]) -> dict[str, Any] | None:
    """The values for a command with one list of arguments, and flags of text, counts and switches.

    None leaves the line to Typer, which gives the help and explains every mistake.
    """
    values: dict[str, Any] = {}
    flags, arguments = {}, list[str]()
    for parameter in parameters_of(command):
        kind, declared = get_args(parameter.annotation)
        if declared.panel is None:
            values[parameter.name] = arguments
            continue
        values[parameter.name] = parameter.default
        for name in declared.names or ["--" + parameter.name.replace("_", "-")]:
            flags[name] = parameter.name, (kind, *get_args(kind))
    rest = iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            arguments.append(word)
            continue
        if word not in flags:
            return None
        name, kinds = flags[word]
        if bool in kinds:
            values[name] = True
        elif (text := next(rest, None)) is None:
            return None
        elif list[str] in kinds:
            values[name] = [*(values[name] or ()), text]
        elif str in kinds:
            values[name] = text
        elif int in kinds and text.isascii() and text.isdigit() and len(text) < 10 and int(text):
            values[name] = int(text)
        else:
            return None
    return values if arguments else None
