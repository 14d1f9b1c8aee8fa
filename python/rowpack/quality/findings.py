"""What a tuning found, as values and as sentences for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from rowpack.quality.evidence import Disagreement, Frequencies, in_points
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
    #: Single rows, then each size that was tried, wire by wire.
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
    tallies: list[Frequencies]
    #: What all the job's tunings spent, the store's earlier ones too.
    total: Usage
    #: Requests are the limit, or there is no bill: the largest pack wins, and not the cheapest.
    seeks_largest: bool = True

    @property
    def rows_per_prompt(self) -> int:
        """The size of the cheapest trial whose loss is within the tolerance. It may be 1."""
        return self.picked.size if self.trials else 1

    @property
    def wire(self) -> Literal["auto", "tags", "lines"]:
        """The `wire` to use with that size."""
        match self.trials and self.picked.wire:
            case "tags":
                return "tags"
            case "lines":
                return "lines"
        return "auto"

    @property
    def picked(self) -> Trial:
        return pick(self.trials, self.seeks_largest)

    @property
    def doubted(self) -> Trial | None:
        return open_question(self.trials, self.seeks_largest) if self.trials else None

    @property
    def conclusive(self) -> bool:
        """False when a larger sample, or the sizes not yet tried, might give another pick."""
        return self.finished and self.rows_needed is None

    @property
    def rows_needed(self) -> int | None:
        """About how large a sample would settle it, if this one is too small."""
        if (trial := self.doubted) is None:
            return None
        return rows_needed(trial, max(self.tolerance, _FINEST_TOLERANCE), self.sample)

    def title(self, trial: Trial) -> str:
        """Its size, and its wire if several were tried."""
        is_one_wire = len({each.wire for each in self.trials[1:]}) < 2
        return (
            f"{trial.size} as {trial.wire}" if trial.wire and not is_one_wire else str(trial.size)
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain JSON values."""
        names = ("rows_per_prompt", "wire", "conclusive", "rows_needed")
        public = {name: value for name, value in asdict(self).items() if name[0] != "_"}
        return {name: getattr(self, name) for name in names} | public

    def __str__(self) -> str:
        parts = filter(None, summary_parts(self))
        return "\n\n".join(part if isinstance(part, str) else _aligned(part) for part in parts)

    __repr__ = __str__


def summary_parts(tuning: Findings) -> tuple[str, list[list[str]], list[list[str]], str]:
    """For a notebook, or a terminal of 80 columns. The page has the other figures."""
    trials = tuning.trials
    score = "accuracy" if trials and trials[0].accuracy else "agreement"
    price = "1,000 rows" if any(trial.cost for trial in trials) else "tokens/row"
    brief = ("size", "wire", score, "loss, points", "retried", price, "finding")
    # Of many trials, those that say most of a field: the pick, and the one that lost most.
    worst = max(trials, key=lambda trial: trial.loss.value, default=None)
    telling = [t for t in trials if t.size == 1 or t is worst or t is tuning.picked]
    return (
        f"Tuned {tuning.model} on {tuning.sample:,} of {counted(tuning.table_rows, 'row')}.",
        size_cells(trials, brief),
        field_cells(tuning, telling if len(telling) > 1 else trials[:2]),
        "\n".join([*advice(tuning), f"Spent: {tuning.usage}."]),
    )


def size_cells(trials: Sequence[Trial], only: Sequence[str] = ()) -> list[list[str]]:
    """Headings, then a line for each trial. A column with nothing in it is left out."""
    lines = [_cells(trial, intervals=not only) for trial in trials]
    names = [n for n in only or lines[0] if any(line[n] for line in lines)]
    return [names, *([line[name] for name in names] for line in lines)]


def field_cells(tuning: Findings, trials: Sequence[Trial]) -> list[list[str]]:
    """Headings, then a line for each field, if there are several."""
    if len(trials) < 2 or len(trials[0].fields) < 2:
        return []
    single, *packed = trials
    return [
        ["field", "noise", *(f"loss at {tuning.title(trial)}" for trial in packed)],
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
    yield from _recommendation(tuning)
    yield from _doubt(tuning)
    yield from _limits(tuning)
    yield from tuning.notes


def _recommendation(tuning: Findings) -> Iterator[str]:
    picked, (single, *packed) = tuning.picked, tuning.trials
    allowed = f"the tolerance of {100 * tuning.tolerance:g} points"
    wire = "" if tuning.wire == "auto" else f' and wire="{tuning.wire}"'
    yield f"Use rows_per_prompt={picked.size}{wire}."
    if picked is single:
        if any(trial.passes for trial in packed):
            yield f"No pack that is within {allowed} costs less."
        else:
            yield f"No pack was shown to be within {allowed}."
        return
    best = "largest size" if tuning.seeks_largest else "cheapest way"
    yield f"It is the {best} with a loss within {allowed}."
    if not single.expense:
        yield "The provider reported no token counts, so the saving is unknown."
    elif (saved := 1 - picked.expense / single.expense) >= 0:
        what = "the cost" if single.cost else "the tokens, weighted"
        yield f"Against one row per call, packs of {picked.size} save {saved:.0%} of {what}."


def _doubt(tuning: Findings) -> Iterator[str]:
    if (trial := tuning.doubted) and (needed := tuning.rows_needed):
        cure = f"sample={needed}" if needed <= tuning.table_rows else "more than the table has"
        yield f"Packs of {tuning.title(trial)} may lose up to {100 * trial.loss.high:.1f} points."
        yield f"The sample is too small to tell. About {needed:,} rows would do ({cure})."


def _limits(tuning: Findings) -> Iterator[str]:
    for trial in tuning.trials:
        packs = f"Packs of {tuning.title(trial)}"
        if trial.finding == "worse":
            where = f" in {trial.worst_field}" if len(trial.fields) > 1 else ""
            yield f"{packs} are clearly worse{where}, by {in_points(trial.loss)} points."
        elif trial.finding == "breaks":
            yield f"{packs} break: {trial.recovered:.0%} of their rows were asked again."
    if not tuning.finished:
        yield f"Tuning stopped early, after packs of {tuning.title(tuning.trials[-1])}."


def _cells(trial: Trial, *, intervals: bool) -> dict[str, str]:
    is_packed = trial.size > 1
    start, end = trial.by_position[0].agreement, trial.by_position[-1].agreement
    main = trial.accuracy or trial.agreement
    score = str(main) if intervals else f"{main.value:.1%}"
    return {
        "size": str(trial.size),
        "wire": trial.wire or "",
        "agreement": f"{trial.agreement.value:.1%}" if trial.accuracy else score,
        "accuracy": score if trial.accuracy else "",
        "loss, points": in_points(trial.loss) if is_packed else "",
        "start/end": f"{start.value:.0%}/{end.value:.0%}" if is_packed else "",
        "retried": f"{trial.recovered:.0%}",
        "failed": f"{trial.failed:.1%}" if trial.failed else "",
        "tokens/row": f"{trial.input_tokens:,.0f}+{trial.output_tokens:,.0f}",
        "1,000 rows": dollars(1000 * trial.cost) if trial.cost else "",
        "finding": trial.finding,
    }


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
