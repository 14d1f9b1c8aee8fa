"""Fitting a JSON Schema to what a provider can enforce.

Answers are validated locally against the whole schema, so a constraint may be dropped here. What
must not happen is the reverse: a provider forcing an answer that the user's schema did not ask
for, as by closing an object that takes any name. Such a schema is not sent as an enforced one.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

Schema = dict[str, Any]

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
# Each can let in properties that `properties` does not list.
_OPENERS = {"allOf", "patternProperties", "if", "dependentSchemas", "dependencies"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


@dataclass(frozen=True, slots=True)
class Rules:
    """What one dialect accepts."""

    #: Constraints that are passed on, beside types, properties, items, enums and references.
    keywords: frozenset[str]
    #: The root is an object, every value has a type, and every object lists all its properties.
    closed: bool = False
    #: Every property is required, so a null stands for one that is left out. Reading drops it.
    optional_as_null: bool = False
    recursion: bool = True
    #: The types that an enum may hold.
    enum_types: tuple[type, ...] = tuple(_JSON_TYPES)
    #: Whether an enum may stand beside a list of types.
    mixed_enums: bool = True
    most_min_items: float = float("inf")
    most_optional: float = float("inf")
    most_unions: float = float("inf")
    most_properties: float = float("inf")
    most_enum_values: float = float("inf")
    most_characters: float = float("inf")
    most_depth: float = float("inf")


class _Unfit(Exception):
    """The dialect could take the schema only with another meaning."""


def fit_schema(schema: Mapping[str, Any], rules: Rules) -> Schema | None:
    """The nearest schema within the rules, or None. The result is shared: do not change it."""
    return _fit(json.dumps(schema, default=dict), rules)


@lru_cache(maxsize=64)
def _fit(text: str, rules: Rules) -> Schema | None:
    root = json.loads(text)
    try:
        fitter = _Fitter(root, rules)
        fitted = fitter.node(root, ("#",))
    except (_Unfit, RecursionError):
        return None
    if fitter.definitions:
        fitted["$defs"] = fitter.definitions
    if rules.closed and fitted.get("type") != "object":
        return None
    return fitted if _is_small_enough(fitted, rules) else None


class _Fitter:
    def __init__(self, root: Schema, rules: Rules) -> None:
        self.root = root
        self.rules = rules
        self.definitions: dict[str, Schema] = {}
        self._names: dict[str, str] = {}

    def node(self, node: Any, trail: tuple[str, ...]) -> Schema:
        """`trail` is the references that were followed to get here."""
        node = {} if node is True else node
        # An inner $id changes what the references under it point at.
        if not isinstance(node, dict) or ("$id" in node and node is not self.root):
            raise _Unfit
        if len(node.get("allOf", ())) == 1 and node.keys() <= {"allOf", "description", "default"}:
            return self.node(node["allOf"][0], trail)
        if "$ref" in node:
            if self.rules.closed and node.keys() & {"properties", "required", *_OPENERS}:
                raise _Unfit
            return self._reference(node["$ref"], trail)
        out = self._constraints(node)
        if "enum" in out and isinstance(out["type"], list) and not self.rules.mixed_enums:
            return _enum_by_type(out)
        branches = node.get("anyOf") or node.get("oneOf")
        if branches and "type" not in out and "properties" not in node:
            out["anyOf"] = [self.node(branch, trail) for branch in branches]
            return out
        declared = out.get("type", [])
        types = [declared] if isinstance(declared, str) else declared
        if self.rules.closed and (not types or (branches and "object" in types)):
            raise _Unfit
        if "object" in types or "properties" in node:
            out |= self._object(node, trail)
        if "array" in types:
            out |= self._array(node, trail)
        return out

    def _constraints(self, node: Schema) -> Schema:
        out = {name: node[name] for name in node if name == "type" or name in self.rules.keywords}
        if out.get("format") not in _FORMATS:
            out.pop("format", None)
        if out.get("minItems", 0) > self.rules.most_min_items:
            out["minItems"] = self.rules.most_min_items
        # Look-around, back-references and word boundaries are beyond providers' grammars.
        if any(sign in out.get("pattern", "") for sign in ("(?", "\\b", "\\B", "\\1", "\\p")):
            del out["pattern"]
        values = [node["const"]] if "const" in node else node.get("enum")
        if values and all(type(value) in self.rules.enum_types for value in values):
            out["enum"] = values
            types = list(dict.fromkeys(_JSON_TYPES[type(value)] for value in values))
            out.setdefault("type", types[0] if len(types) == 1 else types)
        return out

    def _object(self, node: Schema, trail: tuple[str, ...]) -> Schema:
        listed, required = node.get("properties", {}), node.get("required", [])
        others = node.get("additionalProperties")
        opened = node.keys() & _OPENERS or not listed.keys() >= set(required)
        out: Schema = {"properties": {name: self.node(listed[name], trail) for name in listed}}
        if self.rules.optional_as_null:
            for name in listed.keys() - set(required):
                out["properties"][name] = _or_null(out["properties"][name])
            required = list(listed)
        if required or self.rules.closed:
            out["required"] = required
        if opened or (self.rules.closed and others is not False and (others or not listed)):
            raise _Unfit
        if self.rules.closed or others is False:
            out["additionalProperties"] = False
        elif others is not None or not listed:
            out["additionalProperties"] = self.node(others or True, trail) or True
        return out

    def _array(self, node: Schema, trail: tuple[str, ...]) -> Schema:
        if "prefixItems" in node:
            if self.rules.closed:
                raise _Unfit
            return {"prefixItems": [self.node(item, trail) for item in node["prefixItems"]]}
        return {"items": self.node(node.get("items", True), trail)}

    def _reference(self, pointer: str, trail: tuple[str, ...]) -> Schema:
        """Gather what is referred to under the root's $defs, the one place all dialects look."""
        if pointer in trail and not self.rules.recursion:
            raise _Unfit
        if pointer == "#":
            return {"$ref": pointer}
        if pointer not in self._names:
            name = self._names[pointer] = f"d{len(self._names)}"
            self.definitions[name] = self.node(self._target(pointer), (*trail, pointer))
        return {"$ref": f"#/$defs/{self._names[pointer]}"}

    def _target(self, pointer: str) -> Any:
        if not pointer.startswith("#/"):
            raise _Unfit
        target: Any = self.root
        for step in pointer.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            if not isinstance(target, dict) or step not in target:
                raise _Unfit
            target = target[step]
        return target


def _or_null(node: Schema) -> Schema:
    null = {"type": "null"}
    if "anyOf" in node:
        return node if null in node["anyOf"] else node | {"anyOf": [*node["anyOf"], null]}
    return {"anyOf": [node, null]}


def _enum_by_type(node: Schema) -> Schema:
    groups: dict[str, list[Any]] = {}
    for value in node["enum"]:
        groups.setdefault(_JSON_TYPES[type(value)], []).append(value)
    branches = [
        {"type": kind} if kind == "null" else {"type": kind, "enum": values}
        for kind, values in groups.items()
    ]
    return {"anyOf": branches} | {name: node[name] for name in node.keys() & {"description"}}


def _is_small_enough(schema: Schema, rules: Rules) -> bool:
    nodes = list(_walk(schema, 0))
    names = [name for node, _ in nodes for name in node.get("properties", ())]
    values = [value for node, _ in nodes for value in node.get("enum", ())]
    required = sum(len(node.get("required", ())) for node, _ in nodes)
    unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node, _ in nodes)
    return (
        len(names) <= rules.most_properties
        and len(names) - required <= rules.most_optional
        and unions <= rules.most_unions
        and len(values) <= rules.most_enum_values
        and sum(len(str(each)) for each in names + values) <= rules.most_characters
        and max(depth for _, depth in nodes) <= rules.most_depth
    )


def _walk(node: Schema, depth: int) -> Iterator[tuple[Schema, int]]:
    yield node, depth
    for child in [*node.get("anyOf", ()), *node.get("$defs", {}).values()]:
        yield from _walk(child, depth)
    for child in [*node.get("properties", {}).values(), *filter(None, [node.get("items")])]:
        yield from _walk(child, depth + 1)
