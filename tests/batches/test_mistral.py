"""The ways in which only a job of Mistral's can end."""

import pytest

from batches.runs import answers, first_batch, only, shout, texts

pytestmark = only("mistral")


def test_a_job_that_fails_as_a_whole_gives_its_cause(provider):
    error = [{"message": "Invalid model: no such", "count": 1}]
    provider.server.plan = first_batch(ending="failed", error=error)
    run = provider.run(texts(4))
    assert all("Invalid model: no such" in row["answer_err"] for row in run.table)
    assert provider.waves == [[4]]


@pytest.mark.parametrize("ending", ["completed", "expired"])
def test_results_that_come_late_are_waited_for(provider, ending):
    provider.server.plan = first_batch(ending=ending, runs=1, polls_without_results=2)
    assert answers(provider.run(texts(8))) == list(map(shout, texts(8)))
    assert set(provider.paid.values()) == {1}
