"""Real providers' replies, read as the README beside them says."""

import json
import re
from dataclasses import replace

from providers.calling import call
from rowpack import Model
from rowpack.exchange import Tokens
from rowpack.parsing import without_thinking
from rowpack.providers.dialects import DIALECTS, read_reply
from standins.chat import ChatServer
from standins.server import Response

CHAT = re.compile(
    r"\| (\S+-chat-\S+) \| \S+ \| `(.*)`(?:… \((\d+) chars\))?, (\w+), (\d+)/(\d+) \|"
)
ERROR = re.compile(r"\| (\S+-error-\S+) \| \S+ \| HTTP (\d+), (\w+) \|")


def dialect_of(name):
    first = name.partition("-")[0]
    return {"anthropic": "anthropic", "gemini": "gemini", "vertex": "gemini"}.get(first, "openai")


def over_http(path, status):
    with ChatServer(lambda seen: Response(status, path.read_bytes())) as server:
        return call(Model("m", server.url, dialect_of(path.name)), retries=0)


def listed(shared, pattern, glob):
    folder = shared / "data/provider-replies"
    rows = pattern.findall((folder / "README.md").read_text("utf-8"))
    assert rows
    assert {row[0] for row in rows} == {path.name for path in folder.glob(glob)}
    return [(folder / name, *rest) for name, *rest in rows]


def load(shared, name):
    return json.loads((shared / "data/provider-replies" / name).read_bytes())


def test_every_chat_reply(shared):
    for path, text, length, finish, read, written in listed(shared, CHAT, "*-chat-*"):
        reply, text = over_http(path, 200), json.loads(text)
        reply = replace(reply, text=without_thinking(reply.text))
        assert reply.text.startswith(text), path.name
        got = (
            len(reply.text),
            reply.finish,
            reply.tokens.input,
            reply.tokens.output,
            reply.failure,
        )
        assert got == (int(length or len(text)), finish, int(read), int(written), None), path.name


def test_every_error(shared):
    for path, status, kind in listed(shared, ERROR, "*-error-*"):
        failure = over_http(path, int(status)).failure
        assert (failure.kind, failure.status) == (kind, int(status)), path.name
        assert "no reason" not in failure.message, path.name


def test_cached_and_thinking_tokens(shared):
    def tokens(name):
        return DIALECTS[dialect_of(name)].read(load(shared, name)).tokens

    assert tokens("azure-chat-cached-exceeds-prompt.json") == Tokens(29, 6, cached=29)
    for name in ("openai-chat-cache-read", "gemini-chat-cached", "deepseek-chat-reasoning-cached"):
        assert tokens(f"{name}.json").cached > 0
    for name in ("openai-chat-cache-write", "anthropic-chat-cache-write"):
        assert tokens(f"{name}.json").cache_write > 4000
    for name in (
        "openai-chat-reasoning",
        "gemini-chat-json",
        "xai-chat-reasoning-outside-completion",
    ):
        assert tokens(f"{name}.json").reasoning > 50


def test_geminis_wait_is_in_the_body(shared):
    reply = read_reply(DIALECTS["gemini"], 429, {}, load(shared, "gemini-error-rate.json"))
    assert reply.failure.retry_after == 48


def test_lists_of_models(shared):
    models, more = DIALECTS["gemini"].read_models(load(shared, "gemini-other-models.json"))
    assert 0 < len(models) < 3
    assert list(more) == ["pageToken"]
    models, more = DIALECTS["anthropic"].read_models(load(shared, "anthropic-other-models.json"))
    assert (len(models), more) == (2, None)
    assert all(model.context_tokens and model.output_tokens for model in models)
    models, more = DIALECTS["openai"].read_models(load(shared, "deepseek-other-models.json"))
    assert (len(models), more) == (2, None)


def test_llama_server(shared):
    folder = shared / "data/replies/llama-server"
    for entry in json.loads((folder / "index.json").read_bytes()):
        name = entry["name"]
        reply = over_http(folder / f"{name}.response.json", entry["status"])
        if "overflow" in name:
            assert reply.failure.kind == "context_length", name
        else:
            assert reply.finish == ("length" if name.endswith(("length", "full")) else "stop"), name
            assert reply.text
        if name.endswith("normal"):
            assert reply.tokens.input == 208
