"""The public names, arguments and flags of the rowpack that is installed, as JSON values."""

import inspect

from typer.main import get_command

import rowpack
from rowpack.cli.app import app


def surface():
    modules = [rowpack, rowpack.questions, rowpack.reference, rowpack.spark]
    named = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in module.__all__
    }
    return {
        "names": {name: _describe(value) for name, value in named.items()},
        "commands": dict(_commands(get_command(app), "rowpack")),
    }


def _describe(value):
    about = {"arguments": _arguments(value)}
    if inspect.isclass(value):
        names = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
        inherited = set(dir(BaseException)) if issubclass(value, BaseException) else set()
        members = sorted(name for name in names - inherited if not name.startswith("_"))
        about["members"] = {name: _arguments(getattr(value, name, None)) for name in members}
        about["bases"] = [
            base.__name__ for base in value.__mro__[1:] if issubclass(base, BaseException)
        ]
    return about


def _arguments(function):
    """Each as `name`, `name=default`, or with a leading `*` if it is keyword-only."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (each.kind is each.KEYWORD_ONLY)
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in parameters
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and each.name[0] != "_"
    ]


def _commands(command, name):
    yield name, sorted(flag for each in command.params for flag in each.opts + each.secondary_opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")
