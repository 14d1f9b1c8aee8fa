"""A key goes to its own provider's host and nowhere else."""

import asyncio
import gzip
import json
import os
import time

import pytest

from providers.calling import DIALECTS, KEY, call
from rowpack import ConfigurationError, Model, ProviderError
from rowpack.providers import http, keys
from rowpack.providers.keys import auth_state
from rowpack.providers.registry import PROVIDERS
from rowpack.providers.resolve import resolve
from standins.chat import ChatServer, Error
from standins.server import Response, Server, point_at

HOSTED = [name for name, each in PROVIDERS.items() if each.dialect and each.key_envs]


@pytest.fixture
def server():
    with ChatServer(lambda seen: "yes") as server:
        yield server


@pytest.fixture
def every_key(monkeypatch):
    for provider in PROVIDERS.values():
        for name in provider.key_envs:
            monkeypatch.setenv(name, f"secret-of-{provider.name}")


@pytest.mark.parametrize("name", HOSTED)
def test_each_provider_gets_its_own_key_once(name, server, every_key, monkeypatch):
    point_at(monkeypatch, name, server)
    assert call(f"{name}/m").text == "yes"
    header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key", "azure": "api-key"}
    assert server.calls[0].headers[header.get(name, "authorization")].endswith(f"secret-of-{name}")
    assert str(server.calls).count("secret-of") == 1


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_base_url_gets_only_the_key_that_is_named(dialect, server, every_key, monkeypatch):
    point_at(monkeypatch, dialect, server)
    keys.save_key(PROVIDERS[dialect], "secret-of-the-store")
    monkeypatch.setenv("MINE", f" {KEY}\n")
    call(Model(f"{dialect}/m", server.url, dialect))
    call(Model(f"{dialect}/m", server.url, dialect, key_env="MINE"))
    assert [seen.key for seen in server.requests] == [None, KEY]
    assert "secret-of" not in str(server.calls)


def test_explicit_then_variable_then_store(server, monkeypatch):
    point_at(monkeypatch, "openai", server)
    keys.save_key(PROVIDERS["openai"], "from-the-login-store")
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-variable")
    call(Model("openai/m", api_key="explicit"))
    call("openai/m")
    monkeypatch.setenv("OPENAI_API_KEY", "  ")
    call("openai/m")
    sent = [seen.key for seen in server.requests]
    assert sent == ["explicit", "from-the-variable", "from-the-login-store"]


def test_a_missing_key_is_named_and_nothing_is_sent(server, monkeypatch):
    point_at(monkeypatch, "groq", server)
    point_at(monkeypatch, "openai", server)
    keys.save_key(PROVIDERS["openai"], KEY)
    for model, variable in [
        ("groq/m", "GROQ_API_KEY"),
        (Model("openai/m", key_env="OTHER_ACCOUNT"), "OTHER_ACCOUNT"),
        (Model("m", server.url, key_env="MINE"), "MINE"),
        (Model("m", server.url, api_key=f"{KEY}\n{KEY}"), "line break"),
    ]:
        backend = resolve(model)
        with pytest.raises(ConfigurationError, match=variable) as caught:
            call(backend)
        assert KEY not in str(caught.value)
    assert server.calls == []


def test_a_stored_key_does_not_follow_azures_host(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://one.example.com")
    keys.save_key(PROVIDERS["azure"], KEY)
    assert keys.find_key(PROVIDERS["azure"]).kind == "stored"
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://two.example.com")
    assert keys.find_key(PROVIDERS["azure"]).kind == "missing"
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://two.example.com")
    with pytest.raises(ConfigurationError, match="AZURE_OPENAI_ENDPOINT"):
        resolve(Model("azure/m", api_key=KEY)).check()


def test_the_store_is_private_and_is_not_used_once_it_is_not():
    keys.save_key(PROVIDERS["openai"], KEY)
    if os.name != "nt":
        assert keys.login_file().stat().st_mode & 0o777 == 0o600
        keys.login_file().chmod(0o640)
        with pytest.raises(ConfigurationError, match="chmod 600"):
            resolve("openai/m").check()
    keys.login_file().write_text("{ damaged")
    assert keys.find_key(PROVIDERS["openai"]).kind == "missing"


@pytest.mark.parametrize("key", [KEY, "abc/def+0123456789", "hunter2"])
def test_an_echoed_key_is_masked(key):
    def answer(seen):
        body = {"error": {"message": f"{'x' * 490}{seen.key} \x1b[2J is wrong", "code": seen.key}}
        return Response(401, json.dumps(body).replace("/", "\\/"))

    with ChatServer(answer) as server:
        reply = call(Model("m", server.url, api_key=key))
    assert key[:6] not in repr(reply) + reply.raw
    assert "\x1b" not in reply.failure.message
    assert "api_key" in reply.failure.message


def test_a_dummy_key_does_not_damage_answers(server):
    assert call(Model("m", server.url, api_key="yes")).text == "yes"


def test_runs_keep_the_auth_state(private_home, monkeypatch):
    answers = iter(["yes", Error(401, KEY), "yes"])
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ChatServer(lambda seen: next(answers)) as server:
        point_at(monkeypatch, "openai", server)
        assert auth_state(PROVIDERS["openai"]).level == "warning"
        for level in ("ok", "error", "ok"):
            call("openai/m")
            assert auth_state(PROVIDERS["openai"]).level == level
            assert KEY not in (private_home / "auth-state.json").read_text()
    assert auth_state(PROVIDERS["groq"]).verified_at is None


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_request_is_not_redirected_to_another_origin(dialect, status, server):
    moved = Response(status, headers={"location": f"{server.url}/chat/completions"})
    with ChatServer(lambda seen: moved) as first:
        failure = call(Model("m", first.url, dialect, api_key=KEY)).failure
    assert server.calls == []
    assert (failure.kind, "redirect" in failure.message) == ("not_found", True)


def test_a_request_is_redirected_within_its_origin(server):
    moved = Response(307, headers={"location": "/v1/chat/completions"})
    server.route("POST", "/old/.*", lambda call: moved)
    assert call(Model("m", f"{server.origin}/old", api_key=KEY)).text == "yes"
    assert server.requests[0].key == KEY


def fetch(server, target, **options):
    async def main():
        async with http.HttpSession(server.url, {"x-api-key": KEY}) as session:
            return await session.request("GET", target, **options)

    return asyncio.run(main())


def test_a_download_follows_a_redirect_without_the_key(server):
    with Server() as files:
        files.route(
            "GET", "/there", lambda call: Response(302, "", {"location": f"{server.url}/back"})
        )
        server.route(
            "GET", "/v1/file", lambda call: Response(302, "", {"location": f"{files.origin}/there"})
        )
        server.route("GET", "/v1/back", lambda call: Response(200, "content"))
        pieces = []
        assert fetch(server, "/file", sink=pieces.append, max_bytes=1).ok
        with pytest.raises(ProviderError, match="refused to send the key"):
            fetch(server, f"{files.origin}/there")
    assert b"".join(pieces) == b"content"
    assert [KEY in str(each) for each in server.calls + files.calls] == [True, False, False]


def test_a_redirect_loop_ends(server):
    server.route("GET", "/v1/loop", lambda call: Response(302, "", {"location": "/v1/loop"}))
    assert fetch(server, "/loop").status == 302
    assert len(server.calls) == 6


def test_a_proxy_is_used_but_never_for_loopback(server, monkeypatch):
    with Server() as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, proxy.origin)
        monkeypatch.setenv("no_proxy", "inside.example.com")
        assert call(Model("m", server.url, api_key=KEY)).text == "yes"
        assert http._proxy_for("https://gw.example.com") == proxy.origin
        assert http._proxy_for("https://inside.example.com") is None
    assert proxy.calls == []


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_huge_reply_is_dropped_and_not_bought_again(encoding):
    body = b" " * (http.MAX_REPLY_BYTES + 1)
    body = gzip.compress(body, 1) if encoding == "gzip" else body
    with ChatServer(lambda seen: Response(200, body, {"content-encoding": encoding})) as server:
        assert call(Model("m", server.url)).failure.code == "too_large"
    assert len(server.requests) == 1


def test_a_timeout_is_retried():
    with ChatServer(lambda seen: time.sleep(5 * (seen.number == 0)) or "yes") as server:
        assert call(Model("m", server.url, timeout=0.5)).text == "yes"
    assert len(server.requests) >= 2
