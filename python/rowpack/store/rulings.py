"""What the checks have ruled of a job's packs. Rulings are only ever added, by any process."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Ruling(NamedTuple):
    """These words are stored.

    `checked`: the run's packs are subject to the job's rulings, as a fixed size's are not.
    `clear`: packs of up to `number` rows passed. `worse`: packs of more than `number` rows failed.
    `odd`: the run's call of that `number` went wrong as a whole.
    """

    kind: Literal["checked", "clear", "worse", "odd"]
    run: int
    number: int = 0


@dataclass
class Rulings:
    runs: set[int] = field(default_factory=set)
    #: The largest size that has passed, and the largest that has not failed.
    cleared: int = 1
    limit: float = math.inf
    odd_calls: set[tuple[int, int]] = field(default_factory=set)

    def add(self, rulings: Iterable[Ruling]) -> None:
        for kind, run, number in rulings:
            if kind == "checked":
                self.runs.add(run)
            elif kind == "clear":
                self.cleared = max(self.cleared, number)
            elif kind == "worse":
                self.limit = min(self.limit, number)
            else:
                self.odd_calls.add((run, number))

    @property
    def withdraws_any(self) -> bool:
        return self.limit < math.inf or bool(self.odd_calls)

    def withdraws(self, run: int, call: int, size: int) -> bool:
        """Whether a call's verdicts no longer count, so that its rows are asked again."""
        return (size > self.limit and run in self.runs) or (run, call) in self.odd_calls
