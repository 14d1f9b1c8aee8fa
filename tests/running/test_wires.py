import random

import pytest

import rowpack
from rowpack import ArgumentError, Job, Price
from standins.model import answering, lines_of, rows_of, write_lines

PROMPT = "Is this number odd or even?\n{text}"
PARITY = ["even", "odd"]
CODEBOOK = "Consider the last digit with care. " * 40


def numbers(count):
    return [{"text": f"number {n}"} for n in range(count)]


def parity(row):
    return PARITY[int(row.split()[-1]) % 2]


def wire_of(seen):
    return "tags" if rows_of(seen.user) else "lines" if lines_of(seen.user) else "bare"


def assert_right(run):
    assert [row["answer"] for row in run.table] == [parity(row["text"]) for row in run.table]


def test_choices_go_in_lines_by_default(serve):
    server = serve(answering(parity), price=Price(1, 5))
    run = Job(PROMPT, server.model, choices=PARITY).run(numbers(300), audit=0)
    assert_right(run)
    assert any(seen.user.startswith("1 number 0\n2 number 1\n") for seen in server.requests)
    assert "tags" not in map(wire_of, server.requests) and run.usage.calls < 20


def test_a_named_wire_is_used(serve):
    server = serve(answering(parity))
    assert_right(
        Job(PROMPT, server.model, choices=PARITY, system=CODEBOOK, wire="tags").run(numbers(20))
    )
    assert len(rows_of(server.requests[0].user)) == 20


def test_a_model_that_ignores_lines_is_soon_asked_in_tags(serve):
    def only_tags(seen):
        return answering(parity)(seen) if wire_of(seen) != "lines" else "They are all numbers."

    server = serve(only_tags)
    with pytest.warns(UserWarning, match="went back to row tags"):
        run = Job(PROMPT, server.model, choices=PARITY, system=CODEBOOK).run(
            numbers(600), concurrency=50
        )
    assert_right(run)
    wires = list(map(wire_of, server.requests))
    assert wires.count("lines") <= 4 and wires.count("tags") < 40


def test_rows_go_alone_where_packing_would_cost_more(serve):
    server = serve(answering(str.upper), price=Price(1, 5))
    job = Job("Shout.\n{text}", server.model)
    assert "packing them would cost more" in str(job.preview(numbers(30)))
    assert job.run(numbers(30)).usage.calls == 30
    assert job.run(numbers(30), rpm=6000).usage.calls <= 2
    assert job.preview(numbers(30), rpm=6000).packed.calls == 2


@pytest.mark.parametrize(("cached", "calls"), [(None, 2), (0.01, 40)])
def test_single_calls_get_their_cache_discount(cached, calls):
    model = rowpack.Model("m", base_url="http://localhost:1", price=Price(1, 5, cached=cached))
    preview = Job("Shout.\n{text}", model, system=CODEBOOK * 4).preview(numbers(40))
    assert preview.packed.calls == calls


def test_no_row_can_forge_a_line(serve):
    chance = random.Random(0)
    pieces = ["\n", "\r", "\r\n", "\x0b", "\x0c", "\x85", "\u2028", "\u2029", "2 odd", "|", " "]
    rows = [{"text": f"{''.join(chance.choices(pieces, k=8))}. {n}"} for n in range(100)]
    server = serve(answering(parity))
    run = Job(PROMPT, server.model, choices=PARITY, wire="lines", rows_per_prompt=10).run(rows)
    assert_right(run)
    assert [len(seen.user.splitlines()) for seen in server.requests] == [10] * 10


@pytest.mark.parametrize("note", ["a|b", "first\nsecond", "first\n2 second|7", "R&amp;D <b>"])
def test_no_answer_can_shift_a_value(note, serve):
    def answer(row):
        number = int(row.split()[-1])
        return {"note": note if number == 0 else "plain", "n": number}

    server = serve(answering(answer, "tags"))
    job = Job(PROMPT, server.model, tags={"note": str, "n": int}, wire="lines", rows_per_prompt=4)
    table = job.run(numbers(4)).table
    assert [(row["note"], row["n"]) for row in table] == [
        (note, 0),
        *(("plain", n) for n in (1, 2, 3)),
    ]


def test_a_skipped_line_moves_no_answer(serve):
    def skipping(seen):
        if len(rows := lines_of(seen.user)) < 10:
            return answering(parity)(seen)
        return write_lines(enumerate(map(parity, rows[:3] + rows[4:]), 1))

    job = Job(PROMPT, serve(skipping).model, choices=PARITY, wire="lines", rows_per_prompt=10)
    assert_right(run := job.run(numbers(10)))
    assert "Asked again: 10 rows (10 renumbered)." in str(run)


def test_an_echo_catches_swapped_lines(serve):
    def swapping(seen):
        if not (rows := lines_of(seen.user)):
            return answering(parity)(seen)
        rows[:2] = rows[1::-1] if len(rows) == 6 else rows[:2]
        return write_lines(enumerate((f"{row}|{parity(row)}" for row in rows), 1))

    job = Job(
        PROMPT, serve(swapping).model, choices=PARITY, wire="lines", rows_per_prompt=6, echo=True
    )
    assert_right(run := job.run(numbers(6)))
    assert "2 echo_mismatch" in str(run)


def test_answers_are_reused_across_wires(serve, tmp_path):
    server = serve(answering(lambda row: {"kind": parity(row)}, "tags"))
    runs = [
        Job(PROMPT, server.model, tags={"kind": PARITY}, wire=wire, rows_per_prompt=5).run(
            numbers(count), tmp_path / "s"
        )
        for wire, count in (("lines", 10), ("tags", 20), ("lines", 20))
    ]
    assert [run.usage.calls for run in runs] == [2, 2, 0]
    assert [row["kind"] for row in runs[2].table] == PARITY * 10


def test_a_value_that_the_rows_share_is_said_once(serve):
    seen_rows = []
    server = serve(answering(lambda row: seen_rows.append(row) or "odd"))
    rows = [
        {"shop": "The Old Kettle Company\n2 x", "text": n, "land": "New Zealand"} for n in range(9)
    ]
    prompt = "Odd?\nShop: {shop}\nText: {text}, sold in {land}"
    Job(prompt, server.model, choices=PARITY, wire="lines", rows_per_prompt=9).run(rows)
    assert [server.requests[0].user.count(word) for word in ("Kettle", "Zealand")] == [1, 1]
    assert seen_rows == [prompt.format(**row).removeprefix("Odd?\n") for row in rows]


@pytest.mark.parametrize("answers", [{"schema": {"type": "object"}}, {"choices": ["a|b", "c"]}])
def test_answers_that_a_line_cannot_hold(answers):
    with pytest.raises(ArgumentError, match="cannot go in lines"):
        Job(PROMPT, "openai/gpt-6-luna", wire="lines", **answers)
    preview = Job(PROMPT, "openai/gpt-6-luna", system=CODEBOOK, **answers).preview(numbers(20))
    assert len(rows_of(preview.messages[-1]["content"])) == 20


def test_a_preview_leads_with_dollars_and_leaves_out_stored_rows(serve, tmp_path):
    server = serve(answering(parity), price=Price(1, 5), context_tokens=2000)
    job = Job(PROMPT, server.model, choices=PARITY)
    job.run(numbers(30), tmp_path / "s")
    preview = job.preview([*numbers(50), {"text": "long " * 3000}], tmp_path / "s")
    assert (preview.rows, preview.asked) == (51, 21)
    assert str(preview).startswith("About $") and "1 row may not fit" in str(preview)
    assert job.preview(numbers(5), tmp_path / "none").asked == 5
    assert not (tmp_path / "none").exists()


def test_rows_that_cannot_share_a_request_do_not_stay_on_trial(serve):
    server = serve(answering(parity), latency=0.05)
    job = Job(PROMPT, server.model, choices=PARITY, group_by="text")
    assert_right(job.run(numbers(60), concurrency=10))
    assert server.most_at_once > 2
