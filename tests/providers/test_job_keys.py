"""Keys and stops as a user meets them, in Python and at the command line."""

import csv
import logging
import traceback

import pytest

from providers.calling import DIALECTS, KEY, OTHER_KEY
from providers.jobs import PROMPT, asked, expected, good, job, table
from rowpack import Job, Model, RunStopped
from standins.batch import BatchServer
from standins.chat import ChatServer, Error, Text
from standins.model import answering
from standins.server import Response, point_at


def echoing(seen):
    """Repeats the key wherever it can, and refuses it in the end."""
    if "number 3" in asked(seen):
        return Error(413, f"too large for {seen.key}", seen.key)
    if seen.number > 12:
        return Error(401, f"Incorrect API key provided: {seen.key}")
    return Text(good(seen).replace("odd", seen.key), headers={"x-request-id": seen.key})


@pytest.fixture
def run(rowpack, tmp_path):
    """`rowpack run` on 40 rows: its exit status, its messages and the answers that it wrote."""
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("\n".join(["text", *table(40)["text"].to_pylist()]))

    def run(*flags):
        status, _, err = rowpack(
            "run", source, "-p", PROMPT, "-o", target, "--rows-per-prompt", 4, *flags
        )
        lines = target.read_text("utf-8-sig").splitlines() if target.exists() else []
        return status, err, [row["answer"] for row in csv.DictReader(lines)]

    return run


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_key_is_in_nothing_that_a_run_leaves(dialect, tmp_path, private_home, caplog):
    caplog.set_level(logging.INFO)
    with ChatServer(echoing) as server, pytest.raises(RunStopped) as stop:
        task = job(server, dialect, api_key=KEY)
        task.run(table(300), store=tmp_path / "run.rowpack", diagnostics=True, concurrency=1)
    partial = stop.value.partial
    assert (partial.answered > 0, partial.failed > 0) == (True, True)
    shown = [task, task.model, task.preview(table(3)), partial, partial.table.to_pydict()]
    text = "".join([*map(repr, shown), str(partial), *traceback.format_exception(stop.value)])
    assert KEY not in text + caplog.text
    files = [*tmp_path.iterdir(), *private_home.iterdir()]
    assert files
    assert not any(KEY.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_redirect_to_another_host_stops_the_run(dialect):
    with ChatServer(good) as other:
        moved = Response(307, headers={"location": f"{other.url}/chat/completions"})
        with ChatServer(lambda seen: moved) as server, pytest.raises(RunStopped, match="redirect"):
            job(server, dialect, api_key=KEY).run(table(500))
    assert other.calls == []


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_command_sends_an_endpoint_only_the_named_key(dialect, run, monkeypatch):
    monkeypatch.setenv(f"{dialect.upper()}_API_KEY", OTHER_KEY)
    monkeypatch.setenv("MINE", KEY)
    with ChatServer(good) as server:
        flags = ["--base-url", server.url, "--dialect", dialect]
        assert run("-m", f"{dialect}/m", *flags)[::2] == (0, expected(40))
        assert run("-m", "other", *flags, "--key-env", "MINE")[::2] == (0, expected(40))
    assert [seen.key for seen in server.requests] == [None] * 10 + [KEY] * 10


def test_the_command_names_the_cure_for_a_refused_key_and_then_goes_on(run, rowpack, monkeypatch):
    with ChatServer(lambda seen: good(seen) if seen.number < 3 else Error(401, KEY)) as server:
        point_at(monkeypatch, "groq", server)
        status, err, _ = run("-m", "groq/m")
        assert (status, "GROQ_API_KEY" in err, server.calls) == (2, True, [])
        rowpack("auth", "login", "groq", "--no-verify", typed=KEY)
        status, err, _ = run("-m", "groq/m", "--concurrency", 1)
        assert (status, "rowpack auth login groq" in err) == (1, True)
        assert "refused" in rowpack("auth", "status", "groq")[1]
        server.answer = good
        assert run("-m", "groq/m")[::2] == (0, expected(40))
    assert len(server.requests) == 10 + 1


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--key-env", "UNSET"], "UNSET"),
        (["--key-env", KEY], "not the key itself"),
        (["--dialect", "cohere"], "dialect"),
        (["--max-cost", 1], "--price"),
        (["--rpm", 0], "rpm"),
    ],
)
def test_a_refused_configuration_sends_nothing(flags, named, run):
    with ChatServer(good) as server:
        status, err, written = run("-m", "m", "--base-url", server.url, *flags)
    assert (status, named in err, written, server.calls) == (2, True, [], [])


def test_the_command_stops_at_its_cap(run):
    with ChatServer(good) as server:
        flags = ["--base-url", server.url, "--price", "1000,0", "--max-cost", 1.5]
        status, err, _ = run("-m", "m", *flags)
    assert (status, "max_cost" in err or "max-cost" in err) == (1, True)
    assert 0 < server.input_tokens <= 1500


@pytest.mark.parametrize("value", ["Bearer $GW", "$GW", "id=$GW", f"Bearer {KEY}"])
@pytest.mark.parametrize("status", [400, 401])
def test_a_gateways_header_is_in_nothing_that_a_run_leaves(
    value, status, run, rowpack, tmp_path, monkeypatch
):
    monkeypatch.setenv("GW", KEY)
    refusal = {"error": {"message": f"who is {KEY}?"}}
    with ChatServer(lambda seen: Error(status, body=refusal)) as server:
        server.route("GET", ".*/models", lambda call: Response(status, refusal))
        flags = ["--base-url", server.url, "--header", f"x-gw: {value}"]
        err = run("-m", "m", *flags, "--summary", tmp_path / "summary.json")[1]
        listing = rowpack("models", *flags)[2]
    assert server.requests[0].headers["x-gw"] == value.replace("$GW", KEY)
    assert "[key]" in err and "[key]" in listing and KEY not in err + listing
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_mistrals_batches_at_another_address(monkeypatch, tmp_path, set_limits):
    set_limits(FIRST_PAUSE=0.001)
    monkeypatch.setenv("MISTRAL_API_KEY", OTHER_KEY)
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    with BatchServer(answering(str.upper)) as server:
        server.key = KEY

        def run(dialect, **how):
            model = Model("m", f"{server.origin}/v1", dialect, "GATEWAY_KEY")
            return Job("{x}", model).run({"x": ["a", "b"]}, tmp_path / "s", **how)

        assert run("mistral", batch=True).table["answer"] == ["A", "B"]
        assert "/v1/batch/jobs" in [call.path for call in server.calls]
        assert run("openai").usage.calls == 0  # it is the same job
