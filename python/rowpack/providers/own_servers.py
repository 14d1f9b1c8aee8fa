"""Asking a server of the user's own what it is, and how long its context is."""

from contextlib import suppress
from typing import NamedTuple

from rowpack.providers.dialects.common import count, mapping, mappings, string
from rowpack.providers.http import HttpSession, TransportError
from rowpack.providers.registry import PROVIDERS
from rowpack.providers.signing import KeyFunctionFailed

_SECONDS = 5.0


class Served(NamedTuple):
    grammar_field: tuple[str, ...] = ()
    context_tokens: int | None = None


async def served(session: HttpSession, model: str) -> Served:
    """What its list of models says. One that does not tell is asked as any endpoint is."""
    entries = []
    with suppress(TransportError, KeyFunctionFailed):
        response = await session.request("GET", "/models", timeout=_SECONDS)
        entries = mappings(mapping(response.json()).get("data"))
    # llama.cpp answers to any name.
    named = (each for each in entries if each.get("id") == model or len(entries) == 1)
    entry = next(named, {})
    server = PROVIDERS.get(string(entry.get("owned_by")))
    context = count(entry.get("max_model_len")) or count(mapping(entry.get("meta")).get("n_ctx"))
    return Served(server.grammar_field if server else (), context or None)
