"""Whether two answers say the same, field by field."""

import json
import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answers import AnswerType
from rowpack.running.answers import Answers
from rowpack.running.columns import Layout
from rowpack.store.records import StoredVerdict
from rowpack.store.spellings import SKIPPED

#: Takes two values of one field, and returns True, False, or a score from 0 to 1.
Likeness = Callable[[Any, Any], Any]
Compare = Likeness | Mapping[str, Likeness | None] | None
#: One answer's fields.
Values = Mapping[str, Any]

_DECORATION = " \"'`*.!\u2018\u2019“”。"
_TRUTH_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Comparer:
    def __init__(self, answer_type: AnswerType, layout: Layout, compare: Compare = None) -> None:
        self._answer_type = answer_type
        # Raw text and inferred types would make equal answers look different.
        self._layout = replace(layout, fields=layout.fields or None, coerce=False)
        self._functions = _functions(self._layout.value_schema(answer_type), compare)
        #: The fields that are compared.
        self.fields = list(self._functions)
        self._scores: dict[str, float] = {}

    def table(self, stored: Sequence[StoredVerdict | None]) -> pa.Table:
        """The fields of the verdicts that are answers."""
        answered = [each for each in stored if each and each.is_answer]
        answers = Answers.of([SKIPPED] * len(answered), answered)
        return self._layout.values(self._answer_type, answers).select(self.fields)

    def values(self, stored: Sequence[StoredVerdict | None]) -> list[Values | None]:
        """None where there is no answer."""
        rows = iter(self.table(stored).to_pylist())
        return [next(rows) if each and each.is_answer else None for each in stored]

    def score(self, field: str, answer: Values | None, reference: Values) -> float:
        if answer is None:
            return 0.0
        one, other, function = answer[field], reference[field], self._functions[field]
        if one == other:
            return 1.0
        if one is None or other is None or function is None:
            return float(same(one, other))
        # The user's function may be slow, or may ask a model.
        if (pair := repr((field, one, other))) not in self._scores:
            self._scores[pair] = _call(function, one, other)
        return self._scores[pair]


def same(one: Any, other: Any) -> bool:
    """Text is equal apart from case, spacing and what surrounds it. Numbers are equal by value."""
    if isinstance(one, str) and isinstance(other, str):
        return normalised(one) == normalised(other)
    if isinstance(one, str):
        one, other = other, one
    if isinstance(other, str):  # a label from a CSV file, against a typed answer
        other = _typed(other)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return all(same(one.get(key), other.get(key)) for key in one.keys() | other.keys())
    if isinstance(one, float | Decimal) or isinstance(other, float | Decimal):
        try:
            return math.isclose(one, other)
        except (TypeError, OverflowError):
            return False
    return bool(one == other) or (isinstance(other, str) and str(one) == other)


def normalised(text: str) -> str:
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    # A leading dot stays: ".5" is not "5".
    return words.rstrip(_DECORATION).lstrip(_DECORATION.replace(".", "")) or words


def _typed(text: str) -> Any:
    for read in (json.loads, float, lambda word: _TRUTH_WORDS[normalised(word)]):
        try:
            return read(text)
        except (ValueError, KeyError, RecursionError):
            continue
    return text.strip()


def _call(function: Likeness, one: Any, other: Any) -> float:
    try:
        result = function(one, other)
        score = float(result)
    except Exception as error:
        raise ArgumentError(
            f"compare failed on {one!r:.60} and {other!r:.60}: {type(error).__name__}: {error}. "
            "It takes two values, and returns True, False or a number from 0 to 1."
        ) from error
    if not -1e-6 <= score <= 1 + 1e-6:
        raise ArgumentError(f"compare returns True, False or a number from 0 to 1; not {result}.")
    return min(max(score, 0.0), 1.0)


def _functions(schema: pa.Schema, compare: Compare) -> dict[str, Likeness | None]:
    """Each compared field's function. None stands for `same`."""
    if compare is None:
        return dict.fromkeys(schema.names)
    if callable(compare):
        texts = (pa.string(), pa.large_string())
        return {f.name: compare if len(schema) == 1 or f.type in texts else None for f in schema}
    if not isinstance(compare, Mapping) or not all(
        function is None or callable(function) for function in compare.values()
    ):
        raise ArgumentTypeError(
            "compare is a function of two answers, or a mapping from a field to one. "
            "None in the mapping leaves the field out."
        )
    for name in compare:
        if name not in schema.names:
            known = ", ".join(schema.names)
            raise ArgumentError(f"compare names {name!r}; the answer's fields are {known}.")
    kept = [name for name in schema.names if name not in compare or compare[name]]
    if not kept:
        raise ArgumentError("compare leaves out every field. Keep one at least.")
    return {name: compare.get(name) for name in kept}
