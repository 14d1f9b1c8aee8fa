"""Reading a user's JSON Schema, and putting it inside a reply's with its meaning kept."""

from collections.abc import Mapping
from typing import Any

from rowpack.exchange import compact
from rowpack.parsing.schema import takes_null

Document = Mapping[str, Any]

_DEFINITIONS = ("$defs", "definitions")
_ONLY_AT_THE_ROOT = ("$schema", "$id", *_DEFINITIONS)
_DATA = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)
_ROOT_COPY = "rowpack_root"
# Keywords that say nothing about an added member, so `row` can stand beside the user's fields.
_OPEN_TO_ROW = {"type", "properties", "required", "additionalProperties", "title", "description"}


def is_object(document: Document) -> bool:
    root = _root(document)
    return bool(root.get("type") == "object" or ("type" not in root and "properties" in root))


def properties(document: Document) -> Mapping[str, Any]:
    found: Mapping[str, Any] = _root(document).get("properties", {})
    return found


def unrequiring(document: Document) -> dict[str, Any]:
    """An object's schema, in which any member may be left out."""
    definitions = {name: document[name] for name in _DEFINITIONS if name in document}
    return {"type": "object", "properties": properties(document), **definitions}


def takes_row(document: Document) -> bool:
    """Whether a `row` member can join the schema's own."""
    keywords = set(document) - set(_ONLY_AT_THE_ROOT)
    return keywords <= _OPEN_TO_ROW and "row" not in properties(document)


def expected_tokens(document: Document) -> int:
    """The likely length of an answer."""

    def tokens(field: Any) -> int:
        kind = field.get("type") if isinstance(field, Mapping) else None
        if kind in ("integer", "number", "boolean") or (kind and "enum" in field):
            return 7
        return 14 if kind == "string" else 40

    return 2 + (sum(map(tokens, properties(document).values())) or 60)


def inside(name: str, document: Document) -> dict[str, Any]:
    """The schema of an object whose one member fits `document`."""
    body, definitions = _detached(document)
    return _object({name: body}) | definitions


def results(item: Document, echo: str | None) -> dict[str, Any]:
    """The schema of a packed reply."""
    body, definitions = _detached(item)
    ours = {"row": {"type": "integer"}} | ({echo: {"type": "string"}} if echo else {})
    numbered = body | {
        "type": "object",
        "properties": ours | body.get("properties", {}),
        "required": [*ours, *body.get("required", ())],
    }
    return _object({"results": {"type": "array", "items": numbered}}) | definitions


def _object(members: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": members,
        "required": list(members),
        "additionalProperties": False,
    }


def _root(document: Document) -> Document:
    """The document, or the definition that it merely points to, as recursive models do."""
    match str(document.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(document.get(section, {}).get(name), Mapping):
            target: Document = document[section][name]
            return target
    return document


def _detached(document: Document) -> tuple[dict[str, Any], dict[str, Any]]:
    """A schema that can stand anywhere, and the definitions that must go to the new root."""
    points_into_root = False

    def moved(node: Any, names: bool = False) -> Any:
        nonlocal points_into_root
        if isinstance(node, list):
            return [moved(item) for item in node]
        if not isinstance(node, Mapping):
            return node
        if names:
            return {name: moved(value) for name, value in node.items()}
        copy = {k: v if k in _DATA else moved(v, k in _BY_NAME) for k, v in node.items()}
        steps = str(copy.get("$ref")).split("/")
        if steps[0] == "#" and (len(steps) == 1 or steps[1] not in _DEFINITIONS):
            points_into_root = True
            copy["$ref"] = "/".join(["#", "$defs", _ROOT_COPY, *steps[1:]])
        return copy

    whole = moved(document)
    body = {key: value for key, value in whole.items() if key not in _ONLY_AT_THE_ROOT}
    definitions = {key: whole[key] for key in _DEFINITIONS if key in whole}
    if points_into_root:
        definitions["$defs"] = definitions.get("$defs", {}) | {_ROOT_COPY: body}
    return body, definitions


def stated(schema: Document) -> str:
    """A schema as an instruction states it."""
    nullable = [name for name, field in properties(schema).items() if takes_null(field)]
    nulls = f"\nUse null where one of these is unknown: {', '.join(nullable)}." if nullable else ""
    return compact(schema) + nulls
