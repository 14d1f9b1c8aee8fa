"""What a column of answers is about. A person's checks belong to that, and to no model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack.packing.answers import stored_answer_type
from rowpack.store.spellings import fingerprint

_ASKING = ("prompt", "system", "messages", "choices", "multiple", "schema")
_QUOTED = 80


class Subject(NamedTuple):
    #: A hash of the prompt and of what the field may hold. It is stored, so it is never respelled.
    id: str
    #: Subjects with the same column and type may be one question in other words.
    name: str
    type: str
    #: The start of its prompt, for messages.
    prompt: str


def subjects_of(settings: Mapping[str, Any], into: str) -> list[Subject]:
    """One for each field of a job's answer."""
    kind = stored_answer_type(settings)
    schema = kind.columns(pa.array([], pa.string()), into=into, fields=None, coerce=False).schema
    asking = {name: settings.get(name) for name in _ASKING}
    tags, meanings = settings.get("tags") or {}, settings.get("meanings") or {}
    prompt = str(settings.get("prompt") or settings["messages"][-1][1])[:_QUOTED]

    def subject(field: pa.Field) -> Subject:
        own = {
            "field": field.name if kind.has_fields else None,
            "tag": tags.get(field.name),
            "meanings": meanings.get(field.name) or {} if tags else meanings,
        }
        type = f"{'free' if kind.is_free(field) else 'fixed'} {field.type}"
        return Subject(fingerprint(asking | own), field.name, type, prompt)

    return list(map(subject, schema))
