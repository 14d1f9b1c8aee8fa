"""Reading a JSON answer as its schema means it: what has one reading is mended, and no more."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from rowpack import _core
from rowpack.parsing.answers import Misfit
from rowpack.parsing.schema import Schema, Shape, nodes, takes_null

#: The parts of a pydantic model that do nothing which its JSON Schema does not say.
_PLAIN = {"model", "model-fields", "model-field", "definitions", "definition-ref", "nullable"}
_PLAIN |= {"str", "int", "float", "bool", "literal", "enum", "list"}

_scalar = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class _Number:
    """A number as it was written, so that no digit is lost."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Number) and self.text == other.text


class _ModelMisfit(Misfit):
    """A pydantic model's verdict, with the top-level members at fault; None for the whole."""

    members: Iterable[Any] = (None,)


class SchemaReader:
    """`schema` is an answer's. With `inner`, it only wraps that schema, in its member `under`."""

    def __init__(
        self, schema: Schema, inner: Schema | None = None, under: str | None = None
    ) -> None:
        self._schema, self._inner, self._under = schema, inner, under
        self._model = (inner or schema).model
        parts = list(nodes(schema.document))
        objects = [node for node in parts if isinstance(node.get("properties"), dict)]
        # A provider's strict mode has a null stand for an optional member that is left out.
        # An object is known here by the names of its members, all of which that mode sends.
        self._absent_if_null: defaultdict[frozenset[str], set[str]] = defaultdict(set)
        for node in objects:
            self._absent_if_null[frozenset(node["properties"])] |= {
                name
                for name, member in node["properties"].items()
                if name not in (node.get("required") or ())
                and member not in ({}, True)
                and not takes_null(member)
            }
        self._is_open = any(
            node.get("additionalProperties") or node.get("patternProperties") for node in objects
        )
        enums = (node["enum"] for node in parts if isinstance(node.get("enum"), list))
        self._labels = tuple({value: 0 for enum in enums for value in enum if type(value) is str})
        self._readers = cache(_core.ValueReader)

    def __reduce__(self) -> tuple[Any, ...]:
        return SchemaReader, (self._schema, self._inner, self._under)

    @property
    def changes_values(self) -> bool:
        """Whether the schema says more of a value than its column's type does."""
        if self._model is None:
            return self._schema.has_dates
        parts = nodes(self._model.__pydantic_core_schema__)
        return any(type(kind := node.get("type")) is str and kind not in _PLAIN for node in parts)

    def read(self, text: str, ignoring: str | None = None) -> str:
        """The JSON to keep, less any member `ignoring`. Raises `Misfit`."""
        instance, schema = _loads(text), self._schema
        if ignoring is not None and isinstance(instance, dict) and ignoring in instance:
            text = _dumps({k: v for k, v in _loads(text, _Number).items() if k != ignoring})
            instance = _loads(text)
        problem = schema.misfit_of(instance)
        if problem or _has_other_keys(instance, schema.shape):
            for labels in dict.fromkeys([(), self._labels]):
                mended = _dumps(self._mended(_loads(text, _Number), schema.shape, labels))
                problem = schema.misfit_of(_loads(mended))
                if not (labels and problem):
                    best = mended
                if not problem:
                    break
            text = best
        if self._model is not None:
            text, problem = self._validated(text), None
        if problem := problem or schema.overflow(text):
            raise Misfit(problem)
        return text

    def misfit(self, text: str | None) -> str | None:
        """Why a JSON text does not fit, or None if it does."""
        return "the answer has no JSON" if text is None else self.salvage(text)[1]

    def salvage(self, text: str, ignoring: str | None = None) -> tuple[str | None, str | None]:
        """An answer without the members that a model or a calendar rejects, and any misfit."""
        try:
            return self.read(text, ignoring), None
        except _ModelMisfit as misfit:
            faulty, why = set(misfit.members), str(misfit)
        except Misfit as misfit:
            faulty, why = set(self._schema.bad_dates(json.loads(text))), str(misfit)
        if not faulty:
            return text, why
        members = json.loads(text, parse_float=_Number)
        if None in faulty or not isinstance(members, dict):
            return None, why
        return _dumps({k: v for k, v in members.items() if k not in faulty}), why

    def _mended(
        self,
        value: Any,
        shape: Shape,
        labels: tuple[str, ...],
        name: str = "",
        is_item: bool = False,
    ) -> Any:
        """`labels` are tried on the strings whose own type is not known."""
        if isinstance(value, str):
            kind = labels if shape is None else shape
            if not kind or kind is str or not isinstance(kind, type | tuple):
                return value
            found = self._readers(kind).find(value, name, is_item)
            return value if found is None else found
        if isinstance(value, list):
            inner = shape[0] if isinstance(shape, list) else None
            return [self._mended(each, inner, labels, name, is_item=True) for each in value]
        if not isinstance(value, dict):
            return value
        known = shape if isinstance(shape, dict) else {}
        optional = self._absent_if_null.get(frozenset(known or value), ())
        return {
            key: self._mended(member, known.get(key), labels, key)
            for key, member in self._renamed(value, known).items()
            if member is not None or key not in optional
        }

    def _renamed(self, value: dict[str, Any], known: dict[str, Shape]) -> dict[str, Any]:
        """Optional members must not come out null because the model spelled them its own way."""
        lowered = Counter(name.lower() for name in known)
        absent = {n.lower(): n for n in known if n not in value and lowered[n.lower()] == 1}
        value = {k if k in known else absent.pop(k.lower(), k): v for k, v in value.items()}
        others = [name for name in value if name not in known]
        if known and others and not self._is_open:
            is_nested = any(
                isinstance(value[name], dict) and value[name].keys() & absent.values()
                for name in others
            )
            if is_nested or len(others) == len(value):
                wanted = ", ".join(list(known)[:5])
                raise Misfit(f"the answer has {others[0][:60]!r} in place of the fields {wanted}")
        return value

    def _validated(self, text: str) -> str:
        from pydantic import ValidationError

        if self._under:
            if problem := self._under not in _loads(text) and self._schema.misfit_of(_loads(text)):
                raise Misfit(problem)
            text = _dumps(_loads(text, _Number)[self._under])
        try:
            value = _plain(self._model.model_validate_json(text))
            return _dumps({self._under: value} if self._under else value)
        except ValidationError as error:
            errors = error.errors()
            place = "".join(f"/{step}" for step in errors[0]["loc"])
            misfit = _ModelMisfit(f"at {place}: " * bool(place) + errors[0]["msg"][:240])
            misfit.members = [each["loc"][0] if each["loc"] else None for each in errors]
            raise misfit from None
        except Exception as error:  # the user's own validator, which must not stop a paid run
            raise _ModelMisfit(f"the schema's model raised {error!r:.240}") from None


def _has_other_keys(value: Any, shape: Shape) -> bool:
    if isinstance(shape, dict) and isinstance(value, dict):
        return any(
            name not in shape or _has_other_keys(member, shape[name])
            for name, member in value.items()
        )
    if isinstance(shape, list) and isinstance(value, list):
        return any(_has_other_keys(each, shape[0]) for each in value)
    return False


def _plain(value: Any) -> Any:
    """A validated value under the names that the schema shows, with no serializer in between."""
    from decimal import Decimal

    from pydantic import BaseModel, RootModel
    from pydantic_core import to_jsonable_python

    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, RootModel):
        return _plain(value.root)
    if isinstance(value, BaseModel):
        aliases = {name: f.validation_alias for name, f in type(value).model_fields.items()}
        return {_shown_name(name, aliases.get(name)): _plain(member) for name, member in value}
    if isinstance(value, Decimal):
        return _Number(str(value)) if value.is_finite() else float(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return dict(
            zip(to_jsonable_python(dict.fromkeys(value)), map(_plain, value.values()), strict=True)
        )
    return to_jsonable_python(value)


def _shown_name(name: str, alias: Any) -> str:
    choices = getattr(alias, "choices", [alias])
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for name, value in pairs:
            if members[name] != value:
                raise Misfit(f"the answer gives {name[:60]!r} two values")
    return members


@cache
def _decoder(fraction: type) -> json.JSONDecoder:
    def refuse(name: str) -> None:
        raise ValueError(name)

    return json.JSONDecoder(object_pairs_hook=_members, parse_float=fraction, parse_constant=refuse)


def _loads(text: str, fraction: type = float) -> Any:
    try:
        return _decoder(fraction).decode(text)
    except (ValueError, RecursionError):
        raise Misfit("the answer is not valid JSON") from None


def _dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_scalar(k)}:{_dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_dumps, value)) + "]"
    return value.text if isinstance(value, _Number) else _scalar(value)
