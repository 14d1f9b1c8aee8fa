"""Judging a reply: which rows it answers beyond doubt."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rowpack.exchange import Reply
from rowpack.packing import echo, quotes
from rowpack.packing.answers import FreeText, Structured, Tags
from rowpack.packing.rows import Pack, RowError, Rows, Verdict
from rowpack.packing.wires import Wires
from rowpack.packing.wires.base import PackedWire
from rowpack.parsing import Misfit, without_thinking
from rowpack.parsing.answers import SURROGATE, damaged

_CDATA = re.compile(r"<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>", re.DOTALL)
_COPIED = RowError("copied", "the reply copies its rows back in place of answers")
_EMPTY = RowError("misfit", "the answer is empty")
_SAMPLE = RowError("misfit", "the answer is the instruction's own sample")
_RUNS_ON = RowError("misfit", "the answer runs on to a line with no number")
_MISSING = RowError("missing_row", "the reply has no answer for this row")
_TRUNCATED = RowError("truncated", "the reply was cut off at its length limit; raise max_tokens")
_REFUSED = RowError("refusal", "the model or its content filter refused")
_DECLINED = RowError("refusal", "the model gave this row the reply that it gave a whole pack")
_WRONG_ECHO = RowError("echo_mismatch", "the answer quotes something other than this row")


class Judgement(NamedTuple):
    verdicts: list[Verdict]
    #: The reply came, and has at most one row in it: the model did not grasp the packing.
    has_one_row_at_most: bool = False


def judge(
    wires: Wires,
    rows: Rows,
    pack: Pack,
    reply: Reply,
    *,
    renumber_guard: bool,
    own_text: Callable[[str], str] = str,
) -> Judgement:
    """`own_text` is the part of a row's prompt that a quote may come from."""
    kind = wires.alone.answer_type
    if not (isinstance(kind, Tags) and kind.quotes) or rows.prompts is None:
        return _read(wires, rows, pack, reply, renumber_guard, lambda verdicts: False)
    texts = [own_text(rows.prompt(row)) for row in pack.rows]
    is_anchored = partial(quotes.anchor_last_answer, kind, texts=texts)
    judgement = _read(wires, rows, pack, reply, renumber_guard, is_anchored)
    return judgement._replace(verdicts=quotes.checked(kind, judgement.verdicts, texts))


def _read(
    wires: Wires,
    rows: Rows,
    pack: Pack,
    reply: Reply,
    renumber_guard: bool,
    is_anchored: Callable[[list[Verdict]], bool],
) -> Judgement:
    m = len(pack.rows)
    if failure := reply.failure:
        is_unparsable = failure.kind == "bad_output"
        error = RowError("misfit" if is_unparsable else failure.kind, failure.message)
        return Judgement([error] * m, is_unparsable)
    if reply.finish == "refusal":
        return Judgement([_REFUSED] * m)
    text = reply.text if reply.text.isascii() else SURROGATE.sub("\ufffd", reply.text)
    is_cut = reply.finish == "length"
    if m == 1:
        return Judgement([_TRUNCATED if is_cut else _lone_verdict(wires, rows, pack, text)])
    wire = wires.packed
    scan = wire.scan(text := without_thinking(text), m)
    found = [slot for slot, written in enumerate(scan.slots) if written is not None]
    if not found:
        wire.refusals.add(text)
    verdicts = _verdicts(wire, rows, pack, scan.slots, _TRUNCATED if is_cut else _MISSING)
    fitting = list(map(_for_guard, verdicts))
    doubt = scan.doubt(is_cut, fitting) if renumber_guard else None
    if doubt and is_anchored(verdicts):
        doubt = scan.doubt(is_cut, fitting, trusts_blanks=True)
    for slot, before in scan.damage:
        verdicts[slot] = RowError("misfit", damaged(before))
    ends_open = wire.answer_type.has_free_text and scan.before_prose is not None
    for slot in scan.run_on + [scan.before_prose or 0] * ends_open:
        verdicts[slot] = _RUNS_ON
    if doubt:
        what, count = doubt
        slipped = RowError("renumbered", f"the reply {what}, so its numbering may have slipped")
        verdicts[:count] = [v if _for_guard(v) is None else slipped for v in verdicts[:count]]
    elif renumber_guard and type(wire.answer_type) is FreeText:
        verdicts = _unless_copied(wire, rows, pack, scan.slots, verdicts)
    if is_cut and found and not (doubt and doubt[1] == m):
        verdicts[found[-1]] = _TRUNCATED
    return Judgement(verdicts, len(found) <= 1)


def _for_guard(verdict: Verdict) -> str | None:
    """None for an answer that does not fit. Any other error says nothing of what the row holds."""
    if isinstance(verdict, str):
        return verdict
    return None if verdict.reason == "misfit" else verdict.reason


def _unless_copied(
    wire: PackedWire, rows: Rows, pack: Pack, slots: Sequence[str | None], verdicts: list[Verdict]
) -> list[Verdict]:
    answers = {row: v for row, v in zip(pack.rows, verdicts, strict=True) if isinstance(v, str)}
    is_verbatim = all(slot[:1] == slot[-1:] == "\n" for slot in slots if slot)
    if wire.copies.doubts(list(answers.values()), list(map(rows.prompt, answers)), is_verbatim):
        return [_COPIED if isinstance(verdict, str) else verdict for verdict in verdicts]
    return verdicts


def _lone_verdict(wires: Wires, rows: Rows, pack: Pack, text: str) -> Verdict:
    kind = wires.alone.answer_type
    if without_thinking(text) != text:
        # A tag of the job's own is no thinking, and nor is one that free text took from its row.
        own = rows.prompt(pack.rows[0]) if type(kind) is FreeText else ""
        text = without_thinking(text, kind.sample().lower() if isinstance(kind, Tags) else own)
    if "<![CDATA[" in text and not isinstance(kind, Structured):
        # A lone row's answer has no entities, so a section's markers can simply go.
        is_own = "<![CDATA[" in rows.prompt(pack.rows[0])
        text = text if is_own else _CDATA.sub(r"\1", text)
    if isinstance(kind, Tags) and text.strip() in ("", kind.sample()):
        return _SAMPLE if text.strip() else _EMPTY
    verdict = _verdict(lambda: wires.alone.answer(text))
    if type(kind) is FreeText and isinstance(verdict, str):
        if verdict in wires.packed.refusals:
            return _DECLINED
        wires.packed.copies.add([verdict], [rows.prompt(pack.rows[0])])
    return verdict


def _verdicts(
    wire: PackedWire, rows: Rows, pack: Pack, slots: Sequence[str | None], absent: RowError
) -> list[Verdict]:
    sample = wire.answer_type.has_free_text and wire.sample

    def verdict(text: str | None, row: int) -> Verdict:
        if text is None:
            return absent
        if sample and text.strip() == sample:
            return _SAMPLE
        return _verdict(lambda: wire.restored(wire.answer(text), rows, row))

    if not wire.echo:
        return list(map(verdict, slots, pack.rows))
    split = [(None, None) if slot is None else wire.take_echo(slot) for slot in slots]
    right = echo.matches([quote for quote, _ in split], list(map(rows.prompt, pack.rows)))
    return [
        verdict(rest, row) if is_right or rest is None else _WRONG_ECHO
        for (_, rest), row, is_right in zip(split, pack.rows, right, strict=True)
    ]


def _verdict(read: Callable[[], str]) -> Verdict:
    try:
        return read()
    except Misfit as misfit:
        return RowError("misfit", str(misfit))
