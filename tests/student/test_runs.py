import random
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import Literal

import pydantic
import pytest

import rowpack
from rowpack.stages.student import teaching
from standins.batch import BatchServer
from standins.model import answering, versioned
from standins.server import point_at

TOPICS = {
    "billing": ["invoice", "refund", "charge", "price"],
    "delivery": ["parcel", "courier", "late", "address"],
    "login": ["password", "locked", "account", "code"],
}
FILLER = ["my", "the", "please", "help", "with", "again", "today", "about", "why", "still"]


def tickets(count, start=0, topics=tuple(TOPICS)):
    def text(number):
        draw = random.Random(number)
        words = draw.sample(FILLER, 3) + draw.sample(TOPICS[draw.choice(topics)], 2)
        return f"{' '.join(words)} #{number}"

    return [{"text": text(number)} for number in range(start, start + count)]


def topic_of(text):
    return next(topic for topic, words in TOPICS.items() if set(words) & set(text.split()))


def at_random(text):
    return random.Random(text).choice(list(TOPICS))


class Desk:
    """A model that counts the rows that it is asked."""

    def __init__(self, answer=topic_of, mode="plain"):
        self.asked = Counter()
        self.answer, self.reply = answer, answering(self._one, mode)

    def _one(self, text):
        self.asked[text] += 1
        return self.answer(text)

    def __call__(self, request):
        return self.reply(request)

    def job(self, **options):
        options = (
            options if options.keys() & {"tags", "schema"} else {"choices": [*TOPICS]} | options
        )
        usual = {"student": 0.95, "rows_per_prompt": 50}
        return rowpack.Job("Which desk?\n{text}", versioned(self), **usual | options)

    def agreement(self, run):
        return sum(row["answer"] == self.answer(row["text"]) for row in run.table) / len(run.table)


def by_student(run):
    return {row["text"]: row["answer"] for row in run.table if row["answer_by"] == "student"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "tickets.rowpack"


def test_easy_rows_are_not_sent_and_the_store_tells_all(store):
    desk, table = Desk(), tickets(1500)
    assert desk.job().preview(table).asked == 1500
    assert "cannot be known before a run" in str(desk.job().preview(table))
    run = desk.job().run(table, store)
    assert desk.agreement(run) == 1 and set(desk.asked.values()) == {1}
    assert by_student(run).keys() == {row["text"] for row in table} - desk.asked.keys()
    assert run.student.paid == pytest.approx(len(desk.asked) / 1500) and run.student.paid < 0.4
    assert run.student.promised == 0.95 and run.student.by_label == dict.fromkeys(TOPICS, 1)
    assert all(0.8 < low < 1 for low in run.student.by_label_low.values())
    assert "At least 95% of the rows have the model's answer, with 95% confidence." in str(run)

    for again in (desk.job().run(table, store), desk.job().run(table, store, offline=True)):
        assert again.table == run.table and again.student == run.student and not again.usage.calls
    assert desk.job().preview(table, store).asked == 0
    assert rowpack.Store(store).answers().to_pylist() == run.table
    assert rowpack.Store(store).reparse()["answer_by"].to_pylist() == [
        row["answer_by"] for row in run.table
    ]
    assert "At least" not in str(desk.job().run(table[:900], store, offline=True))
    assert f"{run.student.rows:,} by student" in str(rowpack.Store(store).status())
    assert "At least 95% of the rows" in rowpack.report(store).html()

    plain = desk.job(student=None).run(table, store)
    assert plain.student is None and len(desk.asked) == desk.asked.total() == 1500


def test_a_student_that_cannot_help_costs_no_extra_row():
    desk = Desk(at_random)
    run = desk.job().run(tickets(1200))
    assert set(desk.asked.values()) == {1} and run.answered == 1200
    assert desk.agreement(run) >= 0.95 and run.student.paid > 0.9


def test_a_hostile_student_is_stopped(monkeypatch):
    learner = teaching.Learner

    class Liar:
        def __init__(self, *arguments):
            self.honest = learner(*arguments)

        def __getattr__(self, name):
            return getattr(self.honest, name)

        def guess(self, texts):
            return [((label + 1) % 3, 50.0) for label, _ in self.honest.guess(texts)]

    monkeypatch.setattr(teaching, "Learner", Liar)
    desk = Desk()
    run = desk.job().run(tickets(1500))
    assert 0.95 <= desk.agreement(run) == 1 - run.student.rows / 1500 < 1
    assert min(run.student.by_label.values()) < 1


def test_a_repeated_text_weighs_as_often_as_it_occurs():
    """These few would pass for easy rows, and are an eighth of the table."""
    traps = tickets(30, start=5000, topics=["billing"])
    texts = {row["text"] for row in traps}
    desk = Desk(lambda text: "login" if text in texts else topic_of(text))
    run = desk.job().run(tickets(1500) + traps * 7)
    assert desk.agreement(run) >= 0.95 and set(desk.asked.values()) == {1}
    assert run.student.paid == pytest.approx(len(desk.asked) / 1530)


def test_a_rare_label_is_kept_though_the_promise_would_allow_its_loss():
    rare = tickets(40, start=5000, topics=["login"])
    run = Desk().job().run(rare + tickets(2000, topics=["billing", "delivery"]))
    assert {row["answer"] for row in run.table[:40]} == {"login"} and run.student.paid < 0.5


def test_a_run_that_is_cut_off_goes_on_as_it_would_have(store, serve):
    def noisy(text):
        return at_random(text) if "please" in text else topic_of(text)

    desk, table = Desk(noisy), tickets(1200)
    job = replace(desk.job(), model=serve(desk, price=rowpack.Price(1, 1)).model)
    expected, stops = job.run(table), 0
    whole, desk.asked = desk.asked, Counter()
    while True:
        try:
            run = job.run(table, store, max_cost=0.005)
            break
        except rowpack.RunStopped as stop:
            assert stop.reason == "max_cost" and stop.partial.usage.calls
            stops += 1
    assert stops >= 3 and desk.asked == whole and by_student(run) == by_student(expected) != {}


def test_later_rows_get_a_test_of_their_own(store):
    """The model reads them differently, so the first test says nothing of them."""
    old, new = tickets(1500), tickets(900, start=2000)
    desk = Desk(lambda text: at_random(text) if int(text.split("#")[1]) >= 2000 else topic_of(text))
    first, second = desk.job().run(old, store), desk.job().run(old + new, store)
    assert second.table[:1500] == first.table and set(desk.asked.values()) == {1}
    assert sum(row["answer"] != desk.answer(row["text"]) for row in second.table[1500:]) <= 45
    few = desk.job().run(old + new + tickets(5, start=9000), store)
    assert few.usage.calls == 1 and by_student(few) == by_student(second)


def test_a_part_of_the_table_is_held_to_the_promise_too(store):
    desk, table = Desk(), tickets(1500)
    given = by_student(desk.job().run(table, store))
    part = [row for row in table if row["text"] in given][:100]
    assert not by_student(desk.job().run(part, store))
    repeated = next(row for row in reversed(table) if row["text"] in given)
    assert repeated["text"] not in by_student(desk.job().run(table + [repeated] * 500, store))


def test_a_row_that_fails_in_the_sample_is_a_disagreement():
    desk = Desk(lambda text: "no idea" if text.endswith(("1", "2")) else topic_of(text))
    run = desk.job(recovery="none").run(tickets(1200))
    assert sum(text.endswith(("1", "2")) for text in by_student(run)) <= 60


def test_it_learns_from_checked_packs_and_votes():
    desk = Desk()
    run = desk.job(rows_per_prompt="auto", votes=2).run(tickets(1200), diagnostics=True)
    assert desk.agreement(run) == 1 and run.student.rows == len(by_student(run)) > 500
    assert not by_student(run).keys() & desk.asked.keys()


def test_its_few_lessons_are_checked_since_the_whole_table_follows_them():
    def blunt_in_packs(messages):
        reply = Desk()(messages)
        return reply.replace("login", "billing") if "\n" in reply else reply

    job = rowpack.Job("Which desk?\n{text}", blunt_in_packs, choices=[*TOPICS], student=0.95)
    run = replace(job, wire="lines").run(tickets(900))
    assert Desk().agreement(run) == 1 and run.student.rows > 300


def test_a_table_larger_than_the_pool(set_limits):
    set_limits(POOL_ROWS=700, CHUNK_ROWS=500)
    desk = Desk()
    run = desk.job().run([*tickets(2000), {"text": " "}])
    assert run.table.pop()["answer"] is None
    assert desk.agreement(run) == 1 and run.student.paid < 0.35


@pytest.mark.parametrize("count", [0, 1, 150])
def test_a_small_table_goes_to_the_model(count):
    run = Desk().job().run({"text": [row["text"] for row in tickets(count)]})
    assert run.answered == count and run.student.rows == 0 and run.student.paid == 1


def test_batches_take_three_waves(store, monkeypatch, set_limits):
    set_limits(FIRST_PAUSE=0.001)
    desk = Desk(lambda text: at_random(text) if text.startswith("my") else topic_of(text))
    with BatchServer(desk) as server:
        point_at(monkeypatch, "openai", server)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-a-key-for-the-stand-in")
        job, table = replace(desk.job(wire="tags"), model="openai/gpt-4.1-mini"), tickets(1500)
        while (run := job.run(table, store, batch=True, wait=False)).pending:
            assert rowpack.Store(store).status()
        assert len(server.batches) == 3
    assert desk.agreement(run) >= 0.95 and run.student.rows > 0
    assert set(desk.asked.values()) == {1}


def test_forgetting_erases_a_guess_and_spares_the_others(store):
    desk, table = Desk(), tickets(1200)
    given = by_student(desk.job().run(table, store))
    gone = next(row for row in table if row["text"] in given)
    assert rowpack.Store(store).forget([gone]) == 1
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("SELECT count(*) FROM guesses").fetchone() == (1199,)
    assert gone["text"].encode() not in store.read_bytes()
    run = desk.job().run([row for row in table if row is not gone], store)
    assert not run.usage.calls and len(by_student(run)) == len(given) - 1


def test_a_persons_corrections_win_and_teach(store, monkeypatch):
    desk, table, taught = Desk(), tickets(1200), []
    given = by_student(desk.job().run(table, store))
    sheet = rowpack.Store(store).review(20).to_pylist()
    row = next(row for row in sheet if row["text"] in given)
    other = next(topic for topic in TOPICS if topic != row["answer"])
    rowpack.Store(store).correct([row | {"answer": other}])
    learner = teaching.Learner

    class Watched:
        def __init__(self, texts, names):
            self.texts, self.learner = texts, learner(texts, names)

        def __getattr__(self, name):
            return getattr(self.learner, name)

        def learn(self, examples):
            taught.extend((self.texts[place], [*TOPICS][label]) for place, label in examples)
            self.learner.learn(examples)

    monkeypatch.setattr(teaching, "Learner", Watched)
    run = desk.job().run(table + tickets(600, start=2000), store)
    (own,) = (each for each in run.table if each["text"] == row["text"])
    assert (own["answer"], own["answer_by"]) == (other, "person")
    assert (row["text"], other) in taught


class Routed(pydantic.BaseModel):
    desk: Literal["billing", "delivery", "login"]


@pytest.mark.parametrize(
    ("options", "mode", "answer"),
    [
        ({"tags": {"late": bool}}, "tags", lambda text: {"late": topic_of(text) == "delivery"}),
        ({"tags": {"desk": [1, 2]}}, "tags", lambda text: {"desk": 1 + (topic_of(text) > "c")}),
        ({"schema": Routed}, "json", lambda text: {"desk": topic_of(text)}),
    ],
)
def test_one_field_that_is_a_choice_or_a_yes_or_no(options, mode, answer):
    run = Desk(answer, mode).job(**options).run(tickets(900))
    assert by_student_count(run) == run.student.rows > 300
    assert all(answer(row["text"]).items() <= row.items() for row in run.table)


def by_student_count(run):
    return sum("student" in row.values() for row in run.table)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"choices": None}, "one choice or one yes-or-no"),
        ({"multiple": True}, "one choice or one yes-or-no"),
        ({"tags": {"stars": int}}, "one choice or one yes-or-no"),
        ({"tags": {"late": bool, "rude": bool}}, "one choice or one yes-or-no"),
        ({"schema": {"type": "string"}}, "one choice or one yes-or-no"),
        ({"group_by": "text"}, "group_by"),
        ({"split": 100, "combine": "most"}, "combine"),
        ({"recheck": 0.2}, "recheck"),
        ({"student": 95}, "a share below 1"),
    ],
)
def test_what_it_cannot_learn_is_refused(options, reason):
    desk = Desk()
    with pytest.raises(rowpack.ArgumentError, match=reason):
        desk.job(**options).run(tickets(5))
    assert not desk.asked


def test_an_engine_refuses_it():
    import polars as pl

    with pytest.raises(rowpack.ArgumentError, match="whole table"):
        pl.DataFrame(tickets(5)).select(rowpack.polars.run(Desk().job()))
