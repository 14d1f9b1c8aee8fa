"""The recovery machine: gives out packs, takes in replies, and ends with a verdict for each row."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

from rowpack.exchange import Reply
from rowpack.packing.packs import Pack, Problem, Settlement, Sheet, Verdict
from rowpack.packing.recovery import Recovery, depth_limit
from rowpack.packing.sizing import Sizer

#: The rules never need this many calls per row. It is a backstop against paying without end.
CALLS_PER_ROW = 3
_OVER_BUDGET = Problem("budget", f"the rows had used up {CALLS_PER_ROW} calls each")


class Machine:
    def __init__(
        self,
        sheet: Sheet,
        groups: Sequence[Sequence[int]],
        sizer: Sizer,
        recovery: Recovery,
        numbers: Iterator[int],
    ) -> None:
        """`groups` are the rows to ask, in order; no pack spans two. `numbers` names the packs."""
        self._sheet = sheet
        self._sizer = sizer
        self._recovery = recovery
        self._fresh = self._cut(groups, numbers)
        self._retries: deque[Pack] = deque()
        self._peeled: dict[str, set[int]] = {}
        self._rows = sum(map(len, groups))
        self._calls_left = CALLS_PER_ROW * self._rows
        #: Each row's verdict, written once.
        self.verdicts: dict[int, Verdict] = {}

    @property
    def done(self) -> bool:
        return len(self.verdicts) == self._rows

    def next_pack(self) -> Pack | None:
        """A pack to send, or None until more replies are in.

        Retries go first, so that rows are finished soon after they are begun.
        """
        while pack := (self._retries.popleft() if self._retries else next(self._fresh, None)):
            if self._calls_left > 0:
                self._calls_left -= 1
                return pack
            self.verdicts.update(dict.fromkeys(pack.rows, _OVER_BUDGET))
        return None

    def settle(self, pack: Pack, reply: Reply) -> Settlement:
        elsewhere = self._peeled.pop(pack.id, ())
        settlement = self._recovery.settle(self._sheet, pack, reply, elsewhere)
        self._sizer.observe(self._sheet, pack, reply, settlement)
        return self._apply(pack, settlement)

    def give_up(self, pack: Pack, reply: Reply) -> Settlement:
        return self._apply(pack, self._recovery.give_up(self._sheet, pack, reply))

    def peel(self, pack: Pack) -> Pack | None:
        """Take the shortest row out of a failed pack, to ask it alone before the rest."""
        taken = self._peeled.setdefault(pack.id, set())
        left = [row for row in pack.rows if row not in taken]
        if len(pack.rows) == 1 or not left:
            return None
        row = min(left, key=self._sheet.tokens.__getitem__)
        taken.add(row)
        return Pack(f"{pack.id}.p{len(taken)}", (row,), pack.depth + 1, pack.depth_limit)

    def _apply(self, pack: Pack, settlement: Settlement) -> Settlement:
        for row, verdict in zip(pack.rows, settlement.verdicts, strict=True):
            if verdict is not None:
                self.verdicts.setdefault(row, verdict)
        self._retries.extend(settlement.retries)
        return settlement

    def _cut(self, groups: Sequence[Sequence[int]], numbers: Iterator[int]) -> Iterator[Pack]:
        for rows in self._sizer.cut(self._sheet, groups):
            size = self._sizer.fixed or len(rows)
            limit = depth_limit(self._rows if math.isinf(size) else int(size))
            yield Pack(str(next(numbers)), tuple(rows), 0, limit)
