"""A model, where it lives, and the settings to call it with."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, Self, get_args

from rowpack.checks import amount, whole_number
from rowpack.errors import ArgumentTypeError, ConfigurationError
from rowpack.providers.addresses import is_encrypted_or_local, split_url
from rowpack.providers.keys import ApiKey, Key, find_key
from rowpack.providers.masking import (
    Masker,
    WithVariable,
    masked,
    secret_values,
    secrets_in,
    values_to_mask,
)
from rowpack.providers.prices import Price
from rowpack.providers.registry import (
    IMITATED,
    Provider,
    StructuredOutput,
    check_key_env,
    split_model_name,
)

USUAL_TIMEOUT = 600.0
# The longest that a provider lets a flex request wait.
_FLEX_TIMEOUT = 1800.0
_OF_A_FUNCTION = ("version", "price", "context_tokens")
_OUR_FIELDS = ("model", "messages", "contents", "system", "systemInstruction")
_OUR_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection")


@dataclass(frozen=True, repr=False)
class Model:
    """A model, and the way to it. Only the settings that you give are sent.

    >>> Model("openai/gpt-6-luna", max_tokens=500)
    Model('openai/gpt-6-luna', max_tokens=500)

    `api_key` and `headers` stay out of `repr`, errors and stores. A model that holds a key cannot
    be pickled: name its variable with `key_env`.
    """

    #: `provider/model` or `local`. With a `base_url`, the name to send, as it is. Or a function
    #: that takes the messages and returns the reply's text.
    name: str | Callable[..., Any]
    #: Your own endpoint, up to and including the version. It gets only the key named here.
    base_url: str | None = None
    #: What `base_url` speaks: `openai`, `anthropic`, `gemini` or `mistral`.
    dialect: str = "openai"
    #: The environment variable that holds the key.
    key_env: str | None = None
    #: The key, or a function that returns one. It is called again when that expires or is refused.
    api_key: ApiKey | None = field(default=None, repr=False)
    temperature: float | None = None
    #: The most that one reply may hold, thinking included.
    max_tokens: int | None = None
    #: More fields for the request's body, in the provider's own spelling.
    extra: Mapping[str, Any] | None = field(default=None, hash=False)
    _: KW_ONLY
    #: A `Price`, or the name of a listed model that costs the same.
    price: Price | str | None = None
    #: Seconds for one attempt, from connecting to the reply's last byte. The default grows for
    #: flex, and for a very long reply.
    timeout: float = USUAL_TIMEOUT
    #: The context window, where it is not listed or your server has a smaller one.
    context_tokens: int | None = None
    #: Allow a key to go over plain http to a host that is not loopback.
    allow_http: bool = False
    #: More HTTP headers. Like the key, they go only to the model's own host.
    headers: Mapping[str, str] | None = field(default=None, repr=False, hash=False)
    #: The most to ask of the provider for JSON answers: `schema`, `json` or `off`.
    structured_output: StructuredOutput | None = None
    #: `flex` is slower and, with most providers, half price.
    tier: Literal["flex"] | None = None
    #: For a function: any text that you change whenever its answers would. A store needs one.
    version: str | None = None

    @property
    def label(self) -> str:
        """Its name, or its function's."""
        named: Any = self.name
        while isinstance(named, functools.partial):
            named = named.func
        return (
            named
            if isinstance(named, str)
            else str(getattr(named, "__qualname__", type(named).__qualname__))
        )

    def __post_init__(self) -> None:
        self._check_kinds()
        tidy: dict[str, Any] = {"timeout": amount(self.timeout, "timeout")}
        if self.tier and self.timeout == USUAL_TIMEOUT:
            tidy["timeout"] = _FLEX_TIMEOUT
        if self.temperature is not None:
            tidy["temperature"] = amount(self.temperature, "temperature", zero=True)
        for name in ("max_tokens", "context_tokens"):
            if getattr(self, name) is not None:
                tidy[name] = whole_number(getattr(self, name), name)
        if self.extra is not None:
            tidy["extra"] = _checked_extra(self.extra)
        if self.headers is not None:
            tidy["headers"] = checked_headers(self.headers)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        self._check_endpoint()

    def _check_kinds(self) -> None:
        kinds: list[tuple[str, Any, str]] = [
            ("name", (str, Callable), "a string or a function"),
            ("version", str | None, "a string"),
            ("dialect", str, "a string"),
            ("api_key", (str, Callable, type(None)), "a string or a function"),
            ("extra", Mapping | None, "a mapping"),
            ("headers", Mapping | None, "a mapping"),
            ("price", Price | str | None, "a rowpack.Price or a model's name"),
            ("allow_http", bool, "True or False"),
        ]
        for name, kind, wanted in kinds:
            if not isinstance(value := getattr(self, name), kind):
                raise ArgumentTypeError(f"{name} must be {wanted}, not {type(value).__name__}")
        for each in fields(self)[1:]:
            is_usable = (
                each.name in _OF_A_FUNCTION if callable(self.name) else each.name != "version"
            )
            if not is_usable and getattr(self, each.name) != each.default:
                what = (
                    "a function takes only version, price and context_tokens"
                    if callable(self.name)
                    else "it is for a function"
                )
                raise ConfigurationError(f"{each.name} does not apply: {what}", each.name)
        if callable(self.name) and isinstance(self.price, str):
            raise ConfigurationError("a function's price is a rowpack.Price", "price")
        if not self.label.strip() or not self.label.isprintable():
            raise ConfigurationError("a model's name must be printable and not blank", "name")
        if self.dialect not in IMITATED:
            raise ConfigurationError(f"dialect must be one of {', '.join(IMITATED)}", "dialect")
        if self.structured_output not in (None, *get_args(StructuredOutput)):
            raise ConfigurationError(
                "structured_output must be schema, json or off", "structured_output"
            )
        if self.tier not in (None, "flex"):
            raise ConfigurationError("tier must be flex; ask for any other in extra", "tier")
        if isinstance(self.price, str):
            split_model_name(self.price, "price")

    def _check_endpoint(self) -> None:
        origin = None if self.base_url is None else split_url(self.base_url)[0]
        if self.key_env is not None:
            check_key_env(self.key_env)
        key = self.api_key.strip() if isinstance(self.api_key, str) else self.api_key
        has_key = self.key_env or key or secret_headers(self)
        if origin and has_key and not self.allow_http and not is_encrypted_or_local(origin):
            raise ConfigurationError(
                "base_url is plain http, so the key would cross the network unencrypted; use "
                "https, give no key, or pass allow_http=True (--allow-http)",
                "base_url",
            )

    def __getstate__(self) -> dict[str, Any]:
        if secrets_of(self):
            raise ConfigurationError(
                "This model has a key in api_key, headers or extra, and a pickle would carry it. "
                "Name the key's variable with key_env, give api_key a function that fetches it, "
                "or make the Model in the process that uses it.",
                "api_key",
            )
        return vars(self)

    def __deepcopy__(self, memo: object = None) -> Self:
        """It is frozen, and the usual way to copy goes through pickling."""
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        masker = Masker(secrets_of(self))
        shown = [
            f"{each.name}={masked(getattr(self, each.name), masker)!r}"
            for each in fields(self)[1:]
            if each.repr and getattr(self, each.name) != each.default
        ]
        return (
            f"Model({', '.join([self.label if callable(self.name) else repr(self.name), *shown])})"
        )


def secret_headers(model: Model) -> list[str]:
    return secret_values(model.headers)


def secrets_of(model: Model) -> list[str]:
    """Every credential that a model's own settings hold."""
    key = model.api_key.strip() if isinstance(model.api_key, str) else ""
    return list(filter(None, (key, *values_to_mask(model.headers), *secrets_in(model.extra))))


def routing_headers(model: Model) -> dict[str, str]:
    """A header can route to another model. Its value may be a key that looks like none."""
    secrets = secret_headers(model)
    return {
        f"header {name}": f"#{hashlib.sha256(value.encode()).hexdigest()[:8]}"
        for name, value in (model.headers or {}).items()
        if value not in secrets
    }


def access_to(provider: Provider, model: Model) -> tuple[str | Key, ...]:
    """The address, and every credential that goes there."""
    provider, others = provider.located(), (Key("explicit", each) for each in secrets_of(model))
    return provider.base_url, find_key(provider, model.api_key), *others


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


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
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
    return {
        name.lower(): value if isinstance(value, WithVariable) else value.strip()
        for name, value in headers.items()
    }
