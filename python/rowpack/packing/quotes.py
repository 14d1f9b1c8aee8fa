"""Checking that each quote in a reply stands in its own row."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rowpack.packing.answers import Tags
from rowpack.packing.rows import RowError, Verdict
from rowpack.parsing import find_quotes

_MISPLACED = RowError("misplaced_quote", "a quote in this row's pack came from another of its rows")


def checked(kind: Tags, verdicts: list[Verdict], texts: Sequence[str]) -> list[Verdict]:
    """A pack's verdicts, given its rows' own texts.

    A quote from a neighbour shows that the model mixed the rows up, so no answer is trusted.
    """
    values = _values(kind, verdicts, kind.quotes)
    verdicts, strays = list(verdicts), []
    for slot, (row, text) in enumerate(zip(values, texts, strict=True)):
        named = [(name, quote) for name, value in row.items() for quote in as_list(value)]
        spans = find_quotes(text, [quote for _, quote in named]) if named else []
        if absent := [pair for pair, span in zip(named, spans, strict=True) if not span]:
            verdicts[slot] = not_there(*absent[0])
            strays += [quote for _, quote in absent]
    neighbours = (any(find_quotes(text, strays)) for text in texts if strays)
    if any(neighbours):
        return [_MISPLACED if isinstance(verdict, str) else verdict for verdict in verdicts]
    return verdicts


def anchor_last_answer(kind: Tags, verdicts: list[Verdict], texts: Sequence[str]) -> bool:
    """Whether the last answer that is not empty quotes its own row, and no other.

    The numbering has then held that far, so empty answers after it are no sign of a slip.
    """
    rows = enumerate(_values(kind, verdicts, list(kind.tags)))
    said = [(slot, row) for slot, row in rows if any(v not in (None, []) for v in row.values())]
    if not said:
        return False
    last, row = said[-1]
    quotes = [quote for name in kind.quotes for quote in as_list(row[name])]
    return [slot for slot, text in enumerate(texts) if any(find_quotes(text, quotes))] == [last]


def _values(kind: Tags, verdicts: list[Verdict], names: list[str]) -> list[dict[str, Any]]:
    answers = [v if isinstance(v, str) else None for v in verdicts]
    if len(answers) == 1:  # a lone row's answer has no entities
        answers = [answer and answer.replace("&", "&amp;") for answer in answers]
    table = kind.columns(pa.array(answers, pa.string()), into="", fields=names, coerce=False)
    return list(table.to_pylist())


def as_list(value: str | list[str | None] | None) -> list[str]:
    """The quotes that a tag holds."""
    return [quote for quote in (value if isinstance(value, list) else [value]) if quote]


def not_there(tag: str, quote: str) -> RowError:
    shown = quote if len(quote) <= 60 else f"{quote[:57]}..."
    return RowError("misfit", f"the tag <{tag}> holds {shown!r}, which is not in the row's text")
