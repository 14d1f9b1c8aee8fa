"""Which parts of a JSON answer become columns."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.shapes import Shape, pointer_steps

#: A key to take from an object, an index to take from an array, or either.
Step = tuple[str | None, int | None]
Fields = Iterable[str] | Mapping[str, str]

_INDEX = r"[0-9]{1,9}"
_KEY = r"[^.\[\]]+"
_DOTTED_PATH = re.compile(rf"(?:{_KEY}|\[{_INDEX}\])(?:\.{_KEY}|\[{_INDEX}\])*")
_DOTTED_STEP = re.compile(rf"({_KEY})|\[({_INDEX})\]")


class Field(NamedTuple):
    """A column: its name, the path to its value, and its type."""

    name: str
    path: list[Step]
    shape: Shape


def select(root: Shape, fields: Fields | None) -> list[Field]:
    """The columns for `fields`; by default, one per top-level property, or else `value`."""
    if fields is None:
        if isinstance(root, dict):
            return [Field(name, [(name, None)], shape) for name, shape in root.items()]
        return [Field("value", [], root)]
    paths = {name: _steps(path, root) for name, path in _named(fields).items()}
    return [Field(name, path, _shape_at(root, path)) for name, path in paths.items()]


def _named(fields: Fields) -> dict[str, str]:
    if isinstance(fields, str | bytes) or not isinstance(fields, Iterable):
        raise ArgumentTypeError(
            "fields must be a list of paths, such as ['a.b[0]'], or a mapping from column name "
            f"to path, not {type(fields).__name__}."
        )
    pairs = [*fields.items()] if isinstance(fields, Mapping) else [(path, path) for path in fields]
    if not pairs:
        raise ArgumentError("fields is empty. Name at least one, or leave it out.")
    for text in (text for pair in pairs for text in pair):
        if not isinstance(text, str):
            raise ArgumentTypeError(f"A field's name and path must be strings, not {text!r}.")
        if re.search("[\0\ud800-\udfff]", text):
            raise ArgumentError(f"The field {text!r} has a character that no column name can hold.")
    return dict(pairs)


def _steps(path: str, root: Shape) -> list[Step]:
    if isinstance(root, dict) and path in root:
        return [(path, None)]
    if path.startswith("/"):
        parts = pointer_steps(path)
        return [(part, int(part) if re.fullmatch(_INDEX, part) else None) for part in parts]
    if not _DOTTED_PATH.fullmatch(path):
        raise ArgumentError(f"{path!r} is not a field path. Write it as a.b[0] or as /a/b/0.")
    steps = _DOTTED_STEP.findall(path)
    return [(key, None) if key else (None, int(index)) for key, index in steps]


def _shape_at(shape: Shape, path: list[Step]) -> Shape:
    """A path that the schema does not describe gives text."""
    for key, index in path:
        if isinstance(shape, dict) and key is not None:
            shape = shape.get(key, str)
        elif isinstance(shape, list) and index is not None:
            shape = shape[0]
        else:
            return str
    return shape
