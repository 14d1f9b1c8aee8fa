"""Downloading, converting and caching, with a toy model and a stand-in for the Hub."""

import errno
import hashlib
import io
import json
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import gguf
import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from rowpack import ConfigurationError
from rowpack.progress import Progress
from rowpack.providers.local import cache, convert, source
from rowpack.providers.local.source import Abandoned, Watcher
from standins.server import Response, Server

pytestmark = pytest.mark.usefixtures("own_cache")

COMMIT = "a" * 40
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def model_file(name, watcher=None):
    return cache.model_file(source.locate(f"local/{name}"), "toy", watcher or Watcher())


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def tensors(file):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(file).tensors}


@pytest.fixture
def toy(tmp_path):
    """A one-layer Llama with random weights and a token for each byte."""
    folder = tmp_path / "toy modèle"
    folder.mkdir()
    letters = [chr(c) for c in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    vocabulary = {text: index for index, text in enumerate([*letters, "ab"])}
    edit(
        folder / "tokenizer.json",
        model={"type": "BPE", "vocab": vocabulary, "merges": ["a b"]},
        pre_tokenizer={"type": "ByteLevel"},
        added_tokens=[{"id": 257, "content": "<|end|>", "special": True}],
    )
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    edit(folder / "tokenizer_config.json", chat_template=template, eos_token="<|end|>")
    edit(
        folder / "config.json",
        model_type="llama",
        vocab_size=260,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=4096,
        rms_norm_eps=1e-5,
    )
    shapes = {f"layers.0.self_attn.{x}_proj": (32 if x in "kv" else 64, 64) for x in "qkvo"}
    shapes |= {f"layers.0.mlp.{x}_proj": (64, 64) for x in ("up", "down", "gate")}
    shapes |= {f"layers.0.{x}_layernorm": (64,) for x in ("input", "post_attention")}
    shapes |= {"embed_tokens": (260, 64), "norm": (64,)}
    random = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": random.uniform(-1, 1, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture
def hub(toy, tmp_path, monkeypatch):
    """Serves `hub.files`, at first the toy's, as the repository `someone/toy`."""

    def listing(call):
        files = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in server.files.items()
        ]
        return Response(200, json.dumps(files).encode())

    def file(call, name):
        data = server.files[name]
        headers = {"x-repo-commit": COMMIT, "etag": hashlib.sha256(data).hexdigest()}
        body = data if call.method == "GET" else b""
        return Response(200, body, headers | {"content-length": len(data)})

    with Server() as server:
        server.files = {path.name: path.read_bytes() for path in toy.iterdir()}
        about = Response(200, {"id": "someone/toy", "sha": COMMIT})
        server.route("GET", "/api/models/someone/toy/revision/main", lambda call: about)
        server.route("GET", f"/api/models/someone/toy/tree/{COMMIT}", listing)
        for method in ("HEAD", "GET"):
            server.route(method, f"/someone/toy/resolve/{COMMIT}/(.+)", file)
        address = server.origin + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.origin)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server


@pytest.fixture
def unplug(monkeypatch):
    """Point the Hub's client at a port of ours that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield lambda: monkeypatch.setattr(constants, "ENDPOINT", origin)


@pytest.mark.parametrize("scaling", [None, LLAMA3])
def test_a_folder_runs(toy, ask, scaling):
    edit(toy / "config.json", rope_scaling=scaling)
    assert ask(f"local/{toy}", "Hello", grammar='root ::= "yes"').text == "yes"


def test_a_gguf_file_or_its_folder_is_taken_as_it_is(toy, tmp_path, ask):
    file = tmp_path / "ready.gguf"
    shutil.copy(model_file(toy), file)
    assert model_file(file) == model_file(tmp_path) == file
    assert ask(f"local/{file}", "Hello", grammar='root ::= "yes"').text == "yes"


@pytest.mark.parametrize(("four_bits_from", "error"), [(10**9, 0.005), (1, 0.13)])
def test_weights_are_kept_and_rotary_rows_interleaved(toy, monkeypatch, four_bits_from, error):
    monkeypatch.setattr(convert, "_FOUR_BITS_FROM", four_bits_from)
    before, after = load_file(toy / "model.safetensors"), tensors(model_file(toy))
    paired = [head + i + half for head in (0, 32) for i in range(16) for half in (0, 16)]
    for name, rows in [("q", paired), ("k", paired[:32]), ("v", range(32))]:
        expected = before[f"model.layers.0.self_attn.{name}_proj.weight"].astype(np.float32)[rows]
        assert error / 4 < abs(after[f"blk.0.attn_{name}.weight"] - expected).max() < error


def test_smollm3_keeps_its_own_architecture(toy):
    edit(toy / "config.json", model_type="smollm3", no_rope_layers=[1])
    fields = gguf.GGUFReader(model_file(toy)).fields
    assert fields["general.architecture"].contents() == "smollm3"
    assert fields["smollm3.block_count"].contents() == 1


def test_llama3_slows_only_the_slow_rotations(toy):
    edit(toy / "config.json", rope_scaling=LLAMA3, rope_theta=500_000)
    factors = tensors(model_file(toy))["rope_freqs.weight"]
    assert list(factors) == pytest.approx([1] * 8 + [3.2923] + [32] * 7, rel=1e-4)


def test_a_folder_is_converted_once_until_it_changes(toy, capsys):
    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(model_file, [toy] * 3))
    assert capsys.readouterr().err.count("100%") == 1
    edit(toy / "config.json", rope_theta=500)
    assert model_file(toy) != first


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"no_rope_layers": [0]}, "other than every fourth"),
        ("config.json", {"model_type": "qwen2"}, "architecture 'qwen2'.*GGUF"),
        ("config.json", {"rope_scaling": {"type": "yarn"}}, "scaling 'yarn'"),
        ("config.json", {"quantization_config": {"bits": 4}}, "already quantised"),
        ("config.json", {"num_hidden_layers": 2}, "lacks some of its model"),
        ("config.json", {"vocab_size": 3}, "damaged"),
        ("config.json", b"{", "damaged"),
        ("config.json", b"[]", "damaged"),
        ("config.json", None, "holds no model"),
        ("tokenizer.json", {"pre_tokenizer": None}, "a tokenizer other than"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("tokenizer_config.json", {"chat_template": None}, "no chat template"),
        ("model.safetensors", b"version https://git-lfs", "damaged"),
    ],
)
def test_what_cannot_be_converted_is_explained(toy, own_cache, file, change, message):
    if change is None:
        (toy / file).unlink()
    elif isinstance(change, bytes):
        (toy / file).write_bytes(change)
    else:
        edit(toy / file, **change)
    with pytest.raises(ConfigurationError, match=message):
        model_file(toy)
    assert not [*own_cache.glob("*.gguf"), *own_cache.glob("*partial")]


def test_an_abandoned_conversion_leaves_nothing(toy, own_cache, monkeypatch):
    watcher = Watcher()
    monkeypatch.setattr(gguf.GGUFWriter, "write_tensor_data", lambda *_: watcher.abandoned.set())
    with pytest.raises(Abandoned):
        model_file(toy, watcher)
    assert {path.suffix for path in own_cache.iterdir()} <= {".lock"}


def test_a_disk_that_fills_during_conversion(toy, own_cache, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(gguf.GGUFWriter, "write_tensor_data", fill)
    with pytest.raises(ConfigurationError, match=r"disk is full.*ROWPACK_CACHE"):
        model_file(toy)
    assert {path.suffix for path in own_cache.iterdir()} <= {".lock"}


def test_a_repository_is_fetched_with_progress_and_then_needs_no_network(hub, toy, capsys):
    file = model_file("someone/toy")
    out, err = capsys.readouterr()
    assert out == ""
    assert re.match(r"someone/toy is a download of 0\.1 MB, once only", err)
    assert "Downloading toy [####################] 100%" in err
    assert file.read_bytes() == model_file(toy).read_bytes()
    hub.calls.clear()
    assert model_file("someone/toy") == file
    assert hub.calls == []


def test_a_download_is_converted_again_with_no_network(hub, unplug):
    file = model_file("someone/toy")
    file.unlink()
    unplug()
    assert model_file("someone/toy").is_file()


@pytest.mark.parametrize(
    ("suffix", "fetched"),
    [
        ("", ["toy-Q4_K_M.gguf"]),
        (":q8_0", ["toy-Q8_0.gguf"]),
        ("/toy-Q8_0.gguf", ["toy-Q8_0.gguf"]),
        (":F16", ["big/toy-F16-00001-of-00002.gguf", "big/toy-F16-00002-of-00002.gguf"]),
    ],
)
def test_one_model_of_a_gguf_repository_is_fetched(hub, suffix, fetched):
    names = ["mmproj-Q4_0", "toy-Q8_0", "toy-Q4_K_M", "big/toy-BF16"]
    names += [f"big/toy-F16-0000{n}-of-00002" for n in (1, 2)]
    hub.files = {f"{name}.gguf": f"{name}.gguf".encode() for name in names}
    for _ in range(2):
        assert model_file(f"someone/toy{suffix}").read_text() == fetched[0]
    gets = [call.path for call in hub.calls if call.method == "GET"]
    downloads = [path.partition(f"/resolve/{COMMIT}/")[2] for path in gets]
    assert [name for name in downloads if name] == fetched


def test_an_unknown_quantisation_lists_the_files(hub):
    hub.files = {"toy-Q8_0.gguf": b"x"}
    with pytest.raises(ConfigurationError, match=r"toy-Q8_0\.gguf"):
        model_file("someone/toy:Q2_K")


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files["config.json"] = b'{"model_type": "gemma"}'
    with pytest.raises(ConfigurationError, match="architecture 'gemma'"):
        model_file("someone/toy")
    assert not [call for call in hub.calls if "safetensors" in call.path]


def test_an_unknown_repository(hub):
    with pytest.raises(ConfigurationError, match="someone/else is neither a path"):
        model_file("someone/else")


def test_no_network(hub, unplug):
    unplug()
    with pytest.raises(ConfigurationError, match="first use needs a network"):
        model_file("someone/toy")


def test_no_room_for_the_download(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with pytest.raises(ConfigurationError, match=r"no room.*HF_HOME"):
        model_file("someone/toy")


def test_the_bar_joins_a_display_that_is_already_live(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    with closing(Progress(True)) as rows:
        rows.start("Rows", 10)
        rows.advance(1)
        with Watcher().step("Downloading", "bytes") as report:
            report(1_000_000, 2_000_000)
            print("a redraw", file=sys.stderr)
            *_, above, below = screen.getvalue().splitlines()
    assert "Rows" in above
    assert "1.0/2.0 MB" in below
    assert sys.stderr is screen
