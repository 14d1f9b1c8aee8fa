"""A checked JSON Schema, and whether an answer fits it."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.shapes import Shape, shape_of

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
        self.shape = shape_of(self.document)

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
    place = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
    return f"at {place}: {message}" if place else message


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)
