"""One request, from its checks to its result. Only malformed output is ever asked again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rowpack.concurrency import Aborted, Signal
from rowpack.exchange import Backend, Message, Reply, Request, compact
from rowpack.packing.answers import Structured
from rowpack.packing.rows import Rows
from rowpack.packing.wires.base import Wire
from rowpack.parsing import without_thinking
from rowpack.providers.ledger import Ledger, Reservation
from rowpack.questions.own_model import Form, Statements, read_output
from rowpack.questions.replies import call_error, decode, read_result, refuse
from rowpack.questions.service import Service, service_request
from rowpack.questions.state import StatePrompter
from rowpack.questions.types import CallError, Result, TokenUsage
from rowpack.questions.validation import check_size
from rowpack.questions.wires import as_json, chat_wires

# Room for a fence, white space, and a model that writes long numbers.
_HEADROOM = 4
_POLL_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class Evaluator:
    statements: Statements
    malformed_retries: int
    max_input_bytes: int
    ledger: Ledger
    _lines: WeakKeyDictionary[object, asyncio.Lock] = field(default_factory=WeakKeyDictionary)

    async def evaluate(
        self,
        backend: Backend,
        checked: dict[str, Any],
        ready: Callable[[], Awaitable[None]],
        cancel: Signal | None,
    ) -> Result:
        """`ready` opens the backend, which is put off until the request is known to be sound."""
        state, questions = checked["state"], checked["questions"]
        form = None
        if isinstance(backend, Service):
            request = service_request(state, questions)
            backend.check_length(request)
        else:
            form = Form(questions, self.statements, in_words=backend.traits.small)
            check_size(checked | {"model": backend.label}, self.max_input_bytes)
            wire = chat_wires(Structured(form.reply_schema()), form).alone
            request = _chat_request(state, form, wire)
        await ready()
        began, call = time.perf_counter(), partial(self._call, backend, cancel)
        if form is None:
            result = read_result(decode((await call(request)).text), questions)
        else:
            result = await self._converse(backend, request, form, wire, call)
        return replace(result, elapsed_ms=1000 * (time.perf_counter() - began))

    async def _call(self, backend: Backend, cancel: Signal | None, request: Request) -> Reply:
        reservation, reply = await self._reserve(backend, request, cancel), None
        try:
            reply = await backend.send(reservation.request)
            # The endpoint refused a field, such as structured output, that has now been dropped.
            while reply.resend and not reply.has_tokens:
                reply = await backend.send(reservation.request)
        finally:
            self.ledger.settle(reservation, reply)
        if reply.resend:  # it was billed, so the next is a request of its own
            return await self._call(backend, cancel, request)
        if reply.failure:
            raise call_error(reply.failure)
        return reply

    async def _reserve(
        self, backend: Backend, request: Request, cancel: Signal | None
    ) -> Reservation:
        # Only the first in line reads the day's file while it waits.
        async with self._lines.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            while cancel is None or not cancel.is_set():
                if reservation := self.ledger.reserve(backend, request):
                    return reservation
                await asyncio.sleep(_POLL_SECONDS)
        raise Aborted("Not sent: cancelled.")

    async def _converse(
        self,
        backend: Backend,
        request: Request,
        form: Form,
        wire: Wire,
        call: Callable[[Request], Awaitable[Reply]],
    ) -> Result:
        retries = self.malformed_retries
        while True:
            reply = await call(request)
            if reply.finish == "refusal":
                refuse("the model declined to answer")
            if reply.finish == "length":
                refuse("it was cut off at its length limit; raise the model's max_tokens")
            try:
                answers = read_output(as_json(wire, without_thinking(reply.text)), form)
            except CallError as error:
                if not retries:
                    raise
                retries -= 1
                wanted = "JSON that fits the schema" if request.schema else "one of those"
                correction = f"{error} Answer again, with only {wanted}."
                turns = Message("assistant", reply.text or "(nothing)"), Message("user", correction)
                request = replace(request, messages=(*request.messages, *turns))
            else:
                usage = TokenUsage(reply.tokens.input, reply.tokens.output)
                return Result(backend.label, answers, usage)


def _chat_request(state: object, form: Form, wire: Wire) -> Request:
    request = wire.request(StatePrompter(is_chat=True), Rows.of([compact(state)]), [0])
    return replace(request, answer_tokens=_HEADROOM * (form.answer_tokens() + 16))
