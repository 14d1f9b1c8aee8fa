import asyncio
import json
import pickle
import re

import pandas as pd
import polars as pl
import pytest

import rowpack
from standins.chat import ChatServer, Error
from standins.labeller import CHOICES, PROMPT, Labeller, flip, label_of, tickets
from standins.model import rows_of, versioned, write_answer, write_reply

SMALL = {"sample": 64, "sizes": [2, 4, 8]}


def job_of(model, **more):
    return rowpack.Job(
        PROMPT,
        versioned(model),
        **{"choices": CHOICES, "wire": "tags" if callable(model) else "auto", **more},
    )


def served(server):
    return rowpack.Model("labeller", base_url=server.url, price=rowpack.Price(1, 4))


def by_size(answer, mode):
    """A model whose answer depends on the row and on how many rows came with it."""

    def model(messages):
        user = messages[-1]["content"]
        if rows := rows_of(user):
            return write_reply([(n, answer(r, len(rows))) for n, r in enumerate(rows, 1)], mode)
        return write_answer(answer(user, 1), mode)

    return model


def findings(tuning):
    return {trial.size: trial.finding for trial in tuning.trials}


def test_a_steady_model_gets_the_largest_size():
    model = Labeller()
    tuning = job_of(model).tune(tickets(256))
    assert (tuning.rows_per_prompt, tuning.conclusive, tuning.rows_needed) == (64, True, None)
    assert findings(tuning) == {1: "baseline", **dict.fromkeys([2, 4, 8, 16, 32, 64], "safe")}
    assert model.sizes.count(1) == 512
    assert tuning.usage.calls == len(model.packs)
    assert tuning.disagreements == []
    assert "Use rows_per_prompt=64" in str(tuning)
    assert pickle.loads(pickle.dumps(tuning)) == tuning
    assert json.loads(json.dumps(tuning.to_dict()))["rows_per_prompt"] == 64


def test_it_stops_at_the_first_size_that_is_clearly_worse():
    model, table = Labeller(limit=8, loss=0.3), tickets(200)
    tuning = job_of(model).tune(table)
    assert (tuning.rows_per_prompt, max(model.sizes)) == (8, 16)
    assert tuning.trials[-1].loss.low < 0.3 < tuning.trials[-1].loss.high
    assert "Packs of 16 are clearly worse" in str(tuning)
    assert len(tuning.disagreements) > 30
    for each in tuning.disagreements:
        row = table[each.row - 1]
        assert (each.text, each.single, each.packed) == (
            row["text"],
            row["label"],
            flip(row["label"], True),
        )
        assert any(len(pack) == 16 and pack[each.position - 1] == each.text for pack in model.packs)


def test_the_models_own_noise_is_not_blamed_on_packing():
    tuning = job_of(Labeller(noise=0.2)).tune(tickets(300), sizes=[8], concurrency=1)
    single, packed = tuning.trials
    assert single.agreement.low < 0.68 < single.agreement.high
    assert packed.agreement.high < 0.8
    assert packed.loss.low < 0 < packed.loss.high


def test_a_small_sample_says_so_and_the_sample_that_it_names_settles_it():
    job, table = job_of(Labeller()), tickets(400)
    tuning = job.tune(table, sample=12, sizes=[4])
    assert (tuning.rows_per_prompt, tuning.conclusive) == (1, False)
    assert "too small" in str(tuning) and f"About {tuning.rows_needed} rows" in str(tuning)
    larger = job.tune(table, sample=tuning.rows_needed, sizes=[4])
    assert (larger.rows_per_prompt, larger.conclusive) == (4, True)


def test_a_wider_tolerance_accepts_a_loss():
    job = job_of(by_size(lambda row, m: flip(label_of(row), m > 1 and "0 came" in row), "plain"))
    assert job.tune(tickets(200), sizes=[4]).rows_per_prompt == 1
    assert job.tune(tickets(200), sizes=[4], tolerance=0.2).rows_per_prompt == 4


def test_late_positions_show():
    class Tiring(Labeller):
        def answers(self, rows):
            return [flip(label_of(row), place >= 12) for place, row in enumerate(rows)]

    trial = job_of(Tiring()).tune(tickets(64), sizes=[16]).trials[1]
    stretches = [(each.first, each.last, each.agreement.value) for each in trial.by_position]
    assert stretches == [(first, first + 1, first < 13) for first in range(1, 17, 2)]


def test_a_size_that_only_recovery_rescues_is_not_picked():
    good = Labeller()
    job = job_of(lambda m: "Too many." if len(rows_of(m[-1]["content"])) > 4 else good(m))
    tuning = job.tune(tickets(64))
    _, _, four, eight = tuning.trials
    assert (tuning.rows_per_prompt, eight.finding, eight.agreement.value) == (4, "breaks", 1)
    assert (four.recovered, eight.recovered) == (0, 1)
    assert eight.input_tokens > tuning.trials[0].input_tokens


def test_a_row_that_a_pack_loses_counts_against_the_size():
    good = Labeller()
    job = job_of(lambda m: re.sub("<row_1>.*?</row_1>", "", good(m)), recovery="none")
    tuning = job.tune(tickets(64), sizes=[4])
    assert (tuning.trials[1].failed, tuning.trials[1].loss.value) == (0.25, 0.25)
    assert (tuning.rows_per_prompt, tuning.failures) == (1, {"missing_row": 16})


def test_rows_that_fail_alone_are_left_out():
    job = job_of(by_size(lambda row, m: "?" if "ticket 7 " in row else label_of(row), "plain"))
    tuning = job.tune(tickets(64), sizes=[4])
    assert (tuning.trials[1].rows, tuning.trials[1].agreement.value) == (63, 1)
    assert "Left out: 1 row" in str(tuning)


def test_a_model_that_never_fits_stops_it_after_one_round():
    calls = []
    with pytest.raises(rowpack.RunStopped, match=r"No row asked alone.*not one of the choices"):
        job_of(lambda messages: calls.append(1) or "?").tune(tickets(10))
    assert len(calls) == 20  # a misfit gets one more try


@pytest.mark.parametrize(
    "truth",
    [
        "label",
        {"answer": "label"},
        [row["label"].upper() for row in tickets(100)],
        pd.Series([row["label"] for row in tickets(100)], index=range(100, 0, -1)),
        pl.Series([row["label"] for row in tickets(100)]),
    ],
)
def test_with_truth_a_pack_that_mends_answers_is_not_penalised(truth):
    job = job_of(by_size(lambda row, m: flip(label_of(row), m == 1 and "0 came" in row), "plain"))
    tuning = job.tune(tickets(100), truth, sizes=[4])
    single, packed = tuning.trials
    assert (single.accuracy.value, packed.accuracy.value, packed.agreement.value) == (0.9, 1, 0.9)
    assert (tuning.rows_per_prompt, tuning.disagreements[0].truth.lower() in CHOICES) == (4, True)


def test_only_labelled_rows_are_sampled():
    table, model = pd.DataFrame(tickets(300)).convert_dtypes(), Labeller()
    table.loc[40:, "label"] = pd.NA
    for truth in ("label", table["label"]):
        assert job_of(model).tune(table, truth, sizes=[2]).sample == 40
    assert {row for pack in model.packs for row in pack} == set(table["text"][:40])


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        ("tags", {"tags": {"topic": CHOICES, "score": float, "why": str}}),
        (
            "json",
            {
                "schema": {
                    "type": "object",
                    "properties": {
                        "topic": {"enum": CHOICES},
                        "score": {"type": "number"},
                        "why": {"type": "string"},
                    },
                }
            },
        ),
    ],
)
def test_one_bad_field_is_enough(mode, form):
    def answer(row, m):
        why = "R&D." if m == 1 else "r&d"
        return {"topic": label_of(row), "score": 1 if m == 1 else 1.0 + 0.1 * (m > 2), "why": why}

    job = rowpack.Job(PROMPT, by_size(answer, mode), **form)
    tuning = job.tune(tickets(64), {"topic": "label"}, **SMALL)
    last = tuning.trials[-1]
    assert (tuning.rows_per_prompt, last.worst_field) == (2, "score")
    assert [last.fields[name].loss.value for name in ("topic", "score", "why")] == [0, 1, 0]
    assert "clearly worse in score" in str(tuning)
    for compare in ({"score": None}, {"score": lambda a, b: abs(a - b) < 0.5}):
        assert job.tune(tickets(64), compare=compare, **SMALL).rows_per_prompt == 8


def test_free_text_by_the_users_function():
    job = rowpack.Job(PROMPT, by_size(lambda row, m: f"{label_of(row)}, I think {m}", "plain"))
    assert job.tune(tickets(64), **SMALL).rows_per_prompt == 1
    tuning = job.tune(tickets(64), compare=lambda a, b: a[:7] == b[:7], **SMALL)
    assert tuning.rows_per_prompt == 8
    with pytest.raises(rowpack.ArgumentError, match="from 0 to 1; not 87"):
        job.tune(tickets(8), compare=lambda a, b: 87)
    with pytest.raises(rowpack.ArgumentError, match=r"compare failed.*ZeroDivisionError"):
        job.tune(tickets(8), compare=lambda a, b: 1 / 0)


def test_the_seed_settles_the_sample_and_the_packs():
    def packs(**seed):
        model = Labeller()
        job_of(model).tune(tickets(1000), sample=16, sizes=[4], **seed)
        return sorted(model.packs)

    assert packs() == packs(seed=0) != packs(seed=1)


def test_equal_and_empty_rows_are_not_evidence():
    table = tickets(20) * 10 + [{"text": " ", "label": None}] * 50
    tuning = job_of(Labeller()).tune(table)
    assert (tuning.sample, tuning.table_rows, tuning.trials[-1].size) == (20, 250, 16)
    assert "too few rows to fill a pack of 32" in str(tuning)


def test_owners_never_share_a_request_even_when_there_are_many():
    table = [row | {"owner": number % 200} for number, row in enumerate(tickets(2000))]
    owner, model = {row["text"]: row["owner"] for row in table}, Labeller()
    tuning = job_of(model, group_by="owner").tune(table, sample=100)
    assert tuning.rows_per_prompt == 8
    assert all(len({owner[row] for row in pack}) == 1 for pack in model.packs)


def test_nothing_is_bought_twice(tmp_path):
    model, table, store = Labeller(noise=0.1), tickets(100), tmp_path / "s.rowpack"
    job = job_of(model, rows_per_prompt=4)
    first = job.tune(table, store=store, **SMALL)
    sampled = {pack[0] for pack in model.packs if len(pack) == 1}
    model.packs.clear()
    again = asyncio.run(job.atune(table, store=store, **SMALL))
    assert (again.usage.calls, model.packs, again.trials) == (0, [], first.trials)

    run = job.run(table, store)
    asked = [row for pack in model.packs for row in pack]
    assert sorted(asked) == sorted({row["text"] for row in table} - sampled)
    assert (run.answered, len(asked)) == (100, 36)

    model.packs.clear()
    job.tune(table, store=store, sample=80, sizes=[2])
    assert model.sizes.count(1) == 2 * 16
    assert job.run(table, store).table == run.table  # a run's answers are never replaced


def test_an_unpacked_runs_answers_are_the_first_round(tmp_path):
    model, store = Labeller(), tmp_path / "s.rowpack"
    job_of(model, rows_per_prompt=1).run(tickets(20), store)
    job_of(model).tune(tickets(20), store=store, sizes=[4])
    assert model.sizes.count(1) == 40


def test_the_cost_is_shown_first_and_counted_after(capsys):
    said, good = [], Labeller()
    with ChatServer(lambda seen: said.append(capsys.readouterr().err) or good(seen)) as server:
        job = long_job(server, wire="tags")
        tuning = job.tune(tickets(40), sizes=[8], concurrency=1)
    forecast = re.search(r"85 calls.*cost \$([\d.]+\d)", said[0])
    billed = (server.input_tokens + 4 * server.output_tokens) / 1e6
    assert tuning.usage.cost == pytest.approx(billed)
    assert float(forecast[1]) == pytest.approx(billed, rel=0.15)
    single, packed = tuning.trials
    assert 80 * single.cost + 40 * packed.cost == pytest.approx(billed, rel=0.001)
    assert "packs of 8 save" in str(tuning)


def test_a_cap_too_low_to_learn_anything_is_not_spent():
    with ChatServer(Labeller()) as server, pytest.raises(rowpack.RunStopped) as stop:
        job_of(served(server)).tune(tickets(500), max_cost=0.001)
    assert (stop.value.reason, server.requests) == ("max_cost", [])
    assert "Nothing was sent" in str(stop.value)
    assert stop.value.partial.rows_per_prompt == 1


def test_a_cap_stops_it_with_the_evidence_so_far_and_it_resumes(tmp_path):
    arguments = {"store": tmp_path / "s.rowpack", "sizes": range(2, 20)}
    with ChatServer(Labeller()) as server:
        job = job_of(served(server), wire="tags")
        arguments["rpm"] = 10**6  # so that the largest size is the pick
        with pytest.raises(rowpack.RunStopped, match="max_cost") as stop:
            job.tune(tickets(40), max_cost=0.02, **arguments)
        assert (server.input_tokens + 4 * server.output_tokens) / 1e6 <= 0.02
        partial = stop.value.partial
        assert 2 <= partial.rows_per_prompt < 19 and "stopped early" in str(partial)
        assert job.tune(tickets(40), **arguments).rows_per_prompt == 19
    packs = [tuple(rows) for seen in server.requests if (rows := rows_of(seen.user))]
    assert len(server.requests) - len(packs) == 80 and len(set(packs)) == len(packs)


def test_an_outage_is_not_evidence_and_is_asked_again(tmp_path):
    good, down = Labeller(), ["ticket 3 "]

    def answer(seen):
        is_down = len(good.packs) >= 32 and any(row in seen.user for row in down)
        return Error(500, "down") if is_down else good(seen)

    arguments = {"store": tmp_path / "s.rowpack", "sizes": [4], "retries": 0}
    with ChatServer(answer) as server:
        trial = job_of(served(server), wire="tags").tune(tickets(16), **arguments).trials[1]
        assert (trial.rows, trial.agreement.value) == (15, 1)
        down.clear()
        again = job_of(served(server), wire="tags").tune(tickets(16), **arguments)
    assert (again.usage.calls, again.trials[1].rows) == (1, 16)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tolerance": 2}, "0.02 for 2 points"),
        ({"tolerance": float("nan")}, "a share"),
        ({"sample": 1}, "at least 2"),
        ({"sample": 0.1}, "whole number"),
        ({"sizes": 8}, "list of pack sizes"),
        ({"sizes": [1]}, "2 or more"),
        ({"sizes": [50]}, "needs 50 different rows"),
        ({"truth": "lable"}, "label"),
        ({"truth": ["billing"]}, "1 labels, and the table 20 rows"),
        ({"truth": [0, 1] * 10}, "not among the choices"),
        ({"truth": [None] * 20}, "with a label in truth"),
        ({"truth": {"topic": "label"}}, "fields are answer"),
        ({"truth": 3}, "not int"),
        ({"compare": "fuzzy"}, "function of two answers"),
        ({"compare": {"answer": None}}, "every field"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(arguments, message, tmp_path):
    model = Labeller()
    with pytest.raises(rowpack.RowpackError, match=message) as error:
        job_of(model).tune(tickets(20), store=tmp_path / "s.rowpack", **arguments)
    assert isinstance(error.value, ValueError | TypeError)
    assert (model.packs, list(tmp_path.iterdir())) == ([], [])


def test_rows_that_cannot_be_packed_are_refused():
    job = rowpack.Job(PROMPT, Labeller(), tags=["row_1"])
    with pytest.raises(rowpack.ArgumentError, match="cannot be packed"):
        job.tune(tickets(20))


def long_job(server, **more):
    return job_of(served(server), system="A long codebook. " * 100, **more)


def test_it_compares_wires_and_picks_the_cheapest():
    with ChatServer(Labeller()) as server:
        tuning = long_job(server).tune(tickets(64), **SMALL)
        by_default = long_job(server).tune(tickets(63)).trials
        named = long_job(server, wire="tags").tune(tickets(64), **SMALL)
    tried = [(trial.wire, trial.size) for trial in tuning.trials]
    assert tried == [(None, 1), *((wire, m) for wire in ("lines", "tags") for m in (2, 4, 8))]
    assert [trial.size for trial in by_default if trial.wire == "tags"] == [32]
    assert (tuning.rows_per_prompt, tuning.wire, tuning.to_dict()["wire"]) == (8, "lines", "lines")
    assert re.findall("^Use.*", str(tuning), re.M) == ['Use rows_per_prompt=8 and wire="lines".']
    assert (named.wire, {trial.wire for trial in named.trials}) == ("tags", {None, "tags"})


def test_a_model_that_cannot_write_lines_gets_tags():
    good = Labeller()
    with ChatServer(lambda seen: "Pardon?" if seen.user[:2] == "1 " else good(seen)) as server:
        tuning = long_job(server).tune(tickets(64), **SMALL)
    assert (tuning.rows_per_prompt, tuning.wire) == (8, "tags")
    assert "Packs of 2 as lines break" in str(tuning)


def test_packs_that_cost_more_are_advised_only_under_a_limit_on_requests():
    with ChatServer(Labeller()) as server:
        job = job_of(served(server), wire="tags")
        tuning = job.tune(tickets(64), **SMALL)
        limited = job.tune(tickets(64), rpm=10**6, **SMALL)
    assert all(trial.passes for trial in tuning.trials)
    assert (tuning.rows_per_prompt, tuning.conclusive, limited.rows_per_prompt) == (1, True, 8)
    assert re.findall(r"rows_per_prompt=\d+", str(tuning)) == ["rows_per_prompt=1"]


def test_the_table_fits_80_columns():
    with ChatServer(Labeller(noise=0.1, limit=4, loss=0.5)) as server:
        tuning = long_job(server).tune(tickets(64), "label", **SMALL)
    table = str(tuning).split("\n\n")[1].splitlines()
    assert len(table) == len(tuning.trials) + 1 and max(map(len, table)) <= 80


def test_it_fits_itself_into_a_tenth_of_a_small_jobs_cost():
    with ChatServer(Labeller()) as server:
        job, table = job_of(served(server)), tickets(2000)
        tenth = job.preview(table).unpacked.cost / 10
        tuning = job.tune(table, max_cost=tenth)
    assert tuning.finished and tuning.usage.cost <= tenth
    assert (tuning.rows_per_prompt, tuning.wire) == (16, "lines")
    assert "to fit max_cost" in str(tuning)


def test_labelled_rows_are_asked_singly_only_once_but_for_a_few():
    model = Labeller()
    single = job_of(model).tune(tickets(160), "label", sizes=[4]).trials[0]
    assert (model.sizes.count(1), single.rows, single.by_position[0].rows) == (180, 160, 20)
