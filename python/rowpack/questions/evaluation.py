"""One request, from its checks to its result. Only malformed output is ever asked again."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from rowpack.exchange import Backend, Failure, Message, Reply, Request, Tokens, compact
from rowpack.packing.answers import Structured
from rowpack.packing.rows import Rows
from rowpack.packing.wires.bare import Bare
from rowpack.parsing import without_thinking
from rowpack.questions.budget import Budget
from rowpack.questions.own_model import Form, Statements, read_output
from rowpack.questions.replies import call_error, decode, read_result, refuse
from rowpack.questions.service import Service, service_request
from rowpack.questions.state import StatePrompter
from rowpack.questions.types import CallError, Result, TokenUsage
from rowpack.questions.validation import check_size
from rowpack.running.concurrency import Signal

# Room for a fence, white space, and a model that writes long numbers.
_HEADROOM = 4


@dataclass(frozen=True, slots=True)
class Evaluator:
    statements: Statements
    malformed_retries: int
    max_input_bytes: int
    budget: Budget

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
            form = Form(questions, self.statements)
            check_size(checked | {"model": backend.label}, self.max_input_bytes)
            request = _chat_request(state, form)
        await ready()
        reservation = await self.budget.wait_to_reserve(backend, request, cancel)
        replies: list[Reply] = []
        failure: Failure | None = Failure("bad_output", "no answers")
        began = time.perf_counter()
        try:
            if form is None:
                result = read_result(
                    decode((await _call(backend, request, replies)).text), questions
                )
            else:
                result = await self._converse(backend, request, form, replies)
            failure = None
        finally:
            tokens = sum((reply.tokens for reply in replies), Tokens())
            cost = sum(reply.cost or 0.0 for reply in replies)
            self.budget.settle(reservation, Reply(tokens=tokens, cost=cost, failure=failure))
        return replace(result, elapsed_ms=1000 * (time.perf_counter() - began))

    async def _converse(
        self, backend: Backend, request: Request, form: Form, replies: list[Reply]
    ) -> Result:
        retries = self.malformed_retries
        while True:
            reply = await _call(backend, request, replies)
            if reply.finish == "refusal":
                refuse("the model declined to answer")
            if reply.finish == "length":
                refuse("it was cut off at its length limit; raise the model's max_tokens")
            try:
                answers = read_output(without_thinking(reply.text), form)
            except CallError as error:
                if not retries:
                    raise
                retries -= 1
                correction = f"{error} Answer again, with only JSON that fits the schema."
                turns = Message("assistant", reply.text or "(nothing)"), Message("user", correction)
                request = replace(request, messages=(*request.messages, *turns))
            else:
                usage = TokenUsage(reply.tokens.input, reply.tokens.output)
                return Result(backend.label, answers, usage)


async def _call(backend: Backend, request: Request, replies: list[Reply]) -> Reply:
    replies.append(reply := await backend.send(request))
    # The endpoint refused a field, such as native structured output, that has now been dropped.
    while reply.resend:
        replies.append(reply := await backend.send(request))
    if reply.failure:
        raise call_error(reply.failure)
    return reply


def _chat_request(state: object, form: Form) -> Request:
    wire = Bare(Structured(form.reply_schema()))
    request = wire.request(StatePrompter(is_chat=True), Rows.of([compact(state)]), [0])
    return replace(request, answer_tokens=_HEADROOM * (form.answer_tokens() + 16))
