"""What a kernel remembers. A counter stands in for its cells; `test_kernel.py` has a real one."""

import asyncio
import sys
from dataclasses import replace
from types import SimpleNamespace

import pydantic
import pytest

import rowpack
from rowpack.questions import Noul
from rowpack.run import kernel
from standins.chat import Error
from standins.model import answering
from standins.questions import QuestionServer
from standins.server import point_at

ROWS = [f"row {number}" for number in range(6)]
TABLE = {"x": ROWS}


@pytest.fixture
def cell(monkeypatch):
    """Call it to begin the next cell."""
    shell = SimpleNamespace(kernel=None, execution_count=1)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(kernel, "_KEPT", {})

    def begin():
        shell.execution_count += 1

    return begin


@pytest.fixture
def calls(cell):
    """Runs a job in a new cell, and gives the number of its calls."""

    def run(model, table=TABLE, prompt="{x}", reuse=None, **options):
        cell()
        return rowpack.Job(prompt, model, **options).run(table, reuse=reuse).usage.calls

    return run


def test_a_cell_that_runs_again_pays_only_for_new_rows_and_says_so(cell, serve, capsys):
    server = serve(price=rowpack.Price(1, 1))

    def line(rows):
        cell()
        answers = rowpack.map(rows, "{x}", server.model, rows_per_prompt=3, progress=True)
        assert answers == [row.upper() for row in rows]
        return capsys.readouterr().err.splitlines()[-1]

    assert line(ROWS).startswith("6 rows: 6 answered, 0 failed. 2 calls, cost $0.000")
    assert line(ROWS[::-1]) == (
        "6 rows: 6 answered, 0 failed. Nothing was paid: the kernel had 6 answers. "
        "reuse=False asks again."
    )
    assert "1 call, cost $" in (last := line([*ROWS, "new"])) and "had 6 answers" in last
    assert len(server.requests) == 3


def test_outside_a_kernel_nothing_is_remembered_or_said(serve, capsys):
    job = rowpack.Job("{x}", serve().model)
    assert job.run(TABLE).usage.calls == job.run(TABLE).usage.calls > 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"api_key": "another-key-0123456789"},
        {"api_key": lambda: "another-key-0123456789"},
        {"headers": {"x-model": "large"}},
        {"headers": {"x-api-key": "another-key-0123456789"}},
        {"extra": {"top_p": 0.5}},
    ],
)
def test_another_way_to_the_model_asks_again_and_keeps_both(change, calls, serve):
    first = serve().model
    second = replace(first, **change)
    assert calls(first) and calls(second)
    assert not calls(first) and not calls(second)


def test_another_address_or_key_in_the_environment_asks_again(calls, serve, monkeypatch):
    for server, key in [(one := serve(), "a"), (one, "b"), (serve(), "b")]:
        point_at(monkeypatch, "openai", server)
        monkeypatch.setenv("OPENAI_API_KEY", key * 20)
        assert calls("openai/m") and not calls("openai/m")
    assert "b" * 20 not in repr(kernel._KEPT)


@pytest.mark.parametrize(
    "change", [{"prompt": "Say {x}"}, {"rows_per_prompt": 1}, {"seed": 1}, {"reuse": False}]
)
def test_another_way_of_asking_asks_again(change, calls, serve):
    model = serve().model
    assert calls(model) and calls(model, **change) and not calls(model)


def test_a_function_and_a_temperature_are_never_remembered(calls, serve):
    model, function = serve().model, rowpack.Model(answering(str.upper), version="1")
    for each in (
        function,
        replace(model, temperature=0.05),
        replace(model, extra={"options": {"temperature": 1}}),
    ):
        assert calls(each) and calls(each)
        assert calls(model, escalate=each) and calls(model, escalate=each)
    assert calls(cold := replace(model, temperature=0)) and not calls(cold)


def test_a_cell_that_asks_twice_gets_two_opinions_and_both_are_remembered(cell, serve):
    server = serve(answering(lambda row: f"opinion {len(server.requests)}"))
    job = rowpack.Job("{x}", server.model)

    def twice():
        cell()
        return [job.run({"x": ["a"]}).table["answer"] for _ in range(2)]

    first = twice()
    assert first[0] != first[1] and twice() == first


@pytest.fixture
def paid(cell, serve):
    """Runs a job on each list of rows in one new cell, and gives how many rows each paid for."""
    job = rowpack.Job("{x}", serve().model, rows_per_prompt=1)

    def run(*groups, **options):
        cell()
        return [job.run({"x": rows}, **options).usage.calls for rows in groups]

    return run


def test_a_row_is_remembered_whichever_call_of_a_cell_had_it(paid):
    a, b, c = ROWS[:2], ROWS[2:4], ROWS[4:]
    assert paid(a, b, c) == [2, 2, 2]
    assert paid(c, b) == [0, 0] and paid(ROWS) == [0]
    assert paid(a, [a[0], *b]) == [0, 1]  # a second opinion, of that row alone
    assert paid(b, a, a[:1]) == [0, 0, 0]


def test_new_answers_replace_only_those_of_their_own_rows(paid):
    assert paid(ROWS) == [6]
    for _ in range(2):
        assert paid(ROWS[:2], ROWS[2:3], reuse=False) == [2, 1]
        assert paid(ROWS) == [0]


def test_the_new_answer_is_the_one_that_is_remembered(cell, serve):
    server = serve(answering(lambda row: f"opinion {len(server.requests)}"))

    def answers(reuse):
        cell()
        return rowpack.map(["a", "a"], "{x}", server.model, reuse=reuse, dedupe=False)

    old, new, again = answers(None), answers(False), answers(None)
    assert old != new == again


def test_a_trial_and_the_whole_table_in_one_cell_pay_once(cell, serve):
    job = rowpack.Job("{x}", serve().model)
    cell()
    job.run({"x": ROWS}, limit=3)
    assert job.run({"x": ROWS}).counts.reused == 3


def test_runs_at_the_same_time_are_each_remembered(cell, serve):
    server = serve()

    async def both():
        cell()
        halves = (rowpack.amap(rows, "{x}", server.model) for rows in (ROWS[:3], ROWS[3:]))
        return await asyncio.gather(*halves)

    first, count = asyncio.run(both()), len(server.requests)
    assert asyncio.run(both()) == first and len(server.requests) == count


def test_a_stopped_run_goes_on_and_a_preview_knows_it(cell, serve):
    shout = answering(str.upper)
    server = serve(lambda seen: Error(402) if len(server.requests) == 3 else shout(seen))
    job = rowpack.Job("{x}", server.model, rows_per_prompt=1)
    with pytest.raises(rowpack.RunStopped) as stop:
        job.run(TABLE, concurrency=1)
    assert 0 < (left := 6 - stop.value.partial.answered) < 6
    assert job.preview(TABLE).asked == left and job.preview(TABLE, reuse=False).asked == 6
    assert job.run(TABLE).usage.calls == left


def test_a_changed_validator_reads_the_remembered_replies_anew(cell, serve):
    model = serve(answering(lambda row: {"word": "Rain"}, "json")).model

    def run(change):
        class Answer(pydantic.BaseModel):
            word: str
            changed = pydantic.field_validator("word")(lambda cls, word: change(word))

        cell()
        run = rowpack.Job("{x}", model, schema=Answer).run({"x": ["a"]})
        return run.table["word"], run.usage.calls

    assert [run(str.upper), run(str.lower)] == [(["RAIN"], 1), (["rain"], 0)]


def test_tuning_and_typed_questions_are_remembered_too(cell, serve, monkeypatch):
    server, table = serve(), {"x": [f"row {number}" for number in range(16)]}
    with QuestionServer(key=None) as judge:
        point_at(monkeypatch, "typesafe", judge)
        monkeypatch.setenv("TYPESAFE_API_KEY", "stand-in-key-0123456789")
        counts = []
        for _ in range(2):
            cell()
            rowpack.Job("{x}", server.model).tune(table, sizes=[2], progress=False)
            rowpack.ask(TABLE, "x", {"late": Noul("Late?")}, "typesafe/jev-latest")
            counts.append((len(server.requests), len(judge.requests)))
    assert counts[0] == counts[1] and all(counts[0])


def test_only_the_latest_runs_are_kept(calls, serve, set_limits):
    set_limits(KEPT_RUNS=2)
    model = serve().model
    asked = [bool(calls(model, prompt=f"{name} {{x}}")) for name in "abacab"]
    assert asked == [True, True, False, True, False, True]
