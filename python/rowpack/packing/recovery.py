"""What to do about the rows that a reply left unanswered. Live calls and batches both ask `decide`.

The first rule that applies decides:

    a lone row                      asked once more if it did not fit on its first try; else fails
    a failure no pack size cures    fail
    policy none, or too deep        fail; rows that did not fit are first asked alone
    retry_same                      the same rows again, once
    singletons, a reply with one
    row at most, or an overflow     each row alone
    halve_once                      halves, which get no further try
    halve_recursive                 halves

Depth only grows, so every row ends with an answer or a reason.
"""

import math
from collections import deque
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from rowpack.exchange import Failure, Reply
from rowpack.packing.reading import Judgement, judge
from rowpack.packing.rows import Decision, Pack, RowError, Rows, Verdict
from rowpack.packing.sizing import Sizer
from rowpack.packing.step import Step

#: The rules never need this many calls per row. It is a backstop against paying without end.
_CALLS_PER_ROW = 3
_OVER_BUDGET = RowError("budget", f"the rows had used up {_CALLS_PER_ROW} calls each")
#: A probe is the shortest of this many neighbours, in case length is what fails.
_NEIGHBOURS = 8


def decide(
    step: Step,
    rows: Rows,
    pack: Pack,
    reply: Reply,
    elsewhere: Collection[int] = (),
    blame_rows: bool = False,
) -> Decision:
    """The verdicts in a call's last reply, and the packs to ask next.

    `elsewhere` are rows of a failed pack that have since been answered on their own. With
    `blame_rows`, a server's fault is put down to the rows, and the pack is split as LLMR splits it.
    """
    judgement = _judged(step, rows, pack, reply)
    pairs = list(zip(pack.rows, judgement.verdicts, strict=True))
    errors = {row: v for row, v in pairs if isinstance(v, RowError) and row not in elsewhere}
    if not errors and not elsewhere:
        return Decision(judgement.verdicts)
    failure = (
        None if blame_rows and reply.failure and reply.failure.kind == "server" else reply.failure
    )
    retries = _retries(step, pack, errors, failure, judgement.has_one_row_at_most)
    undecided = {row for retry in retries for row in retry.rows}.union(elsewhere)
    doubts = [error.reason for row, error in errors.items() if row in undecided]
    return Decision([None if row in undecided else each for row, each in pairs], retries, doubts)


def row_errors(step: Step, rows: Rows, pack: Pack, reply: Reply) -> list[RowError]:
    """What is wrong with a reply, whether or not its rows are asked again."""
    judgement = _judged(step, rows, pack, reply)
    return [verdict for verdict in judgement.verdicts if isinstance(verdict, RowError)]


def _judged(step: Step, rows: Rows, pack: Pack, reply: Reply) -> Judgement:
    guard, own_text = step.renumber_guard, step.prompter.own_text
    return judge(step.wires, rows, pack, reply, renumber_guard=guard, own_text=own_text)


def count_answers(decision: Decision) -> int:
    return sum(type(verdict) is str for verdict in decision.verdicts)


def first_packs(sizer: Sizer, rows: Rows, numbers: Iterator[int]) -> Iterator[Pack]:
    """A chunk's wanted rows, cut one pack at a time, so that what is learnt meanwhile counts."""
    fixed = len(rows.wanted) if sizer.fixed == math.inf else sizer.fixed
    for pack in sizer.cut(rows):
        size = fixed or len(pack)
        # Two more levels than halving needs to reach single rows.
        yield Pack(str(next(numbers)), tuple(pack), 0, math.ceil(math.log2(max(size, 2))) + 2)


class PackQueue:
    """A chunk's packs in memory. It gives them out and takes in replies, until all are decided."""

    def __init__(self, step: Step, rows: Rows, sizer: Sizer, numbers: Iterator[int]) -> None:
        self.rows = rows
        self._step, self._sizer = step, sizer
        self._first = first_packs(sizer, rows, numbers)
        self._retries: deque[Pack] = deque()
        self._numbers = numbers
        self._probed: set[int] = set()
        #: Rows that may be what a server fails on.
        self.suspects: set[int] = set()
        self._wanted = len(rows.wanted)
        self._calls_left = _CALLS_PER_ROW * self._wanted
        #: Each row's verdict, written once.
        self.verdicts: dict[int, Verdict] = {}

    @property
    def done(self) -> bool:
        return len(self.verdicts) == self._wanted

    def next_pack(self) -> Pack | None:
        """A pack to send, or None until more replies are in.

        Retries go first, so that rows are finished soon after they are begun.
        """
        while pack := (self._retries.popleft() if self._retries else next(self._first, None)):
            if self._probed:
                pack = replace(pack, rows=tuple(r for r in pack.rows if r not in self.verdicts))
                if not pack.rows:
                    continue
            if self._calls_left > 0:
                self._calls_left -= 1
                return pack
            self.verdicts.update(dict.fromkeys(pack.rows, _OVER_BUDGET))
        return None

    def settle(
        self, pack: Pack, reply: Reply, blame_rows: bool = False, step: Step | None = None
    ) -> Decision:
        """`step` is how the pack was asked, since the sizer may change the wire meanwhile."""
        step = step or self._step
        elsewhere = self.verdicts.keys() & pack.rows if self._probed else ()
        decision = decide(step, self.rows, pack, reply, elsewhere, blame_rows)
        if step is self._sizer.step and not (reply.failure and reply.failure.meaning == "passing"):
            self._sizer.observe(self.rows, pack, reply, decision)
        for row, verdict in zip(pack.rows, decision.verdicts, strict=True):
            if verdict is not None:
                self.verdicts.setdefault(row, verdict)
        self._retries.extend(decision.retries)
        return decision

    def repeat(self, pack: Pack) -> Decision:
        """Ask a pack again as it is, since its failure may have been the server's alone."""
        self._retries.append(replace(pack, id=f"{pack.id}.r"))
        self._calls_left += 1
        return Decision.none(pack)

    def probes(self, count: int, avoided: Container[int]) -> list[Pack]:
        """Undecided rows from all over the chunk, to ask alone. They stay in their own packs."""
        taken = self._probed.union(self.verdicts)
        left = [row for row in self.rows.wanted if row not in taken and row not in avoided]
        count = min(count, len(left))
        ends = [len(left) * number // count for number in range(1, count + 1)]
        stretches = (left[start:end] for start, end in pairwise([0, *ends]))
        rows = [min(each[-_NEIGHBOURS:], key=self.rows.tokens.__getitem__) for each in stretches]
        self._probed.update(rows)
        return [Pack(f"{next(self._numbers)}.p", (row,), depth=1) for row in rows]

    def settle_probe(self, pack: Pack, reply: Reply, step: Step) -> Decision:
        """A probe with no answer decides nothing: its row still has its usual tries."""
        decision = decide(step, self.rows, pack, reply)
        if not isinstance(answer := decision.verdicts[0], str):
            return Decision.none(pack)
        self.verdicts[pack.rows[0]] = answer
        return decision


def _retries(
    step: Step,
    pack: Pack,
    errors: dict[int, RowError],
    failure: Failure | None,
    has_one_row_at_most: bool,
) -> list[Pack]:
    rows, policy = list(errors), step.recovery
    misfits = [row for row in rows if errors[row].reason == "misfit"]
    if not rows or policy == "none" or (failure and not failure.concerns_rows):
        return []
    if len(pack.rows) == 1:
        return [_again(pack, rows)] if misfits and pack.depth == 0 else []
    if pack.depth >= pack.depth_limit or (policy == "retry_same" and pack.depth > 0):
        return _split(pack, misfits, 1, pack.depth + 1)
    if policy == "retry_same":
        return [_again(pack, rows)]
    if policy == "halve_recursive" and errors[rows[0]].reason == "copied":
        # The lone row soon shows whether copies are this job's right answers.
        alone = Pack(f"{pack.id}.c", (rows[0],), pack.depth + 1, pack.depth_limit)
        return [alone, *_split(pack, rows[1:], math.ceil(len(pack.rows) / 2), pack.depth + 1)]
    is_too_many = has_one_row_at_most or (failure and failure.is_overflow)
    if policy == "singletons" or (is_too_many and len(pack.rows) <= step.halves_above):
        return _split(pack, rows, 1, pack.depth + 1)
    depth = pack.depth_limit if policy == "halve_once" else pack.depth + 1
    return _split(pack, rows, math.ceil(len(pack.rows) / 2), depth)


def _again(pack: Pack, rows: Sequence[int]) -> Pack:
    return Pack(f"{pack.id}.r", tuple(rows), pack.depth + 1, pack.depth_limit)


def _split(pack: Pack, rows: Sequence[int], size: int, depth: int) -> list[Pack]:
    return [
        Pack(f"{pack.id}.{number}", tuple(rows[start : start + size]), depth, pack.depth_limit)
        for number, start in enumerate(range(0, len(rows), size), start=1)
    ]
