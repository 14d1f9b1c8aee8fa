"""Echo: a packed answer repeats a piece of its row, which shows that it read the right one."""

import string
from collections.abc import Sequence

_FEWEST_WORDS = 3
_MOST_WORDS = 10
_IGNORED = str.maketrans("", "", string.whitespace + string.punctuation + "\u2018\u2019“”…")

#: A generous guess at an echo's length, its tags included.
MOST_TOKENS = 48


def request(prompts: Sequence[str], name: str) -> str:
    """The sentence that asks for the shortest piece that tells these rows apart."""
    rows = [prompt.split() for prompt in dict.fromkeys(prompts)]
    for count in range(_FEWEST_WORDS, _MOST_WORDS + 1):
        for end, piece in (("first", slice(count)), ("last", slice(-count, None))):
            if len({_plain("".join(words[piece])) for words in rows}) == len(rows):
                return f"In {name}, copy the {end} {count} words of the item."
    return f"In {name}, copy a few words of the item that no other item has."


def matches(echoes: Sequence[str | None], prompts: Sequence[str]) -> list[bool]:
    """For each row, whether its echo points to it and to no other."""
    rows = [_plain(prompt) for prompt in prompts]
    return [
        echo is not None and _points_to(_plain(echo), own, rows)
        for echo, own in zip(echoes, rows, strict=True)
    ]


def _points_to(echo: str, own: str, rows: Sequence[str]) -> bool:
    if echo == own:
        return True
    if not echo or echo in rows:
        return False
    others = [row for row in rows if row != own]
    return any(
        holds(own, echo) and not any(holds(row, echo) for row in others)
        for holds in (str.startswith, str.endswith, str.__contains__)
    )


def _plain(text: str) -> str:
    return text.casefold().translate(_IGNORED)
