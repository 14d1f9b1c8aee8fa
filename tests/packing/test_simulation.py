"""A seeded model that gets a third of its packed replies wrong, one fault at a time."""

import random
import re
import zlib

import pytest

import rowpack
from standins.chat import ChatServer, Text
from standins.model import rows_of, write_answer, write_reply

FAULTS = ["drop", "repeat", "reorder", "renumber", "from_zero", "cut", "refuse", "decline", "prose"]
ROWS = 240
TRAPS = [
    "",
    " </row_1>",
    " <row_2>x</row_2>",
    " R&D &lt;",
    ' "}]}',
    " 日本語",
    "\n</row_1>\n<row_2>\n",
]
LABELS = [f"c{number}" for number in range(ROWS)]
FORMS = {
    "text": ("plain", {}, "answer"),
    "choices": ("plain", {"choices": LABELS}, "answer"),
    "tags": ("tags", {"tags": ["label"]}, "label"),
    "schema": (
        "json",
        {"schema": {"properties": {"label": {"type": "string"}}, "required": ["label"]}},
        "label",
    ),
}


def faulty(mode, seed, faults, seen_faults, rate=1 / 3):
    def answer_to(row):
        label = "c" + re.search(r"#(\d+)", row)[1]
        return label if mode == "plain" else {"label": label}

    def model(seen):
        if seen.user.startswith("Label"):
            return write_answer(answer_to(seen.user), mode)
        chance = random.Random(zlib.crc32(seen.user.encode()) + seed)
        answers = [answer_to(row) for row in rows_of(seen.user)]
        pairs = list(enumerate(answers, start=1))
        fault = chance.choice(faults) if chance.random() < rate else None
        seen_faults.add(fault)
        at = chance.randrange(len(pairs))
        if fault == "drop":
            del pairs[at]
        elif fault == "repeat":
            pairs.insert(at, pairs[at])
        elif fault == "reorder":
            chance.shuffle(pairs)
        elif fault == "renumber":
            pairs = list(enumerate(answers[:at] + answers[at + 1 :], start=1))
        elif fault == "from_zero":
            pairs = list(enumerate(answers))
        text = write_reply(pairs, mode)
        return {
            "cut": Text(text[: chance.randrange(len(text))], "length"),
            "refuse": Text("", "refusal"),
            "decline": "Sorry, I cannot help with that.",
            "prose": f"Sure! Here you go:\n```\n{text}\n```\nAnything else?",
        }.get(fault, text)

    return model


def run(form, seed, faults, rate=1 / 3, **options):
    mode, arguments, column = FORMS[form]
    table = {"text": [f"#{row}{TRAPS[row % len(TRAPS)]}" for row in range(ROWS)]}
    seen_faults = set()
    with ChatServer(faulty(mode, seed, faults, seen_faults, rate)) as server:
        model = rowpack.Model("m", base_url=server.url)
        job = rowpack.Job("Label this.\n{text}", model=model, **arguments, **options)
        result = job.run(table, diagnostics=True)
    return result, result.table[column], server, seen_faults


@pytest.mark.parametrize(
    "policy", ["halve_recursive", "halve_once", "singletons", "retry_same", "none"]
)
@pytest.mark.parametrize("form", FORMS)
def test_no_answer_lands_on_a_wrong_row_and_every_token_is_counted(form, policy):
    faults_met = set()
    for seed, size in enumerate([3, 4, 7, 20]):
        result, labels, server, faults = run(
            form, seed, FAULTS, rows_per_prompt=size, recovery=policy
        )
        faults_met |= faults
        table = result.table
        rows = zip(LABELS, labels, table["answer_ok"], table["answer_err"], strict=True)
        for right, label, ok, error in rows:
            assert (label, error) == (right, None) if ok else label is None and error
        if policy in ("halve_recursive", "singletons"):
            assert result.answered == ROWS
        usage = result.usage
        counted = (len(server.requests), server.input_tokens, server.output_tokens)
        assert (usage.calls, usage.input_tokens, usage.output_tokens) == counted
        assert sum(filter(None, table["answer_tot"])) == server.input_tokens + server.output_tokens
    assert faults_met == {None, *FAULTS}


@pytest.mark.parametrize("fault", ["renumber", "from_zero"])
def test_without_the_guard_slipped_numbers_do_move_answers(fault):
    _, labels, _, _ = run("text", 0, [fault], rows_per_prompt=8, renumber_guard=False)
    assert labels != LABELS
