"""Whether a pack size costs accuracy, judged with no truth. `benches/checks.py` measures the rule.

Packed and lone answers can differ often with no loss. So lone answers are only the referee, and
small packs are the standard: a size is worse if small packs agree with the referee more often than
it does. Small packs are judged in the same way, against a second lone answer, but more leniently.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

#: The sizes that are judged, each standing for those down to the one before.
SMALL, USUAL, LARGEST = 4, 20, 100
SIZES = (SMALL, USUAL, 50, LARGEST)
#: With fewer rows, checks would take too much of what packing saves; and then what large packs do.
CHECKED_FROM, LARGE_FROM = 500, 1000
#: The evidence is looked at after each round of checks, and the last look must decide.
ROUND, MOST_CHECKS = 40, 200
#: A size passes once its loss is surely below this.
_LOSS = 0.15
_MOST_MARGIN = 0.12
#: Small packs may change this share of the answers, beyond the model's own noise. A real model
#: whose small packs changed 19% lost 6 points, and a tenth is too little to give up the saving for.
_SMALL_CHANGE = 0.15
#: A pack is odd if chance would give its like less than once in e to this power.
_ODDNESS = 6
#: An odd pack is probed until this many wrong answers would be expected.
_WRONG_PROBES = 8

#: An answer's canonical value in each field that can be compared.
Ballot = Mapping[str, Hashable]
#: Whether the size passed, or failed, or even small packs did.
Outcome = Literal["clear", "worse", "unpackable"]


@dataclass
class Tally:
    """One field's checks. The names are stored."""

    checks: int = 0
    #: How often the lone answer agreed with the small pack; with it only; with the large one only.
    steady: int = 0
    plus: int = 0
    minus: int = 0
    #: Where the small pack differed, how often a second lone answer sided with the first; with it.
    firm: int = 0
    soft: int = 0

    def add(self, packed: Hashable, alone: Hashable, small: Hashable, again: Hashable) -> None:
        self.checks += 1
        self.steady += small == alone
        self.plus += small == alone != packed
        self.minus += packed == alone != small
        self.firm += again == alone != small
        self.soft += again == small != alone

    def outcome(self, is_last: bool) -> Outcome | None:
        checks, loss, change = self.checks, self.plus - self.minus, self.firm - self.soft
        # A loss shows only in rows whose answers hold still.
        margin = min(_MOST_MARGIN * checks, _LOSS * self.steady)
        if change > _SMALL_CHANGE * checks and (
            is_last or _is_above(self.firm, self.soft, _SMALL_CHANGE * checks, 2)
        ):
            return "unpackable"
        if _is_above(self.plus, self.minus, 0.02 * checks, 3):
            return "worse"
        if is_last:
            spread = math.sqrt(max(self.plus + self.minus + 1, margin))
            return "worse" if loss > max(margin / 2, 2 * spread) else "clear"
        is_small_fine = change + math.sqrt(self.firm + self.soft + 1) <= _SMALL_CHANGE * checks
        # A lucky sample of a bad size has too little spread, so a bad size's own is added.
        is_fine = loss + 2 * math.sqrt(self.plus + self.minus + margin) <= margin
        return "clear" if is_small_fine and is_fine and margin else None


def _is_above(plus: int, minus: int, allowed: float, deviations: float) -> bool:
    return plus - minus - allowed >= deviations * math.sqrt(2 * minus + allowed + 1)


@dataclass
class SizeChecks:
    """One size's checks so far. The names are stored."""

    #: The rows that were compared, those whose lone answer differed, and the largest pack.
    rows: int = 0
    changed: int = 0
    largest: int = 0
    tallies: dict[str, Tally] = field(default_factory=dict)
    #: Where each row of the first rounds was packed, so that none counts twice.
    drawn: list[str] = field(default_factory=list)

    def add(self, size: int, packed: Ballot, alone: Ballot, small: Ballot, again: Ballot) -> None:
        self.rows, self.largest = self.rows + 1, max(self.largest, size)
        self.changed += packed != alone
        for name, value in packed.items():
            self.tallies.setdefault(name, Tally()).add(value, alone[name], small[name], again[name])

    def is_unlike(self, earlier: "SizeChecks") -> bool:
        """Whether packs now change clearly more answers than they did."""
        usual = self.rows * earlier.changed / max(earlier.rows, 1)
        return _is_above(self.changed, 0, usual, 2.5)

    def outcome(self, size: int) -> Outcome | None:
        """The worst field decides. None while more checks are needed."""
        is_last, tallies = len(self.drawn) >= MOST_CHECKS, self.tallies.values()
        if len(self.drawn) < ROUND:
            return None
        found = {tally.outcome(is_last) for tally in tallies}
        if "unpackable" in found:
            return "unpackable"
        is_blind = min((tally.steady for tally in tallies), default=0) < MOST_CHECKS / 4
        if "worse" in found or (is_last and is_blind and size > USUAL):
            return "worse"
        return "clear" if is_last or found == {"clear"} else None


class Oddity(NamedTuple):
    """The rows of an odd pack to ask alone, and how many must differ to show that it went wrong."""

    rows: Sequence[int]
    enough: int


def odd_packs(packs: Collection[Sequence[int]], values: Sequence[Hashable]) -> Iterator[Oddity]:
    """The shuffled packs that hold far more of one value than chance gives. `values` is by row."""
    overall = Counter(values[row] for rows in packs for row in rows)
    total = overall.total()
    for rows in packs:
        if (others := total - len(rows)) < USUAL:
            continue
        own = Counter(map(values.__getitem__, rows))
        for value, count in own.most_common(1):
            share, usual = count / len(rows), (overall[value] - count + 1) / (others + 2)
            surprise = len(rows) * _divergence(share, usual)
            if count > 2 and share > usual and surprise > _ODDNESS + math.log(len(overall)):
                wrong = 1 - usual / share
                alike = [row for row in rows if values[row] == value]
                probes = alike[: math.ceil(_WRONG_PROBES / wrong)]
                yield Oddity(probes, max(math.ceil(wrong * len(probes) / 4), 1))


def _divergence(share: float, usual: float) -> float:
    pairs = ((share, usual), (1 - share, 1 - usual))
    return sum(seen * math.log(seen / expected) for seen, expected in pairs if seen)
