"""Tuning from start to end: check the arguments, sample, say the cost, run the experiment."""

import asyncio
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from rowpack.checks import amount, refuse_unknown, whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError, InputError
from rowpack.packing.step import Step
from rowpack.quality.comparing import Compare, Comparer
from rowpack.quality.experiment import Experiment, without_lines
from rowpack.quality.report import Tuning
from rowpack.quality.sampling import SampledRow, Sampler, Truth, check_labels
from rowpack.quality.schedule import Schedule
from rowpack.running.arguments import Options
from rowpack.running.loading import begin_run
from rowpack.running.plan import Plan, in_lines
from rowpack.running.reuse import as_stored_at
from rowpack.running.run import checked_limits, open_transport
from rowpack.running.transport import Notes
from rowpack.store.sqlite import open_store
from rowpack.tables import Source

SAMPLE, SIZES = 512, (2, 4, 8, 16, 32, 64)
# A small model on a CPU takes a second or two for each row.
_SMALL_SAMPLE, _SMALL_SIZES = 96, (2, 4, 8, 16)
# Under a low `max_cost`. Smaller packs cost most, and larger ones need a large sample.
_FEW_SIZES = (8, 16)
#: With fewer rows, even perfect agreement does not let a size be picked.
_SMALLEST_SAMPLE = 48
#: Of `max_cost`, what a tuning plans to spend. The rest is for retries and a wrong estimate.
_PLANNED_SHARE = 0.85
_OPTIONS = ("store", "concurrency", "rpm", "tpm", "retries", "max_cost", "progress", "read")


@dataclass(frozen=True, kw_only=True)
class Design:
    """The arguments of `Job.tune`, which documents them."""

    truth: Any = None
    sample: int | None = None
    sizes: Iterable[int] | None = None
    tolerance: float = 0.02
    compare: Compare = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("sample", 2), ("seed", 0)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(value, name, least))
        object.__setattr__(self, "tolerance", amount(self.tolerance, "tolerance", zero=True))
        if self.tolerance >= 1:
            raise ArgumentError(
                f"tolerance is a share, such as 0.02 for 2 points; not {self.tolerance:g}."
            )
        if self.sizes is not None:
            if isinstance(self.sizes, str) or not isinstance(self.sizes, Iterable):
                raise ArgumentTypeError("sizes is a list of pack sizes, such as [5, 10, 20].")
            sizes = {whole_number(size, "each of sizes") for size in self.sizes} - {1}
            if not sizes:
                raise ArgumentError("sizes needs a pack size of 2 or more.")
            object.__setattr__(self, "sizes", sorted(sizes))

    def extent(self, is_small_model: bool) -> tuple[int, list[int]]:
        """The sample's size and the pack sizes."""
        sample, sizes = (_SMALL_SAMPLE, _SMALL_SIZES) if is_small_model else (SAMPLE, SIZES)
        return self.sample or sample, list(self.sizes or sizes)


def split_arguments(given: Mapping[str, Any]) -> tuple[Design, Options]:
    own = [each.name for each in fields(Design)]
    refuse_unknown(given, [*own, *_OPTIONS], "Tuning")
    design = Design(**{name: given[name] for name in own if name in given})
    return design, Options(**{name: given[name] for name in _OPTIONS if name in given})


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def tune(
    plan: Plan,
    source: Source,
    design: Design,
    options: Options,
    announce: Callable[[str], None] | None = None,
) -> Tuning:
    """`announce` is told the cost. By default that goes to stderr, unless progress is off."""
    if plan.why_unpackable:
        raise ArgumentError(
            f"These rows cannot be packed, so there is no size to tune: {plan.why_unpackable}."
        )
    path, said = options.store_path(source.path), Notes(options.notify)
    plan = as_stored_at(plan, path)
    comparer = Comparer(plan.answer_type, plan.job._layout(), design.compare)
    truth = None if design.truth is None else Truth(design.truth, comparer.fields, source)
    seed = plan.job.seed if design.seed is None else design.seed
    sampler, by_wire = Sampler(plan, source, truth, seed), _steps_by_wire(plan)

    def scheduled(count: int, sizes: Sequence[int]) -> Schedule:
        sample = sampler.take(count, sizes[-1])
        schedule = Schedule.of(sample, by_wire, sizes, seed, len(comparer.fields))
        if not schedule.packed:
            raise _too_few_rows(sample, sizes[0], has_truth=truth is not None)
        return replace(schedule, may_skip=design.sizes is None)

    def within(planned: float) -> Schedule:
        """Fewer sizes, then fewer rows."""
        fewer = [size for size in _FEW_SIZES if size <= schedule.packed[-1].size]
        kept = list(design.sizes or fewer or sizes)
        whole = scheduled(count, kept).worthwhile()
        affordable = int(len(whole.sample) * planned / whole.cost)
        return scheduled(min(count, max(affordable, _SMALLEST_SAMPLE, kept[0])), kept).worthwhile()

    count, sizes = design.extent(plan.backend.traits.small)
    schedule = scheduled(count, sizes)
    labels = [] if design.compare else [row.labels for row in schedule.sample]
    notes = check_labels(labels, plan.settings, plan.job.into)
    if untried := [size for size in sizes if size > schedule.packed[-1].size]:
        notes.append(f"The sample has too few rows to fill a pack of {untried[0]}.")
    planned = _PLANNED_SHARE * (options.max_cost or math.inf)
    seeks_largest = bool(options.rpm) or callable(plan.job.model)
    spend_limits = checked_limits(plan, options, path)
    with open_store(path, write=True) as store:
        said.add(*source.notes)
        if earlier := without_lines(plan, store, schedule):
            schedule = earlier
            if len(by_wire) > 1:
                notes.append('This store was tuned in tags. For lines, tune with wire="lines".')
        elif design.sample is None and schedule.cost > planned:
            schedule = within(planned)
            notes.append("The tuning was kept small to fit max_cost.")
        experiment = Experiment(
            plan, store, comparer, design.tolerance, schedule, notes, seeks_largest
        )
        if announce or options.progress is not False:
            (announce or _to_stderr)(experiment.forecast())
        try:
            experiment.check_budget(options.max_cost)
            run = begin_run(plan, options, store, "tune")
            async with open_transport(plan, options, store, run, spend_limits, said) as transport:
                await experiment.run(transport)
        except (Exception, asyncio.CancelledError) as error:
            error.partial = experiment.result(source.count(), finished=False)  # type: ignore[union-attr]
            raise
        result = experiment.result(source.count(), finished=True)
        store.runs.end(run, "finished")
        return result


def _steps_by_wire(plan: Plan) -> list[Step]:
    """The job's first step in each wire that it might use, the cheapest first."""
    job, step = plan.job, plan.steps[0]
    # A trial of one wire must not end in another.
    usual = replace(step, wires=step.safer_wires or step.wires, safer_wires=None)
    lines = in_lines(job, usual) if job.wire == "auto" and not callable(job.model) else None
    return [lines, usual] if lines else [usual]


def _too_few_rows(sample: list[SampledRow], size: int, has_truth: bool) -> InputError:
    owners = Counter(row.owner for row in sample)
    kind = " with a label in truth" if has_truth else ""
    kind += " under one value of group_by" if len(owners) > 1 else ""
    return InputError(
        f"Tuning needs {size} different rows{kind} to fill a pack, and the sample has "
        f"{max(owners.values(), default=0)}. A few hundred rows give a clear result."
    )
