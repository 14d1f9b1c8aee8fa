import random

import pytest

import rowpack
from rowpack.packing import echo
from standins.slipping import Slipping, piece_of, serial_numbers

SCHEMA = {
    "type": "object",
    "properties": {"serial": {"type": "string"}},
    "required": ["serial"],
    "additionalProperties": False,
}
FORMS = {"plain": {}, "tags": {"tags": ["serial"]}, "json": {"schema": SCHEMA}}


@pytest.mark.parametrize("mode", FORMS)
@pytest.mark.parametrize("fault", ["shift", "swap"])
def test_answers_to_the_row_next_door_are_caught(mode, fault):
    table = [{"text": f"<R&D> {row['text']}"} for row in serial_numbers(100)]

    def wrong(echo):
        model = Slipping(**{fault: 0.6}, mode=mode)
        run = rowpack.Job("{text}", model, rows_per_prompt=10, echo=echo, **FORMS[mode]).run(table)
        column = "answer" if mode == "plain" else "serial"
        assert list(run.table[0]) == ["text", column, "answer_ok", "answer_err"]
        return sum(row[column] != row["text"].split()[-1] for row in run.table)

    assert wrong(echo=False) > 0 == wrong(echo=True)


def test_a_faithful_model_is_not_asked_again():
    job = rowpack.Job("Serial?\n{text}", Slipping(), rows_per_prompt=50, echo=True)
    assert job.run(serial_numbers(500)).usage.calls == 10


def test_with_no_recovery_a_mismatch_fails_with_its_reason():
    job = rowpack.Job("{text}", Slipping(swap=1), rows_per_prompt=10, echo=True, recovery="none")
    assert job.run(serial_numbers(10)).failures == {"echo_mismatch": 2}


@pytest.mark.parametrize(
    ("rows", "piece"),
    [
        (["the pan is good", "the pot is good"], "first 3 words"),
        (["Dear support team, " * 9 + end for end in ("it broke", "it works")], "last 3 words"),
        (["I like it a lot", "I like items a lot"], "last 3 words"),
        (["same", "Same!", "other"], "first 3 words"),
        (["配送很快" * 30, "质量很差" * 30], "first 10 characters"),
        ([f"{'a ' * 40}{middle}{' z' * 40}" for middle in "xy"], "no other item has"),
    ],
)
def test_the_piece_asked_for_is_short_and_tells_the_rows_apart(rows, piece):
    assert piece in echo.request(rows, "echo")


def test_whatever_is_asked_for_is_accepted_from_its_row_and_from_no_other():
    chance, checked = random.Random(0), 0
    for _ in range(500):
        words = ["a", "ab", "b", "ba", "é", "1", "12", "x"]
        rows = [" ".join(chance.choices(words, k=chance.randint(1, 9))) for _ in range(6)]
        instruction = echo.request(rows, "echo")
        if "no other item" in instruction or len({row.replace(" ", "") for row in rows}) < 6:
            continue
        pieces = [piece_of(row, instruction) for row in rows]
        assert all(echo.matches(pieces, rows))
        assert not any(echo.matches(pieces[1:] + pieces[:1], rows))
        checked += 1
    assert checked > 400


@pytest.mark.parametrize(
    ("piece", "is_right"),
    [
        ("THE “pan” broke…", True),
        ("broke in", True),
        ("The pan", False),
        ("a week", False),
        ("", False),
        (None, False),
        ("The pan snapped", False),
    ],
)
def test_an_echo_may_be_loosely_copied_but_must_single_out_its_row(piece, is_right):
    rows = ["The pan broke in a week", "The pan took a week"]
    assert echo.matches([piece, None], rows)[0] == is_right
