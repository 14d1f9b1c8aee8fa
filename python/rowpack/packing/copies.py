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

    def add(self, answers: Sequence[str], prompts: Sequence[str]) -> None:
        self._answers += len(answers)
        self._copies += sum(map(_is_copy, answers, prompts))

    def doubts(self, answers: Sequence[str], prompts: Sequence[str], is_verbatim: bool) -> bool:
        """Whether a pack's answers are all copies, and that is hard to believe of this job.

        `is_verbatim` says that the reply has even the layout of the request.
        """
        if len(answers) < 2 or not all(map(_is_copy, answers, prompts)):
            self.add(answers, prompts)
            return False
        if not is_verbatim and sum(map(len, prompts)) < _FEWEST_CHARACTERS * len(prompts):
            return False
        return (self._copies / max(self._answers, 1)) ** len(answers) < _CHANCE


def _is_copy(answer: str, prompt: str) -> bool:
    # In the lines wire, a row's line breaks are spelled out.
    return answer.replace("\\n", " ").split() == prompt.replace("\\n", " ").split()
