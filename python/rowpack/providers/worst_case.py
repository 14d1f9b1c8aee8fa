"""The most that a request can cost, whatever the model writes."""

import json
from dataclasses import replace
from typing import NamedTuple

from rowpack.errors import ConfigurationError
from rowpack.exchange import Backend, Request, Tokens, estimate_tokens
from rowpack.providers.dialects.common import attached_text

# Providers add text of their own: a chat template, a hidden preamble, words around a schema.
_TOKENS_PER_MESSAGE = 16
_TOKENS_PER_REQUEST = 256
_TOKENS_PER_SCHEMA = 512
# The dearest tariff for one image that is known, gpt-4o-mini's, comes to about 48,000.
_TOKENS_PER_IMAGE = 50_000


class WorstCase(NamedTuple):
    #: What to send, with its output bounded.
    request: Request
    dollars: float


def worst_case(
    backend: Backend, request: Request, *, batch: bool = False, room: int | None = None
) -> WorstCase:
    """The request with an output limit, and the most that it can then cost.

    `room` is the allowance for thinking, in place of the backend's own. Below 0, it takes from
    the answer's.
    """
    limit = _output_limit(backend, request, room)
    most = most_input_tokens(backend, request)
    kinds = (file.media_type for message in request.messages for file in message.attachments)
    heard = most if any(kind.startswith(("audio/", "video/")) for kind in kinds) else 0
    cases = [
        Tokens(most, limit, cache_write=written, reasoning=thought, audio=heard)
        for written in (0, most)
        for thought in (0, limit)
    ]
    dollars = max(backend.most_cost(case, batch=batch) or 0.0 for case in cases)
    return WorstCase(replace(request, max_tokens=limit), dollars)


def _output_limit(backend: Backend, request: Request, room: int | None) -> int:
    traits = backend.traits
    if chosen := [n for n in (request.max_tokens, traits.output_tokens) if n]:
        return min(chosen)
    if room is None:
        room = backend.thinking_room
    if traits.context_tokens:
        # Some servers refuse a limit that would not fit in the context beside the prompt.
        prompt = sum(estimate_tokens(message.text) for message in request.messages)
        room = min(room, max(traits.context_tokens - 2 * prompt - request.answer_tokens, 0))
    return max(request.answer_tokens + room, 1)


def most_input_tokens(backend: Backend, request: Request) -> int:
    """A bound, not an estimate: no token is shorter than a byte."""
    total = _TOKENS_PER_REQUEST
    if request.schema is not None:
        total += _TOKENS_PER_SCHEMA + len(json.dumps(request.schema, default=dict))
    for message in request.messages:
        total += _TOKENS_PER_MESSAGE + len(message.text.encode("utf-8", "surrogatepass"))
        for attachment in message.attachments:
            if (text := attached_text(attachment)) is not None:
                total += _TOKENS_PER_MESSAGE + len(text.encode())
            elif attachment.media_type.startswith("image/"):
                total += _TOKENS_PER_IMAGE
            else:
                return _whole_context(backend)
    return total


def _whole_context(backend: Backend) -> int:
    """A document's bytes say nothing of its pages, so only the context window bounds it."""
    if backend.traits.context_tokens is None:
        raise ConfigurationError(
            "max_cost can bound a document only by the model's context window, which is not "
            "known; give it with Model(..., context_tokens=N)",
            "context_tokens",
        )
    return backend.traits.context_tokens
