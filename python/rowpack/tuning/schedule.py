"""What a tuning is to ask, with no I/O: which rows twice, which wires and sizes, which packs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from rowpack.packing.rows import Rows
from rowpack.packing.step import Step
from rowpack.quality.trials import plan_packs
from rowpack.run.savings import estimated_usage
from rowpack.tuning.sampling import SampledRow
from rowpack.usage import Usage

#: Where labels judge the packs, the second single answers only show the noise, and few will do.
_FEWEST_ASKED_TWICE, _SHARE_ASKED_TWICE = 8, 0.125


class Asking(NamedTuple):
    """A step of a fixed size, and its packs of the sample's rows."""

    step: Step
    packs: list[list[int]]

    @property
    def size(self) -> int:
        return len(self.packs[0])

    @property
    def wire(self) -> str:
        return self.step.wires.packed.name


def estimate(step: Step, packs: Sequence[Sequence[int]], tokens: Sequence[int]) -> Usage:
    """With no retries or thinking. `tokens` holds each row's."""
    read = sum(step.input_tokens(len(pack), sum(tokens[row] for row in pack)) for pack in packs)
    written = sum(step.output_tokens(len(pack)) for pack in packs)
    return estimated_usage(step.backend, len(packs), read, written, batch=False)


@dataclass(frozen=True)
class Schedule:
    sample: list[SampledRow]
    first: Asking
    second: Asking
    #: Wire by wire, the cheapest wire first, and each from its smallest size up.
    packed: list[Asking]
    #: Whether to leave out packs that could not be picked. Sizes that the user gave are all asked.
    may_skip: bool = True

    @classmethod
    def of(
        cls,
        sample: list[SampledRow],
        by_wire: Sequence[Step],
        sizes: Sequence[int],
        seed: int,
        fields: int,
    ) -> "Schedule":
        """Sizes that the sample cannot fill are left out. An answer has so many `fields`."""

        def asking(step: Step, packs: list[list[int]], title: str) -> Asking:
            size = len(packs[0]) if packs else 1
            return Asking(
                replace(
                    step, rows_per_prompt=size, billed_to="tune", seeks_failures=True, title=title
                ),
                packs,
            )

        owners: dict[str, list[int]] = {}
        for index, row in enumerate(sample):
            owners.setdefault(row.owner, []).append(index)
        alone = [[index] for index in range(len(sample))]
        is_labelled = all(len(row.labels) >= fields for row in sample)
        few = max(_FEWEST_ASKED_TWICE, int(_SHARE_ASKED_TWICE * len(sample)))
        # Every wire gets the same packs, so that only the wire differs.
        by_size = {size: plan_packs(owners.values(), size, seed) for size in sizes}
        return cls(
            sample,
            asking(by_wire[0], alone, "Asking singly"),
            asking(by_wire[0], alone[:few] if is_labelled else alone, "Asking singly again"),
            [
                asking(step, packs, f"Asking in packs of {size}, as {step.wires.packed.name}")
                for step in by_wire
                for size, packs in by_size.items()
                if packs
            ],
        )

    @property
    def cost(self) -> float:
        """Dollars at the most, if the store held nothing."""
        return sum(map(self._cost, (self.first, self.second, *self.packed)))

    def worthwhile(self) -> "Schedule":
        """Without the packs that would cost more than single rows, unless all would."""
        alone = self._cost(self.first) / len(self.sample)
        cheaper = [a for a in self.packed if self._cost(a) < alone * a.size * len(a.packs)]
        return replace(self, packed=cheaper) if cheaper and self.may_skip else self

    def _cost(self, asking: Asking) -> float:
        return estimate(*asking, self._tokens).cost or 0.0

    @cached_property
    def _tokens(self) -> Sequence[int]:
        keys, prompts = [row.key for row in self.sample], [row.prompt for row in self.sample]
        return Rows.of(prompts, keys, range(len(keys))).tokens
