"""`rows_per_prompt="auto"`."""

from collections.abc import Sequence

from rowpack.packing.composer import Composer
from rowpack.packing.packs import Sheet
from rowpack.packing.sizing import Room, Sizer


class AutoSize(Sizer):
    def __init__(self, composer: Composer, room: Room) -> None:
        self._composer = composer
        self._room = room

    def take(self, sheet: Sheet, rows: Sequence[int], start: int) -> int:
        room, tokens, count = self._room, 0, 0
        for row in rows[start : start + (room.most_rows or 20)]:
            tokens += sheet.tokens[row]
            output = 2 * self._composer.output_tokens(count + 1)
            total = self._composer.input_tokens(count + 1, tokens) + output
            if total > 0.8 * (room.context_tokens or 16_000) or output > (
                room.output_tokens or 4096
            ):
                break
            count += 1
        return max(count, 1)
