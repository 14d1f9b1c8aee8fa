"""Restoring an enum value's case, which Anthropic does not enforce."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rowpack.parsing import Schema

_STRING = re.compile(r'("(?:[^"\\]|\\.)*")')
_MOST_REPAIRS = 32


class EnumCase:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        spellings: dict[str, set[str]] = {}
        for value in _enum_strings(schema.document):
            spellings.setdefault(value.casefold(), set()).add(value)
        self._spelling = {key: each.pop() for key, each in spellings.items() if len(each) == 1}

    def restored(self, compact: str) -> str | None:
        """The answer with the fewest strings respelled that make it fit, or None."""
        pieces = _STRING.split(compact)
        written = {}
        for place in range(1, len(pieces), 2):
            value = json.loads(pieces[place], strict=False)
            proper = self._spelling.get(value.casefold(), value)
            if proper != value and not pieces[place + 1].startswith(":"):
                written[place] = pieces[place]
                pieces[place] = json.dumps(proper, ensure_ascii=False)
        if not 0 < len(written) <= _MOST_REPAIRS or self._schema.misfit("".join(pieces)):
            return None
        # Free text that happens to spell an enum's value stays as the model wrote it.
        for place, original in written.items():
            respelled, pieces[place] = pieces[place], original
            if self._schema.misfit("".join(pieces)):
                pieces[place] = respelled
        return "".join(pieces)


def _enum_strings(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(node.get("enum"), list):
            yield from (value for value in node["enum"] if isinstance(value, str))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _enum_strings(child)
