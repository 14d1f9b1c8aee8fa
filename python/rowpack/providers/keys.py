"""Finding a provider's key, the login store, and what last happened to each key.

That history only informs: no request is held back because of it.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from rowpack.errors import ArgumentError, ConfigurationError, OutputError
from rowpack.files import home, read_settings, write_settings
from rowpack.providers.registry import Provider

#: A key, or a function, plain or async, that returns one.
ApiKey = str | Callable[[], Any]
KeyKind = Literal["explicit", "environment", "stored", "missing", "unusable", "notrequired"]

_SENDABLE = re.compile(r"[\x21-\x7e]+")

_STATE_FILE = "auth-state.json"
_writing = threading.Lock()


@dataclass(frozen=True, slots=True)
class Key:
    kind: KeyKind
    value: str | None = field(default=None, repr=False)
    #: Where it came from; for a missing or unusable key, what to do about it.
    source: str = ""
    #: Gives the key, in place of `value`.
    function: Callable[[], Any] | None = field(default=None, repr=False)


def login_file() -> Path:
    return home() / "auth.json"


def find_key(provider: Provider, explicit: ApiKey | None = None) -> Key:
    """The key that the caller gave, else the provider's variable, else its stored key."""
    if callable(explicit):
        return Key("explicit", source="api_key", function=explicit)
    if explicit and explicit.strip():
        return _sendable("explicit", explicit, "api_key")
    for name in provider.key_envs:
        if value := os.environ.get(name, "").strip():
            return _sendable("environment", value, name)
    if provider.uses_store and (stored := _stored_key(provider)):
        return stored
    if not provider.key_required:
        return Key("notrequired")
    cure = f"set {' or '.join(provider.key_envs)}" if provider.key_envs else "pass api_key"
    if provider.uses_store:
        cure += f", or run `rowpack auth login {provider.name}`"
    elif provider.bearer:
        cure += ", or pass api_key a function that returns a token"
    return Key("missing", source=f"no key for {provider.label}: {cure}")


def require_key(provider: Provider, explicit: ApiKey | None = None) -> Key:
    key = find_key(provider, explicit)
    if key.kind in ("missing", "unusable"):
        raise ConfigurationError(key.source, "api_key")
    return key


def is_sendable(key: str) -> bool:
    return _SENDABLE.fullmatch(key.strip()) is not None


def _sendable(kind: KeyKind, value: str, source: str) -> Key:
    if is_sendable(value):
        return Key(kind, value.strip(), source)
    problem = f"the key in {source} holds a space, a line break or a non-ASCII character"
    return Key("unusable", source=f"{problem}; copy it again")


def _stored_key(provider: Provider) -> Key | None:
    entry = _entries().get(provider.name)
    if not isinstance(entry, dict) or not isinstance(entry.get("apiKey"), str):
        return None
    # Azure's host comes from the environment, and a key must not follow it elsewhere.
    if not entry["apiKey"].strip() or entry.get("origin") != provider.origin:
        return None
    path = login_file()
    if os.name != "nt" and path.stat().st_mode & 0o077:
        return Key("unusable", source=f"others can open the key store; run `chmod 600 {path}`")
    return _sendable("stored", entry["apiKey"], "the login store")


def _entries() -> dict[str, Any]:
    entries = read_settings(login_file()).get("keys")
    return entries if isinstance(entries, dict) else {}


def check_new_key(key: str) -> str:
    key = key.strip()
    if not 16 <= len(key) <= 512 or not _SENDABLE.fullmatch(key):
        raise ArgumentError("a key is 16 to 512 printable ASCII characters, with no spaces")
    return key


def save_key(provider: Provider, key: str) -> None:
    entry = {"apiKey": check_new_key(key), "origin": provider.origin}
    save_settings(login_file(), {"keys": _entries() | {provider.name: entry}})


def forget_key(provider: Provider) -> bool:
    """Remove a stored key, and say whether there was one."""
    entries = _entries()
    if entries.pop(provider.name, None) is None:
        return False
    save_settings(login_file(), {"keys": entries})
    return True


def save_settings(path: Path, settings: dict[str, Any]) -> None:
    try:
        write_settings(path, {"version": 1} | settings)
    except OSError as error:
        raise OutputError(
            f"cannot write {path} ({error.strerror}); set ROWPACK_HOME to another folder"
        ) from None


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


def auth_state(provider: Provider, explicit: ApiKey | None = None) -> AuthState:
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
    _save_record(provider, {"verifiedAt": _now()})


def record_failure(provider: Provider, code: str, status: int | None, message: str) -> None:
    failure: dict[str, Any] = {"code": code, "message": message, "at": _now()}
    if status is not None:
        failure["status"] = status
    _save_record(provider, _record(provider) | {"lastFailure": failure})


def forget_state(provider: Provider) -> None:
    _save_record(provider, {})


def _record_name(provider: Provider) -> str:
    return " ".join([provider.origin, *provider.key_envs[:1]])


def _records() -> dict[str, dict[str, Any]]:
    records = read_settings(home() / _STATE_FILE).get("records")
    if not isinstance(records, dict):
        return {}
    return {name: record for name, record in records.items() if record and isinstance(record, dict)}


def _record(provider: Provider) -> dict[str, Any]:
    return _records().get(_record_name(provider), {})


def _save_record(provider: Provider, record: dict[str, Any]) -> None:
    with _writing, contextlib.suppress(OSError):
        write_settings(
            home() / _STATE_FILE,
            {"version": 1, "records": _records() | {_record_name(provider): record}},
        )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
