"""Telling a refusal in plain words from an answer, with no list of phrases."""

import re

#: One short word is more likely a label, from a model that answered a pack as one row.
_ONE_WORD = 20
#: A longer reply is no stock phrase, and is not worth keeping.
_LONGEST = 2000


class Refusals:
    """What a step's packs got in place of rows. A lone row that gets the same has no answer."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def add(self, reply: str) -> None:
        words = _words(reply) if len(reply) <= _LONGEST else ""
        if " " in words or len(words.encode()) > _ONE_WORD:
            self._seen.add(hash(words))

    def __contains__(self, reply: str) -> bool:
        return bool(self._seen) and hash(_words(reply)) in self._seen


def _words(reply: str) -> str:
    return " ".join(re.findall(r"\w+", reply.casefold()))
