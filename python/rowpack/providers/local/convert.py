"""Turning a Llama or SmolLM3 model's safetensors and tokenizer into a quantised GGUF file."""

import json
import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy to read bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rowpack.errors import ConfigurationError

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of cutting text into words by a name. A wrong guess would load, and
# quietly give worse answers, so any other way is refused.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA3_SPLIT, "ByteLevel"): "llama-bpe",
}

# Both have Llama's tensors, and llama.cpp knows them by the names that transformers does.
_ARCHITECTURES = ("llama", "smollm3")

_Type = gguf.GGMLQuantizationType
# Four bits are the fastest on a CPU, but spoil a model that is small already.
_FOUR_BITS_FROM = 1_000_000_000
_BLOCK = 32
# Few enough numbers at a time to stay in the processor's cache.
_CHUNK = 1 << 17


class Unsupported(Exception):
    """A sound model that the converter does not know. The message is the part it does not know."""


def _read_config(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def add_vocabulary(writer: Any, folder: Path, size: int) -> None:
    """Write the tokens, merges, special tokens and chat template of the model in `folder`."""
    tokenizer = _read_config(folder / "tokenizer.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))

    tokens = [f"[PAD{index}]" for index in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], kinds[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)

    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    if not special.chat_template:
        raise Unsupported("no chat template, so it was not trained to follow instructions")
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    outer = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type")
        for step in outer.get("pretokenizers", [outer])
    )
    if tokenizer["model"].get("type") != "BPE" or steps not in _PRE_TOKENIZERS:
        raise Unsupported("a tokenizer other than those of SmolLM2, Llama 3 and GPT-2")
    return _PRE_TOKENIZERS[steps]


@dataclass(frozen=True, slots=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]


def check_architecture(folder: Path, label: str) -> None:
    """Refuse, before its weights are fetched, a model that `convert` would refuse."""
    try:
        config = _checked_config(folder)
        _describe(gguf.GGUFWriter(None, config["model_type"]), folder, config)
    except _FAULTS as fault:
        raise _refusal(fault, label) from fault


def convert(folder: Path, target: Path, label: str, report: Callable[[int, int], None]) -> None:
    """Write the model in `folder` to `target`, a tensor at a time, reporting (done, total)."""
    try:
        config = _checked_config(folder)
        with ExitStack() as files, closing(gguf.GGUFWriter(target, config["model_type"])) as writer:
            _describe(writer, folder, config)
            _write(writer, _tensors(folder, config, files), report)
    except _FAULTS as fault:
        raise _refusal(fault, label) from fault


_FAULTS = (
    Unsupported,
    FileNotFoundError,
    SafetensorError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
)


def _refusal(fault: Exception, label: str) -> ConfigurationError:
    if isinstance(fault, Unsupported):
        message = (
            f"{label} has {fault}. rowpack converts chat models of the Llama and SmolLM3 "
            "architectures; for any other, name a GGUF file or repository."
        )
    elif isinstance(fault, FileNotFoundError):
        message = f"{label} lacks {Path(fault.filename or '').name}. Fetch the whole model."
    else:
        message = f"The files of {label} are damaged or incomplete ({fault!r}). Fetch them again."
    return ConfigurationError(message, "model")


def _describe(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    _add_settings(writer, config)
    add_vocabulary(writer, folder, config["vocab_size"])


def _checked_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = _read_config(folder / "config.json")
    if config.get("model_type") not in _ARCHITECTURES:
        raise Unsupported(f"the architecture {config.get('model_type')!r}")
    if config.get("quantization_config"):
        raise Unsupported("weights that are already quantised")
    if config.get("hidden_act", "silu") != "silu":
        raise Unsupported(f"the activation {config['hidden_act']!r}")
    if (kind := _rope(config)["rope_type"]) not in ("default", "llama3"):
        raise Unsupported(f"the position scaling {kind!r}")
    # llama.cpp leaves positions out of every fourth layer of a SmolLM3, whatever the file says.
    if any(bool(on) != bool(n % 4) for n, on in enumerate(config.get("no_rope_layers") or (), 1)):
        raise Unsupported("layers without positions other than every fourth")
    return config


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """The rotary settings, which transformers has kept under three sets of names."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = given.get("type", "default")
    return {"rope_type": kind, "rope_theta": config.get("rope_theta", 10_000), **given}


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _add_settings(writer: Any, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _tensors(folder: Path, config: dict[str, Any], files: ExitStack) -> list[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])

    def describe(file: Any, key: str) -> _Tensor:
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise Unsupported(f"a tensor named {key!r}")

        def read() -> NDArray[Any]:
            values: NDArray[Any] = file.get_tensor(key)
            rotary = ".q_proj." in key or ".k_proj." in key
            return _interleave(values, _head_size(config)) if rotary else values

        return _Tensor(name, tuple(file.get_slice(key).get_shape()), read)

    tensors: list[_Tensor] = []
    for path in sorted(folder.glob("model*.safetensors")):
        file = files.enter_context(safe_open(path, framework="numpy"))
        keys = file.keys()
        tensors += [describe(file, key) for key in keys if not key.endswith(".inv_freq")]
    # Nine in each layer, the embeddings and the last norm.
    if len(tensors) < 9 * config["num_hidden_layers"] + 2:
        raise FileNotFoundError(2, "No weights", "some of its model*.safetensors")
    if _rope(config)["rope_type"] == "llama3":
        factors = _llama3_factors(_rope(config), _head_size(config))
        tensors.append(_Tensor("rope_freqs.weight", factors.shape, lambda: factors))
    return tensors


def _interleave(values: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    halves = values.reshape(-1, 2, head_size // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def _llama3_factors(rope: dict[str, Any], head_size: int) -> NDArray[Any]:
    """How much Llama 3 slows each rotation: slow ones fully, fast ones not at all."""
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]))


def _write(writer: Any, tensors: list[_Tensor], report: Callable[[int, int], None]) -> None:
    total = sum(math.prod(tensor.shape) for tensor in tensors)
    types = [_stored_as(tensor, total) for tensor in tensors]
    for tensor, stored in zip(tensors, types, strict=True):
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, stored))
        writer.add_tensor_info(tensor.name, tensor.shape, np.float32, size, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    done = 0
    for tensor, stored in zip(tensors, types, strict=True):
        rows = tensor.read().reshape(-1, tensor.shape[-1])
        step = max(1, _CHUNK // rows.shape[1])
        chunks = (rows[at : at + step].astype(np.float32) for at in range(0, len(rows), step))
        writer.write_tensor_data(np.concatenate([gguf.quantize(c, stored) for c in chunks]))
        done += rows.size
        report(done, total)


def _stored_as(tensor: _Tensor, parameters: int) -> Any:
    if len(tensor.shape) == 1 or tensor.shape[-1] % _BLOCK:
        return _Type.F32
    if parameters < _FOUR_BITS_FROM or not tensor.name.startswith("blk."):
        return _Type.Q8_0
    return _Type.Q4_0
