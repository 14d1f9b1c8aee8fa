"""`rows_per_prompt="auto"`: a pack grows until it meets a limit on its rows, input or output."""

from collections.abc import Sequence

from rowpack.exchange import Reply
from rowpack.packing.composer import Composer
from rowpack.packing.formats.base import AnswerFormat
from rowpack.packing.lengths import Lengths, TokenLimit
from rowpack.packing.packs import Pack, Settlement, Sheet
from rowpack.packing.row_limit import RowLimit
from rowpack.packing.sizing import Room, Sizer

#: `Recovery.halves_above`, for packs whose size was a guess.
HALVES_ABOVE = 4
_FIRST_ROWS = 20
# Published tests of accuracy in packs end here, and no reply shows a loss of accuracy.
_MOST_ROWS = 100
#: Past the first size, a pack stops growing once its instruction is this share of its tokens.
_SLIGHT_OVERHEAD = 0.08
# Where a model's limits are unknown: what nearly every model takes, and the most to go up to.
_FIRST_TOKENS, _MOST_TOKENS = 12_000, 48_000
_FIRST_OUTPUT, _MOST_OUTPUT = 4096, 16_000
_SAFE_SHARE = 0.8


class AutoSize(Sizer):
    """Until a reply is in, it cuts packs that nearly any model takes: a batch gets no others."""

    def __init__(self, composer: Composer, answer_format: AnswerFormat, room: Room) -> None:
        self._overhead = composer.pack_overhead
        self._composer = composer
        # Thinking uses up a limit that the user set, but says nothing of what a reply can hold.
        self._lengths = Lengths(composer, answer_format, with_thinking=bool(room.output_tokens))
        most_rows = room.most_rows or _MOST_ROWS
        self._rows = RowLimit(min(_FIRST_ROWS, most_rows), most_rows)
        first, most = self._overhead + _FIRST_TOKENS, self._overhead + _MOST_TOKENS
        if room.context_tokens:
            first = min(most, int(_SAFE_SHARE * room.context_tokens))
            most = min(most, int(0.95 * room.context_tokens))
        self._context = TokenLimit(first, most)
        output = room.output_tokens
        self._output = TokenLimit(output or _FIRST_OUTPUT, output or _MOST_OUTPUT)

    def take(self, sheet: Sheet, rows: Sequence[int], start: int) -> int:
        tokens = [0]
        for row in rows[start : start + self._rows.allowed]:
            tokens.append(tokens[-1] + sheet.tokens[row])
        fits, too_many = 1, len(tokens)
        while too_many - fits > 1:
            count = (fits + too_many) // 2
            fits, too_many = (
                (count, too_many) if self._fits(count, tokens[count]) else (fits, count)
            )
        self._rows.taken(fits)
        return fits

    def observe(self, sheet: Sheet, pack: Pack, reply: Reply, settlement: Settlement) -> None:
        count, lengths = len(pack.rows), self._lengths
        tokens = [sheet.tokens[row] for row in pack.rows]
        lost = sum(type(verdict) is not str for verdict in settlement.verdicts)
        lengths.learn(tokens, settlement.verdicts, reply)
        whole, written = self._whole(count, sum(tokens)), lengths.written(reply)
        is_too_long = False
        if reply.failure and reply.failure.is_overflow:
            is_too_long = self._context.met(whole)
        elif reply.finish == "length" and lost < count:
            is_too_long = self._output.met(written)
        elif not lost:
            self._context.passed(whole)
            self._output.passed(written)
        if not is_too_long:
            weight = self._overhead / self._row_tokens(count, sum(tokens)) * count
            self._rows.learn(count, lost, len(settlement.retries), weight)
        self._rows.landed(count)

    def _fits(self, count: int, tokens: int) -> bool:
        is_full = self._overhead < _SLIGHT_OVERHEAD * self._row_tokens(count, tokens)
        return (
            not (count > _FIRST_ROWS and is_full)
            and self._lengths.longest_reply(count, tokens) <= self._output.tokens
            and self._whole(count, tokens) <= self._context.tokens
        )

    def _whole(self, count: int, tokens: int) -> float:
        return self._lengths.request(count, tokens) + self._lengths.longest_reply(count, tokens)

    def _row_tokens(self, count: int, tokens: int) -> float:
        """What rows add to a request and its reply."""
        wrapped = self._composer.input_tokens(2, 0) - self._overhead
        return tokens + count * wrapped / 2 + self._lengths.reply(count, tokens)
