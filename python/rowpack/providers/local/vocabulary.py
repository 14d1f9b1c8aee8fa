"""Describe a Hugging Face tokenizer to llama.cpp."""

import json
from pathlib import Path
from typing import Any

import gguf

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


class Unsupported(Exception):
    """A sound model that the converter does not know. The message is the part it does not know."""


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def add_vocabulary(writer: Any, folder: Path, size: int) -> None:
    """Write the tokens, merges, special tokens and chat template of the model in `folder`."""
    tokenizer = read_json(folder / "tokenizer.json")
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
