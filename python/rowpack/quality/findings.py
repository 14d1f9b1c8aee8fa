"""What a tuning found, as values and as sentences for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rowpack.quality.evidence import Disagreement, Tally, in_points
from rowpack.quality.trials import Trial, open_question, pick, rows_needed
from rowpack.usage import Usage, counted, dollars

# With no tolerance at all, no sample would do.
_FINEST_TOLERANCE = 0.005


@dataclass(frozen=True, repr=False)
class Findings:
    """A `Tuning`, less the page, which is built from this."""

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
    #: Requests are the limit, or there is no bill: the largest pack wins, and not the cheapest.
    _seeks_largest: bool = True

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

    def __str__(self) -> str:
        return summary(self)

    __repr__ = __str__


def summary(tuning: Findings) -> str:
    parts = [
        f"Tuned {tuning.model} on {tuning.sample:,} of {counted(tuning.table_rows, 'row')}.",
        _aligned(size_cells(tuning.trials)),
        _aligned(field_cells(tuning.trials)),
        "\n".join([*advice(tuning), f"Spent: {tuning.usage}."]),
    ]
    return "\n\n".join(filter(None, parts))


def size_cells(trials: Sequence[Trial]) -> list[list[str]]:
    """Headings, then a line for each size. A column with nothing in it is left out."""
    lines = [_cells(trial) for trial in trials]
    names = [name for name in lines[0] if any(line[name] for line in lines)] if lines else []
    return [names, *([line[name] for name in names] for line in lines)]


def field_cells(trials: Sequence[Trial]) -> list[list[str]]:
    """Headings, then a line for each field, if there are several."""
    if len(trials) < 2 or len(trials[0].fields) < 2:
        return []
    single, *packed = trials
    return [
        ["field", "noise", *(f"loss at {trial.size}" for trial in packed)],
        *(
            [
                name,
                f"{1 - alone.agreement.value:.1%}",
                *(in_points(trial.fields[name].loss).split()[0] for trial in packed),
            ]
            for name, alone in single.fields.items()
        ),
    ]


def advice(tuning: Findings) -> Iterator[str]:
    if len(tuning.trials) < 2:
        yield "Tuning stopped before any pack size was judged."
        return
    picked, allowed = pick(tuning.trials), f"the tolerance of {100 * tuning.tolerance:g} points"
    if picked.size == 1:
        yield f"Use rows_per_prompt=1: no pack size was shown to be within {allowed}."
    else:
        yield f"Use rows_per_prompt={picked.size}, the largest size with a loss within {allowed}."
    yield from _doubt(tuning)
    yield from _limit(tuning)
    if picked.size > 1:
        yield _saving(picked, tuning.trials[0])
    yield from tuning.notes


def _doubt(tuning: Findings) -> Iterator[str]:
    if (trial := open_question(tuning.trials)) and (needed := tuning.rows_needed):
        cure = f"sample={needed}" if needed <= tuning.table_rows else "more than the table has"
        yield (
            f"The sample is too small to tell for sure: packs of {trial.size} may lose up to "
            f"{100 * trial.loss.high:.1f} points. About {needed:,} rows would do ({cure})."
        )


def _limit(tuning: Findings) -> Iterator[str]:
    last = tuning.trials[-1]
    if last.finding == "worse":
        where = f" in {last.worst_field}" if len(last.fields) > 1 else ""
        yield f"Packs of {last.size} are clearly worse{where}, by {in_points(last.loss)} points."
    elif last.finding == "breaks":
        yield f"Packs of {last.size} break: {last.recovered:.0%} of their rows were asked again."
    elif not tuning.finished:
        yield f"Tuning stopped early, so sizes above {last.size} were not judged."


def _saving(picked: Trial, single: Trial) -> str:
    if picked.cost is not None and single.cost:
        ratio, what = picked.cost / single.cost, "cost"
    else:
        packed, alone = (each.input_tokens + each.output_tokens for each in (picked, single))
        if not alone:
            return "The provider reported no token counts, so the saving is unknown."
        ratio, what = packed / alone, "tokens"
    if ratio <= 1:
        return (
            f"Against one row per call, packs of {picked.size} save {1 - ratio:.0%} of the {what}."
        )
    return (
        f"Packing costs more than it saves here: packs of {picked.size} add {ratio - 1:.0%} to the "
        f"{what}. Unless requests are your limit, use rows_per_prompt=1."
    )


def _cells(trial: Trial) -> dict[str, str]:
    is_packed = trial.size > 1
    start, end = trial.by_position[0].agreement, trial.by_position[-1].agreement
    return {
        "size": str(trial.size),
        "agreement": f"{trial.agreement.value:.1%}" if trial.accuracy else str(trial.agreement),
        "accuracy": str(trial.accuracy or ""),
        "loss, points": in_points(trial.loss) if is_packed else "",
        "start/end": f"{start.value:.0%}/{end.value:.0%}" if is_packed else "",
        "recovered": f"{trial.recovered:.0%}",
        "failed": f"{trial.failed:.1%}" if trial.failed else "",
        "tokens/row": f"{trial.input_tokens:,.0f}+{trial.output_tokens:,.0f}",
        "1,000 rows": dollars(1000 * trial.cost) if trial.cost else "",
        "finding": trial.finding,
    }


def _aligned(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
