import copy
import json
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from providers.calling import KEY
from rowpack import ConfigurationError, Job, Model, Price, RowpackError
from rowpack.providers.addresses import check_host
from rowpack.providers.registry import check_key_env
from rowpack.providers.resolve import resolve

VECTORS = Path(__file__).parents[1] / "vectors/endpoints.jsonl"
ENDPOINTS = [json.loads(line) for line in VECTORS.read_text("utf-8").splitlines()]


@pytest.mark.parametrize(("field", "check"), [("host", check_host), ("key_env", check_key_env)])
def test_the_endpoint_vectors(field, check):
    for case in ENDPOINTS:
        if case["ok"]:
            assert check(case["endpoint"][field])
        elif case["field"] == field:
            with pytest.raises(ConfigurationError) as caught:
                check(case["endpoint"][field])
            assert caught.value.field == field, case["name"]


def test_an_origin_has_one_spelling():
    assert check_host("HTTPS://GW.Example.com:443/") == "https://gw.example.com"
    assert check_host("http://[::1]:8787") == "http://[::1]:8787"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "gw.example.com/v1",
        "ftp://gw.example.com/v1",
        f"https://user:{KEY}@gw.example.com/v1",
        f"https://gw.example.com/v1?key={KEY}",
        "https://gw.example.com/v1#x",
        "https://gw.example.com/v1\n",
        "https://gw.example.com/v 1",
        "https://gw.example.com:99999/v1",
        "https://gw.example.com\\@other.example.com/v1",
        "http://127.1/v1",
        7,
    ],
)
def test_a_bad_base_url_is_refused_without_being_quoted(url):
    with pytest.raises(ConfigurationError) as caught:
        Model("m", base_url=url)
    assert caught.value.field == "base_url"
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "key", [{"api_key": KEY}, {"key_env": "MY_KEY"}, {"headers": {"X-Auth-Token": KEY}}]
)
def test_a_key_goes_over_plain_http_only_to_loopback_or_by_choice(key):
    with pytest.raises(ConfigurationError, match="allow_http"):
        Model("m", "http://gpu.example.com:8000/v1", **key)
    Model("m", "http://gpu.example.com:8000/v1")
    Model("m", "http://gpu.example.com:8000/v1", allow_http=True, **key)
    Model("m", "http://127.0.0.1:8000/v1", **key)


@pytest.mark.parametrize(
    "settings",
    [
        {"name": " "},
        {"name": None},
        {"dialect": "cohere"},
        {"key_env": KEY},
        {"key_env": "typesafe_api_key"},
        {"api_key": KEY.encode()},
        {"temperature": math.nan},
        {"temperature": "0"},
        {"max_tokens": 0},
        {"max_tokens": True},
        {"timeout": math.inf},
        {"extra": {"stream": True}},
        {"extra": {"n": 2}},
        {"extra": {"messages": []}},
        {"extra": {"seed": object()}},
        {"extra": {"generationConfig": 1}},
        {"headers": {"x": f"{KEY}\r\nx-more: 1"}},
        {"headers": {"Host": "other.example.com"}},
        {"price": 1.5},
        {"price": "cheap"},
        {"structured_output": "yes"},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(RowpackError) as caught:
        Model(**{"name": "openai/m"} | settings)
    assert isinstance(caught.value, ValueError | TypeError)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("key", ["gsk_" + "aB3" * 17, "a1" * 32, "Xy7z" * 8])
def test_a_key_given_as_the_name_of_its_variable_is_not_shown(key):
    with pytest.raises(ConfigurationError, match="not the key itself") as caught:
        Model("groq/m", key_env=key)
    assert key not in str(caught.value)
    Model("groq/m", key_env="my_team_2_production_gateway_api_key")


@pytest.mark.parametrize("model", ["gpt-4.1", "opnai/gpt-4.1", "openai/", "typesafe/jev", 7])
def test_a_model_that_cannot_be_found(model):
    with pytest.raises(RowpackError, match=r"openai/gpt-6-luna|rowpack\.ask"):
        resolve(model)


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("openai/m", "https://api.openai.com/v1/chat/completions"),
        ("azure/m", "https://mine.openai.azure.com/openai/v1/chat/completions"),
        ("anthropic/m", "https://api.anthropic.com/v1/messages"),
        (
            "gemini/models/m?x",
            "https://generativelanguage.googleapis.com/v1beta/models/m%3Fx:generateContent",
        ),
        ("groq/m", "https://api.groq.com/openai/v1/chat/completions"),
        ("openrouter/a/m", "https://openrouter.ai/api/v1/chat/completions"),
        ("together/a/m", "https://api.together.xyz/v1/chat/completions"),
        ("deepseek/m", "https://api.deepseek.com/chat/completions"),
        ("mistral/m", "https://api.mistral.ai/v1/chat/completions"),
        ("xai/m", "https://api.x.ai/v1/chat/completions"),
        ("ollama/m:8b", "http://localhost:11434/v1/chat/completions"),
        ("vllm/m", "http://localhost:8000/v1/chat/completions"),
        ("llamacpp/m", "http://localhost:8080/v1/chat/completions"),
    ],
)
def test_where_each_provider_lives(name, url, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://other.example.com/v1")
    backend = resolve(name)
    assert backend.base_url + backend.dialect.chat_path(backend.name) == url


def test_with_a_base_url_the_name_is_sent_as_it_is():
    assert resolve(Model("openai/gpt-oss", "https://gw.example.com/v1")).name == "openai/gpt-oss"
    assert resolve(Model("local", "https://gw.example.com/v1")).name == "local"


@pytest.mark.parametrize(
    "holder",
    [{"api_key": KEY}, {"headers": {"x-gw": f"Bearer {KEY}"}}, {"extra": {"a": {"api_key": KEY}}}],
)
def test_a_key_is_never_pickled(holder):
    model = Model("openai/m", **holder)
    for each in (model, Job("{x}", model), Job("{x}", "openai/m", escalate=model)):
        with pytest.raises(ConfigurationError, match="key_env"):
            pickle.dumps(each)
        assert copy.copy(each) == copy.deepcopy(each) == each


@pytest.mark.parametrize("way", [{"key_env": "MINE"}, {"api_key": os.getcwd}])
def test_the_way_to_a_key_is_pickled(way):
    model = Model("openai/m", headers={"x-team": "a"}, **way)
    assert pickle.loads(pickle.dumps(model)) == model


def test_the_key_is_never_shown():
    model = Model("openai/m", api_key=KEY, headers={"x-token": KEY}, extra={"seed": 1})
    assert len({model, model}) == 1
    assert repr(model) == "Model('openai/m', extra={'seed': 1})"
    assert KEY not in json.dumps(resolve(model).identity())


def test_identity_follows_what_shapes_an_answer():
    def identity(name="openai/m", **settings):
        return json.dumps(resolve(Model(name, **settings)).identity())

    assert identity(api_key=KEY, timeout=5, price=Price(1, 1)) == identity()
    others = [
        identity(),
        identity("openai/n"),
        identity("groq/m"),
        identity(temperature=0),
        identity(max_tokens=5),
        identity(extra={"seed": 1}),
        identity(base_url="https://a.example.com/v1"),
        identity(base_url="https://b.example.com/v1"),
    ]
    assert len(set(others)) == len(others)


def test_a_model_keeps_its_own_copy_of_extra():
    extra = {"stop": ["a"]}
    model = Model("openai/m", extra=extra)
    extra["stop"].append("b")
    assert model.extra == {"stop": ["a"]}


def test_making_a_model_loads_nothing_heavy_and_opens_no_socket():
    script = """
import sys
def watch(event, _):
    assert not event.startswith("socket."), event
sys.addaudithook(watch)
import rowpack
rowpack.Model("openai/gpt-4.1-mini", price=rowpack.Price(1, 2))
print(sorted({"httpx", "genai_prices", "pyarrow", "pydantic", "typer"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
