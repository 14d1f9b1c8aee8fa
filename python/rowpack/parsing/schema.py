"""A checked JSON Schema, whether an answer fits it, and the column types that it implies."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias
from urllib.parse import unquote

from rowpack.errors import ArgumentError, ArgumentTypeError

#: `str`, `int`, `float`, `bool`, a list of one shape, a dictionary from member name to shape, or
#: None for JSON text.
Shape: TypeAlias = "type | list[Shape] | dict[str, Shape] | None"

# Past these limits a value is JSON text. A few `$ref`s can describe a tree of any size.
MAX_DEPTH = 16
MAX_NESTED_PARTS = 10_000

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}

# Only a text with a long run of digits or an exponent can hold a number that overflows.
_LARGE = re.compile(r"[0-9](?:[0-9]{18}|[eE])")


class Schema:
    """A JSON Schema, given as a dictionary or a pydantic model."""

    def __init__(self, schema: Any) -> None:
        try:
            self._text = json.dumps(_document_of(schema), allow_nan=False)
        except ArgumentTypeError:
            raise
        except Exception as error:  # pydantic has errors of its own for types that JSON lacks
            raise ArgumentError(f"The schema cannot be written as JSON: {error}") from error
        self.document: dict[str, Any] = json.loads(self._text)
        self._validator = _validator_for(self.document)
        self.shape = _ShapeFinder(self.document).shape(self.document, (), 0)

    def misfit(self, json_text: str | None) -> str | None:
        """Why a JSON text is not valid under the schema, or None if it is."""
        if json_text is None:
            return "the answer has no JSON"
        try:
            instance = json.loads(json_text, parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            return "the answer is not valid JSON"
        try:
            if self._validator.is_valid(instance):
                return _too_large(instance, self.shape) if _LARGE.search(json_text) else None
            return _describe(next(iter(self._validator.iter_errors(instance))))
        except ValueError as error:  # such as half of a surrogate pair
            return f"the answer cannot be checked: {error}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.document,)

    def __repr__(self) -> str:
        return f"Schema({self.document!r})"


def _document_of(schema: Any) -> Any:
    if isinstance(schema, Schema):
        return schema.document
    if isinstance(schema, Mapping):
        return dict(schema)
    if hasattr(schema, "model_json_schema"):
        return schema.model_json_schema()
    raise ArgumentTypeError(
        "schema must be a JSON Schema as a dictionary, or a pydantic model, "
        f"not {type(schema).__name__}."
    )


def _validator_for(document: dict[str, Any]) -> Any:
    import jsonschema_rs

    outside: list[str] = []

    def refuse_to_fetch(uri: str) -> NoReturn:
        outside.append(uri)
        raise LookupError(uri)

    try:
        return jsonschema_rs.validator_for(document, retriever=refuse_to_fetch)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        if outside:
            raise ArgumentError(
                f"The schema refers to {outside[0]}, and rowpack fetches nothing. "
                'Copy that part into the schema, under "$defs".'
            ) from None
        raise ArgumentError(f"The schema is not a valid JSON Schema: {_describe(error)}") from None


def _too_large(value: Any, shape: Shape) -> str | None:
    """Finds a valid number that its column could not hold, so that it is not lost unnoticed."""
    if isinstance(shape, dict) and isinstance(value, dict):
        parts = [(value.get(name), member) for name, member in shape.items()]
    elif isinstance(shape, list) and isinstance(value, list):
        parts = [(element, shape[0]) for element in value]
    elif shape in (int, float) and isinstance(value, int | float):
        limit = 2**63 if shape is int else sys.float_info.max
        return None if -limit <= value < limit else "a number is too large for a 64-bit column"
    else:
        return None
    return next(filter(None, (_too_large(*part) for part in parts)), None)


def _describe(error: Any) -> str:
    message = str(getattr(error, "message", error))
    if len(message) > 240:  # It quotes the value, and gives the reason last.
        message = f"{message[:100]} ... {message[-135:]}"
    pointer = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
    return f"at {pointer}: {message}" if pointer else message


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def pointer_steps(pointer: str) -> list[str]:
    """The steps of a JSON Pointer such as `/a/b/0`."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


class _ShapeFinder:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._parts_left = MAX_NESTED_PARTS

    def shape(self, node: Any, within: tuple[int, ...], depth: int) -> Shape:
        # Top-level properties are free, so that a wide, flat schema keeps all its types.
        is_free = depth <= 1 and len(within) <= 3
        self._parts_left -= not is_free
        too_much = depth > MAX_DEPTH or len(within) > 100 or (self._parts_left < 0 and not is_free)
        if too_much or not isinstance(node, dict) or id(node) in within:
            return None
        within = (*within, id(node))
        demands = [self._own_shape(node, within, depth)]
        for part in [self._target(node.get("$ref")), *_listed(node.get("allOf"))]:
            if part is not None:
                demands.append(self.shape(part, within, depth))
        for keyword in ("anyOf", "oneOf"):
            options = [option for option in _listed(node.get(keyword)) if not _is_null(option)]
            demands.append(_common([self.shape(option, within, depth) for option in options]))
        return _combined(demands)

    def _own_shape(self, node: dict[str, Any], within: tuple[int, ...], depth: int) -> Shape:
        names = [name for name in _listed(node.get("type")) if name != "null"]
        if not names and ("const" in node or "enum" in node):
            values = [node["const"]] if "const" in node else _listed(node["enum"])
            kinds = [type(value) for value in values if value is not None]
            return _common([kind if kind in _SCALARS.values() else None for kind in kinds])
        if names == ["array"] or (not names and "items" in node):
            elements = None if "prefixItems" in node else node.get("items")
            return [self.shape(elements, within, depth + 1)]
        if names in (["object"], []) and isinstance(members := node.get("properties"), dict):
            if any("\0" in name for name in members):  # No Arrow field can be named so.
                return None
            shapes = {name: self.shape(part, within, depth + 1) for name, part in members.items()}
            return shapes or None
        return _common([_SCALARS.get(str(name)) for name in names])

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        node: Any = self._document
        try:
            for step in pointer_steps(unquote(reference[1:])):
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
        return node


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _is_null(node: Any) -> bool:
    spellings = [("type", "null"), ("type", ["null"]), ("const", None), ("enum", [None])]
    return isinstance(node, dict) and any(spelling in node.items() for spelling in spellings)


def _common(options: list[Shape]) -> Shape:
    """The shape that holds a value of any one of `options`."""
    if options and all(option == options[0] for option in options):
        return options[0]
    return float if options and all(option in (int, float) for option in options) else None


def _combined(demands: list[Shape]) -> Shape:
    """The shape of a value that has all of `demands` at once."""
    known = [demand for demand in demands if demand is not None]
    objects = [demand for demand in known if isinstance(demand, dict)]
    if len(objects) > 1:
        names = dict.fromkeys(name for members in objects for name in members)
        return {name: _combined([members.get(name) for members in objects]) for name in names}
    return known[0] if known else None
