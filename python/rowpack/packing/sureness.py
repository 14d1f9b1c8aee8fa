"""How sure a model was of each answer: the product of the probabilities of its tokens.

A reply's text may have characters that no token has. So answers are found in the tokens, joined.
"""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from rowpack.exchange import Reply, compact
from rowpack.packing.answers import AnswerType, Structured, Tags
from rowpack.packing.rows import Verdict
from rowpack.packing.wires import Wires
from rowpack.packing.wires.json_results import JsonResults
from rowpack.packing.wires.lines import Lines

_LINE = re.compile(r"^[^\w\n]*(\d{1,9})[.:)\]*]*[ \t|](.*)$", re.MULTILINE)
_BLOCK = re.compile(r"<row_(\d{1,9})>((?:(?!<row_).)*)", re.DOTALL | re.IGNORECASE)
_THOUGHT = re.compile(r".*</think(?:ing)?>", re.DOTALL)
_NEXT_VALUE = re.compile(r"[\s:,]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


class _Span(NamedTuple):
    start: int
    end: int


def typed_fields(kind: AnswerType) -> list[pa.Field]:
    """The fields that are not the model's own words. An answer with no fields is `answer`."""
    table = kind.columns(pa.array([], pa.string()), into="answer", fields=None, coerce=False)
    return [field for field in table.schema if not kind.is_free(field)]


def sureness(wires: Wires, reply: Reply, verdicts: Sequence[Verdict | None]) -> str | None:
    """As JSON, for each slot, the probability of each typed field that can be found."""
    if not reply.logprobs:
        return None
    tokens, kind = _TokenSpans(reply.logprobs), wires.alone.answer_type
    names = [field.name for field in typed_fields(kind)]
    slots = _slots(wires, tokens.text, len(verdicts))
    are_named = isinstance(kind, Tags) and _names_any(tokens.text, kind.tags)
    found: list[dict[str, float]] = [{} for _ in verdicts]
    for slot, verdict in enumerate(verdicts):
        if type(verdict) is str and slot in slots:
            spans = _fields(wires, tokens.text, slots[slot], len(verdicts) > 1, are_named)
            found[slot] = {name: tokens.chance(spans[name]) for name in names if spans.get(name)}
    return compact(found)


class _TokenSpans:
    def __init__(self, logprobs: Sequence[tuple[str, float]]) -> None:
        self.text = "".join(token for token, _ in logprobs)
        self._ends = list(accumulate(len(token) for token, _ in logprobs))
        self._logs = [log for _, log in logprobs]

    def chance(self, spans: Sequence[_Span]) -> float:
        """An empty value was chosen by the token that follows it."""
        used = set[int]()
        for start, end in spans:
            inner = self.text[start:end]
            if inner.strip():
                start, end = end - len(inner.lstrip()), start + len(inner.rstrip())
            last = bisect_left(self._ends, max(end, start + 1))
            used.update(range(bisect_right(self._ends, start), min(last + 1, len(self._logs))))
        return round(math.exp(sum(self._logs[token] for token in used)), 6)


def _slots(wires: Wires, text: str, count: int) -> dict[int, _Span]:
    """A number that comes twice has no span."""
    start = thought.end() if (thought := _THOUGHT.match(text)) else 0
    if count == 1:
        return {0: _Span(start, len(text))}
    if isinstance(wires.packed, JsonResults):
        found = list(_results(text, start))
    else:
        matches = (_LINE if isinstance(wires.packed, Lines) else _BLOCK).finditer(text, start)
        found = [(int(each[1]), _Span(*each.span(2))) for each in matches]
    times = Counter(number for number, _ in found)
    return {number - 1: span for number, span in found if times[number] == 1}


def _fields(
    wires: Wires, text: str, span: _Span, is_packed: bool, are_named: bool
) -> dict[str, list[_Span]]:
    wire, kind = wires.packed, wires.alone.answer_type
    if isinstance(kind, Structured):
        members = _members(text, text.find("{", span.start))
        if is_packed and isinstance(wire, JsonResults) and wire.item is not kind.asked:
            members = _members(text, members["answer"].start) if "answer" in members else {}
        if not kind.has_fields:
            return {"answer": list(members.values())[-1:]}
        return {name: [value] for name, value in members.items()}
    if is_packed and isinstance(wire, Lines):
        ends = [at for at in range(*span) if text[at] == "|"] + [span.end]
        parts = list(map(_Span, [span.start, *(at + 1 for at in ends)], ends))[wire.echo :]
        if isinstance(kind, Tags) and are_named:
            return dict.fromkeys(kind.tags, parts)  # in any order, so each gets the whole line's
        if isinstance(kind, Tags):
            return {name: [part] for name, part in zip(kind.tags, parts, strict=False)}
        return {"answer": parts}
    if isinstance(kind, Tags):
        return {name: _elements(name, text, span) for name in kind.tags}
    if is_packed and wire.echo and (quotes := _elements(wire.echo_name, text, span)):
        span = _Span(quotes[0].end + len(f"</{wire.echo_name}>"), span.end)
    end = text.find("</row_", *span) if is_packed else -1
    return {"answer": [span if end < 0 else _Span(span.start, end)]}


def _names_any(text: str, names: Iterable[str]) -> bool:
    """As a table's head does, or `city: Paris`."""
    return bool(re.search(rf"\b(?:{'|'.join(map(re.escape, names))})[* ]*[:=|]", text, re.I))


def _elements(name: str, text: str, span: _Span) -> list[_Span]:
    element = re.compile(f"<{re.escape(name)}>([^<]*)", re.IGNORECASE)
    return [_Span(*each.span(1)) for each in element.finditer(text, *span)]


def _results(text: str, start: int) -> Iterator[tuple[int, _Span]]:
    for item in _values(text, text.find("[", start)):
        row = _members(text, item.start).get("row")
        if row and (number := text[row.start : row.end].strip('"')[:9]).isdecimal():
            yield int(number), item


def _members(text: str, at: int) -> dict[str, _Span]:
    spans = list(_values(text, at)) if text[at : at + 1] == "{" else []
    pairs = zip(spans[::2], spans[1::2], strict=False)
    return {str(_DECODER.decode(text[slice(*name)])): value for name, value in pairs}


def _values(text: str, at: int) -> Iterator[_Span]:
    """The items of the array that opens there, or an object's names and values in turn."""
    end = at + 1
    with suppress(ValueError, RecursionError):  # its closing bracket, or a cut
        while at >= 0 and (gap := _NEXT_VALUE.match(text, end)):
            end = _DECODER.raw_decode(text, gap.end())[1]
            yield _Span(gap.end(), end)
