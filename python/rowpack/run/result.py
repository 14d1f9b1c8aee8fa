"""What a run gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from rowpack.hints import TableKind
from rowpack.plan.answers import RowCounts
from rowpack.quality.display import as_html, spend_grid
from rowpack.run.savings import Comparison
from rowpack.stages.base import Finding
from rowpack.usage import Routine, Usage, counted


@dataclass(frozen=True, eq=False, repr=False)
class Run(Generic[TableKind]):
    """A finished run, a pending batch, or a stopped run's `.partial`. Print it for a summary."""

    #: The kind of table that came in, with the new columns. None if the run had an `output`.
    table: TableKind
    #: What this run spent. Answers from the store cost nothing.
    usage: Usage
    #: True while a provider's batch is still out. The same call again collects it.
    pending: bool
    #: The store's path, if the run kept one.
    store: Path | None
    #: What the run decided that you should know.
    notes: list[str]
    counts: RowCounts
    #: What each stage concluded, by its name.
    findings: dict[str, Finding] = field(default_factory=dict)
    comparison: Comparison | None = None
    #: Requests that were repeated, and rows that were asked again, by reason.
    retries: int = 0
    asked_again: dict[str, int] = field(default_factory=dict)
    #: Whether some of the input's files could not be read as a table.
    lacks_files: bool = False
    #: It differs from `failed` where the output has other rows than were asked, as with `combine`.
    failed_in_output: int = 0
    #: The dollars of `usage.cost` that went on thinking, where that is known.
    thinking_cost: float | None = None

    @property
    def audit(self) -> Any:
        """The `Audit`, if one was asked for."""
        return self._found("audit")

    @property
    def scores(self) -> Any:
        """With a truth or a review: the `Scores`, or for an answer with fields, a dict of them."""
        return self._found("scores")

    @property
    def student(self) -> Any:
        """With a student: the share `paid` for, the share `promised`, and recall `by_label`."""
        return self._found("student")

    def _found(self, stage: str) -> Any:
        return self.findings[stage].value if stage in self.findings else None

    @property
    def rows(self) -> int:
        return self.counts.rows

    @property
    def answered(self) -> int:
        return self.counts.answered

    @property
    def failed(self) -> int:
        return self.counts.failed

    @property
    def failures(self) -> dict[str, int]:
        """Failed rows by reason."""
        return dict(self.counts.failures.most_common())

    def __str__(self) -> str:
        return "\n".join([*(n for n in self.notes if isinstance(n, Routine)), self.outcome()])

    def outcome(self) -> str:
        """The summary without any note, for whoever has shown those already."""
        lines = [*self.counts.lines(), f"{self.usage}."]
        if self.thinking_cost and self.usage.cost:
            share = min(self.thinking_cost / self.usage.cost, 1)
            lines.append(f"Thinking was {share:.0%} of the cost.")
        if self.asked_again:
            reasons = ", ".join(f"{count:,} {why}" for why, count in self.asked_again.items())
            lines.append(
                f"Asked again: {counted(sum(self.asked_again.values()), 'row')} ({reasons})."
            )
        if self.retries:
            lines.append(f"{counted(self.retries, 'request')} had to be repeated.")
        if self.comparison:
            lines += self.comparison.lines()
        lines += [line for finding in self.findings.values() for line in finding.lines]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        headline, *lines = (line for line in self.outcome().split("\n") if line != f"{self.usage}.")
        state = "Pending. " if self.pending else ""
        return as_html(state + headline, spend_grid({"This run": self.usage}), *lines, *self.notes)

    def __repr__(self) -> str:
        state = "pending, " if self.pending else ""
        return f"<Run: {state}{self.counts.lines()[0]} {self.usage}>"


def table_or_run(run: Run) -> Any:
    """What `mutate` and `ask` return."""
    return run if run.pending or run.table is None else run.table
