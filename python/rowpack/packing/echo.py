"""Echo: a packed answer repeats a piece of its row, which shows that it read the right one."""

import string
from bisect import bisect_left
from collections.abc import Iterator, Sequence

_WORD_COUNTS = range(3, 11)
_CHARACTER_COUNTS = (10, 20, 30)
#: Words that take more bytes than this are not short: a URL, or text that has no spaces.
_LONGEST_PIECE = 100
_IGNORED = str.maketrans("", "", string.whitespace + string.punctuation + "\0\u2018\u2019“”…")

#: A generous guess at an echo's length, its tags included.
MOST_TOKENS = 48


def request(prompts: Sequence[str], name: str) -> str:
    """The sentence that asks for the shortest piece that tells these rows apart."""
    rows = _PlainRows(prompts)
    for what, pieces in _pieces(prompts):
        if all(map(rows.is_pointed_to, range(len(prompts)), pieces)):
            return f"In {name}, copy the {what} of the item."
    return f"In {name}, copy a few words of the item that no other item has."


def matches(echoes: Sequence[str | None], prompts: Sequence[str]) -> list[bool]:
    """For each row, whether its echo points to it and to no other."""
    rows = _PlainRows(prompts)
    return [echo is not None and rows.is_pointed_to(row, echo) for row, echo in enumerate(echoes)]


def _pieces(prompts: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    most = _WORD_COUNTS[-1]
    starts = [prompt.split(maxsplit=most) for prompt in prompts]
    ends = [prompt.rsplit(maxsplit=most) for prompt in prompts]
    for count in _WORD_COUNTS:
        for end, rows, cut in (
            ("first", starts, slice(count)),
            ("last", ends, slice(-count, None)),
        ):
            pieces = [" ".join(words[cut]) for words in rows]
            if all(len(piece.encode()) <= _LONGEST_PIECE for piece in pieces):
                yield f"{end} {count} words", pieces
    for count in _CHARACTER_COUNTS:
        yield f"first {count} characters", [prompt.strip()[:count] for prompt in prompts]
        yield f"last {count} characters", [prompt.strip()[-count:] for prompt in prompts]


class _PlainRows:
    """A pack's rows, less the case, spaces and punctuation that models do not copy faithfully."""

    def __init__(self, prompts: Sequence[str]) -> None:
        self._rows = [_plain(prompt) for prompt in prompts]
        self._distinct = set(self._rows)
        self._forwards = sorted(self._distinct)
        self._backwards = sorted(row[::-1] for row in self._distinct)

    def is_pointed_to(self, row: int, echo: str) -> bool:
        """An echo that starts or ends other rows may be theirs, whatever else this row holds."""
        own, piece = self._rows[row], _plain(echo)
        if piece == own:
            return True
        if not piece or piece in self._distinct or piece not in own:
            return False
        started, ended = _starting(self._forwards, piece), _starting(self._backwards, piece[::-1])
        if started or ended:
            return started in ([], [own]) and ended in ([], [own[::-1]])
        return sum(piece in other for other in self._distinct) == 1


def _starting(ordered: list[str], piece: str) -> list[str]:
    """Up to two of the texts that start with `piece`."""
    at = bisect_left(ordered, piece)
    return [text for text in ordered[at : at + 2] if text.startswith(piece)]


def _plain(text: str) -> str:
    return text.casefold().translate(_IGNORED)


def sample(prompt: str) -> str:
    """An echo for a worked example."""
    return " ".join(prompt.split()[:3])[:_LONGEST_PIECE]
