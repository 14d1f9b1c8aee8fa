"""Reading the flags whose text stands for something else, such as a list or a file."""

import re
from collections.abc import Callable
from typing import Any

from rowpack.cli.console import stderr
from rowpack.cli.flags import read_json, split_list
from rowpack.errors import ArgumentError

_TYPES: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": bool}
_TYPES |= dict.fromkeys(["list", "list[str]"], list[str])
_TYPES |= {name: name for name in ("quote", "list[quote]")}


def value_of(name: str, text: str) -> Any:
    """The argument that a flag's text stands for."""
    readers: dict[str, Callable[[str], Any]] = {
        "prompt": with_line_breaks,
        "system": with_line_breaks,
        "messages": lambda text: read_json(text, "--messages"),
        "choices": _choices,
        "examples": _examples,
        "tags": parse_tags_flag,
        "schema": read_schema,
        "fields": parse_fields_flag,
        "group_by": split_list,
        "rows_per_prompt": number_or_word,
        "audit": number_or_word,
        "truth": _one_or_each,
        "combine": lambda text: _one_or_each(text if "=" in text else text.replace(":", "=")),
        "sizes": _sizes,
    }
    return readers.get(name, str)(text)


def _choices(text: str) -> Any:
    from rowpack.tables.job_parts import read_choices

    return read_choices(split_list(text), stderr.print) or []


def _examples(text: str) -> Any:
    from rowpack.tables.job_parts import read_examples

    return read_examples(text)


def _one_or_each(text: str) -> str | dict[str, str]:
    items = split_list(text)
    if len(items) <= 1 and "=" not in text:
        return items[0] if items else text
    pairs = (item.partition("=") for item in items)
    return {name.strip(): (column or name).strip() for name, _, column in pairs}


def _sizes(text: str) -> list[int]:
    try:
        return [int(item) for item in split_list(text)]
    except ValueError:
        raise ArgumentError(f"--sizes takes whole numbers, as in 5,10,20; not {text!r}.") from None


def with_line_breaks(given: str) -> str:
    if "\n" in given:
        return given
    # Most shells leave \n as it is typed. \\n keeps it so.
    return re.sub(r"\\(\\?)n", lambda match: r"\n" if match[1] else "\n", given)


def number_or_word(text: str) -> float | str:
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
    if kind.startswith("@"):
        return _choices(f'"{kind}"')
    if several := re.fullmatch(r"(?:list)?\[(.*\|.*|@.*)\]", kind):
        return [_tag_type(name, several[1])]
    choices = [choice.strip() for choice in kind.split("|")]
    if len(choices) < 2 or not all(choices):
        raise ArgumentError(
            f"The tag {name!r} has the type {kind!r}. A type is str, int, float, bool, quote, "
            f"list, or choices with bars between them, as in '{name}:yes|no', or '{name}:[a|b]' "
            "for several."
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
