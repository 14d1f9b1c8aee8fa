"""Telling a reply that copies its rows back from one whose right answers happen to be its rows."""

from collections.abc import Sequence

#: A pack of copies is doubted if this job's own rate of copies makes one less likely than this.
#: So a job that mends spelling has at most this share of its packs asked again.
_CHANCE = 0.02
#: Shorter rows are often their own answers, as codes and names are.
_FEWEST_CHARACTERS = 24


class CopyCount:
    """How often a step's answers have been their own rows, in replies that were not all copies."""

    def __init__(self) -> None:
        self._answers = self._copies = 0

    def doubts(self, answers: Sequence[str], prompts: Sequence[str], is_verbatim: bool) -> bool:
        """Count a reply's answers, and say whether they are too many copies to believe.

        `is_verbatim` says that the reply has even the layout of the request.
        """
        pairs = zip(answers, prompts, strict=True)
        copies = sum(answer.split() == prompt.split() for answer, prompt in pairs)
        if copies < max(len(answers), 2):
            self._answers, self._copies = self._answers + len(answers), self._copies + copies
            return False
        if not is_verbatim and sum(map(len, prompts)) < _FEWEST_CHARACTERS * copies:
            return False
        return (self._copies / max(self._answers, 1)) ** copies < _CHANCE
