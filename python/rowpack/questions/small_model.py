"""Leading a small model through questions one at a time.

It is given its reply as an outline, in which each question stands just before its blank, and it
answers in words, which it does better than in `true` or a level's number.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rowpack.outline import Blank, Cue, Outline
from rowpack.questions.admission import compact
from rowpack.questions.types import Admitted, outcomes_of
from rowpack.questions.wording import describe, text_of

_PROBABILITY = Blank('"0" ("." [0-9] [0-9]?)? | "1" ".0"?')
_LONGEST_SPOKEN_LEVEL = 60


def brief(questions: Admitted) -> str:
    return "\n".join(["The questions:", *map(describe, questions.values())])


def outline(questions: Admitted, discrete: bool) -> Outline:
    """The reply's `"answers"` member."""
    parts: list[str | Cue | Blank] = []
    for name, question in questions.items():
        parts.append(("," if parts else '"answers":{') + f"{compact(name)}:")
        parts += _word(question) if discrete else _probabilities(question)
    return (*parts, "}")


def meaning(word: object, question: Mapping[str, Any]) -> object:
    """The discrete answer that a word stands for."""
    return _words(question).get(word) if isinstance(word, str) else None


def _words(question: Mapping[str, Any]) -> dict[str, Any]:
    if question["type"] == "noul":
        return {"yes": True, "no": False}
    if question["type"] == "choice":
        return {label: label for label in question["criteria"]}
    levels = list(map(text_of, question["criteria"]))
    if len(set(levels)) < len(levels) or max(map(len, levels)) > _LONGEST_SPOKEN_LEVEL:
        levels = outcomes_of(question)
    return {word: level for level, word in enumerate(levels)}


def _word(question: Mapping[str, Any]) -> Outline:
    words = _words(question)
    *others, last = words
    asked = f"\nQuestion: {describe(question)} Answer {', '.join(others)} or {last}."
    # The model writes the closing quote, so that a word may be the start of another.
    endings = tuple(compact(word)[1:] for word in words)
    rule = " | ".join(json.dumps(ending, ensure_ascii=False) for ending in endings)
    return '"', Cue(f'{asked}\nThe answer is: "'), Blank(rule, endings)


def _probabilities(question: Mapping[str, Any]) -> Iterator[str | Cue | Blank]:
    yield Cue(f"\nQuestion: {describe(question)}")
    if question["type"] == "noul":
        yield from (Cue("\nThe probability of yes, from 0 to 1, is: "), _PROBABILITY)
        return
    yield Cue("\nThe probabilities, from 0 to 1, are: ")
    for place, key in enumerate(outcomes_of(question)):
        yield from (f"{',' if place else '{'}{compact(key)}:", _PROBABILITY)
    yield "}"
