"""The column type that a JSON Schema implies.

A shape is `str`, `int`, `float`, `bool`, a list of one shape, a dictionary from member name to
shape, or None for JSON text.
"""

from typing import Any, TypeAlias
from urllib.parse import unquote

Shape: TypeAlias = "type | list[Shape] | dict[str, Shape] | None"

# Past these limits a value is JSON text. A few `$ref`s can describe a tree of any size.
MAX_DEPTH = 16
MAX_NESTED_PARTS = 10_000

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}


def shape_of(document: dict[str, Any]) -> Shape:
    """The shape of the values that are valid under `document`."""
    return _Walk(document).shape(document, (), 0)


def pointer_steps(pointer: str) -> list[str]:
    """The steps of a JSON Pointer such as `/a/b/0`."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


class _Walk:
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
