"""Asking a sample once more, apart from every other answer to the same rows."""

import hashlib
from collections.abc import Sequence

from rowpack.packing.rows import RowError, Rows
from rowpack.packing.sizing import FixedSize
from rowpack.quality.comparing import Comparer
from rowpack.quality.sampling import Row
from rowpack.quality.trials import Answer
from rowpack.running.live import ask_live
from rowpack.running.savings import estimated_usage
from rowpack.running.session import Session
from rowpack.running.store.records import KEY_BYTES, Outcome, variant
from rowpack.running.windows import Window
from rowpack.usage import Usage

# These say nothing of the model or of the size.
_OUTAGES = ("rate_limit", "server", "auth", "quota", "not_found")


class Round:
    """Some packs of one size. A slot is one row in one pack, and has a key of its own."""

    def __init__(
        self, session: Session, sample: Sequence[Row], packs: Sequence[Sequence[int]], name: str
    ) -> None:
        self._session = session
        self.size = len(packs[0])
        self._indices = [index for pack in packs for index in pack]
        self._rows = [sample[index] for index in self._indices]
        self._sheet = Rows.of([row.prompt for row in self._rows])
        self.keys: list[bytes] = []
        for number, pack in enumerate(packs):
            label = f"tune {name}"
            if self.size > 1:
                # A stored answer stands only for the same place among the same neighbours.
                company = hashlib.sha256(b"".join(sample[index].key for index in pack))
                label += f" {number} {company.hexdigest()}"
            self.keys += (variant(sample[index].key, label) for index in pack)

    def outcomes(self) -> list[Outcome | None]:
        """A failure that the model caused is evidence, and stands. An outage is tried again."""
        run = self._session.run
        return [
            None if each and _is_outage(each) and each.call.run != run else each
            for each in self._session.store.ledger.find(self.keys)
        ]

    def estimate(self) -> Usage:
        """What is left to pay, with no retries or thinking."""
        task, packs = self._session.task, self._unasked()
        tokens = self._sheet.tokens.__getitem__
        read = sum(task.step.input_tokens(len(p), sum(map(tokens, p))) for p in packs)
        written = sum(task.step.output_tokens(len(pack)) for pack in packs)
        return estimated_usage(task.backend, len(packs), read, written, batch=False)

    async def ask(self, label: str) -> None:
        if packs := self._unasked():
            positions = [row.position for row in self._rows]
            self._session.meter.start(label, sum(map(len, packs)))
            window = Window(self._sheet, self.keys, positions, packs, "tune")
            await ask_live(self._session, [window], FixedSize(self.size))

    def answers(self, comparer: Comparer) -> list[Answer]:
        outcomes = self.outcomes()
        found = zip(self._indices, outcomes, comparer.values(outcomes), strict=True)
        return [
            Answer(row, *divmod(slot, self.size), values, self._was_recovered(outcome))
            for slot, (row, outcome, values) in enumerate(found)
            if outcome and not _is_outage(outcome)
        ]

    def spent(self) -> Usage:
        """Read from the store, so that it is the same whichever run paid."""
        keys, total = set(self.keys), Usage()
        for key, read, written, cost in self._session.store.database.stream(
            f"SELECT substr(keys, 1, {KEY_BYTES}), input_tokens, output_tokens, cost FROM calls "
            "WHERE purpose = 'tune' AND (failure IS NULL OR input_tokens + output_tokens > 0)"
        ):
            if key in keys:
                total += Usage(1, read, written, cost=cost)
        return total

    def _was_recovered(self, outcome: Outcome) -> bool:
        return outcome.call.size != self.size or "." in outcome.call.pack

    def _unasked(self) -> list[list[int]]:
        outcomes, size = self.outcomes(), self.size
        packs = (range(start, start + size) for start in range(0, len(outcomes), size))
        return [left for pack in packs if (left := [s for s in pack if outcomes[s] is None])]


def _is_outage(outcome: Outcome) -> bool:
    return isinstance(outcome.verdict, RowError) and outcome.verdict.reason in _OUTAGES
