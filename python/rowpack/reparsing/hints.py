"""Telling a user which `--column` holds the replies. Following a wrong hint gives wrong answers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from rowpack.errors import shell_word

_NAMED = 4
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_OF_A_REQUEST = re.compile(r"(prompt|request|input|question|quer(y|ie)|system|instruction|user)s?")
_OF_A_REPLY = re.compile(r"(repl(y|ie)|response|answer|out|output|completion|result|generation)s?")
_BESIDE_A_REPLY = re.compile(r"id|key|model|role|type|object|reason|status|error|name|reasoning")
_ROWS = re.compile(r"""<row[_-]?\d|["']row["']\s*:|(?m:^\W{0,3}1\W.*\n\W{0,3}2\W)""")


class _Candidate(NamedTuple):
    is_named_so: bool
    has_rows: bool
    length: int
    path: tuple[str, ...]


def suggest_column(row: dict[str, Any]) -> str:
    return f"Say where the replies are, with --column NAME.{likeliest(row)}"


def likeliest(row: dict[str, Any]) -> str:
    """A sentence, after a space; or nothing, if the row has no text that could be a reply."""
    found = sorted(_candidates(row, (), False), reverse=True)
    best = [each for each in found if each[:2] == found[0][:2]]
    flags = [f"--column {shell_word(_spelled(each.path, row))}" for each in best[:_NAMED]]
    if len(best) > 1 and not best[0].is_named_so:  # the longest might be the prompt
        return f" Choose the one that is not the prompt: {' or '.join(flags)}"
    return f" The likeliest is {flags[0]}" if flags else ""


def _candidates(value: Any, path: tuple[str, ...], is_named_so: bool) -> Iterator[_Candidate]:
    if isinstance(value, str) and '"role"' in value:  # messages, saved as text
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str) and value.strip():
        yield _Candidate(is_named_so, bool(_ROWS.search(value)), len(value), path)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _candidates(item, (*path, str(index)), is_named_so)
    elif isinstance(value, dict):
        role = str(value.get("role") or value.get("from") or "").lower()
        for key, item in value.items() if role in ("", "assistant", "model", "ai", "gpt") else ():
            words = [word.lower() for word in _WORDS.findall(key)] or [""]
            if not (
                any(map(_OF_A_REQUEST.fullmatch, words)) or _BESIDE_A_REPLY.fullmatch(words[-1])
            ):
                is_reply = is_named_so or bool(role) or any(map(_OF_A_REPLY.fullmatch, words))
                yield from _candidates(item, (*path, key), is_reply)


def _spelled(path: tuple[str, ...], row: dict[str, Any]) -> str:
    dotted = ".".join(path)
    is_plain = all(re.fullmatch(r"[^./$\[\]]+", step) for step in path) and dotted not in row
    if len(path) == 1 or is_plain:
        return dotted
    return "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in path)
