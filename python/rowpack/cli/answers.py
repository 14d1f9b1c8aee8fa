"""Reading `--tags`, `--fields` and `--schema`."""

import csv
import json
from os import PathLike
from pathlib import Path
from typing import Any

from rowpack.errors import ArgumentError

_TYPES = {"str": str, "int": int, "float": float, "bool": bool}


def split_list(text: str) -> list[str]:
    """Items with commas between them. One that holds a comma goes in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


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


def _tag_type(name: str, kind: str) -> type | list[str]:
    if kind.lower() in _TYPES:
        return _TYPES[kind.lower()]
    choices = [choice.strip() for choice in kind.split("|")]
    if len(choices) < 2 or not all(choices):
        raise ArgumentError(
            f"The tag {name!r} has the type {kind!r}. A type is str, int, float, bool, or "
            f"choices with bars between them, as in --tags '{name}:yes|no'."
        )
    return choices


def parse_fields_flag(text: str) -> dict[str, str]:
    """`a.b,x=c` as a mapping from a column's name to its tag or path."""
    pairs = (item.partition("=") for item in split_list(text))
    return {name.strip(): (path or name).strip() for name, _, path in pairs}


def read_schema_file(path: str | PathLike[str]) -> dict[str, Any]:
    """The JSON Schema in a file. The schema's own text is accepted in place of a path."""
    inline = str(path).lstrip().startswith("{")
    where = "--schema" if inline else f"The schema {path}"
    try:
        schema = json.loads(str(path) if inline else Path(path).expanduser().read_bytes())
    except OSError as error:
        raise ArgumentError(f"Cannot read the schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{where} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise ArgumentError(
            f'{where} must be a JSON Schema, such as {{"type": "object", "properties": {{...}}}}.'
        )
    return schema
