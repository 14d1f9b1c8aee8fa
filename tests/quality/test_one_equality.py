"""The same answers score the same in votes, an audit, a tuning and `score`."""

import itertools

import pytest

import rowpack
from standins.model import answering, lines_of, rows_of

TABLE = {"text": [f"row {number}" for number in range(16)]}
LABELS = {"choices": ["a", "b", "A*", "A+"], "multiple": True}


@pytest.mark.parametrize(
    ("answers", "one", "other", "truth", "share"),
    [
        (LABELS, "a, b", "b, a", "['b', 'a']", 1),
        (LABELS, "a", "A*", "A*", 0),
        ({"tags": {"v": bool}}, {"v": "true"}, {"v": "yes"}, "1", 1),
        ({"tags": {"v": float}}, {"v": "1.5"}, {"v": "1.50"}, "1.50", 1),
        ({}, "Paris", '"paris."', " PARIS", 1),
        ({}, "A", "A*", "A*", 0),
    ],
)
def test_four_ways_agree(answers, one, other, truth, share):
    mode = "tags" if "tags" in answers else "plain"

    def job(pick, **options):
        def model(messages):
            text = messages[-1]["content"]
            said = pick(bool(rows_of(text) or lines_of(text)))
            return answering(lambda row: said, mode)(messages)

        return rowpack.Job("Say.\n{text}", model, rows_per_prompt=16, **answers, **options)

    by_packing = job(lambda is_packed: one if is_packed else other)
    turns = itertools.cycle([one, other])
    voted = job(lambda is_packed: next(turns), votes=2).run(TABLE).table
    run = by_packing.run(TABLE | {"truth": [truth] * 16}, audit=1.0, truth="truth")
    column = "v" if "tags" in answers else "answer"
    scores = run.scores[column] if "tags" in answers else run.scores
    tuning = by_packing.tune(TABLE, sizes=[4], progress=False)
    assert {
        "votes": float(set(voted["answer_agreement"]) == {1}),
        "audit": run.audit.agreement.value,
        "tune": tuning.trials[-1].agreement.value,
        "truth": scores.accuracy.value,
        "score": rowpack.score(run.table, column, "truth").accuracy.value,
    } == dict.fromkeys(["votes", "audit", "tune", "truth", "score"], share)


def test_an_audit_reads_the_delivered_answer():
    turns = itertools.count()

    def model(messages):
        said = "wrong" if next(turns) == 0 else "right"
        return answering(lambda row: said)(messages)

    job = rowpack.Job(
        "Say.\n{text}", model, choices=["right", "wrong"], rows_per_prompt=16, votes=3
    )
    assert job.run(TABLE, audit=1.0).audit.agreement.value == 1
