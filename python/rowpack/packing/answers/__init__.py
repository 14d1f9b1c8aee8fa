"""What an answer may be: free text, a choice, tags, or JSON. How it travels is a wire's business.

An answer is kept as text: a label, the tags, or compact JSON. It is the same whichever wire
brought it, so a stored answer serves every wire.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rowpack.errors import ArgumentError
from rowpack.packing.answers.base import AnswerType, Fields, FreeText, free_name, named_fields
from rowpack.packing.answers.choices import Choices, MultipleChoices
from rowpack.packing.answers.structured import Structured
from rowpack.packing.answers.tags import Tags, stored_kind

__all__ = [
    "AnswerType",
    "Choices",
    "Fields",
    "FreeText",
    "MultipleChoices",
    "Structured",
    "Tags",
    "answer_type_of",
    "free_name",
    "named_fields",
    "stored_answer_type",
]


def answer_type_of(
    choices: Any = None,
    tags: Any = None,
    schema: Any = None,
    multiple: bool = False,
    into: str = "",
) -> AnswerType:
    """The type for the one argument that is set; free text when none is."""
    offered: dict[str, tuple[Callable[[Any], AnswerType], Any]] = {
        "choices": (partial(MultipleChoices if multiple else Choices, name=into), choices),
        "tags": (Tags, tags),
        "schema": (Structured, schema),
    }
    given = {name: pair for name, pair in offered.items() if pair[1] is not None}
    if len(given) > 1:
        raise ArgumentError(f"An answer has one form: give only one of {' and '.join(given)}.")
    if multiple and choices is None:
        raise ArgumentError("multiple (--multiple) goes with choices. A tag's type can be a list.")
    return next((kind(argument) for kind, argument in given.values()), FreeText())


def stored_answer_type(settings: Mapping[str, Any]) -> AnswerType:
    """What reads the answers to a type with this `identity`. Meanings play no part in that."""
    choices, tags, schema = map(settings.get, ("choices", "tags", "schema"))
    tags = tags and {name: stored_kind(kind) for name, kind in tags.items()}
    return answer_type_of(choices, tags, schema, bool(settings.get("multiple")))
