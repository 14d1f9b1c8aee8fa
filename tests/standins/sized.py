"""A model with hidden limits, and recovery run against it with no server or clock."""

import itertools
import random
from collections import deque
from dataclasses import dataclass, field, replace

import pyarrow as pa

import rowpack
from rowpack.exchange import Failure, Reply, Tokens
from rowpack.packing.recovery import PackQueue
from rowpack.packing.rows import Rows
from rowpack.packing.sizing import sizer_for
from rowpack.plan.plan import make_plan
from rowpack.plan.spec import Spec
from rowpack.tables import open_table

_WRAPPING = 9


@dataclass(frozen=True)
class Case:
    rows: int = 10_000
    instruction: int = 400
    #: The spread of the logarithm of a row's tokens, whose median is 25.
    spread: float = 0.3
    #: An answer's tokens: a fixed part, and a part for each token of its row.
    answer: tuple[int, float] = (2, 0.0)
    context: int = 128_000
    output: int = 16_000
    #: Whether the job is told `context` and `output`.
    known: bool = False
    #: Above this many rows, `fault` strikes `chance` of the replies.
    hidden: int = 10**9
    fault: str = "garbage"
    chance: float = 1.0
    #: The share of packed replies that are garbage at any size.
    noise: float = 0.0
    #: The hidden size holds only until this many calls are made.
    until: int = 10**9
    in_flight: int = 8
    seed: int = 0


@dataclass
class Outcome:
    tokens: int = 0
    calls: int = 0
    failed: int = 0
    #: Replies that were cut off or refused for their length.
    overruns: int = 0
    #: The sizes of the packs, retries aside.
    sizes: list[int] = field(default_factory=list)


def simulate(case, rows_per_prompt="auto", **job):
    chance = random.Random(case.seed)
    lengths = [
        min(int(chance.lognormvariate(3.2, case.spread)) + 1, 2500) for _ in range(case.rows)
    ]
    job = _job(case, rows_per_prompt, job)
    step, queue = pack_queue(job, ["word" * length for length in lengths])
    flying, outcome = deque(), Outcome()
    while not queue.done:
        while len(flying) < case.in_flight and (pack := queue.next_pack()):
            flying.append(pack)
            outcome.sizes += [len(pack.rows)] * (pack.depth == 0)
        pack = flying.popleft()
        model = case if outcome.calls < case.until else replace(case, hidden=Case.hidden)
        reply = _reply(model, step, [lengths[row] for row in pack.rows], chance)
        queue.settle(pack, reply)
        outcome.calls += 1
        outcome.tokens += reply.tokens.input + reply.tokens.output
        outcome.overruns += bool(reply.failure) or reply.finish == "length"
    outcome.failed = sum(type(verdict) is not str for verdict in queue.verdicts.values())
    return outcome


def _job(case, rows_per_prompt, arguments):
    limits = {"context_tokens": case.context, "max_tokens": case.output} if case.known else {}
    return rowpack.Job(
        "{text}",
        model=rowpack.Model("simulated", base_url="http://127.0.0.1/v1", **limits),
        system="word" * case.instruction,
        choices=["yes"] if case.answer == Case.answer else None,
        rows_per_prompt=rows_per_prompt,
        wire="tags",
        **arguments,
    )


def pack_queue(job, prompts):
    """A job's step, and the queue of packs that a live run would keep for these prompts."""
    with open_table(pa.table({"text": ["x"], "x": ["x"]})) as source:
        step = make_plan(Spec(job), source).steps[0]
    rows = replace(Rows.of(prompts), groups=[range(len(prompts))])
    return step, PackQueue(step, rows, sizer_for(step), itertools.count(1))


def _reply(case, step, lengths, chance):
    count = len(lengths)
    read = step.input_tokens(count, sum(lengths))
    if read > case.context:
        return Reply(failure=Failure("context_length", "too long", 400))
    sizes = [case.answer[0] + int(case.answer[1] * length) for length in lengths]
    answers = ["yes"] * count if case.answer == Case.answer else ["word" * size for size in sizes]
    if count == 1:
        return Reply(answers[0], tokens=Tokens(read, sizes[0]))
    is_struck = count > case.hidden and chance.random() < case.chance
    if (is_struck and case.fault == "garbage") or chance.random() < case.noise:
        return Reply("Sorry, I lost track.", tokens=Tokens(read, 6))
    room, written, blocks = min(case.output, case.context - read), 0, []
    for number, (answer, size) in enumerate(zip(answers, sizes, strict=True), 1):
        if is_struck and case.fault == "stops" and number > case.hidden:
            break
        if is_struck and case.fault == "skips" and number < count and chance.random() < 0.3:
            continue
        if written + size + _WRAPPING > room:
            return Reply("".join(blocks), "length", Tokens(read, room))
        written += size + _WRAPPING
        blocks.append(f"<row_{number}>{answer}</row_{number}>")
    return Reply("".join(blocks), tokens=Tokens(read, written))
