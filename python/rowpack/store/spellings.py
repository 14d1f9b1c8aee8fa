"""How keys and values are spelled in a store. A change here makes users pay again, or lose a run.

A value's stored names are listed here in the order of its fields, so renaming a field changes
nothing that is stored. `tests/release` opens what each release wrote.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass
from functools import lru_cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from rowpack.exchange import Attachment, Backend, Message, Request, compact
from rowpack.packing.answers import AnswerType
from rowpack.packing.rows import RowError
from rowpack.packing.template import Template
from rowpack.usage import PartialUsage, Usage

KEY_BYTES = 16
#: The key of a row that is not asked, because its fields are empty.
SKIPPED = bytes(KEY_BYTES)
#: The key of a row that a run's `where` leaves out.
LEFT_OUT = b"\xff" * KEY_BYTES
#: The key of a row that fails unasked. Its chunk's `faults` say why.
FAULTY = b"\xfd" * KEY_BYTES
UNASKED = frozenset((SKIPPED, LEFT_OUT, FAULTY))
#: How the key of a row starts if the row was cut to fit the model.
CUT = b"\xfecut\x00\xfe"
#: The key suffix of a packed row that is asked alone too, by an audit or a check.
ALONE = "audit"
#: Stored among a job's settings, but no part of its fingerprint: where its template has fields,
#: their names, and the backend's `unkeyed_settings`.
SHAPE, FIELDS, UNKEYED = "shape", "fields", "unkeyed"
#: The names that its rows' keys give the fields, if a column has been renamed since.
KEY_FIELDS = "key_fields"
#: A lone surrogate, which no template can hold.
FIELD_MARK = "\udfff"
#: The metadata of a stored column that was made from other rows' answers, and is erased with any.
DERIVED = {b"rowpack": b"derived"}

CALL = (
    *("id", "run", "pack", "size", "finish", "response_id"),
    *("failure", "status", "code", "param", "served", "sureness"),
)
USAGE = ("calls", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost")
PRICE = ("input", "output", "cached", "cache_write", "batch_factor")
LAYOUT = (
    "into",
    "fields",
    "coerce",
    "diagnostics",
    "before",
    "after",
    "overwrite",
    "marks_cut",
    "truth",
    "keeps_others",
)
_SERVED = re.compile(r'(?<!\\)"model(?:Version)?"\s*:\s*"([^"\\]{1,200})"')
#: A request's shared text is stored once if it is at least this long.
_SHORTEST_SHARED = 64


def job_settings(
    backend: Backend,
    template: Template,
    answer_type: AnswerType,
    payload: str,
    hoist: bool,
    echo: bool,
) -> dict[str, Any]:
    """All that shapes an answer, besides the row. Each `identity` spells out its own keys."""
    settings = {
        "model": backend.identity(),
        **template.identity(),
        **answer_type.identity(),
        "payload": payload,
        "hoist": bool(hoist),
        "echo": bool(echo),
    }
    parts = len(answer_type.parts())
    return settings | ({"parts": parts} if parts > 1 else {})


def example_settings(examples: Sequence[tuple[str, Any]], kind: AnswerType) -> dict[str, Any]:
    pairs = [[prompt, kind.spell(answer)] for prompt, answer in examples]
    return {"examples": pairs} if pairs else {}


def fingerprint(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[
        :32
    ]


def shape_of(template: Template) -> str:
    """A hash of a template, with each field's number between two marks in place of its name."""
    numbers = {name: f"{FIELD_MARK}{n}{FIELD_MARK}" for n, name in enumerate(template.fields)}
    return fingerprint(template.renamed(numbers.__getitem__).identity())


def served_by(raw: str) -> str | None:
    """The model that a reply's body names."""
    named = _SERVED.search(raw)
    return named[1] if named else None


def row_keys(job: str, rows: Iterable[Sequence[bytes]]) -> list[bytes]:
    """Each row is its owner if it has one, its prompt, and the digest of each attached file."""
    start, sha256, join = job.encode(), hashlib.sha256, b"\xff".join
    return [sha256(start + join(parts)).digest()[:KEY_BYTES] for parts in rows]


def variant(key: bytes, suffix: str) -> bytes:
    """The key for asking the same row again, apart from its first answer."""
    return hashlib.sha256(key + suffix.encode()).digest()[:KEY_BYTES]


def variants(keys: Sequence[bytes], suffix: str) -> Sequence[bytes]:
    return [key if key in UNASKED else variant(key, suffix) for key in keys] if suffix else keys


def part_suffix(part: int) -> str:
    """For each part of an answer that takes several requests, from 0."""
    return f"part {part}" if part else ""


def repeat_key(key: bytes, earlier: int) -> bytes:
    """Without dedupe, a row that has `earlier` equal ones."""
    return _same_kind(key, str(earlier)) if earlier else key


def identified_key(key: bytes, row_id: int) -> bytes:
    """Without dedupe, a row of a table that has no fixed order."""
    return _same_kind(key, f"row {row_id}")


def cut_key(key: bytes) -> bytes:
    return CUT + key[len(CUT) :]


def _same_kind(key: bytes, suffix: str) -> bytes:
    """A variant that is left out, or was cut, if the row itself is or was."""
    if key in (LEFT_OUT, FAULTY):
        return key
    return cut_key(variant(key, suffix)) if key.startswith(CUT) else variant(key, suffix)


def tuning_keys(name: str, number: int, pack: Sequence[bytes]) -> list[bytes]:
    """A packed answer of a tuning stands only for the same slot among the same rows."""
    company = f" {number} {hashlib.sha256(b''.join(pack)).hexdigest()}" if len(pack) > 1 else ""
    return [variant(key, f"tune {name}{company}") for key in pack]


def split_keys(joined: bytes) -> list[bytes]:
    return [joined[at : at + KEY_BYTES] for at in range(0, len(joined), KEY_BYTES)]


def read_verdict(stored: Any) -> Any:
    """A verdict is an answer, `[reason, detail]`, or null for a row that is asked again."""
    return RowError(*stored) if type(stored) is list else stored


def spelled(value: Any, names: Sequence[str]) -> dict[str, Any]:
    """A dataclass's fields, under their stored names."""
    return dict(zip(names, (getattr(value, each.name) for each in fields(value)), strict=True))


def in_order(stored: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    """The arguments that build a value again."""
    return [stored[name] for name in names]


def spell_usage(usage: Usage) -> dict[str, Any]:
    return spelled(usage, USAGE) | ({"partial": True} if isinstance(usage, PartialUsage) else {})


def read_usage(stored: Mapping[str, Any]) -> Usage:
    return (PartialUsage if stored.get("partial") else Usage)(*in_order(stored, USAGE))


def spell_report(report: Any) -> str:
    """A report's names are its public fields, so they do not change."""
    return json.dumps(report, default=asdict)


def read_report(kind: Any, stored: Any) -> Any:
    """The value of the type `kind` that `spell_report` wrote."""
    if stored is None:
        return None
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return read_report(arguments[0], stored)
    if origin is list:
        return [read_report(arguments[0], item) for item in stored]
    if origin is dict:
        return {key: read_report(arguments[1], item) for key, item in stored.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: read_report(hints[name], value) for name, value in stored.items()})
    return stored


def spell_request(request: Request, intern: Callable[[str], int]) -> str:
    """JSON, in which text that all requests repeat is an id. Of a file, only the name is kept."""
    messages = []
    for message in request.messages:
        entry: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.shared >= _SHORTEST_SHARED:
            entry["start"] = intern(message.text[: message.shared])
            entry["content"] = message.text[message.shared :]
        if message.attachments:
            entry["files"] = [a.name or a.url or a.media_type for a in message.attachments]
        messages.append(entry)
    whole: dict[str, Any] = {"messages": messages}
    if request.schema is not None:
        whole["schema"] = intern(compact(request.schema))
    return compact(whole)


def read_request(stored: Mapping[str, Any], text: Callable[[int], str]) -> Request:
    def message(entry: Mapping[str, Any]) -> Message:
        start = text(entry["start"]) if "start" in entry else ""
        files = tuple(Attachment("text/plain", b"", name=name) for name in entry.get("files", ()))
        return Message(entry["role"], start + entry["content"], files, len(start))

    schema = _parsed(text(stored["schema"])) if "schema" in stored else None
    return Request(tuple(map(message, stored["messages"])), schema)


def shown_request(stored: str, text: Callable[[int], str]) -> str:
    """A stored request as JSON that stands alone."""
    whole = json.loads(stored)
    for entry in whole["messages"]:
        if "start" in entry:
            entry["content"] = text(entry.pop("start")) + entry["content"]
    if "schema" in whole:
        whole["schema"] = _parsed(text(whole["schema"]))
    return compact(whole)


_parsed = lru_cache(maxsize=64)(json.loads)
