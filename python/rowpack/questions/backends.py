"""What answers a table's questions: a judge under its budget, or a chat model for batches."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from rowpack.exchange import Failure, Reply, Request, Tokens, Traits
from rowpack.providers.cap import Metered
from rowpack.providers.chat import ChatBackend
from rowpack.providers.dialects import RequestSettings
from rowpack.providers.prices import Tariff
from rowpack.questions.errors import ValidationError
from rowpack.questions.failures import reworded
from rowpack.questions.judge import Judge, key_place, size_of
from rowpack.questions.service import Service


class Budgeted(Metered):
    """`send` raises `BudgetError` once a cap is reached, which stops the run."""

    def __init__(self, judge: Judge) -> None:
        self._judge, self._backend = judge, judge.backend
        self._metered = judge.backend if isinstance(judge.backend, Metered) else None
        self.label = judge.backend.label

    @property
    def traits(self) -> Traits:
        return self._backend.traits

    @property
    def tariff(self) -> Tariff | None:
        return self._metered.tariff if self._metered else None

    @property
    def thinking_room(self) -> int:
        return self._metered.thinking_room if self._metered else 0

    def unbounded_charge(self) -> str | None:
        return self._metered.unbounded_charge() if self._metered else None

    def identity(self) -> dict[str, Any]:
        return self._backend.identity()

    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        return self._judge.cost(tokens)

    def body(self, request: Request) -> dict[str, Any]:
        return self._backend.body(request)

    def check(self) -> None:
        self._judge.check()

    async def open(self) -> None:
        await self._backend.open()

    async def close(self) -> None:
        self._judge.budget.flush()
        await self._backend.close()

    async def send(self, request: Request) -> Reply:
        if isinstance(self._backend, Service):
            try:
                self._backend.admit(request)
            except ValidationError as error:
                failure = Failure("context_length", str(error))
                return Reply.failed(failure, unsent=True)
        async with self._judge.budget.attempt(size_of(request)) as bill:
            reply = await self._judge.send(request, bill)
            bill.ok = reply.failure is None
        return reply


@dataclass(frozen=True, slots=True, repr=False, kw_only=True)
class _Reworded(Failure):
    original: Failure


class Discreet(ChatBackend):
    """Its failures quote nothing of the provider's, which may quote the state."""

    def explain(self, failure: Failure) -> Failure:
        message = reworded(failure, self.label, key_place(self)).message
        return _Reworded(**asdict(replace(failure, message=message)), original=failure)

    def adapt(self, used: RequestSettings, request: Request, failure: Failure) -> bool:
        original = failure.original if isinstance(failure, _Reworded) else failure
        return super().adapt(used, request, original)
