import json
import random

import pyarrow as pa
import pytest

import rowpack
from standins.chat import Error
from standins.model import answering, rows_of, versioned
from standins.server import Response

SHOUT = answering(str.upper)
ROWS = [f"r{row}" for row in range(60)]


@pytest.fixture(params=["in memory", "indexed"], autouse=True)
def recent_outcomes(request, set_limits):
    if request.param == "indexed":
        set_limits(UNINDEXED_ROWS=7)
        set_limits(CHUNK_ROWS=20)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "job.rowpack"


def asked(server):
    """The rows that the server has been sent since this was last called."""
    requests, server.requests[:] = list(server.requests), []
    return sorted(row for seen in requests for row in rows_of(seen.user) or [seen.user])


def test_only_new_and_edited_rows_are_asked_whatever_the_order_and_pack_size(serve, store):
    server = serve()
    rowpack.map(ROWS, "{x}", server.model, store=store, rows_per_prompt=5)
    assert asked(server) == sorted(ROWS)
    changed = ["new", *ROWS[10:], "edited"]
    random.Random(0).shuffle(changed)
    for expected in (["edited", "new"], []):
        answers = rowpack.map(changed, "{x}", server.model, store=store, rows_per_prompt=7)
        assert answers == [row.upper() for row in changed]
        assert asked(server) == expected
    assert [path.name for path in store.parent.iterdir()] == [store.name]


def test_without_dedupe_equal_rows_keep_their_own_answers(serve, store):
    server = serve(lambda seen: f"reply {seen.number}")
    options = {"store": store, "dedupe": False, "rows_per_prompt": 1}
    first = rowpack.map(["same"] * 30, "{x}", server.model, **options)
    second = rowpack.map(["same"] * 31, "{x}", server.model, **options)
    assert (len(set(first)), second[:30], len(server.requests)) == (30, first, 31)


def test_failed_rows_are_tried_again(serve, store):
    server = serve(answering(lambda row: "" if row == "r7" else row))
    job = rowpack.Job("{x}", server.model)
    assert job.run({"x": ROWS}, store=store).failures == {"misfit": 1}
    assert rowpack.Store(store).status().failures == {"misfit": 1}
    asked(server)
    server.answer = SHOUT
    assert job.run({"x": ROWS}, store=store).table["answer"][6:9] == ["r6", "R7", "r8"]
    assert asked(server) == ["r7"]


def test_a_changed_job_says_what_changed_and_the_old_answers_stay(serve, store):
    server = serve()
    warm = rowpack.Model("m", base_url=server.url, temperature=0.5)
    rowpack.map(ROWS, "Old\n{x}", server.model, store=store)
    with pytest.warns(UserWarning, match='prompt was "Old.*now "New.*temperature was not set.*0.5'):
        rowpack.map(ROWS, "New\n{x}", warm, store=store)
    assert len(asked(server)) == 120
    with pytest.warns(UserWarning, match="old answers stay"):
        rowpack.map(ROWS, "Old\n{x}", server.model, store=store)
    assert not server.requests


def test_a_finished_run_needs_no_key_and_none_is_stored(serve, store, monkeypatch):
    server = serve(key_env="OUR_KEY")
    monkeypatch.setenv("OUR_KEY", "sk-do-not-store-this")
    first = rowpack.map(ROWS, "{x}", server.model, store=store)
    assert b"do-not-store" not in store.read_bytes()
    monkeypatch.delenv("OUR_KEY")
    assert rowpack.map(ROWS, "{x}", server.model, store=store) == first


def test_a_stopped_run_shows_its_progress_and_its_answers_so_far(serve, store):
    server = serve(lambda seen: SHOUT(seen) if seen.number < 3 else Error(401))
    with pytest.raises(rowpack.RunStopped) as caught:
        rowpack.mutate(
            {"x": ROWS}, "{x}", server.model, store=store, rows_per_prompt=10, concurrency=1
        )
    opened = rowpack.Store(store)
    status = opened.status()
    assert (status.state, status.rows, status.answered) == ("stopped", 60, 30)
    assert status.usage == caught.value.partial.usage
    assert opened.answers().to_pydict() == caught.value.partial.table


def test_the_calls_are_an_arrow_table(serve, store):
    server = serve(price=rowpack.Price(1, 2))
    run = rowpack.Job("Shout. " * 30 + "\n{x}", server.model).run({"x": ROWS}, store, concurrency=1)
    calls = rowpack.Store(store).calls()
    assert isinstance(calls, pa.Table)
    for call, seen in zip(calls.to_pylist(), server.requests, strict=True):
        assert json.loads(call["request"])["messages"] == seen.messages
        assert json.loads(call["raw"])["choices"][0]["message"]["content"] == call["reply"]
    assert sum(calls["input_tokens"].to_pylist()) == server.input_tokens
    assert sum(calls["cost"].to_pylist()) == pytest.approx(run.usage.cost)


@pytest.mark.parametrize(
    ("mode", "first", "later"),
    [
        ("tags", {"tags": ["a"]}, {"tags": {"b": int, "c": str}}),
        ("plain", {}, {"tags": {"b": int, "c": str}}),
        (
            "json",
            {"schema": {"properties": {"a": {"type": "string"}}}},
            {"schema": {"properties": {"b": {"type": "integer"}, "c": {"type": "string"}}}},
        ),
    ],
)
def test_reparsing_gives_fields_that_were_not_kept_on_the_right_rows(mode, first, later, store):
    def answer(row):
        fields = {"a": row, "b": int(row[1:]), "c": "R&D"}
        return "".join(f"<{k}>{v}</{k}>" for k, v in fields.items()) if mode == "plain" else fields

    rows = ROWS[::-1] + ROWS[:3]
    rowpack.map(
        rows, "{x}", versioned(answering(answer, mode)), store=store, rows_per_prompt=59, **first
    )
    table = rowpack.Store(store).reparse(**later)
    assert table.select(["x", "b", "c"]).to_pylist() == [
        {"x": row, "b": int(row[1:]), "c": "R&D"} for row in rows
    ]


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 9}, {"completion_tokens": 2}])
def test_totals_say_when_a_reply_came_with_no_usage(usage, serve, store):
    body = {"choices": [{"message": {"content": "R"}, "finish_reason": "stop"}], "usage": usage}
    server = serve(lambda seen: Response(200, body) if seen.user == "r3" else SHOUT(seen))
    job = rowpack.Job("{x}", server.model, rows_per_prompt=1)
    assert "no usage" not in str(job.run({"x": ROWS[:3]}, store))
    assert "no usage" not in str(rowpack.Store(store).status())
    run, status = job.run({"x": ROWS[:9]}, store), rowpack.Store(store).status()
    assert "no usage" in str(run) and "no usage" in str(status)
