"""The jobs whose stores are pinned. `pin.py` runs them with a release, and the tests run them now.

A change here changes what was pinned, so add cases and never edit one.
"""

import json
from contextlib import ExitStack, contextmanager

import rowpack
from standins.batch import BatchServer
from standins.model import answering, rows_of
from standins.questions import KEY, QuestionServer, chat_answering
from standins.server import point_at

TEXTS = ["late <again>", "R&D &amp; more", "", "très bien", "late <again>", *"abcdefghijk"]
TABLE = {"text": TEXTS, "shop": ["north", "south"] * 8}
MODELS = {
    "openai": "openai/gpt-4.1-mini",
    "anthropic": "anthropic/claude-haiku-4-5",
    "gemini": "gemini/gemini-2.5-flash",
}
SCHEMA = {
    "type": "object",
    "properties": {"shout": {"type": "string"}, "length": {"type": "integer"}},
    "required": ["shout", "length"],
}
#: A job's arguments for each answer type.
ANSWER_TYPES = {
    "text": {},
    "choices": {"choices": ["long", "short"]},
    "tags": {"tags": {"shout": str, "length": int, "size": ["long", "short"]}},
    "schema": {"schema": SCHEMA},
}
#: Each of these changes a row's key, or what a store says of its run.
SETTINGS = {
    "alone": {"rows_per_prompt": 1, **ANSWER_TYPES["tags"]},
    "numbers": {"choices": [1, 2], "into": "grade", "before": "text"},
    "unhoisted": {"hoist": False, "payload": "system", "system": "Be loud."},
    "repeats": {"dedupe": False, "missing": "send", "group_by": "shop"},
    "fields": {"schema": SCHEMA, "fields": {"n": "length"}, "coerce": True},
    "conversation": {
        "prompt": None,
        "rows_per_prompt": 1,
        "messages": [
            {"role": "system", "content": "You work at {shop}."},
            {"role": "user", "content": "Shout:\n{text}"},
        ],
    },
    "model": {
        "model": rowpack.Model(MODELS["openai"], None, "openai", None, None, 0, 99, {"a": 1})
    },
}
QUESTIONS = {
    "late": {"type": "noul", "instructions": "Is a parcel overdue?"},
    "team": {"type": "choice", "criteria": {"post": "deliveries", "billing": None}},
    "mood": {"type": "score", "criteria": ["calm", "cross", "irate"]},
}
#: Its host comes from the environment, so no address is pinned with it.
SPARK_JOB = rowpack.Job("Shout:\n{text}", "azure/gpt-4.1-mini", rows_per_prompt=4)


def job(dialect="openai", **arguments):
    usual = {"prompt": "Shout:\n{text}", "model": MODELS[dialect], "rows_per_prompt": 4}
    return rowpack.Job(**usual | arguments)


def running(job, **fixed):
    return lambda store, **options: job.run(TABLE, store, **fixed, **options).table


def asking(model, **fixed):
    def ask(store, **options):
        table = rowpack.ask(TABLE, "{text}", QUESTIONS, model, store=store, **fixed, **options)
        return getattr(table, "table", table)

    return ask


#: Each takes a store and a run's options, and gives the table.
FINISHED = {
    **{
        f"{name}-{dialect}": running(job(dialect, **arguments))
        for name, arguments in ANSWER_TYPES.items()
        for dialect in MODELS
    },
    **{name: running(job(**arguments)) for name, arguments in SETTINGS.items()},
    "diagnostics": running(job(**ANSWER_TYPES["tags"]), diagnostics=True),
    "local": running(job(model="local/HuggingFaceTB/SmolLM2-135M-Instruct", choices=["a", "b"])),
    "ask-chat": asking(MODELS["openai"], max_questions=1, rows_per_prompt=4),
    "ask-service": asking("typesafe/jev-latest", max_questions=2),
}
PENDING = {
    "batch-openai": running(job("openai", **ANSWER_TYPES["tags"]), batch=True),
    "batch-anthropic": running(job("anthropic", **ANSWER_TYPES["schema"]), batch=True),
    "batch-gemini": running(job("gemini"), batch=True),
    "batch-ask": asking(MODELS["openai"], max_questions=2, rows_per_prompt=4, batch=True),
}
TUNED_JOB = job(**ANSWER_TYPES["choices"])


def tune(store):
    return TUNED_JOB.tune(TABLE, sizes=[2, 4], store=store, progress=False)


def audit(store):
    return TUNED_JOB.run(TABLE, store, audit=0.5)


def shout(messages):
    return answering(str.upper)(messages)


def on_table(table, job):
    return lambda store, **options: job.run(table, store, **options).table


def then(*runs):
    return lambda store, **options: [run(store, **options) for run in runs][-1]


AT_SHOP = job(system="At {shop}.", rows_per_prompt="auto")
ONE_SHOP = TABLE | {"shop": ["north"] * len(TEXTS)}
SIZE = ANSWER_TYPES["choices"]
HEADED = rowpack.Model(MODELS["openai"], headers={"x-route": "eu"})
CORRECTED_JOB = job(**ANSWER_TYPES["tags"])
#: Pinned from 16c5712 on.
LATER_FINISHED = {
    "votes": running(job(votes=3, **ANSWER_TYPES["tags"]), diagnostics=True),
    "escalation": running(job(escalate=MODELS["anthropic"], system="Waver.", votes=2, **SIZE)),
    "ties": running(job(system="Waver.", votes=2, **SIZE)),
    "lines": running(job(wire="lines", **SIZE)),
    "one-system": on_table(ONE_SHOP, AT_SHOP),
    "many-systems": running(AT_SHOP),
    "both-systems": then(on_table(ONE_SHOP, AT_SHOP), running(AT_SHOP)),
    "braces": running(job(system="Keep {{this}}.", prompt="Shout {{now}}:\n{text}")),
    "header": running(job(model=HEADED)),
    "longer": then(
        running(job()), running(job(model=rowpack.Model(MODELS["openai"], max_tokens=99)))
    ),
    "some-rows": running(job(), where="shop=north"),
}
LATER_PENDING = {
    "batch-lines": running(job(wire="lines", **SIZE), batch=True),
    "batch-systems": running(AT_SHOP, batch=True),
}


def correct(store):
    CORRECTED_JOB.run(TABLE, store)
    sheet = rowpack.Store(store).review(6).to_pydict()
    rowpack.Store(store).correct(sheet | {"shout": ["R&D <mended>"] * 6})
    return CORRECTED_JOB.run(TABLE, store)


def answer(seen):
    """A model whose answers follow from the row, for each of the jobs above."""

    def fields(row):
        return {"shout": row.upper(), "length": len(row)}

    def size(row):
        return "long" if len(row) > 1 else "short"

    asked = json.dumps(seen.messages)
    if "<row_1>" in seen.system:
        seen.messages[-1]["content"] = seen.system
    if "Waver." in asked and seen.dialect == "openai" and len(rows := rows_of(seen.user)) > 1:
        return answering(lambda row: "long" if row == rows[0] else size(row))(seen)
    if "document" in asked:
        return chat_answering(QUESTIONS)(seen)
    if "JSON Schema" in asked:
        return answering(fields, "json")(seen)
    if "<shout>" in asked:
        return answering(lambda row: fields(row) | {"size": size(row)}, "tags")(seen)
    if "long, short" in asked:
        return answering(size)(seen)
    return answering(lambda row: "1" if "1, 2" in asked else row.upper() or "-")(seen)


@contextmanager
def providers(monkeypatch):
    """Stand-ins for every provider above: the chat and batch server, and the question service."""
    with ExitStack() as servers:
        chat = servers.enter_context(BatchServer(answer))
        service = servers.enter_context(QuestionServer())
        for name, server in {**dict.fromkeys(MODELS, chat), "typesafe": service}.items():
            point_at(monkeypatch, name, server)
            monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
        yield chat, service


def contents(store):
    """All that a store shows of itself, as JSON values."""
    opened = rowpack.Store(store)
    status, calls = opened.status(), opened.calls().to_pylist()
    whole = {
        "status": [status.state, status.rows, status.answered, status.failures],
        "usage": str(status.usage),
        "answers": opened.answers().to_pydict(),
        "reparsed": opened.reparse().to_pydict(),
        "calls": calls,
    }
    return json.loads(json.dumps(whole, default=str))
