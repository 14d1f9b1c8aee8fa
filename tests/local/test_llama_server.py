"""The HTTP dialects against llama.cpp's own server, which `LLAMA_SERVER` names."""

import asyncio
import os
import re
import shutil
import subprocess
import time

import httpx
import pytest

from rowpack import Job, Model, RunStopped
from rowpack.providers.client import ModelClient
from rowpack.providers.resolve import resolve

CONTEXT = 256
KEY = "a-key-for-this-test-server"
SCHEMA = {
    "type": "object",
    "properties": {"label": {"enum": ["yes", "no"]}},
    "required": ["label"],
}


@pytest.fixture(scope="module")
def program():
    if not (found := os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")):
        pytest.skip("needs llama.cpp's llama-server: put it on PATH, or its path in LLAMA_SERVER")
    return found


@pytest.fixture(scope="module")
def base_url(program, smallest_file, tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "server.log"
    command = [program, "--model", smallest_file, "--host", "127.0.0.1", "--port", "0"]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", "1"]
    command += ["--cache-ram", "0", "--no-warmup", "--api-key", KEY]
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            yield f"{wait_until_ready(server, log)}/v1"
        finally:
            server.kill()


def wait_until_ready(server, log):
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        found = re.search(r"listening on (http://[\d.:]+)\s", log.read_text(errors="replace"))
        if found and httpx.get(f"{found[1]}/health", trust_env=False, timeout=60).is_success:
            return found[1]
        time.sleep(0.05)
    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")


@pytest.fixture(params=["openai", "anthropic"])
def model(request, base_url):
    defaults = {"dialect": request.param, "api_key": KEY, "temperature": 0}
    return lambda **settings: Model("smol", base_url, **defaults | settings)


def test_a_normal_reply(model, ask):
    first, again = (ask(model(), "What is the capital of France?") for _ in range(2))
    assert (first.failure, first.finish) == (None, "stop")
    assert "Paris" in first.text
    assert first.tokens.output > 1
    # The Anthropic dialect reports cached tokens apart, and the OpenAI one within the input.
    assert first.tokens.input == again.tokens.input == 37
    assert again.tokens.cached == 36


def test_a_cut_reply(model, ask):
    reply = ask(model(max_tokens=3), "Tell a long story.")
    assert (reply.failure, reply.finish, reply.tokens.output) == (None, "length", 3)
    run = Job("Tell a long story about {x}.", model=model(max_tokens=3)).run([{"x": "a fox"}])
    assert (run.failures, run.usage.output_tokens) == ({"truncated": 1}, 3)


def test_a_prompt_past_the_context(model, ask):
    failure = ask(model(), "1" * CONTEXT).failure
    assert (failure.kind, failure.status) == ("context_length", 400)


def test_a_wrong_key_stops_the_run(model):
    with pytest.raises(RunStopped, match="key") as caught:
        Job("Hello, {x}", model=model(api_key="not-the-key-of-this-server")).run([{"x": "you"}])
    assert caught.value.partial.answered == 0


def test_the_servers_grammar_and_context_are_found_and_used(base_url):
    """Unbound, this model follows no format."""
    model = Model("smol", base_url, api_key=KEY, temperature=0)
    rows = [{"x": name} for name in ("apple", "brick", "pear")]
    job = Job("What is this? {x}", model=model, choices=["fruit", "a <thing>"], rows_per_prompt=3)
    run = job.run(rows)
    assert (run.answered, run.usage.calls) == (3, 1)
    tags = {"letters": int, "edible": bool}
    assert Job("Describe {x}.", model=model, tags=tags).run(rows[:1]).answered == 1

    async def context(backend):
        async with ModelClient(backend) as client:
            await client.meet()
        return backend.traits.context_tokens

    assert asyncio.run(context(resolve(model))) == CONTEXT


def test_a_reply_that_fills_the_context_is_cut(base_url, ask):
    endless = Model("smol", base_url, api_key=KEY, extra={"grammar": "root ::= [0-9]{900}"})
    reply = ask(endless, "1" * (CONTEXT - 40))
    assert reply.finish == "length"
    assert reply.tokens.input + reply.tokens.output == CONTEXT


def test_a_pack_past_the_context_is_split_and_only_the_long_row_fails(base_url):
    model = Model("smol", base_url, api_key=KEY, temperature=0)
    job = Job("Is this a fruit? {x}", model=model, schema=SCHEMA, rows_per_prompt=2)
    run = job.run([{"x": "1" * CONTEXT}, {"x": "apple"}])
    assert run.failures == {"context_length": 1}
    assert [row["label"] in ("yes", "no") for row in run.table] == [False, True]
    assert run.usage.calls == 3
