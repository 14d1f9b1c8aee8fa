"""What last happened to each key. It only informs: no request is held back because of it."""

import contextlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from rowpack.providers.home import home, read_json, write_json
from rowpack.providers.keys import KeyKind, find_key
from rowpack.providers.registry import Provider

_FILE = "auth-state.json"
_writing = threading.Lock()


@dataclass(frozen=True, slots=True)
class AuthState:
    key_kind: KeyKind
    #: Where the key came from, or what is wrong with it.
    key_source: str
    verified_at: str | None
    #: `code`, `message`, `at`, and `status` if a reply came.
    last_failure: Mapping[str, Any] | None

    @property
    def rejected(self) -> bool:
        # Gemini and xAI refuse a key with a 400, which is recorded with the code `auth`.
        failure = self.last_failure or {}
        return failure.get("status") in (401, 403) or failure.get("code") == "auth"

    @property
    def verified(self) -> bool:
        return self.verified_at is not None and not self.rejected

    @property
    def usable(self) -> bool:
        return self.key_kind not in ("missing", "unusable") and not self.rejected

    @property
    def level(self) -> Literal["ok", "warning", "error"]:
        if not self.usable:
            return "error"
        return "ok" if self.verified or self.key_kind == "notrequired" else "warning"


def auth_state(provider: Provider, explicit: str | None = None) -> AuthState:
    key = find_key(provider, explicit)
    record = _record(provider)
    verified_at, failure = record.get("verifiedAt"), record.get("lastFailure")
    return AuthState(
        key.kind,
        key.source,
        verified_at if isinstance(verified_at, str) else None,
        failure if isinstance(failure, dict) else None,
    )


def record_success(provider: Provider) -> None:
    _replace(provider, {"verifiedAt": _now()})


def record_failure(provider: Provider, code: str, status: int | None, message: str) -> None:
    failure: dict[str, Any] = {"code": code, "message": message, "at": _now()}
    if status is not None:
        failure["status"] = status
    _replace(provider, _record(provider) | {"lastFailure": failure})


def reset(provider: Provider) -> None:
    _replace(provider, {})


def _name(provider: Provider) -> str:
    return " ".join([provider.origin, *provider.key_envs[:1]])


def _records() -> dict[str, dict[str, Any]]:
    records = read_json(home() / _FILE).get("records")
    if not isinstance(records, dict):
        return {}
    return {name: record for name, record in records.items() if record and isinstance(record, dict)}


def _record(provider: Provider) -> dict[str, Any]:
    return _records().get(_name(provider), {})


def _replace(provider: Provider, record: dict[str, Any]) -> None:
    with _writing, contextlib.suppress(OSError):
        write_json(
            home() / _FILE, {"version": 1, "records": _records() | {_name(provider): record}}
        )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
