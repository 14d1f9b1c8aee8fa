"""The one grammar of paths into JSON, and which parts of an answer become columns."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.answers import SURROGATE
from rowpack.parsing.schema import Schema, Shape, pointer_steps

FieldPaths = Iterable[str] | Mapping[str, str]

_ELEMENT = r"-?[0-9]+|\*"
_KEY = r"[^.\[\]]+"
_DOTTED_PATH = re.compile(rf"(?:{_KEY}|\[(?:{_ELEMENT})\])(?:\.{_KEY}|\[(?:{_ELEMENT})\])*")


def split_path(path: str) -> list[str]:
    """The steps of `a.b.0`, `a.b[0]`, `$.a.b[0]` or `/a/b/0`.

    In an object a step is a key. In a list it is a position, where -1 is the last, or `*`, which
    stands for every item.
    """
    dotted = path.removeprefix("$.")
    if not SURROGATE.search(path):
        if path.startswith("/"):
            return pointer_steps(path)
        if _DOTTED_PATH.fullmatch(dotted):
            return re.findall(_KEY, dotted)
    raise ArgumentError(f"{path!r} is not a field path. Write it as a.b.0, a.b[0] or /a/b/0.")


class Field(NamedTuple):
    """A column: its name, the path to its value, and its type."""

    name: str
    path: list[str]
    shape: Shape


def select(root: Shape, fields: FieldPaths | None) -> list[Field]:
    """The columns for `fields`; by default, one per top-level property, or else `value`."""
    if fields is None:
        if isinstance(root, dict):
            return [Field(name, [name], shape) for name, shape in root.items()]
        return [Field("value", [], root)]
    paths = {
        name: [path] if isinstance(root, dict) and path in root else split_path(path)
        for name, path in _named(fields).items()
    }
    return [Field(name, path, _shape_at(root, path)) for name, path in paths.items()]


def check_fields(schema: Schema, fields: FieldPaths) -> None:
    """Refuse a path that no answer could have, since its column would be all null."""
    for field in select(schema.shape, fields):
        shape = schema.shape
        node: Any = schema.document
        for step in field.path:
            node = schema.resolved(node)
            if isinstance(shape, list) and re.fullmatch(_ELEMENT, step):
                shape, node = shape[0], node.get("items")
            elif isinstance(shape, dict) and step in shape:
                shape, node = shape[step], node.get("properties", {}).get(step)
            elif isinstance(shape, dict) and _rules_out(node, step, shape, bool(schema.model)):
                raise ArgumentError(
                    f"fields names {step!r}, which the schema does not have. "
                    f"It has {', '.join(list(shape)[:20])}."
                )
            else:
                break


def _rules_out(node: Mapping[str, Any], step: str, known: Iterable[str], is_model: bool) -> bool:
    if node.get("patternProperties") or node.get("additionalProperties"):
        return False
    # A pydantic model drops other members. An open schema allows them, but not by a slip.
    is_slip = sorted(step) in map(sorted, known)
    return is_model or is_slip or node.get("additionalProperties") is False


def _named(fields: FieldPaths) -> dict[str, str]:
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


def _shape_at(shape: Shape, path: list[str]) -> Shape:
    """A path that the schema does not describe gives text. A `*` gives a list."""
    for at, step in enumerate(path):
        if step == "*" and not isinstance(shape, dict):
            return [_shape_at(shape[0] if isinstance(shape, list) else str, path[at + 1 :])]
        if isinstance(shape, dict):
            shape = shape.get(step, str)
        elif isinstance(shape, list) and re.fullmatch("-?[0-9]+", step):
            shape = shape[0]
        else:
            shape = str
    return shape
