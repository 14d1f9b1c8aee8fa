"""A flag for each option in `options.py`."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from rowpack.cli.flags import FlagGroup, Panel, flag
from rowpack.cli.job_flags import value_of
from rowpack.errors import ArgumentError
from rowpack.options import Checked, Entry, declared

#: These have a second flag, which names a file that holds the text.
_FROM_FILES = ("prompt", "system")


def flags_for(options: type[Checked], entry: Entry) -> FlagGroup:
    return FlagGroup(list(_parameters(options, entry)))


def arguments_of(typed: Mapping[str, Any]) -> dict[str, Any]:
    """What a group's flags stand for."""
    arguments = {
        name: value_of(name, value) if isinstance(value, str) else value
        for name, value in typed.items()
    }
    for name in _FROM_FILES:
        if (file := arguments.pop(f"{name}_file", None)) is not None:
            from rowpack.tables.job_parts import read_text

            if name in arguments:
                raise ArgumentError(f"Give --{name} or --{name}-file, not both.")
            arguments[name] = read_text(file, f"--{name}-file")
    return arguments


def _parameters(options: type[Checked], entry: Entry) -> Iterator[inspect.Parameter]:
    for name, (kind, option, default) in declared(options).items():
        if option.heading is None or entry not in option.taken_by:
            continue
        kinds = set(get_args(kind)) if get_origin(kind) in (Union, UnionType) else {kind}
        plain, *others = kinds - {NoneType}
        words = get_args(plain) if get_origin(plain) is Literal and not others else ()
        text = option.help + (f" One of {', '.join(words)}." if words else "")
        text += f" Default: {default}." if default and default is not True else ""
        names = (f"--{name.replace('_', '-')}", option.short) if option.short else ()
        own = flag(Panel(option.heading), text, option.metavar or "WORD" * bool(words), *names)
        yield _parameter(name, plain if plain in (bool, int, float) and not others else str, own)
        if name in _FROM_FILES:
            held = flag(Panel(option.heading), "A file that holds that text.", "FILE")
            yield _parameter(f"{name}_file", Path, held)


def _parameter(name: str, kind: Any, declaration: object) -> inspect.Parameter:
    annotation = Annotated[kind | None, declaration]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
