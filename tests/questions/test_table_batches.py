import pyarrow as pa
import pytest

import rowpack
from rowpack import ArgumentError, ConfigurationError, Model, Price
from standins.batch import BatchServer
from standins.chat import Error
from standins.questions import assert_right, chat_answering, many_questions

TEXTS = [f"ticket {n}" for n in range(6)]
TABLE = pa.table({"text": TEXTS})
MANY = many_questions(35)


@pytest.fixture
def options(tmp_path):
    return {"batch": True, "store": tmp_path / "s", "rows_per_prompt": 3}


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "gemini"])
def test_every_chunk_goes_in_a_batch(options, dialect):
    with BatchServer(chat_answering(MANY)) as server:
        model = Model("m", server.url, dialect, price=Price(1, 1))
        table = rowpack.ask(TABLE, "text", MANY, model, max_cost=5, **options)
    assert_right(table, MANY, TEXTS)
    assert (len(server.lines), len(server.requests)) == (4, 0)


def test_a_pending_chunk_is_collected_and_not_sent_again(options):
    with BatchServer(chat_answering(MANY), hold=True) as server:

        def ask(table):
            return rowpack.ask(table, "text", MANY, Model("m", server.url), wait=False, **options)

        assert ask(TABLE).pending
        server.finish(server.batches[0])
        run = ask(TABLE)
        assert (run.pending, run.table["q0"].null_count, run.table["q34"].null_count) == (1, 0, 6)
        server.finish(server.batches[1])
        assert_right(ask(TABLE.take([5, 0, 3])), MANY, [TEXTS[5], TEXTS[0], TEXTS[3]])
    assert (len(server.batches), len(server.lines)) == (2, 4)


def test_a_lines_error_quotes_nothing(options, questions):
    answering = chat_answering(questions)
    with BatchServer(lambda s: Error(400, s.user) if "t 4" in s.user else answering(s)) as server:
        table = rowpack.ask(TABLE, "text", questions, Model("m", server.url), **options)
    (error,) = table["answer_err"].drop_null().to_pylist()
    assert "HTTP 400" in error and "ticket" not in error


def test_what_a_batch_cannot_do_is_refused(options, questions, endpoint, monkeypatch):
    with pytest.raises(ConfigurationError, match="no batch API"):
        rowpack.ask(TABLE, "text", questions, endpoint, batch=True)
    monkeypatch.setenv("ROWPACK_MAX_USD_PER_DAY", "1")
    with BatchServer(str) as server, pytest.raises(ArgumentError, match="ROWPACK_MAX_USD_PER_DAY"):
        rowpack.ask(TABLE, "text", questions, Model("m", server.url), **options)
    assert server.calls == []
