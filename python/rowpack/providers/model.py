"""A model, where it lives, and the settings to call it with."""

import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, get_args

from rowpack.checks import amount, whole_number
from rowpack.errors import ArgumentTypeError, ConfigurationError
from rowpack.providers.dialects import DIALECTS
from rowpack.providers.prices import Price
from rowpack.providers.registry import (
    StructuredOutput,
    check_key_env,
    is_encrypted_or_local,
    split_model_name,
    split_url,
)

_OUR_FIELDS = ("model", "messages", "contents", "system", "systemInstruction")
_OUR_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection")
_SECRET_HEADER = re.compile("key|auth|token|secret|cookie|password", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Model:
    """A chat model. Only the settings that you give are sent.

    >>> Model("openai/gpt-6-luna", max_tokens=500)
    Model('openai/gpt-6-luna', max_tokens=500)

    `api_key` and `headers` stay out of `repr`, errors and stores. A pickle does hold them, since
    another process could not call the model without them; `key_env` keeps the key out of that too.
    """

    #: `provider/model` or `local`. With a `base_url`, the name to send, as it is.
    name: str
    #: Your own endpoint, up to and including the version. It gets only the key named here.
    base_url: str | None = None
    #: What `base_url` speaks: `openai`, `anthropic` or `gemini`.
    dialect: str = "openai"
    #: The environment variable that holds the key.
    key_env: str | None = None
    api_key: str | None = field(default=None, repr=False)
    temperature: float | None = None
    #: The most that one reply may hold, thinking included.
    max_tokens: int | None = None
    #: More fields for the request's body, in the provider's own spelling.
    extra: Mapping[str, Any] | None = field(default=None, hash=False)
    _: KW_ONLY
    #: A `Price`, or the name of a listed model that costs the same.
    price: Price | str | None = None
    #: Seconds for one attempt, from connecting to the reply's last byte.
    timeout: float = 600.0
    #: The context window, where it is not listed or your server has a smaller one.
    context_tokens: int | None = None
    #: Allow a key to go over plain http to a host that is not loopback.
    allow_http: bool = False
    #: More HTTP headers. Like the key, they go only to the model's own host.
    headers: Mapping[str, str] | None = field(default=None, repr=False, hash=False)
    #: The most to ask of the provider for JSON answers: `schema`, `json` or `off`.
    structured_output: StructuredOutput | None = None

    def __post_init__(self) -> None:
        self._check_kinds()
        tidy: dict[str, Any] = {"timeout": amount(self.timeout, "timeout")}
        if self.temperature is not None:
            tidy["temperature"] = amount(self.temperature, "temperature", zero=True)
        for name in ("max_tokens", "context_tokens"):
            if getattr(self, name) is not None:
                tidy[name] = whole_number(getattr(self, name), name)
        if self.extra is not None:
            tidy["extra"] = _checked_extra(self.extra)
        if self.headers is not None:
            tidy["headers"] = _checked_headers(self.headers)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        self._check_endpoint()

    def _check_kinds(self) -> None:
        kinds: list[tuple[str, Any, str]] = [
            ("name", str, "a string"),
            ("dialect", str, "a string"),
            ("api_key", str | None, "a string"),
            ("extra", Mapping | None, "a mapping"),
            ("headers", Mapping | None, "a mapping"),
            ("price", Price | str | None, "a rowpack.Price or a model's name"),
            ("allow_http", bool, "True or False"),
        ]
        for name, kind, wanted in kinds:
            if not isinstance(value := getattr(self, name), kind):
                raise ArgumentTypeError(f"{name} must be {wanted}, not {type(value).__name__}")
        if not self.name.strip() or not self.name.isprintable():
            raise ConfigurationError("a model's name must be printable and not blank", "name")
        if self.dialect not in DIALECTS:
            raise ConfigurationError(f"dialect must be one of {', '.join(DIALECTS)}", "dialect")
        if self.structured_output not in (None, *get_args(StructuredOutput)):
            raise ConfigurationError(
                "structured_output must be schema, json or off", "structured_output"
            )
        if isinstance(self.price, str):
            split_model_name(self.price, "price")

    def _check_endpoint(self) -> None:
        origin = None if self.base_url is None else split_url(self.base_url)[0]
        if self.key_env is not None:
            check_key_env(self.key_env)
        has_key = self.key_env or (self.api_key or "").strip() or secret_headers(self)
        if origin and has_key and not self.allow_http and not is_encrypted_or_local(origin):
            raise ConfigurationError(
                "base_url is plain http, so the key would cross the network unencrypted; use "
                "https, give no key, or pass allow_http=True (--allow-http)",
                "base_url",
            )

    def __repr__(self) -> str:
        shown = [
            f"{each.name}={getattr(self, each.name)!r}"
            for each in fields(self)[1:]
            if each.repr and getattr(self, each.name) != each.default
        ]
        return f"Model({', '.join([repr(self.name), *shown])})"


def secret_headers(model: Model) -> list[str]:
    """The values of those of a model's headers whose names suggest a credential."""
    return [value for name, value in (model.headers or {}).items() if _SECRET_HEADER.search(name)]


def _checked_extra(extra: Mapping[str, Any]) -> dict[str, Any]:
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(extra), allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise ConfigurationError("extra must hold plain, finite JSON values", "extra") from None
    for name in _OUR_FIELDS:
        if name in copy:
            raise ConfigurationError(f"extra cannot set {name!r}: the job writes it", "extra")
    for name in ("generationConfig", "output_config"):
        if not isinstance(copy.get(name, {}), dict):
            raise ConfigurationError(f"{name!r} in extra must be a mapping", "extra")
    if "generation_config" in copy:
        raise ConfigurationError("in extra, spell it generationConfig", "extra")
    candidates = copy.get("n") or copy.get("generationConfig", {}).get("candidateCount") or 1
    if copy.get("stream") or candidates != 1:
        raise ConfigurationError(
            "extra cannot ask for a stream or for several candidates: one whole reply is read",
            "extra",
        )
    return copy


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (
            isinstance(name, str)
            and isinstance(value, str)
            and re.fullmatch(r"[A-Za-z0-9_.-]+", name)
            and re.fullmatch(r"[\x20-\x7e]*", value)
        ):
            raise ConfigurationError("headers must map names to printable ASCII text", "headers")
        if name.lower() in _OUR_HEADERS:
            raise ConfigurationError(f"headers cannot set {name}", "headers")
    return {name.lower(): value.strip() for name, value in headers.items()}
