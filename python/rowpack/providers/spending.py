"""Limits on spending that hold with requests in flight: each reserves, and then settles."""

import json
import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from rowpack.checks import amount
from rowpack.errors import ConfigurationError, RunStopped
from rowpack.exchange import Backend, Reply, Request, Tokens, estimate_tokens
from rowpack.providers.dialects.common import attached_text

# Providers add text of their own: a chat template, a hidden preamble, words around a schema.
_TOKENS_PER_MESSAGE = 16
_TOKENS_PER_REQUEST = 256
_TOKENS_PER_SCHEMA = 512
# The dearest tariff for one image that is known, gpt-4o-mini's, comes to about 48,000.
_TOKENS_PER_IMAGE = 50_000
# The shortest output limit that is worth sending.
_LEAST_OUTPUT = 256


@dataclass(frozen=True, eq=False)
class Reservation:
    #: What to send. A limit may have bounded its output.
    request: Request
    dollars: float
    #: How many times the worst case that is.
    overrun: float = 1.0


class SpendLimit(ABC):
    @abstractmethod
    def check(self, backend: Backend) -> None:
        """Raise `ConfigurationError` if this backend's spending cannot be limited."""

    @abstractmethod
    def reserve(self, backend: Backend, request: Request) -> Reservation | None:
        """Set aside what a request may spend. None: try again once requests in flight settle.

        Raises `RunStopped` if waiting cannot help.
        """

    @abstractmethod
    def settle(self, reservation: Reservation, reply: Reply | None) -> None:
        """Swap a reservation for what was spent. `reply` is None if the attempt was abandoned."""

    def flush(self) -> None:  # noqa: B027
        """Save any counts that are still only in memory."""


@dataclass
class Account:
    """The dollars under a `CostCap`. This one is in memory, for the threads of one process."""

    spent: float = 0.0
    #: The worst cases of attempts that may have been billed, such as those that timed out.
    unsure: float = 0.0
    reserved: float = 0.0

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        #: How many reservations have yet to be settled.
        self.open = 0

    @property
    def total(self) -> float:
        return self.spent + self.unsure + self.reserved

    def reserve(self, dollars: float, max_cost: float) -> bool:
        """False: try again later. Raises `RunStopped` if it can never fit."""
        with self._lock:
            if not dollars or self.total + dollars <= max_cost:
                self.reserved += dollars
                self.open += 1
                return True
            if self.open:
                return False
            # Whoever reserved this was killed, so nobody knows what it cost.
            self.unsure, self.reserved = self.unsure + self.reserved, 0.0
        raise self._stop(dollars, max_cost)

    def settle(self, reserved: float, cost: float | None) -> None:
        """With no known cost, all that was reserved counts as gone."""
        with self._lock:
            self.reserved = max(self.reserved - reserved, 0.0)
            self.unsure += reserved if cost is None else 0.0
            self.spent += cost or 0.0
            self.open -= 1

    def flush(self) -> None:
        """Tell any others who share the cap what has been spent."""

    def _stop(self, dollars: float, max_cost: float) -> RunStopped:
        unsure = f", ${self.unsure:.4g} more may have been billed" if self.unsure else ""
        return RunStopped(
            f"max_cost is ${max_cost:g}: ${self.spent:.4g} is spent{unsure}, and the next "
            f"request could cost up to ${dollars:.4g}. Raise max_cost to go on.",
            "max_cost",
        )


class CostCap(SpendLimit):
    """`max_cost`: each request reserves its worst case, so the cap holds if prices do."""

    def __init__(self, max_cost: float, account: Account | None = None) -> None:
        self.max_cost = amount(max_cost, "max_cost", zero=True)
        self.account = account or Account()
        #: The most tokens that a reply has spent on thinking, once there has been one.
        self._most_thinking: int | None = None
        self._most_output = 0
        #: How many times its worst case a reply has cost, as from a server that ignores limits.
        self._overrun = 1.0

    def resume(self, account: Account, most_thinking: int | None) -> None:
        """Go on from a store's figures. A batch is settled there, maybe by another process."""
        self.account, self._most_thinking = account, most_thinking

    def check(self, backend: Backend) -> None:
        backend.check_cap(self.max_cost)
        if backend.cost(Tokens(1, 1)) is None:
            raise ConfigurationError(
                f"max_cost needs a price, and none is known for {backend.label}; give one with "
                "Model(..., price=Price(input, output)) or --price, in dollars per million tokens",
                "price",
            )

    def reserve(self, backend: Backend, request: Request, queued: int = 0) -> Reservation | None:
        """`queued` is for a batch: the number of requests that wait to go in one."""
        self.check(backend)  # a reply may have shown a tier that has no price
        thinking = 2 * (self._most_thinking or 0)
        left = self.max_cost - self.account.spent - self.account.unsure
        if self._overrun > 1:
            left = math.inf  # a tighter output limit is then not known to cost less
        bounded = worst_case(backend, request, batch=queued > 0)
        # Near the cap, leave only the room that replies have needed so far. Each further wave of
        # batches may take hours, so there that starts once the whole queue would not fit.
        together = 1 if self._most_thinking is None else max(queued, 1)
        if bounded.dollars * together > left:
            bounded = worst_case(backend, request, batch=queued > 0, room=thinking)
        if bounded.dollars > left and not queued:
            needed = max(2 * self._most_output, request.answer_tokens // 8, _LEAST_OUTPUT)
            room = min(needed - request.answer_tokens, thinking)
            bounded = worst_case(backend, request, room=room)
        bounded = replace(bounded, dollars=bounded.dollars * self._overrun, overrun=self._overrun)
        return bounded if self.account.reserve(bounded.dollars, self.max_cost) else None

    def settle(self, reservation: Reservation, reply: Reply | None) -> None:
        cost = None if reply is None or reply.may_hide_a_charge else reply.cost
        self.account.settle(reservation.dollars, cost)
        if cost and reservation.dollars:
            self._overrun = max(self._overrun, reservation.overrun * cost / reservation.dollars)
        if reply is not None:
            self._most_thinking = max(self._most_thinking or 0, reply.thinking_tokens)
            self._most_output = max(self._most_output, reply.tokens.output)

    def flush(self) -> None:
        self.account.flush()


def worst_case(
    backend: Backend, request: Request, *, batch: bool = False, room: int | None = None
) -> Reservation:
    """The request with an output limit, and the most that it can then cost.

    `room` is the allowance for thinking, in place of the backend's own. Below 0, it takes from
    the answer's.
    """
    limit = _output_limit(backend, request, room)
    most = _most_input_tokens(backend, request)
    cases = [
        Tokens(most, limit, cache_write=written, reasoning=thought)
        for written in (0, most)
        for thought in (0, limit)
    ]
    dollars = max(backend.most_cost(case, batch=batch) or 0.0 for case in cases)
    return Reservation(replace(request, max_tokens=limit), dollars)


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
