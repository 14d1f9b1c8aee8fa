"""What the runner needs from anything that answers requests."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from rowpack.exchange import Reply, Request, Tokens


@dataclass(frozen=True, slots=True)
class Traits:
    """What planning may assume about a model. None means unknown."""

    context_tokens: int | None = None
    #: The most that one reply may hold: the user's `max_tokens`, or the model's own limit.
    output_tokens: int | None = None
    #: The most rows that `rows_per_prompt="auto"` puts in a request, where the model has a bound.
    most_rows: int | None = None
    #: A small model: it gets short instructions, and an outline of its reply.
    small: bool = False
    #: A fixed number of requests in flight, for a backend that gains nothing from more.
    concurrency: int | None = None


class Backend(ABC):
    """A model and the way to reach it. Building one reads no key and touches no network."""

    #: The name that messages show, such as `openai/gpt-4.1-mini`.
    label: str

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Every setting that shapes an answer, as plain JSON with no key. Stores hash it."""

    @abstractmethod
    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        """Dollars for one request's tokens, or None when the price is unknown."""

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any]:
        """The JSON that `send` would post."""

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigurationError` if no request could work, as with a missing key."""

    async def open(self) -> None:  # noqa: B027
        """Get ready to send. Not called when a run has nothing to ask."""

    async def close(self) -> None:  # noqa: B027
        """Let go of what `open` took."""

    @abstractmethod
    async def send(self, request: Request) -> Reply:
        """Make one attempt. A provider's or network's fault is a `Reply` with a `failure`."""
