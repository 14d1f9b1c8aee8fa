"""A limit on spending that holds with requests in flight: each reserves its worst case."""

import json
import threading
from abc import abstractmethod
from dataclasses import replace

from rowpack.checks import amount
from rowpack.errors import ConfigurationError
from rowpack.exchange import THINKING_ROOM, Backend, Request, Tokens, estimate_tokens
from rowpack.providers.dialects.common import attached_text
from rowpack.providers.prices import Tariff

# Providers add text of their own: a chat template, a hidden preamble, words around a schema.
_TOKENS_PER_MESSAGE = 16
_TOKENS_PER_REQUEST = 256
_TOKENS_PER_SCHEMA = 512
# The dearest tariff for one image that is known, gpt-4o-mini's, comes to about 48,000.
_TOKENS_PER_IMAGE = 50_000
# Some prices change with the hour, and a request is billed when it ends.
_LIVE_SECONDS = 1800.0
_BATCH_SECONDS = 86400.0


class CapReached(Exception):
    """A request's worst case does not fit in what is left of the cap."""


class Metered(Backend):
    """A backend that can tell the cap more than the price of the moment."""

    @property
    @abstractmethod
    def tariff(self) -> Tariff | None: ...

    @property
    @abstractmethod
    def thinking_room(self) -> int:
        """Output tokens to allow for beyond the answer."""

    @abstractmethod
    def unbounded_charge(self) -> str | None:
        """The name of a setting whose cost cannot be bounded, if one is in use."""


class CostCap:
    """At all times `spent + unsure + reserved <= max_cost`, if providers keep to their prices."""

    def __init__(self, max_cost: float) -> None:
        self.max_cost = amount(max_cost, "max_cost", zero=True)
        self.spent = 0.0
        #: The worst cases of attempts that may have been billed, such as those that timed out.
        self.unsure = 0.0
        self.reserved = 0.0
        self._lock = threading.Lock()

    @property
    def left(self) -> float:
        """What would be free if nothing were reserved."""
        return self.max_cost - self.spent - self.unsure

    def check(self, backend: Backend) -> None:
        if backend.cost(Tokens(1, 1)) is None:
            raise ConfigurationError(
                f"max_cost needs a price, and none is known for {backend.label}; give one with "
                "Model(..., price=Price(input, output)) or --price, in dollars per million tokens",
                "price",
            )
        if isinstance(backend, Metered) and (name := backend.unbounded_charge()):
            raise ConfigurationError(
                f"max_cost cannot bound what {name!r} in extra may cost; drop one of them", "extra"
            )

    def bound(
        self, backend: Backend, request: Request, *, batch: bool = False, room: int | None = None
    ) -> tuple[Request, float]:
        """The request with an output limit, and the most that it can then cost.

        `room` is the allowance for thinking, in place of the backend's own. Below 0, it takes
        from the answer's.
        """
        limit = _output_limit(backend, request, room)
        most = _most_input_tokens(backend, request)
        cases = [
            Tokens(most, limit, cache_write=written, reasoning=thought)
            for written in (0, most)
            for thought in (0, limit)
        ]
        costs = [backend.cost(case, batch=batch) for case in cases]
        if isinstance(backend, Metered) and (tariff := backend.tariff):
            ahead = _BATCH_SECONDS if batch else _LIVE_SECONDS
            costs += [tariff.cost(case, batch=batch, ahead=ahead) for case in cases]
        return replace(request, max_tokens=limit), max(cost or 0.0 for cost in costs)

    def reserve(self, dollars: float) -> bool:
        """Set this much aside, if it fits now."""
        with self._lock:
            if dollars and self.reserved + dollars > self.left:
                return False
            self.reserved += dollars
            return True

    def settle(self, reserved: float, cost: float | None) -> None:
        """Swap a reservation for its real cost. With None, all of it counts as gone."""
        with self._lock:
            self.reserved = max(self.reserved - reserved, 0.0)
            if cost is None:
                self.unsure += reserved
            else:
                self.spent += cost

    def reached(self, dollars: float) -> CapReached:
        unsure = f", ${self.unsure:.4g} more may have been billed" if self.unsure else ""
        return CapReached(
            f"max_cost is ${self.max_cost:g}: ${self.spent:.4g} is spent{unsure}, and the next "
            f"request could cost up to ${dollars:.4g}"
        )


def _output_limit(backend: Backend, request: Request, room: int | None) -> int:
    traits = backend.traits
    if chosen := [n for n in (request.max_tokens, traits.output_tokens) if n]:
        return min(chosen)
    if room is None:
        room = backend.thinking_room if isinstance(backend, Metered) else THINKING_ROOM
    if traits.context_tokens:
        # Some servers refuse a limit that would not fit in the context beside the prompt.
        prompt = sum(estimate_tokens(message.text) for message in request.messages)
        room = min(room, max(traits.context_tokens - 2 * prompt - request.answer_tokens, 0))
    return max(request.answer_tokens + room, 1)


def _most_input_tokens(backend: Backend, request: Request) -> int:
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
