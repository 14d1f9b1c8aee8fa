"""What a run would send and spend, and what packing saves against asking each row alone."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from rowpack.exchange import Backend, Reply, Request, Tokens, estimate_tokens
from rowpack.packing.rows import Pack, Rows, Verdict
from rowpack.packing.sizing import sizer_for
from rowpack.packing.step import Step
from rowpack.providers.batches import batch_api
from rowpack.running.columns import Columns
from rowpack.running.loading import read_chunks, with_wanted
from rowpack.running.plan import Plan
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import SKIPPED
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
        spent = packed.input_tokens + packed.output_tokens
        return spent > unpacked.input_tokens + unpacked.output_tokens

    def lines(self) -> list[str]:
        packed, unpacked = self.packed, self.unpacked
        parts = [
            _change(packed.input_tokens, unpacked.input_tokens, "input tokens"),
            _change(packed.output_tokens, unpacked.output_tokens, "output tokens"),
        ]
        price = f", {dollars(unpacked.cost)}" if unpacked.cost else ""
        lines = [
            f"Against one row per call ({unpacked.calls:,} calls{price}), packing "
            f"{parts[0]} and {parts[1]}."
        ]
        if self.is_a_loss:
            lines.append(
                "Packing costs more than it saves here: each row's tags outweigh the shared "
                "instruction. Unless requests are your limit, use rows_per_prompt=1."
            )
        return lines


def _change(packed: int, unpacked: int, what: str) -> str:
    saved = unpacked - packed
    share = f" ({abs(saved) / unpacked:.0%})" if unpacked else ""
    return f"{'saves' if saved >= 0 else 'adds'} about {abs(saved):,} {what}{share}"


def estimated_usage(
    backend: Backend, calls: int, read: float, written: float, *, batch: bool, thought: int = 0
) -> Usage:
    """Priced by the average call, since some tariffs rise with a request's length."""
    per_call = max(calls, 1)
    # Priced at both whole numbers around the average, so that short answers do not round away.
    low = Tokens(int(read / per_call), int(written / per_call))
    steps = [low, low + Tokens(input=1), low + Tokens(output=1)]
    base, more_in, more_out = (backend.cost(tokens, batch=batch) for tokens in steps)
    cost = None
    if base is not None and more_in is not None and more_out is not None:
        cost = base * calls + (more_in - base) * (read - low.input * calls)
        cost += (more_out - base) * (written - low.output * calls)
    return Usage(calls, round(read), round(written), 0, thought, cost)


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
        self._sent += self._step.sent_tokens(request, len(pack.rows))
        self._sent_alone += sum(map(rows.tokens.__getitem__, decided))
        answers = estimate_tokens("".join([v for v in verdicts if type(v) is str])) + len(decided)
        self._replied_alone += answers
        self._replied += self._step.replied_tokens(reply.text, len(pack.rows))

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
        )
        return Comparison(real, unpacked)


@dataclass(frozen=True, repr=False)
class Preview:
    """Estimates at four characters a token, with no retries or thinking. Print it to read it."""

    model: str
    rows: int
    #: The rows that would be asked: equal rows count once, and skipped ones not at all.
    asked: int
    #: The first request's messages, each a role and its content.
    messages: list[dict[str, str]]
    #: The first request's body, as the provider would get it.
    request: dict[str, Any] | None
    packed: Usage
    unpacked: Usage
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*self._request_lines(), *self._estimate_lines(), *self.notes])

    __repr__ = __str__

    def _request_lines(self) -> Iterator[str]:
        if self.messages:
            yield f"The first request to {self.model}:"
        for message in self.messages:
            yield f"\n--- {message['role']} ---\n{_shown(message['content'])}"

    def _estimate_lines(self) -> Iterator[str]:
        fewer = f", {self.asked:,} to ask" if self.asked != self.rows else ""
        yield f"\nEstimate for {counted(self.rows, 'row')}{fewer}. Nothing was sent."
        yield f"{'':10}{'calls':>12}{'input tokens':>16}{'output tokens':>16}{'cost':>12}"
        for name, usage in (("packed", self.packed), ("unpacked", self.unpacked)):
            tokens = f"{usage.input_tokens:>16,}{usage.output_tokens:>16,}"
            yield f"{name:10}{usage.calls:>12,}{tokens}{dollars(usage.cost):>12}"
        if self.packed.calls < self.unpacked.calls:
            yield from Comparison(self.packed, self.unpacked).lines()


def preview(plan: Plan, source: Source, batch: bool = False) -> Preview:
    step = plan.steps[0]
    notes = Columns(plan.job._layout(), plan.answer_type, source.names).notes + plan.notes
    if batch:
        batch_api(step.backend)
    sizer = sizer_for(step)
    first: Request | None = None
    calls = asked = read = written = row_tokens = 0
    for rows in _distinct_rows(plan, source):
        for pack in sizer.cut(rows):
            first = first or step.request(rows, pack)
            tokens = sum(map(rows.tokens.__getitem__, pack))
            calls, asked, row_tokens = calls + 1, asked + len(pack), row_tokens + tokens
            read += step.input_tokens(len(pack), tokens)
            written += step.output_tokens(len(pack))
    alone = (row_tokens + asked * step.alone_overhead, asked * step.output_tokens(1))
    return Preview(
        model=step.backend.label,
        rows=source.count(),
        asked=asked,
        messages=[{"role": m.role, "content": m.text} for m in first.messages] if first else [],
        request=step.backend.body(first) if first else None,
        packed=estimated_usage(step.backend, calls, read, written, batch=batch),
        unpacked=estimated_usage(step.backend, asked, *alone, batch=batch),
        notes=[*source.notes, *notes],
    )


def _distinct_rows(plan: Plan, source: Source) -> Iterator[Rows]:
    with closing(KeyMap()) as seen:
        for rows in read_chunks(source, plan, plan.columns):
            counts = enumerate(seen.count(rows.keys))
            yield with_wanted(
                plan, rows, [r for r, n in counts if not n and rows.keys[r] != SKIPPED]
            )


def _shown(text: str) -> str:
    """Cut to a screen or two, with no character that a terminal would obey."""
    if (more := len(text) - _LONGEST_SHOWN) > 0:
        text = f"{text[:_LONGEST_SHOWN]}\n[and {more:,} more characters]"
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
