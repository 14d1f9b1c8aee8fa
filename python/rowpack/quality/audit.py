"""What an audit found: how a run's answers agree with the same rows asked alone."""

from dataclasses import asdict, dataclass

from rowpack.quality.evidence import Disagreement, Estimate, Stretch
from rowpack.usage import counted

_LOW, _SURELY_LOW = 0.90, 0.95


@dataclass(frozen=True, repr=False)
class Audit:
    """How a run's answers agree with the same rows asked alone. Print it for a sentence."""

    #: The rows that were compared, drawn at random from `population` rows.
    rows: int
    population: int
    #: Whether those were answered in packs. If none was, the audit shows the model's own noise.
    packed: bool
    #: Averaged over the fields.
    agreement: Estimate
    fields: dict[str, Estimate]
    by_position: list[Stretch]
    #: Up to 200 of them.
    disagreements: list[Disagreement]
    #: Rows that were drawn, but got no answer alone.
    unanswered: int

    @property
    def is_low(self) -> bool:
        """Whether some field agrees under 90% of the time, or surely under 95%."""
        return any(each.value < _LOW or each.high < _SURELY_LOW for each in self.fields.values())

    @property
    def weakest(self) -> str:
        return min(self.fields, key=lambda name: self.fields[name].value)

    def __str__(self) -> str:
        value, low, high = asdict(self.agreement).values()
        kind = "packed" if self.packed else "unpacked"
        text = (
            f"Audit: {value:.1%} agreement (95% interval {low:.1%} to {high:.1%}) when "
            f"{self.rows:,} of {counted(self.population, f'{kind} row')} were asked again singly."
        )
        if self.is_low:
            text += f" It is low for {self.weakest}." if len(self.fields) > 1 else " That is low."
        if self.unanswered:
            text += f" Left out: {self.unanswered:,} more with no single answer."
        fields = self.fields.items() if len(self.fields) > 1 else ()
        return "\n".join([text, *(f"  {name}: {estimate}" for name, estimate in fields)])

    __repr__ = __str__
