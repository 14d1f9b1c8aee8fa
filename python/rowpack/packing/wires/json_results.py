"""One JSON object with an item for each row: `{"results": [{"row": 1, ...}]}`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rowpack.exchange import compact
from rowpack.packing.answers import AnswerType, Structured, free_name, schemas
from rowpack.packing.echo import sample
from rowpack.packing.wires.base import PackedWire
from rowpack.parsing import Misfit, Scan, scan_results

#: The member that holds an answer whose schema cannot take `row` beside its own fields.
_ANSWER = "answer"


class JsonResults(PackedWire):
    name = "json"

    def __init__(
        self, answer_type: AnswerType, echo: bool = False, rows_in_system: bool = False
    ) -> None:
        super().__init__(answer_type, echo, rows_in_system)
        assert isinstance(answer_type, Structured)
        self._nests = not schemas.takes_row(answer_type.asked)
        self.item = schemas.inside(_ANSWER, answer_type.asked) if self._nests else answer_type.asked
        self.echo_name = free_name("echo", list(schemas.properties(self.item)))
        # One schema for every size, since providers compile each new one slowly.
        self._schema = schemas.results(self.item, self.echo_name if echo else None)

    def instruction(self) -> str:
        echo = f'a string "{self.echo_name}", ' if self.echo else ""
        return (
            'Reply with one JSON object, {"results": [...]}, whose array has one object per item. '
            f'Each object has the item\'s own number as the integer "row", {echo}'
            f"then the fields of this JSON Schema:\n{schemas.stated(self.item)}"
        )

    def reply(self, examples: Sequence[tuple[str, Any]]) -> str:
        items = []
        for number, (prompt, example) in enumerate(examples, 1):
            answer = json.loads(self.answer_type.spell(example))
            quote = {self.echo_name: sample(prompt)} if self.echo else {}
            items.append({"row": number, **quote, **({_ANSWER: answer} if self._nests else answer)})
        return compact({"results": items})

    def schema(self, m: int) -> Mapping[str, Any] | None:
        return self._schema

    def scan(self, text: str, m: int) -> Scan:
        return scan_results(text, m)

    def take_echo(self, slot: str) -> tuple[str | None, str]:
        members = _members(slot)
        echo = json.loads(members.pop(self.echo_name, "null"))
        rest = ",".join(f"{compact(key)}:{value}" for key, value in members.items())
        return (None if echo is None else str(echo)), f"{{{rest}}}"

    def answer(self, text: str) -> str:
        if (found := _members(text).get(_ANSWER) if self._nests else text) is None:
            raise Misfit("the answer holds no JSON object")
        return self.answer_type.check(found)


def _members(text: str) -> dict[str, str]:
    """The members of a compact JSON object, each value as written, so that numbers stay exact."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    members = {}
    at = 1
    while text[at : at + 1] == '"':
        key, colon = decoder.raw_decode(text, at)
        _, end = decoder.raw_decode(text, colon + 1)
        members[key] = text[colon + 1 : end]
        at = end + 1
    return members
