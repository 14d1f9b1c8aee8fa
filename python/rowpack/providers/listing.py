"""Asking a provider which models it has, which also shows whether it takes a key."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rowpack.errors import ConfigurationError, ProviderError
from rowpack.exchange import Failure
from rowpack.providers import keys
from rowpack.providers.cures import explain
from rowpack.providers.dialects import DIALECTS, Listed
from rowpack.providers.dialects.common import mapping, mappings
from rowpack.providers.dialects.failures import classify
from rowpack.providers.http import HttpSession
from rowpack.providers.keys import Key, require_key
from rowpack.providers.registry import Provider, QuestionRoute
from rowpack.providers.signing import open_session

_MOST_PAGES = 200


class ListingRefused(ProviderError):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.status = failure.status


async def list_models(
    provider: Provider,
    key: Key | None = None,
    *,
    questions: bool = False,
    headers: Mapping[str, str] | None = None,
) -> list[Listed]:
    """Every page of a provider's chat models, or of its question models if it has only those."""
    if not provider.lists_models:
        raise ConfigurationError(f"rowpack cannot list {provider.label}'s models; see its console")
    key = key or require_key(provider.located())
    route = provider.questions if questions or provider.dialect is None else None
    async with open_session(provider, key, headers=headers) as session:
        if route is None:
            models = await _chat_models(provider, key, session)
        else:
            target = session.origin + route.models_path
            body = await _get(provider, key, session, target)
            if (ids := read_question_models(route, body)) is None:
                raise ProviderError(f"{provider.label} did not answer with a list of models")
            models = [Listed(each) for each in ids]
    verifies = route.models_verify_key if route else provider.verify_path is None
    if verifies and _is_on_record(key):
        keys.record_success(provider)
    return models


async def verify_key(
    provider: Provider, key: Key, headers: Mapping[str, str] | None = None
) -> bool:
    """Raise if the provider refuses the key. False if it has no free way to tell."""
    if provider.verify_path is not None:
        async with open_session(provider, key, headers=headers) as session:
            await _get(provider, key, session, provider.verify_path)
        if _is_on_record(key):
            keys.record_success(provider)
        return True
    await list_models(provider, key, headers=headers)
    return bool(provider.dialect or (provider.questions and provider.questions.models_verify_key))


def read_question_models(route: QuestionRoute, body: Any) -> list[str] | None:
    """The usable ids in a listing, in order, or None if it holds no list."""
    entries = mapping(body).get(route.models_field)
    if not isinstance(entries, list):
        return None
    names = ([entry.get(route.models_id_field), entry.get("name")] for entry in mappings(entries))
    usable = (next(filter(_is_model_id, candidates), None) for candidates in names)
    ids = (name.removeprefix("models/") for name in usable if name)
    return [id for id in ids if re.match(route.listed_models, id)]


def _is_model_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value.encode("utf-16-le", "surrogatepass")) <= 200


def _is_on_record(key: Key) -> bool:
    return key.kind in ("environment", "stored")


async def _chat_models(provider: Provider, key: Key, session: HttpSession) -> list[Listed]:
    dialect = DIALECTS[provider.dialect or "openai"]
    models: dict[str, Listed] = {}
    query: dict[str, str] | None = None
    for _ in range(_MOST_PAGES):
        asked = query
        body = await _get(provider, key, session, "/models", asked)
        if not isinstance(body, list) and not mapping(body).keys() & {"data", "models"}:
            raise ProviderError(f"{provider.label} did not answer with a list of models")
        page, query = dialect.read_models(body)
        models.update((model.id, model) for model in page if model.id)
        if query is None:
            return list(models.values())
        if query == asked:
            break
    raise ProviderError(f"{provider.label}'s list of models does not end")


async def _get(
    provider: Provider,
    key: Key,
    session: HttpSession,
    target: str,
    query: dict[str, str] | None = None,
) -> Any:
    response = await session.request("GET", target, params=query)
    if response.ok:
        return response.json()
    failure = classify(response.status, response.headers, response.json() or response.text)
    if failure.kind == "auth" and _is_on_record(key):
        keys.record_failure(provider, "auth", failure.status, "the key was refused")
    # The typed-question protocol's errors never quote the server.
    if not target.startswith("/"):
        failure = replace(failure, message="it would not list its models")
    if failure.kind == "not_found":
        failure = replace(failure, kind="bad_request", message="no list of models is there")
    raise ListingRefused(explain(failure, provider, key, session))
