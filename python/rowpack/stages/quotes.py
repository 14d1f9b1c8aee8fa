"""Giving each quote in its row's own words, with where it starts.

A quote that is not in its row was asked again as its reply was read (`packing/quotes.py`).
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.options import Options
from rowpack.packing.answers import Tags
from rowpack.packing.quotes import as_list, not_there
from rowpack.packing.rows import Chunks, Rows
from rowpack.parsing import find_quotes
from rowpack.plan.answers import Answers
from rowpack.plan.plan import Plan
from rowpack.stages.base import Section, Stage
from rowpack.tables import exact_text

_AROUND = 120
_REPORTED = 100


class _Passage(NamedTuple):
    text: str
    start: int
    end: int

    @property
    def in_context(self) -> tuple[str, str, str]:
        text, start, end = self
        before, after = text[max(start - _AROUND, 0) : start], text[end : end + _AROUND]
        more_before, more_after = start > _AROUND, end + _AROUND < len(text)
        return "…" * more_before + before, text[start:end], after + "…" * more_after


class Quotes(Stage):
    name = "quotes"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if not (isinstance(kind := plan.answer_type, Tags) and kind.quotes):
            return None
        cut = plan.roles.get("text")
        texts = sorted(plan.template.own_fields, key=lambda name: name != cut)
        return {"texts": texts, "start": plan.roles.get("start"), "file": plan.roles.get("file")}

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {
            f"{name}:start": pa.list_(pa.int64()) if name in self._tags.lists else pa.int64()
            for name in self._tags.quotes
        }

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        cut = self.setup["start"]
        offsets = rows.table[cut].to_pylist() if cut in rows.table.column_names else []
        starts: dict[str, list[Any]] = {n: [None] * len(rows.keys) for n in self._tags.quotes}
        respelled, failed = {}, {}
        for row, values, texts, places in self._found(rows, answers):
            own = dict(values)
            for name, found in places.items():
                words, where = as_list(values[name]), list[int | None]()
                for number, place in enumerate(found):
                    # A person's quote stands as they wrote it.
                    if not place and (stored := answers.stored[row]) and row not in answers.written:
                        failed[row] = stored._replace(verdict=not_there(name, words[number]))
                    if place:
                        words[number] = place.text[place.start : place.end]
                    is_piece = place and offsets and place.text is texts[0]
                    where.append(place and place.start + (offsets[row] if is_piece else 0))
                is_list = name in self._tags.lists
                own[name] = words if is_list else next(iter(words), None)
                starts[name][row] = where if is_list else next(iter(where), None)
            if own != values:
                respelled[row] = self._tags.spell(own)
        columns = {
            f"{name}:start": [None if row in failed else at for row, at in enumerate(column)]
            for name, column in starts.items()
        }
        return answers.giving(respelled).taking(failed).adding(**columns)

    def evidence(self, rows: Rows, answers: Answers) -> Mapping[str, Sequence[str | None]]:
        shown: dict[str, list[str | None]] = {n: [None] * len(rows.keys) for n in self._tags.quotes}
        for row, _, _, places in self._found(rows, answers):
            for name, found in places.items():
                lines = ("{}[[{}]]{}".format(*place.in_context) for place in found if place)
                shown[name][row] = "\n".join(" ".join(line.split()) for line in lines) or None
        return {f"{name}_context": column for name, column in shown.items()}

    def sections(self, chunks: Chunks) -> Sequence[Section]:
        file = self.setup["file"]
        lines = (
            (rows.table[file][row].as_py() if file else f"{rows.positions[row] + 1:,}", name, place)
            for rows in chunks
            for row, _, _, places in self._found(rows, self.answers(rows))
            for name, found in places.items()
            for place in filter(None, found)
        )
        shown = [(row, name, place.in_context) for row, name, place in islice(lines, _REPORTED)]
        caption = (
            f"Up to the first {_REPORTED}, each in its context. That a quote is in its row does "
            "not show that it supports the answer."
        )
        return [Section("Quotes", caption, ("File" if file else "Row", "Tag", "Quote"), shown)]

    @property
    def _tags(self) -> Tags:
        assert isinstance(self.scope.kind, Tags)
        return self.scope.kind

    def _found(
        self, rows: Rows, answers: Answers
    ) -> Iterator[tuple[int, dict[str, Any], list[str], dict[str, list[_Passage | None]]]]:
        """Each answered row, with its values, its texts, and the place of each of its quotes."""
        columns = (exact_text(rows.table[name]).fill_null("") for name in self.setup["texts"])
        by_row = zip(answers.values.to_pylist(), *(c.to_pylist() for c in columns), strict=True)
        for row, (values, *texts) in enumerate(by_row):
            if answers.is_answered(row):
                places = {name: _places(texts, as_list(values[name])) for name in self._tags.quotes}
                yield row, values, texts, places


def _places(texts: Sequence[str], quotes: list[str]) -> list[_Passage | None]:
    """In the first of the texts that has it."""
    places: list[_Passage | None] = [None] * len(quotes)
    for text in texts if quotes else ():
        found = zip(places, find_quotes(text, quotes), strict=True)
        places = [place or (span and _Passage(text, *span)) for place, span in found]
    return places
