"""Judging a reply: which rows it answers beyond doubt."""

import re
from dataclasses import dataclass, replace

from rowpack.exchange import Reply
from rowpack.packing import echo
from rowpack.packing.formats.base import AnswerFormat, Misfit
from rowpack.packing.packs import Pack, Problem, Sheet, Verdict

_SURROGATE = re.compile("[\ud800-\udfff]")
_MISSING = Problem("missing_row", "the reply has no answer for this row")
_TRUNCATED = Problem("truncated", "the reply was cut off at its length limit; raise max_tokens")
_REFUSED = Problem("refusal", "the model or its content filter refused")
_WRONG_ECHO = Problem("echo_mismatch", "the answer quotes something other than this row")


@dataclass(frozen=True, slots=True)
class Reading:
    verdicts: list[Verdict]
    #: The reply came, and has at most one row in it: the model did not grasp the packing.
    head_only: bool = False


@dataclass(frozen=True, slots=True)
class Reader:
    answer_format: AnswerFormat
    renumber_guard: bool = True
    echo: bool = False

    def read(self, sheet: Sheet, pack: Pack, reply: Reply) -> Reading:
        m = len(pack.rows)
        if failure := reply.failure:
            is_unparsable = failure.kind == "bad_output"
            problem = Problem("misfit" if is_unparsable else failure.kind, failure.message)
            return Reading([problem] * m, head_only=is_unparsable)
        if reply.finish == "refusal":
            return Reading([_REFUSED] * m)
        if not reply.text.isascii():  # a lone surrogate would fit in no column
            reply = replace(reply, text=_SURROGATE.sub("\ufffd", reply.text))
        if m == 1:
            return Reading(
                [_TRUNCATED if reply.finish == "length" else self._fit(reply.text, False)]
            )
        scan = self.answer_format.scan(reply.text, m)
        found = [place for place, slot in enumerate(scan.slots) if slot is not None]
        head_only = len(found) <= 1
        is_cut = reply.finish == "length"
        if self.renumber_guard and (doubt := scan.doubt(is_cut)):
            why = f"the reply {doubt}, so its numbering may have slipped"
            return Reading([Problem("renumbered", why)] * m, head_only)
        absent = _TRUNCATED if is_cut else _MISSING
        verdicts = self._packed_verdicts(sheet, pack, list(scan.slots), absent)
        if is_cut and found:
            verdicts[found[-1]] = _TRUNCATED
        return Reading(verdicts, head_only)

    def _packed_verdicts(
        self, sheet: Sheet, pack: Pack, slots: list[str | None], absent: Problem
    ) -> list[Verdict]:
        if not self.echo:
            return [absent if slot is None else self._fit(slot, True) for slot in slots]
        split = [(None, None) if s is None else self.answer_format.take_echo(s) for s in slots]
        right = echo.matches([piece for piece, _ in split], [sheet.text(r) for r in pack.rows])
        return [
            absent if rest is None else self._fit(rest, True) if is_right else _WRONG_ECHO
            for (_, rest), is_right in zip(split, right, strict=True)
        ]

    def _fit(self, text: str, packed: bool) -> Verdict:
        try:
            return self.answer_format.read(text, packed)
        except Misfit as misfit:
            return Problem("misfit", str(misfit))
