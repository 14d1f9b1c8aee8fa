"""A model that returns every row number, yet sometimes answers the row next door."""

import html
import random
import re

from standins.model import rows_of, write_answer, write_reply

_PIECE = re.compile(r"copy the (first|last) (\d+) (words|characters)")
_WORDS = ["parcel", "refund", "late", "agent", "box", "price", "order", "broken", "again", "slow"]


def serial_numbers(count):
    """Rows whose right answers all differ, so that no slip goes unseen."""
    chance = random.Random(0)
    serials = [f"s{number}" for number in range(count)]
    return [{"text": " ".join([*chance.choices(_WORDS, k=9), s]), "serial": s} for s in serials]


def piece_of(row, instruction):
    """What a careful reader of the instruction copies."""
    end, count, unit = _PIECE.search(instruction).groups()
    cut = slice(int(count)) if end == "first" else slice(-int(count), None)
    return " ".join(row.split()[cut]) if unit == "words" else row.strip()[cut]


class Slipping:
    """Answers with a row's last word. `shift` and `swap` are chances per reply."""

    def __init__(self, shift=0.0, swap=0.0, miscopy=0.0, echo_follows=True, mode="plain"):
        self.shift, self.swap, self.miscopy = shift, swap, miscopy
        self.echo_follows, self.mode = echo_follows, mode

    def __call__(self, messages):
        system, user = messages[0]["content"], messages[-1]["content"]
        if not (rows := rows_of(user)):
            return write_answer(self._answer(user), self.mode)
        chance = random.Random(user)  # the same packs slip with echo and without
        read, at = list(rows), chance.randrange(len(rows) - 1)
        if chance.random() < self.shift:
            read[at:-1] = read[at + 1 :]
        elif chance.random() < self.swap:
            read[at], read[at + 1] = read[at + 1], read[at]
        answers = [self._answer(row) for row in read]
        if not _PIECE.search(system):
            return write_reply(enumerate(answers, 1), self.mode)
        echoes = [
            "something else" if chance.random() < self.miscopy else piece_of(row, system)
            for row in (read if self.echo_follows else rows)
        ]
        pairs = list(enumerate(zip(echoes, answers, strict=True), 1))
        if self.mode != "plain":
            return write_reply([(n, {"echo": e, **a}) for n, (e, a) in pairs], self.mode)
        return "\n".join(
            f"<row_{n}><echo>{html.escape(e)}</echo>{a}</row_{n}>" for n, (e, a) in pairs
        )

    def _answer(self, row):
        serial = row.split()[-1]
        return serial if self.mode == "plain" else {"serial": serial}
