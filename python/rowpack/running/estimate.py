"""What a run would send and spend, and what packing saves against asking each row alone."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from rowpack.exchange import Backend, Reply, Request, Tokens, estimate_tokens
from rowpack.packing.rows import Chunks, Pack, Rows, Verdict
from rowpack.packing.sizing import sizer_for
from rowpack.packing.step import OUTPUT_WEIGHT, Step
from rowpack.providers.batches import batch_api
from rowpack.running.arguments import Options
from rowpack.running.columns import Columns
from rowpack.running.loading import read_chunks, unanswered
from rowpack.running.plan import Plan, in_lines, narrowed
from rowpack.running.reuse import as_stored_at
from rowpack.store.records import AnswerStore
from rowpack.store.scratch import KeyMap
from rowpack.store.sqlite import open_store
from rowpack.tables import Source
from rowpack.usage import Usage, counted, dollars

_LONGEST_SHOWN = 6000


@dataclass(frozen=True, slots=True)
class Comparison:
    packed: Usage
    #: Always an estimate: those calls are never made.
    unpacked: Usage

    @property
    def is_a_loss(self) -> bool:
        packed, unpacked = self.packed, self.unpacked
        if packed.cost is not None and unpacked.cost:
            return packed.cost > unpacked.cost
        return _weight(packed) > _weight(unpacked)

    def lines(self) -> list[str]:
        packed, unpacked = self.packed, self.unpacked
        parts = [
            _change(packed.input_tokens, unpacked.input_tokens, "input tokens"),
            _change(packed.output_tokens, unpacked.output_tokens, "output tokens"),
        ]
        price = f", {dollars(unpacked.cost)}" if unpacked.cost else ""
        gain = ""
        if packed.cost and unpacked.cost and unpacked.cost > packed.cost:
            gain = f"costs {unpacked.cost / packed.cost:.1f} times less: it "
        lines = [
            f"Against one row per call ({unpacked.calls:,} calls{price}), packing "
            f"{gain}{parts[0]} and {parts[1]}."
        ]
        if self.is_a_loss:
            lines.append(
                "Packing costs more than it saves here: each row's markers outweigh the shared "
                'instruction. Unless requests are your limit, use rows_per_prompt=1 or "auto".'
            )
        return lines


def _weight(usage: Usage) -> int:
    return usage.input_tokens + OUTPUT_WEIGHT * usage.output_tokens


def _change(packed: int, unpacked: int, what: str) -> str:
    saved = unpacked - packed
    share = f" ({abs(saved) / unpacked:.0%})" if unpacked else ""
    return f"{'saves' if saved >= 0 else 'adds'} about {abs(saved):,} {what}{share}"


def estimated_usage(
    backend: Backend,
    calls: int,
    read: float,
    written: float,
    *,
    batch: bool,
    thought: int = 0,
    cached: int = 0,
) -> Usage:
    """Priced by the average call, since some tariffs rise with a request's length.

    `cached` is what a provider's cache serves of each call but the first.
    """
    cached = min(cached * max(calls - 1, 0), int(read))
    per_call = max(calls, 1)
    # Priced at both whole numbers around the average, so that short answers do not round away.
    low = Tokens(int(read / per_call), int(written / per_call), cached // per_call)
    steps = [low, low + Tokens(input=1), low + Tokens(output=1)]
    base, more_in, more_out = (backend.cost(tokens, batch=batch) for tokens in steps)
    cost = None
    if base is not None and more_in is not None and more_out is not None:
        cost = base * calls + (more_in - base) * (read - low.input * calls)
        cost += (more_out - base) * (written - low.output * calls)
    return Usage(calls, round(read), round(written), cached, thought, cost)


class Savings:
    """Estimates both ways of asking, then scales them by what the provider really counted."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._real = Usage()
        self._rows = 0
        self._has_packed = False
        self._sent = self._sent_alone = self._replied = self._replied_alone = 0

    def add(
        self,
        step: Step,
        rows: Rows,
        pack: Pack,
        request: Request,
        reply: Reply,
        verdicts: Sequence[Verdict | None],
        usage: Usage,
    ) -> None:
        if reply.failure:
            return
        self._real += usage
        self._has_packed |= len(pack.rows) > 1
        decided = [row for row, v in zip(pack.rows, verdicts, strict=True) if v is not None]
        self._rows += len(decided)
        self._sent += step.sent_tokens(request, len(pack.rows))
        self._sent_alone += sum(map(rows.tokens.__getitem__, decided))
        answers = estimate_tokens("".join([v for v in verdicts if type(v) is str])) + len(decided)
        self._replied_alone += answers
        self._replied += step.replied_tokens(reply.text, len(pack.rows))

    def comparison(self, batch: bool) -> Comparison | None:
        real = self._real
        if not (self._has_packed and self._rows and real.input_tokens):
            return None
        alone = self._sent_alone + self._rows * self._step.alone_overhead
        read = alone * real.input_tokens / self._sent
        visible = real.output_tokens - real.reasoning_tokens
        written = self._replied_alone * visible / self._replied + real.reasoning_tokens
        unpacked = estimated_usage(
            self._step.backend,
            self._rows,
            read,
            written,
            batch=batch,
            thought=real.reasoning_tokens,
            cached=self._step.cached_tokens(1),
        )
        return Comparison(real, unpacked)


@dataclass(frozen=True, repr=False)
class Preview:
    """Estimates at four characters a token, with no retries or thinking. Print it to read it."""

    model: str
    rows: int
    #: The rows that would be asked: equal rows count once, and skipped or stored ones not at all.
    asked: int
    #: The first request's messages, each a role and its content.
    messages: list[dict[str, str]]
    #: The first request's body, as the provider would get it.
    request: dict[str, Any] | None
    packed: Usage
    unpacked: Usage
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*self._estimate_lines(), *self.notes, *self._request_lines()])

    __repr__ = __str__

    def _request_lines(self) -> Iterator[str]:
        if self.messages:
            yield f"\nThe first request to {self.model}:"
        for message in self.messages:
            yield f"\n--- {message['role']} ---\n{_shown(message['content'])}"

    def _estimate_lines(self) -> Iterator[str]:
        fewer = f", {self.asked:,} to ask" if self.asked != self.rows else ""
        price = (
            "No price is known"
            if self.packed.cost is None
            else f"About {dollars(self.packed.cost)}"
        )
        yield f"{price} for {counted(self.rows, 'row')}{fewer}. Nothing was sent."
        yield f"{'':10}{'calls':>12}{'input tokens':>16}{'output tokens':>16}{'cost':>12}"
        for name, usage in (("packed", self.packed), ("unpacked", self.unpacked)):
            tokens = f"{usage.input_tokens:>16,}{usage.output_tokens:>16,}"
            yield f"{name:10}{usage.calls:>12,}{tokens}{dollars(usage.cost):>12}"
        if self.packed.calls < self.unpacked.calls:
            yield from Comparison(self.packed, self.unpacked).lines()


def preview(plan: Plan, source: Source, options: Options) -> Preview:
    plan, source = narrowed(plan, source, options)
    path = options.store_path(source.path)
    plan = as_stored_at(plan, path)
    step = plan.steps[0]
    notes = Columns(plan.job._layout(), plan.answer_type, source.names).notes + plan.notes
    if options.batch:
        batch_api(step.backend)
    votes, path = plan.steps[: plan.job.votes], path if path and path.exists() else None
    counts = [_Count(vote, options) for vote in votes]
    lines = in_lines(plan.job, step) if plan.job.wire == "auto" else None
    cheaper = lines and _Count(lines, options)
    strong = plan.job.escalate is not None and _Count(plan.steps[-1], options)
    with open_store(path, write=path is None) as store:
        for vote, count in zip(votes, counts, strict=True):
            beside = [each for each in (cheaper, strong) if each and vote is step]
            for rows in _distinct_unanswered(plan, vote, source, store):
                for each in (count, *beside):
                    each.add(rows)
    count, packed = counts[0], sum((each.packed() for each in counts), Usage())
    first = next(filter(None, (each.first for each in counts)), None)
    notes += _what_lines_save(cheaper.packed(), count.packed()) if cheaper else []
    if strong:
        notes.append(
            f"Rows in doubt then go to {plan.steps[-1].backend.label}, which is not counted. One "
            f"row in ten would add {dollars((cost := strong.packed().cost) and cost / 10)}."
        )
    elif len(votes) > 1:
        notes.append("Each tie adds one call, which is not counted.")
    return Preview(
        model=step.backend.label,
        rows=source.count(),
        asked=max(each.rows for each in counts),
        messages=[{"role": m.role, "content": m.text} for m in first.messages] if first else [],
        request=step.backend.body(first) if first else None,
        packed=packed,
        unpacked=sum((each.unpacked() for each in counts), Usage()),
        notes=[*source.notes, *notes, *count.notes()],
    )


def _distinct_unanswered(
    plan: Plan, step: Step, source: Source, store: AnswerStore
) -> Iterator[Rows]:
    chunks = Chunks(0, lambda: read_chunks(source, plan, plan.columns))
    with closing(KeyMap()) as seen:
        for rows in unanswered(plan, step, chunks, store, run=0):
            keys = [rows.keys[row] for row in rows.wanted]
            yield rows.without({key for key, n in zip(keys, seen.count(keys), strict=True) if n})


class _Count:
    """What a step would send for some rows, if every reply were whole."""

    def __init__(self, step: Step, options: Options) -> None:
        self._step, self._batch = step, options.batch
        self._sizer = sizer_for(step)
        if options.rpm:
            self._sizer.pack_whatever_it_costs()
        self.first: Request | None = None
        self.rows = self._calls = self._read = self._written = self._row_tokens = 0
        self._too_long = self._in_flight = 0
        context = step.backend.traits.context_tokens or math.inf
        self._longest_row = context - step.alone_overhead - step.output_tokens(1)

    def add(self, rows: Rows) -> None:
        step = self._step
        for pack in self._sizer.cut(rows):
            self.first = self.first or step.request(rows, pack)
            sizes = list(map(rows.tokens.__getitem__, pack))
            self._too_long += sum(size > self._longest_row for size in sizes)
            self._calls, self.rows = self._calls + 1, self.rows + len(pack)
            self._row_tokens += sum(sizes)
            self._read += step.input_tokens(len(pack), sum(sizes))
            self._written += step.output_tokens(len(pack))
            # A batch is cut before any reply is in. A live run learns of each pack a call later.
            if self._in_flight > 1 and not self._batch:
                self._sizer.assume_answered(self._in_flight)
            self._in_flight = len(pack)

    def packed(self) -> Usage:
        cached = self._step.cached_tokens(1 if self._calls == self.rows else 2)
        used = self._calls, self._read, self._written
        return estimated_usage(self._step.backend, *used, batch=self._batch, cached=cached)

    def unpacked(self) -> Usage:
        step, rows = self._step, self.rows
        used = rows, self._row_tokens + rows * step.alone_overhead, rows * step.output_tokens(1)
        return estimated_usage(step.backend, *used, batch=self._batch, cached=step.cached_tokens(1))

    def notes(self) -> Iterator[str]:
        step = self._step
        if self._too_long:
            yield (
                f"{counted(self._too_long, 'row')} may not fit the model's context of "
                f"{step.backend.traits.context_tokens:,} tokens, and would fail. To cut such rows, "
                'use too_long="truncate" (--too-long truncate).'
            )
        if (
            step.packs_only_to_save
            and step.rows_per_prompt == "auto"
            and self._calls == self.rows > 1
        ):
            yield "Rows would go one to a request, since packing them would cost more."


def _what_lines_save(lines: Usage, own: Usage) -> list[str]:
    theirs, ours = (lines.cost, own.cost) if own.cost else (_weight(lines), _weight(own))
    if not theirs or not ours or theirs > 0.95 * ours:
        return []
    price = f", {dollars(theirs)} in all" if own.cost else ""
    return [f'wire="lines" (--wire lines) would cost about {1 - theirs / ours:.0%} less{price}.']


def _shown(text: str) -> str:
    """Cut to a screen or two, with no character that a terminal would obey."""
    if (more := len(text) - _LONGEST_SHOWN) > 0:
        text = f"{text[:_LONGEST_SHOWN]}\n[and {more:,} more characters]"
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
