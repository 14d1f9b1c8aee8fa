"""Judging a reply: which rows it answers beyond doubt."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rowpack.exchange import Reply
from rowpack.packing import echo
from rowpack.packing.answer_types import Misfit
from rowpack.packing.rows import Pack, RowError, Rows, Verdict
from rowpack.packing.wires import Wires
from rowpack.packing.wires.base import PackedWire, Wire

_SURROGATE = re.compile("[\ud800-\udfff]")
_MISSING = RowError("missing_row", "the reply has no answer for this row")
_TRUNCATED = RowError("truncated", "the reply was cut off at its length limit; raise max_tokens")
_REFUSED = RowError("refusal", "the model or its content filter refused")
_WRONG_ECHO = RowError("echo_mismatch", "the answer quotes something other than this row")


class Judgement(NamedTuple):
    verdicts: list[Verdict]
    #: The reply came, and has at most one row in it: the model did not grasp the packing.
    has_one_row_at_most: bool = False


def judge(wires: Wires, rows: Rows, pack: Pack, reply: Reply, *, renumber_guard: bool) -> Judgement:
    m = len(pack.rows)
    if failure := reply.failure:
        is_unparsable = failure.kind == "bad_output"
        error = RowError("misfit" if is_unparsable else failure.kind, failure.message)
        return Judgement([error] * m, is_unparsable)
    if reply.finish == "refusal":
        return Judgement([_REFUSED] * m)
    # A lone surrogate would fit in no column.
    text = reply.text if reply.text.isascii() else _SURROGATE.sub("\ufffd", reply.text)
    is_cut = reply.finish == "length"
    if m == 1:
        return Judgement([_TRUNCATED if is_cut else _verdict(wires.alone, text)])
    scan = wires.packed.scan(text, m)
    found = [slot for slot, written in enumerate(scan.slots) if written is not None]
    verdicts = _verdicts(wires.packed, rows, pack, scan.slots, _TRUNCATED if is_cut else _MISSING)
    if renumber_guard and (
        doubt := scan.doubt(
            is_cut,
            [v if isinstance(v, str) else "x" if v.reason != "misfit" else None for v in verdicts],
        )
    ):
        why = RowError("renumbered", f"the reply {doubt[0]}, so its numbering may have slipped")
        verdicts[: doubt[1]] = [
            v if isinstance(v, RowError) and v.reason == "misfit" else why
            for v in verdicts[: doubt[1]]
        ]
    for slot in scan.run_on:
        verdicts[slot] = RowError("unclear", "the answer runs on to a line with no number")
    if is_cut and found:
        verdicts[found[-1]] = _TRUNCATED
    return Judgement(verdicts, len(found) <= 1)


def _verdicts(
    wire: PackedWire, rows: Rows, pack: Pack, slots: Sequence[str | None], absent: RowError
) -> list[Verdict]:
    if not wire.echo:
        return [absent if slot is None else _verdict(wire, slot) for slot in slots]
    split = [(None, None) if slot is None else wire.take_echo(slot) for slot in slots]
    right = echo.matches([quote for quote, _ in split], list(map(rows.prompt, pack.rows)))
    return [
        absent if rest is None else _verdict(wire, rest) if is_right else _WRONG_ECHO
        for (_, rest), is_right in zip(split, right, strict=True)
    ]


def _verdict(wire: Wire, text: str) -> Verdict:
    try:
        return wire.answer(text)
    except Misfit as misfit:
        return RowError("misfit", str(misfit))
