"""Tuning from start to end: check, sample, say the cost, run the experiment."""

import asyncio
import sys
from collections.abc import Callable

from rowpack.errors import ArgumentError, InputError
from rowpack.quality.comparing import Comparer
from rowpack.quality.design import Design
from rowpack.quality.experiment import Experiment
from rowpack.quality.sampling import Row, Sampler
from rowpack.quality.trials import plan_packs
from rowpack.quality.truth import Truth, check_labels
from rowpack.quality.tuning import Tuning
from rowpack.running.options import Options
from rowpack.running.session import open_session
from rowpack.running.spec import Spec
from rowpack.running.task import Task
from rowpack.tables import Source


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def tune(
    spec: Spec,
    source: Source,
    design: Design,
    options: Options,
    announce: Callable[[str], None] | None = None,
) -> Tuning:
    """`announce` is told the cost. By default that goes to stderr, unless progress is off."""
    task = Task(spec, source)
    if task.why_unpackable:
        raise ArgumentError(
            f"These rows cannot be packed, so there is no size to tune: {task.why_unpackable}."
        )
    comparer = Comparer(task.format, task.layout(), design.compare)
    truth = None if design.truth is None else Truth(design.truth, comparer.fields, source)
    count, sizes = design.extent(task.backend.traits.small)
    seed = spec.seed if design.seed is None else design.seed
    sample = Sampler(task, source, truth, seed).take(count, sizes[-1])
    notes = (
        [] if design.compare else check_labels([r.labels for r in sample], task.settings, spec.into)
    )
    plans = _plans(sample, sizes, seed, has_truth=truth is not None)
    if untried := sizes[len(plans) :]:
        notes.append(f"The sample has too few rows to fill a pack of {untried[0]}.")
    async with open_session(task, options, options.store_path(source.path)) as session:
        for note in source.notes:
            session.note(note)
        experiment = Experiment(session, comparer, design.tolerance, sample, plans, notes)
        if announce or options.progress is not False:
            (announce or _to_stderr)(experiment.forecast())
        try:
            experiment.check_budget()
            session.begin("tune")
            await experiment.run()
        except (Exception, asyncio.CancelledError) as error:
            error.partial = experiment.result(source.count(), finished=False)  # type: ignore[union-attr]
            raise
        result = experiment.result(source.count(), finished=True)
        session.store.runs.end(session.run, "finished")
        return result


def _plans(
    sample: list[Row], sizes: list[int], seed: int, has_truth: bool
) -> list[list[list[int]]]:
    """The packs of each size that the sample can fill."""
    groups: dict[str, list[int]] = {}
    for index, row in enumerate(sample):
        groups.setdefault(row.owner, []).append(index)
    plans = [packs for size in sizes if (packs := plan_packs(groups.values(), size, seed))]
    if not plans:
        kind = " with a label in truth" if has_truth else ""
        kind += " under one value of group_by" if len(groups) > 1 else ""
        most = max(map(len, groups.values()), default=0)
        raise InputError(
            f"Tuning needs {sizes[0]} different rows{kind} to fill a pack, and the sample has "
            f"{most}. A few hundred rows give a clear result."
        )
    return plans
