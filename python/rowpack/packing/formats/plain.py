"""Answers that are one piece of text: free, or one of some choices."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import Cue, Outline, estimate_tokens
from rowpack.packing.formats.base import Fields, Misfit, Style
from rowpack.packing.formats.blocks import FREE_TEXT, BlockFormat, one_of
from rowpack.parsing import escape, unescape

_BLANK = " \t\r\n"
_ROW_MARKER = re.compile(r"</?row[_-]?[0-9]")
# What models put around a label without meaning another one.
_DECORATION = _BLANK + "\"'`*."


class FreeText(BlockFormat):
    expected_tokens = 40

    def identity(self) -> dict[str, Any]:
        return {}

    def sample(self) -> str:
        return "answer"

    def rules(self) -> str:
        return "A block holds its answer alone. Never merge items. An empty answer has a block too."

    def brief_rules(self) -> str:
        return "Answer every row."

    def single_instruction(self, style: Style) -> str:
        return ""

    def answer_outline(self, packed: bool) -> Outline:
        return (FREE_TEXT,) if packed else ()

    def read(self, text: str, packed: bool) -> str:
        answer = text.strip(_BLANK)
        if not answer:
            raise Misfit("the answer is empty")
        if packed:
            answer = unescape(answer)
            if _ROW_MARKER.search(answer):
                raise Misfit("the answer holds a row tag, so it may hold another row's text")
        return answer

    def columns(
        self, answers: pa.Array, packed: pa.Array, *, into: str, fields: Fields, coerce: bool
    ) -> pa.Table:
        if fields not in (None, False):
            raise ArgumentError("fields picks among tags or a schema's fields: give one of those.")
        return pa.table({into: self._values(answers)})

    def _values(self, answers: pa.Array) -> pa.Array:
        return answers


class Choices(FreeText):
    def __init__(self, choices: Iterable[str | int]) -> None:
        if isinstance(choices, str | bytes | Mapping) or not isinstance(choices, Iterable):
            raise ArgumentTypeError('Give choices as a list, as in choices=["yes", "no"].')
        ordered = sorted(choices, key=str) if isinstance(choices, set | frozenset) else choices
        self._choices = list(dict.fromkeys(ordered))
        kinds = {str if isinstance(choice, str) else type(choice) for choice in self._choices}
        if kinds - {str} and kinds not in ({int}, {bool}, {float}):
            raise ArgumentTypeError("choices must be all strings, or all numbers of one type.")
        self._labels = [str(choice).strip(_BLANK) for choice in self._choices]
        if not self._labels or not all(self._labels):
            raise ArgumentError("choices needs at least one choice, and none may be blank.")
        if len({label.casefold() for label in self._labels}) < len(self._labels):
            raise ArgumentError("Two choices differ only in case or spaces. Rename or drop one.")
        self._by_spelling = {label.casefold(): label for label in self._labels}
        self.expected_tokens = max(map(estimate_tokens, self._labels))

    def identity(self) -> dict[str, Any]:
        return {"choices": self._choices}

    def rules(self) -> str:
        return f"A block holds exactly one of these, alone: {self._listed()}. Never merge items."

    def brief_rules(self) -> str:
        return f"Answer every row with {self._listed(' or ')}."

    def single_instruction(self, style: Style) -> str:
        if style.small:
            return f"Answer with {self._listed(' or ')}."
        return f"Reply with exactly one of these, and nothing else: {self._listed()}."

    def answer_outline(self, packed: bool) -> Outline:
        # A small model wants to answer in a sentence, and guesses when made to start with a label.
        capitals = [label[0].upper() + label[1:] for label in self._labels]
        known = [label for label in capitals if label.casefold() in self._by_spelling]
        spellings = [f" {escape(label) if packed else label}" for label in self._labels + known]
        return Cue("The answer is:"), one_of(spellings)

    def most_tokens(self, row_tokens: int) -> int:
        return 2 * self.expected_tokens + 8

    def read(self, text: str, packed: bool) -> str:
        answer = (unescape(text) if packed else text).strip(_BLANK).casefold()
        label = self._by_spelling.get(answer) or self._by_spelling.get(_undecorated(answer))
        if label is None:
            raise Misfit(f"the answer {text.strip()[:60]!r} is not one of the choices")
        return label

    def _values(self, answers: pa.Array) -> pa.Array:
        places = pc.index_in(answers, value_set=pa.array(self._labels, answers.type))
        return pa.array(self._choices).take(places)

    def _listed(self, last: str = ", ") -> str:
        labels = self._labels
        if any("," in label for label in labels):
            labels = [f'"{label}"' for label in labels]
        return last.join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def _undecorated(answer: str) -> str:
    # A leading dot stays: ".5" is not "5".
    return answer.rstrip(_DECORATION).lstrip(_DECORATION.replace(".", ""))
