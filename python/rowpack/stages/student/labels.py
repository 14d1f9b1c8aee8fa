"""The answers that a student can learn. Each label has one spelling, as a stored answer."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from rowpack.packing.answers import AnswerType
from rowpack.parsing import Misfit
from rowpack.plan.answers import Answers


def is_one_label(kind: AnswerType) -> bool:
    first, *others = [*Answers(kind).values.schema] or [None]
    if first is None or others or pa.types.is_nested(first.type) or kind.is_free(first):
        return False
    return bool(kind.all_labels()) or pa.types.is_boolean(first.type) or "string" in str(first.type)


def labels_of(answers: Answers) -> list[str | None]:
    """None for a row that has no answer, or an empty one."""
    texts = list({text for text in answers.verdicts if type(text) is str})
    values = values_of(answers.kind, texts)
    labels: dict[object, str | None] = {text: _label(answers.kind, values[text]) for text in texts}
    return list(map(labels.get, answers.verdicts))


def values_of(kind: AnswerType, texts: list[str]) -> dict[str, Any]:
    """What the answer's column holds for each text."""
    column = kind.columns(pa.array(texts, pa.string()), into="answer", fields=None, coerce=False)[0]
    return dict(zip(texts, column.to_pylist(), strict=True))


def names_of(kind: AnswerType) -> Mapping[str, str]:
    """The labels that the job lists, each with its name and meaning as words."""
    meanings = kind.identity().get("meanings", {}) if not kind.has_fields else {}
    return {
        label: f"{name.replace('_', ' ')} {meanings.get(name, '')}"
        for name in kind.all_labels()
        if (label := _label(kind, name))
    }


def _label(kind: AnswerType, value: Any) -> str | None:
    if value is not None:
        name = Answers(kind).values.column_names[0]
        with suppress(Misfit):
            return kind.written({name: value} if kind.has_fields else value)
    return None
