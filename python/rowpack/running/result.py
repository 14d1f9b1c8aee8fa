"""What a run gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rowpack.running.answers import Count
from rowpack.running.savings import Comparison
from rowpack.usage import Usage


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A finished run, a pending batch, or a stopped run's `.partial`. Print it for a summary."""

    #: The kind of table that came in, with the new columns. None if the run had an `output`.
    table: Any
    #: What this run spent. Answers from the store cost nothing.
    usage: Usage
    #: True while a provider's batch is still out. The same call again collects it.
    pending: bool
    #: The store's path, if the run kept one.
    store: Path | None
    #: The audit's result, if one was asked for.
    audit: Any
    #: What the run decided that you should know.
    notes: list[str]
    _count: Count
    _comparison: Comparison | None = field(default=None)

    @property
    def rows(self) -> int:
        return self._count.rows

    @property
    def answered(self) -> int:
        return self._count.answered

    @property
    def failed(self) -> int:
        return self._count.failed

    @property
    def failures(self) -> dict[str, int]:
        """Failed rows by reason."""
        return dict(self._count.failures.most_common())

    def __str__(self) -> str:
        lines = [*self._count.lines(), f"{self.usage}."]
        if self._comparison:
            lines += self._comparison.lines()
        if self.audit is not None:
            lines.append(str(self.audit))
        return "\n".join(lines)

    def __repr__(self) -> str:
        state = "pending, " if self.pending else ""
        return f"<Run: {state}{self._count.lines()[0]} {self.usage}>"
