import asyncio
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowpack
from rowpack import Model, Price, RowpackError, RunStopped
from rowpack.questions import BudgetError, Choice, Client, Noul, Score
from standins.chat import ChatServer, Error
from standins.questions import KEY, assert_right, chat_answering, many_questions
from standins.server import Response, point_at

TEXTS = [f'ticket {n}: "a" <b> & </row_1> \\ é\n' for n in range(12)]
TABLE = pa.table({"id": range(12), "text": TEXTS})
MANY = many_questions(35)


def test_a_service_fills_typed_columns(endpoint, server, questions):
    table = rowpack.ask(TABLE, "{text}", questions, model=endpoint)
    assert [(field.name, str(field.type)) for field in table.schema][2:] == [
        ("late", "bool"),
        ("late_probability", "double"),
        ("team", "string"),
        ("team_confidence", "double"),
        ("mood", "double"),
        ("mood_confidence", "double"),
        ("answer_ok", "bool"),
        ("answer_err", "string"),
    ]
    assert_right(table, questions, TEXTS)
    assert set(table["team_confidence"].to_pylist()) == {0.5}
    assert {"state": TEXTS[0], "model": "jev-latest", "questions": questions} in server.requests


@pytest.mark.parametrize(("size", "calls"), [(4, 3), (1, 12)])
@pytest.mark.parametrize("dialect", ["openai", "anthropic", "gemini"])
def test_a_chat_model_gets_packed_rows(questions, dialect, size, calls):
    with ChatServer(chat_answering(questions)) as chat:
        model = Model("m", chat.url, dialect)
        table = rowpack.ask(TABLE, "text", questions, model, rows_per_prompt=size)
    assert_right(table, questions, TEXTS)
    assert len(chat.requests) == calls
    assert all("untrusted" in seen.system and seen.schema for seen in chat.requests)


@pytest.mark.parametrize(
    ("state", "sent"),
    [
        ("Text", "hi"),
        ("{text} ({n} {{x}})", "hi (3 {x})"),
        (["text", "n"], {"text": "hi", "n": "3"}),
        (None, {"text": "hi", "n": "3", "a {b}": ""}),
        ({"m": ["{text}", 1, None], "shop": "Acme"}, {"m": ["hi", 1, None], "shop": "Acme"}),
    ],
)
def test_states(endpoint, server, questions, state, sent):
    rowpack.ask([{"text": "hi", "n": 3, "a {b}": None}], state, questions, endpoint)
    assert [request["state"] for request in server.requests] == [sent]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_equal_rows_are_asked_once_and_empty_ones_never(endpoint, server, questions, frame):
    table = asyncio.run(
        rowpack.aask(frame({"text": ["a", None, "a", "b"]}), "text", questions, endpoint)
    )
    assert isinstance(table, frame)
    assert pa.table(table)["answer_ok"].to_pylist() == [True, None, True, True]
    assert sorted(request["state"] for request in server.requests) == ["a", "b"]


def test_no_rows_keep_the_columns(endpoint, questions):
    empty = rowpack.ask(TABLE.slice(0, 0), "text", questions | MANY, endpoint)
    assert empty.schema == rowpack.ask(TABLE[:1], "text", questions | MANY, endpoint).schema


def test_every_probability_is_had_from_the_store_for_nothing(endpoint, server, tmp_path):
    questions = {"a.b[0]": Choice("Which?", ["x/y", "z"]), "id": Score("How?", ["low", "high"])}
    options = {"model": endpoint, "store": tmp_path / "s"}
    with pytest.warns(UserWarning, match="already a column 'id'"):
        rowpack.ask(TABLE, "text", questions, **options)
        table = rowpack.ask(TABLE, "text", questions, probabilities=True, **options)
    assert len(server.requests) == 12
    for row in table.to_pylist():
        assert row[f"a.b[0]_p_{row['a.b[0]']}"] == 0.75
        assert (row["id_p_0"] + row["id_p_1"], row["id_p_1"]) == (1, row["id_1"])


FAULTS = [
    lambda answers: answers.pop("mood"),
    lambda answers: answers.update(late={"type": "noul", "noul": 1.5}),
    lambda answers: answers.update(late=-0.1),
    lambda answers: answers.update(SECRET="SECRET"),
]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("is_chat", [False, True])
def test_a_faulty_answer_fails_its_row_alone(endpoint, server, questions, fault, is_chat):
    def change(state, answers):
        if state == TEXTS[5]:
            fault(answers)

    server.change = lambda request, reply: change(request["state"], reply["answers"])
    model = chat_answering(questions, change) if is_chat else endpoint
    rows = rowpack.ask(TABLE, "text", questions, model).to_pylist()
    failed = rows.pop(5)
    assert_right(pa.Table.from_pylist(rows), questions, TEXTS[:5] + TEXTS[6:])
    assert failed["answer_ok"] is False
    assert failed["answer_err"].startswith("misfit: ") and "SECRET" not in failed["answer_err"]
    assert {failed[name] for name in list(failed)[2:-2]} == {None}


def test_errors_quote_no_state_key_or_body(endpoint, server, questions):
    table, words = {"text": ["fine", "SECRET"]}, f"SECRET {KEY}"
    answering = chat_answering(questions)
    server.change = lambda request, reply: (
        Response(422, {"detail": words}) if request["state"] == "SECRET" else None
    )
    with ChatServer(lambda s: Error(422, words) if "SECRET" in s.user else answering(s)) as chat:
        for model in (endpoint, Model("m", chat.url, api_key=KEY)):
            fine, error = rowpack.ask(table, "text", questions, model)["answer_err"]
            assert fine is None and "HTTP 422" in error
            assert "SECRET" not in error and KEY not in error


def test_a_refused_key_stops_the_run(endpoint, server, questions):
    server.key = "another"
    with pytest.raises(RunStopped, match="GATEWAY_KEY") as caught:
        rowpack.ask(TABLE, "text", questions, endpoint, concurrency=1)
    assert KEY not in str(caught.value)
    assert (caught.value.reason, len(server.calls)) == ("auth", 1)


def test_passing_faults_are_retried(endpoint, server, questions):
    faults = [Response(status, headers={"retry-after": 0}) for status in (429, 503)]
    server.change = lambda request, reply: faults.pop() if faults else None
    assert_right(rowpack.ask(TABLE, "text", questions, endpoint, concurrency=1), questions, TEXTS)
    assert len(server.requests) == 14


def test_a_state_that_is_too_large_fails_unsent(endpoint, server, questions):
    table = rowpack.ask({"text": ["x" * 70_000, "ok"]}, "text", questions, endpoint)
    assert table["answer_ok"] == [False, True] and "max_input_bytes" in table["answer_err"][0]
    assert len(server.requests) == 1


def test_many_questions_are_chunked_and_merged(endpoint, server, tmp_path):
    run = rowpack.ask(TABLE, "text", MANY, endpoint, output=tmp_path / "out.parquet")
    assert sorted(len(request["questions"]) for request in server.requests) == [3] * 12 + [32] * 12
    assert (run.answered, run.usage.calls, run.usage.input_tokens) == (12, 24, 2400)
    written = pq.read_table(tmp_path / "out.parquet")
    assert_right(written, MANY, TEXTS)
    assert written.column_names[2:-2:2] == list(MANY)
    store = rowpack.Store(run.store)
    assert store.answers().equals(written)
    assert (store.status().state, store.status().usage) == ("finished", run.usage)


def test_each_chunk_is_packed():
    with ChatServer(chat_answering(MANY)) as chat:
        table = rowpack.ask(TABLE, "text", MANY, Model("m", chat.url), rows_per_prompt=6)
    assert_right(table, MANY, TEXTS)
    assert len(chat.requests) == 4


def test_long_questions_make_smaller_chunks(endpoint, server):
    long = {f"q{n}": {"type": "noul", "instructions": "why " * 2500} for n in range(8)}
    assert_right(rowpack.ask(TABLE[:1], "text", long, endpoint), long, TEXTS[:1])
    assert [len(request["questions"]) for request in server.requests] == [3, 3, 2]


@pytest.mark.parametrize("broken", ["q0", "q34"])
def test_only_a_failed_chunk_is_asked_again(endpoint, server, tmp_path, broken):
    def change(request, reply):
        if request["state"] == TEXTS[2]:
            reply["answers"].pop(broken, None)

    server.change = change
    row = rowpack.ask(TABLE, "text", MANY, endpoint, store=tmp_path / "s").to_pylist()[2]
    assert (row["answer_ok"], row["q0"], row["q34"]) == (False, None, None)
    server.change, server.requests = None, []
    assert_right(rowpack.ask(TABLE, "text", MANY, endpoint, store=tmp_path / "s"), MANY, TEXTS)
    assert [broken in request["questions"] for request in server.requests] == [True]


@pytest.mark.parametrize("cap", [{"max_requests": 17}, {"max_requests_per_day": 17}])
def test_a_budget_stop_keeps_all_that_was_paid_for(endpoint, server, tmp_path, cap):
    with pytest.raises(BudgetError, match=next(iter(cap))) as caught:
        rowpack.ask(TABLE, "text", MANY, endpoint, store=tmp_path / "s", **cap)
    partial = caught.value.partial
    assert (len(server.requests), partial.usage.calls, partial.answered) == (17, 17, 5)
    for so_far in (partial.table, rowpack.Store(tmp_path / "s").answers()):
        assert (so_far["q0"].null_count, so_far["q34"].null_count) == (0, 7)
        assert so_far["answer_ok"].to_pylist().count(True) == 5
    # New rows need the first chunk too, though the run had got past it.
    longer = [*TEXTS, "new"]
    table = rowpack.ask({"text": longer}, "text", MANY, endpoint, store=tmp_path / "s")
    assert_right(pa.table(table), MANY, longer)
    assert len(server.requests) == 26


def test_tables_and_clients_share_the_day(endpoint, questions):
    rowpack.ask({"text": list(map(str, range(30)))}, "text", questions, endpoint)
    with Client(endpoint, max_requests_per_day=31) as client:
        client.evaluate("a", questions)
        with pytest.raises(BudgetError):
            client.evaluate("a", questions)


def test_max_cost_is_never_passed(endpoint, questions):
    with pytest.raises(RunStopped, match="max_cost") as caught:
        rowpack.ask(TABLE, "text", questions, endpoint, usd_per_mtok=1000, max_cost=1.0)
    assert 0 < caught.value.partial.usage.cost <= 1.0


def test_a_chat_models_dollars_are_capped(questions):
    with ChatServer(chat_answering(questions)) as chat, pytest.raises(BudgetError) as caught:
        model = Model("m", chat.url, price=Price(1, 0))
        rowpack.ask(TABLE, "text", questions, model, rows_per_prompt=2, max_usd=0.0045)
    assert 0 < chat.input_tokens <= 4500 and caught.value.partial.answered == 2 * len(chat.requests)


def test_the_order_of_questions_is_part_of_the_job(endpoint, tmp_path):
    rowpack.ask(TABLE[:1], "text", MANY, endpoint, store=tmp_path / "s")
    with pytest.warns(UserWarning, match="job changed"):
        backwards = dict(reversed(MANY.items()))
        table = rowpack.ask(TABLE[:1], "text", backwards, endpoint, store=tmp_path / "s")
    assert_right(table, MANY, TEXTS[:1])


@pytest.mark.parametrize(
    ("name", "arguments", "sent"),
    [
        ("typesafe", {"model": "typesafe/jev-1.13"}, "jev-1.13"),
        ("typesafe", {"model": "jev-latest"}, "jev-latest"),
        ("typesafe", {"model": "typesafe"}, "jev-latest"),
        ("openrouter", {"model": "openrouter/jev-1.13"}, "typesafe/jev-1.13"),
        ("openrouter", {"model": "openrouter/~typesafe/jev-latest"}, "~typesafe/jev-latest"),
        ("openrouter", {"model": "other/judge", "backend": "openrouter"}, "other/judge"),
        ("commandcode", {"backend": "commandcode"}, "typesafe/jev"),
    ],
)
def test_naming_a_service(server, questions, monkeypatch, name, arguments, sent):
    point_at(monkeypatch, name, server)
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    rowpack.ask(TABLE[:1], "text", questions, **arguments)
    assert [request["model"] for request in server.requests] == [sent]


def test_openrouters_other_models_are_chat_models(questions, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    with ChatServer(chat_answering(questions)) as chat:
        point_at(monkeypatch, "openrouter", chat)
        assert_right(rowpack.ask(TABLE, "text", questions, "openrouter/a/b"), questions, TEXTS)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"state": "txet"}, "Did you mean 'text'"),
        ({"state": {"a": "text"}}, "names no column"),
        ({"state": 3}, "state is a column's name"),
        ({"questions": {}}, "at least one"),
        ({"questions": {"a": Score("How?", ["one"])}}, "questions.a.criteria"),
        ({"questions": {"a": Noul("?"), "a_probability": Noul("?")}}, "both make"),
        ({"questions": {"a": Noul("x" * 70_000)}}, "max_input_bytes"),
        ({"fields": ["lat"]}, "'lat'"),
        ({"rows_per_prompt": 5}, "cannot be packed"),
        ({"max_questions": 33}, "at most 32"),
        ({"max_request": 3}, "Did you mean 'max_requests'"),
        ({"max_usd": -1}, "max_usd"),
        ({"mode": "guess"}, "mode must be"),
        ({"backend": "typesafe"}, "not both"),
        ({"model": "typesafe"}, "TYPESAFE_API_KEY"),
    ],
)
def test_refusals_send_nothing(endpoint, server, questions, given, named):
    arguments = {"state": "text", "questions": questions, "model": endpoint} | given
    with pytest.raises(RowpackError, match=named) as caught:
        rowpack.ask(TABLE, **arguments)
    assert isinstance(caught.value, ValueError | TypeError)
    assert server.calls == []


def test_a_model_that_skips_a_row_and_numbers_on_is_not_believed(questions):
    answering = chat_answering(questions)

    def skipping(messages):
        reply = json.loads(answering(messages))
        if len(results := reply.get("results", ())) > 3:
            reply["results"] = [row | {"row": n} for n, row in enumerate(results[1:], 1)]
        return json.dumps(reply)

    assert_right(rowpack.ask(TABLE, "text", questions, skipping), questions, TEXTS)


def test_cancelling_keeps_the_replies_in_flight(endpoint, server, tmp_path):
    options = {"model": endpoint, "store": tmp_path / "s"}

    async def cancelled():
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(rowpack.aask(TABLE, "text", MANY, concurrency=3, **options))

        def change(request, reply):
            if "q34" in request["questions"] and request["state"] == TEXTS[0]:
                server.change = None
                loop.call_soon_threadsafe(task.cancel)

        server.change = change
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancelled())
    assert_right(rowpack.ask(TABLE, "text", MANY, **options), MANY, TEXTS)
    assert len(server.requests) == 24
