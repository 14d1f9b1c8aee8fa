import json
from pathlib import Path

import pytest
import typesafe_sdk

from rowpack import ConfigurationError
from rowpack.providers.keys import save_key
from rowpack.providers.registry import PROVIDERS
from rowpack.questions import CallError, Client, Endpoint, auth_state, backend_host
from standins.questions import KEY
from standins.server import Response, point_at

VECTORS = Path(__file__).parents[1] / "vectors" / "endpoints.jsonl"
CASES = [json.loads(line) for line in VECTORS.read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_endpoint_vectors(case):
    if case["ok"]:
        assert Endpoint(**case["endpoint"]).key_env == case["endpoint"]["key_env"]
        return
    with pytest.raises(ConfigurationError) as caught:
        Endpoint(**case["endpoint"])
    assert (caught.value.field, caught.value.code) == (case["field"], "configuration")
    value = str(case["endpoint"][case["field"]]).strip()
    assert len(value) < 9 or value not in str(caught.value)


def test_hosts():
    def own(host):
        return backend_host(Endpoint(label="x", host=host, key_env="K"))

    names = [None, "typesafe", "openrouter", "commandcode", "ownmodel"]
    hosts = ["api.typesafe.ai", "api.typesafe.ai", "openrouter.ai", "api.commandcode.ai", ""]
    assert [backend_host(name) for name in names] == hosts
    assert own("HTTPS://GW.example.com:443/") == "gw.example.com"
    assert own("https://gw.example.com:8443") == "gw.example.com:8443"


@pytest.mark.parametrize("backend", ["anthropic", "", 42, True, {"label": "x"}])
def test_an_unknown_backend(backend):
    with pytest.raises(ConfigurationError) as caught:
        Client(backend)
    assert all(
        n in str(caught.value) for n in ("typesafe", "openrouter", "commandcode", "ownmodel")
    )


@pytest.mark.parametrize(
    ("name", "path", "model", "listed"),
    [
        ("typesafe", "/v1/systemone", "jev-latest", ["jev-latest"]),
        ("openrouter", "/api/alpha/decisions", "typesafe/jev-1.13", ["typesafe/jev-1.13", "named"]),
        ("commandcode", "/provider/v1/systemone", "typesafe/jev", ["typesafe/jev-1.13", "named"]),
    ],
)
def test_registered_services(name, path, model, listed, server, questions, monkeypatch):
    point_at(monkeypatch, name, server)
    variable = f"{name.upper()}_API_KEY"
    with pytest.raises(ConfigurationError, match=variable):
        Client(name)
    monkeypatch.setenv(variable, f" {KEY}\n")
    with Client(name, max_requests=1) as client:
        assert (server.calls, auth_state(name).level) == ([], "warning")
        assert client.list_models() == listed
        assert auth_state(name).verified == (name == "typesafe")
        client.evaluate("s", questions)
    assert (server.calls[1].path, server.requests[0]["model"]) == (path, model)
    assert auth_state(name).level == "ok"


@pytest.mark.parametrize(
    ("name", "given", "sent"),
    [
        ("openrouter", "jev-latest", "~typesafe/jev-latest"),
        ("openrouter", "jev-1.13", "typesafe/jev-1.13"),
        ("openrouter", "jev-1.13.2", "typesafe/jev-1.13"),
        ("openrouter", "jev-preview", "jev-preview"),
        ("commandcode", "jev-1.13.2", "jev-1.13.2"),
    ],
)
def test_model_ids(name, given, sent, server, questions, monkeypatch):
    point_at(monkeypatch, name, server)
    with Client(name, api_key=KEY, model=given) as one, Client(name, api_key=KEY) as other:
        one.evaluate("s", questions)
        other.evaluate("s", questions, model=given)
    assert [request["model"] for request in server.requests] == [sent, sent]


def test_typesafes_key_goes_only_to_typesafe(server, endpoint, questions, monkeypatch):
    point_at(monkeypatch, "typesafe", server)
    save_key(PROVIDERS["typesafe"], KEY)
    with Client() as client:
        assert client.auth_state().key_kind == "stored"
        assert client.evaluate("s", questions).model == "jev-1.13.0"
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    monkeypatch.setenv("GATEWAY_KEY", "  ")
    for backend in (endpoint, "openrouter", "commandcode"):
        with pytest.raises(ConfigurationError, match="no key"):
            Client(backend)


def test_an_endpoint_with_its_own_routes(server, questions):
    server.route("GET", "/list", lambda call: Response(200, {"items": [{"slug": "a"}, 3]}))
    endpoint = Endpoint(
        label=" Mine ",
        host=server.origin,
        path="/provider/v1/systemone",
        models_path="/list",
        models_field="items",
        models_id_field="slug",
        key_env="MINE",
    )
    with pytest.raises(ConfigurationError, match=r"^Mine needs a model"):
        Client(endpoint, api_key=KEY)
    with Client(endpoint, api_key=KEY, model="m") as client:
        assert client.list_models() == ["a"]
        assert not client.auth_state().verified
        client.evaluate("s", questions)
        assert client.auth_state().verified
        assert KEY not in repr(client)
    assert server.calls[1].path == "/provider/v1/systemone"
    assert auth_state(endpoint).verified_at is None


@pytest.mark.parametrize(("status", "code"), [(200, "response"), (401, "http")])
def test_a_listing_that_fails(client, server, status, code):
    server.route("GET", "/v1/models", lambda call: Response(status, {"message": "upstream"}))
    with pytest.raises(CallError) as caught:
        client.list_models()
    assert caught.value.code == code
    assert "upstream" not in str(caught.value)


def test_a_rejected_key_is_noted_until_any_success(client, endpoint, server, questions):
    client.evaluate("s", questions)
    server.key = "another"
    with Client(endpoint) as second, pytest.raises(CallError):
        second.evaluate("s", questions)
    state = auth_state(endpoint)
    assert (state.level, state.rejected, state.last_failure["status"]) == ("error", True, 401)
    assert state.verified_at is not None
    assert auth_state("typesafe").last_failure is None
    server.key = KEY
    client.evaluate("s", questions)
    assert auth_state(endpoint).level == "ok"
    assert (auth_state("ownmodel").level, auth_state("ownmodel").key_kind) == ("ok", "notrequired")


def test_typesafes_sdk_sends_and_reads_the_same(client, server):
    questions = {
        "late": typesafe_sdk.Noul(instructions="Late?", criteria={"true": "overdue"}),
        "team": typesafe_sdk.Choice(instructions="Whose?", criteria={"post": "mail", "é": None}),
        "mood": typesafe_sdk.Score(instructions={"ask": "Anger?"}, criteria=["none", "high"]),
    }
    state = {"text": "Où est mon colis ?"}
    with typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=server.origin, compression=False) as sdk:
        theirs = sdk.system_one(state=state, questions=questions, model="jev-latest")
        assert [model.name for model in sdk.models.list().models] == client.list_models()
    ours = client.evaluate(state, questions)

    assert server.requests[0] == server.requests[1]
    for header in ("authorization", "accept", "content-type"):
        assert server.calls[0].headers[header] == server.calls[-1].headers[header]
    assert (ours.model, ours.usage.input_tokens) == (theirs.model, theirs.usage.input_tokens)
    assert ours.answers["late"].noul == theirs.nouls["late"].noul
    assert ours.answers["team"].probabilities == theirs.choices["team"].probabilities
    assert ours.answers["mood"].score == theirs.scores["mood"].score


@pytest.mark.parametrize(
    ("stated", "settings", "usd"), [(0.24, {}, 0.24), (0.24, {"usd_per_mtok": 100}, 0.01)]
)
def test_openrouter_states_the_cost(stated, settings, usd, server, questions, monkeypatch):
    server.change = lambda request, reply: reply["usage"].update(cost=stated)
    point_at(monkeypatch, "openrouter", server)
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    with Client("openrouter", **settings) as client:
        client.evaluate("text", questions)
        client.list_models()
        assert client.spent.usd == pytest.approx(usd)
    assert server.calls[-1].query == {"output_modalities": "decisions"}
