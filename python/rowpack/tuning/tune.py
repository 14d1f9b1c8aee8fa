"""Tuning from start to end: check the arguments, sample, say the cost, run the experiment."""

import asyncio
import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from rowpack.errors import ArgumentError, InputError
from rowpack.options import Options, TuneOptions
from rowpack.packing.step import Step
from rowpack.plan.plan import Plan, in_lines
from rowpack.plan.spec import Spec
from rowpack.plan.truth import Truth
from rowpack.quality.comparing import Comparer
from rowpack.quality.report import Tuning
from rowpack.run.runner import Runner
from rowpack.tables import Source
from rowpack.tuning.experiment import Experiment
from rowpack.tuning.sampling import SampledRow, Sampler, check_labels
from rowpack.tuning.schedule import Schedule

SAMPLE, SIZES = 512, (2, 4, 8, 16, 32, 64)
# A small model on a CPU takes a second or two for each row.
_SMALL_SAMPLE, _SMALL_SIZES = 96, (2, 4, 8, 16)
# Under a low `max_cost`. Smaller packs cost most, and larger ones need a large sample.
_FEW_SIZES = (8, 16)
#: With fewer rows, even perfect agreement does not let a size be picked.
_SMALLEST_SAMPLE = 48
#: Of `max_cost`, what a tuning plans to spend. The rest is for retries and a wrong estimate.
_PLANNED_SHARE = 0.85


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def tune(
    spec: Spec,
    source: Source,
    design: TuneOptions,
    options: Options,
    announce: Callable[[str], None] | None = None,
) -> Tuning:
    """`announce` is told the cost. By default that goes to stderr, unless progress is off."""
    with Runner.open(spec, source, options) as runner:
        plan, rows = runner.plan, runner.source.count
        if plan.why_unpackable:
            raise ArgumentError(
                f"These rows cannot be packed, so there is no size to tune: {plan.why_unpackable}."
            )
        comparer = Comparer(plan.answer_type, spec.layout, design.compare)
        schedule, notes = _schedule(runner, comparer, design)
        runner.notes.add(*source.notes)
        seeks_largest = bool(options.rpm) or not plan.backend.is_billed
        experiment = Experiment(runner, comparer, design.tolerance, schedule, notes, seeks_largest)
        if announce or options.progress is not False:
            (announce or _to_stderr)(experiment.forecast())
        try:
            experiment.check_budget(options.max_cost)
            runner.begin()
            async with runner.asking():
                await experiment.run()
        except (Exception, asyncio.CancelledError) as error:
            error.partial = experiment.result(rows(), finished=False)  # type: ignore[union-attr]
            raise
        result = experiment.result(rows(), finished=True)
        runner.file.runs.end(runner.run, "finished")
        return result


def _schedule(
    runner: Runner, comparer: Comparer, design: TuneOptions
) -> tuple[Schedule, list[str]]:
    """What to ask, and notes on it."""
    plan = runner.plan
    given = (design.truth, comparer.fields, runner.source, plan.answer_type.equality)
    truth = None if design.truth is None else Truth(*given)
    seed = plan.job.seed if design.seed is None else design.seed
    chunks = runner.chunks(list(truth.columns.values()) if truth else ())
    sampler, by_wire = Sampler(plan, chunks, truth, seed), _steps_by_wire(plan)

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

    usual = (_SMALL_SAMPLE, _SMALL_SIZES) if plan.backend.traits.small else (SAMPLE, SIZES)
    count, sizes = design.sample or usual[0], list(design.sizes or usual[1])
    schedule = scheduled(count, sizes)
    labels = [] if design.compare else [row.labels for row in schedule.sample]
    notes = check_labels(labels, plan.known.settings, comparer)
    if untried := [size for size in sizes if size > schedule.packed[-1].size]:
        notes.append(f"The sample has too few rows to fill a pack of {untried[0]}.")
    planned = _PLANNED_SHARE * (runner.options.max_cost or math.inf)
    if design.sample is None and schedule.cost > planned:
        return within(planned), [*notes, "The tuning was kept small to fit max_cost."]
    return schedule, notes


def _steps_by_wire(plan: Plan) -> list[Step]:
    """The job's first step in each wire that it might use, the cheapest first."""
    step = plan.steps[0]
    # A trial of one wire must not end in another.
    usual = replace(step, wires=step.safer_wires or step.wires, safer_wires=None)
    lines = in_lines(plan.spec, usual)
    return [lines, usual] if lines else [usual]


def _too_few_rows(sample: list[SampledRow], size: int, has_truth: bool) -> InputError:
    owners = Counter(row.owner for row in sample)
    kind = " with a label in truth" if has_truth else ""
    kind += " under one value of group_by" if len(owners) > 1 else ""
    return InputError(
        f"Tuning needs {size} different rows{kind} to fill a pack, and the sample has "
        f"{max(owners.values(), default=0)}. A few hundred rows give a clear result."
    )
