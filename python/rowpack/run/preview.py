"""What a run would send and spend, if every reply were whole."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from rowpack.exchange import Request, Tokens
from rowpack.options import Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.sizing import sizer_for
from rowpack.packing.step import CHECKS, Step
from rowpack.quality.display import as_html, folded, spend_grid
from rowpack.run.savings import Comparison, estimated_usage
from rowpack.store.scratch import KeyMap
from rowpack.usage import Usage, counted, dollars

_LONGEST_SHOWN = 6000
_THOUGHT = 50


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
    #: Whether the model thinks before it answers, so that the costs are only the least.
    thinks: bool = False

    def __str__(self) -> str:
        return "\n".join([*self._estimate_lines(), *self.notes, *self._request_lines()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        spend = spend_grid({"packed": self.packed, "unpacked": self.unpacked})
        title, *messages = [*self._request_lines()] or [""]
        request = title and folded(title.strip("\n:"), "\n".join(messages).strip())
        return as_html(next(self._estimate_lines()), spend, *self._savings(), *self.notes, request)

    def _savings(self) -> list[str]:
        packs = self.packed.calls < self.unpacked.calls
        return Comparison(self.packed, self.unpacked).lines() if packs else []

    def _request_lines(self) -> Iterator[str]:
        if self.messages:
            yield f"\nThe first request to {self.model}:"
        for message in self.messages:
            yield f"\n--- {message['role']} ---\n{_shown(message['content'])}"

    def _estimate_lines(self) -> Iterator[str]:
        fewer = f", {self.asked:,} to ask" if self.asked != self.rows else ""
        price = f"{'More than' if self.thinks else 'About'} {dollars(self.packed.cost)}"
        price = "No price is known" if self.packed.cost is None else price
        yield f"{price} for {counted(self.rows, 'row')}{fewer}. Nothing was sent."
        yield f"{'':10}{'calls':>12}{'input tokens':>16}{'output tokens':>16}{'cost':>12}"
        for name, usage in (("packed", self.packed), ("unpacked", self.unpacked)):
            tokens = f"{usage.input_tokens:>16,}{usage.output_tokens:>16,}"
            yield f"{name:10}{usage.calls:>12,}{tokens}{dollars(usage.cost):>12}"
        yield from self._savings()


class Estimates:
    """Adds up what the stages say that they would ask."""

    def __init__(self, unanswered: Callable[[Step, Chunks], Chunks], options: Options) -> None:
        self._unanswered, self._options = unanswered, options
        self._counts: list[_Count] = []
        self._notes: list[str] = []

    def note(self, text: str) -> None:
        self._notes.append(text)

    def count(self, step: Step, chunks: Chunks) -> None:
        self._counts.append(self._count(step, chunks))

    def usage_if(self, step: Step, chunks: Chunks) -> Usage:
        return self._count(step, chunks).packed()

    def preview(self, step: Step, rows: int, notes: list[str]) -> Preview:
        """`step` is the job's own."""
        counts = self._counts
        first = next(filter(None, (each.first for each in counts)), None)
        return Preview(
            model=step.backend.label,
            rows=rows,
            asked=max(each.rows for each in counts),
            messages=[{"role": m.role, "content": m.text} for m in first.messages] if first else [],
            request=step.backend.body(first) if first else None,
            packed=sum((each.packed() for each in counts), Usage()),
            unpacked=sum((each.unpacked() for each in counts if not each.is_check), Usage()),
            notes=[*notes, *self._notes, *counts[0].notes()],
            thinks=step.backend.traits.thinks and first is not None,
        )

    def _count(self, step: Step, chunks: Chunks) -> "_Count":
        count = _Count(step, self._options)
        with closing(KeyMap()) as seen:
            for rows in self._unanswered(step, chunks):
                keys = [rows.keys[row] for row in rows.wanted]
                repeats = zip(keys, seen.count(keys), strict=True)
                count.add(rows.without({key for key, earlier in repeats if earlier}))
        return count


class _Count:
    """What a step would send for some rows, if every reply were whole."""

    def __init__(self, step: Step, options: Options) -> None:
        self._step, self._batch = step, options.batch
        self._sizer, self.is_check = sizer_for(step), step.billed_to == CHECKS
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
        if step.backend.traits.thinks and self.rows:
            each = step.backend.cost(Tokens(output=_THOUGHT, reasoning=_THOUGHT), batch=self._batch)
            more = (
                f": {_THOUGHT} tokens a row would add {dollars(each * self.rows)}" if each else ""
            )
            yield (
                f"{step.backend.label} thinks before it answers, which is not counted{more}. "
                "Run a sample to measure it, or turn it off with extra (--extra)."
            )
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


def _shown(text: str) -> str:
    """Cut to a screen or two, with no character that a terminal would obey."""
    if (more := len(text) - _LONGEST_SHOWN) > 0:
        text = f"{text[:_LONGEST_SHOWN]}\n[and {more:,} more characters]"
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
