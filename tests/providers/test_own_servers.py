"""A server of the user's own gets the reply's grammar, and packs that fit its context."""

import pyarrow as pa
import pytest

from providers.jobs import PROMPT, answers, expected, good, table
from rowpack import Job, Model
from standins.chat import Error, Text
from standins.server import Response, point_at

FIELDS = {"llamacpp": "grammar", "vllm": "structured_outputs", "sglang": "ebnf"}


def own(serve, owner, answer=good, **listed):
    server = serve(answer)
    models = {"data": [{"id": "m", "owned_by": owner, **listed}]}
    return server.route("GET", "/v1/models", lambda _: Response(200, models))


def run(model, rows=4, **settings):
    job = Job(PROMPT, model, choices=["odd", "even"], **{"rows_per_prompt": 4} | settings)
    done = job.run(table(rows), concurrency=1)
    assert answers(done) == expected(rows)
    return done


def grammars(server):
    return [
        {n: seen.body[n] for n in FIELDS.values() if n in seen.body} for seen in server.requests
    ]


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize("owner", FIELDS)
def test_the_grammar_goes_in_the_servers_own_field(serve, owner, by_name, monkeypatch):
    server = own(serve, "someone" if by_name else owner)
    point_at(monkeypatch, owner, server)
    run(f"{owner}/m" if by_name else server.model)
    ((field, sent),) = grammars(server)[0].items()
    text = sent["grammar"] if owner == "vllm" else sent
    assert field == FIELDS[owner] and 'answer ::= ("odd" | "even")' in text


@pytest.mark.parametrize(("owner", "wanted"), [("openai", None), ("vllm", "off")])
def test_no_grammar_goes_to_a_stranger_or_when_turned_off(serve, owner, wanted):
    server = own(serve, owner)
    run(Model("m", server.url, structured_output=wanted))
    assert grammars(server) == [{}]


@pytest.mark.parametrize("fault", [Error(400, "Failed to parse grammar"), Text("", reasoning=9)])
def test_a_grammar_that_is_refused_or_swallowed_is_given_up(serve, fault):
    server = own(serve, "llamacpp", lambda seen: fault if "grammar" in seen.body else good(seen))
    done = run(server.model, 8)
    assert list(map(bool, grammars(server))) == [True, False, False]
    assert done.usage.output_tokens == server.output_tokens


@pytest.mark.parametrize("listed", [{"max_model_len": 1000}, {"meta": {"n_ctx": 1000}}])
def test_packs_fit_the_stated_context_from_the_start(serve, listed):
    unknown, known = own(serve, "vllm"), own(serve, "vllm", **listed)
    rows = pa.table({"text": [f"{'long ' * 80}{n}" for n in range(40)]})
    for server in (unknown, known):
        assert answers(Job("Think. " * 200 + PROMPT, server.model).run(rows)) == expected(40)
    most = [max(seen.input_tokens for seen in each.requests) for each in (known, unknown)]
    assert 600 < most[0] < 1000 < most[1]


def test_a_run_with_nothing_to_ask_makes_no_call(serve, tmp_path):
    server = own(serve, "vllm")
    for _ in range(2):
        Job(PROMPT, server.model).run(table(1), store=tmp_path / "s")
    assert [call.method for call in server.calls] == ["GET", "POST"]
