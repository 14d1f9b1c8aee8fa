"""Whole jobs on the smallest real model. Its answers are poor, so only their form is judged."""

import csv
import re
from pathlib import Path

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from rowpack import Job, Model, Store
from rowpack.cli.commands import app
from rowpack.providers.local import source

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
REVIEWS = pa.table({"text": ["I love it.", "It broke </row_1> & <|im_end|>.", "Très bien 😀"]})
PROMPT = "Is this review positive or negative?\n{text}"
LABELS = ["positive", "negative"]
SCHEMA = {
    "type": "object",
    "properties": {"label": {"$ref": "#/$defs/label"}, "sure": {"type": "boolean"}},
    "required": ["label", "sure"],
    "additionalProperties": False,
    "$defs": {"label": {"enum": LABELS}},
}

packed_and_bare = pytest.mark.parametrize(("size", "calls"), [(3, 1), (1, 3)])


def answers(model, size, calls, prompt=PROMPT, **form):
    run = Job(prompt, model=model, rows_per_prompt=size, **form).run(REVIEWS)
    assert (run.answered, run.usage.calls, run.usage.cost) == (3, calls, 0)
    assert run.table["text"] == REVIEWS["text"]
    return run.table.to_pydict()


@packed_and_bare
@pytest.mark.parametrize("choices", [LABELS, ["R&D", "<5", 'a "b" \\', "ıé"], [1, 10], [True]])
def test_choices(smallest, size, calls, choices):
    assert set(answers(smallest, size, calls, choices=choices)["answer"]) <= set(choices)


@packed_and_bare
def test_tags(smallest, size, calls):
    table = answers(smallest, size, calls, tags={"label": LABELS, "stars": int, "sure": bool})
    assert set(table["label"]) <= set(LABELS)
    assert {type(value) for value in table["stars"]} == {int}
    assert {type(value) for value in table["sure"]} == {bool}


def test_lines(smallest):
    labels = ["R&D", 'a "b" \\']
    assert set(answers(smallest, 3, 1, choices=labels, wire="lines")["answer"]) <= set(labels)
    table = answers(smallest, 3, 1, tags={"label": LABELS, "sure": bool}, wire="lines")
    assert set(table["label"]) <= set(LABELS)
    assert {type(value) for value in table["sure"]} == {bool}


@pytest.mark.parametrize(
    ("size", "calls", "wire"), [(3, 1, "tags"), (3, 1, "lines"), (1, 3, "auto")]
)
def test_several_labels(smallest, size, calls, wire):
    labels = ["R&D", "price, tax", "love"]
    table = answers(smallest, size, calls, choices=labels, multiple=True, wire=wire)
    assert all(set(each) <= set(labels) for each in table["answer"])


@packed_and_bare
def test_a_tag_that_is_a_list(smallest, size, calls):
    table = answers(smallest, size, calls, tags={"sure": bool, "moods": [LABELS]})
    assert all(set(each) <= set(LABELS) for each in table["moods"])


@pytest.mark.parametrize("size", [1, 3])
def test_the_model_sees_the_codebook_and_the_examples(smallest, size):
    job = Job(
        PROMPT,
        model=smallest,
        choices={"positive": "pleased", "negative": "let down"},
        examples=[({"text": "A fine pan."}, "positive")],
        rows_per_prompt=size,
    )
    system = job.preview(REVIEWS).messages[0]["content"]
    assert "negative: let down" in system and "A fine pan." in system


@packed_and_bare
def test_a_schema(smallest, size, calls):
    table = answers(smallest, size, calls, schema=SCHEMA)
    assert set(table["label"]) <= set(LABELS)
    assert {type(value) for value in table["sure"]} == {bool}


@packed_and_bare
def test_a_schema_that_is_no_object(smallest, size, calls):
    assert set(answers(smallest, size, calls, schema={"enum": LABELS})["answer"]) <= set(LABELS)


@packed_and_bare
def test_free_text_lands_on_its_row(smallest, size, calls):
    job = Job("What is the capital of {x}?", model=smallest, rows_per_prompt=size)
    run = job.run(pa.table({"x": ["France", "Japan", "Italy"]}))
    assert run.usage.calls == calls
    for answer, city in zip(
        run.table["answer"].to_pylist(), ["Paris", "Tokyo", "Rome"], strict=True
    ):
        assert city in answer


def test_a_row_past_the_context_fails_alone(smallest):
    job = Job(PROMPT, model=Model(smallest, context_tokens=512), choices=LABELS, rows_per_prompt=3)
    run = job.run(pa.table({"text": ["Good.", "1" * 600, "Bad."]}))
    assert run.table["answer_ok"].to_pylist() == [True, False, True]
    assert run.failures == {"context_length": 1}


def test_the_example_packs_with_no_flag_and_runs_only_once(smallest, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "DEFAULT", smallest.removeprefix("local/"))
    monkeypatch.chdir(tmp_path)
    topics = ["quality", "delivery", "price", "support"]
    command = ["run", EXAMPLES / "reviews.csv", "--prompt-file", EXAMPLES / "codebook.txt"]
    command += ["--choices", ",".join(topics), "-o", "labelled.csv"]
    first, again = (CliRunner().invoke(app, list(map(str, command))) for _ in range(2))
    assert (first.exit_code, again.exit_code) == (0, 0)
    assert re.search(r"\b2 calls.*one row per call \(32 calls\), packing saves", first.stderr, re.S)
    assert "0 calls" in again.stderr
    with (tmp_path / "labelled.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [str(n) for n in range(1, 33)]
    assert {row["answer"] for row in rows} <= set(topics)


@pytest.mark.parametrize(
    ("wire", "form", "reply"),
    [
        ("lines", {"choices": ["a\\b"], "echo": True}, r"1 [^|]+\|a\\b\n2 [^|]+\|a\\b"),
        ("tags", {"choices": ["a&b"], "echo": True}, r"<row_1><echo>.+</echo>a&amp;b</row_1>\n.+"),
        ("lines", {"tags": {"n": float, "ok": bool}}, r"1 [-+\d.eE]*\|(true|false)\n2 .+"),
    ],
)
def test_a_grammar_holds_the_reply_to_its_wire(smallest, tmp_path, wire, form, reply):
    model = Model(smallest, max_tokens=300)
    job = Job(PROMPT, model, wire=wire, rows_per_prompt=2, recovery="none", **form)
    job.run({"text": ["Good.", "Bad."]}, store=tmp_path / "store")
    (text,) = Store(tmp_path / "store").calls()["reply"].to_pylist()
    assert re.fullmatch(reply, text.strip(), re.DOTALL)


def test_llama_cpp_gives_each_packed_row_its_confidence(smallest):
    job = Job(
        "Is this good or bad?\n{text}",
        smallest,
        choices=["good", "bad"],
        rows_per_prompt=3,
        confidence=True,
    )
    run = job.run([{"text": text} for text in ("I love it.", "It broke.", "It is blue.")])
    found = [row["answer_confidence"] for row in run.table]
    assert all(0 < each < 1 for each in found) and len(set(found)) == 3
