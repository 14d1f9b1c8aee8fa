"""What to do about the rows that a reply left unanswered.

The first rule that applies decides:

    a bare row                      asked once more if it did not fit on its first try; else fails
    an error no pack size cures     fail
    policy none, or too deep        fail; rows that did not fit are first asked alone
    retry_same                      the same rows again, once
    singletons, a head-only reply,
    or a context overflow           each row alone
    halve_once                      halves, which get no further try
    halve_recursive                 halves

Depth only grows, so every row ends with an answer or a reason.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from rowpack.exchange import Failure, Reply
from rowpack.packing.packs import Pack, Problem, Settlement, Sheet, Verdict
from rowpack.packing.reader import Reader

Policy = Literal["halve_recursive", "halve_once", "singletons", "retry_same", "none"]
POLICIES: tuple[Policy, ...] = get_args(Policy)

_INCURABLE = ("auth", "quota", "not_found", "rate_limit")


def depth_limit(pack_size: int) -> int:
    """Two more levels than halving needs to reach single rows."""
    return math.ceil(math.log2(max(pack_size, 2))) + 2


@dataclass(frozen=True, slots=True)
class Recovery:
    """One step of the machine: a pack and its reply in, verdicts and new packs out."""

    reader: Reader
    policy: Policy = "halve_recursive"
    #: A larger pack is halved where the rules say each row alone: `auto` may just have overshot.
    halves_above: float = math.inf

    def settle(
        self, sheet: Sheet, pack: Pack, reply: Reply, elsewhere: Collection[int] = ()
    ) -> Settlement:
        """`elsewhere` are rows of a failed pack that have since been asked on their own."""
        reading = self.reader.read(sheet, pack, reply)
        problems = {
            row: verdict
            for row, verdict in zip(pack.rows, reading.verdicts, strict=True)
            if isinstance(verdict, Problem) and row not in elsewhere
        }
        retries = (
            self._retries(pack, problems, reply.failure, reading.head_only) if problems else []
        )
        undecided = {row for retry in retries for row in retry.rows}.union(elsewhere)
        verdicts: list[Verdict | None] = [
            None if row in undecided else verdict
            for row, verdict in zip(pack.rows, reading.verdicts, strict=True)
        ]
        return Settlement(verdicts, retries)

    def give_up(self, sheet: Sheet, pack: Pack, reply: Reply) -> Settlement:
        """Fail a pack's rows unsplit, after a failure that retries did not cure."""
        return Settlement(list(self.reader.read(sheet, pack, reply).verdicts), [])

    def _retries(
        self, pack: Pack, problems: dict[int, Problem], failure: Failure | None, head_only: bool
    ) -> list[Pack]:
        rows = list(problems)
        misfits = [row for row in rows if problems[row].reason == "misfit"]
        if self.policy == "none" or (failure and failure.kind in _INCURABLE):
            return []
        if len(pack.rows) == 1:
            return [_again(pack, rows)] if misfits and pack.depth == 0 else []
        if pack.depth >= pack.depth_limit or (self.policy == "retry_same" and pack.depth > 0):
            return _runs(pack, misfits, 1, pack.depth + 1)
        if self.policy == "retry_same":
            return [_again(pack, rows)]
        is_too_many = head_only or (failure and failure.is_overflow)
        if self.policy == "singletons" or (is_too_many and len(pack.rows) <= self.halves_above):
            return _runs(pack, rows, 1, pack.depth + 1)
        depth = pack.depth_limit if self.policy == "halve_once" else pack.depth + 1
        return _runs(pack, rows, math.ceil(len(pack.rows) / 2), depth)


def _again(pack: Pack, rows: Sequence[int]) -> Pack:
    return Pack(f"{pack.id}.r", tuple(rows), pack.depth + 1, pack.depth_limit)


def _runs(pack: Pack, rows: Sequence[int], size: int, depth: int) -> list[Pack]:
    return [
        Pack(f"{pack.id}.{number}", tuple(rows[start : start + size]), depth, pack.depth_limit)
        for number, start in enumerate(range(0, len(rows), size), start=1)
    ]
