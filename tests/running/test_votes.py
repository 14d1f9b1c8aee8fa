import random
from itertools import count

import pytest

import rowpack
from rowpack import Job, Price, RunStopped
from standins.model import answering, rows_of, write_reply

PROMPT = "Name the last digit.\n{text}"
DIGITS = [f"d{digit}" for digit in range(10)]


def numbers(size):
    return [{"text": f"number {n}"} for n in range(size)]


def digit(row):
    return f"d{row[-1]}"


def wrong_rows(run):
    return sum(row["answer"] != digit(row["text"]) for row in run.table)


def in_turn(*answers, mode="plain"):
    """A model that gives each row these answers, one each time that it is asked."""
    turns = {}
    return answering(lambda row: answers[next(turns.setdefault(row, count()))], mode)


def test_two_votes_undo_slips_that_leave_no_sign():
    def slipping(messages):
        if not (rows := rows_of(messages[-1]["content"])):
            return answering(digit)(messages)
        chance, answers = random.Random(messages[-1]["content"]), list(map(digit, rows))
        if chance.random() < 0.2:
            del answers[chance.randrange(len(answers))]
            answers.append(chance.choice(DIGITS))
        return write_reply(enumerate(answers, 1), "plain")

    one, two = (
        Job(PROMPT, slipping, choices=DIGITS, rows_per_prompt=20, wire="tags", votes=votes).run(
            numbers(4000)
        )
        for votes in (1, 2)
    )
    assert wrong_rows(one) > 200 and wrong_rows(two) <= wrong_rows(one) / 20
    assert not two.failed and "The votes differ on" in str(two)


def test_another_vote_pays_only_for_itself(serve, tmp_path):
    server, store = serve(answering(digit), price=Price(1, 5)), tmp_path / "s"
    for votes in (1, 2, 3):
        job = Job(
            PROMPT, server.model, choices=DIGITS, rows_per_prompt=10, wire="tags", votes=votes
        )
        assert job.preview(numbers(40), store).packed.calls == 4
        run = job.run(numbers(40), store, diagnostics=True)
        assert (run.usage.calls, wrong_rows(run)) == (4, 0)
    assert len({frozenset(rows_of(seen.user)) for seen in server.requests}) == 12
    assert [run.table[7][f"answer_{name}"] for name in ("agreement", "vote_3")] == [1, "d7"]
    assert rowpack.Store(store).answers().to_pylist() == run.table


def test_the_majority_is_by_field():
    said = [
        {"a": a, "n": n, "c": c}
        for a, n, c in [("R&D", 1, True), ("R&D", 2, False), ("x", 2, True)]
    ]
    tags = {"a": ["R&D", "x"], "n": int, "c": bool}
    (row,) = Job(PROMPT, in_turn(*said, mode="tags"), tags=tags, votes=3).run(numbers(1)).table
    assert (row["a"], row["n"], row["c"], row["answer_agreement"]) == ("R&D", 2, True, 2 / 3)


def test_free_text_does_not_vote_and_comes_from_a_winning_reply():
    said = [{"code": code, "quote": quote} for code, quote in ["bx", "ay", "az"]]
    job = Job(PROMPT, in_turn(*said, mode="tags"), tags={"code": ["a", "b"], "quote": str}, votes=3)
    run = job.run(numbers(1))
    assert (run.table[0]["code"], run.table[0]["quote"], run.usage.calls) == ("a", "y", 3)


def test_a_tie_break_picks_among_the_leaders():
    job = Job(PROMPT, in_turn("d1", "d1", "d2", "d2", "d3"), choices=DIGITS, votes=4)
    assert job.run(numbers(1)).table[0]["answer"] == "d1"


@pytest.mark.parametrize(("alone", "answer"), [("d2", "d2"), ("d3", "d3"), ("what?", None)])
def test_a_tie_is_asked_alone(alone, answer):
    job = Job(PROMPT, in_turn("d1", "d2", alone, alone), choices=DIGITS, votes=2)
    run = job.run(numbers(2))
    assert [(row["answer"], row["answer_agreement"]) for row in run.table] == [(answer, 0.5)] * 2
    assert run.failed == (2 if answer is None else 0)


def test_doubtful_rows_go_to_the_stronger_model_once(serve, tmp_path):
    turns = count()

    def split(row):
        return (
            "no idea" if row[-1] == "3" else DIGITS[next(turns)] if row[-1] == "5" else digit(row)
        )

    first, strong = serve(answering(split), price=Price(1, 1)), serve(answering(digit))
    model = rowpack.Model("big", base_url=strong.url, price=Price(100, 100))
    job = Job(
        PROMPT, first.model, choices=DIGITS, votes=2, escalate=model, wire="tags", rows_per_prompt=5
    )
    assert "then go to big" in str(job.preview(numbers(10)))
    run = job.run(numbers(10), tmp_path / "s")
    assert not wrong_rows(run) and "Answered: 8 by m, 2 by big." in str(run)
    assert [n for n, row in enumerate(run.table) if row["answer_by"] == "big"] == [3, 5]
    assert run.usage.calls == len(first.requests) + len(strong.requests)
    again = job.run(numbers(10), tmp_path / "s")
    assert again.usage.calls == 0 and not wrong_rows(again)


def test_one_cap_covers_both_models(serve):
    first, strong = (
        serve(answering(lambda row: "no idea"), price=Price(1, 1)),
        serve(answering(digit)),
    )
    model = rowpack.Model("big", base_url=strong.url, price=Price(1e6, 1e6))
    with pytest.raises(RunStopped) as stop:
        Job(PROMPT, first.model, choices=DIGITS, escalate=model).run(numbers(3), max_cost=1)
    assert stop.value.reason == "max_cost" and first.requests and not strong.requests
    with pytest.raises(rowpack.RowpackError, match="price"):
        Job(PROMPT, first.model, escalate=strong.model).run(numbers(3), max_cost=1)
