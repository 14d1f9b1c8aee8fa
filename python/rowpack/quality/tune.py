"""Tuning from start to end: check the arguments, sample, say the cost, run the experiment."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from rowpack.checks import amount, refuse_unknown, whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError, InputError
from rowpack.quality.comparing import Compare, Comparer
from rowpack.quality.experiment import Experiment
from rowpack.quality.report import Tuning
from rowpack.quality.sampling import SampledRow, Sampler, Truth, check_labels
from rowpack.quality.trials import plan_packs
from rowpack.running.arguments import Options
from rowpack.running.loading import begin_run
from rowpack.running.plan import Plan
from rowpack.running.run import checked_limits, open_transport
from rowpack.running.transport import Notes
from rowpack.store.sqlite import open_store
from rowpack.tables import Source

SAMPLE, SIZES = 512, (2, 4, 8, 16, 32, 64)
# A small model on a CPU takes a second or two for each row.
_SMALL_SAMPLE, _SMALL_SIZES = 96, (2, 4, 8, 16)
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
    comparer = Comparer(plan.answer_type, plan.job._layout(), design.compare)
    truth = None if design.truth is None else Truth(design.truth, comparer.fields, source)
    count, sizes = design.extent(plan.backend.traits.small)
    seed = plan.job.seed if design.seed is None else design.seed
    sample = Sampler(plan, source, truth, seed).take(count, sizes[-1])
    notes = (
        []
        if design.compare
        else check_labels([r.labels for r in sample], plan.settings, plan.job.into)
    )
    packs_by_size = _packs_by_size(sample, sizes, seed, has_truth=truth is not None)
    if untried := sizes[len(packs_by_size) :]:
        notes.append(f"The sample has too few rows to fill a pack of {untried[0]}.")
    path, said = options.store_path(source.path), Notes(options.notify)
    spend_limits = checked_limits(plan, options, path)
    with open_store(path, write=True) as store:
        said.add(*source.notes)
        experiment = Experiment(
            plan, store, comparer, design.tolerance, sample, packs_by_size, notes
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


def _packs_by_size(
    sample: list[SampledRow], sizes: list[int], seed: int, has_truth: bool
) -> list[list[list[int]]]:
    """The packs of each size that the sample can fill."""
    groups: dict[str, list[int]] = {}
    for index, row in enumerate(sample):
        groups.setdefault(row.owner, []).append(index)
    packs_by_size = [packs for size in sizes if (packs := plan_packs(groups.values(), size, seed))]
    if not packs_by_size:
        kind = " with a label in truth" if has_truth else ""
        kind += " under one value of group_by" if len(groups) > 1 else ""
        most = max(map(len, groups.values()), default=0)
        raise InputError(
            f"Tuning needs {sizes[0]} different rows{kind} to fill a pack, and the sample has "
            f"{most}. A few hundred rows give a clear result."
        )
    return packs_by_size
