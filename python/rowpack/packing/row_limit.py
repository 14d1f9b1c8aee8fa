"""How many rows a model takes well: the count with the fewest tokens per answer, retries too."""

from dataclasses import dataclass

#: A count's record is the mean of about this many of its latest packs.
_PACKS_REMEMBERED = 24
#: Counts closer than this are not worth a request to tell apart.
_CLOSE = 1.07
_FIRST_WAIT, _LONGEST_WAIT = 16, 128


@dataclass(slots=True)
class _Record:
    packs: int = 0
    #: The share of rows without an answer, and the further calls that a pack caused.
    lost: float = 0.0
    retries: float = 0.0


class RowLimit:
    """A larger count is tried with one pack at a time, so that a wrong guess costs one request."""

    def __init__(self, first: int, most: int) -> None:
        self._best, self._most = first, most
        self._records: dict[int, _Record] = {}
        #: The instruction's tokens, in rows.
        self._weight = 0.0
        #: The count to try next, and that of the trial in flight.
        self._next = self._flying = 0
        self._waited, self._wait = 0, _FIRST_WAIT

    @property
    def allowed(self) -> int:
        return self._best if self._flying else max(self._best, self._next)

    def taken(self, count: int) -> None:
        if count > self._best:
            self._flying, self._waited = count, 0

    def landed(self, count: int) -> None:
        if count == self._flying:
            self._flying = 0

    def learn(self, count: int, lost: int, retries: int, weight: float) -> None:
        self._weight += (weight - self._weight) / 8 if self._weight else weight
        if count == self._flying and count in self._records:
            self._retried(count, lost)
        record = self._records.setdefault(count, _Record())
        record.packs = min(record.packs + 1, _PACKS_REMEMBERED)
        record.lost += (lost / count - record.lost) / record.packs
        record.retries += (retries - record.retries) / record.packs
        self._waited += 1
        if lost or count != self._best:
            self._choose()
        self._next = self._worth_trying()

    def _retried(self, count: int, lost: int) -> None:
        """A count that did badly got another chance. If it did well, what was known is stale."""
        if lost:
            self._wait = min(2 * self._wait, _LONGEST_WAIT)
        else:
            self._records = {size: each for size, each in self._records.items() if size < count}

    def _choose(self) -> None:
        self._best = min({*self._records, self._best, max(self._best // 2, 1)}, key=self._cost)

    def _cost(self, count: int) -> float:
        """Tokens for each answer, in rows. An untried count is taken to be like the next below."""
        record = self._records.get(count)
        if record is None:
            below = max((size for size in self._records if size < count), default=0)
            record = self._records.get(below, _Record())
        return (1 + self._weight * (1 + record.retries) / count) / max(1 - record.lost, 0.01)

    def _worth_trying(self) -> int:
        best = self._best
        worse = min((size for size in self._records if size > best), default=0)
        if not worse:
            return min(2 * best, self._most)
        if worse > max(best * _CLOSE, best + 1):
            return (best + worse) // 2
        return worse if self._waited >= self._wait else 0
