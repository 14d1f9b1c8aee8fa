"""Answers that are JSON, valid under a schema."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rowpack.exchange import Ask, Blank, Outline
from rowpack.packing.formats import schemas
from rowpack.packing.formats.base import (
    AnswerFormat,
    Constraint,
    Fields,
    Misfit,
    Style,
    free_name,
    named_fields,
)
from rowpack.packing.formats.enum_case import EnumCase
from rowpack.parsing import Scan, Schema, extract_json, scan_results
from rowpack.parsing.columns import parse_json_column

_VALUE = "value"
_ANSWER = "answer"


class Structured(AnswerFormat):
    family = "structured"

    def __init__(self, schema: Any) -> None:
        self._given = Schema(schema).document
        # A reply is always an object, so any other kind of answer travels inside one.
        self._is_bare = not schemas.is_object(self._given)
        self._document = schemas.inside(_VALUE, self._given) if self._is_bare else self._given
        self._schema = Schema(self._document)
        self._enum_case = EnumCase(self._schema)
        self.has_fields = not self._is_bare and bool(schemas.properties(self._given))
        self._nests = not schemas.takes_row(self._document)
        self._item = schemas.inside(_ANSWER, self._document) if self._nests else self._document
        self.echo_name = free_name("echo", list(schemas.properties(self._item)))
        self.expected_tokens = schemas.expected_tokens(self._document)

    def identity(self) -> dict[str, Any]:
        return {"schema": self._given}

    def pack_instruction(self, style: Style) -> str:
        if style.small:
            return f"Answer every row in JSON that fits this schema: {_compact(self._item)}"
        echo = f'a string "{self.echo_name}", ' if style.echo else ""
        return (
            'Reply with one JSON object, {"results": [...]}, whose array has one object per item. '
            f'Each object has the item\'s own number as the integer "row", {echo}'
            f"then the fields of this JSON Schema:\n{_compact(self._item)}{_nulls(self._item)}"
        )

    def single_instruction(self, style: Style) -> str:
        return (
            "Reply with just one JSON object that fits this JSON Schema:\n"
            f"{_compact(self._document)}{_nulls(self._document)}"
        )

    def constraint(self, m: int, style: Style) -> Constraint:
        if m == 1:
            return Constraint(schema=self._document)
        # Only a small model has its rows spelled out: providers compile each new schema slowly.
        echo = self.echo_name if style.echo else None
        return Constraint(schema=schemas.results(self._item, echo, m if style.small else None))

    def bare_outline(self) -> Outline:
        return (Blank(self._document),)

    def pack_outline(self, asks: Sequence[Ask], style: Style) -> Outline:
        whole = dict(self.constraint(len(asks), style).schema or {})
        items = whole.pop("properties")["results"]["prefixItems"]
        definitions = {key: whole[key] for key in ("$defs", "definitions") if key in whole}
        parts: list[str | Ask | Blank] = []
        for ask, item in zip(asks, items, strict=True):
            parts += ["," if parts else '{"results":[', ask, Blank(item | definitions)]
        return (*parts, "]}")

    def scan(self, text: str, m: int) -> Scan:
        return scan_results(text, m)

    def take_echo(self, slot: str) -> tuple[str | None, str]:
        members = _members(slot)
        echo = json.loads(members.pop(self.echo_name, "null"))
        rest = ",".join(f"{_compact(key)}:{value}" for key, value in members.items())
        return (None if echo is None else str(echo)), f"{{{rest}}}"

    def read(self, text: str, packed: bool) -> str:
        if not packed:
            answer = extract_json(text)
        else:
            answer = _members(text).get(_ANSWER) if self._nests else text
        if answer is None:
            raise Misfit("the answer holds no JSON object")
        if self._is_bare and answer.lstrip().startswith("["):
            answer = f'{{"{_VALUE}":{answer}}}'
        if problem := self._schema.misfit(answer):
            answer = self._enum_case.restored(answer)
            if answer is None:
                raise Misfit(problem)
        return answer

    def columns(
        self, answers: pa.Array, packed: pa.Array, *, into: str, fields: Fields, coerce: bool
    ) -> pa.Table:
        if fields is False or (fields is None and not schemas.properties(self._document)):
            return pa.table({into: answers})
        paths = None if fields is None else named_fields(fields)
        table = parse_json_column(answers, schema=self._document, fields=paths, coerce=coerce)
        return table.rename_columns([into]) if self._is_bare and fields is None else table


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _nulls(schema: schemas.Document) -> str:
    names = [
        name for name, field in schemas.properties(schema).items() if schemas.takes_null(field)
    ]
    return f"\nUse null where one of these is unknown: {', '.join(names)}." if names else ""


def _members(compact: str) -> dict[str, str]:
    """The members of a compact JSON object, each value as written, so that numbers stay exact."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    members = {}
    at = 1
    while compact[at : at + 1] == '"':
        key, colon = decoder.raw_decode(compact, at)
        _, end = decoder.raw_decode(compact, colon + 1)
        members[key] = compact[colon + 1 : end]
        at = end + 1
    return members
