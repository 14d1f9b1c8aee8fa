from dataclasses import replace

import pytest

import rowpack
from rowpack.exchange import Traits
from rowpack.providers.function import FunctionBackend
from standins.chat import ChatServer, Error, Text
from standins.labeller import CHOICES, PROMPT, Labeller, tickets
from standins.model import answering, rows_of
from standins.sized import Case, simulate

SHORT = Case(rows=4000)
MIXED = replace(SHORT, spread=1.5)


@pytest.mark.parametrize(
    ("case", "rivals"),
    [
        (replace(MIXED, context=8192, output=2048, known=True), [32, 40, 50, 64]),
        (replace(MIXED, context=4096), [16, 20, 24, 32]),
        (replace(MIXED, answer=(5, 1), output=4096), [20, 24, 32, 40]),
        (replace(SHORT, hidden=6), [6]),
        (replace(SHORT, hidden=12, fault="stops"), [12]),
        (replace(SHORT, hidden=24, fault="skips"), [24]),
        (replace(SHORT, hidden=40), [40]),
        (replace(SHORT, noise=0.05), [20, 40, 80]),
    ],
)
def test_it_spends_within_15_percent_of_the_best_fixed_size(case, rivals):
    auto = simulate(case)
    assert auto.failed == 0
    assert auto.tokens <= 1.15 * min(simulate(case, size).tokens for size in rivals)


def test_with_no_replies_it_cuts_safe_packs():
    """As for a provider's batch."""
    blind = replace(SHORT, in_flight=10**6)
    assert set(simulate(blind).sizes) == {20}
    tight = replace(blind, spread=1.5, answer=(5, 1), context=8192, output=4096, known=True)
    assert simulate(tight).overruns == 0


def test_it_grows_only_while_the_instruction_is_worth_sharing():
    assert max(simulate(replace(SHORT, instruction=2000)).sizes) == 100
    assert max(simulate(replace(SHORT, instruction=1, spread=0, answer=(40, 0))).sizes) <= 25


def test_it_learns_how_long_answers_are():
    outcome = simulate(replace(SHORT, rows=600, answer=(300, 0), output=2048, known=True))
    assert set(outcome.sizes[20:-1]) <= {5, 6}  # seven would not fit


def test_it_shrinks_and_regrows():
    sizes = simulate(replace(SHORT, hidden=4, until=150)).sizes
    assert sorted(sizes[20:80])[30] == 4
    assert max(sizes[80:]) > 50


def test_a_model_that_cannot_pack_is_soon_asked_row_by_row():
    outcome = simulate(replace(SHORT, rows=2000, hidden=1))
    assert outcome.failed == 0 and outcome.calls < 1.1 * 2000


def test_it_shrinks_with_no_recovery_to_learn_from():
    assert simulate(replace(SHORT, hidden=6), recovery="none").failed < 0.15 * SHORT.rows


def test_a_backends_own_bound_holds():
    class Bounded(FunctionBackend):
        traits = Traits(most_rows=4)

    model = Labeller()
    bounded = Bounded(rowpack.Model(model))
    rowpack.Job(PROMPT, bounded, choices=CHOICES, system="A codebook. " * 200).run(tickets(200))
    assert set(model.sizes) == {4}


def test_over_http_with_hidden_limits_every_row_gets_its_own_answer():
    table = [{"text": f"{number} " + "word " * (7**number % 101)} for number in range(300)]
    copy = answering(str.strip)

    def answer(seen):
        if seen.input_tokens > 1500:
            return Error(400, "maximum context length exceeded", "context_length_exceeded")
        return Text(copy(seen)).within(700)

    with ChatServer(answer) as server:
        job = rowpack.Job("Copy:\n{text}", rowpack.Model("m", base_url=server.url))
        run = job.run(table, rpm=10**6)  # or so short a prompt would not be packed
    assert [row["answer"] for row in run.table] == [row["text"].strip() for row in table]
    assert run.usage.calls < 100


def test_a_number_is_reproducible_whatever_the_model_does():
    def packs(**more):
        model = Labeller()
        job = rowpack.Job(PROMPT, model, choices=CHOICES, rows_per_prompt=7, **more)
        run = job.run(tickets(100))
        assert [row["answer"] for row in run.table] == [row["label"] for row in run.table]
        return sorted(model.packs)

    texts = [row["text"] for row in tickets(100)]
    assert packs() == sorted(texts[start : start + 7] for start in range(0, 100, 7))
    assert packs() != packs(shuffle=True) == packs(shuffle=True) != packs(shuffle=True, seed=1)


@pytest.mark.parametrize("size", ["auto", 4, float("inf")])
def test_owners_share_no_request_and_no_answer_even_in_recovery(size):
    owners = [("a", None), ("a", ""), ("b", "x"), (None, "x")]
    table = [
        {"text": f"{n % 4} ticket {n}", "x": o[0], "y": o[1]} for n, o in enumerate(owners * 15)
    ]
    table += [{"text": "9 ticket 0", "x": x, "y": "alone"} for x in "cd"]
    good, seen = Labeller(), []

    def model(messages):
        seen.append(rows := rows_of(messages[-1]["content"]))
        return "Too many." if len(rows) > 3 else good(messages)

    job = rowpack.Job(PROMPT, model, rows_per_prompt=size, group_by=["x", "y"], shuffle=True)
    assert job.run(table).failed == 0
    assert {len({row[0] for row in rows}) for rows in seen if rows} == {1}
    assert good.packs.count(["9 ticket 0"]) == 2


@pytest.mark.parametrize(("system", "is_a_loss"), [(None, True), ("A codebook. " * 200, False)])
def test_preview_and_summary_say_when_packing_does_not_pay(system, is_a_loss):
    with ChatServer(Labeller()) as server:
        model = rowpack.Model("m", base_url=server.url, price=rowpack.Price(1, 10))
        job = rowpack.Job(
            PROMPT, model, system=system, choices=CHOICES, wire="tags", rows_per_prompt=20
        )
        preview, packed = job.preview(tickets(60)), job.run(tickets(60))
        alone = replace(job, rows_per_prompt=1).run(tickets(60))
    assert (packed.usage.cost > alone.usage.cost) == is_a_loss
    for text in (str(preview), str(packed)):
        assert ("costs more than it saves" in text) == is_a_loss
