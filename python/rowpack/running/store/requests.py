"""Requests as a store keeps them: JSON, with the text that they all repeat stored once."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from rowpack.exchange import Request

_SHORTEST_SHARED = 64
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, default=dict).encode


def shorten(request: Request, intern: Callable[[str], int]) -> str:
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
        whole["schema"] = intern(_encode(request.schema))
    return _encode(whole)


def restore(shortened: str, texts: Mapping[int, str]) -> str:
    whole = json.loads(shortened)
    for entry in whole["messages"]:
        if "start" in entry:
            entry["content"] = texts[entry.pop("start")] + entry["content"]
    if "schema" in whole:
        whole["schema"] = json.loads(texts[whole["schema"]])
    return _encode(whole)
