"""A labelling model with faults that can be set, and the table that it labels."""

import random
import re

from standins.model import lines_of, rows_of, write_lines, write_reply

PROMPT = "Is this ticket about billing or delivery?\n{text}"
CHOICES = ["billing", "delivery"]


def label_of(text):
    return CHOICES[random.Random(int(re.search(r"ticket (\d+)", text)[1])).random() < 0.5]


def tickets(count):
    texts = [f"ticket {number} came in today" for number in range(count)]
    return [{"text": text, "label": label_of(text)} for text in texts]


class Labeller:
    """Wrong at random on `noise` of the rows, and on `loss` more in packs of over `limit`."""

    def __init__(self, noise=0.0, limit=None, loss=0.0, seed=0):
        self.noise, self.limit, self.loss = noise, limit, loss
        self.random = random.Random(seed)
        #: The rows of each request so far.
        self.packs = []

    def __call__(self, request):
        user = request[-1]["content"] if isinstance(request, list) else request.user
        packed = rows_of(user)
        lines = lines_of(user)
        rows = packed or lines or [user.rpartition("\n")[2]]
        self.packs.append(rows)
        answers = self.answers(rows)
        if lines:
            return write_lines(enumerate(answers, 1))
        return write_reply(enumerate(answers, 1), "plain") if packed else answers[0]

    def answers(self, rows):
        wrong = self.noise + self.loss * (self.limit is not None and len(rows) > self.limit)
        return [flip(label_of(row), self.random.random() < wrong) for row in rows]

    @property
    def sizes(self):
        return [len(rows) for rows in self.packs]


def flip(label, is_wrong):
    return CHOICES[CHOICES.index(label) ^ is_wrong]
