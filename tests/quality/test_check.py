"""The default checks its packs, and acts on what it finds."""

import polars as pl
import pytest

import rowpack
import rowpack.polars
from rowpack.quality.checking import Tally
from standins.fickle import PROMPT, Fickle, tickets


def job_for(model, price=None, **settings):
    backend = rowpack.Model(model.__call__, version="1", price=price)
    return rowpack.Job(PROMPT, backend, **{"choices": model.choices, "wire": "lines"} | settings)


def test_a_steady_model_earns_large_packs_with_forty_checks_and_only_once(tmp_path):
    model, store = Fickle(77), tmp_path / "store"
    job = job_for(model)
    assert "includes 40 rows" in str(preview := job.preview(tickets(1500)))
    run = job.run(tickets(1500), store)
    assert model.wrong_in(run.table) == 0 and max(model.sizes) == 100
    assert model.sizes.count(1) == 40 and sum(model.sizes) == 1540
    assert abs(preview.packed.calls - run.usage.calls) < 6 and preview.unpacked.calls == 1500
    assert "Checked 40 rows alone: packs of up to 100 changed 0 answers." in str(run)
    assert "Checked 40 rows alone" in rowpack.report(store).html()
    model.sizes.clear()
    assert job.run(tickets(1500), store).usage.calls == 0
    job.run(tickets(1700), store)
    assert sum(model.sizes) == 200


@pytest.mark.parametrize(("limit", "loss", "kept"), [(50, 0.3, 20), (10, 0.3, 4), (1, 0.6, 1)])
def test_a_size_that_loses_accuracy_has_its_rows_asked_again(limit, loss, kept, tmp_path):
    model, store = Fickle(limit=limit, loss=loss), tmp_path / "store"
    job, table = job_for(model), tickets(1000 if kept == 20 else 500)
    run = job.run(table, store, diagnostics=True)
    assert model.wrong_in(run.table) == 0 and "asked again" in str(run).splitlines()[-1]
    assert max(row["answer_rpn"] for row in run.table) == kept
    for options in ({}, {"offline": True}, {"audit": 0}):
        again = job.run(table, store, **options)
        assert again.usage.calls == 0 and model.wrong_in(again.table) == 0
    assert rowpack.Store(store).status().answered == len(table)


def test_a_row_that_a_check_asked_alone_is_not_asked_alone_again():
    model, alone = Fickle(loss=0.6), []

    def watched(messages):
        reply = model(messages)
        alone.extend([messages[-1]["content"]] * (model.sizes[-1] == 1))
        return reply

    run = rowpack.Job(PROMPT, watched, choices=model.choices, wire="lines").run(tickets(500))
    # A second lone answer, for some of the 40 checked rows, measures the model's own noise.
    assert len(set(alone)) == 500 and len(alone) < 540 and model.wrong_in(run.table) == 0
    assert run.comparison.unpacked.calls == 500 and "includes the checks" in str(run)


def test_small_packs_that_change_as_much_as_a_real_model_s_did_give_way():
    assert Tally(checks=200, steady=161, plus=15, minus=20, firm=38, soft=1).outcome(True) == (
        "unpackable"
    )
    assert Tally(checks=200, steady=180, plus=18, minus=18, firm=20).outcome(True) == "clear"


def test_an_audit_does_not_compare_a_kept_answer_with_itself(tmp_path):
    job = job_for(model := Fickle(loss=0.6))
    job.run(tickets(500), tmp_path / "store")
    model.sizes.clear()
    assert job.run(tickets(500), tmp_path / "store", audit=1).audit.rows == len(model.sizes) < 500


def test_checks_that_had_too_few_rows_go_on_though_no_row_is_left_to_ask(tmp_path):
    job, store = job_for(model := Fickle(limit=10, loss=0.3)), tmp_path / "store"
    job.run(tickets(490), store)
    assert "too few to judge by" in str(job.run(tickets(30, 490), store))
    assert model.wrong_in(job.run(tickets(520), store).table) == 0


@pytest.mark.filterwarnings("ignore:Packs that had passed")
@pytest.mark.parametrize("limit", [1, 10])
def test_a_size_that_has_passed_is_tried_afresh_when_it_worsens(limit, tmp_path):
    job, store = job_for(model := Fickle(limit=limit)), tmp_path / "store"
    job.run(tickets(1300), store)
    model.loss = 0.4
    run = job.run(tickets(3000, 1300), store)
    assert model.wrong_in(run.table) == 0 and "asked again" in str(run).splitlines()[-1]


def test_a_run_that_stops_amid_checks_that_differ_hands_over_none_of_their_packs(tmp_path):
    job = job_for(model := Fickle(loss=0.22), price=rowpack.Price(1, 5))
    pilot = job.run(tickets(400)).usage.cost
    with pytest.raises(rowpack.RunStopped) as stop:
        job.run(tickets(600), tmp_path / "store", max_cost=1.3 * pilot)
    assert stop.value.partial.answered == 0 and "Held back" in str(stop.value.partial)
    assert model.wrong_in(job.run(tickets(600), tmp_path / "store").table) == 0


def test_noise_is_no_reason_to_stop_packing():
    model = Fickle(77, noise=0.1)
    run = job_for(model).run(tickets(1500), diagnostics=True)
    assert sum(row["answer_rpn"] == 100 for row in run.table) >= 1000


def test_the_neighbours_of_a_hostile_row_end_right():
    model = Fickle()
    run = job_for(model).run(tickets(300, hostile=[7]))
    assert model.wrong_in(run.table) == 0 and "1 pack in doubt" in str(run)


def test_a_sorted_table_has_no_odd_packs():
    model = Fickle()
    table = sorted(tickets(300), key=lambda row: model.right(row["text"]))
    assert "Not checked: the rows are too few" in str(job_for(model).run(table))
    assert model.sizes == [20] * 15


def test_prose_stays_in_packs_of_twenty():
    model = Fickle()
    job_for(model, choices=None, system="Think it over with care. " * 80).run(tickets(1000))
    assert set(model.sizes) == {20}


def test_a_fixed_size_is_never_changed_and_its_answers_stand(tmp_path):
    model, store = Fickle(limit=10, loss=0.3), tmp_path / "store"
    fixed = job_for(model, rows_per_prompt=50).run(tickets(100), store)
    assert model.sizes == [50, 50]
    run = job_for(model).run(tickets(700), store)
    assert run.table[:100] == fixed.table and model.wrong_in(run.table[100:]) == 0
    assert "does not cover 100 answers" in str(run)
    with pytest.warns(UserWarning, match="100 answers from packs, which were kept"):
        job_for(model, rows_per_prompt=1).run(tickets(100), store)


@pytest.mark.parametrize("audit", [0, 0.02])
def test_no_run_brings_back_a_size_that_proved_worse(audit, tmp_path):
    model, store = Fickle(limit=10, loss=0.3), tmp_path / "store"
    job_for(model).run(tickets(500), store)
    assert model.wrong_in(job_for(model).run(tickets(700), store, audit=audit).table) == 0


def test_rows_that_the_cap_leaves_unmended_are_not_ok(tmp_path):
    model, store = Fickle(limit=10, loss=0.3), tmp_path / "store"
    job, table = job_for(model, price=rowpack.Price(1, 5)), tickets(500)
    whole = job.run(table).usage.cost
    with pytest.raises(rowpack.RunStopped) as stop:
        job.run(table, store, max_cost=0.75 * whole)
    done = [row for row in stop.value.partial.table if row["answer_ok"]]
    assert 0 < len(done) < 500 and model.wrong_in(done) == 0
    assert rowpack.Store(store).status().answered == len(done)
    assert model.wrong_in(job.run(table, store).table) == 0


def test_large_packs_are_held_back_until_they_are_checked(tmp_path):
    model, store = Fickle(), tmp_path / "store"

    def stopping(messages):
        if len(model.sizes) > 12 and "\n2 " not in messages[-1]["content"] and not resumed:
            raise KeyboardInterrupt
        return model(messages)

    job = rowpack.Job(
        PROMPT, rowpack.Model(stopping, version="1"), choices=model.choices, wire="lines"
    )
    resumed = False
    with pytest.raises(KeyboardInterrupt):
        job.run(tickets(1240), store)
    assert sum(model.sizes) == 1240 and rowpack.Store(store).status().answered < 100
    resumed = True
    assert job.run(tickets(1240), store).answered == 1240 and sum(model.sizes) == 1280


def test_later_votes_keep_to_the_size_that_passed():
    model = Fickle(limit=10, loss=0.3)
    run = job_for(model, votes=2).run(tickets(500))
    assert all(row["answer_agreement"] == 1 for row in run.table)


def test_evidence_adds_up_over_an_engine_s_pieces():
    model = Fickle(limit=10, loss=0.3)
    column = rowpack.polars.run(job_for(model))
    for start in range(0, 800, 200):
        table = pl.DataFrame(tickets(200, start)).with_columns(column.alias("new")).unnest("new")
    assert model.wrong_in(table.to_dicts()) == 0 and model.sizes[-1] == 4
