"""What a job's checks have seen so far. It adds up over runs, and over an engine's pieces."""

from dataclasses import dataclass, field

from rowpack.quality.checking import CHECKED_FROM, USUAL, SizeChecks
from rowpack.store.rulings import Rulings
from rowpack.usage import counted


@dataclass
class Evidence:
    """The names are stored."""

    #: The rows that have been packed, and the later checks that they have paid for.
    rows: int = 0
    credit: float = 0.0
    #: By size, in the order in which they were first checked.
    sizes: dict[str, SizeChecks] = field(default_factory=dict)
    #: The runs whose packs have yet to be searched for odd ones, and the calls that are in doubt.
    unscreened: list[int] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)
    #: Whether the size that had passed is on trial again.
    is_reopened: bool = False

    @property
    def amount(self) -> int:
        return self.rows + sum(len(checks.drawn) for checks in self.sizes.values())

    def of(self, size: int) -> SizeChecks:
        return self.sizes.setdefault(str(size), SizeChecks())

    def line(self, rulings: Rulings) -> str:
        done = {int(size): checks for size, checks in self.sizes.items() if checks.rows}
        if not done:
            why = "the rows are too few" if self.rows < CHECKED_FROM else "no check was answered"
            words = [f"Not checked: {why}, so packs held {USUAL} rows at most."]
        else:
            checks = done[max((size for size in done if size <= rulings.limit), default=min(done))]
            words = [
                f"Checked {counted(checks.rows, 'row')} alone: packs of up to {checks.largest} "
                f"changed {counted(checks.changed, 'answer')}."
            ]
            if rulings.limit == 1:
                words.append("That is too many, so the rows were asked again alone.")
            elif rulings.limit < max(done):
                words.append(
                    f"Packs of over {rulings.limit} proved worse, and their rows were asked again."
                )
            elif rulings.cleared == 1 or self.is_reopened:
                words.append("That is too few to judge by, so a later run goes on with the checks.")
            elif checks.changed > 1:
                words.append("That is too little beyond chance and small packs to show a loss.")
        if done and rulings.limit < max(done) and len(rulings.runs) > 1:
            words.append("If this job has had other tables, run those again too.")
        if odd := len(rulings.odd_calls):
            words.append(f"The rows of {counted(odd, 'pack')} in doubt were asked again.")
        return " ".join(words)
