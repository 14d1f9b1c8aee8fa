"""The test that keeps a student's promise, whatever the student is like.

The guesses are put in order, surest first, and then a sample of them is drawn and asked. The
student answers every row before the sample's first disagreement too many. More errors than allowed
remain only if the sample missed that many before it caught this one, and the chance of that does
not depend on where they are. It holds only if nothing is fitted or drawn a second time.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

from rowpack.store.guesses import Guess

#: The chance that a promise is broken, at most.
RISK = 0.05

#: A guess's place in the order: its sureness, and then its key.
Rank = tuple[float, bytes]
NO_GUESS_PASSES: Rank = (math.inf, b"")


def errors_allowed(promise: float, rows: int) -> int:
    return math.floor((1 - Fraction(str(promise))) * rows)


def sample_size(guessed: int, allowed: int) -> int:
    """A larger sample costs rows, and a smaller one must leave more of the allowance unused."""
    balanced = 2 * (allowed * guessed) ** (1 / 3)
    return min(math.ceil(max(balanced, 6 * guessed / (allowed + 1))), guessed)


def tolerated(guessed: int, drawn: int, allowed: int) -> int:
    """The most disagreements that the sample may show before the cut. With -1, no guess passes."""
    if guessed - drawn <= allowed:
        return drawn
    risk, samples = 0.0, _log_choose(guessed, drawn)
    for caught in range(drawn):
        # The chance of catching just so many errors before missing one more than is allowed.
        before = _log_choose(allowed + caught, caught)
        after = _log_choose(guessed - allowed - 1 - caught, drawn - caught)
        if (risk := risk + math.exp(before + after - samples)) > RISK:
            return caught - 1
    return drawn - 1


def cut(disagreements: Iterable[tuple[bytes, Guess]], most: int) -> Rank:
    """A guess passes if it ranks above this. The disagreements come surest first."""
    if most < 0:
        return NO_GUESS_PASSES
    for key, guess in disagreements:
        if (most := most - guess.draws) < 0:
            return guess.sureness, key
    return -math.inf, b""


def _log_choose(total: int, some: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(some + 1) - math.lgamma(total - some + 1)
