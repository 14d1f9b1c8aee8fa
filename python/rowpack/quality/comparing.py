"""Whether two answers say the same, field by field."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.packing.answers import AnswerType
from rowpack.plan.answers import Answers
from rowpack.plan.columns import Layout

#: Takes two values of one field, and returns True, False, or a score from 0 to 1.
Likeness = Callable[[Any, Any], Any]
Compare = Likeness | Mapping[str, Likeness | None] | None
#: One answer's fields.
Values = Mapping[str, Any]


class Comparer:
    def __init__(self, answer_type: AnswerType, layout: Layout, compare: Compare = None) -> None:
        self._answer_type = answer_type
        # Raw text and inferred types would make equal answers look different.
        self._layout = replace(layout, fields=layout.fields or None, coerce=False)
        self._schema = self._layout.value_schema(answer_type)
        self._functions = _functions(self._schema, compare)
        #: The fields that are compared.
        self.fields = list(self._functions)
        self._scores: dict[str, float] = {}

    def table(self, answers: Answers) -> pa.Table:
        """The fields of the rows that have an answer."""
        table = self._layout.values(self._answer_type, answers).select(self.fields)
        return table.filter(answers.texts.is_valid())

    def values(self, answers: Answers) -> list[Values | None]:
        """None where there is no answer."""
        rows = iter(self.table(answers).to_pylist())
        return [next(rows) if type(verdict) is str else None for verdict in answers.verdicts]

    def same(self, field: str, one: Any, other: Any) -> bool:
        canonical, typed = self._answer_type.canonical, self._schema.field(field)
        return canonical(typed, one) == canonical(typed, other)

    def score(self, field: str, answer: Values | None, reference: Values) -> float:
        if answer is None:
            return 0.0
        one, other, function = answer[field], reference[field], self._functions[field]
        if one == other:
            return 1.0
        if one is None or other is None or function is None:
            return float(self.same(field, one, other))
        # The user's function may be slow, or may ask a model.
        if (pair := repr((field, one, other))) not in self._scores:
            self._scores[pair] = _call(function, one, other)
        return self._scores[pair]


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
    """Each compared field's function. None stands for equality."""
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
