"""An answer that is one label, or several."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.exchange import compact, estimate_tokens
from rowpack.packing.answers.base import Fields, FreeText, example_items
from rowpack.packing.answers.labels import Codebook
from rowpack.parsing import Misfit


class _Labelled(FreeText):
    has_free_text = False

    def __init__(self, choices: Any, name: str) -> None:
        self._labels, self._name = Codebook(choices), name
        self.labels = self._labels.texts
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ArgumentError("Two choices differ only in case or spaces. Rename or drop one.")

    def identity(self) -> dict[str, Any]:
        meanings = self._labels.meanings
        return {"choices": self._labels.values} | ({"meanings": meanings} if meanings else {})

    def all_labels(self) -> list[str]:
        return self.labels

    def listed(self) -> str:
        return self._labels.listed()

    def codebook(self) -> str:
        return f"The labels:\n{self._labels.explained()}" if self._labels.meanings else ""

    def _misfit(self, text: str, what: str) -> Misfit:
        return Misfit(f"the answer {text.strip()[:60]!r} is not {what} of the choices")


class Choices(_Labelled):
    """One label."""

    def __init__(self, choices: Any, name: str = "") -> None:
        super().__init__(choices, name)
        self.expected_tokens = self._labels.mean_tokens
        self._most_tokens = 2 * max(map(estimate_tokens, self.labels)) + 8

    @property
    def wanted(self) -> str:
        if self._labels.meanings:
            return "exactly one of the labels above"
        return f"exactly one of these: {self.listed()}"

    def most_tokens(self, row_tokens: int) -> int:
        return self._most_tokens

    def check(self, text: str) -> str:
        if (label := self._labels.one(text, self._name)) is None:
            raise self._misfit(text, "one")
        return label

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        labels = self._labels.column(answers)
        return super().columns(labels, into=into, fields=fields, coerce=coerce)


class MultipleChoices(_Labelled):
    """Any number of labels, kept as a JSON list."""

    is_list = True

    def __init__(self, choices: Any, name: str = "") -> None:
        super().__init__(choices, name)
        self.expected_tokens = 2 * self._labels.mean_tokens + 1
        self._most_tokens = sum(estimate_tokens(label) + 2 for label in self.labels) + 8

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"multiple": True}

    @property
    def wanted(self) -> str:
        how = self._labels.how_to_list()
        if self._labels.meanings:
            return f"all of the labels above that apply, {how}"
        return f"all of these that apply, {how}: {self.listed()}"

    def most_tokens(self, row_tokens: int) -> int:
        return min(self._most_tokens, 8 * self.expected_tokens + 8)

    def spell(self, example: Any) -> str:
        return self._labels.written(example_items(example))

    def check(self, text: str) -> str:
        if (labels := self._labels.several(text, self._name)) is None:
            raise self._misfit(text, "a list")
        return compact(labels)

    def columns(self, answers: pa.Array, *, into: str, fields: Fields, coerce: bool) -> pa.Table:
        distinct = pc.unique(answers).drop_null()
        lists = pa.array(map(json.loads, distinct.to_pylist()), pa.list_(pa.string()))
        lists = self._labels.lists(lists).take(pc.index_in(answers, distinct))
        return super().columns(lists, into=into, fields=fields, coerce=coerce)
