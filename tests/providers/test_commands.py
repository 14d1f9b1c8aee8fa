"""`rowpack auth` and `rowpack models`, through the command's real entry point."""

import pytest

from providers.calling import KEY, OTHER_KEY, call
from rowpack.providers.registry import PROVIDERS
from standins.chat import ChatServer
from standins.server import Response, point_at


@pytest.fixture
def server(monkeypatch):
    """Every provider at once. It takes only KEY."""

    def listing(call):
        if KEY not in str(call.headers):
            return Response(401, {"error": {"message": f"bad key {call.headers}"}})
        return Response(
            200, {"data": [{"id": "gpt-4.1-mini"}, {"id": "b"}], "models": [{"name": "jev"}]}
        )

    with ChatServer(lambda seen: "yes") as server:
        server.route("GET", ".*/(?:models|key)", listing)
        for name in PROVIDERS:
            point_at(monkeypatch, name, server)
        yield server


def test_login_use_and_logout(rowpack, server):
    assert rowpack("auth", "status", "openai")[0] == 1
    assert rowpack("auth", "login", "openai", typed=f"\ufeff{KEY}\r\n")[0] == 0
    assert rowpack("auth", "login", "groq", "--no-verify", typed=OTHER_KEY)[0] == 0
    lines = {line.split()[0]: line for line in rowpack("auth", "status")[1].splitlines()}
    assert lines.keys() == PROVIDERS.keys()
    assert "login store, verified at" in lines["openai"]
    assert "not verified" in lines["groq"]
    assert "ANTHROPIC_API_KEY" in lines["anthropic"]
    call("openai/m")
    assert server.requests[0].key == KEY
    assert "Removed" in rowpack("auth", "logout", "openai")[2]
    assert rowpack("auth", "status", "openai")[0] == 1
    assert rowpack("auth", "status", "groq")[0] == 0


@pytest.mark.parametrize("name", ["openai", "gemini", "openrouter", "typesafe"])
def test_a_refused_key_is_not_saved(name, rowpack, server, private_home):
    status, _, err = rowpack("auth", "login", name, typed=OTHER_KEY)
    assert (status, "401" in err) == (1, True)
    assert not (private_home / "auth.json").exists()


def test_a_public_list_verifies_nothing(rowpack, server):
    assert "not been verified" in rowpack("auth", "login", "commandcode", typed=KEY)[2]


def test_bad_logins_send_nothing(rowpack, server, monkeypatch):
    assert rowpack("auth", "login", "openai", typed="short")[0] == 2
    assert rowpack("auth", "login", KEY, typed=KEY)[0] == 2
    monkeypatch.setenv("OPENAI_API_KEY", OTHER_KEY)
    assert "OPENAI_API_KEY is set" in rowpack("auth", "login", "openai", typed=KEY)[2]
    assert server.calls == []


def test_models_of_every_provider_that_has_a_key(rowpack, server, monkeypatch):
    assert rowpack("models")[0] == 2
    for name, key in [("OPENAI", KEY), ("GROQ", OTHER_KEY), ("TYPESAFE", KEY)]:
        monkeypatch.setenv(f"{name}_API_KEY", key)
    status, out, err = rowpack("models")
    assert (status, out.split()) == (1, ["openai/gpt-4.1-mini", "openai/b", "typesafe/jev"])
    assert "GROQ_API_KEY" in err
    assert "refused at" in rowpack("auth", "status", "groq")[1]
    header, known, unknown = rowpack("models", "openai", "--details")[1].splitlines()
    assert float(dict(zip(header.split(), known.split(), strict=True))["input_price"]) > 0
    assert unknown.split() == ["openai/b"] + ["unknown"] * 4


def anthropic_page(call):
    number = int(call.query.get("after_id", -1)) + 1
    return {"data": [{"id": str(number)}], "last_id": str(number), "has_more": number < 2}


def gemini_page(call):
    number = int(call.query.get("pageToken", 0))
    models = [
        {"name": f"models/{number}", "supportedGenerationMethods": ["generateContent"]},
        {"name": "models/embedder", "supportedGenerationMethods": ["embedContent"]},
    ]
    return {"models": models, "nextPageToken": str(number + 1) if number < 2 else None}


@pytest.mark.parametrize(
    ("dialect", "page"), [("anthropic", anthropic_page), ("gemini", gemini_page)]
)
def test_paging(dialect, page, rowpack, server):
    server.route("GET", "/v1/models", lambda call: Response(200, page(call)))
    assert rowpack("models", "--base-url", server.url, "--dialect", dialect)[:2] == (0, "0\n1\n2\n")


@pytest.mark.parametrize("body", [{"models": [], "nextPageToken": "same"}, "<html>", {"x": 1}])
def test_a_list_that_is_not_one(body, rowpack, server):
    server.route("GET", "/v1/models", lambda call: Response(200, body))
    status, _, err = rowpack("models", "--base-url", server.url, "--dialect", "gemini")
    assert (status, "list of models" in err) == (1, True)
