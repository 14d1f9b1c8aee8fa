"""What a run would send and spend, worked out with nothing sent."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from rowpack.exchange import Request
from rowpack.providers.batches import batch_api
from rowpack.running.layout import Columns
from rowpack.running.roster import Occurrences, read_chunks
from rowpack.running.savings import Comparison, estimated_usage
from rowpack.running.spec import Spec
from rowpack.running.store.records import SKIPPED
from rowpack.running.task import Task
from rowpack.running.windows import Window, window_of
from rowpack.tables import Source
from rowpack.usage import Usage, counted, dollars

_LONGEST_SHOWN = 6000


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


def preview(spec: Spec, source: Source, batch: bool = False) -> Preview:
    task = Task(spec, source)
    notes = Columns(task.layout(), task.format, source.names).notes
    if batch:
        batch_api(task.backend)
    step, sizer = task.step, task.sizer()
    first: Request | None = None
    calls = asked = read = written = row_tokens = 0
    for window in _windows(task, source):
        for rows in sizer.cut(replace(window.sheet, groups=window.groups)):
            first = first or step.request(window.sheet, rows)
            tokens = sum(map(window.sheet.tokens.__getitem__, rows))
            calls, asked, row_tokens = calls + 1, asked + len(rows), row_tokens + tokens
            read += step.input_tokens(len(rows), tokens)
            written += step.output_tokens(len(rows))
    alone = (row_tokens + asked * step.alone_overhead, asked * step.output_tokens(1))
    if task.why_unpackable:
        notes.append(f"Rows go one to a request: {task.why_unpackable}.")
    return Preview(
        model=task.backend.label,
        rows=source.count(),
        asked=asked,
        messages=[{"role": m.role, "content": m.text} for m in first.messages] if first else [],
        request=task.backend.body(first) if first else None,
        packed=estimated_usage(task.backend, calls, read, written, batch=batch),
        unpacked=estimated_usage(task.backend, asked, *alone, batch=batch),
        notes=[*source.notes, *notes],
    )


def _windows(task: Task, source: Source) -> Iterator[Window]:
    with closing(Occurrences()) as seen:
        for chunk in read_chunks(task, source, task.columns):
            counts = enumerate(seen.count(chunk.keys))
            if rows := [row for row, count in counts if not count and chunk.keys[row] != SKIPPED]:
                yield window_of(task, chunk, rows)


def _shown(text: str) -> str:
    """Cut to a screen or two, with no character that a terminal would obey."""
    if (more := len(text) - _LONGEST_SHOWN) > 0:
        text = f"{text[:_LONGEST_SHOWN]}\n[and {more:,} more characters]"
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
