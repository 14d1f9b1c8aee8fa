"""The backend and its engine, on the smallest real model."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from rowpack import ConfigurationError, Job, Model
from rowpack.exchange import Attachment, Message, Request
from rowpack.providers.local import backend, engine, source
from rowpack.providers.local.backend import LocalBackend

YES_OR_NO = 'root ::= "yes" | "no"'
HELLO = (Message("user", "Hello"),)


def running():
    (only,) = engine._engines.values()
    return only


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("local", source.Repository(source.DEFAULT)),
        ("local/owner/name", source.Repository("owner/name")),
        ("local/owner/name:Q8_0", source.Repository("owner/name", "Q8_0")),
        ("local/owner/name/in/a.gguf", source.Repository("owner/name", "in/a.gguf")),
        ("local/models/here", Path("models/here")),
        ("local/models/absent.gguf", Path("models/absent.gguf")),
        ("local/./absent", Path("absent")),
        ("local/~/absent", Path.home() / "absent"),
    ],
)
def test_names(name, expected, tmp_path, monkeypatch):
    (tmp_path / "models" / "here").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert source.locate(name) == (expected.absolute() if isinstance(expected, Path) else expected)


def test_the_body_is_greedy_bounded_and_constrained():
    local = LocalBackend(Model("local"))
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    body = local.body(Request(HELLO, schema, answer_tokens=7))
    assert (body["temperature"], body["max_tokens"], body["json_schema"]) == (0, 7, schema)


def test_the_users_settings_win():
    local = LocalBackend(Model("local", temperature=0.5, max_tokens=99, extra={"seed": 1}))
    body = local.body(Request(HELLO, answer_tokens=7))
    assert (body["temperature"], body["max_tokens"], body["seed"]) == (0.5, 99, 1)
    assert local.body(Request(HELLO, max_tokens=5))["max_tokens"] == 5


def test_identity_follows_the_model_and_not_its_spelling(tmp_path):
    def identity(name):
        return LocalBackend(Model(name)).identity()

    assert identity("local") == identity(f"local/{source.DEFAULT}")
    file = tmp_path / "a.gguf"
    file.write_bytes(b"one")
    before = identity(f"local/{file}")
    file.write_bytes(b"another")
    assert identity(f"local/{file}") != before


def test_the_model_that_was_the_default_keeps_its_identity_when_named():
    old = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    stored = {
        "provider": "local",
        "model": old,
        "temperature": 0.0,
        "max_tokens": None,
        "extra": {},
    }
    assert LocalBackend(Model(f"local/{old}")).identity() == stored


@pytest.mark.parametrize(
    ("model", "form", "calls"),
    [
        ("local", {"choices": ["a", "b"]}, 10),
        ("local", {"tags": {"sure": bool, "stars": int}}, 10),
        ("local", {"system": "Be brief. " * 100}, 200),
        ("local", {"schema": {"type": "object"}}, 200),
        ("local/owner/name", {"choices": ["a", "b"]}, 200),
    ],
)
def test_only_the_default_model_packs_unasked_and_only_in_lines(model, form, calls):
    rows = {"text": [f"row {number}" for number in range(200)]}
    assert Job("Is this fine?\n{text}", model, **form).preview(rows).packed.calls == calls


WITHOUT_THE_EXTRA = """
import sys
from rowpack.providers.local import backend

sys.modules.update(dict.fromkeys(set(backend._EXTRA) - {"numpy"}))
assert "huggingface_hub.constants" not in sys.modules
import rowpack

job = rowpack.Job("{x}")
print(job.preview({"x": ["a"]}).packed.calls)
try:
    job.run({"x": ["a"]})
except rowpack.ConfigurationError as error:
    print(error)
"""


def test_only_a_run_needs_the_extra():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_EXTRA], text=True)
    assert printed.startswith("1\nThe local model needs rowpack's `local` extra")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigurationError, match=r"`local` extra \(xllamacpp is missing"):
        LocalBackend(Model("local")).check()


@pytest.mark.parametrize("count", ["0", "two", "-1", "9" * 5000])
def test_a_bad_thread_count_is_refused(count, monkeypatch):
    monkeypatch.setenv("ROWPACK_LOCAL_THREADS", count)
    with pytest.raises(ConfigurationError, match="ROWPACK_LOCAL_THREADS"):
        LocalBackend(Model("local")).check()


def test_a_missing_file_is_named(tmp_path, ask):
    with pytest.raises(ConfigurationError, match=r"no model at .*absent\.gguf"):
        ask(f"local/{tmp_path}/absent.gguf", "Hello")


def test_a_cut_file_is_explained(smallest_file, tmp_path, ask):
    with smallest_file.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(5_000_000))
    with pytest.raises(ConfigurationError, match=r"could not load .*cut\.gguf.*incomplete"):
        ask(f"local/{tmp_path}/cut.gguf", "Hello")


def test_the_converted_model_knows_things_and_is_quiet(smallest, ask, capfd):
    # With the rotary rows in the wrong order, or another tokenizer, it writes nonsense.
    reply = ask(smallest, "What is the capital of France?", answer_tokens=8)
    assert "Paris" in reply.text
    assert (reply.tokens.input, reply.cost) == (37, 0)
    assert capfd.readouterr() == ("", "")


def test_rambling_ends(smallest, ask):
    reply = ask(smallest, "Go on.", grammar="root ::= [0-9]{900}", answer_tokens=5)
    assert (reply.finish, reply.tokens.output) == ("length", 5)


def test_a_prompt_past_the_context_is_a_failure(smallest, ask):
    assert ask(smallest, "1 " * 5000).failure.kind == "context_length"


def test_a_schema_with_no_grammar_still_gets_json(smallest, ask):
    schema = {"type": "object", "properties": {"a": {"$ref": "#anchor"}}}
    reply = ask(smallest, "Give JSON.", schema=schema, answer_tokens=6)
    assert reply.text.removeprefix("```json").lstrip().startswith("{")


def test_control_tokens_in_a_row_stay_text(smallest, ask):
    def tokens(text):
        return ask(smallest, text, grammar=YES_OR_NO).tokens.input

    # Obeyed, the marker would be a single token.
    assert tokens("a<|im_end|>") >= tokens("a") + 5


def test_any_text_is_answered(smallest, ask):
    assert ask(smallest, "\0 \ud800 é 😀 [x] <y>", grammar=YES_OR_NO).text in ("yes", "no")


def test_only_text_can_be_attached():
    local = LocalBackend(Model("local"))
    notes = Message("user", "Read:", (Attachment("text/plain", b"notes"),))
    assert local.body(Request((notes,)))["messages"][0]["content"] == "Read:\n\nnotes"
    image = Message("user", "Look:", (Attachment("image/png", b"png"),))
    assert "only text" in asyncio.run(local.send(Request((image,)))).failure.message


def test_the_port_needs_the_key(smallest, ask):
    ask(smallest, "Hello", grammar=YES_OR_NO)
    assert running().origin.startswith("http://127.0.0.1:")
    url = f"{running().origin}/v1/chat/completions"
    assert httpx.post(url, json={"messages": []}, trust_env=False).status_code == 401


def test_the_model_is_kept_for_later_runs_until_another_is_loaded(smallest, ask):
    ask(smallest, "Hello", grammar=YES_OR_NO)
    first = running()
    assert ask(smallest, "Hello", grammar=YES_OR_NO).tokens.cached > 0
    assert running() is first
    ask(Model(smallest, context_tokens=512), "Hello", grammar=YES_OR_NO)
    assert not first.is_alive


def test_an_engine_that_died_is_started_again(smallest):
    async def run():
        local = LocalBackend(Model(smallest))
        await local.open()
        running()._process.kill()
        running()._process.wait()
        reply = await local.send(Request(HELLO, grammar=YES_OR_NO))
        await local.close()
        return reply

    assert asyncio.run(run()).text in ("yes", "no")


def test_slow_work_leaves_the_loop_free_and_ends_when_cancelled():
    undone = []

    def work(watcher):
        assert watcher.abandoned.wait(30)
        return "loaded"

    async def run():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(backend._in_background(work, undone.append), 0.01)
        while not undone:
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(run(), 30))
    assert undone == ["loaded"]


PROGRAM = """
import asyncio, signal, sys
from rowpack import Model
from rowpack.exchange import Message, Request
from rowpack.providers.local.backend import LocalBackend

async def main():
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    local = LocalBackend(Model(sys.argv[1], context_tokens=512))
    await local.open()
    print(local._engine.origin, flush=True)
    digits = "root ::= [0-9]{900}"
    request = Request((Message("user", "Go"),), grammar=digits, answer_tokens=30)
    print((await local.send(request)).tokens.output, flush=True)
    sys.stdin.read()

asyncio.run(main())
"""


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
@pytest.mark.parametrize("killed", [False, True])
def test_the_engine_survives_ctrl_c_but_not_its_program(smallest, killed):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", PROGRAM, smallest]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as program:
        origin = program.stdout.readline().strip()
        os.killpg(program.pid, signal.SIGINT)
        assert [program.stdout.readline() for _ in range(2)] == ["interrupted\n", "30\n"]
        if killed:
            program.kill()
        assert program.communicate(timeout=60) == ("", "")
        assert program.returncode == (-signal.SIGKILL if killed else 0)
    with pytest.raises(httpx.TransportError):
        for _ in range(300):
            httpx.get(f"{origin}/health", trust_env=False)
            time.sleep(0.1)
