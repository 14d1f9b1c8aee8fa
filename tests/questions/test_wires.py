"""A small model finds each question in words after the rows, however it is asked."""

import json

import pytest

import rowpack
from rowpack.exchange import Traits
from rowpack.providers.function import FunctionBackend
from rowpack.questions import Client, Noul
from standins.model import rows_of, write_reply

QUESTIONS = {"late": Noul("Is a parcel overdue?"), "rude": Noul("Is it rude?")}


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.setattr(FunctionBackend, "traits", Traits(small=True, is_function=True))
    return []


def saying_yes(seen, mode):
    def model(messages):
        system, user = messages[0]["content"], messages[-1]["content"]
        rows, _, words = user.rpartition("\n\n")
        asked = [name for name, question in QUESTIONS.items() if question.instructions in words]
        assert asked and "?" not in system
        seen.append((len(rows_of(rows)) or 1, len(asked)))
        if words.endswith("yes, no."):
            return "yes"
        answer = {"answers": dict.fromkeys(asked, True if mode == "discrete" else 1)}
        if packed := rows_of(rows):
            return write_reply(enumerate([answer] * len(packed), 1), "json")
        return json.dumps(answer)

    return model


@pytest.mark.parametrize("mode", ["discrete", "probabilities"])
@pytest.mark.parametrize("most", [1, 2])
@pytest.mark.parametrize("size", [1, 2])
def test_a_table(seen, mode, most, size):
    options = {"mode": mode, "max_questions": most, "rows_per_prompt": size}
    table = rowpack.ask({"text": ["a", "b"]}, "text", QUESTIONS, saying_yes(seen, mode), **options)
    assert table["late"] == table["rude"] == [True, True]
    assert set(seen) == {(size, most)}


@pytest.mark.parametrize("mode", ["discrete", "probabilities"])
@pytest.mark.parametrize("most", [1, 2])
def test_a_client(seen, mode, most):
    with Client("ownmodel", model=saying_yes(seen, mode), mode=mode) as client:
        answers = client.evaluate_all("a", QUESTIONS, max_questions=most).answers
    assert [answers[name].noul for name in QUESTIONS] == [1, 1]
    assert set(seen) == {(1, most)}
