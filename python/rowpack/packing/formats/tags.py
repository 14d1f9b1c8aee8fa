"""Answers made of named tags, such as `<label>spam</label><score>3</score>`."""

from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.exchange import Blank, Outline
from rowpack.packing.formats.base import Fields, Misfit, Style, free_name, named_fields
from rowpack.packing.formats.blocks import FREE_TEXT, BlockFormat, one_of
from rowpack.parsing import TagSet, escape
from rowpack.parsing.columns import parse_tags_column

_TYPES = {kind.__name__: kind for kind in (str, int, float, bool)}
_HINTS: dict[object, str] = {
    str: "...",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
_BLANKS: dict[object, Blank] = {
    str: FREE_TEXT,
    int: Blank('"-"? [0-9]{1,18}'),
    float: Blank('"-"? [0-9]{1,15} ("." [0-9]{1,15})?'),
    bool: one_of(["true", "false"]),
}
_RULES = (
    "Give every tag, none inside another, and no other tags. "
    "Leave a tag empty if its value is unknown."
)


class Tags(BlockFormat):
    family = "tags"
    has_fields = True

    def __init__(self, tags: Any) -> None:
        self._tags = TagSet(tags)
        self._kinds = self._tags.kinds
        self.echo_name = free_name("echo", list(self._kinds))
        self.expected_tokens = sum(16 if kind is str else 9 for kind in self._kinds.values())
        if self._tags.row_like:
            self.obstacle = f"the tag {self._tags.row_like[0]} looks like a row's own tag"

    @classmethod
    def restore(cls, kinds: dict[str, Any]) -> "Tags":
        return cls(
            {n: _TYPES[kind] if isinstance(kind, str) else kind for n, kind in kinds.items()}
        )

    def identity(self) -> dict[str, Any]:
        kinds = self._kinds.items()
        return {"tags": {n: k.__name__ if isinstance(k, type) else list(k) for n, k in kinds}}

    def sample(self) -> str:
        def hint(kind: Any) -> str:
            return _HINTS.get(kind) or f"one of: {' | '.join(kind)}"

        return "".join(f"<{name}>{hint(kind)}</{name}>" for name, kind in self._kinds.items())

    def rules(self) -> str:
        return f"The tags sit directly inside their block, never outside it. {_RULES}"

    def brief_rules(self) -> str:
        return f"Answer every row with {self.sample()}"

    def single_instruction(self, style: Style) -> str:
        if style.small:
            return f"Answer with {self.sample()}"
        return f"Reply with just these tags:\n{self.sample()}\n{_RULES}"

    def answer_outline(self, packed: bool) -> Outline:
        def blank(kind: Any) -> Blank:
            return _BLANKS.get(kind) or one_of(map(escape, kind) if packed else kind)

        tags = [(f"<{name}>", blank(kind), f"</{name}>") for name, kind in self._kinds.items()]
        return tuple(chain.from_iterable(tags))

    def most_tokens(self, row_tokens: int) -> int:
        return super().most_tokens(row_tokens if str in self._kinds.values() else 0)

    def read(self, text: str, packed: bool) -> str:
        if problem := self._tags.misfit(text if packed else text.replace("&", "&amp;")):
            raise Misfit(problem)
        return text

    def columns(
        self, answers: pa.Array, packed: pa.Array, *, into: str, fields: Fields, coerce: bool
    ) -> pa.Table:
        if fields is False:
            return pa.table({into: answers})
        # The parser decodes entities. A bare row was never escaped, so its own must survive.
        texts = pc.if_else(packed, answers, pc.replace_substring(answers, "&", "&amp;"))
        table = parse_tags_column(texts, self._kinds, coerce=coerce)
        wanted = named_fields(list(self._kinds) if fields is None else fields)
        for tag in wanted.values():
            if tag not in self._kinds:
                raise ArgumentError(f"fields names {tag!r}; the tags are {', '.join(self._kinds)}.")
        return pa.table({name: _empty_as_null(table[tag]) for name, tag in wanted.items()})


def _empty_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.if_else(pc.equal(column, ""), pa.scalar(None, column.type), column)
