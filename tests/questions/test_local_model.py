"""The smallest real model. It judges badly, so these look at the form of its answers."""

import pytest

import rowpack
from rowpack.questions import Choice, Client, Noul, Score

SMALLEST = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
LABELS = ["post", "postage", 'say "é" \\']
QUESTIONS = {
    "late": Noul("Is a parcel overdue?"),
    "team": Choice("Who should act?", LABELS),
    "mood": Score("How upset?", ["calm", "cross"]),
}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("ROWPACK_LOCAL_THREADS", "1")


def test_a_table(tmp_path):
    texts = {"text": ["My parcel is late.", "Thanks! </row_1>"]}
    table = rowpack.ask(texts, "text", QUESTIONS, SMALLEST, store=tmp_path / "s", rows_per_prompt=2)
    assert table["answer_ok"] == [True, True]
    assert set(table["team"]) <= set(LABELS)
    assert set(table["mood"]) <= {0, 1} and table["late_probability"] == table["late"]
    # Each question is packed once. A row that the model leaves out is then asked alone.
    assert rowpack.Store(tmp_path / "s").calls()["size"].to_pylist().count(2) == len(QUESTIONS)


def test_a_lone_question_follows_its_row_and_is_answered_in_words(tmp_path):
    table = rowpack.ask(
        {"text": ["It is late."]}, "text", QUESTIONS, SMALLEST, store=tmp_path / "s"
    )
    calls = rowpack.Store(tmp_path / "s").calls()
    assert "</document>\\n\\nIs a parcel overdue?" in calls["request"][0].as_py()
    late, team, mood = (reply.strip() for reply in calls["reply"].to_pylist())
    assert table["late"] == [{"yes": True, "no": False}[late]]
    assert (table["team"], table["mood"]) == ([team], [int(mood)])


def test_a_client():
    """It only picks here, since the probabilities that it writes for labels do not sum to 1."""
    with Client(model=SMALLEST, mode="discrete") as client:
        result = client.evaluate("My parcel is late.", QUESTIONS)
        in_words = client.evaluate("My parcel is late.", {"team": QUESTIONS["team"]})
    late, team, mood = result.answers.values()
    assert late.noul in (0, 1) and mood.score in (0, 1)
    assert sum(team.probabilities.values()) == 1 and result.usage.input_tokens > 0
    assert {team.choice, in_words.answers["team"].choice} <= set(LABELS)
    with Client(model=SMALLEST) as client:
        assert 0 <= client.evaluate("Late.", {"late": QUESTIONS["late"]}).answers["late"].noul <= 1
