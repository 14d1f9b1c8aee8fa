"""Providers' batch APIs behind one interface, `BatchApi`."""

from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend
from rowpack.providers.batches.anthropic import AnthropicBatches
from rowpack.providers.batches.api import BatchApi
from rowpack.providers.batches.gemini import GeminiBatches
from rowpack.providers.batches.mistral import MistralBatches
from rowpack.providers.batches.openai import AzureBatches, GroqBatches, OpenAIBatches
from rowpack.providers.chat import ChatBackend

_APIS: dict[str | None, type[BatchApi]] = {
    "openai": OpenAIBatches,
    "azure": AzureBatches,
    "groq": GroqBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
    "mistral": MistralBatches,
}


def batch_api(backend: Backend) -> BatchApi:
    """The batch API for a model, or a `ConfigurationError`. Sends nothing."""
    if isinstance(backend, ChatBackend) and backend.provider.batches in _APIS:
        if backend.model.tier:
            raise ConfigurationError(
                "a batch has no tier, and already has flex's price; drop one of them", "tier"
            )
        return _APIS[backend.provider.batches](backend)
    raise ConfigurationError(
        f"{backend.label} has no batch API that rowpack can use; drop batch (--batch), or choose "
        f"a model of {', '.join(map(str, _APIS))}",
        "batch",
    )
