"""A checked JSON Schema, whether an answer fits it, and the column types that it implies."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from typing import Any, NoReturn, TypeAlias, get_origin

from rowpack.errors import ArgumentError, ArgumentTypeError

#: `str`, `int`, `float`, `bool`, a tuple of labels, a list of one shape, a dictionary from member
#: name to shape, or None for JSON text.
Shape: TypeAlias = "type | tuple[str, ...] | list[Shape] | dict[str, Shape] | None"

# Past these limits a value is JSON text. A few `$ref`s can describe a tree of any size.
MAX_DEPTH = 16
MAX_NESTED_PARTS = 10_000

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}

# Only a text with a long run of digits or an exponent can hold a number that overflows.
_LARGE = re.compile(r"[0-9](?:[0-9]{18}|[eE])")
_CALENDAR: dict[str, Callable[[str], object]] = {
    "date": date.fromisoformat,
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
}


class Schema:
    """A JSON Schema, given as a dictionary, a pydantic model, or a type such as `list[Model]`."""

    def __init__(self, schema: Any) -> None:
        self._given = schema
        try:
            #: The pydantic model that it came from, whose validators and defaults are part of it.
            self.model = _model_of(schema)
            text = json.dumps(_document_of(self.model or schema), allow_nan=False)
        except ArgumentTypeError:
            raise
        except Exception as error:  # pydantic has errors of its own for types that JSON lacks
            raise ArgumentError(f"The schema cannot be written as JSON: {error}") from error
        self.document: dict[str, Any] = json.loads(text)
        self._validator = _validator_for(self.document)
        self.shape = _ShapeFinder(self.document).shape(self.document, (), 0)

    def overflow(self, json_text: str) -> str | None:
        """Finds a valid number that its column could not hold, so that it is not lost unnoticed."""
        return _too_large(json.loads(json_text), self.shape) if _LARGE.search(json_text) else None

    def resolved(self, node: Any) -> dict[str, Any]:
        """A part of the document, past a null beside it and a reference."""
        if not isinstance(node, dict):
            return {}
        options = [each for each in _listed(node.get("anyOf")) if not _is_null(each)]
        if len(options) == 1:
            return self.resolved(options[0])
        target = _target(self.document, node.get("$ref"))
        return target if isinstance(target, dict) else node

    @property
    def required(self) -> list[str]:
        return list(self.resolved(self.document).get("required") or ())

    @property
    def has_dates(self) -> bool:
        return any(str(node.get("format")) in _CALENDAR for node in nodes(self.document))

    def bad_dates(self, instance: Any) -> list[Any]:
        """The top-level members that hold a date or a time that is none; None for the whole."""
        errors = self._validator.iter_errors(instance)
        places = (error.instance_path for error in errors if error.schema_path[-1:] == ["format"])
        return [place[0] if place else None for place in places]

    def misfit_of(self, instance: Any) -> str | None:
        try:
            if self._validator.is_valid(instance):
                return None
            return _describe(next(iter(self._validator.iter_errors(instance))))
        except ValueError as error:  # such as half of a surrogate pair
            return f"the answer cannot be checked: {error}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self._given if self.model else self.document,)


#: What a user may give: a JSON Schema, or a pydantic model.
JsonSchema: TypeAlias = Mapping[str, Any] | type


def _model_of(schema: Any) -> Any:
    if get_origin(schema) is not list:
        return schema if hasattr(schema, "model_validate_json") else None
    from pydantic import RootModel

    # The name is the schema's title, and so part of each row's key.
    return type("Items", (RootModel[schema],), {"__module__": __name__})


def _document_of(schema: Any) -> Any:
    if isinstance(schema, Mapping):
        return dict(schema)
    if hasattr(schema, "model_json_schema"):
        return schema.model_json_schema()
    raise ArgumentTypeError(
        "schema must be a JSON Schema as a dictionary, a pydantic model or list[Model], "
        f"not {type(schema).__name__}."
    )


def _validator_for(document: dict[str, Any]) -> Any:
    import jsonschema_rs

    outside: list[str] = []

    def refuse_to_fetch(uri: str) -> NoReturn:
        outside.append(uri)
        raise LookupError(uri)

    # A format is only a note, but for those of the calendar.
    named = {str(node["format"]) for node in nodes(document) if "format" in node}
    formats = {name: _format_check(_CALENDAR.get(name, str)) for name in named}
    try:
        return jsonschema_rs.validator_for(
            document, formats, validate_formats=True, retriever=refuse_to_fetch
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        if outside:
            raise ArgumentError(
                f"The schema refers to {outside[0]}, and rowpack fetches nothing. "
                'Copy that part into the schema, under "$defs".'
            ) from None
        raise ArgumentError(f"The schema is not a valid JSON Schema: {_describe(error)}") from None


def _format_check(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def fits(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return fits


def nodes(document: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary in a document."""
    waiting = [document]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list | tuple):
            waiting += node


def takes_null(field: object) -> bool:
    if not isinstance(field, Mapping):
        return False
    if "enum" in field:
        return None in _listed(field["enum"])
    options = [*_listed(field.get("anyOf")), *_listed(field.get("oneOf"))]
    return "null" in _listed(field.get("type")) or any(map(takes_null, options))


def _too_large(value: Any, shape: Shape) -> str | None:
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
        for part in [_target(self._document, node.get("$ref")), *_listed(node.get("allOf"))]:
            if part is not None:
                demands.append(self.shape(part, within, depth))
        for keyword in ("anyOf", "oneOf"):
            options = [option for option in _listed(node.get(keyword)) if not _is_null(option)]
            demands.append(_common([self.shape(option, within, depth) for option in options]))
        return _combined(demands)

    def _own_shape(self, node: dict[str, Any], within: tuple[int, ...], depth: int) -> Shape:
        names = [name for name in _listed(node.get("type")) if name != "null"]
        values = [node["const"]] if "const" in node else _listed(node.get("enum"))
        values = [value for value in values if value is not None]
        if values and all(isinstance(value, str) for value in values):
            return tuple(dict.fromkeys(values))
        if not names and ("const" in node or "enum" in node):
            kinds = [type(value) for value in values]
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


def _target(node: Any, reference: Any) -> Any:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    from urllib.parse import unquote  # slow to load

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
    labels = [option for option in options if isinstance(option, tuple)]
    if labels and len(labels) + options.count(str) == len(options):
        return str if str in options else tuple(dict.fromkeys(sum(labels, ())))
    return float if options and all(option in (int, float) for option in options) else None


def _combined(demands: list[Shape]) -> Shape:
    """The shape of a value that has all of `demands` at once."""
    known = [demand for demand in demands if demand is not None]
    objects = [demand for demand in known if isinstance(demand, dict)]
    if len(objects) > 1:
        names = dict.fromkeys(name for members in objects for name in members)
        return {name: _combined([members.get(name) for members in objects]) for name in names}
    return known[0] if known else None
