"""A small job whose right answers are known, for running against a `ChatServer`."""

import pyarrow as pa

from rowpack import Job, Model, Price
from standins.model import answering, rows_of

PROMPT = "Is the number odd or even?\n{text}"
PRICE = Price(3, 15, cached=0.3)


def table(count):
    return pa.table({"text": [f"number {n}" for n in range(count)]})


def parity(row):
    return "odd" if int(row.split()[-1]) % 2 else "even"


def expected(count):
    return [parity(row) for row in table(count)["text"].to_pylist()]


def answers(run):
    return run.table["answer"].to_pylist()


def asked(seen):
    """The rows in a request, packed or not."""
    return rows_of(seen.user) or [seen.user.rpartition("\n")[2]]


good = answering(parity)


def job(server, dialect="openai", rows_per_prompt=10, **settings):
    model = Model("m", server.url, dialect, **settings)
    return Job(PROMPT, model=model, rows_per_prompt=rows_per_prompt)
