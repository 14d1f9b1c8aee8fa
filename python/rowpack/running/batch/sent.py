"""What is kept of a batch's requests and its model, so that it can be collected from the store."""

import json
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

from rowpack.exchange import Attachment, Message, Request
from rowpack.packing.answer_types import stored_answer_type
from rowpack.packing.wires import Wires, choose_wires
from rowpack.providers.chat import ChatBackend
from rowpack.providers.model import Model
from rowpack.providers.prices import Price
from rowpack.running.store import requests
from rowpack.running.store.opened import OpenStore
from rowpack.running.task import Task

# Neither `api_key` nor `headers` may ever be here.
_ADDRESS = ("name", "base_url", "dialect", "key_env", "allow_http", "timeout")
_ADAPTABLE = ("limit_field", "structured", "thinking_room", "most_output")


class Requests:
    """Requests to text and back. Of an attachment only the name is kept."""

    def __init__(self, store: OpenStore) -> None:
        self._store = store
        self._text = lru_cache(maxsize=64)(self._fetch)
        self._schema = lru_cache(maxsize=64)(lambda id: json.loads(self._text(id)))

    def write(self, request: Request) -> str:
        whole = requests.shorten(request, self._store.ledger.intern)
        return f"[{request.answer_tokens},{request.max_tokens or 0},{whole}]"

    def read(self, text: str) -> Request:
        answer_tokens, limit, whole = json.loads(text)
        schema = self._schema(whole["schema"]) if "schema" in whole else None
        messages = tuple(map(self._message, whole["messages"]))
        return Request(messages, schema, answer_tokens=answer_tokens, max_tokens=limit or None)

    def _message(self, entry: dict[str, Any]) -> Message:
        start = self._text(entry["start"]) if "start" in entry else ""
        files = tuple(Attachment("text/plain", b"", name=name) for name in entry.get("files", ()))
        return Message(entry["role"], start + entry["content"], files, len(start))

    def _fetch(self, id: int) -> str:
        if found := self._store.database.rows("SELECT text FROM texts WHERE id = ?", id):
            return str(found[0][0])
        raise self._store.database.damaged("a request's text is gone")


def about(task: Task, backend: ChatBackend) -> dict[str, Any]:
    model, identity = backend.model, task.format.identity()
    is_restorable = type(stored_answer_type(identity)) is type(task.format)
    return {
        "address": {name: getattr(model, name) for name in _ADDRESS},
        "price": asdict(model.price) if isinstance(model.price, Price) else model.price,
        "settings": adaptable_settings(backend),
        "format": identity if is_restorable else None,
        "renumber_guard": bool(task.spec.renumber_guard),
        "echo": bool(task.spec.echo),
        "wire": task.step.wires.packed.name,
    }


def adaptable_settings(backend: ChatBackend) -> dict[str, Any]:
    return {name: getattr(backend.settings, name) for name in _ADAPTABLE}


def model_of(about: dict[str, Any], key_env: str | None) -> Model:
    price = about["price"]
    model = Model(**about["address"], price=Price(**price) if isinstance(price, dict) else price)
    return replace(model, key_env=key_env) if key_env else model


def wires_of(about: dict[str, Any]) -> Wires | None:
    """None if only the job itself can judge its replies."""
    if about["format"] is None:
        return None
    return choose_wires(
        stored_answer_type(about["format"]), echo=about["echo"], name=about.get("wire")
    )
