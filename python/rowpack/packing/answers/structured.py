"""An answer that is JSON, valid under a schema."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from rowpack.packing.answers import schemas
from rowpack.packing.answers.base import AnswerType, Fields, named_fields
from rowpack.packing.answers.equality import Equality
from rowpack.parsing import Misfit, Schema, SchemaReader, check_fields
from rowpack.parsing.columns import parse_json_column

#: The member that holds an answer which is not an object.
_VALUE = "value"


class Structured(AnswerType):
    """JSON that is valid under a schema."""

    family = "structured"

    def __init__(self, schema: Any) -> None:
        given = Schema(schema)
        self._given = given.document
        # A reply is always an object, so any other kind of answer travels inside one.
        self._is_wrapped = not schemas.is_object(self._given)
        self._document = schemas.inside(_VALUE, self._given) if self._is_wrapped else self._given
        self._schema = Schema(self._document) if self._is_wrapped else given
        self._reader = SchemaReader(self._schema, given, _VALUE if self._is_wrapped else None)
        #: The schema that the model is shown.
        self.asked = self._document
        self.has_fields = not self._is_wrapped and bool(schemas.properties(self._given))
        self.runs_code = given.model is not None and self._reader.changes_values
        self.expected_tokens = schemas.expected_tokens(self._document)

    def identity(self) -> dict[str, Any]:
        return {"schema": self._given}

    def spell(self, example: Any) -> str:
        value = example.model_dump(mode="json") if hasattr(example, "model_dump") else example
        return json.dumps(
            {_VALUE: value} if self._is_wrapped else value,
            ensure_ascii=False,
            separators=(",", ":"),
            default=str,
        )

    def is_free(self, field: pa.Field) -> bool:
        member = schemas.properties(self._given).get(field.name) if self.has_fields else self._given
        return "string" in str(field.type) and not _is_listed(member, self._given)

    def written(self, values: Any) -> str:
        if isinstance(values, dict):
            required = self.asked.get("required", ())
            values = {k: v for k, v in values.items() if v is not None or k in required}
        elif self.has_fields:
            raise Misfit("the job's answers have other fields")
        return self.check(self.spell(values))

    def corrected(self, values: Mapping[str, Any]) -> str:
        given = {name: value for name, value in values.items() if value is not None}
        if self.has_fields and given.keys() != schemas.properties(self._given).keys():
            return self._unrequiring.written(given)
        return super().corrected(values)

    @cached_property
    def _unrequiring(self) -> "Structured":
        return Structured(schemas.unrequiring(self._given))

    def labels_of(self, field: str) -> list[str]:
        member = schemas.properties(self._given)[field] if self.has_fields else self._given
        return _enumerated(member, self._given)

    @cached_property
    def equality(self) -> Equality:
        fields = schemas.properties(self._given) if self.has_fields else [""]
        return Equality(label for field in fields for label in self.labels_of(field))

    def check(self, text: str) -> str:
        if self._is_wrapped and text.lstrip().startswith("["):
            text = f'{{"{_VALUE}":{text}}}'
        return self._reader.read(text)

    def check_fields(self, fields: Fields) -> None:
        if fields:
            check_fields(self._schema, named_fields(fields))

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        if fields is False or (fields is None and not schemas.properties(self._document)):
            return pa.table({into: answers})
        paths = None if fields is None else named_fields(fields)
        schema = self._schema if self.reads_unchecked else self._document
        table = parse_json_column(answers, schema=schema, fields=paths, coerce=coerce)
        return table.rename_columns([into]) if self._is_wrapped and fields is None else table


def _is_listed(node: Any, document: Any) -> bool:
    """Whether a part of a schema allows only values that it lists, or dates."""
    return any(each.keys() & {"enum", "const", "format"} for each in _forms(node, document))


def _enumerated(node: Any, document: Any) -> list[str]:
    values = (value for each in _forms(node, document) for value in each.get("enum", ()))
    return [value for value in values if isinstance(value, str)]


def _forms(node: Any, document: Any) -> list[dict[str, Any]]:
    """A part of a schema, with its alternatives and its items."""
    if not isinstance(node, dict):
        return []
    if "$ref" in node:
        definitions = document.get("$defs", {}) | document.get("definitions", {})
        return _forms(definitions.get(node["$ref"].rpartition("/")[2]), {})
    inner = [*node.get("anyOf", ()), *node.get("allOf", ()), node.get("items")]
    return [node, *(form for each in inner for form in _forms(each, document))]
