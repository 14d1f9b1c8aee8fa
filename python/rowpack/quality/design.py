"""What a tuning is asked to do, checked before any table is seen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from rowpack.checks import amount, whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.quality.comparing import Compare
from rowpack.running.options import Options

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
    for name in given:
        if name not in (*own, *_OPTIONS):
            known = ", ".join((*own, *_OPTIONS))
            raise ArgumentTypeError(f"Tuning has no option {name!r}. Its options are {known}.")
    design = Design(**{name: given[name] for name in own if name in given})
    return design, Options(**{name: given[name] for name in _OPTIONS if name in given})
