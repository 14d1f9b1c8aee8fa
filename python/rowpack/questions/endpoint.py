"""Where questions go: a registered service, or an endpoint that the caller describes."""

import re
from dataclasses import dataclass, fields, replace
from typing import Any

from rowpack.errors import ConfigurationError
from rowpack.providers import keys
from rowpack.providers.addresses import check_host
from rowpack.providers.model import Model
from rowpack.providers.registry import (
    CUSTOM,
    JEV,
    PROVIDERS,
    Provider,
    QuestionRoute,
    check_key_env,
    custom_service,
    find_provider,
)
from rowpack.questions.validation import is_name

OWN_MODEL = "ownmodel"
#: The settings of a `Model` that say how to reach it. The others are a chat model's.
_OF_A_SERVICE = ("name", "base_url", "key_env", "api_key", "allow_http", "headers", "timeout")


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
    if isinstance(model, Model) and isinstance(model.name, str):
        return _route_with_settings(model, backend)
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
    is_chat = provider.dialect and name and not provider.only_decides(name)
    return (None, model) if is_chat else (provider, name or None)


def _route_with_settings(model: Model, backend: object) -> tuple[Provider | None, Model | None]:
    if model.base_url and backend is None:  # a name then says nothing of what is at the address
        name = model.label.rpartition("/")[2]
        if any(provider.only_decides(name) for provider in PROVIDERS.values()):
            raise ConfigurationError(
                f"{model.label} is no chat model. With a base_url, say whose API is there with "
                "backend (--backend), such as gemini or typesafe.",
                "backend",
            )
        return None, model
    provider, name = route(model.name, backend)
    if provider is None or provider.questions is None:
        return None, model
    _refuse_chat_settings(model, provider)
    if isinstance(backend, Endpoint) and (model.base_url or model.key_env):
        raise ConfigurationError(
            "An Endpoint has its own host and key_env, so the model takes neither.", "model"
        )
    if not (named := name or provider.questions.default_model):
        return provider, None  # the service asks for one
    model = replace(model, name=named)
    if model.base_url:
        return custom_service(provider, model.base_url, model.key_env), model
    return provider.with_key_env(model.key_env) if model.key_env else provider, model


def _refuse_chat_settings(model: Model, provider: Provider) -> None:
    for each in fields(model):
        value = getattr(model, each.name)
        is_implied = each.name == "dialect" and value == provider.dialect
        if each.name not in _OF_A_SERVICE and value != each.default and not is_implied:
            cure = "give usd_per_mtok (--usd-per-mtok)" if each.name == "price" else "leave it out"
            raise ConfigurationError(
                f"{each.name} (--{each.name.replace('_', '-')}) is for a chat model. For "
                f"{provider.label}'s typed questions, {cure}.",
                each.name,
            )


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
    if provider.name == CUSTOM:
        return model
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
