import pytest

import rowpack
from standins.batch import BatchServer
from standins.chat import ChatServer
from standins.labeller import CHOICES, PROMPT, Labeller, flip, tickets
from standins.model import answering, versioned

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def job_of(model, size=10):
    return rowpack.Job(PROMPT, versioned(model), choices=CHOICES, rows_per_prompt=size)


def test_the_share_is_asked_again_alone_and_paid_for_once(tmp_path):
    model, store = Labeller(), tmp_path / "s.rowpack"
    run = job_of(model).run(tickets(1000), store, audit=0.07, diagnostics=True)
    assert (model.sizes.count(1), run.usage.calls) == (70, 170)
    assert (run.audit.rows, run.audit.population, run.audit.agreement.value) == (70, 1000, 1)
    assert "Audit: 100.0% agreement (95% interval 94." in str(run)
    assert sum(row["answer_sent"] or 0 for row in run.table) == run.usage.input_tokens
    again = job_of(model).run(tickets(1000), store, audit=0.07)
    assert (again.usage.calls, again.audit) == (0, run.audit)
    assert job_of(model).run(tickets(1000), store, audit=0.1).usage.calls == 30


def test_no_audit_unless_asked():
    model = Labeller()
    assert job_of(model).run(tickets(30)).audit is None
    assert model.sizes == [10] * 3


def test_low_agreement_warns_and_changes_no_answer():
    with pytest.warns(UserWarning, match="agreement is low"):
        run = job_of(Labeller(limit=1, loss=0.3)).run(tickets(200), audit=1, concurrency=1)
    wrong = {n: row for n, row in enumerate(run.table, 1) if row["answer"] != row["label"]}
    assert run.audit.is_low and "That is low" in str(run)
    assert run.audit.agreement.value == pytest.approx(1 - len(wrong) / 200)
    assert [(d.row, d.text, d.packed, d.single, d.position) for d in run.audit.disagreements] == [
        (n, row["text"], row["answer"], flip(row["answer"], True), (n - 1) % 10 + 1)
        for n, row in wrong.items()
    ]


def test_rows_that_were_answered_alone_do_not_flatter_the_packs(tmp_path):
    model, store = Labeller(limit=1, loss=1), tmp_path / "s.rowpack"
    job_of(model, 1).run(tickets(80), store)
    with pytest.warns(UserWarning, match="low"):
        audit = job_of(model).run(tickets(100), store, audit=0.1).audit
    assert (audit.rows, audit.population, audit.agreement.value) == (10, 20, 0)


def test_an_unpacked_run_is_audited_for_its_noise():
    assert "5 of 20 unpacked rows" in str(job_of(Labeller(), 1).run(tickets(20), audit=0.25))


def test_equal_rows_are_asked_once_and_count_as_one_piece_of_evidence():
    model = Labeller()
    audit = job_of(model).run(tickets(10) * 50, audit=1).audit
    assert (model.sizes.count(1), audit.rows) == (10, 500)
    assert audit.agreement.low < 0.7


def test_a_table_of_several_chunks_keeps_its_row_numbers(set_limits, tmp_path):
    set_limits(CHUNK_ROWS=30)
    table = tickets(100)
    with pytest.warns(UserWarning, match="low"):
        run = job_of(Labeller(limit=1, loss=1)).run(table, audit=0.3, output=tmp_path / "out.csv")
    assert len(run.audit.disagreements) == 30
    assert all(table[each.row - 1]["text"] == each.text for each in run.audit.disagreements)


def test_fields_are_reported_apart():
    model = answering(lambda row: {"topic": "billing", "size": len(row)}, "tags")
    run = rowpack.Job(PROMPT, model, tags={"topic": str, "size": int}).run(tickets(40), audit=0.5)
    assert list(run.audit.fields) == ["topic", "size"]
    assert "  size: 100.0%" in str(run)


def test_the_cap_ends_the_audit_and_not_the_run():
    with ChatServer(Labeller()) as server:
        model = rowpack.Model("labeller", base_url=server.url, price=rowpack.Price(1, 4))
        cap = job_of(model, 5).run(tickets(100)).usage.cost + 0.003
        with pytest.warns(UserWarning, match="audit stopped early.*max_cost"):
            run = job_of(model, 5).run(tickets(100), audit=1, max_cost=cap)
    assert run.answered == 100 and run.usage.cost <= cap
    assert 0 < run.audit.rows == 100 - run.audit.unanswered < 100


def test_with_no_answers_there_is_nothing_to_audit():
    with pytest.warns(UserWarning, match="no answers"):
        assert job_of(lambda messages: "?").run(tickets(3), audit=0.5).audit is None


def test_a_batch_run_is_audited_live_once_it_is_collected(set_limits, tmp_path):
    set_limits(FIRST_PAUSE=0.001)
    model = Labeller()
    with BatchServer(model) as server:
        job = job_of(rowpack.Model("labeller", base_url=server.url))
        run = job.run(tickets(50), tmp_path / "s.rowpack", batch=True, audit=0.1)
    assert (sorted(model.sizes), run.audit.rows, run.usage.calls) == ([1] * 5 + [10] * 5, 5, 10)
