import json

import pyarrow.parquet as pq
import pytest

from standins.chat import ChatServer
from standins.command import rowpack
from standins.questions import assert_right, chat_answering

TEXTS = ["late, again", "thanks", "où est-il ?"]


@pytest.fixture
def ask(tmp_path, questions):
    rows = "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS))
    (tmp_path / "in.csv").write_text(f"id,text\n{rows}", "utf-8")
    (tmp_path / "q.json").write_text(json.dumps(questions), "utf-8-sig")
    return lambda *flags: rowpack("ask", "in.csv", "--questions", "q.json", *flags, cwd=tmp_path)


@pytest.fixture
def gateway(endpoint):
    fields = {"label": "Gateway", "host": endpoint.host, "key_env": "GATEWAY_KEY"}
    return "--endpoint", json.dumps(fields), "-m", "jev-latest"


def test_a_stopped_run_is_exported_and_resumed(ask, gateway, server, questions, tmp_path):
    flags = (*gateway, "--state", "text", "-o", "out.parquet")
    stopped = ask(*flags, "--max-requests", 2)
    assert stopped.returncode == 1 and "max_requests (2)" in stopped.stderr
    status = rowpack("status", "out.parquet", "-o", "so-far.parquet", cwd=tmp_path)
    assert "2 answered" in status.stdout and "1 still to do" in status.stdout
    assert ask(*flags).returncode == 0
    table, so_far = (pq.read_table(tmp_path / f"{name}.parquet") for name in ("out", "so-far"))
    assert_right(table, questions, TEXTS)
    assert (so_far.schema, so_far["team"].null_count) == (table.schema, 1)
    assert len(server.requests) == 3


def test_an_endpoint_file_gets_a_key_only_once_that_is_allowed(ask, gateway, server, tmp_path):
    (tmp_path / "e.json").write_text(gateway[1])
    (tmp_path / "job.toml").write_text("endpoint = 'e.json'")
    flags = ("--state", "text", "-m", "jev-latest")
    for source in (("--endpoint", "e.json"), ("--job", "job.toml")):
        done = ask(*source, *flags)
        assert (done.returncode, server.calls) == (2, []) and "auth allow" in done.stderr
    assert ask(*source, *flags, "--key-env", "GATEWAY_KEY").returncode == 0
    rowpack("auth", "allow", json.loads(gateway[1])["host"], "GATEWAY_KEY")
    assert ask(*source, *flags).returncode == 0


def test_a_service_at_another_address_gets_a_key_by_a_chat_models_rules(
    ask, endpoint, server, tmp_path
):
    url, flags = f"{server.origin}/v1", ("--state", "text", "--backend", "typesafe")
    (tmp_path / "job.toml").write_text(f"[model]\nbase_url = '{url}'\nkey_env = 'GATEWAY_KEY'")
    done = ask(*flags, "--job", "job.toml")
    assert (done.returncode, server.calls) == (2, []) and "auth allow" in done.stderr
    assert ask(*flags, "--base-url", url, "--key-env", "GATEWAY_KEY").returncode == 0
    assert {request["model"] for request in server.requests} == {"jev-latest"}


def test_a_chat_model_judges_only_columns_that_are_named(ask, questions, tmp_path):
    with ChatServer(chat_answering(questions)) as chat:
        flags = ("--base-url", chat.url, "-m", "m", "-k", 3, "-o", "out.parquet")
        done = ask(*flags)
        assert (done.returncode, chat.calls) == (2, []) and "--state" in done.stderr
        done = ask(*flags, "--state", "id,text")
    assert (done.returncode, len(chat.requests)) == (0, 1)
    rows = [{"id": str(n), "text": text} for n, text in enumerate(TEXTS)]
    assert_right(pq.read_table(tmp_path / "out.parquet"), questions, rows)


def test_a_whole_request_as_the_file(ask, gateway, server, questions, tmp_path):
    request = {"state": {"said": "{text}"}, "model": "jev-9", "questions": questions}
    (tmp_path / "q.json").write_text(json.dumps(request))
    server.change = lambda sent, reply: reply.clear() if sent["state"]["said"] == "thanks" else None
    done = ask(*gateway[:2])
    assert done.returncode == 3 and done.stdout.startswith("id,text,late,late_probability,team,")
    assert request | {"state": {"said": TEXTS[0]}} in server.requests


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--questions", '{"a": {"type": "noul"}, "a": {}}'), "'a' twice"),
        (("--temperature", 0), "(--temperature) is for a chat model"),
    ],
)
def test_bad_usage(ask, gateway, server, flags, named):
    done = ask(*gateway, "--state", "text", *flags)
    assert (done.returncode, server.calls) == (2, [])
    assert named in done.stderr
