"""A small job, and ways to look at what it sent."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

import rowpack
from standins.batch import BatchServer
from standins.model import answering, rows_of, write_reply

KEY = "sk-a-key-for-the-stand-in"
MODELS = {
    "openai": "openai/gpt-4.1-mini",
    "groq": "groq/llama-3.3-70b-versatile",
    "anthropic": "anthropic/claude-haiku-4-5",
    "gemini": "gemini/gemini-2.5-flash",
    "mistral": "mistral/mistral-small-latest",
}


def only(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


def shout(text):
    return text.upper()


def texts(count, start=0):
    return [f"row {number}" for number in range(start, start + count)]


def rows_in(seen):
    return rows_of(seen.user) or [seen.user]


def dropping(unwanted):
    """A model that answers some rows only alone. In a pack they are blank, or if last, left out."""

    def model(seen):
        if rows := rows_of(seen.user):
            pairs = [(n, "" if row in unwanted else shout(row)) for n, row in enumerate(rows, 1)]
            return write_reply(pairs if pairs[-1][1] else pairs[:-1], "plain")
        return answering(shout)(seen)

    return model


def answers(run):
    return [row["answer"] for row in run.table]


def first_batch(**fate):
    """A plan for the first batch that a server is given."""
    planned = []

    def plan(batch):
        if not planned:
            planned.append(batch)
            vars(batch).update(fate)

    return plan


def is_line(line, number):
    return re.search(rb'"rowpack-\w+-%d"' % number, line)


@dataclass
class Provider:
    name: str
    server: BatchServer
    store: Path

    def job(self, **settings):
        return rowpack.Job(
            "{text}", **{"model": MODELS[self.name], "rows_per_prompt": 4} | settings
        )

    def run(self, values, job=None, **options):
        table = [{"text": value} for value in values]
        return (job or self.job()).run(table, **{"store": self.store, "batch": True} | options)

    @property
    def waves(self):
        """The size of each pack of each batch."""
        return [[len(rows_in(seen)) for _, seen in b.requests] for b in self.server.batches]

    @property
    def paid(self):
        """How often each row was put to the model."""
        return Counter(
            r for seen in self.server.lines + self.server.requests for r in rows_in(seen)
        )

    def assert_counted(self, usage):
        server = self.server
        assert usage.input_tokens == server.input_tokens
        assert usage.output_tokens == server.output_tokens
