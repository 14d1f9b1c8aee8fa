"""What tuning gives back, and how it reads."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from rowpack.quality.evidence import Disagreement, Tally
from rowpack.quality.trials import Trial, open_question, pick, rows_needed
from rowpack.quality.wording import summary
from rowpack.running.options import PathLike
from rowpack.usage import Usage

if TYPE_CHECKING:
    from rowpack.quality.page import Report

# With no tolerance at all, no sample would do.
_FINEST_TOLERANCE = 0.005


@dataclass(frozen=True, repr=False)
class Tuning:
    """A pack size, and the evidence for it. Print it, show it in a notebook, or `save` it."""

    model: str
    table_rows: int
    #: The number of rows that were asked.
    sample: int
    tolerance: float
    #: One for each size that was tried, from size 1 up.
    trials: list[Trial]
    #: Up to 200 rows whose answer changed in a pack.
    disagreements: list[Disagreement]
    #: Answers that could not be had, by reason.
    failures: dict[str, int]
    #: What this tuning spent. Answers from the store cost nothing.
    usage: Usage
    #: False for the `.partial` of an error.
    finished: bool
    notes: list[str]
    _tallies: list[Tally]
    #: What all the job's tunings spent, the store's earlier ones too.
    _total: Usage

    @property
    def rows_per_prompt(self) -> int:
        """The largest size whose loss is within the tolerance; 1 if there is none."""
        return pick(self.trials).size if self.trials else 1

    @property
    def conclusive(self) -> bool:
        """False when a larger sample, or the sizes not yet tried, might give another pick."""
        return self.finished and self.rows_needed is None

    @property
    def rows_needed(self) -> int | None:
        """About how large a sample would settle it, if this one is too small."""
        if not self.trials or (trial := open_question(self.trials)) is None:
            return None
        return rows_needed(trial, max(self.tolerance, _FINEST_TOLERANCE), self.sample)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain JSON values."""
        names = ("rows_per_prompt", "conclusive", "rows_needed")
        public = {name: value for name, value in asdict(self).items() if name[0] != "_"}
        return {name: getattr(self, name) for name in names} | public

    def save(self, path: PathLike) -> None:
        """Write one HTML page that needs no network."""
        self._report().save(path)

    def __str__(self) -> str:
        return summary(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _report(self) -> "Report":
        from rowpack.quality.page import Report

        return Report(self.model, self, None, {"tune": self._total})
