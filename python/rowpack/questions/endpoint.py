"""Where questions go: a registered service, or an endpoint that the caller describes."""

import re
from dataclasses import dataclass
from typing import Any

from rowpack.errors import ConfigurationError
from rowpack.providers import keys
from rowpack.providers.addresses import check_host
from rowpack.providers.registry import (
    CUSTOM,
    JEV,
    PROVIDERS,
    Provider,
    QuestionRoute,
    check_key_env,
    find_provider,
)
from rowpack.questions.validation import is_name

OWN_MODEL = "ownmodel"


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    """A server of your own that speaks the System One protocol, such as a gateway.

    `label`, `host` and `key_env` are required; None means that a field is absent. A bad field
    raises `ConfigurationError`, whose `.field` names the first one.
    """

    label: str | None = None
    host: str | None = None
    path: str | None = None
    models_path: str | None = None
    models_field: str | None = None
    models_id_field: str | None = None
    models_verify_key: bool | None = None
    key_env: str | None = None
    default_model: str | None = None

    def __post_init__(self) -> None:
        provider = _provider_of(self)
        object.__setattr__(self, "label", provider.label)
        object.__setattr__(self, "host", provider.base_url)


def locate(backend: object) -> Provider | None:
    """The provider that `backend` stands for; None for the caller's own chat model."""
    if isinstance(backend, Endpoint):
        return _provider_of(backend)
    services = {name: provider for name, provider in PROVIDERS.items() if provider.questions}
    if backend is None:
        return services["typesafe"]
    if isinstance(backend, str) and backend in (*services, OWN_MODEL):
        return services.get(backend)
    raise ConfigurationError(
        f"backend must be {', '.join(services)} or {OWN_MODEL}, or an Endpoint.", "backend"
    )


def route(model: object, backend: object) -> tuple[Provider | None, Any]:
    """The service, if any, and the model that `model` and `backend` stand for."""
    if isinstance(model, Endpoint):
        if backend is not None:
            raise ConfigurationError("Give the Endpoint as model or as backend, not both.", "model")
        return locate(model), None
    if backend is not None:
        return locate(backend), model
    if not isinstance(model, str):
        return None, "local" if model is None else model
    if re.match(JEV, model) and "/" not in model:
        return locate(None), model
    prefix, _, name = model.partition("/")
    provider = find_provider(prefix)
    if not (provider and provider.questions):
        return None, model
    own = provider.questions.own_models
    is_chat = provider.dialect and name and not (own and re.match(own, name))
    return (None, model) if is_chat else (provider, name or None)


def names_its_provider(model: object) -> bool:
    if not isinstance(model, str):
        return model is not None
    prefix = model.partition("/")[0]
    return prefix == "local" or find_provider(prefix) is not None


def backend_host(backend: str | Endpoint | None = None) -> str:
    """The `host[:port]` that states are sent to; empty for `ownmodel`."""
    provider = locate(backend)
    return provider.origin.partition("://")[2] if provider else ""


def auth_state(backend: str | Endpoint | None = None) -> keys.AuthState:
    """Whether a backend has a key, and what last happened to it. Sends nothing."""
    if provider := locate(backend):
        return keys.auth_state(provider)
    return keys.AuthState("notrequired", "the configured chat model answers", None, None)


def wire_model(provider: Provider, model: str) -> str:
    """A model's id as this provider spells it."""
    if provider.name != "openrouter":
        return model.removeprefix(f"{provider.name}/") if provider.dialect else model
    if version := re.fullmatch(r"jev-([0-9]+\.[0-9]+)(?:\.[0-9]+)?", model):
        return f"typesafe/jev-{version[1]}"
    return "~typesafe/jev-latest" if model == "jev-latest" else model


def is_model_name(value: object) -> bool:
    return is_name(value) and not value.isspace()


def _provider_of(endpoint: Endpoint) -> Provider:
    """Checks the fields in the order of their declaration."""

    def optional(field: str, is_valid: bool, rule: str) -> None:
        if getattr(endpoint, field) is not None and not is_valid:
            raise ConfigurationError(f"{field} must {rule}", field)

    label = endpoint.label.strip() if isinstance(endpoint.label, str) else ""
    if not is_name(label, 60):
        raise ConfigurationError("label must be text of 1 to 60 characters", "label")
    origin = check_host(endpoint.host)
    for field in ("path", "models_path"):
        path = getattr(endpoint, field)
        is_path = isinstance(path, str) and path.startswith("/") and path.isprintable()
        optional(field, is_path and not {"?", "#"} & set(path), "start with / and have no ? or #")
    for field in ("models_field", "models_id_field"):
        name = getattr(endpoint, field)
        optional(field, isinstance(name, str) and name != "", "be text that is not empty")
    optional("models_verify_key", isinstance(endpoint.models_verify_key, bool), "be True or False")
    key_env = check_key_env(endpoint.key_env)
    optional("default_model", is_model_name(endpoint.default_model), "be 1 to 100 characters long")

    given = {name: getattr(endpoint, name) for name in QuestionRoute.__match_args__}
    paths = QuestionRoute(**{name: value for name, value in given.items() if value is not None})
    return Provider(CUSTOM, label, origin, (key_env,), questions=paths)
