"""What calls took, and how sums of money and counts are written."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rowpack.exchange import Reply


@dataclass(frozen=True, slots=True)
class Usage:
    """Totals over calls, failed ones and those whose rows were asked again included."""

    #: A request that is repeated after a rate limit or a server's fault counts once.
    calls: int = 0
    #: Includes `cached_tokens`.
    input_tokens: int = 0
    #: Includes `reasoning_tokens`.
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    #: Dollars, or None when the price is unknown.
    cost: float | None = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        kind = PartialUsage if PartialUsage in (type(self), type(other)) else Usage
        return kind(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    def __str__(self) -> str:
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        thought = f" ({self.reasoning_tokens:,} reasoning)" if self.reasoning_tokens else ""
        return (
            f"{counted(self.calls, 'call')}, {self.input_tokens:,} input tokens{cached}, "
            f"{self.output_tokens:,} output tokens{thought}, cost {dollars(self.cost)}"
        )


class PartialUsage(Usage):
    """Totals that miss something, since a reply came without its count of tokens."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"{Usage.__str__(self)} (incomplete: some replies came with no usage)"


def usage_of(reply: "Reply") -> Usage:
    tokens, cost = reply.tokens, reply.cost
    if cost is None and reply.failure and not reply.has_tokens:
        cost = 0.0
    # A decision model writes no tokens. Any other reply that counts none has no known cost.
    has_output = tokens.output or not reply.text or cost is not None
    is_counted = reply.failure or (tokens.input and has_output)
    kind = Usage if is_counted else PartialUsage
    return kind(1, tokens.input, tokens.output, tokens.cached, tokens.reasoning, cost)


class Routine(str):
    """A note that warns of nothing. Python shows it in a run's summary, and not as a warning."""


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if cost == 0 or cost >= 0.1:
        return f"${cost:,.2f}"
    return f"${cost:.4f}" if cost >= 0.001 else f"${cost:.6f}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
