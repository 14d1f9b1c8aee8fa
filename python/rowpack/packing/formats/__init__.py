"""The answer formats, and the table that names them."""

from collections.abc import Callable, Mapping
from typing import Any

from rowpack.errors import ArgumentError
from rowpack.packing.formats.base import AnswerFormat
from rowpack.packing.formats.plain import Choices, FreeText
from rowpack.packing.formats.structured import Structured
from rowpack.packing.formats.tags import Tags

_Builder = Callable[[Any], AnswerFormat]

#: A job's argument, how to build its format from it, and how to build it from `identity()`.
_FORMATS: dict[str, tuple[_Builder, _Builder]] = {
    "choices": (Choices, Choices),
    "tags": (Tags, Tags.restore),
    "schema": (Structured, Structured),
}


def choose(**arguments: Any) -> AnswerFormat:
    """The format for the one argument that is set; free text when none is."""
    given = [name for name in _FORMATS if arguments.get(name) is not None]
    if len(given) > 1:
        raise ArgumentError(f"An answer has one form: give only one of {' and '.join(given)}.")
    return _FORMATS[given[0]][0](arguments[given[0]]) if given else FreeText()


def restore(settings: Mapping[str, Any]) -> AnswerFormat:
    """The format that a stored job's settings describe."""
    for name, (_, build) in _FORMATS.items():
        if settings.get(name) is not None:
            return build(settings[name])
    return FreeText()
