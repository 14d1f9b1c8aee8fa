"""Providers' batch APIs behind one interface, `BatchApi`."""

import re

from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend
from rowpack.providers.batches.anthropic import AnthropicBatches
from rowpack.providers.batches.api import BatchApi
from rowpack.providers.batches.gemini import GeminiBatches
from rowpack.providers.batches.openai import AzureBatches, GroqBatches, OpenAIBatches
from rowpack.providers.chat import ChatBackend
from rowpack.providers.registry import CUSTOM, PROVIDERS

_AZURE = re.compile(r"https://[^/]+\.azure\.(com|us|cn)/openai/v1")
_APIS: dict[str, type[BatchApi]] = {
    "openai": OpenAIBatches,
    "azure": AzureBatches,
    "groq": GroqBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
}


def batch_api(backend: Backend) -> BatchApi:
    """The batch API for a model, or a `ConfigurationError`. Sends nothing."""
    if isinstance(backend, ChatBackend) and not backend.provider.is_vertex:
        if backend.model.tier:
            raise ConfigurationError(
                "a batch has no tier, and already has flex's price; drop one of them", "tier"
            )
        name = backend.provider.name
        if name == CUSTOM:
            same_address = (
                known for known in _APIS if PROVIDERS[known].base_url == backend.base_url
            )
            name = next(
                same_address,
                "azure" if _AZURE.fullmatch(backend.base_url) else backend.dialect_name,
            )
        if name in _APIS:
            return _APIS[name](backend)
    raise ConfigurationError(
        f"{backend.label} has no batch API that rowpack can use; drop batch (--batch), or choose "
        f"a model of {', '.join(_APIS)}",
        "batch",
    )
